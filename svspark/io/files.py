"""File helpers for all readers: decoding, error translation, and a cache keyed by file version."""

import errno
import hashlib
import importlib
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.parquet as pq

from svspark.errors import InputError, RunError
from svspark.io.storage import Location, describe_os_error

_CODECS = {"gz": "gzip", "bgz": "gzip", "zst": "zstd", "bz2": "bz2"}
_PATH_ERRNOS = errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM
_CONTENT_ERRNOS = errno.EINVAL, errno.ESPIPE  # a seek to where a damaged file points
# Arrow sets no errno for storage service errors or checksum failures, so the message tells them apart.
_SERVICE_ERROR = re.compile(r"AWS Error|google::cloud::Status|Azure Error|HDFS \w+ failed")
_ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}  # the first that fits is used


def require_file(file: Location, role: str = "") -> Location:
    """Return `file`, or raise InputError if it does not exist. `role` replaces the default remedy."""
    if not file.exists():
        raise InputError(f"{file} does not exist. {role or 'Check the path.'}")
    return file


def require_local(file: Location, kind: str) -> str:
    """Return the local path of `file`, or raise InputError that names its format, `kind`."""
    if not file.is_local:
        raise InputError(
            f"{file}: {kind} files are read from a local or mounted disk only. "
            "Copy the file to one, and import it to a store, which can be anywhere."
        )
    return file.uri


def import_optional_package(package: str, file: object) -> ModuleType:
    """Import the optional `package`, or raise InputError saying that reading `file` needs it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise InputError(f"Reading {file} needs the {package} package: pip install {package}") from error


def get_uncompressed_name(file: Location) -> str:
    """Return the name of `file` in lower case, without its compression extension."""
    stem, _, extension = file.name.lower().rpartition(".")
    return stem if extension in _CODECS else file.name.lower()


def open_bytes(file: Location) -> io.BufferedReader:
    """Open `file` as a buffered byte stream, decompressed according to its extension."""
    codec = _CODECS.get(file.name.lower().rpartition(".")[2])
    return io.BufferedReader(pa.input_stream(require_file(file).open(), compression=codec), 1 << 20)


def open_text(file: Location) -> io.TextIOWrapper:
    """Open `file` as streamed text, in the first of `_ENCODINGS` that decodes its first megabyte."""
    with open_bytes(file) as stream:
        head = bytearray(stream.read(1 << 20))
        while not head[-1:].isascii() and (
            next_bytes := stream.read(2)
        ):  # a truncated character would not decode
            head += next_bytes
    # The threshold is disabled, because tables score badly on a heuristic that is meant for prose.
    charset_matches = charset_normalizer.from_bytes(
        bytes(head), cp_isolation=list(_ENCODINGS), threshold=math.inf
    )
    names = {fit.encoding for fit in charset_matches}
    encoding = next((codec for name, codec in _ENCODINGS.items() if name in names), "utf-8-sig")
    return io.TextIOWrapper(open_bytes(file), encoding)


@contextmanager
def translate_read_errors(file: object, remedy: str = "Copy or make the file again.") -> Iterator[None]:
    """Translate a library's exceptions while reading `file` into svspark's errors.

    A storage failure becomes RunError. Anything else becomes InputError, and for a damaged file its message
    ends with the remedy `remedy`.
    """
    try:
        yield
    except InputError, RunError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        error_number = getattr(error, "errno", None)
        reason = describe_os_error(error)
        if error_number in _PATH_ERRNOS or (isinstance(error, OSError) and "ACCESS_DENIED" in reason):
            raise InputError(f"{file} cannot be opened: {reason}. Check the path and your rights.") from error
        if error_number not in (None, *_CONTENT_ERRNOS) or (
            isinstance(error, OSError) and _SERVICE_ERROR.search(reason)
        ):
            raise RunError(f"{file} could not be fetched from its storage: {reason}.") from error
        raise InputError(
            f"{file} cannot be read, and may be truncated or damaged: {reason}. {remedy}"
        ) from error


def is_valid_parquet(file: Location) -> bool:
    """Return whether `file` exists and each of its pages matches its checksum."""
    try:
        with translate_read_errors(file), file.open() as stream:
            pq.ParquetFile(stream, page_checksum_verification=True).scan_contents()
    except InputError:
        return False
    return True


def compute_parquet_footer_digest(file: pa.NativeFile) -> str:
    """Return a digest of the footer of `file`, which has each column chunk's size and range."""
    length = int.from_bytes(file.read_at(4, file.size() - 8), "little")
    return hashlib.sha256(file.read_at(length, file.size() - 8 - length)).hexdigest()[:16]


def cache_per_process[T](size: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Return a decorator that caches `size` results, keyed by the size and mtime of the arguments' files.

    An argument is a Location, or has a `files` attribute. Spark reuses its Python workers, so each worker
    loads what many chunks share only once.
    """

    def decorate_function(function: Callable[..., T]) -> Callable[..., T]:
        @lru_cache(size)
        def call_at_version(version: object, *arguments: Any) -> T:
            return function(*arguments)

        def call_cached(*arguments: Any) -> T:
            files = [file for argument in arguments for file in getattr(argument, "files", [argument])]
            infos = [file.get_info() for file in files if isinstance(file, Location)]
            return call_at_version(tuple((info.size, info.mtime_ns) for info in infos), *arguments)

        return call_cached

    return decorate_function
