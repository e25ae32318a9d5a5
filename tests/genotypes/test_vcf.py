import errno
import gzip

import bgen
import numpy as np
import pytest

from svspark.errors import InputError, RunError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.options.inputs import ReadOptions
from tests.genotypes.cohorts import as_vcf, assert_same, bgzip, read, run, simulate, vcf_text

NAN = np.nan


@pytest.fixture
def vcf(tmp_path):
    def write(*records, name="c.vcf"):
        (tmp_path / name).write_text(vcf_text(list("abc"), records))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("record", "rows"),
    [
        ("1 5 . A C,T GT 1/2 2|2 0/1", [[1, 0, 1], [1, 2, 0]]),
        ("1 5 . A C GT ./1 . 1/.", [[NAN, NAN, NAN]]),
        ("1 5 . A . GT 0/0 ./. 0/0", [[0, NAN, 0]]),
        ("chrY 5 . A C GT 1 0 .", [[2, 0, NAN]]),
        ("1 5 . A C GT:DS 0/0:0.25 0/1 .:1.5", [[0.25, 1, 1.5]]),
        ("1 5 . A C,T DS 0.5,1.5 . 0,2", [[0.5, NAN, 0], [1.5, NAN, 2]]),
        ("1 5 . A C,T GT:DS 1/2:2 0/0:0 0/2:1", [[1, 0, 0], [1, 0, 1]]),
        ("X 5000000 . A C GT:DS 1:0.75 0/1:0.75 0:0", [[1.5, 0.75, 0]]),
        ("1 5 . A C GP 0.25,0.25,0.5 0.25,0.75 0,0,0", [[1.25, 1.5, NAN]]),
        ("1 5 . A C GT:HDS 0|1:0.25,0.5 1:0.75 0|1:.", [[0.75, 1.5, 1]]),
        ("X 5000000 . A C DS:HDS 0.75:0.75 1:0.5,0.5 0:0", [[1.5, 1, 0]]),
        (
            "1 5 . A C GT:DS:HDS:GP 0/0:0.5:0,0:1,0,0 0/0:.:0.25,0:1,0,0 0/0:.:.:0.25,0.75,0",
            [[0.5, 0.25, 0.75]],
        ),
        ("1 5 . A C,T GT:HDS 0|1:0,1 2|2:0,0 0|0:0,0", [[1, 0, 0], [0, 2, 0]]),
        ("X 5000000 . A C GT:GP 1:0.25,0.75 ./.:0.33,0.33,0.33 0/1:0.1,0.1,0.1", [[1.5, NAN, 1]]),
        ("1 5 . A C GP 0,0,200 200,200,0 0,0,0", [[0.5, 2, NAN]]),
        ("1 5 . A C,T,G LGT:LAA 0/1:3 0/0:. 1|2:1,2", [[0, 0, 1], [0, 0, 1], [1, 0, 0]]),
        ("1 5 . A C,T LGT:LA 1/1:0,2 ./.:. 1:0,1", [[0, NAN, 2], [2, NAN, 0]]),
        ("1 5 . A C,T GT:LAA 0/2:2 0/0:. 1/1:1", [[0, 0, 2], [1, 0, 0]]),
        ("1 5 . A C,T LAA:LGP 2:0.25,0.75,0 .:1 1:.", [[0, 0, NAN], [0.75, 0, NAN]]),
        ("1 5 . A C GT:FT 0/1:PASS 0/1:q10;dp 1/1", [[1, NAN, 2]]),
        ("1 5 . A C GT:DS:FT 0/1:0.5:. 0/1:1.5:low 1/1:2:PASS", [[0.5, NAN, 2]]),
        ("X 5000000 . A C GT:DS .:0.75 0/1:1 .:1.5", [[0.75, 1, 1.5]]),
        ("Y 5000000 . A C GT:DS .:0.75 1:1 .:.", [[1.5, 2, NAN]]),
    ],
)
def test_records(record, rows, vcf):
    actual = read(vcf(record))
    np.testing.assert_array_equal(actual.values, rows)
    assert [variant[4] for variant in actual.variants] == record.split()[4].split(",")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("1 5 . A C GT 0/0/1 0/0 0/0", "ploidy 3"),
        ("1 5 . A C GT 0/2 0/0 0/0", "allele 2"),
        ("1 5 . A C DS 0 2.5 1", "1:5 holds 2.5"),
        ("X 5000000 . A C DS 0 1 1", "DS without GT"),
        ("1 5 . A C,T DS 0 1 1", "2 ALT alleles but 1 DS"),
        ("1 5 . A C GP 0,0.3,0 0,0,1 0,0,1", "not probabilities"),
        ("1 5 . A C,T LGT:LAA 0/2:1 0/0:. 0/0:.", "local allele that LAA"),
        ("1 5 . A C,T LGT 0/1 0/0 0/0", "no LAA"),
        ("1 5 . A C GT 0/0 0/0", "not valid VCF"),
    ],
)
def test_records_that_cannot_be_read(record, cause, vcf):
    with pytest.raises(InputError, match=cause):
        read(vcf(record))


def test_haploid_calls_on_x_tell_sex_to_the_whole_cohort(vcf):
    autosome = vcf("chr1 5 . A C GT 0/0 0/1 1/1", name="1.vcf")
    x = vcf("chrX 2750000 . A C GT 0/1 0/1 0/0", "chrX 5000000 . A C GT 1 0/1 .", name="x.vcf")
    actual = read(autosome, x)
    assert actual.sex == [1, 2, 0]
    assert [variant[0] for variant in actual.variants] == ["1", "XY", "X"]


