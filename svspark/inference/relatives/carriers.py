"""The tail of a rare variant's score when some of its carriers are related.

The carriers of each family share one normal factor of their liabilities, and are independent given it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtr, softmax

from svspark.arrays import Array, Mask, Offsets
from svspark.inference.relatives.scores import PossibleScores
from svspark.inference.tails.saddlepoint import FamilyScores, ScoreDistributions, compute_mid_p
from svspark.jit import kernel
from svspark.pvalues import log_p_to_z

Indices = NDArray[np.int32]


@kernel
def _label_families(
    carriers: Indices,
    offsets: Offsets,
    starts: Indices,
    relatives: Indices,
    correlations: NDArray[np.float32],
) -> tuple[NDArray[np.intp], Array]:
    """Find the connected components of each variant's `carriers` in the CSR relationship graph.

    Return the index of the first carrier in each carrier's family, and the sum of its `correlations` with the
    other carriers.
    """
    family = np.full(len(carriers), -1)
    totals = np.zeros(len(carriers))
    carrier_index = np.full(len(starts), -1)
    stack = np.empty(len(carriers), np.intp)
    for v in range(len(offsets) - 1):
        for i in range(offsets[v], offsets[v + 1]):
            carrier_index[carriers[i]] = i
        for first in range(offsets[v], offsets[v + 1]):
            if family[first] >= 0:
                continue
            family[first] = first
            stack[0] = first
            stack_size = 1
            while stack_size:
                stack_size -= 1
                i = stack[stack_size]
                for entry in range(starts[carriers[i]], starts[carriers[i] + 1]):
                    j = carrier_index[relatives[entry]]
                    if j >= offsets[v]:
                        totals[i] += correlations[entry]
                        if family[j] < 0:
                            family[j] = first
                            stack[stack_size] = j
                            stack_size += 1
    return family, totals


def _build_family_scores(
    carriers: PossibleScores, score: Array, centred: sparse.csr_array, correlation: sparse.csr_array
) -> tuple[FamilyScores, Mask]:
    """Return the families among each variant's carriers, and a mask of the carriers in no family."""
    offsets = centred.indptr.astype(np.intp)
    family, correlation_sums = _label_families(
        centred.indices, offsets, correlation.indptr, correlation.indices, correlation.data
    )
    members = np.flatnonzero(correlation_sums > 0)
    members = members[np.argsort(family[members], kind="stable")]
    family_labels, starts, counts = np.unique(family[members], return_index=True, return_counts=True)
    mean = np.repeat(np.bincount(family, correlation_sums)[family_labels] / (counts * (counts - 1)), counts)[
        :, None, None
    ]

    # A higher correlation makes the outcome steeper in the factor, which needs a finer grid.
    factor = np.linspace(-7, 7, 1 + int(14 / min(0.6, 1.7 * np.sqrt(1 / correlation.data.max() - 1))))
    cdf = ndtr((carriers[members].thresholds[:, :, None] - np.sqrt(mean) * factor) / np.sqrt(1 - mean))
    probability = np.diff(cdf, axis=1, prepend=0, append=1)
    weights = softmax(-(factor**2) / 2)
    family_offsets = np.r_[starts, len(members)], np.searchsorted(family_labels, offsets)
    return FamilyScores(weights, probability, score[members], *family_offsets), correlation_sums == 0


def _compute_max_score_log_probability(distributions: ScoreDistributions, families: FamilyScores) -> Array:
    """Return each variant's log probability that every carrier has its maximum score."""

    def sum_segments(values: Array, offsets: Offsets) -> Array:
        return np.diff(np.insert(values.cumsum(0), 0, 0, 0)[offsets], axis=0)

    unrelated, related = (
        np.log(part.probability[np.arange(len(part.score)), part.score.argmax(1)].clip(1e-300))
        for part in (distributions, families)
    )
    by_family = np.log(np.exp(sum_segments(related, families.members)) @ families.weights + 1e-300)
    return sum_segments(unrelated, distributions.offsets) + sum_segments(by_family, families.offsets)


def tail_factor(
    z: Array,
    centred: sparse.csr_array,
    non_carrier_variance: Array,
    scores: PossibleScores,
    correlation: sparse.csr_array,
) -> Array:
    """Return each variant's squared normal deviate with independent carriers over that with related ones.

    `z` is the standardized score under independence, and `centred` holds the carriers' genotypes divided by
    that score's SD. `non_carrier_variance` is (2, variants): without and with relatedness. `scores` and the
    liability `correlation` cover all samples.
    """
    carriers = scores[centred.indices]
    variant = np.repeat(np.arange(len(z)), np.diff(centred.indptr))
    score = carriers.score * (centred.data * np.sign(z)[variant])[:, None]
    sizes = np.abs(centred.data)
    gaps, squares, max_score = (
        np.bincount(variant, x, len(z)) for x in (carriers.gap * sizes**3, sizes**2, score.max(1))
    )
    z = np.minimum(np.abs(z), max_score)  # covariates can put z slightly above the maximum

    def compute_deviate(families: FamilyScores, is_unrelated: Mask, variance: Array) -> Array:
        offsets = np.searchsorted(variant[is_unrelated], np.arange(len(z) + 1))
        distributions = ScoreDistributions(carriers.probability[is_unrelated], score[is_unrelated], offsets)
        # The saddlepoint approximation misses a family's point mass at the maximum score.
        min_log_p = _compute_max_score_log_probability(distributions, families)
        log_p, _ = compute_mid_p(z, gaps / squares, np.outer(variance, [0, 0, 1]), distributions, families)
        return log_p_to_z(np.maximum(log_p, min_log_p))

    independent = compute_deviate(
        FamilyScores.create_empty(len(z)), np.ones(len(score), bool), non_carrier_variance[0]
    )
    related = compute_deviate(
        *_build_family_scores(carriers, score, centred, correlation), non_carrier_variance[1]
    )
    with np.errstate(all="ignore"):  # where a p-value is 1, the factor is NaN
        return (independent / related) ** 2
