"""PLINK 1 binary files: .bed, .bim and .fam. Column 5 of the .bim is ALT."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.chromosomes import Extent
from svspark.genotypes.formats.plink_text import (
    VariantLines,
    read_candidate_runs,
    read_plink_samples,
    read_variant_extent,
)
from svspark.genotypes.matrices import LOW_BITS, Calls, get_packed_width
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, VariantBlock, count_variants_per_chunk
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location

_MAGIC = b"\x6c\x1b\x01"
_TILE_BYTES = 1 << 18  # the passes of the recoding stay in the cache


def _compute_row_bytes(n_samples: int) -> int:
    """Return the bytes in one variant of a .bed."""
    return -(-n_samples // 4)


def _clear_padding(rows: NDArray[np.uint8], n_samples: int) -> None:
    """Zero the bits of the packed `rows` beyond `n_samples`, in place."""
    rows[:, _compute_row_bytes(n_samples) :] = 0
    if n_samples % 4:
        rows[:, n_samples // 4] &= 4 ** (n_samples % 4) - 1


def decode_bed(rows: NDArray[np.uint8], n_samples: int) -> Calls:
    """Decode the (variants, bytes) `rows` of a .bed, whose bits 00, 01, 10, 11 mean 2, missing, 1, 0."""
    width = get_packed_width(n_samples)
    # Arrow's pool reuses freed blocks, which spares a page fault for every 4 kB.
    calls = np.frombuffer(pa.allocate_buffer(len(rows) * width), np.uint8).reshape(-1, width)
    tile_size = max(1, _TILE_BYTES // width)
    for start in range(0, len(rows), tile_size):
        tile = calls[start : start + tile_size]
        tile[:, : rows.shape[1]] = rows[start : start + tile_size]
        words = tile.view(np.uint64)
        words ^= ((words >> np.uint64(1)) & LOW_BITS) | ~LOW_BITS
    _clear_padding(calls, n_samples)
    return Calls(calls, n_samples)


def encode_bed(calls: Calls) -> NDArray[np.uint8]:
    """Return `calls` as the (variants, bytes) rows of a .bed."""
    words = calls.words() ^ ~LOW_BITS
    rows = (words ^ ((words >> np.uint64(1)) & LOW_BITS)).view(np.uint8)
    _clear_padding(rows, calls.n_samples)
    return rows[:, : _compute_row_bytes(calls.n_samples)]


@dataclass(frozen=True)
class BedChunk:
    """The variants of some consecutive lines of a .bim."""

    bed: Location
    lines: VariantLines
    n_samples: int
    selection: Selection
    size: int

    def sites(self) -> Iterator[pa.Table]:
        return self.selection.filter_variants(self.lines.read(self.selection))

    def read(self) -> Iterator[VariantBlock]:
        variants = self.lines.read(self.selection)
        selected = self.selection.mask(variants)
        if not selected.any():
            return
        first, last = (int(row) for row in np.flatnonzero(selected)[[0, -1]])
        width = _compute_row_bytes(self.n_samples)
        with translate_read_errors(self.bed), self.bed.open() as file:
            file.seek(len(_MAGIC) + (self.lines.first + first) * width)
            data = file.read_buffer((last + 1 - first) * width)
            rows = np.frombuffer(data, np.uint8).reshape(last + 1 - first, width)
        if not selected.all():
            variants = variants.filter(selected)
            rows = rows[selected[first : last + 1]]
        yield VariantBlock(variants, decode_bed(rows, self.n_samples))


@dataclass(frozen=True)
class BedFile:
    bed: Location
    bim: Location
    fam: Location

    @property
    def files(self) -> list[Location]:
        return [self.bed, self.bim, self.fam]

    def read_samples(self) -> Samples:
        return read_plink_samples(self.fam)

    def read_extent(self) -> Extent:
        return read_variant_extent(self.bim)

    def chunks(self, selection: Selection, n_samples: int) -> list[BedChunk]:
        chunks = []
        n_variants = 0
        variants_per_run = count_variants_per_chunk(get_packed_width(n_samples))
        for lines, text in read_candidate_runs(self.bim, variants_per_run, selection):
            n_variants += lines.count
            if text is None:
                continue
            size = (
                lines.count
                if selection.is_everything
                else int(selection.mask(lines.parse(text, selection)).sum())
            )
            if size:
                chunks.append(BedChunk(self.bed, lines, n_samples, selection, size))
        self._check_dimensions(n_variants, n_samples)
        return chunks

    def _check_dimensions(self, n_variants: int, n_samples: int) -> None:
        """Raise InputError unless the .bed is variant-major and holds `n_variants` by `n_samples` calls."""
        with translate_read_errors(self.bed), self.bed.open() as file:
            magic = file.read(len(_MAGIC))
            size = file.size()
            width = _compute_row_bytes(n_samples)
            last_bytes = np.frombuffer(file.read(min(size, 1 << 23)), np.uint8)[width - 1 :: width]
        if magic != _MAGIC:
            raise InputError(
                f"{self.bed} is not a variant-major PLINK .bed file. Make it again with plink2 --make-bed."
            )
        expected = len(_MAGIC) + n_variants * width
        if size != expected:
            raise InputError(
                f"{self.bed} has {size:,} bytes, but the {n_variants:,} variants of {self.bim.name} and the "
                f"{n_samples:,} samples of {self.fam.name} need {expected:,}. One of the three is truncated "
                "or from another file set; copy them again."
            )
        # A .fam that lost a line or two still gives the right size, and shifts all later samples.
        if n_samples % 4 and len(np.unique(last_bytes >> 2 * (n_samples % 4))) > 1:
            raise InputError(
                f"{self.bed} holds genotypes beyond the {n_samples:,} samples of {self.fam.name}, which is "
                "truncated or from another file set. Restore it, and leave samples out with --remove."
            )


def write_bed(prefix: Location, samples: Samples, blocks: Iterable[VariantBlock]) -> None:
    """Write hard calls to PREFIX.bed, PREFIX.bim and PREFIX.fam."""
    families = ["0"] * len(samples) if samples.fid is None else samples.fid
    fam_lines = (
        f"{fid}\t{iid}\t0\t0\t{sex}\t-9\n" for fid, iid, sex in zip(families, samples.iid, samples.sex)
    )
    Location(f"{prefix}.fam").write_bytes("".join(fam_lines).encode())
    with Location(f"{prefix}.bed").create() as bed, Location(f"{prefix}.bim").create() as bim:
        bed.write(_MAGIC)
        for block in blocks:
            if not isinstance(block.genotypes, Calls):
                raise TypeError("A .bed file holds hard calls, not dosages.")
            bed.write(encode_bed(block.genotypes).tobytes())
            chrom, ids, pos, alt, ref = (
                block.variants[name].cast(pa.string()) for name in ("chrom", "id", "pos", "alt", "ref")
            )
            lines = pc.binary_join_element_wise(chrom, ids, "0", pos, alt, ref, "\t")
            bim.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())
