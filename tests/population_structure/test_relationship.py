"""The relationship matrix's products and its groups of chromosomes."""

import numpy as np

from svspark.genotypes.matrices import MISSING_CALL, Calls
from svspark.population_structure.panels import Panel
from svspark.population_structure.relationship import MarkerRelationship
from svspark.population_structure.vector_products import sum_over_markers, sum_over_samples


def test_vector_products_match_the_unpacked_calls():
    rng = np.random.default_rng(0)
    frequency = rng.uniform(0.05, 0.95, 5203)  # more than one tile, and not whole bytes
    codes, is_missing = rng.binomial(2, frequency, (37, 5203)), rng.random((37, 5203)) < 0.1
    panel = Panel(Calls.pack(np.where(is_missing, MISSING_CALL, codes).astype(np.uint8)).data, frequency)
    filled = np.where(is_missing, np.rint(2 * frequency), codes)
    expected = (filled - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))
    coefficients, values = rng.normal(size=5203), rng.normal(size=37)
    np.testing.assert_allclose(sum_over_markers(panel, coefficients), expected @ coefficients, atol=1e-3)
    np.testing.assert_allclose(sum_over_samples(panel, values), values @ expected, atol=1e-4)


def build_relationship(chroms):
    calls = Calls.pack(np.zeros((4, len(chroms)), np.uint8)).data
    return MarkerRelationship(Panel(calls, np.full(len(chroms), 0.5)), np.array(chroms))


def test_small_contigs_are_left_out_together_and_a_lone_chromosome_is_not():
    scaffolds = build_relationship(["1"] * 450 + ["2"] * 450 + [f"scaffold{k}" for k in range(100)])
    keys = [scaffolds.get_loco_key(chrom) for chrom in ("2", "scaffold7", "scaffold70", "X")]
    assert keys == ["2", "scaffold0", "scaffold50", ""]
    assert [scaffolds.select_markers(chrom).sum() for chrom in ("2", "scaffold7", "X")] == [550, 950, 1000]
    assert build_relationship(["1"] * 100).select_markers("1").all()
