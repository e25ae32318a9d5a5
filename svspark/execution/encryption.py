"""Authenticated encryption of what a run keeps in its output directory. No key is ever written there."""

import hashlib
import os
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from svspark.errors import RunError

_NONCE_BYTES, _TAG_BYTES = 12, 16


class DecryptionError(RunError):
    """The data are damaged, or were encrypted with another key."""


@dataclass(frozen=True)
class EncryptionKey:
    """An AES-256-GCM key. The streaming interface is used because AESGCM refuses 2 GiB or more."""

    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> EncryptionKey:
        """Return a random key, for data that no rerun needs."""
        return cls(os.urandom(32))

    @classmethod
    def derive(cls, material: bytes) -> EncryptionKey:
        """Return the key that a rerun gets again from the same `material`, whose secret is personal data."""
        return cls(hashlib.blake2b(material, digest_size=32, person=b"svspark key").digest())

    @property
    def identifier(self) -> str:
        """Return a name for this key that does not disclose it."""
        return hashlib.sha256(self.secret).hexdigest()[:16]

    def encrypt(self, plaintext: bytes | memoryview) -> bytes:
        """Return the nonce, the ciphertext and the authentication tag, joined."""
        nonce = os.urandom(_NONCE_BYTES)
        encryptor = Cipher(algorithms.AES(self.secret), modes.GCM(nonce)).encryptor()
        return b"".join([nonce, encryptor.update(plaintext), encryptor.finalize(), encryptor.tag])

    def decrypt(self, data: bytes, source: object) -> bytes:
        """Invert `encrypt`. `source` names the data in the DecryptionError that damage raises."""
        try:
            mode = modes.GCM(data[:_NONCE_BYTES], data[-_TAG_BYTES:])
            decryptor = Cipher(algorithms.AES(self.secret), mode).decryptor()
            plaintext = decryptor.update(memoryview(data)[_NONCE_BYTES:-_TAG_BYTES])
            decryptor.finalize()
        except InvalidTag, ValueError:
            raise DecryptionError(f"{source} is damaged. Delete the directory that holds it.") from None
        return plaintext
