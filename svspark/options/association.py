"""The options of every association test, and of the functions that write no files."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from svspark.options import COUNT, FRACTION, P_VALUE, Configurable, RunOptions, option
from svspark.options.inputs import CodingOptions, GenotypeOptions, StudyOptions
from svspark.options.structure import BackgroundOptions

CODED_VALUES = {"additive": (0.0, 1.0, 2.0), "dominant": (0.0, 1.0, 1.0), "recessive": (0.0, 0.0, 1.0)}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The choice of model and test."""

    prevalence: float | None = option(
        "Population prevalence of --primary, or else of the binary trait.", None, "K"
    )
    tails: Sequence[str] = option("Sampled extremes of --primary: LOW,HIGH or bands A:B,C:D.", (), "BOUND")
    method: Literal["calibrated", "published"] = option(
        "published runs each paper's estimator and Wald test as printed.", "calibrated"
    )
    link: Literal["probit", "logit"] = option("Link function of discrete outcomes.", "probit")
    coding: Literal["additive", "dominant", "recessive", "max3"] = option("Coding of ALT.", "additive")
    transform: Literal["rank", "standardize", "none"] | None = option(
        "Transform of continuous traits (rank; standardize under --method published).", None
    )


@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    """The quality thresholds that a variant must meet to be tested."""

    min_mac: float = option("Smallest minor allele count tested.", 5.0, "N", COUNT)
    min_maf: float = option("Smallest minor allele frequency tested.", 0.0, "F", (0, 0.5))
    min_call_rate: float = option("Smallest call rate tested.", 0.9, "F", FRACTION)
    min_hwe: float = option("Smallest Hardy-Weinberg p-value tested.", 0.0, "P", FRACTION)
    min_info: float = option("Smallest imputation info tested.", 0.0, "R2", FRACTION)


@dataclass(frozen=True, kw_only=True)
class LocoOptions:
    loco: str | None = option(
        "Scores to adjust for: the output of `polygenic`, or REGENIE's list.", None, "FILE"
    )


@dataclass(frozen=True, kw_only=True)
class AssociationOptions(
    RunOptions, FilterOptions, BackgroundOptions, LocoOptions, ModelOptions, StudyOptions, GenotypeOptions
):
    polygenic: bool = option("Fit a polygenic model first, and adjust for its scores.", False)
    condition: Sequence[str] = option("Variants to use as covariates, or a file of them.", (), "ID")
    threshold: float = option("Significance threshold of hits.tsv.", 5e-8, "P", P_VALUE)
    title: str | None = option("The report's title (the traits' names).", None, "TEXT")


@dataclass(frozen=True)
class FitOptions(Configurable, FilterOptions, BackgroundOptions, ModelOptions, CodingOptions):
    """Test genotypes in memory, without Spark. Samples are matched by position."""

    genotypes: Any = option("Variants by samples, or one variant: ALT counts or dosages, NaN where missing.")
    trait: Any = option("An array, dict or data frame with a row for each sample.")
    covariates: Any = option("The same, for the covariates.", None)
    _: KW_ONLY
    primary: Any = option("The values that the study was sampled on; traits are secondary.", None)
    interaction: Any = option("Test the variant's interaction with these values.", None)
    event: Any = option("Whether each trait, a time, ended in an event or was censored.", None)
    entry: Any = option("When follow-up began, if later than time 0.", None)
    time: Any = option("The times of the visits, which are the columns of this and of the trait.", None)
    samples: Any = option("The IDs that `structure` and `kinship` use (positions, from 0).", None)
    chrom: Any = option(
        "The variants' chromosome, or each one's, for a dense mixed model to leave out.", None
    )


@dataclass(frozen=True)
class _SparkGenotypes:
    genotypes: Any = option("A Spark DataFrame of chrom, pos, id, ref, alt and an array of ALT counts.")
    samples: Any = option("The sample IDs, in the order of that array.")


@dataclass(frozen=True, kw_only=True)
class DataFrameOptions(
    Configurable, FilterOptions, BackgroundOptions, LocoOptions, ModelOptions, StudyOptions, _SparkGenotypes
):
    """Test genotypes that are in Spark already, and return the rows of `sumstats/`, lazily."""

    column: str = option("The name of the array column.", "genotypes")
