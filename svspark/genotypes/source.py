"""The variant blocks that genotype readers yield, and the protocols that a format implements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.genotypes.alleles import SPANNING_DELETIONS
from svspark.genotypes.chromosomes import Extent, Ranges, normalize_chromosomes
from svspark.genotypes.matrices import Genotypes
from svspark.io.storage import Location

if TYPE_CHECKING:
    from svspark.genotypes.selection import Selection

Variant = tuple[str, int, str, str, str]  # chrom, pos, id, ref, alt
FilteredVariant = tuple[str, int, str, str, str, str | None]  # the same, and the record's FILTER
UNKNOWN_SEX = 0
MALE = 1
FEMALE = 2
CHUNK_BYTES = 32 << 20
CHUNK_VARIANTS = 32768
VARIANT_SCHEMA = pa.schema(
    {"chrom": pa.string(), "pos": pa.int64(), "id": pa.string(), "ref": pa.string(), "alt": pa.string()}
)


def count_variants_per_chunk(row_bytes: int) -> int:
    """Return how many variants of `row_bytes` each fit in one chunk, and at least 1."""
    return max(1, min(CHUNK_VARIANTS, CHUNK_BYTES // row_bytes))


def fits_in_chunk(n_variants: int, n_bytes: int) -> bool:
    return n_variants <= CHUNK_VARIANTS and n_bytes <= CHUNK_BYTES


def build_variant_table(
    chrom: Any, pos: Any, ids: Any, ref: Any, alt: Any, *, human_codes: bool = True
) -> pa.Table:
    """Return a VARIANT_SCHEMA table of these columns, with `chrom` in canonical form."""
    return pa.table([normalize_chromosomes(chrom, human_codes), pos, ids, ref, alt], schema=VARIANT_SCHEMA)


@dataclass(frozen=True)
class Samples:
    """The genotyped samples, in the order of the genotype columns."""

    iid: NDArray[Any]  # of str
    fid: NDArray[Any] | None  # of str; None where the format has no family IDs
    sex: NDArray[np.int8]  # MALE, FEMALE or UNKNOWN_SEX
    human_codes: bool = True  # whether their chromosomes 23 to 26 are X, Y, XY and MT, or else autosomes
    parents: NDArray[Any] | None = None  # (samples, 2) IIDs, as a .fam or .psam gives them

    @classmethod
    def from_ids(cls, iid: Any, fid: Any = None, sex: Any = None) -> Samples:
        """Create them from sequences of equal length. Without `sex`, all are UNKNOWN_SEX."""
        return cls(
            np.asarray(iid, object),
            None if fid is None else np.asarray(fid, object),
            np.zeros(len(iid), np.int8) if sex is None else np.asarray(sex, np.int8),
        )

    def __len__(self) -> int:
        return len(self.iid)


@dataclass(frozen=True)
class VariantBlock:
    """Consecutive variants, one row per ALT allele. Haploid calls are coded 0 or 2."""

    variants: pa.Table  # VARIANT_SCHEMA
    genotypes: Genotypes
    filters: pa.Array | None = None  # each row's FILTER; from a GenotypeSource, null unless it is a failure

    def __len__(self) -> int:
        return len(self.genotypes)

    def get_filters(self) -> pa.Array:
        """Return `filters`, as an array of nulls if the block has none."""
        return pa.nulls(len(self), pa.string()) if self.filters is None else self.filters

    @property
    def is_failed(self) -> NDArray[np.bool_]:
        return np.asarray(self.get_filters().is_valid())

    @property
    def is_excluded(self) -> NDArray[np.bool_]:
        """Return the rows that failed FILTER, or whose ALT only repeats an upstream deletion."""
        return self.is_failed | np.asarray(pc.is_in(self.variants["alt"], pa.array(SPANNING_DELETIONS)))

    def filter(self, selected: NDArray[np.bool_]) -> VariantBlock:
        """Return the block of the rows in the mask `selected`."""
        if selected.all():
            return self
        filters = None if self.filters is None else self.filters.filter(selected)
        return VariantBlock(self.variants.filter(selected), self.genotypes.take(selected), filters)


class Chunk(Protocol):
    """A small picklable description of about CHUNK_BYTES of genotypes, which a worker reads by itself."""

    @property
    def size(self) -> int:
        """Return the estimated number of variants."""

    def read(self) -> Iterator[VariantBlock]:
        """Yield the selected variants, in blocks of at most about CHUNK_BYTES. No block is empty."""

    def sites(self) -> Iterator[pa.Table]:
        """Yield the selected variants, excluded or not, without their genotypes. X may stand for XY."""


Reader = Callable[[Chunk], Iterator[VariantBlock]]


class GenotypeSource(Protocol):
    """One cohort's genotypes."""

    @property
    def samples(self) -> Samples: ...

    @property
    def files(self) -> list[Location]:
        """Return the files whose change would change what is read."""

    @property
    def ranges(self) -> Ranges:
        """Return where the variants may lie on each chromosome, with 23 to 26 as numbers."""

    @property
    def genome_build(self) -> str | None:
        """Return the build that the files declare, or None if they declare none or several."""

    def chunks(self, selection: Selection) -> list[Chunk]:
        """Return the chunks of `selection`. The same files and selection always give the same list."""


class GenotypeFile(Protocol):
    """One file or file set of one format. It is hashable, and holds only paths, so its pickle is small."""

    @property
    def files(self) -> list[Location]:
        """Return the genotypes first, then their companions."""

    def read_samples(self) -> Samples: ...

    def read_extent(self) -> Extent:
        """Return ranges that cover the file's variants, as narrow as can be found cheaply."""

    def chunks(self, selection: Selection, n_samples: int) -> Sequence[Chunk]: ...
