"""Each model recovers the true effect from data simulated under that model."""

import numpy as np
import pytest
from scipy import special, stats

import svspark
from svspark.models.families.linear import t_log_p
from svspark.models.families.tied import compute_quadrature

N = 200_000
EFFECT = 0.25


@pytest.fixture(params=["probit", "logit"])
def link(request):
    return request.param


def draw_population(link):
    rng = np.random.default_rng(4)
    noise = rng.standard_normal((2, N)) if link == "probit" else rng.logistic(size=(2, N))
    return rng, rng.binomial(2, 0.3, N), rng.standard_normal(N), noise


def assert_recovered(result, effect=EFFECT):
    assert abs(result.beta[0] - effect) < 3.5 * result.se[0] and result.se[0] < 0.04


@pytest.mark.parametrize("cuts", [[0.8], [-0.5, 0.5, 1.5], None], ids=["binary", "ordinal", "continuous"])
def test_secondary_traits(link, cuts):
    rng, g, x, noise = draw_population(link)
    latent = EFFECT * g + 0.3 * x + (noise[0] if cuts else rng.standard_normal(N))
    y = np.searchsorted(cuts, latent) if cuts else latent
    liability = 0.6 * g + 0.3 * x + 0.5 * y + noise[1]
    d = liability > np.quantile(liability, 0.96)
    selected = np.flatnonzero(d | (rng.random(N) < 0.05))
    kind = "ordinal" if cuts and len(cuts) > 1 else None
    result = svspark.fit(
        g[selected],
        y[selected],
        x[selected],
        primary=d[selected],
        prevalence=0.04,
        link=link,
        transform="none",
        type=kind,
    )
    assert_recovered(result)
    assert abs(result.gamma1[0] - 0.6) < 3.5 * result.gamma1_se[0]


def test_ordinal_trait(link):
    _, g, x, noise = draw_population(link)
    y = np.searchsorted([-0.5, 0.5, 1.5], EFFECT * g + 0.3 * x + noise[0])
    assert_recovered(svspark.fit(g[:20_000], y[:20_000], x[:20_000], link=link, type="ordinal"))


@pytest.mark.parametrize("shape", ["binary", "skewed"])
def test_extreme_sampling(shape):
    """The default transform must undo the skew, although the sample's own distribution is a mixture."""
    rng, g, x, noise = draw_population("probit")
    latent = noise[0] + 0.3 * x
    y = 1.0 * (latent + EFFECT * g > 0.5) if shape == "binary" else latent
    t = 0.5 * g + 0.7 * y + noise[1]
    selected = (t < -1.5) | ((t > 2.5) & (rng.random(N) < 0.7))
    result = svspark.fit(
        g[selected],
        (y if shape == "binary" else np.exp(y))[selected],
        x[selected],
        primary=t[selected],
        tails=(-1.5, 2.5),
    )
    assert_recovered(result, EFFECT if shape == "binary" else 0)


@pytest.mark.parametrize("binary", [True, False])
def test_interaction_is_per_unit_of_the_environment(binary):
    _, g, x, noise = (
        part if k == 0 else part[..., :40_000] for k, part in enumerate(draw_population("probit"))
    )
    y = 0.2 * g + np.sin(x) + EFFECT * g * x + noise[0]
    assert_recovered(
        svspark.fit(g, y > 0.5 if binary else y, interaction=50 + 10 * x, transform="none"), EFFECT / 10
    )


def test_t_tail_is_accurate_below_float_underflow():
    t = np.array([0.5, 8, 30, 36, 50, 200, 60])
    df = np.array([5, 100, 1e5, 1e5, 1e5, 400, 5e3])
    x = t + np.geomspace(1e-7, 1e3, 200_000)[:, None]
    expected = np.log(2) + special.logsumexp(stats.t.logpdf(x, df), 0, np.gradient(x, axis=0))
    assert t_log_p(t, df) == pytest.approx(expected, abs=2e-3)


def test_quadrature_keeps_the_moments_of_tied_residuals():
    values = np.maximum(np.random.default_rng(0).standard_normal(5000), 0.8)
    points, probabilities = np.transpose(compute_quadrature(values))
    assert [probabilities @ points**k for k in range(12)] == pytest.approx(
        [np.mean(values**k) for k in range(12)]
    )
    assert np.array(compute_quadrature(np.array([0.0, 0, 0, 2]))) == pytest.approx(
        np.array([[0, 0.75], [2, 0.25]])
    )
