"""The mid-p saddlepoint tail of a score statistic."""

from dataclasses import dataclass
from math import factorial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from svspark.arrays import Array, Offsets
from svspark.jit import kernel

MIN_SADDLEPOINT_Z = 2.0  # below this |z|, the normal tail is used
_MAX_CUMULANT_SCORE = 0.04  # a sample with a smaller |z · score| is represented by its first four cumulants


@dataclass(frozen=True)
class ScoreDistributions:
    """Independent samples' possible scores and their probabilities, each (entries, outcomes)."""

    probability: Array
    score: Array
    offsets: Offsets  # of each variant's entries


class FamilyScores(NamedTuple):
    """Families of samples whose scores are independent given a discrete latent factor of the family."""

    weights: Array  # the probability of each of the factor's values
    probability: Array  # (members, outcomes, the factor's values)
    score: Array  # (members, outcomes)
    members: Offsets  # of each family's members
    offsets: Offsets  # of each variant's families

    @classmethod
    def create_empty(cls, variant_count: int) -> FamilyScores:
        """Return an instance without any family, for `variant_count` variants."""
        starts = np.zeros(variant_count + 1, np.intp)
        return cls(np.ones(1), np.zeros((0, 1, 1)), np.zeros((0, 1)), starts[:1], starts)


@kernel
def _compute_family_cgf(t: float, families: FamilyScores, v: int) -> tuple[float, float, float]:
    """Return K(`t`), K′ and K″ of the total score of variant `v`'s `families`."""
    weights, probability, score, members, offsets = families
    k0 = k1 = k2 = 0.0
    sums = np.empty((6, len(weights)))
    tilted = sums[0]
    mean = sums[1]
    variance = sums[2]
    total = sums[3]
    first = sums[4]
    second = sums[5]
    for family in range(offsets[v], offsets[v + 1]):
        for q in range(len(weights)):
            tilted[q] = weights[q]
            mean[q] = 0.0
            variance[q] = 0.0
        for i in range(members[family], members[family + 1]):
            max_score = max(score[i, 0], score[i, -1])
            for q in range(len(weights)):
                total[q] = 1e-100
                first[q] = 0.0
                second[q] = 0.0
            for c in range(score.shape[1]):
                relative_score = score[i, c] - max_score
                tilt = np.exp(t * relative_score)
                for q in range(len(weights)):
                    term = probability[i, c, q] * tilt
                    total[q] += term
                    first[q] += term * relative_score
                    second[q] += term * relative_score * relative_score
            scale = 0.0
            for q in range(len(weights)):
                shift = first[q] / total[q]
                mean[q] += max_score + shift
                variance[q] += second[q] / total[q] - shift * shift
                tilted[q] *= total[q]
                scale += tilted[q]
            for q in range(len(weights)):
                tilted[q] /= scale
            k0 += t * max_score + np.log(scale)
        family_mean = 0.0
        for q in range(len(weights)):
            family_mean += tilted[q] * mean[q]
        for q in range(len(weights)):
            k2 += tilted[q] * (variance[q] + (mean[q] - family_mean) ** 2)
        k1 += family_mean
    return k0, k1, k2


@kernel
def _compute_cgf(t: float, taylor: Array, probability: Array, score: Array) -> tuple[float, float, float]:
    """Return the cumulant generating function K(`t`), K′ and K″.

    K is the polynomial with the coefficients `taylor`, plus a term for each row of `probability` and `score`.
    """
    k0 = k1 = k2 = 0.0
    for k in range(len(taylor) - 1, -1, -1):
        k0, k1, k2 = k0 * t + taylor[k], k1 * t + k0, k2 * t + 2 * k1
    for i in range(len(score)):
        max_score = -np.inf
        for c in range(score.shape[1]):
            max_score = max(max_score, score[i, c])
        total = first = second = 0.0
        for c in range(score.shape[1]):
            relative_score = score[i, c] - max_score
            tilted = probability[i, c] * (np.exp(t * relative_score) if relative_score < 0 else 1.0) + 1e-300
            total = total + tilted
            first = first + tilted * relative_score
            second = second + tilted * relative_score * relative_score
        k0 += t * max_score + np.log(total)
        k1 += max_score + first / total
        k2 += second / total - (first / total) ** 2
    return k0, k1, k2


