"""The text files beside binary genotypes: .fam, .psam and .sample; .bim and .pvar."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError
from svspark.genotypes.chromosomes import Extent, Ranges, compute_position_ranges, find_declared_build
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import FEMALE, MALE, UNKNOWN_SEX, Samples
from svspark.io.files import cache_per_process, get_uncompressed_name, open_bytes, translate_read_errors
from svspark.io.storage import Location
from svspark.io.tables.layout import FAM_COLUMNS

_BIM_COLUMNS = ("CHROM", "ID", "CM", "POS", "ALT", "REF")
_BIM_WITHOUT_CM = ("CHROM", "ID", "POS", "ALT", "REF")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
SEXES = dict.fromkeys(("1", "m", "male", "males", "man", "men"), MALE) | dict.fromkeys(
    ("2", "f", "female", "females", "woman", "women"), FEMALE
)


def _open_lines(file: Location) -> io.BufferedReader:
    """Open the text `file`; raise InputError if its lines end in carriage returns alone."""
    text = open_bytes(file)
    if b"\n" not in (start := text.peek(1)) and b"\r" in start.rstrip():
        text.close()
        raise InputError(f"{file} ends its lines with carriage returns alone. Save it with Unix line ends.")
    return text


def _read_header(text: io.BufferedReader) -> tuple[tuple[str, ...], int]:
    """Consume the lines of `text` that start with #; return any column names, and the bytes consumed."""
    names: tuple[str, ...] = ()
    consumed_bytes = len(text.read(3)) if text.peek(3).startswith(_BYTE_ORDER_MARK) else 0
    while text.peek(2).startswith((b"#", b'"#', b"\n", b"\r")):
        line = text.readline()
        consumed_bytes += len(line)
        if (plain := line.replace(b'"', b"").upper()).startswith((b"#CHROM", b"#FID", b"#IID")):
            names = tuple(plain[1:].decode().split())
    return names, consumed_bytes


def _remove_quotes(file: Location, text: bytes) -> bytes:
    """Return `text` without the quotes that R puts around each word. `file` names it in errors."""
    if b'"' not in text:
        return text
    if invalid_field := re.search(rb'(?<!\S)"(?:[^"\s]* [^"\t\n]*)?"(?!\S)', text):
        raise InputError(
            f"{file} has the field {invalid_field[0].decode()[:80]}, which is empty or holds a space. "
            "Spaces separate its columns, so write each field as one word."
        )
    return re.sub(rb'(?<!\S)"([^"\s]+)"(?!\S)', rb"\1", text)


def _parse_columns(
    file: Location, text: bytes, names: Sequence[str], selected_names: Sequence[str]
) -> dict[str, pa.Array]:
    """Parse `text`, whose columns are `names`, and return those of `selected_names` that exist."""
    lines = pc.ascii_trim_whitespace(
        pc.split_pattern(pa.array([_remove_quotes(file, text).decode()]), "\n").flatten()
    )
    lines = lines.filter(pc.not_equal(lines, ""))
    column_indices = {name: names.index(name) for name in selected_names if name in names}
    last = max(column_indices.values())
    fields = pc.ascii_split_whitespace(lines, max_splits=last + 1)
    if len(short_lines := lines.filter(pc.less_equal(pc.list_value_length(fields), last))):
        raise InputError(
            f"{file} has a line without the columns {' '.join(names)}: {short_lines[0].as_py()[:80]!r}. "
            "It may be truncated; copy or make it again."
        )
    return {name: pc.list_element(fields, column_index) for name, column_index in column_indices.items()}


def _make_samples(iid: pa.Array, fid: pa.Array | None, sex: pa.Array | None) -> Samples:
    """Return the samples of these columns, with the words in `sex` converted to codes."""
    codes = None
    if sex is not None:
        coded = pc.dictionary_encode(pc.ascii_lower(sex))
        codes = np.array([SEXES.get(word, UNKNOWN_SEX) for word in coded.dictionary.to_pylist()])
        codes = codes[coded.indices.to_numpy()]
    return Samples.from_ids(iid, fid, codes)


