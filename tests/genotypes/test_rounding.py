"""Sums from features that are rounded to bytes, against plain numpy."""

import numpy as np
import pytest

from svspark.genotypes.kernels import byte_products
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.counts import AnalysedSamples
from svspark.genotypes.kernels.features import Features, MomentRequest
from svspark.genotypes.kernels.sharing import Embedding, JointTables
from svspark.genotypes.matrices import Calls
from svspark.genotypes.values import from_values


@pytest.mark.parametrize("seed", range(12))
def test_the_product_is_exact(seed):
    rng = np.random.default_rng(seed)
    n, size, width = rng.choice([1, 255, 256, 5000]), rng.choice([256, 768, 2048]), 8 * rng.integers(1, 6)
    codes, first = rng.integers(4, size=(23, n)), 8 * rng.integers(width // 8 + 1)
    table = np.zeros((-(-n // size) * size, width), np.int8)
    table[:n] = rng.integers(-127, 128, (n, width))
    codes[0], table[:n, 0], table[:n, 1] = 2, 127, -127  # the most that a run can add up to
    rows, is_flipped = np.r_[0, rng.permutation(23)[: rng.integers(23)]], rng.random(24) < 0.5
    is_flipped = np.r_[False, is_flipped[1 : len(rows)]]
    tiles = np.array([byte_products.interleaved(tile) for tile in table.reshape(-1, size, width)])
    words = Calls.pack(codes).words()
    alleles, heterozygous = byte_products.multiply(words, rows, is_flipped, tiles, width, first)
    own, whole = codes[rows], table[:n].astype(int)
    assert (alleles == np.where(own == 3, 0, np.where(is_flipped[:, None], 2 - own, own)) @ whole).all()
    assert (heterozygous == (own == 1) @ whole * (np.arange(width) < first)).all()


def case(seed, dosages=False, n=9000):
    """Return genotypes as predictors, a request, its plain sums, and what each step leaves in them."""
    rng = np.random.default_rng(seed)
    batch = rng.random(n) < 0.3
    values = rng.binomial(2, rng.uniform(0.005, 0.9, (60, 1)) + 0.09 * batch).astype(float)
    values[0] = rng.binomial(2, 0.01, n)
    if dosages:
        values = np.where(rng.random(values.shape) < 0.2, np.abs(values - 51 / 255), values)
    values[rng.random(values.shape) < rng.choice([0, 0.2], (60, 1)) * batch] = np.nan
    rows = np.flatnonzero(rng.random(n) < 0.9)
    # Features of a few values would all be rounded one way, and rare large ones would set the step.
    design = np.array([np.ones(n), batch, rng.standard_t(2, n), rng.random(n) < 0.001])[:, rows]
    factors = np.array(
        [0.7 + 0.013 * batch, rng.standard_normal(n), np.full(n, seed % 2 * -1.5)], np.float32
    )[:, rows]
    features = Features(design, [4, 4, 1])
    features.factors[:] = factors.T
    plain = np.vstack([factors, factors[0] * design[1:], factors[1] * design[1:]])
    columns, powers = np.r_[0:9, 0, 1, 1, 3], np.r_[[1] * 9, 2, 3, 4, 2]
    leeway = rng.choice([1e-4, 0.01, 0.25], len(columns))
    centred = np.nan_to_num(values[:, rows] - np.nanmean(values[:, rows], 1, keepdims=True))
    raised = centred[:, None] ** powers[:, None]
    spread = leeway * np.sqrt((plain[columns] ** 2).mean(1) * (raised**2).sum(2))
    samples = AnalysedSamples(rows, n, np.zeros(len(rows), int))
    wanted = MomentRequest(features, columns, powers, leeway)
    return values, samples, wanted, (raised * plain[columns]).sum(2), spread + 1e-9


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_rounded_sums_keep_within_their_leeway(seed, dosages):
    values, samples, wanted, truth, spread = case(seed, dosages)
    predictors = CentredGenotypes.of(from_values(values), samples)
    rough, exact = predictors.moments(wanted, rough=True), predictors.moments(wanted)
    is_rounded = predictors.is_rounded
    assert is_rounded.sum() > 30 and not is_rounded[0]
    assert (rough[~is_rounded] == exact[~is_rounded]).all() and (rough != exact).any(1)[is_rounded].all()
    # A rounding's standard deviation is at most half a step, and the uncalled add at most as much again.
    assert np.abs((rough - truth) / spread).max() < 4 * 0.5 * np.sqrt(2)


def test_a_table_of_constants_needs_only_the_counts():
    values, samples, *_ = case(7)
    features = Features(np.ones((1, len(samples.rows))), [1, 1])
    features.factors[:] = -1.5, 0
    wanted = MomentRequest(features, np.array([0, 1]), np.array([2, 3]), np.full(2, 0.25))
    predictors = CentredGenotypes.of(from_values(values), samples)
    assert predictors.moments(wanted, rough=True) == pytest.approx(
        np.outer(predictors.sum_squares, [-1.5, 0])
    )


def test_swapping_the_alleles_changes_only_the_sign():
    values, samples, wanted, *_ = case(5)
    one, other = (
        CentredGenotypes.of(from_values(each), samples).moments(wanted, rough=True)
        for each in (values, 2 - values)
    )
    assert other * (-1.0) ** wanted.powers == pytest.approx(one, rel=1e-6, abs=1e-6)


def test_exact_sums_keep_the_centre_that_traits_share():
    values, everyone, *_ = case(6)
    genotypes, rows = from_values(values), np.arange(20, len(everyone.rows))
    features = Features(np.ones((1, len(rows))), [1])
    features.factors[:] = np.linspace(1, 2, len(rows))[:, None]
    wanted = MomentRequest(features, np.array([0, 0]), np.array([1, 2]), np.full(2, 0.25))
    joint = np.ones((1, len(everyone.rows)))
    tables = JointTables(joint, [(lambda _: wanted, Embedding.of(joint[:, rows], joint, rows))])
    shared = CentredGenotypes.of(genotypes, everyone).shared_among(tables)
    samples = AnalysedSamples(everyone.rows[rows], everyone.n_genotyped, everyone.group[rows])
    own = CentredGenotypes.of(genotypes, samples, shared=shared)
    assert (own.is_rounded & (own.mean == shared.mean)).sum() > 30
    centred = np.nan_to_num(values[:, samples.rows] - own.mean[:, None])
    plain = np.column_stack([centred**power @ features.factors[:, 0] for power in (1, 2)])
    assert own.moments(wanted) == pytest.approx(plain, abs=0.02)
