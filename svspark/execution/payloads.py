"""Personal data on its way from the driver to the workers."""

import pickle
from dataclasses import dataclass, field
from typing import Any

from svspark.execution.encryption import EncryptionKey
from svspark.execution.spark.session_files import SessionFile
from svspark.io.storage import Location


@dataclass(frozen=True)
class EncryptedPayload:
    """A pickled value, encrypted under a random key that travels only with the tasks."""

    ciphertext: Location | SessionFile | bytes = field(repr=False)
    key: EncryptionKey

    @classmethod
    def encrypt(cls, value: Any, directory: Location | None) -> EncryptedPayload:
        """Encrypt `value` into a file of `directory`, or without one, into this object."""
        key = EncryptionKey.generate()
        ciphertext = key.encrypt(pickle.dumps(value))
        if directory is None:
            return cls(ciphertext, key)
        file = directory / f"payload-{key.identifier}"
        file.write_bytes(ciphertext)
        return cls(file, key)

    def decrypt(self) -> Any:
        """Return the value."""
        data = self.ciphertext if isinstance(self.ciphertext, bytes) else self.ciphertext.read_bytes()
        return pickle.loads(self.key.decrypt(data, "A work file of this run"))
