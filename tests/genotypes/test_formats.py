"""What holds for every format."""

import pickle
import sys

import numpy as np
import pytest

from svspark.errors import InputError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.matrices import Calls
from svspark.genotypes.selection import Selection
from svspark.options.inputs import ReadOptions
from tests.genotypes.cohorts import WRITERS, as_bed, as_vcf, assert_same, import_store, read, simulate


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("n_samples", [1, 32, 37])
def test_one_cohort_gives_one_matrix(form, n_samples, tmp_path):
    cohort = simulate(n_samples)
    assert_same(read(WRITERS[form](cohort, tmp_path / "c")), cohort)


@pytest.mark.parametrize("form", ["pgen", "bgen-unindexed", "vcf", "array", "wide", "store"])
def test_dosages_mixed_with_calls(form, tmp_path):
    cohort = simulate()
    cohort.values[5:11] = np.abs(cohort.values[5:11] - np.random.default_rng(1).random((6, 37)))
    # Half a step of pgen's 1/16384, and half a step of ours.
    assert_same(read(WRITERS[form](cohort, tmp_path / "c")), cohort, atol=0.5 / 16384 + 0.5 / 32640)


@pytest.mark.parametrize("form", WRITERS)
def test_chunks_are_small_repeatable_and_independent(form, tmp_path):
    cohort = simulate(300)
    paths = [str(WRITERS[form](cohort, tmp_path / "c"))]
    chunks = open_genotypes(paths, ReadOptions()).chunks(Selection())
    assert chunks == open_genotypes(paths, ReadOptions()).chunks(Selection())
    assert max(len(pickle.dumps(chunk)) for chunk in chunks) < 1500
    backwards = [list(pickle.loads(pickle.dumps(chunk)).read()) for chunk in reversed(chunks)]
    blocks = [block for chunk in reversed(backwards) for block in chunk]
    assert all(isinstance(block.genotypes, Calls) and len(block) <= 4 for block in blocks)
    assert [name for b in blocks for name in b.variants["id"].to_pylist()] == [v[2] for v in cohort.variants]
    # Kernels count whole words, so the padding must be zero.
    assert all((Calls.pack(b.genotypes.codes()).data == b.genotypes.data).all() for b in blocks)


@pytest.mark.parametrize("form", WRITERS)
def test_subsets(form, tmp_path):
    cohort = simulate()
    path = WRITERS[form](cohort, tmp_path / "c")
    (tmp_path / "in").write_text("rs3\nrs12\nrs13\nrs29\nabsent\n")
    (tmp_path / "out").write_text("rs13\n")
    assert_same(read(path, chrom=("chr2",)), cohort.take(slice(10, 20)))
    assert_same(read(path, region=("1:40000-80000", "3:600000")), cohort.take([1, 2, 3, 29]))
    assert_same(read(path, extract=tmp_path / "in", exclude=tmp_path / "out"), cohort.take([3, 12, 29]))
    assert_same(read(path, selection=Selection(ids=["rs7"])), cohort.take([7]))
    assert read(path, chrom=("9",)).variants == []


@pytest.mark.parametrize("form", ["bed", "pgen", "bgen", "bgen-unindexed", "bcf", "store"])
def test_a_region_plans_only_its_chunks(form, tmp_path):
    source = open_genotypes([str(WRITERS[form](simulate(), tmp_path / "c"))], ReadOptions())
    assert len(source.chunks(Selection(regions=[("2", 260_000, 260_001)]))) == 1


@pytest.mark.parametrize("form", [form for form in WRITERS if form != "store"])
@pytest.mark.parametrize("fraction", [0.02, 0.55, 0.985])
def test_a_truncated_file_is_refused(form, fraction, tmp_path):
    path = WRITERS[form](simulate(), tmp_path / "c")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read(path)


