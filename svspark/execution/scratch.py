"""Arrays that one stage leaves for the next, encrypted, in a directory that every worker sees."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from svspark.execution.encryption import EncryptionKey
from svspark.io.storage import Location

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Scratch:
    directory: Location
    key: EncryptionKey = field(default_factory=EncryptionKey.generate)

    def put(self, name: str, **arrays: Any) -> None:
        """Write `arrays` to the file `name`."""
        stream = io.BytesIO()
        np.savez(stream, allow_pickle=False, **arrays)
        (self.directory / name).write_bytes(self.key.encrypt(stream.getbuffer()))

    def get(self, name: str) -> Arrays:
        """Return the arrays that `put` wrote to the file `name`."""
        file = self.directory / name
        data = file.read_bytes()
        return dict(np.load(io.BytesIO(self.key.decrypt(data, file))))
