"""The options of `simulate` and `power`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from svspark.options import FRACTION, P_VALUE, PREVALENCE, SEED, Configurable, RunOptions, option

_GROUP_SIZE_RANGE = 5, 2e6
_ODDS_RATIO_RANGE = 1e-3, 1e3


@dataclass(frozen=True, kw_only=True)
class CohortOptions:
    """The parameters that determine a simulated cohort."""

    samples: int = option("Samples in the cohort.", metavar="N", within=(20, 5e6))
    variants: int = option("Variants, distributed over 22 chromosomes.", metavar="M", within=(1, 2e8))
    case_fraction: float = option("Fraction of the samples that are cases.", 0.3, "F", (1e-4, 0.9))
    prevalence: float = option("Disease prevalence in the population.", 0.06, "K", PREVALENCE)
    truth: Literal["probit", "logit"] = option("Link of the generating model.", "probit")
    coding: Literal["additive", "dominant", "recessive"] = option(
        "Genetic model of the causal variants.", "additive"
    )
    causal: int = option("Causal variants for each of the three traits.", 2, "N", (0, 1000))
    signal: float = option("Approximate z-score of each causal variant.", 10.0, "Z", (0, 100))
    panel: Literal["array", "sequence", "rare"] = option(
        "Frequencies: uniform on 0.01-0.5, log-uniform on 1e-4-0.5, or of 4 to 100 alleles.", "array"
    )
    ld: float = option(
        "Correlation of neighbouring variants, in blocks of ten; 0 for none.", 0.9, "R", FRACTION
    )
    fst: float = option("Divergence of the three ancestries.", 0.01, "F", (0, 0.5))
    admixed: float = option("Fraction of the samples that are admixed.", 0.0, "F", FRACTION)
    related: float = option("Fraction of the samples that are in families.", 0.0, "F", FRACTION)
    family: Literal["sibs", "nuclear", "three-generations"] = option(
        "Pedigree, of 2, 6 or 10 samples.", "nuclear"
    )
    h2: float = option(
        "Heritability of the traits' noise, in families or by --polygenic.", 0.5, "H2", (0, 0.9)
    )
    polygenic: int = option(
        "Variants of small effect on each trait, in a population sample.", 0, "N", (0, 1e6)
    )
    missing: float = option("Fraction of calls that are missing.", 0.01, "F", (0, 0.9))
    pcs: int = option("Principal components in the phenotype table.", 10, "N", (0, 100))
    outcomes: bool = option("Add a time to an event, and a table of visits.", False)
    seed: int = option("The same seed gives the same cohort.", 1, "N", SEED)


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(RunOptions, CohortOptions):
    """Simulate a case-control cohort with two secondary traits and known causal variants."""

    format: Literal["store", "bed"] = option("Genotype format.", "store")


@dataclass(frozen=True, kw_only=True)
class PowerOptions(Configurable):
    """Estimate power or type I error by simulation. Lists of values make a grid of settings."""

    out: str = option("The table to write; its plot is written beside it.", metavar="FILE")
    design: Literal["primary", "continuous", "binary"] = option(
        "The trait tested: the disease, or a continuous or binary secondary trait.", "primary"
    )
    truth: Sequence[Literal["logit", "probit"]] = option("Link of the generating model.", ("logit",), "LINK")
    cases: Sequence[int] = option("Cases in the study.", (1000,), "N", _GROUP_SIZE_RANGE)
    controls: Sequence[int] = option(
        "Controls, paired with the values of --cases (as many as cases).", (), "N", _GROUP_SIZE_RANGE
    )
    maf: Sequence[float] = option("Minor allele frequency in the population.", (0.05,), "F", (1e-6, 0.5))
    effect: Sequence[float] = option(
        "Effect size on the scale of --truth; 0 gives type I error.", (0.5,), "BETA", (-10, 10)
    )
    alpha: Sequence[float] = option("Significance level.", (1e-6,), "P", P_VALUE)
    prevalence: Sequence[float] = option("Disease prevalence (as in each paper).", (), "K", PREVALENCE)
    variant_or: Sequence[float] = option(
        "Secondary: the variant's odds ratio on the disease.", (1.2,), "OR", _ODDS_RATIO_RANGE
    )
    trait_or: Sequence[float] = option(
        "Secondary: the trait's odds ratio on the disease.", (1.2,), "OR", _ODDS_RATIO_RANGE
    )
    mode: Literal["additive", "dominant", "recessive"] = option(
        "Genetic model that generates the data.", "additive"
    )
    coding: Literal["additive", "dominant", "recessive"] | None = option(
        "Genetic model of the test (as --mode).", None
    )
    link: Sequence[Literal["probit", "logit"]] = option("Links to fit (both; secondary: probit).", (), "LINK")
    replicates: int = option("Studies simulated for each setting.", 1000, "N", (1, 1e8))
    seed: int = option("The same seed gives the same table.", 1, "N", SEED)
    master: str | None = option("Spark master (the submitter's, else local[*]).", None, "URL")
    overwrite: bool = option("Replace an earlier table.", False)
