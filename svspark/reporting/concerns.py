"""Warnings about a result, which appear at the top of its report."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from svspark.errors import join_with_and
from svspark.models.family import Record
from svspark.population_structure.confounding import Confounding
from svspark.results.sampling_notice import describe_possible_primaries

_MAX_LISTED_TRAITS = 6
_LAMBDA_MARGIN = 0.1
_LAMBDA_NOISE = 3 * 2.33  # three standard errors of λ, times the root of the number of variants
_UNTESTED_MESSAGES = {
    "not_converged": ("Some models did not converge.", "Rows without a result"),
    "heterozygous_males": (
        "Many males are heterozygous on X or Y.",
        "Check the sexes. Variants left untested",
    ),
    "too_large": ("Some sets are too large to test.", "Rows without a result"),
}
_TABLE_DESCRIPTIONS = {"pheno": "the phenotype table", "covar": "the covariate table"}


class Concern(NamedTuple):
    heading: str
    text: str


def _join_truncated(items: Sequence[str]) -> str:
    excess_count = len(items) - _MAX_LISTED_TRAITS
    return join_with_and(
        [*items[:_MAX_LISTED_TRAITS], f"{excess_count:,} more traits"] if excess_count > 1 else items
    )


def concerns(summary: Record, sections: Sequence[dict[str, Any]], gene_chroms: set[str]) -> list[Concern]:
    """Return the warnings for `summary` and the report's trait `sections`, in display order.

    `gene_chroms` are the chromosomes of the --genes file, and empty without one.
    """
    return [
        *map(Concern._make, describe_possible_primaries(summary["traits"])),
        *_check_failed_traits(summary),
        *_check_relatedness(summary),
        *_check_inflation(summary["traits"]),
        *_check_unmatched(summary),
        *_check_untested(summary["traits"]),
        *_check_chromosomes(sections, gene_chroms),
        *_check_fine_mapping(summary["traits"]),
    ]


def unscanned_traits(summary: Record) -> dict[str, str]:
    """Return the traits that were not scanned, with their causes, if they are too many for the concerns."""
    causes = _get_unscanned_causes(summary)
    return causes if len(causes) > _MAX_LISTED_TRAITS else {}


def _get_unscanned_causes(summary: Record) -> dict[str, str]:
    # Reports are shared, and in format 1 a cause may quote a person's ID and value.
    if summary["format_version"] == 1:
        return dict.fromkeys(summary["failed_traits"], "The cause is in summary.json.")
    return summary["failed_traits"] | summary.get("skipped_traits", {})


def _check_failed_traits(summary: Record) -> Iterator[Concern]:
    causes = _get_unscanned_causes(summary)
    if len(causes) > _MAX_LISTED_TRAITS:
        failed = len(summary["failed_traits"])
        counts = f"Too few cases: {len(causes) - failed:,}. Failed: {failed:,}."
        yield Concern(
            f"{len(causes):,} traits were not scanned.", f"{counts} A table below gives each one's cause."
        )
        return
    by_cause: dict[str, list[str]] = {}
    for name, cause in causes.items():
        by_cause.setdefault(cause, []).append(name)
    for cause, names in by_cause.items():
        yield Concern(f"Not scanned: {', '.join(names)}.", cause)


def _check_relatedness(summary: Record) -> Iterator[Concern]:
    options = summary["options"]
    structure = summary.get("structure")
    is_waived = options["method"] == "published" or (options.get("structure") or "").lower() == "none"
    if not structure or structure.get("model") == "dense":
        return
    chi2 = structure.get("null_chi2")
    if chi2 is not None and Confounding(chi2, structure["null_chi2_se"]).is_significant:
        yield Concern(
            "Distant relatedness is not fully corrected.",
            f"Null variants of a polygenic trait have a mean χ² of about {chi2:.2f}, and the cohort is too "
            "large for the dense mixed model.",
        )
    if structure["kinship_from"] is None and not is_waived:
        yield Concern(
            "Relatedness could not be checked.",
            "The genotypes have too few independent common variants, and no pedigree. Relatives would make "
            "the p-values too small.",
        )


def _check_inflation(traits: Record) -> Iterator[Concern]:
    inflated = list[str]()
    deflated = list[str]()
    for name, trait in sorted(traits.items(), key=lambda pair: -abs((pair[1]["lambda_gc"] or 1) - 1)):
        if (inflation := trait["lambda_gc"]) is None:
            continue
        if abs(inflation - 1) > max(_LAMBDA_MARGIN, _LAMBDA_NOISE / trait["n_tested"] ** 0.5):
            (inflated if inflation > 1 else deflated).append(f"{inflation:.2f} for {name}")
    if inflated:
        yield Concern(
            "The tests are inflated.",
            f"λ is {_join_truncated(inflated)}. Many true effects do that in a large study or a small "
            "region, and so do ancestry or batches that the covariates miss. LD score regression "
            "tells them apart.",
        )
    if deflated:
        yield Concern(
            "The tests are deflated.",
            f"λ is {_join_truncated(deflated)}. Chance does that in a small region. Otherwise look for "
            "very few cases, or for a covariate made from these genotypes.",
        )


def _check_unmatched(summary: Record) -> Iterator[Concern]:
    for role, counts in summary["samples"].items():
        if not isinstance(counts, dict) or "matched" not in counts:
            continue
        parts = []
        if unmatched_rows := counts["rows"] - counts["matched"]:
            parts.append(f"{unmatched_rows:,} of its {counts['rows']:,} rows match no genotyped sample.")
        if absent := counts.get("absent"):
            parts.append(f"It lacks {absent:,} of the {summary['samples']['genotyped']:,} genotyped samples.")
        if parts:
            yield Concern(
                f"Unmatched samples in {_TABLE_DESCRIPTIONS.get(role, f'--{role}')}.", " ".join(parts)
            )
    for flag, counts in summary.get("variants", {}).items():
        if "names" in counts and (unmatched := counts["names"] - counts["matched"]):
            text = f"{unmatched:,} of its {counts['names']:,} names match none of the variants read."
            yield Concern(f"Unmatched variants in --{flag}.", text)


def _check_untested(traits: Record) -> Iterator[Concern]:
    if empty := [name for name, trait in traits.items() if not trait["n_tested"]]:
        yield Concern(
            f"Nothing could be tested for {_join_truncated(empty)}.", "Each trait's counts say why."
        )
    for status, (heading, text) in _UNTESTED_MESSAGES.items():
        counts = {name: trait["status"].get(status) for name, trait in traits.items()}
        if descriptions := [f"{count:,} for {name}" for name, count in counts.items() if count]:
            yield Concern(heading, f"{text}: {_join_truncated(descriptions)}.")


def _check_chromosomes(sections: Sequence[dict[str, Any]], gene_chroms: set[str]) -> Iterator[Concern]:
    if any("X" in section["chroms"] and section["trait"].get("n_sex_known") == 0 for section in sections):
        yield Concern("X was tested as an autosome.", "No sex is known. Give --sex-column.")
    with_loci = {row["chrom"] for section in sections if section["has_loci"] for row in section["best"]}
    if gene_chroms and (
        without_genes := sorted({"X" if chrom == "XY" else chrom for chrom in with_loci} - gene_chroms)
    ):
        yield Concern(
            "Unmatched chromosomes in --genes.", f"The file has no gene on {join_with_and(without_genes)}."
        )


def _check_fine_mapping(traits: Record) -> Iterator[Concern]:
    for outcome, heading in (
        ("failed", "Some loci could not be fine-mapped; the log says why."),
        ("partial", "Some loci have too many variants, and were fine-mapped on their strongest."),
    ):
        counts = {name: trait.get("fine_mapping", {}).get(outcome) for name, trait in traits.items()}
        if descriptions := [f"{count:,} for {name}" for name, count in counts.items() if count]:
            yield Concern(heading, f"Loci: {_join_truncated(descriptions)}.")
