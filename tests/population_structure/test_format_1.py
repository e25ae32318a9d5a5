"""Folders in the first formats of `structure` and `polygenic`, which every later release must open."""

from pathlib import Path

import numpy as np
import pytest

from svspark.genotypes.source import Samples
from svspark.io.storage import Location
from svspark.polygenic_model.storage import read_scores
from svspark.population_structure.storage import Structure

FOLDER = Location.from_path(Path(__file__).parent / "format_1")


def test_a_structure_opens_whole():
    structure = Structure.read(FOLDER / "structure")
    assert structure.basis == {"n_markers": 900, "kinship_from": "markers", "least_kinship": 0.08}
    assert structure.pair_table().to_numpy().tolist() == [["F", "a", "F", "c", 0.25, "first"]]
    assert structure.components.scores.tolist() == [[1, 0, -1], [0.5, -1, 0.5]]
    assert structure.components.strengths == (0.02, 0)
    assert structure.samples["call_rate"].tolist() == [1, 0.75, 0.5]


def test_a_polygenic_model_opens_whole():
    scores, fit = read_scores(FOLDER / "polygenic", "LDL", Samples.from_ids(["c", "x", "a"]))
    assert fit == {"n_variants": 2, "unit": "SD", "r2": pytest.approx(0.2), "gain": 1.25, "used": True}
    np.testing.assert_array_equal([scores["1"], scores["2"]], [[2, np.nan, 0], [-2, np.nan, 0.5]])