def test_x_written_as_diploid_tells_nothing(vcf):
    assert read(vcf("X 5000000 . A C GT 1/1 0/1 0/0")).sex == [0, 0, 0]


def test_plain_gzip_is_streamed_and_refused_when_cut(tmp_path):
    cohort = simulate()
    path = tmp_path / "c.vcf.gz"
    data = gzip.compress(as_vcf(cohort, tmp_path / "text").read_bytes())
    path.write_bytes(data)
    assert_same(read(path), cohort)
    path.write_bytes(data[:-100])
    with pytest.raises(InputError, match="truncated"):
        read(path)


def write_indexed_vcf(cohort, directory, kind="--tbi"):
    path = directory / "c.vcf.gz"
    path.write_bytes(bgzip(as_vcf(cohort, directory / "text").read_bytes(), 30_000))
    run("bcftools", "index", "--force", kind, path)
    return path


@pytest.fixture(scope="module")
def dense():
    """Enough bytes in each 16 kb for htslib to keep its smallest bins, with deletions across their edges."""
    cohort = simulate(2000, 600)
    positions = np.sort(np.random.default_rng(3).integers(0, 70, 600)) * 1024 + np.tile([0, 1], 300)
    cohort.variants = [
        ("1", int(pos), f"v{i}", "A" * (1 + i % 5), "G") for i, pos in enumerate(np.sort(positions))
    ]
    return cohort


@pytest.mark.parametrize("kind", ["--tbi", "--csi"])
def test_windows_give_each_record_once(kind, dense, tmp_path):
    path = write_indexed_vcf(dense, tmp_path, kind)
    assert len(open_genotypes([str(path)], ReadOptions()).chunks(Selection())) > 2
    assert_same(read(path), dense)


def test_sparse_records_in_wide_bins_are_still_cut(tmp_path):
    cohort = simulate(500, 900)
    cohort.variants = [("1", 50_000 * i, f"v{i}", "A" * (1 + i % 3), "G") for i in range(900)]
    path = write_indexed_vcf(cohort, tmp_path)
    assert len(open_genotypes([str(path)], ReadOptions()).chunks(Selection())) > 2
    assert_same(read(path), cohort)


def test_a_damaged_block_is_refused(dense, tmp_path):
    path = write_indexed_vcf(dense, tmp_path)
    data = bytearray(path.read_bytes())
    offset = len(data) * 9 // 10
    data[offset : offset + 30] = bytes(30)
    path.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        read(path)


def test_a_stale_index_is_passed_over(tmp_path):
    cohort = simulate()
    path = write_indexed_vcf(cohort.take(slice(9)), tmp_path)
    path.write_bytes(bgzip(as_vcf(cohort, tmp_path / "text").read_bytes(), 30_000))
    assert_same(read(path), cohort)


def test_contigs_with_colons(tmp_path):
    cohort = simulate(n_variants=2)
    cohort.variants = [("HLA-A*01:01", 5, "a", "A", "G"), ("HLA-A*01:01:1-5", 6, "b", "A", "G")]
    assert_same(read(write_indexed_vcf(cohort, tmp_path)), cohort)


def test_gp_is_not_phred_scaled_from_version_4_3(vcf):
    path = vcf("1 5 . A C GP 0,30,99 0,3,9 0,3,9")
    path.write_text(path.read_text().replace("v4.2", "v4.3"))
    with pytest.raises(InputError, match="not probabilities"):
        read(path)


def test_a_bare_dot_on_x_has_the_samples_own_ploidy(vcf):
    actual = read(vcf("X 5000000 . A C GT 1 0/1 .", "X 5000001 . A C GT:DS .:0.75 .:0.75 .:0.75"))
    assert actual.sex == [1, 2, 0]
    np.testing.assert_array_equal(actual.values[1], [1.5, 0.75, NAN])


def test_a_gvcfs_other_allele_has_no_row(vcf):
    actual = read(vcf("1 5 . A <NON_REF> GT 0/0 0/0 0/0", "1 6 . A <*>,C GT 0/2 0/1 2/2"))
    assert (actual.variants, actual.values.tolist()) == ([("1", 6, ".", "A", "C")], [[1, 0, 2]])


@pytest.mark.parametrize("form", ["vcf", "pgen", "bgen"])
def test_one_alt_of_several_is_selected_by_position(form, vcf, tmp_path):
    path = vcf("1 5 v A C,T GT 1/2 2/2 0/1")
    if form == "pgen":
        run("plink2", "--vcf", path, "--make-pgen", "--out", tmp_path / "c")
    if form == "bgen":
        with bgen.BgenWriter(str(tmp_path / "c.bgen"), 3, list("abc")) as writer:
            writer.add_variant("v", "v", "1", 5, list("ACT"), np.eye(6)[[4, 5, 1]])
    actual = read(path.with_suffix(f".{form}"), selection=Selection(ids=["1:5:A:T"]))
    assert (actual.variants, actual.values.tolist()) == ([("1", 5, "v", "A", "T")], [[1, 2, 0]])


def test_a_forbidden_file_is_not_called_invalid(vcf, monkeypatch):
    def forbidden(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("cyvcf2.VCF", forbidden)
    with pytest.raises((InputError, RunError), match="Permission denied") as caught:
        read(vcf("1 5 . A C GT 0/0 0/1 1/1"))
    assert "not valid" not in str(caught.value)
