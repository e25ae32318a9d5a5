import json

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.genotypes import source
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.store import finalize_store, write_part
from svspark.genotypes.values import from_values
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions
from tests.genotypes.cohorts import as_store, assert_same, read, simulate

PART = "variants/part-000001.parquet"


def make_block(cohort):
    return VariantBlock(build_variant_table(*zip(*cohort.variants)), from_values(cohort.values))


def test_blocks_of_any_size_and_kind_round_trip(tmp_path):
    cohort = simulate()
    store = Location.from_path(tmp_path)
    cohort.values[12] /= 2
    blocks = [make_block(cohort.take(slice(*span))) for span in ((0, 1), (1, 2), (2, 12), (12, 13), (13, 30))]
    samples = Samples.from_ids(cohort.iid, ["007"] * 37, [1, 2, 0] * 12 + [1])
    parts = [write_part(store, 0, blocks), write_part(store, 1, [])]
    finalize_store(store, samples, json.loads(json.dumps(parts)))
    assert_same(read(tmp_path), cohort)
    stored = open_genotypes([str(tmp_path)], ReadOptions()).samples
    assert (stored.fid.tolist(), stored.sex.tolist()) == (samples.fid.tolist(), samples.sex.tolist())
    assert pd.read_parquet(tmp_path / "variants")["id"].tolist() == [v[2] for v in cohort.variants]


def test_a_part_is_the_same_when_written_again(tmp_path):
    first, second = (tmp_path / name for name in "ab")
    facts = [
        write_part(Location.from_path(store), 1, [make_block(simulate())])
        for store in (first, second, second)
    ]
    assert facts[0] == facts[2]
    assert (first / PART).read_bytes() == (second / PART).read_bytes()


def test_a_failed_part_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_VARIANTS", 30)

    def blocks():
        yield from [make_block(simulate())] * 2
        raise InputError("cut short")

    with pytest.raises(InputError, match="cut short"):
        write_part(Location.from_path(tmp_path), 1, blocks())
    assert list((tmp_path / "variants").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        ("manifest.json", None, "incomplete store"),
        ("manifest.json", lambda data: data.replace(b'version": ', b'version": 9'), "Upgrade svspark"),
        ("manifest.json", lambda data: data[:50], "manifest.json cannot be read"),
        ("samples.parquet", None, "samples.parquet does not exist"),
        (PART, None, f"{PART} does not exist"),
        (PART, lambda data: data[:-20], f"{PART} cannot be read"),
    ],
)
def test_a_damaged_store_is_refused(name, edit, cause, tmp_path):
    file = as_store(simulate(), tmp_path / "store") / name
    file.write_bytes(edit(file.read_bytes())) if edit else file.unlink()
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "store")


def test_one_flipped_bit_among_the_genotypes_is_noticed(tmp_path):
    file = as_store(simulate(20_000, 8), tmp_path / "store") / "variants/part-000000.parquet"
    original = file.read_bytes()
    for offset in np.random.default_rng(0).integers(1000, 10_000, 3):
        data = bytearray(original)
        data[offset] ^= 1
        file.write_bytes(data)
        with pytest.raises(InputError, match=r"part-000000\.parquet.*checksum"):
            read(tmp_path / "store")


@pytest.mark.parametrize("name", ["samples.parquet", PART, "manifest.json"])
def test_another_stores_file_is_refused(name, tmp_path):
    ours = as_store(simulate(), tmp_path / "ours")
    theirs = as_store(simulate().take(samples=slice(None, None, -1)), tmp_path / "theirs")
    (theirs / name).replace(ours / name)
    with pytest.raises(InputError, match="another store's"):
        read(ours)
