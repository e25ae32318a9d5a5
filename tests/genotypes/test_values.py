"""Matrices that users bring: in memory, and as Parquet."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from svspark.errors import InputError
from svspark.genotypes import source
from svspark.genotypes.matrices import DOSAGE_UNIT, Calls, Dosages, stack
from svspark.genotypes.values import from_values, merge_blocks
from tests.genotypes.cohorts import (
    as_array_matrix,
    as_wide_matrix,
    assert_same,
    get_variant_columns,
    read,
    simulate,
)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.float16,
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda values: np.ma.masked_equal(np.nan_to_num(values, nan=-1).astype(int), -1),
    ],
)
def test_whole_numbers_become_calls(convert):
    values = simulate(5001, 60).values
    genotypes = from_values(convert(values))
    assert isinstance(genotypes, Calls)
    np.testing.assert_array_equal(genotypes.values(), values)


def test_one_fraction_makes_dosages():
    values = simulate(5001, 60).values
    values[41, 7] = 1.0001
    genotypes = from_values(values)
    assert isinstance(genotypes, Dosages)
    np.testing.assert_allclose(genotypes.values(), values, atol=0.5 / DOSAGE_UNIT, rtol=0)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[0, 1], [3, 0]], "Row 1 of the genotypes holds 3"),
        ([[-1, 0]], "holds -1"),
        ([[2.000001]], "2.000001"),
        ([[np.inf]], "holds inf"),
        ([0, 1], "shape"),
        ([["0/1"]], "not a matrix of numbers"),
    ],
)
def test_other_values_are_refused_not_clipped(matrix, cause):
    with pytest.raises(InputError, match=cause):
        from_values(matrix)


@pytest.mark.parametrize("write", [as_array_matrix, as_wide_matrix])
def test_copy_numbers_in_parquet_are_refused(write, tmp_path):
    cohort = simulate()
    cohort.values[8, 2] = 4
    with pytest.raises(InputError, match="1:180000 holds 4 for sample number 3"):
        read(write(cohort, tmp_path / "c"))


def test_a_partitioned_folder_of_small_integers(tmp_path):
    cohort = simulate()
    calls = pa.array(
        [[None if np.isnan(v) else int(v) for v in row] for row in cohort.values], pa.list_(pa.int8())
    )
    columns = {name.upper(): column for name, column in get_variant_columns(cohort).items()}
    pq.write_to_dataset(pa.table(columns | {"gt": calls}), tmp_path / "c", partition_cols=["CHROM"])
    (tmp_path / "c/_SUCCESS").touch()
    (tmp_path / "c.psam").write_text("#IID\n" + "\n".join(cohort.iid))
    assert_same(read(tmp_path / "c"), cohort)


@pytest.mark.parametrize(("ids", "cause"), [(None, r"c\.samples"), ("a\nb", "37 values, but 2 samples")])
def test_an_array_needs_its_sample_list(ids, cause, tmp_path):
    path = as_array_matrix(simulate(), tmp_path / "c")
    path.with_suffix(".samples").write_text(ids) if ids else path.with_suffix(".samples").unlink()
    with pytest.raises(InputError, match=cause):
        read(path)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": ["s1"], "rs1": [0]}, "a row for each variant"),
        ({"chr": [1], "pos": [1], "s": ["0/1"]}, "'s' has the type"),
    ],
)
def test_other_tables_are_refused(columns, cause, tmp_path):
    pq.write_table(pa.table(columns), tmp_path / "c.parquet")
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "c.parquet")


def draw_mixed_values(rng, variants, samples):
    """Rows of hard calls, of a few dosages and of dosages alone, with gaps."""
    values = rng.integers(0, 3, (variants, samples)).astype(float)
    fractions = rng.random(values.shape) < rng.choice([0, 0.1, 1], (variants, 1))
    values[fractions] = rng.integers(0, 511, fractions.sum()) / 255
    return np.where(rng.random(values.shape) < 0.05, np.nan, values)


@pytest.mark.parametrize("seed", range(6))
def test_dosages_can_be_picked_and_stacked(seed):
    rng = np.random.default_rng(seed)
    values = draw_mixed_values(rng, 20, rng.integers(1, 200))
    genotypes = from_values(values)
    assert list(genotypes.fractional) == list((values % 1 > 0).any(1))
    selectors = [slice(3, 9), slice(0, 0), rng.random(20) < 0.5, rng.integers(0, 20, 30), np.array([4, 4])]
    stacked = stack([genotypes.take(selector) for selector in selectors])
    np.testing.assert_allclose(
        stacked.values(), np.vstack([values[selector] for selector in selectors]), atol=1e-12
    )


def test_small_blocks_are_joined_up_to_a_chunk(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(source, "CHUNK_VARIANTS", 60)
    values = draw_mixed_values(np.random.default_rng(0), 60, 100)
    variants = source.build_variant_table(["1"] * 60, range(60), *[["."] * 60] * 3)
    spans = [slice(start, start + 3) for start in range(0, 60, 3)]
    blocks = list(
        merge_blocks(source.VariantBlock(variants[span], from_values(values[span])) for span in spans)
    )
    assert all(2000 < block.genotypes.nbytes <= 3000 for block in blocks[:-1]) and len(blocks) > 1
    assert [pos for block in blocks for pos in block.variants["pos"].to_pylist()] == list(range(60))
    np.testing.assert_allclose(np.vstack([block.genotypes.values() for block in blocks]), values, atol=1e-12)
