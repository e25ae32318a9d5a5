"""The versioned JSON record and the Parquet tables of a directory that one command writes for another."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from svspark.errors import InputError
from svspark.io.files import require_file, translate_read_errors
from svspark.io.storage import Location


def read_record(
    file: Location, command: str, max_format_version: int, require_complete: bool = True
) -> dict[str, Any]:
    """Read the JSON `file` that the svspark `command` wrote.

    Raise InputError if it is unreadable, if its format is newer than `max_format_version`, or if
    `require_complete` is true and the command did not finish.
    """
    try:
        with translate_read_errors(file):
            record = json.loads(file.read_bytes())
        is_newer_format = record["format_version"] > max_format_version
        is_complete = record["complete"]
        writer_version = record.get("versions", record)["svspark"]  # summary.json nests it under "versions"
    except InputError, KeyError, TypeError:
        raise InputError(
            f"{file.parent} has no readable {file.name}. Specify the --out directory of `{command}`."
        ) from None
    if is_newer_format:
        raise InputError(
            f"{file.parent} was written by a newer svspark, {writer_version}. Upgrade to read it."
        )
    if require_complete and not is_complete:
        raise InputError(f"{file.parent} is unfinished. Run its command again to finish it.")
    return dict(record)


def write_table(file: Location, table: pa.Table) -> None:
    """Write `table` atomically to the Parquet `file`, with page checksums."""
    with file.create() as stream:
        pq.write_table(table, stream, compression="zstd", use_dictionary=False, write_page_checksum=True)


def read_table(file: Location, remedy: str) -> pa.Table:
    """Read the Parquet `file`, verifying checksums. `remedy` ends the error if it is missing or corrupt."""
    with translate_read_errors(file, remedy), require_file(file, remedy).open() as stream:
        return pq.ParquetFile(stream, page_checksum_verification=True).read()
