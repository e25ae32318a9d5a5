"""The results of finished tasks, kept encrypted so that a rerun skips those tasks."""

import io
import pickle
from dataclasses import dataclass, is_dataclass
from enum import Enum
from typing import Any

import pandas as pd
import pyarrow as pa

from svspark.execution.encryption import DecryptionError, EncryptionKey
from svspark.execution.output_directory import FencingToken
from svspark.io.storage import Location

_LIBRARY_CONSTRUCTORS = {
    "builtins": {"bytearray", "frozenset", "range", "set", "slice"},
    "collections": {"Counter"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    __name__: {"_read_table", "_read_data_frame"},
}


def _write_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _read_table(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _read_data_frame(data: bytes) -> pd.DataFrame:
    return _read_table(data).to_pandas()


class _DataPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pa.Table):
            return _read_table, (_write_table(value),)
        if isinstance(value, pd.DataFrame):
            return _read_data_frame, (_write_table(pa.Table.from_pandas(value)),)
        return NotImplemented


class _DataUnpickler(pickle.Unpickler):
    """Loads data only: a colleague who has the run's inputs can derive its key, and could plant a result."""

    def find_class(self, module: str, name: str) -> Any:
        if name in _LIBRARY_CONSTRUCTORS.get(module, ()):
            return super().find_class(module, name)
        if module.startswith("svspark.") and module != "svspark.__main__":
            candidate = super().find_class(module, name)
            is_defined_there = isinstance(candidate, type) and candidate.__module__ == module
            if is_defined_there and (is_dataclass(candidate) or issubclass(candidate, tuple | Enum)):
                return candidate
        raise pickle.UnpicklingError(f"A task's result may not hold {module}.{name}.")


def serialize_result(result: Any) -> bytes:
    """Serialize built-in values, arrays, tables, data frames, and svspark's dataclasses, tuples and enums."""
    stream = io.BytesIO()
    _DataPickler(stream).dump(result)
    return stream.getvalue()


def deserialize_result(data: bytes) -> Any:
    return _DataUnpickler(io.BytesIO(data)).load()


@dataclass(frozen=True)
class TaskStore:
    """One directory of serialized results. Each write first checks that the run still holds its directory."""

    directory: Location
    key: EncryptionKey
    fencing_token: FencingToken

    def select_stage(self, name: str) -> TaskStore:
        return TaskStore(self.directory / name, self.key, self.fencing_token)

    def list_names(self) -> set[str]:
        return {file.name for file in self.directory.list_children()}

    def save(self, name: str, data: bytes) -> None:
        self.fencing_token.check_valid()
        (self.directory / name).write_bytes(self.key.encrypt(data))

    def load(self, name: str) -> bytes | None:
        """Return None if nothing is saved as `name`, or if it is damaged, as after a power failure."""
        file = self.directory / name
        try:
            return self.key.decrypt(file.read_bytes(), file)
        except FileNotFoundError, DecryptionError:
            return None
