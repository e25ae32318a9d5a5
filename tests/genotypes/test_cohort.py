"""Several files as one cohort: their samples, their variants and the numbering of their chromosomes."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from svspark.errors import InputError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.formats.vcf import VcfChunk
from svspark.genotypes.selection import Selection
from svspark.genotypes.store import finalize_store, write_part
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions
from tests.genotypes.cohorts import WRITERS, as_bed, as_bgen, as_vcf, assert_same, read, simulate


def on(chroms, n_samples=37):
    cohort = simulate(n_samples, len(chroms))
    return replace(cohort, variants=[(chrom, 5_000_000, f"v{chrom}", "A", "G") for chrom in chroms])


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_variant_in_two_files_is_refused(form, order, tmp_path):
    cohort = simulate()
    write = WRITERS[form]
    paths = [write(cohort, tmp_path / "all"), write(cohort.take([17]), tmp_path / "part")][::order]
    with pytest.raises(InputError, match=f"(?=.*{paths[0]})(?=.*{paths[1]}).* variant 2:360000:A:G"):
        read(*paths)
    (tmp_path / "shared").write_text("2:360000:A:G")
    assert len(read(*paths, exclude=tmp_path / "shared").variants) == 29


def test_a_snp_is_the_same_with_its_alleles_swapped_and_an_indel_is_not(tmp_path):
    def files(ref, alt):
        return [
            write(replace(simulate(5, 1), variants=[("1", 5, ".", *alleles)]), tmp_path / (name + alt))
            for write, name, alleles in ((as_bed, "a", (ref, alt)), (as_vcf, "b", (alt, ref)))
        ]

    assert len(read(*files("A", "AT")).variants) == 2
    with pytest.raises(InputError, match="tested twice"):
        read(*files("A", "G"))


@pytest.mark.parametrize("form", WRITERS)
def test_files_may_interleave(form, tmp_path):
    paths = [WRITERS[form](simulate().take(slice(k, None, 2)), tmp_path / f"c{k}") for k in (0, 1)]
    assert sorted(read(*paths).variants) == sorted(simulate().variants)


def test_files_of_separate_chromosomes_are_not_compared(tmp_path, monkeypatch):
    paths = [WRITERS["bcf"](simulate().take(slice(k, k + 10)), tmp_path / f"c{k}") for k in (0, 10, 20)]
    monkeypatch.delattr(VcfChunk, "sites")
    assert len(open_genotypes(list(map(str, paths)), ReadOptions()).files) == 3


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("last", ["29", "X"])
def test_23_to_26_are_autosomes_in_other_species(form, last, tmp_path):
    cohort = on(["22", "23", "24", "25", "26", last])
    path = WRITERS[form](cohort, tmp_path / "c")
    assert_same(read(path), cohort)
    assert_same(read(path, chrom=("chr23-24",)), cohort.take([1, 2]))
    assert_same(read(path, region=("25:1-",)), cohort.take([3]))
    assert_same(read(path, selection=Selection(ids=["23:5000000:A:G"])), cohort.take([1]))


def test_the_numbering_holds_across_files_and_in_a_store_of_one_chromosome(tmp_path):
    cohort = on(["23", "38"])
    paths = [as_bed(cohort.take([0]), tmp_path / "a"), as_vcf(cohort.take([1]), tmp_path / "b")]
    assert_same(read(*paths), cohort)
    assert read(paths[0], chrom=("23",)).variants[0][0] == "X"
    source = open_genotypes(list(map(str, paths)), ReadOptions())
    store = Location.from_path(tmp_path / "store")
    chunk = source.chunks(Selection(chroms=["23"]))[0]
    finalize_store(store, source.samples, [write_part(store, 0, chunk.read())])
    assert_same(read(store, region=("23:5000000",)), cohort.take([0]))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("extra", [0, 1])
def test_people_absent_from_a_file_have_missing_calls(order, extra, tmp_path, caplog):
    cohort = on(["1", "X"], 40)
    cohort.values[1] *= 0.2
    paths = [
        as_bed(cohort.take([0], slice(40 - extra)), tmp_path / "a"),
        as_bgen(cohort.take([1], slice(None, 2, -1)), tmp_path / "x"),
    ]
    cohort.values[1, :3] = cohort.values[0, 40 - extra :] = np.nan
    with caplog.at_level(logging.INFO, "svspark"):
        assert_same(read(*paths[::order]).take(slice(None, None, order)), cohort, atol=1e-9)
    assert "x.bgen lacks 3 of the 40 samples" in caplog.text and "--min-call-rate" not in caplog.text


@pytest.mark.parametrize(("chrom", "warns"), [("Y", False), ("X", True)])
def test_a_sex_chromosome_may_hold_the_males_alone(chrom, warns, tmp_path, caplog):
    cohort = replace(on(["1", chrom], 40), sex=[1, 2] * 20)
    paths = (
        as_vcf(cohort.take([1], slice(0, 40, 2)), tmp_path / "b"),
        as_bed(cohort.take([0]), tmp_path / "a"),
    )
    assert np.isnan(read(*paths).values[0, 1::2]).all()
    assert ("--min-call-rate" in caplog.text) == warns


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("chrom", "samples"), [("2", slice(20)), ("X", slice(25, None))])
def test_files_that_share_few_samples_are_refused(order, chrom, samples, tmp_path):
    cohort = on(["1", chrom], 40)
    paths = [
        as_bed(cohort.take([0], slice(30)), tmp_path / "a"),
        as_vcf(cohort.take([1], samples), tmp_path / "b"),
    ]
    with pytest.raises(InputError, match="lacks 10 of the samples"):
        read(*paths[::order])


@pytest.mark.parametrize("order", [1, -1])
def test_a_disputed_sex_is_unknown(order, tmp_path):
    paths = [
        as_bed(replace(on([c], 3), sex=sex), tmp_path / c) for c, sex in (("1", [1, 1, 0]), ("2", [1, 2, 2]))
    ]
    assert read(*paths[::order]).sex == [1, 0, 2]