def _check_no_row_names(file: Location, text: bytes) -> None:
    """Raise InputError if `text` starts with R's default row names, which would shift every column."""
    rows = [line.split() for line in islice(io.BytesIO(text), 3)]
    if len(rows) > 1 and all(len(row) == 7 and row[0] == b'"%d"' % n for n, row in enumerate(rows, 1)):
        raise InputError(f"{file} starts each line with R's row name. Write it with row.names = FALSE.")


def read_plink_samples(file: Location) -> Samples:
    """Read a .fam or .psam."""
    with translate_read_errors(file), _open_lines(file) as text:
        names, _ = _read_header(text)
        data = text.read()
        if not names:
            _check_no_row_names(file, data)
        columns = _parse_columns(file, data, names or FAM_COLUMNS, ("FID", "IID", "PAT", "MAT", "SEX"))
    samples = _make_samples(columns["IID"], columns.get("FID"), columns.get("SEX"))
    parents = [columns.get(name, pa.repeat("0", len(samples))) for name in ("PAT", "MAT")]
    has_any = any(pc.not_equal(column, "0").true_count for column in parents)
    return replace(samples, parents=np.column_stack(parents)) if has_any else samples


def read_oxford_samples(file: Location) -> Samples:
    """Read a .sample `file`: column names, then column types, then one line per sample."""
    with translate_read_errors(file), _open_lines(file) as text:
        header, types, *_ = (*islice(filter(bytes.strip, text), 2), b"", b"")
        names = ["ID_1", *header.replace(b'"', b"").decode().upper().split()[1:]]
        if types.replace(b'"', b"").split()[:1] != [b"0"]:
            raise InputError(
                f"{file} lacks the line of column types, such as `0 0 0 D`, below its header. Add that line."
            )
        columns = _parse_columns(file, text.read(), names, ("ID_1", "ID_2", "SEX"))
    if "ID_2" in columns:
        return _make_samples(columns["ID_2"], columns["ID_1"], columns.get("SEX"))
    return _make_samples(columns["ID_1"], None, columns.get("SEX"))


@dataclass(frozen=True)
class VariantLines:
    """Consecutive lines of a .bim or .pvar, which can be read without parsing those before them."""

    file: Location
    names: tuple[str, ...]
    offset: int  # in the decompressed text
    length: int
    first: int  # the index of the first variant
    count: int

    def read_text(self) -> bytes:
        with translate_read_errors(self.file):
            if get_uncompressed_name(self.file) != self.file.name.lower():
                return _get_cursor(self.file).read_at(self.length, self.offset)
            with self.file.open() as file:
                return file.read_at(self.length, self.offset)

    def read(self, selection: Selection) -> pa.Table:
        """Read and parse the lines. `selection` only sets how chromosomes are spelled."""
        return self.parse(self.read_text(), selection)

    def parse_filters(self, text: bytes) -> pa.Array:
        """Return the FILTER of each line, or nulls if the file has no such column."""
        if "FILTER" not in self.names:
            return pa.nulls(self.count, pa.string())
        with translate_read_errors(self.file):
            return _parse_columns(self.file, text, self.names, ("FILTER",))["FILTER"]

    def parse(self, text: bytes, selection: Selection) -> pa.Table:
        """Return all the variants in `text`. `selection` only sets how chromosomes are spelled."""
        with translate_read_errors(self.file):
            columns = _parse_columns(self.file, text, self.names, ("CHROM", "POS", "ID", "REF", "ALT"))
            # R writes 100000 as 1e+05.
            positions = columns["POS"].cast(pa.float64()).cast(pa.int64())
        return selection.make_variant_table(
            columns["CHROM"], positions, columns["ID"], columns["REF"], columns["ALT"]
        )


