"""A value that the driver reads once, and that many tasks share."""

import hashlib
import io
import pickle
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Payload:
    """A compressed pickle. Payloads of equal content are equal and hash alike, so they can be cache keys."""

    digest: str
    data: bytes = field(compare=False, repr=False)
    uncompressed_size: int = field(compare=False)

    @classmethod
    def from_value(cls, value: Any) -> Payload:
        pickled = pickle.dumps(value)
        return cls(hashlib.sha256(pickled).hexdigest(), pa.compress(pickled, "zstd", True), len(pickled))

    def load(self) -> Any:
        return pickle.loads(pa.decompress(self.data, self.uncompressed_size, "zstd"))


def pickle_task(task: Any, payloads: dict[str, Payload]) -> bytes:
    """Pickle `task` with a digest in place of each Payload, and add those Payloads to `payloads`."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return payloads.setdefault(value.digest, value).digest if type(value) is Payload else None

    Pickler(stream := io.BytesIO()).dump(task)
    return stream.getvalue()


def unpickle_task(data: bytes, payloads: dict[str, Payload]) -> Any:
    """Invert `pickle_task`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, digest: str) -> Payload:
            return payloads[digest]

    return Unpickler(io.BytesIO(data)).load()
