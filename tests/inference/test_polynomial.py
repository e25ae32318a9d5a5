import numpy as np
import pytest

from svspark.inference.series.polynomial import Polynomial, get_monomial_indices


@pytest.mark.parametrize(("variable_count", "degree"), [(1, 4), (1, 8), (2, 6)])
def test_values_and_derivatives_match_naive_evaluation(variable_count, degree):
    rng = np.random.default_rng(degree)
    list_monomials = list(get_monomial_indices(variable_count, degree))
    coefficients = rng.standard_normal((6, len(list_monomials), 1))
    variants = np.array([0, 2, 3, 5])
    theta = rng.uniform(-1, 1, (4, variable_count))
    theta[0] = 0
    theta[1, 0] = 0  # the starting point of every fit

    def evaluate_naively(point):
        return sum(
            coefficients[variants, k, 0] * point[:, list(m)].prod(1) for k, m in enumerate(list_monomials)
        )

    def compute_gradient(point):
        return np.array(
            [evaluate_naively(point + step).imag * 1e20 for step in 1e-20j * np.eye(variable_count)]
        ).T

    information_rows = [
        (compute_gradient(theta - h) - compute_gradient(theta + h)) / 2e-6
        for h in 1e-6 * np.eye(variable_count)
    ]
    actual = Polynomial(coefficients, variable_count, degree).compute_second_order(theta, variants)
    assert actual.value == pytest.approx(evaluate_naively(theta)) and actual.gradient == pytest.approx(
        compute_gradient(theta)
    )
    assert actual.information == pytest.approx(np.stack(information_rows, 1), abs=1e-6)
    assert Polynomial(coefficients[variants], variable_count, degree)(theta)[:, 0] == pytest.approx(
        evaluate_naively(theta)
    )