@kernel
def _solve_saddlepoints(
    targets: Array, steps: Array, taylor: Array, probability: Array, score: Array, offsets: Offsets,
    families: FamilyScores,
) -> Array:  # fmt: skip
    """Return (2, variants, 2): the saddlepoint t, and the normal deviate with the same tail, of `targets`.

    Entries with small scores are moved from `probability` and `score` into `taylor`, in place.
    """
    out = np.zeros((2, len(targets), 2))
    for v in range(len(targets)):
        exact_end = offsets[v]
        for i in range(offsets[v], offsets[v + 1]):
            largest = m2 = m3 = m4 = 0.0
            for c in range(score.shape[1]):
                p = probability[i, c]
                s = score[i, c]
                largest = max(largest, abs(s))
                m2 = m2 + p * s**2
                m3 = m3 + p * s**3
                m4 = m4 + p * s**4
                probability[exact_end, c] = p
                score[exact_end, c] = s
            if largest * targets[v, 1] < _MAX_CUMULANT_SCORE:
                taylor[v, 2] += m2 / 2
                taylor[v, 3] += m3 / 6
                taylor[v, 4] += (m4 - 3 * m2 * m2) / 24
            else:
                exact_end += 1
        t = targets[v, 0]
        for side in range(2):
            x = targets[v, side]
            low = 0.0
            high = np.inf
            if x <= 0.1:
                out[1, v, side] = x
                t = targets[v, 1]
                continue
            out[1, v, side] = np.inf  # unless a root is found: x is beyond the largest possible score
            for _ in range(60):
                k0, k1, k2 = _compute_cgf(
                    t, taylor[v], probability[offsets[v] : exact_end], score[offsets[v] : exact_end]
                )
                if families.offsets[v] < families.offsets[v + 1]:
                    family_terms = _compute_family_cgf(t, families, v)
                    k0 = k0 + family_terms[0]
                    k1 = k1 + family_terms[1]
                    k2 = k2 + family_terms[2]
                out[0, v, side] = t
                if k2 > 0 and abs(k1 - x) < 1e-4 * np.sqrt(k2):
                    w = np.sqrt(2 * (t * x - k0))
                    # On a lattice of step h, t becomes (2/h) sinh(th/2); this is the log of their ratio.
                    half_step = max(t * steps[v] / 2, 1e-8)
                    lattice = half_step + np.log(-np.expm1(-2 * half_step) / (2 * half_step))
                    out[1, v, side] = w + (np.log(t * np.sqrt(k2) / w) + lattice) / w
                    break
                low, high = (t, high) if k1 < x and k2 > 0 else (low, t)
                newton_t = min(t + (x - k1) / k2, 4 * t)
                t = newton_t if low < newton_t < high else (low + high) / 2
    return out


def compute_mid_p(
    z: Array,
    step: Array,
    cumulants: Array,
    distributions: ScoreDistributions | None = None,
    families: FamilyScores | None = None,
) -> tuple[Array, Array]:
    """Return the two-sided mid-p log p and the larger saddlepoint, for positive scores `z` of variance 1.

    The score is the sum of independent parts: the samples in `distributions`, whose arrays are overwritten;
    any `families`; and a part with the `cumulants` (variants, orders), where column k is order k. `step` is
    the spacing of the score's possible values.
    """
    taylor = np.zeros((len(z), max(cumulants.shape[1], 5)))
    taylor[:, : cumulants.shape[1]] = cumulants / [factorial(k) for k in range(cumulants.shape[1])]
    distributions = distributions or ScoreDistributions(
        np.zeros((0, 1)), np.zeros((0, 1)), np.zeros(len(z) + 1, np.intp)
    )
    targets = np.column_stack([z - step / 2, z + step / 2])
    arrays = (
        distributions.probability,
        distributions.score,
        distributions.offsets,
        families or FamilyScores.create_empty(len(z)),
    )
    saddlepoints, deviates = _solve_saddlepoints(targets, step, taylor, *arrays)
    # The observed score is attainable, so a missing root is a failure rather than p = 0.
    deviates[np.isinf(deviates[:, 0])] = np.nan
    return np.minimum(np.logaddexp(*log_ndtr(-deviates.T)), 0), saddlepoints.max(1)