@pytest.mark.parametrize("form", ["bed", "pgen", "bgen", "vcf", "array", "store"])
def test_a_file_per_chromosome_is_aligned_by_id(form, tmp_path):
    cohort = simulate()
    rng = np.random.default_rng(2)
    if form != "bed":
        cohort.values[12] /= 2
    for number, start in ((1, 0), (2, 10), (10, 20)):
        order = slice(None) if number == 1 else rng.permutation(37)
        path = WRITERS[form](cohort.take(slice(start, start + 10), order), tmp_path / f"chr{number}")
    patterns = (
        [tmp_path / "chr?", tmp_path / "chr10"] if form == "store" else [tmp_path / f"chr*{path.suffix}"]
    )
    assert_same(read(*patterns), cohort, atol=0.5 / 255 + 1e-9 if form == "bgen" else 0)


@pytest.mark.parametrize("form", ["bed", "pgen", "bgen", "vcf", "array"])
def test_a_duplicate_sample_is_named(form, tmp_path):
    cohort = simulate()
    cohort.iid[5] = "s4"
    with pytest.raises(InputError, match=r"more than once: '(0 )?s4'"):
        read(WRITERS[form](cohort, tmp_path / "c"))


@pytest.mark.parametrize("form", WRITERS)
def test_an_open_source_travels_to_the_workers_that_find_loci(form, tmp_path):
    cohort = simulate()
    source = open_genotypes([str(WRITERS[form](cohort, tmp_path / "c"))], ReadOptions())
    source.chunks(Selection())
    copy = pickle.loads(pickle.dumps(source))
    blocks = [block for chunk in copy.chunks(Selection()) for block in chunk.read()]
    assert [tuple(row.values()) for block in blocks for row in block.variants.to_pylist()] == cohort.variants
    assert list(copy.samples.iid) == cohort.iid


@pytest.mark.parametrize("form", ["bed", "bgen", "bgen-unindexed", "array", "store"])
def test_object_storage(form, bucket):
    cohort = simulate()
    name = WRITERS[form](cohort, bucket / "c").name
    assert_same(read(f"s3://bucket/{name}"), cohort)
    import_store(f"s3://bucket/[c]{name[1:]}", "s3://bucket/imported")
    assert_same(read("s3://bucket/imported"), cohort)


@pytest.mark.parametrize("form", ["pgen", "vcf"])
def test_formats_that_need_a_disk_say_so(form, bucket):
    with pytest.raises(InputError, match="local or mounted disk"):
        read(f"s3://bucket/{WRITERS[form](simulate(), bucket / 'c').name}")


@pytest.mark.parametrize(("form", "package"), [("pgen", "pgenlib"), ("bgen", "deflate"), ("vcf", "cyvcf2")])
def test_a_missing_extra_gets_its_install_line(form, package, tmp_path, monkeypatch):
    path = WRITERS[form](simulate(), tmp_path / "c")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"pip install {package}"):
        read(path)


def test_a_rewritten_file_is_not_served_from_the_cache(tmp_path):
    for cohort in (simulate(5), simulate(6, seed=1)):
        assert_same(read(WRITERS["pgen"](cohort, tmp_path / "c")), cohort)


def test_prefixes_and_shell_expansions(tmp_path):
    cohort = simulate()
    as_bed(cohort, tmp_path / "c")
    for paths in ([tmp_path / "c"], sorted(tmp_path.glob("c.*")), [tmp_path / "c", tmp_path / "c.bed"]):
        assert_same(read(*paths), cohort)
    as_vcf(cohort, tmp_path / "c")
    with pytest.raises(InputError, match="same data in two formats"):
        read(tmp_path / "c.*")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "does not exist"),
        ("*.pgen", "No file matches"),
        ("c.gen", "none of the endings"),
        ("c.bim", "holds no genotypes"),
        ("c.bed", r"c\.fam does not exist"),
    ],
)
def test_paths_that_are_no_genotypes(name, cause, tmp_path):
    as_bed(simulate(), tmp_path / "c")
    (tmp_path / "c.fam").rename(tmp_path / "c.gen")
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)


@pytest.mark.parametrize("form", WRITERS)
def test_variants_are_named_by_position_or_by_any_id(form, tmp_path):
    cohort = simulate()
    cohort.variants[4] = ("1", 100_000, "a;b", "A", "G")
    selection = Selection(ids=["chr1:40000:a:g", "1:60000:A:T", "b"])
    assert_same(read(WRITERS[form](cohort, tmp_path / "c"), selection=selection), cohort.take([1, 4]))
