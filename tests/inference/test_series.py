import numpy as np
import pytest
from scipy import special

from svspark.inference.series import normal_tail, taylor
from svspark.inference.series.taylor import Series, create_truncation, list_monomials

FUNCTIONS = {
    "exp": (taylor.exp, np.exp),
    "log": (lambda x: taylor.log(x + 9.0), lambda x: np.log(x + 9)),
    "power": (lambda x: taylor.power(x + 9.0, -0.5), lambda x: (x + 9) ** -0.5),
    "ndtr": (taylor.ndtr, special.ndtr),
    "log_ndtr": (
        taylor.log_ndtr,
        lambda x: np.log(special.ndtr(x) / special.ndtr(x.mean())) + special.log_ndtr(x.mean()),
    ),
    "expit": (taylor.expit, lambda x: 1 / (1 + np.exp(-x))),
    "log_expit": (taylor.log_expit, lambda x: -np.log(1 + np.exp(-x))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("degree", [0, 1, 2, 8])
@pytest.mark.parametrize("point", [-5.0, -0.3, 0.0, 2.0])
def test_taylor_coefficients_match_cauchy_integrals(name, degree, point):
    series_function, reference_function = FUNCTIONS[name]
    radius = 0.5
    circle = np.exp(2j * np.pi * np.arange(64) / 64)
    expected = (np.fft.fft(reference_function(point + radius * circle)) / 64).real[
        : degree + 1
    ] / radius ** np.arange(degree + 1)
    actual = series_function(Series.variable(0, np.array([point]), create_truncation([(0,) * degree])))
    assert [actual[(0,) * k][0] for k in range(degree + 1)] == pytest.approx(expected, rel=1e-7, abs=1e-11)


def test_bivariate_series_matches_the_function():
    truncation = create_truncation(list_monomials(range(2), 6))
    u = Series.variable(0, 0.3, truncation)
    v = Series.variable(1, -0.2, truncation)
    f = taylor.log_ndtr(u * v - 2.0 * u + 1.0) * taylor.exp(-v) - (3.0 - u * u)

    def evaluate_naively(a, b):
        return special.log_ndtr(a * b - 2 * a + 1) * np.exp(-b) - (3 - a * a)

    def evaluate_series(series, step):
        return sum(c * np.prod([step[k] for k in m]) for m, c in series.terms.items())

    assert evaluate_series(f, (0.02, -0.03)) == pytest.approx(evaluate_naively(0.32, -0.23), abs=1e-10)
    slope = (evaluate_naively(0.32, -0.23 + 1e-6) - evaluate_naively(0.32, -0.23 - 1e-6)) / 2e-6
    assert evaluate_series(
        f.differentiate_by(1, create_truncation(list_monomials(range(2), 5))), (0.02, -0.03)
    ) == pytest.approx(slope, abs=1e-7)


def test_normal_tail_matches_scipy():
    x = np.r_[np.linspace(-37, 37, 4001), -1e3, -60, 60, 1e3]
    assert normal_tail.compute_cdf_and_density(x)[0] == pytest.approx(special.ndtr(x), rel=1e-12, abs=0)
    log_cdf, slope = normal_tail.compute_log_cdf_and_slope(x)
    assert log_cdf == pytest.approx(special.log_ndtr(x), rel=1e-13, abs=1e-13)
    assert slope == pytest.approx(np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)), rel=1e-11, abs=1e-300)
