"""Writes a store's parts, one for each chunk of the source."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.execution.output_directory import FencingToken
from svspark.genotypes import store
from svspark.genotypes.source import Chunk
from svspark.io.files import is_valid_parquet
from svspark.io.storage import Location

NumberedChunk = tuple[int, Chunk]


def _write_part(
    store_directory: Location, fencing_token: FencingToken, numbered_chunk: NumberedChunk
) -> dict[str, Any]:
    index, chunk = numbered_chunk
    return store.write_part(store_directory, index, fencing_token.iter_checked(chunk.read()))


def _is_part_intact(store_directory: Location, _: NumberedChunk, part: dict[str, Any]) -> bool:
    """Tell whether the file of the manifest entry `part` passes its checksums. An empty part has no file."""
    return not part["count"] or is_valid_parquet(store_directory / part["file"])


def write_store_parts(
    executor: Executor, chunks: Sequence[Chunk], store_directory: Location, fencing_token: FencingToken
) -> list[dict[str, Any]]:
    """Write each of `chunks` as a part of the store, and return the parts' manifest entries in order."""
    return executor.map_tasks(
        Stage("store-parts", "Writing", "variants", CHUNK_SECONDS * len(chunks)),
        partial(_write_part, store_directory, fencing_token),
        list(enumerate(chunks)),
        [chunk.size for chunk in chunks],
        partial(_is_part_intact, store_directory),
    )
