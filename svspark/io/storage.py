"""Paths on any file system that pyarrow opens."""

import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
from pyarrow import fs

from svspark.errors import InputError, RunError

_URI_PATTERN = re.compile(r"([a-z][a-z0-9+]+):(?://([^/]*))?(/.*|(?<!:))", re.IGNORECASE | re.DOTALL)
_CREDENTIALS_PATTERN = re.compile(r"://[^/:]*:(?!\d+/)[^@]*@|\?\w+=")
_TEMPORARY_FILE_PATTERN = re.compile(r"\..+\.[0-9a-f]{32}\.draft")
_HADOOP_SCHEME_ALIASES = {"s3a": "s3", "s3n": "s3"}
# Object stores have no directories. They rename by copying, which S3 limits to 5 GB and most of Azure lacks.
_OBJECT_STORES = ("s3", "gcs", "abfs")


def describe_os_error(error: BaseException) -> str:
    """Return the reason for the file operation's `error` in one line, without the library's context."""
    error_number = getattr(error, "errno", None)
    return os.strerror(error_number) if error_number else str(error).strip().partition("\n")[0].rstrip(".")


@cache
def _get_remote_filesystem(root: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of `root` (scheme://authority) and its path prefix, such as the bucket."""
    try:
        if root == "hdfs://":
            return fs.HadoopFileSystem("default"), "/"
        filesystem, path = fs.FileSystem.from_uri(f"{root}/-")
        return filesystem, path.removesuffix("-")
    except (OSError, ValueError, NotImplementedError) as error:
        remedy = (
            "Every machine needs Hadoop's libhdfs, with HADOOP_HOME and CLASSPATH set."
            if root.startswith(("hdfs:", "viewfs:"))
            else "Specify a mounted path, or an existing s3://, gs://, abfs:// or hdfs:// location."
        )
        raise InputError(f"{root} cannot be opened: {describe_os_error(error)}. {remedy}") from error


@dataclass(frozen=True)
class Location:
    """An absolute local path or a URI. It pickles as text, so each worker uses its own credentials."""

    uri: str

    @classmethod
    def from_path(cls, path: str | os.PathLike[str] | Location) -> Location:
        """Normalize `path` to an absolute path or a canonical URI. Reject a URI that contains credentials."""
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        match = _URI_PATTERN.fullmatch(text)
        if not match:
            return cls(os.path.abspath(os.path.expanduser(text)))
        scheme, authority, uri_path = match.groups("")
        scheme = scheme.lower()
        if scheme == "file":
            return cls(os.path.abspath(uri_path if authority == "localhost" else authority + uri_path))
        if _CREDENTIALS_PATTERN.search(text):  # paths are printed, and recorded in summaries
            raise InputError(
                f"A {scheme}:// path contains credentials or settings. Remove them, and set them in "
                "the environment, as in AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
            )
        return cls(f"{_HADOOP_SCHEME_ALIASES.get(scheme, scheme)}://{authority}{uri_path.rstrip('/')}")

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Location:
        return Location(posixpath.join(self.uri, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.uri)

    @property
    def parent(self) -> Location:
        return Location(posixpath.dirname(self.uri))

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    def is_within(self, other: Location) -> bool:
        """Return whether this path is `other` or is below it, before or after resolving symbolic links."""
        pairs = [(self.uri, other.uri)]
        if self.is_local and other.is_local:
            pairs.append((os.path.realpath(self.uri), os.path.realpath(other.uri)))
        return any(f"{inner}/".startswith(f"{outer}/") for inner, outer in pairs)

    def resolve(self) -> tuple[fs.FileSystem, str]:
        """Return the pyarrow file system, and the path within it."""
        if self.is_local:
            return fs.LocalFileSystem(), self.uri
        scheme, _, remainder = self.uri.partition("://")
        authority, _, path = remainder.partition("/")
        filesystem, prefix = _get_remote_filesystem(f"{scheme}://{authority}")
        return filesystem, (prefix + path).rstrip("/") or prefix

    def get_info(self) -> fs.FileInfo:
        filesystem, path = self.resolve()
        return filesystem.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.get_info().type != fs.FileType.NotFound)

    def is_dir(self) -> bool:
        return bool(self.get_info().type == fs.FileType.Directory)

    def list_children(self) -> list[Location]:
        """Return the directory's entries sorted by name, or an empty list if it does not exist."""
        filesystem, path = self.resolve()
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [self / name for name in sorted(entry.base_name for entry in entries)]

    def list_files_recursively(self) -> list[str]:
        """Return the sorted relative paths of the files in this directory tree, excluding hidden files."""
        filesystem, path = self.resolve()
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        files = (entry for entry in entries if entry.is_file and not entry.base_name.startswith("."))
        return sorted(entry.path.partition(f"{path}/")[2] for entry in files)

    def get_total_file_size(self) -> int:
        """Return the total bytes of the directory's files, excluding hidden files and subdirectories."""
        filesystem, path = self.resolve()
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return sum(entry.size or 0 for entry in entries if not entry.base_name.startswith("."))

    def open(self) -> pa.NativeFile:
        """Open the file for binary reading with random access."""
        filesystem, path = self.resolve()
        return filesystem.open_input_file(path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Yield a stream that replaces the file atomically on success. Create missing parent directories."""
        # The leading dot hides the temporary file from Parquet readers.
        is_object_store = self.resolve()[0].type_name in _OBJECT_STORES
        directory = Location(tempfile.gettempdir()) if is_object_store else self.parent
        temporary_file = directory / f".{self.name}.{uuid.uuid4().hex}.draft"
        filesystem, path = temporary_file.resolve()
        try:
            filesystem.create_dir(posixpath.dirname(path))
            if is_object_store:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))  # other users can read /tmp
            with filesystem.open_output_stream(path, compression=None) as file:
                yield file
            temporary_file.move_to(self)
        except BaseException as error:
            with suppress(OSError):
                filesystem.delete_file(path)
            if isinstance(error, OSError):
                raise RunError(f"{self} cannot be written: {describe_os_error(error)}.") from error
            raise

    def move_to(self, target: Location) -> None:
        """Rename the file to `target` on the same file system, or upload it if `target` is an object."""
        filesystem, path = self.resolve()
        target_filesystem, target_path = target.resolve()
        if target_filesystem.type_name in _OBJECT_STORES:
            fs.copy_files(path, target_path, filesystem, target_filesystem, chunk_size=1 << 24)
            filesystem.delete_file(path)
        else:
            target_filesystem.create_dir(posixpath.dirname(target_path))
            target_filesystem.move(path, target_path)

    def write_bytes(self, data: bytes) -> None:
        """Replace the file atomically with `data`."""
        with self.create() as file:
            file.write(data)

    def remove(self) -> None:
        """Delete the file or directory tree, if it exists. A symbolic link is not followed."""
        filesystem, path = self.resolve()
        if self.is_local and os.path.islink(path):
            os.unlink(path)
        elif self.is_dir():
            filesystem.delete_dir(path)
        elif self.exists():
            filesystem.delete_file(path)

    def remove_temporary_files(self) -> None:
        """Delete the temporary files that interrupted writes left in this directory."""
        for child in self.list_children() if self.is_dir() else ():
            if _TEMPORARY_FILE_PATTERN.fullmatch(child.name):
                with suppress(OSError):  # a running writer may have just renamed it
                    child.remove()
