"""A store of any format must open, whole, in every later release. Never write `format_N/` again."""

from pathlib import Path

import numpy as np
import pytest

from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.store import FORMAT_VERSION, OLDEST_FORMAT
from svspark.options.inputs import ReadOptions

CALLS = [[0, 1, 2, np.nan, 1], [2, 2, 0, 1, 0]]
DOSAGES = [[0.2, 1, 1.6, 2, np.nan]]
VARIANTS = [("1", 10, "rs1", "A", "G"), ("X", 5_000_000, ".", "AT", "A"), ("scaffold_7", 3, "d", "C", "T")]


@pytest.mark.parametrize("version", range(OLDEST_FORMAT, FORMAT_VERSION + 1))
def test_every_format_opens_whole(version):
    source = open_genotypes([str(Path(__file__).with_name(f"format_{version}"))], ReadOptions())
    blocks = [block for chunk in source.chunks(Selection(keeps_excluded=True)) for block in chunk.read()]
    assert [tuple(row.values()) for block in blocks for row in block.variants.to_pylist()] == VARIANTS
    assert np.array_equal(
        np.vstack([block.genotypes.values() for block in blocks]), CALLS + DOSAGES, equal_nan=True
    )
    filters = [text for block in blocks for text in block.get_filters().to_pylist()]
    assert filters == [None, "LowQual" if version >= 3 else None, None]
    samples = source.samples
    assert (list(samples.iid), list(samples.fid), list(samples.sex)) == (
        ["007", "7", "a", "b", "c"],
        list("ffggh"),
        [1, 2, 0, 1, 2],
    )
    assert len(source.chunks(Selection(chroms=["X"]))) == 1
