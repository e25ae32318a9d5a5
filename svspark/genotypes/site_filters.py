"""The FILTER column of a VCF or .pvar, and the rows that no analysis uses."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from svspark.genotypes.source import Chunk, VariantBlock

log = logging.getLogger(__name__)
ACCEPT_ALL = "all"
# Minimac writes the last five to say where a record's genotypes came from.
_PASSING_MARKS = frozenset(("", ".", "pass", "genotyped", "genotyped_only", "typed", "typed_only", "imputed"))


def find_failures(filters: pa.Array | None, accepted_marks: frozenset[str]) -> pa.Array | None:
    """Return `filters` with null wherever every `;`-separated mark passes, or None if all rows pass.

    `accepted_marks` are those of --accept-filter, in lower case.
    """
    if filters is None or ACCEPT_ALL in accepted_marks:
        return None
    passing_marks = _PASSING_MARKS | accepted_marks
    distinct = pc.unique(filters).drop_null().to_pylist()
    failures = [text for text in distinct if not passing_marks.issuperset(text.lower().split(";"))]
    return pc.if_else(pc.is_in(filters, pa.array(failures)), filters, None) if failures else None


@dataclass(unsafe_hash=True)
class SiteFilter:
    """The FILTER policy that the chunks of one source share."""

    accepted_marks: frozenset[str] = frozenset()
    has_warned: bool = field(default=False, compare=False)

    def warn_once(self) -> None:
        if not self.has_warned:
            log.warning("Variants that failed FILTER are left out. To use them, give --accept-filter.")
        self.has_warned = True


@dataclass(frozen=True)
class ScreenedChunk:
    """A chunk whose blocks hold only failures in `filters`, and lack the excluded rows by default."""

    inner: Chunk
    site_filter: SiteFilter
    keeps_excluded: bool

    @property
    def size(self) -> int:
        return self.inner.size

    def sites(self) -> Iterator[pa.Table]:
        return self.inner.sites()

    def read(self) -> Iterator[VariantBlock]:
        for block in self.inner.read():
            block = replace(block, filters=find_failures(block.filters, self.site_filter.accepted_marks))
            if self.keeps_excluded:
                yield block
                continue
            if block.filters is not None:
                self.site_filter.warn_once()
            if not (is_excluded := block.is_excluded).all():
                yield block.filter(~is_excluded)
