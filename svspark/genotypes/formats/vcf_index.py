"""Cutting a bgzipped VCF or a BCF into windows of similar size, from its .tbi or .csi index.

htslib queries an index but does not show its contents. The layouts are those of the tabix and CSI
specifications: bins by contig, each with the file offsets of its records.
"""

import gzip
import io
import struct
import zlib
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from svspark.errors import InputError
from svspark.genotypes.chromosomes import LAST_POSITION
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location

_BGZF_START = b"\x1f\x8b\x08\x04"
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


@dataclass(frozen=True)
class Window:
    """The records of a contig whose POS is from `first` to `last`."""

    contig: str
    first: int
    last: int
    size: int
    first_block: int  # file offsets
    last_block: int
    position_range: tuple[int, int]  # the contig's records in this file lie between these positions

    def verify_checksums(self, location: Location) -> None:
        """Check the window's blocks in `location`. cyvcf2 takes a damaged block for a region's end."""
        with translate_read_errors(location), location.open() as file:
            offset = self.first_block
            while offset <= min(self.last_block, file.size() - 1):
                length = _read_block_length(file, offset)
                try:
                    zlib.decompress(file.read_at(length, offset), wbits=31)
                except zlib.error as error:
                    raise ValueError(f"the block at byte {offset:,} fails its checksum") from error
                offset += length


def _read_block_length(file: pa.NativeFile, offset: int) -> int:
    """Return the length of the BGZF block at `offset`."""
    return int.from_bytes(file.read_at(18, offset)[16:], "little") + 1


@dataclass(frozen=True)
class _Contig:
    """The index's entry for one contig."""

    count: int
    start: int  # virtual offsets: a block's offset in the file, then 16 bits for an offset within it
    end: int
    marks: list[tuple[int, int]]  # positions, and the virtual offsets of the records after them
    position_range: tuple[int, int]


def check_end_marker(location: Location) -> None:
    """Raise InputError if a bgzipped file lacks its end marker, of which htslib only warns."""
    with translate_read_errors(location), location.open() as file:
        start = file.read(14)
        end = file.read_at(len(_BGZF_END), max(0, file.size() - len(_BGZF_END)))
    if start.startswith(_BGZF_START) and start.endswith(b"BC") and end != _BGZF_END:
        raise InputError(f"{location} is truncated: it lacks bgzip's end marker. Copy it again.")


def plan_windows(
    location: Location, header_contigs: Sequence[str], records_per_window: int
) -> list[Window] | None:
    """Return windows of about `records_per_window` records, or None if the file has no usable index.

    `header_contigs` names the contigs of a BCF, whose index has no names.
    """
    # htslib prefers a .csi too.
    index = next(
        (file for file in (Location(f"{location}.{end}") for end in ("csi", "tbi")) if file.exists()), None
    )
    if index is None:
        return None
    with translate_read_errors(index):
        data = index.read_bytes()
    try:
        names, contigs = _parse_index(io.BytesIO(gzip.decompress(data)))
    except (struct.error, zlib.error, gzip.BadGzipFile, EOFError, ValueError) as error:
        raise InputError(
            f"{index} is not an index: {error}. Delete it, or run bcftools index --force."
        ) from error
    names = names or list(header_contigs)
    if len(names) < len(contigs) or not _is_end_of(
        location, max((contig.end for contig in contigs), default=0)
    ):
        return None
    if location.name.lower().endswith(".bcf") and _has_position_zero(location, contigs):
        return None
    in_file_order = sorted(zip(names, contigs), key=lambda pair: pair[1].end)
    return [
        window for name, contig in in_file_order for window in _split_contig(name, contig, records_per_window)
    ]


