"""A small ancestry group in which a trait has another variance."""

import numpy as np
import pytest
from scipy.stats import chi2

from svspark.models.heteroscedasticity import compute_contrast_p_values
from tests.reference.uneven_variance import MODELS, compute_private_chi2, simulate_trait

SLOW_MODELS = "tails", "secondary ordinal"


def test_a_small_groups_p_value_follows_the_exact_chi2_tail():
    rng = np.random.default_rng(1)
    group_size = 12
    sample_count = 200_000
    squares = rng.standard_normal(sample_count) ** 2
    squares[:group_size] = chi2.isf(5e-4, group_size) / group_size
    contrast = (np.arange(sample_count) < group_size) - group_size / sample_count
    (p_value,) = compute_contrast_p_values(contrast[None], squares - squares.mean(), np.ones(sample_count))
    assert p_value == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize("model", [model for model in MODELS if model not in ("tied", *SLOW_MODELS)])
def test_variants_private_to_a_noisy_group_are_calibrated(model):
    rng = np.random.default_rng(11)
    studies = [simulate_trait(rng, model, 3000, 300, 1.7) for _ in range(3)]
    assert [scanner.prepared.trait.n_components for scanner, _ in studies] == [3, 3, 3]
    statistics = np.concatenate([compute_private_chi2(rng, *study, 200) for study in studies])
    assert statistics.mean() == pytest.approx(1, abs=0.2)


def test_a_tied_trait_loses_most_of_its_inflation():
    """Its SDs are estimated in quantile bands, which the group shares with other samples."""
    rng = np.random.default_rng(11)
    studies = [simulate_trait(rng, "tied", 3000, 300, 1.7) for _ in range(3)]
    assert np.concatenate([compute_private_chi2(rng, *study, 200) for study in studies]).mean() < 1.4


def test_a_group_of_fifty_is_enough():
    rng = np.random.default_rng(12)
    statistics = [
        compute_private_chi2(rng, *simulate_trait(rng, "continuous", 8000, 50, 2), 300) for _ in range(4)
    ]
    assert np.concatenate(statistics).mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("model", ["continuous", "untransformed", "ordinal", "slope"])
def test_an_even_variance_adds_no_component(model):
    for seed in range(5):
        scanner, _ = simulate_trait(np.random.default_rng(seed), model, 3000, 60, 1)
        assert scanner.prepared.trait.n_components in (None, 1)  # the first acts on the mean
