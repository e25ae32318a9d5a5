"""The options that say what to read: genotypes, tables and their columns."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from svspark.options import COUNT, RunOptions, option


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read genotype files, and which variants of them."""

    ref_last: bool = option("In BGEN files, the last allele is REF, not the first.", False)
    sample: Sequence[str] = option("The .sample file of the BGEN files, or one for each.", (), "FILE")
    extract: str | None = option("Use only the variants that this file names.", None, "FILE")
    exclude: str | None = option("Leave out the variants that this file names.", None, "FILE")
    region: Sequence[str] = option("Use only these regions.", (), "CHROM:START-END")
    chrom: Sequence[str] = option("Use only these chromosomes; 1-22 is a range.", (), "CHROM")
    min_dp: int | None = option(
        "A VCF genotype with a lower DP is missing (1, except for imputed dosages).", None, "N", COUNT
    )
    min_gq: int | None = option("A VCF genotype with a lower GQ is missing.", None, "N", COUNT)
    accept_filter: Sequence[str] = option("FILTER values to treat as PASS, or all.", (), "NAME")


@dataclass(frozen=True, kw_only=True)
class CodingOptions:
    """How to read the values of traits and covariates."""

    type: Sequence[str] = option(
        "binary, ordinal or continuous; COLUMN=TYPE is for one trait or a pattern (by the values).",
        (),
        "TYPE",
    )
    categorical: Sequence[str] = option("Covariates whose numbers are codes.", (), "COLUMN")
    case_value: str | None = option("The value that marks a case, where that is unclear.", None, "VALUE")
    missing: Sequence[str] = option("Codes that mean missing; COLUMN=CODE is for one column.", (), "CODE")


@dataclass(frozen=True)
class StudyOptions(CodingOptions):
    """Which traits, covariates and samples."""

    pheno: Any = option("Table of traits, joined to the genotypes by sample ID.", metavar="FILE")
    _: KW_ONLY
    trait: Sequence[str] = option("Columns to scan, or patterns such as 'icd_*'.", metavar="COLUMN")
    min_cases: int | None = option(
        "Skip a discrete trait with fewer cases or controls (50 if a pattern found it).", None, "N", COUNT
    )
    event: Sequence[str] = option(
        "Whether each trait, a time, ended in an event or was censored.", (), "COLUMN"
    )
    entry: Sequence[str] = option("When follow-up began, if later than time 0.", (), "COLUMN")
    time: str | None = option("The time of each visit; --pheno then has a row a visit.", None, "COLUMN")
    covar: Any = option("Table of covariates; alone, all its columns are used.", None, "FILE")
    covariates: Sequence[str] = option("Columns of either table; PC1..PC10 is a range.", (), "COLUMN")
    id_column: str | None = option("The sample ID column, if its name is unusual.", None, "COLUMN")
    sex_column: str | None = option("Sex, for X and Y (else from the genotype files).", None, "COLUMN")
    primary: str | None = option("The column the study was sampled on; traits are secondary.", None, "COLUMN")
    interaction: str | None = option("Test the variant's interaction with this column.", None, "COLUMN")
    keep: str | None = option("Use only the samples in this file.", None, "FILE")
    remove: str | None = option("Leave out the samples in this file.", None, "FILE")


@dataclass(frozen=True)
class GenotypeOptions(ReadOptions):
    genotypes: Sequence[str] = option("A store, or files that import reads.", metavar="PATH")


@dataclass(frozen=True)
class ImportOptions(RunOptions, ReadOptions):
    """Convert genotype files to a Parquet store."""

    files: Sequence[str] = option("Genotype files of one cohort.", metavar="FILE")
    _: KW_ONLY
    structure: Literal["find", "none"] = option("Whether to find the relatives and components too.", "find")