def _parse_index(stream: io.BytesIO) -> tuple[list[str], list[_Contig]]:
    """Return the contig names and entries of a decompressed .tbi or .csi."""

    def unpack_fields(layout: str) -> Any:
        return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

    magic = stream.read(4)
    if magic == b"TBI\1":
        shift = 14
        depth = 5
        (n_contigs, *_, length) = unpack_fields("8i")
        names = stream.read(length)
    elif magic == b"CSI\1":
        shift, depth, length = unpack_fields("3i")
        names = stream.read(length)[28:]
        (n_contigs,) = unpack_fields("i")
    else:
        raise ValueError("it starts with neither TBI nor CSI")
    first_bins = [(8**level - 1) // 7 for level in range(depth + 2)]  # each level has eight times as many
    counting_bin = first_bins[-1] + 1
    contigs = []
    for _ in range(n_contigs):
        count = 0
        start = 2**64
        end = 0
        marks = []
        max_position = 0
        for _ in range(*unpack_fields("i")):
            number, *_, n_chunks = unpack_fields("Ii" if magic == b"TBI\1" else "IQi")
            offsets = unpack_fields(f"{2 * n_chunks}Q")
            if number == counting_bin:
                count = offsets[2]
            elif offsets:
                start = min(start, *offsets)
                end = max(end, *offsets)
                level = bisect(first_bins, number) - 1
                width = 1 << (shift + 3 * (depth - level))
                marks.append((position := (number - first_bins[level]) * width, offsets[0]))
                max_position = max(max_position, position + width)
        if magic == b"TBI\1":
            stream.seek(8 * unpack_fields("i")[0], io.SEEK_CUR)
        position_range = min(marks, default=(0, 0))[0], max_position
        contigs.append(_Contig(max(count, end > 0), start, end, _find_first_offsets(marks), position_range))
    return names.decode().split("\0")[:-1], contigs


def _find_first_offsets(bins: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return, for each position at which one of `bins` starts, the lowest offset from that bin onwards."""
    lowest = 2**64
    marks = {}
    for position, offset in sorted(bins, reverse=True):
        marks[position] = lowest = min(lowest, offset)
    return sorted(marks.items())


def _is_end_of(location: Location, virtual_offset: int) -> bool:
    """Tell whether `virtual_offset` is the end of the file's records. A stale index would lose records."""
    block, within = divmod(virtual_offset, 1 << 16)
    with translate_read_errors(location), location.open() as file:
        size = file.size()
        if within and block < size:
            block += _read_block_length(file, block)
    return block in (size, size - len(_BGZF_END))


def _has_position_zero(bcf: Location, contigs: Sequence[_Contig]) -> bool:
    """Tell whether a contig starts with a record at POS 0, which no query of a BCF's index returns."""
    with translate_read_errors(bcf), bcf.open() as file:
        for contig in (contig for contig in contigs if contig.count and contig.position_range[0] == 0):
            block_offset, record_offset = divmod(contig.start, 1 << 16)
            file.seek(block_offset)
            with gzip.GzipFile(fileobj=file) as stream:
                try:
                    data = stream.read(record_offset + 16)  # two lengths, CHROM and the 0-based POS
                except zlib.error as error:
                    raise ValueError(f"the block at byte {block_offset:,} does not decompress") from error
            if int.from_bytes(data[-4:], "little", signed=True) < 0:
                return True
    return False


def _split_contig(name: str, contig: _Contig, records_per_window: int) -> Iterator[Window]:
    """Split `contig` at bin edges, where htslib can seek, into windows of similar size in the file."""
    if not contig.count:
        return
    steps = np.linspace(contig.start, contig.end, -(-contig.count // records_per_window), endpoint=False)[1:]
    mark_indices = np.unique(np.searchsorted([offset for _, offset in contig.marks], steps))
    marks = [contig.marks[index] for index in mark_indices if 0 < index < len(contig.marks)]
    edges = [(-1, contig.start), *marks, (LAST_POSITION, contig.end)]
    for (previous_last, start), (last, end) in pairwise(edges):
        yield Window(
            name,
            previous_last + 1,
            last,
            max(1, contig.count // (len(marks) + 1)),
            start >> 16,
            end >> 16,
            contig.position_range,
        )
