"""Reads one trait's rows from `sumstats/`, a row group at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from svspark.errors import InputError
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location
from svspark.results import sumstats
from svspark.results.columns import SCHEMAS

_MAX_CACHED_ROW_GROUPS = 4000


class Headline(NamedTuple):
    """The filter for the rows that hits and plots are made of, and the columns that rank them."""

    row_filter: pc.Expression
    p: str
    mlog10p: str

    def build_hit_filter(self, threshold: float) -> pc.Expression:
        """Return the filter for the headline rows with p < `threshold`."""
        return self.row_filter & (pc.field(self.p) < threshold)


BY_ROW = Headline(pc.scalar(True), "p", "mlog10p")
BY_GENE = Headline(pc.field("lead"), "p_gene", "mlog10p_gene")


def get_headline(command: str, format_version: int) -> Headline:
    """Return BY_GENE for sets, except in format 1, which has no p-value across a set's rows; else BY_ROW."""
    return BY_GENE if command == "sets" and format_version != 1 else BY_ROW


class FooterCache:
    """Opens parts, and caches the latest footer and the first ones, up to _MAX_CACHED_ROW_GROUPS."""

    def __init__(self, result_directory: Location) -> None:
        self._directory = result_directory / sumstats.DIRECTORY
        self._remaining_row_groups = _MAX_CACHED_ROW_GROUPS
        self._cached: dict[str, ds.ParquetFileFragment] = {}
        self._latest: dict[str, ds.ParquetFileFragment] = {}

    def open_part(self, part: str) -> ds.ParquetFileFragment:
        """Return the file named `part`, with its footer parsed."""
        fragment = self._cached.get(part, self._latest.get(part))
        if fragment is not None:
            return fragment
        filesystem, path = (self._directory / part).resolve()
        fragment = ds.ParquetFileFormat(page_checksum_verification=True).make_fragment(path, filesystem)
        try:
            self._remaining_row_groups -= fragment.metadata.num_row_groups
        except pa.ArrowInvalid:
            raise InputError(f"{self._directory / part} is truncated or damaged. {sumstats.REMEDY}") from None
        self._latest = {part: fragment}
        if self._remaining_row_groups >= 0:
            self._cached[part] = fragment
        return fragment


@dataclass
class TraitRows:
    """A reader of one trait's row groups."""

    footers: FooterCache
    schema: pa.Schema  # of the current format; a column that an older format lacks is read as null
    parts: dict[str, list[int]] = field(default_factory=dict)  # row group indices, by part name
    row_count: int = 0

    def iter_row_groups(
        self,
        columns: Sequence[str] | None = None,
        where: pc.Expression | None = None,
        parts: Iterable[str] | None = None,
    ) -> Iterator[pa.Table]:
        """Yield `columns` of the rows that match `where` in `parts`, a table for each row group, in order.

        Each parameter defaults to all. A row group whose statistics rule out `where` is not read.
        """
        for part in self.parts if parts is None else parts:
            fragment = self.footers.open_part(part)
            for group in fragment.subset(row_group_ids=self.parts[part]).split_by_row_group(where):
                with translate_read_errors(fragment.path, sumstats.REMEDY):
                    table = group.to_table(self.schema, columns=columns, filter=where, batch_size=1 << 20)
                yield table

    def read_chromosomes(self) -> set[str]:
        """Return the chromosomes that have any row, tested or not."""
        chromosomes: set[str] = set()
        for group in self.iter_row_groups(["chrom"]):
            chromosomes.update(pc.unique(group["chrom"]).drop_null().to_pylist())
        return chromosomes


def index_trait_rows(
    result_directory: Location,
    traits: Iterable[str],
    command: str = "scan",
    parts: Iterable[str] | None = None,
) -> dict[str, TraitRows]:
    """Return a reader for each of `traits`, from the footers of `parts` (default: all), unvalidated."""
    footers = FooterCache(result_directory)
    rows_by_trait = {name: TraitRows(footers, SCHEMAS[command]) for name in traits}
    if parts is None:
        parts = (file.name for file in sumstats.list_parts(result_directory))
    for part in sorted(set(parts)):
        footer = footers.open_part(part).metadata
        for index, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
            rows = rows_by_trait.get(group.column(0).statistics.min) if group.num_rows else None
            if rows:
                rows.parts.setdefault(part, []).append(index)
                rows.row_count += group.num_rows
    return rows_by_trait


def open_validated_rows(result_directory: Location, summary: Mapping[str, Any]) -> dict[str, TraitRows]:
    """Return a reader for each trait of a finished result, whose `summary.json` holds `summary`.

    Raise InputError if a trait's row count or a part's digest differs from the summary's.
    """
    directory = result_directory / sumstats.DIRECTORY
    rows_by_trait = index_trait_rows(result_directory, summary["traits"], summary["command"])
    for name, entry in summary["traits"].items():
        expected_count = sum(entry["status"].values())
        if rows_by_trait[name].row_count != expected_count:
            raise InputError(
                f"{directory} holds {rows_by_trait[name].row_count:,} rows of {name}, and the scan wrote "
                f"{expected_count:,}. {sumstats.REMEDY}"
            )
    if "parts" in summary:  # format 1 has no digests
        for part in sumstats.list_parts(result_directory):
            if sumstats.read_part_digest(part) != summary["parts"].get(part.name):
                raise InputError(f"{part} is damaged, or is another scan's. {sumstats.REMEDY}")
    return rows_by_trait


def iter_matching_rows(readers: Iterable[TraitRows], where: pc.Expression) -> Iterator[pa.Table]:
    """Yield the rows of all `readers` that match `where`, part by part, so that each footer is read once."""
    pairs = [(part, rows) for rows in readers for part in rows.parts]
    for part, rows in sorted(pairs, key=itemgetter(0)):
        yield from rows.iter_row_groups(where=where, parts=[part])
