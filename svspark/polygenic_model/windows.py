"""The variants that the model uses, in overlapping windows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from svspark.genotypes.matrices import Calls
from svspark.genotypes.source import VariantBlock
from svspark.population_structure import markers
from svspark.population_structure.markers import Frequencies, Packed

MAX_VARIANTS = 600_000
_MIN_MAF = 0.01
_CORE_VARIANTS = 512  # variants whose effects a window contributes
_MARGIN_VARIANTS = 64  # flanking variants on each side


@dataclass(frozen=True)
class Window:
    chrom: str
    variants: pa.Table  # of the core
    calls: Calls  # with the margins, which share the core's signals through LD
    core: slice


def usable(block: VariantBlock, fraction: float = 1.0) -> tuple[pa.Table, Calls]:
    """Return an evenly spaced `fraction` of the autosomal variants that are common enough and well called."""
    variants, calls = markers.as_calls(block)
    is_autosomal = ~np.isin(variants["chrom"].to_numpy(), markers.NOT_AUTOSOMES)
    rows = np.flatnonzero(is_autosomal & Frequencies.of(calls).is_sound(_MIN_MAF))
    rows = markers.select_evenly(rows, int(np.ceil(fraction * len(rows))))
    return variants.take(rows), calls.take(rows)


def _split_by_chromosome(
    blocks: Iterable[VariantBlock], fraction: float
) -> Iterator[tuple[str, pa.Table, Calls]]:
    for variants, calls in (usable(block, fraction) for block in blocks):
        chroms = variants["chrom"].to_numpy()
        for chrom in dict.fromkeys(chroms):
            yield chrom, variants.filter(chroms == chrom), calls.take(chroms == chrom)


def _iter_chromosome_windows(chrom: str, parts: Iterable[tuple[str, pa.Table, Calls]]) -> Iterator[Window]:
    tables: list[pa.Table] = []
    data: list[Packed] = []
    start = 0  # of the next core, among the variants that are still needed
    for part in chain(parts, [None]):
        if part:
            _, new_variants, calls = part
            tables = [*tables, new_variants]
            data = [*data, calls.data]
        variants = pa.concat_tables(tables)
        buffered = Calls(np.concatenate(data), calls.n_samples)
        while len(buffered) - start >= (_CORE_VARIANTS + _MARGIN_VARIANTS if part else 1):
            stop = min(start + _CORE_VARIANTS, len(buffered))
            yield Window(
                chrom, variants[start:stop], buffered.take(slice(stop + _MARGIN_VARIANTS)), slice(start, stop)
            )
            consumed = max(stop - _MARGIN_VARIANTS, 0)
            variants = variants[consumed:]
            buffered = buffered.take(slice(consumed, None))
            start = stop - consumed
        tables = [variants]
        data = [buffered.data]


def windows(blocks: Iterable[VariantBlock], fraction: float) -> Iterator[Window]:
    """Yield overlapping windows of a `fraction` of the usable variants in `blocks`, by chromosome."""
    for chrom, parts in groupby(_split_by_chromosome(blocks, fraction), itemgetter(0)):
        yield from _iter_chromosome_windows(chrom, parts)
