"""The polygenic model's components, against naive references and closed forms."""

from itertools import pairwise, product

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from svspark.genotypes.matrices import Calls
from svspark.genotypes.source import VariantBlock, build_variant_table
from svspark.polygenic_model import sweeps
from svspark.polygenic_model.folds import N_FOLDS, Folds
from svspark.polygenic_model.stacking import Residuals
from svspark.polygenic_model.training import Training
from svspark.polygenic_model.windows import windows
from tests.population_structure.cohorts import Cohort


def build_decaying_ld(size, r):
    return np.float32(r ** np.abs(np.subtract.outer(np.arange(size), np.arange(size))))


def build_blocks(codes, chroms, split_indices=()):
    positions = np.arange(len(codes))
    alleles = ["A"] * len(codes)
    variants = build_variant_table(list(chroms), positions, positions.astype(str), alleles, alleles)
    bounds = [0, *split_indices, len(codes)]
    return [
        VariantBlock(variants[start:stop], Calls.pack(codes[start:stop])) for start, stop in pairwise(bounds)
    ]


def test_the_sweeps_match_naive_coordinate_updates():
    ld = build_decaying_ld(70, 0.8)
    power = np.array([0.5, 4.0])
    z = np.float32(ld @ np.random.default_rng(0).standard_t(2, (70, 2)))
    actual = sweeps.compute_posterior_means(z, ld, power)
    for fit, (k, (causal, h2)) in product(range(2), enumerate(sweeps.PRIORS)):
        slab = power[fit] * h2 / causal
        effects = np.zeros(70)
        for step, j in product(sweeps._STEPS, range(70)):
            residual_z = z[j, fit] - ld[j] @ effects + effects[j]
            log_odds = (
                np.log(causal / (1 - causal + 1e-12) / np.sqrt(1 + slab))
                + residual_z**2 * slab / (1 + slab) / 2
            )
            effects[j] += step * (expit(log_odds) * residual_z * slab / (1 + slab) - effects[j])
        np.testing.assert_allclose(actual[:, fit, k], effects, atol=2e-3)


def test_the_sweeps_converge_to_ridge_regression_if_every_variant_is_causal():
    ld = build_decaying_ld(100, 0.7)
    z = np.float32(np.random.default_rng(1).standard_normal((100, 1)))
    ridge = np.linalg.solve(ld + np.eye(100) / sweeps.PRIORS[1, 1], z[:, 0])
    np.testing.assert_allclose(sweeps.compute_posterior_means(z, ld, np.ones(1))[:, 0, 1], ridge, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_window_cores_cover_each_usable_variant_once_for_any_block_bounds(seed):
    rng = np.random.default_rng(seed)
    codes = rng.binomial(2, 0.4, (2500, 200))
    chroms = np.repeat(["1", "2", "X", "3"], [1700, 20, 180, 600])
    codes[::50] = 0
    codes[1::50, 1:] = 0
    actual = list(windows(build_blocks(codes, chroms, np.sort(rng.choice(2500, 7, replace=False))), 1.0))
    expected_indices = np.flatnonzero((chroms != "X") & (np.arange(2500) % 50 > 1))
    assert np.concatenate([window.variants["pos"] for window in actual]).tolist() == expected_indices.tolist()
    assert np.array_equal(
        np.vstack([window.calls.codes()[window.core] for window in actual]), codes[expected_indices]
    )
    assert [len(window.calls) for window in actual] == [576, 640, 640, 160, 18, 576, 128]


def test_held_out_scores_do_not_depend_on_the_held_out_trait_values():
    rng = np.random.default_rng(2)
    folds = Folds.from_relatives(500, None)
    (window,) = windows(build_blocks(rng.binomial(2, 0.3, (80, 500)), "1" * 80), 1.0)
    scores = rng.standard_normal((500, 1), np.float32).repeat(2, 1)
    totals = np.zeros((500, 2, 8), np.float32)
    scores[folds.spans[3], 1] += 5 * rng.standard_normal(50, np.float32)
    design = np.full((1, 500), 500**-0.5, np.float32)
    training = Training(
        folds, folds.order, scores, np.full((10, 2), 50), np.ones(2), np.arange(500), design, 80
    )
    training.add(window, totals)
    changed = [not np.allclose(*totals[span].transpose(1, 0, 2), atol=1e-3) for span in folds.spans]
    assert changed == [fold != 3 for fold in range(N_FOLDS)]


def test_folds_have_equal_sizes_and_do_not_split_families_linked_by_cousins():
    relatives = Cohort("nuclear", 4000).relationship
    for matrix in relatives, relatives + 0.12 * sparse.eye_array(4000, k=8):
        folds = Folds.from_relatives(4000, matrix.tocsr())
        fold = np.repeat(np.arange(N_FOLDS), np.diff(folds.edges))[np.argsort(folds.order)]
        assert np.diff(folds.edges).tolist() == [400] * 10 and not np.ptp(fold.reshape(-1, 8), 1).any()


def test_stacking_coefficients_and_gain_match_regression():
    rng = np.random.default_rng(3)
    chromosome_scores = rng.standard_normal((20, 50_000)) * np.sqrt(0.4 / 20)
    genetic = chromosome_scores.sum(0)
    noise = rng.standard_normal(50_000)
    residuals = Residuals(genetic + np.sqrt(0.6) * noise, np.ones(50_000))
    np.testing.assert_allclose(
        residuals.mix(np.array([2 * genetic, -noise, 0 * noise])), [0.5, 0, 0], atol=0.01
    )
    assert residuals.r2(genetic) == pytest.approx(0.4, abs=0.01)
    assert residuals.gain(chromosome_scores) == pytest.approx(1 / (1 - 0.38), rel=0.03)


def test_the_gain_shows_the_loss_in_a_case_control_study_of_a_rare_disease():
    rng = np.random.default_rng(4)
    chromosome_scores = rng.standard_normal((5, 1_000_000)) * np.sqrt(0.4 / 5)
    is_case = chromosome_scores.sum(0) + np.sqrt(0.6) * rng.standard_normal(1_000_000) > 2.9
    sample_indices = np.r_[np.flatnonzero(is_case), np.flatnonzero(~is_case)[: is_case.sum()]]
    scores = chromosome_scores[:, sample_indices] - chromosome_scores[:, sample_indices].mean(
        1, keepdims=True
    )
    assert Residuals(is_case[sample_indices] - 0.5, np.full(len(sample_indices), 0.25)).gain(scores) < 0.9
