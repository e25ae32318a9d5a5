"""Packs decoded values as Calls or Dosages, and merges rows or small blocks into full blocks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from svspark.errors import InputError
from svspark.genotypes.matrices import Calls, Genotypes, quantize_dosages, stack
from svspark.genotypes.source import (
    FilteredVariant,
    Variant,
    VariantBlock,
    build_variant_table,
    fits_in_chunk,
)

_TILE_CELLS = 1 << 17  # temporaries stay in the cache


def from_values(
    matrix: Any, describe_row: Callable[[int], str] = "Row {} of the genotypes".format
) -> Genotypes:
    """Pack a (variants, samples) `matrix` of ALT counts or dosages, with NaN where missing.

    Integers become Calls. `describe_row(index)` names a row in the InputError for a value outside 0 to 2.
    """
    try:
        values = np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMA(matrix) else np.asarray(matrix)
        if values.dtype.kind not in "iuf":
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The genotypes are not a matrix of numbers: {error}. Use NaN for missing."
        ) from error
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(f"The genotypes have the shape {values.shape}. Give a matrix of variants × samples.")
    tile_size = max(1, _TILE_CELLS // values.shape[1])
    tiles = []
    for start in range(0, len(values), tile_size):
        tile = values[start : start + tile_size]
        if (outside := (tile < 0) | (tile > 2)).any():
            row, column = np.argwhere(outside)[0]
            raise InputError(
                f"{describe_row(start + int(row))} holds {tile[row, column]:.8g} "
                f"for sample number {column + 1}. "
                "Genotypes are ALT counts or dosages from 0 to 2. Rescale copy numbers, and leave missing "
                "values empty or NaN."
            )
        if tile.dtype.kind == "f":
            tiles.append(quantize_dosages(tile.astype(np.promote_types(tile.dtype, "f4"), copy=False)))
        else:
            tiles.append(Calls.pack(tile))
    return stack(tiles) if tiles else Calls.pack(np.zeros(values.shape, np.uint8))


def _stack_into_chunks[Label](
    items: Iterable[tuple[Label, Genotypes]],
) -> Iterator[tuple[list[Label], Genotypes]]:
    """Stack consecutive (label, genotypes) `items` up to one chunk, and yield each stack with its labels."""
    labels: list[Label] = []
    parts: list[Genotypes] = []
    count = size = 0
    for label, part in items:
        count = count + len(part)
        size = size + part.nbytes
        if parts and not fits_in_chunk(count, size):
            batch = (labels, stack(parts))
            labels = []
            parts = []
            count = len(part)
            size = part.nbytes
            yield batch
            del batch  # releases it as soon as the caller has
        labels.append(label)
        parts.append(part)
    if parts:
        yield labels, stack(parts)


def gather_rows(
    rows: Iterable[tuple[Variant | FilteredVariant, Genotypes]], human_codes: bool = True
) -> Iterator[VariantBlock]:
    """Yield `rows`, each a variant and its genotypes, as blocks of at most one chunk."""
    for variants, genotypes in _stack_into_chunks(rows):
        chrom, pos, ids, ref, alt, *filters = zip(*variants)
        table = build_variant_table(chrom, pos, ids, ref, alt, human_codes=human_codes)
        yield VariantBlock(table, genotypes, pa.array(filters[0], pa.string()) if filters else None)


def merge_blocks(blocks: Iterable[VariantBlock]) -> Iterator[VariantBlock]:
    """Merge consecutive `blocks` up to one chunk. Each block has a fixed cost, however small."""
    items = (((block.variants, block.get_filters()), block.genotypes) for block in blocks if len(block))
    for labels, genotypes in _stack_into_chunks(items):
        tables, filters = zip(*labels)
        yield VariantBlock(pa.concat_tables(tables), genotypes, pa.concat_arrays(filters))
