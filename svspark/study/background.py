"""Relatedness, principal components and sample exclusions, from --structure and --kinship."""

import logging
from dataclasses import dataclass, field
from typing import Any

from scipy import sparse

from svspark.arrays import Mask
from svspark.errors import InputError
from svspark.genotypes.source import Samples
from svspark.io.sample_ids import ABSENT, SampleIds, match_required_ids
from svspark.options.structure import BackgroundOptions
from svspark.population_structure.components import MIN_SAMPLES, Components
from svspark.population_structure.confounding import Confounding, measure_table_confounding, needs_dense_model
from svspark.population_structure.pairs import Pairs
from svspark.population_structure.relationship import (
    MAX_DENSE_SAMPLES,
    MAX_EXACT_SAMPLES,
    MarkerRelationship,
    Relationship,
)
from svspark.population_structure.storage import Structure
from svspark.study.given_kinship import GivenKinship, reindex_pairs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Background:
    """Cohort adjustments. Arrays are indexed by genotyped sample; the default adjusts nothing."""

    relatives: sparse.csr_array | None = None  # twice the kinship, without the diagonal
    components: Components | None = None  # candidate covariates
    n_components: int | None = None  # --pcs; None selects the count for each trait
    exclusions: dict[str, Mask] = field(default_factory=dict)  # by cause
    record: dict[str, Any] = field(default_factory=dict)  # for the summary; contains no sample IDs
    dense: Relationship | None = None  # if set, the tests use it in place of `relatives`

    @classmethod
    def from_options(
        cls, structure: Structure | None, options: BackgroundOptions, samples: Samples
    ) -> Background:
        """Align `structure` with `samples`, and apply the --pcs, --kinship and call rate `options`."""
        sample_ids = SampleIds.from_samples(samples)
        exclusions = {}
        pairs = Pairs.join()
        components = None
        record: dict[str, Any] = {"n_markers": 0, "kinship_from": None, "least_kinship": None}
        dense: Relationship | None = None
        confounding = structure.confounding if structure else None
        if structure:
            rows = match_required_ids(sample_ids, structure.people("The structure"))
            dense = structure.markers and structure.markers.take(rows)
            exclusions["not in --structure"] = rows == ABSENT
            call_rate = structure.samples["call_rate"].to_numpy()[rows]
            exclusions["--min-sample-call-rate"] = call_rate < options.min_sample_call_rate
            pairs = reindex_pairs(structure.pairs, rows, len(structure.samples))
            record = dict(structure.basis)
            component_count = structure.components.n_real if options.pcs is None else options.pcs
            components = structure.components.take(rows, component_count) if component_count else None
        available = len(components.scores) if components else 0
        if available < (options.pcs or 0):
            raise InputError(
                f"--pcs {options.pcs} is more than the {available} components that these people and their "
                f"{record['n_markers']:,} markers give. Lower it, or give your own in --covariates."
            )
        if options.kinship is not None:
            given_kinship = GivenKinship.read(
                options.kinship, samples, pairs if record["kinship_from"] else None
            )
            pairs = given_kinship.pairs
            record |= {
                "kinship_from": "table",
                "least_kinship": None,
                "n_pairs_restored": given_kinship.restored_count,
            }
            if confounding is None:
                confounding, dense = _choose_table_model(given_kinship, len(sample_ids))
        record |= {"pairs": pairs.by_degree(), "model": "sparse" if dense is None else "dense"}
        record["n_dense_markers"] = len(dense.chroms) if isinstance(dense, MarkerRelationship) else 0
        record |= dict(zip(("null_chi2", "null_chi2_se"), confounding or (None, None)))
        relatives = pairs.relationship(len(sample_ids)) if len(pairs) else None
        return cls(relatives, components, options.pcs, exclusions, record, dense)

    def announce(self) -> None:
        """Log the relatedness model, and warn if confounding is uncorrected or was not checked."""
        if (chi2 := self.record["null_chi2"]) is not None:
            log.info("Null variants have a mean χ² of %.3f when corrected for pairs and components", chi2)
        if self.dense:
            log.info("Relatedness runs through the whole cohort, so the tests use a dense mixed model")
            return
        if chi2 is not None and Confounding(chi2, self.record["null_chi2_se"]).is_significant:
            log.warning(
                "%s",
                f"A polygenic trait will have a mean χ² of about {chi2:.2f} at null variants. The dense "
                f"model would correct it, but takes at most {MAX_DENSE_SAMPLES:,} samples with markers, "
                f"or {MAX_EXACT_SAMPLES:,} with --kinship alone.",
            )
        if source := self.record["kinship_from"]:
            counts = [f"{degree}: {count:,}" for degree, count in self.record["pairs"].items() if count]
            log.info("Related pairs by degree, from the %s: %s", source, ", ".join(counts) or "none")
        else:
            log.warning(
                "Relatedness could not be checked, as the genotypes have too few independent common variants "
                "and no pedigree. If there are relatives, give --structure or --kinship."
            )


def _choose_table_model(given: GivenKinship, sample_count: int) -> tuple[Confounding, Relationship | None]:
    """Return the confounding that the table's related pairs leave, and its matrix if that is needed."""
    confounding = measure_table_confounding(given.entries, sample_count)
    is_dense = MIN_SAMPLES <= sample_count <= MAX_EXACT_SAMPLES and (
        needs_dense_model(confounding, given.pairs.relationship(sample_count))
    )
    return confounding, given.build_matrix() if is_dense else None