def _infer_column_names(file: Location, text: bytes) -> tuple[str, ...]:
    """Return the column names of `text` that has no header: those of a .bim, with or without CM."""
    _check_no_row_names(file, text)
    fields = next(filter(bytes.strip, io.BytesIO(text))).replace(b'"', b"").split()
    if len(fields) >= 5 and fields[1].isdigit() and not re.fullmatch(rb"[-+\d.e]*\d|NA", fields[2]):
        raise InputError(
            f"{file} has its positions in column 2, but no header. Add the line `#CHROM POS ID REF ALT`."
        )
    return _BIM_WITHOUT_CM if len(fields) == 5 else _BIM_COLUMNS


def read_variant_extent(file: Location) -> Extent:
    """Return the chromosomes and declared build of a .bim or .pvar, without parsing its lines."""
    names = set()
    with translate_read_errors(file), _open_lines(file) as text:
        header = takewhile(lambda line: line.startswith(b"##"), text)
        genome_build = find_declared_build(line.decode(errors="replace") for line in header)
    with translate_read_errors(file), _open_lines(file) as text:
        _read_header(text)
        while (block := b"\n" + text.read(1 << 18) + text.readline()) != b"\n":
            # Nearly every block lies on one chromosome, which counting proves fastest.
            first = re.match(rb"\n(\S+)[ \t]", block)
            if first and block.count(first[0]) == block.count(b"\n", 0, -1):
                names.add(first[1])
            else:
                names.update(re.findall(rb"\n[ \t]*(\S+)", block))
        return Extent.from_chromosomes((name.decode().strip('"') for name in names), genome_build)


def split_variant_file(file: Location, variants_per_run: int) -> Iterator[tuple[VariantLines, bytes]]:
    """Yield `file` in runs of at most `variants_per_run` variants, each with its text."""
    with translate_read_errors(file), _open_lines(file) as text:
        names, offset = _read_header(text)
        if names and not {"POS", "ID", "REF", "ALT"} <= set(names):
            raise InputError(
                f"{file} lacks one of the columns POS, ID, REF and ALT. Make it again with plink2."
            )
        first = 0
        while lines := list(islice(text, variants_per_run)):
            run = b"".join(lines)
            count = len(lines) - sum(map(bytes.isspace, lines))
            if count:
                names = names or _infer_column_names(file, run)
                yield VariantLines(file, names, offset, len(run), first, count), run
            offset = offset + len(run)
            first = first + count


def read_candidate_runs(
    file: Location, variants_per_run: int, selection: Selection
) -> Iterator[tuple[VariantLines, bytes | None]]:
    """Yield the runs of `split_variant_file`, with None for the text of one outside `selection.regions`."""
    if selection.regions is None:
        yield from split_variant_file(file, variants_per_run)
        return
    for lines, ranges in _index_runs(file, variants_per_run):
        yield lines, lines.read_text() if selection.may_include_ranges(ranges) else None


@cache_per_process(256)
def _index_runs(file: Location, variants_per_run: int) -> list[tuple[VariantLines, Ranges]]:
    """Return each run's positions. They are cached, since loci and set tests ask for many regions."""
    parsed = (
        (lines, lines.parse(text, Selection())) for lines, text in split_variant_file(file, variants_per_run)
    )
    return [
        (lines, compute_position_ranges(table["chrom"], table["pos"].to_numpy())) for lines, table in parsed
    ]


class _Cursor:
    """Reads compressed text by offset. A worker gets its chunks in order, so it decompresses once."""

    def __init__(self, file: Location) -> None:
        self.file = file
        self.text = open_bytes(file)
        self.position = 0

    def read_at(self, length: int, offset: int) -> bytes:
        if offset < self.position:
            self.text = open_bytes(self.file)
            self.position = 0
        for start in range(self.position, offset, 1 << 22):
            self.text.read(min(1 << 22, offset - start))
        self.position = offset + length
        return self.text.read(length)


_get_cursor = cache_per_process(2)(_Cursor)
