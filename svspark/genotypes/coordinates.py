"""Checks that a file of genes or sets has the genotypes' genome build and chromosome names."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from svspark.errors import InputError
from svspark.genotypes.chromosomes import LAST_POSITION, normalize_chromosome
from svspark.genotypes.source import GenotypeSource

log = logging.getLogger(__name__)
_AUTOSOME_LENGTHS = {
    "GRCh37": (
        249250621, 243199373, 198022430, 191154276, 180915260, 171115067, 159138663, 146364022,
        141213431, 135534747, 135006516, 133851895, 115169878, 107349540, 102531392, 90354753,
        81195210, 78077248, 59128983, 63025520, 48129895, 51304566,
    ),
    "GRCh38": (
        248956422, 242193529, 198295559, 190214555, 181538259, 170805979, 159345973, 145138636,
        138394717, 133797422, 135086622, 133275309, 114364328, 107043718, 101991189, 90338345,
        83257441, 80373285, 58617616, 64444167, 46709983, 50818468,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Coordinates:
    """The build that a file declares, and the last position that it uses on each chromosome."""

    declared_build: str | None
    last_positions: dict[str, int]  # LAST_POSITION where it is unknown

    @classmethod
    def from_source(cls, source: GenotypeSource) -> Coordinates:
        return cls(source.genome_build, {chrom: last for chrom, (_, last) in source.ranges.items()})

    @classmethod
    def from_intervals(cls, declared_build: str | None, intervals: pd.DataFrame) -> Coordinates:
        """`intervals` has the columns chrom and end."""
        return cls(declared_build, intervals.groupby("chrom", sort=False)["end"].max().to_dict())

    def infer_build(self) -> str | None:
        """Return the declared build, or else the only human build whose autosomes hold every position."""
        known = {chrom: last for chrom, last in self.last_positions.items() if last < LAST_POSITION}
        possible = [
            build
            for build, lengths in _AUTOSOME_LENGTHS.items()
            if all(known.get(str(number), 0) <= length for number, length in enumerate(lengths, 1))
        ]
        return self.declared_build or (possible[0] if len(possible) == 1 else None)


def is_standard_chrom(chrom: str) -> bool:
    """Tell whether a normalized name is a number, X, Y, XY or MT."""
    return chrom.isdecimal() or chrom in ("X", "Y", "XY", "MT")


def check_coordinates(origin: str, annotation: Coordinates, genotypes: Coordinates) -> None:
    """Raise if the file `origin` declares another build than the genotypes, or names chromosomes otherwise.

    A build that is only inferred from positions gives a warning, since simulated or non-human positions may
    fit a human build by chance.
    """
    build, genotype_build = annotation.infer_build(), genotypes.infer_build()
    if build and genotype_build and build != genotype_build:
        remedy = f"Give a file for {genotype_build}."
        if annotation.declared_build and genotypes.declared_build:
            raise InputError(
                f"{origin} declares {build}, but the genotypes declare {genotype_build}. {remedy}"
            )
        log.warning(
            "%s appears to be on %s, and the genotypes on %s: one has positions past the other's "
            "chromosome ends. %s", origin, build, genotype_build, remedy,
        )  # fmt: skip
    chroms, genotype_chroms = (_normalize_chroms(each.last_positions) for each in (annotation, genotypes))
    if chroms and genotype_chroms and chroms.keys().isdisjoint(genotype_chroms):
        message = (
            f"{origin} has no chromosome in common with the genotypes: it has {_preview(chroms)}, "
            f"and they have {_preview(genotype_chroms)}."
        )
        # One job of a scan that is split by chromosome may validly have no gene.
        if not all(any(map(is_standard_chrom, names)) for names in (chroms, genotype_chroms)):
            raise InputError(f"{message} Rename its chromosomes to match.")
        log.warning("%s", message)


def _normalize_chroms(names: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys("X" if (chrom := normalize_chromosome(name)) == "XY" else chrom for name in names)


def _preview(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)
