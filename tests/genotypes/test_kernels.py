"""Each fast loop against plain numpy, on random shapes that cross every word and tile boundary."""

import numpy as np
import pytest
from scipy import stats

from svspark.genotypes.kernels import hard_calls
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.counts import AnalysedSamples
from svspark.genotypes.kernels.features import Features, MomentRequest
from svspark.genotypes.kernels.fractional_dosages import ABSOLUTE_CUBE
from svspark.genotypes.matrices import Calls, Dosages
from svspark.genotypes.values import from_values
from svspark.inference.solvers.newton import Quadratic, invert_with_pivots, maximise, solve
from svspark.inference.tails import combining, saddlepoint
from tests.reference import naive


@pytest.fixture(params=range(16))
def case(request):
    """Genotypes as predictors, and the same as a plain matrix on the analysed samples."""
    rng = np.random.default_rng(request.param)
    n = [31, 32, 33, 64, 65, 127, 1000, 70_000][request.param // 2]
    values = rng.binomial(2, rng.uniform(0.02, 0.98, (9, 1)), (9, n)).astype(float)
    if request.param % 2:
        # Of each variant, none, a few, most or all of the values are fractions.
        blurred = np.round(np.abs(values - 0.01 - 0.9 * rng.random(values.shape) ** 8) * 255) / 255
        values = np.where(rng.random(values.shape) < np.resize([0, 0.02, 0.7, 1], (9, 1)), blurred, values)
        values[3] = (153 + (rng.random(n) < 0.3)) / 255  # imputed without information
    values[rng.random(values.shape) < rng.choice([0, 0.1], (9, 1))] = np.nan
    rows = np.flatnonzero(rng.random(n) < rng.choice([0.6, 1]))
    samples, genotypes = AnalysedSamples(rows, n, np.arange(len(rows)) % 3), from_values(values)
    return rng, CentredGenotypes.of(genotypes, samples), values[:, rows]


def test_tally(case):
    _, predictors, values = case
    tally = predictors.samples.tally(predictors.genotypes)
    for group in range(3):
        part = values[:, group::3]
        nearest = np.nan_to_num(np.rint(part), nan=3)
        assert (tally.counts[:, group] == np.stack([(nearest == code).sum(1) for code in range(4)], 1)).all()
        assert tally.total[:, group] == pytest.approx(np.nansum(part, 1))
        assert tally.squares[:, group] == pytest.approx(np.nansum(part**2, 1))


def test_moments(case):
    rng, predictors, values = case
    n, wide, narrow = values.shape[1], rng.choice([2, 13, 16, 21, 40]), rng.choice([1, 5, 17, 40])
    widths = [*[wide] * rng.integers(5), *[2] * rng.integers(2), *[1] * narrow]
    design, factors = (
        np.vstack([np.ones(n), rng.standard_normal((wide - 1, n))]),
        rng.standard_normal((n, len(widths))),
    )
    features = Features(design, widths)
    features.factors[:] = factors
    plain = np.hstack([design[:width].T * factor[:, None] for width, factor in zip(widths, factors.T)])
    plain[:, np.concatenate([features.of_factor(k) for k in range(len(widths))])] = plain.copy()
    columns = np.r_[np.arange(plain.shape[1]), 0, plain.shape[1] - 1]
    powers = np.r_[np.sort(rng.choice([1, 1, 1, 2, 2, 2, 3, 4, 5, 8], plain.shape[1])), 3, ABSOLUTE_CUBE]
    centred = np.nan_to_num(values - np.nanmean(values, 1, keepdims=True))
    raised = np.array([np.abs(centred) ** 3 if k == ABSOLUTE_CUBE else centred**k for k in powers])
    moments = predictors.moments(MomentRequest(features, columns, powers))
    error = moments - np.einsum("svi,is->vs", raised, plain[:, columns])
    assert np.abs(error / np.sqrt((raised**2).sum(2).T + 1e-9)).max() < 2e-5


def test_stray_bits_in_a_rows_padding_list_no_sample():
    clean = from_values(np.array([[0.5, 1, 0]]))
    stray = Dosages(
        Calls(clean.calls.data | np.uint8(0b11000000), 3), np.repeat(clean.listed, 2), np.r_[0, 2]
    )
    samples = AnalysedSamples(np.arange(3), 3, np.zeros(3, int))
    assert samples.tally(stray).total == 1.5


def test_members(case):
    _, predictors, values = case
    centred = values - np.nanmean(values, 1, keepdims=True)
    chosen = [
        (predictors.missing(), np.isnan(values)),
        (predictors.carriers()[0], np.abs(values - predictors.mode[:, None]) > 0.05),
        (predictors.called(), ~np.isnan(values)),
    ]
    for members, mask in chosen:
        for v, part in enumerate(map(slice, members.offsets, members.offsets[1:])):
            assert sorted(members.samples[part]) == list(np.flatnonzero(mask[v]))
            assert members.genotype[part] == pytest.approx(np.nan_to_num(centred[v, members.samples[part]]))
    distance = np.nan_to_num(np.abs(values - predictors.mode[:, None]))
    assert predictors.carriers()[1] == pytest.approx((distance**3 * (distance <= 0.05)).sum(1))


def test_inverse_of_the_free_block():
    rng = np.random.default_rng(0)
    roots, free = rng.standard_normal((20, 9, 7)) * 10.0 ** rng.integers(-4, 4, 7), rng.random((20, 7)) < 0.7
    matrices = roots.transpose(0, 2, 1) @ roots
    for matrix, mask, inverse, pivots in zip(matrices, free, *invert_with_pivots(matrices, free)):
        block = np.ix_(mask, mask)
        assert inverse[block] == pytest.approx(np.linalg.inv(matrix[block]), rel=1e-6)
        assert not inverse[~mask].any() and pivots.prod() == pytest.approx(np.linalg.det(matrix[block]))


def test_solving_is_numpys_on_the_free_block():
    rng = np.random.default_rng(1)
    roots, free = rng.standard_normal((20, 12, 9)) * 10.0 ** rng.integers(-4, 4, 9), np.arange(9) % 4 != 1
    matrices, vectors = roots.transpose(0, 2, 1) @ roots, rng.standard_normal((20, 2, 9))
    found = solve(matrices, free, vectors)
    assert found[..., free] == pytest.approx(vectors[..., free] @ np.linalg.inv(matrices[:, free][..., free]))
    assert not found[..., ~free].any()


@pytest.mark.parametrize("compresses", [False, True])
@pytest.mark.parametrize("share", [0.001, 0.02, 0.6])
def test_every_way_of_listing_a_class_finds_it(compresses, share):
    codes = np.where(np.random.default_rng(2).random((1, 4096)) < share, 1, 2)
    lows, highs, bits = np.empty((3, 64), np.uint64)
    hard_calls.split_planes(Calls.pack(codes).words()[0], 0, lows, highs)
    hard_calls.select_class(lows, highs, lows | highs, 1, bits)
    queue, places = (np.empty(4096 + hard_calls.SLACK, kind) for kind in (np.uint64, np.uint16))
    count = hard_calls.list_bits(bits, 0, 64, 64 * share, compresses, queue, places, 0)
    assert sorted(places[:count]) == list(np.flatnonzero(codes == 1))


def test_newton_climbs_out_of_a_convex_region_and_stops_at_a_bound():
    centres = np.array([0.0, 3, -40])

    def bump(params, problems):  # −log(1 + x²) is convex beyond |x| = 1
        x = params - centres[problems, None]
        return Quadratic(
            -np.log1p(x[:, 0] ** 2), -2 * x / (1 + x * x), (2 * (1 - x * x) / (1 + x * x) ** 2)[:, :, None]
        )

    best = maximise(bump, np.full((3, 1), 0.7), np.array([True]), 2.0, np.full((3, 1), 10.0))
    assert best.converged.all() and best.params[:, 0] == pytest.approx([0, 3, -10], abs=1e-7)


@pytest.mark.parametrize(
    ("n", "risk", "cases"),
    [(5, 0.01, 2), (30, 0.01, 4), (30, 0.5, 26), (1000, 0.01, 25), (100_000, 0.1, 10_600)],
)
def test_saddlepoint_is_the_binomial_mid_p(n, risk, cases):
    sd = np.sqrt(n * risk * (1 - risk))
    cells = saddlepoint.ScoreDistributions(
        np.tile([1 - risk, risk], (n, 1)), np.tile([-risk, 1 - risk], (n, 1)) / sd, np.array([0, n])
    )
    log_p, _ = saddlepoint.compute_mid_p(
        np.array([cases - n * risk]) / sd, np.array([1 / sd]), np.zeros((1, 3)), cells
    )
    twin = naive.compute_saddlepoint_mid_p(
        np.tile([[1 - risk], [risk]], n), np.tile([[-risk], [1 - risk]], n), cases - n * risk, 1
    )
    assert log_p[0] == pytest.approx(np.log(twin), abs=2e-3)
    # The method itself errs on the safe side, the more so the fewer cases are expected.
    assert (
        -0.01
        < log_p[0] - np.log(stats.binom.sf([cases - 1, cases], n, risk).sum())
        < (np.log(2) if n < 100 else 0.12)
    )


@pytest.mark.parametrize("value", [0.5, 5.5, 30, 400, 5000])
def test_quadratic_form_tail(value):
    """Eigenvalues in pairs make a sum of exponentials, whose tail is known."""
    rates = np.array([2.0, 0.5, 0.25])
    shares = [np.prod([a / (a - b) for b in rates if b != a]) for a in rates]
    exact = -value / 4 + np.log(np.dot(shares, np.exp(value / 4 - value / (2 * rates))))
    assert combining.compute_quadratic_form_log_p(value, rates.repeat(2)) == pytest.approx(exact, abs=0.09)
    assert combining.compute_quadratic_form_log_p(value, np.array([2.0, 0])) == pytest.approx(
        np.log(2) + stats.norm.logsf(np.sqrt(value / 2))
    )


def test_cauchy_combination():
    p, weights = np.array([0.3, 1e-4, 0.8]), np.array([1.0, 2, 1])
    wanted = stats.cauchy.logsf(weights @ stats.cauchy.isf(p) / 4)
    assert combining.compute_cauchy_log_p(np.log(p), weights) == pytest.approx(wanted)
    assert combining.compute_cauchy_log_p(np.array([-2000.0, -1, 0]), weights) == pytest.approx(
        -2000 + np.log(4)
    )
    assert combining.compute_cauchy_log_p(np.log([1e-6, 1.0]), np.ones(2)) == pytest.approx(
        np.log(2e-6), abs=1e-3
    )
