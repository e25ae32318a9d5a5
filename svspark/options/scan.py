"""The options of `scan`, and of the commands that read its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from svspark.options import Configurable, option
from svspark.options.association import AssociationOptions


@dataclass(frozen=True, kw_only=True)
class ScanOptions(AssociationOptions):
    """Test every variant against each trait."""

    clump_r2: float = option("Smallest r² with a lead variant that joins its locus.", 0.1, "R2", (1e-6, 1))
    clump_kb: float | None = option("Fixed locus radius (500, extended by LD).", None, "KB", (0.001, 1e6))
    max_signals: int = option("Most signals fine-mapped in a region; 0 for none.", 10, "N", (0, 50))
    genes: str | None = option("Genes to name the loci by: GTF, GFF3 or BED.", None, "FILE")


@dataclass(frozen=True)
class ResultOptions(Configurable):
    result: str = option("The --out folder of a scan.", metavar="DIR")


@dataclass(frozen=True, kw_only=True)
class ReportOptions(ResultOptions):
    """Write a result's report.html and plots again."""

    genes: str | None = option("Genes to show: GTF, GFF3 or BED (the scan's).", None, "FILE")
    title: str | None = option("The report's title (the scan's).", None, "TEXT")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ResultOptions):
    """Write a scan's results for the GWAS Catalog, LDSC or METAL, or as plain text."""

    format: Literal["ssf", "ldsc", "metal", "tsv"] = option("GWAS-SSF, LDSC, METAL, or every column.")
    out: str = option("The folder to write to.", metavar="DIR")
    trait: Sequence[str] = option("Export only these traits.", (), "COLUMN")
    genome_build: str | None = option("Such as GRCh38 (the genotype header's).", None, "NAME")
    ancestry: Sequence[str] = option("GWAS Catalog ancestry categories, such as European.", (), "TEXT")
    genotyping_technology: Sequence[str] = option("Such as 'Genome-wide genotyping array'.", (), "TEXT")
    overwrite: bool = option("Replace earlier files of the same names.", False)
