"""The numba decorator for all kernels. Its disk cache never returns stale code, and tolerates I/O errors."""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import resources
from typing import Any

import llvmlite
import numba
import numpy
import scipy
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Reassociation lets sums vectorize. The other fastmath flags would break NaN and infinity.
_NUMBA_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_IMPORT_PATTERN = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read_module_source(module: str) -> str:
    """Return the source of `module`, or "" if that names a package or an attribute of a module."""
    package, *path = module.split(".")
    file = resources.files(package).joinpath("/".join(path) + ".py")
    return file.read_text("utf-8") if file.is_file() else ""


@cache
def _compute_source_hash(module: str) -> str:
    """Hash the source of `module` and of its transitive imports in its package, and the library versions."""
    package = module.partition(".")[0]
    visited = set()
    pending = [module, __name__]
    while pending:
        name = pending.pop()
        if name not in visited:
            visited.add(name)
            for parent, members in _IMPORT_PATTERN.findall(_read_module_source(name)):
                if parent.partition(".")[0] == package:
                    pending += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    versions = [library.__version__ for library in (llvmlite, numba, numpy, scipy)]
    return hashlib.sha256(
        "\0".join([*versions, *map(_read_module_source, sorted(visited))]).encode()
    ).hexdigest()


class _CacheEntryFiles(IndexDataCacheFile):
    """Stores each (signature, CPU) entry in a separate file, together with its key and source hash.

    numba numbers its files through a shared index, so two machines that compile concurrently can swap them.
    """

    def _get_file_name(self, key: Any) -> str:
        return str(self._data_name(int.from_bytes(hashlib.sha256(repr(key[:2]).encode()).digest()[:8])))

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._get_file_name(key), (self._source_stamp, repr(key), self._dump(data)))

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):  # missing or truncated
            stored_stamp, stored_key, data = self._load_data(self._get_file_name(key))
            if (stored_stamp, stored_key) == (self._source_stamp, repr(key)):
                return pickle.loads(data)
        return None


class _KernelCache(FunctionCache):
    """A numba cache that is invalidated by a change to any module that the kernel imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheEntryFiles(
            self.cache_path, self._impl.filename_base, _compute_source_hash(function.__module__)
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # on a full or read-only disk, the next run compiles again
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, and cache it on disk if numba finds a writable directory."""
    compiled: Any = numba.njit(**_NUMBA_OPTIONS)(function)
    with suppress(RuntimeError):  # a read-only installation without a home directory
        compiled._cache = _KernelCache(function)
    return compiled
