"""The genes of --genes, by which variants and loci are named."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from svspark.genotypes.chromosomes import normalize_chromosome
from svspark.genotypes.coordinates import Coordinates, check_coordinates
from svspark.genotypes.genes import read_declared_build, read_genes
from svspark.io.storage import Location

GENES = pa.schema(
    {"name": pa.string(), "chrom": pa.string(), "start": pa.int64(), "end": pa.int64(), "strand": pa.string()}
)
NEAR_GENES = pa.schema({"nearest_gene": pa.string(), "gene_distance": pa.int64()})
_MAX_GENE_DISTANCE_BP = 1_000_000  # a gene beyond this says nothing of a variant


def _make_empty_table() -> pd.DataFrame:
    return GENES.empty_table().to_pandas()


@dataclass(frozen=True)
class Genes:
    table: pd.DataFrame = field(default_factory=_make_empty_table)  # GENES, with a row for each gene
    path: str | None = None
    declared_build: str | None = None

    @classmethod
    def read(cls, path: str | None) -> Genes:
        """Read a file's protein-coding genes, or all if it marks none. Chromosomes 23 to 26 stay numbers."""
        if path is None:
            return cls()
        file = Location.from_path(path)
        return cls(read_genes(file, human_codes=False, as_spans=True), path, read_declared_build(file))

    def check_against(self, genotypes: Coordinates) -> None:
        """Raise if the genes are of another genome build than `genotypes`, or name chromosomes otherwise."""
        coordinates = Coordinates.from_intervals(self.declared_build, self.table)
        check_coordinates(f"--genes {self.path}", coordinates, genotypes)

    def numbered(self, human_codes: bool) -> Genes:
        """Return the genes for genotypes whose 23 to 26 are the human codes, or else autosomes."""
        names = {chrom: normalize_chromosome(chrom, human_codes) for chrom in self.table["chrom"].unique()}
        return replace(self, table=self.table.assign(chrom=self.table["chrom"].map(names)))

    @cached_property
    def _by_chromosome(self) -> dict[str, pd.DataFrame]:
        # The pseudo-autosomal regions have X's positions.
        genes_by_chrom = dict(list(self.table.sort_values("start", kind="stable").groupby("chrom")))
        return ({"XY": genes_by_chrom["X"]} if "X" in genes_by_chrom else {}) | genes_by_chrom

    def find_overlapping_genes(self, chrom: str, first: float, last: float) -> pd.DataFrame:
        """Return the genes that overlap the positions `first` to `last` of `chrom`, sorted by start."""
        genes = self._by_chromosome.get(chrom, self.table[:0])
        return genes[(genes["end"] >= first) & (genes["start"] <= last)]

    def find_nearest_gene(self, chrom: str, pos: int) -> tuple[str | None, int | None]:
        """Return the gene nearest to `pos` and its distance, 0 inside it. A tie goes to the shortest gene."""
        genes = self._by_chromosome.get(chrom)
        if genes is None:
            return None, None
        starts = genes["start"].to_numpy()
        ends = genes["end"].to_numpy()
        distances = np.maximum(starts - pos, pos - ends).clip(0)
        tied = np.flatnonzero(distances == distances.min())
        best = tied[(ends - starts)[tied].argmin()]
        return (
            (genes["name"].iloc[best], int(distances[best]))
            if distances[best] <= _MAX_GENE_DISTANCE_BP
            else (None, None)
        )

    def annotate_variants(self, variants: pd.DataFrame) -> pd.DataFrame:
        """Return `variants` with the columns of NEAR_GENES."""
        nearest_genes = list(map(self.find_nearest_gene, variants["chrom"], variants["pos"]))
        columns = pd.DataFrame(nearest_genes, variants.index, NEAR_GENES.names, object)
        return variants.assign(**{name: columns[name] for name in NEAR_GENES.names})
