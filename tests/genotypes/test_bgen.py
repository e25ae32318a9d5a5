import bgen
import numpy as np
import pytest

from svspark.errors import InputError
from svspark.genotypes.matrices import DOSAGE_UNIT
from tests.genotypes.cohorts import as_bed, as_bgen, assert_same, read, run, simulate

HALF_STEP = 0.5 / DOSAGE_UNIT + 1e-6  # the package decodes to float32


def write(path, chrom, alleles, ploidy, phased=False, bits=16, compression="zlib"):
    """One variant of random probabilities; the last sample is missing."""
    rng = np.random.default_rng(bits)
    k = len(alleles)
    rows = [
        rng.dirichlet(np.ones(k), copies).ravel()
        if phased
        else rng.dirichlet(np.ones(len(genotypes(k, copies))))
        for copies in ploidy
    ]
    probabilities = np.full((len(rows), max(map(len, rows))), np.nan)
    for padded, row in zip(probabilities[:-1], rows):
        padded[: len(row)] = row
    with bgen.BgenWriter(str(path), len(rows), [f"s{i}" for i in range(len(rows))], compression) as writer:
        writer.add_variant(
            "v", "rs", chrom, 5_000_000, alleles, probabilities, np.uint8(ploidy), phased, bits
        )
    return path


def genotypes(k, ploidy):
    return (
        [(a,) * ploidy for a in range(k)] if ploidy != 2 else [(a, b) for b in range(k) for a in range(b + 1)]
    )


@pytest.mark.parametrize(
    ("bits", "compression"), [(1, None), (8, "zlib"), (11, "zstd"), (16, "zlib"), (32, None)]
)
@pytest.mark.parametrize("phased", [False, True])
@pytest.mark.parametrize("alleles", ["AG", "AGT"])
@pytest.mark.parametrize("ploidy", [[2] * 7, [1, 2, 2, 1, 1, 2, 1], [1] * 7])
def test_dosages_equal_sums_over_the_packages_probabilities(
    bits, compression, phased, alleles, ploidy, tmp_path
):
    path = write(tmp_path / "c.bgen", "1", list(alleles), ploidy, phased, bits, compression)
    k = len(alleles)
    with bgen.BgenReader(str(path)) as reader:
        probabilities = next(reader).probabilities
    expected = np.zeros((k, len(ploidy)))
    for sample, copies in enumerate(ploidy):
        outcomes = [(allele,) for allele in range(k)] * copies if phased else genotypes(k, copies)
        for outcome, probability in zip(outcomes, probabilities[sample]):
            for allele in outcome:
                expected[allele, sample] += probability * 2 / copies
    expected[:, -1] = np.nan
    np.testing.assert_allclose(read(path).values, expected[1:], atol=HALF_STEP, rtol=0)
    flipped = read(path, ref_last=True)
    np.testing.assert_allclose(flipped.values, expected[:-1], atol=HALF_STEP, rtol=0)
    assert [variant[3:] for variant in flipped.variants] == [(alleles[-1], alt) for alt in alleles[:-1]]


def test_ploidy_on_x_tells_sex(tmp_path):
    assert read(write(tmp_path / "c.bgen", "X", ["A", "G"], [1, 2, 1, 2])).sex == [1, 2, 1, 0]


def test_polyploids_are_refused(tmp_path):
    with bgen.BgenWriter(str(tmp_path / "c.bgen"), 1, ["a"]) as writer:
        writer.add_variant("v", "rs", "1", 1, ["A", "G"], np.array([[1.0, 0, 0, 0]]), ploidy=3)
    with pytest.raises(InputError, match="ploidy 3"):
        read(tmp_path / "c.bgen")


def write_sample_file(path, ids):
    path.write_text("ID_1 ID_2 missing sex\n0 0 0 D\n" + "".join(f"{name} {name} 0 2\n" for name in ids))


@pytest.mark.parametrize("name", ["c.sample", "c_s3.sample"])
def test_a_sample_file_names_the_samples(name, tmp_path):
    path = as_bgen(simulate(3), tmp_path / "c")
    write_sample_file(tmp_path / name, ["007", "7", "-1"])
    assert (read(path).iid, read(path).sex) == (["007", "7", "-1"], [2, 2, 2])


@pytest.mark.parametrize(
    ("ids", "cause"), [(["a", "b"], "lists 2 samples"), (["s0", "s2", "s1"], "another order")]
)
def test_another_files_sample_list_is_refused(ids, cause, tmp_path):
    write_sample_file(tmp_path / "c.sample", ids)
    with pytest.raises(InputError, match=cause):
        read(as_bgen(simulate(3), tmp_path / "c"))


def test_a_stale_index_is_passed_over(tmp_path):
    cohort = simulate()
    path = as_bgen(cohort, tmp_path / "c")
    as_bgen(cohort.take(slice(9)), tmp_path / "old").with_suffix(".bgen.bgi").replace(f"{path}.bgi")
    assert_same(read(path), cohort)


def test_ref_last_is_not_ignored_for_other_formats(tmp_path):
    with pytest.raises(InputError, match="BGEN files only"):
        read(as_bed(simulate(), tmp_path / "c"), ref_last=True)


def test_sample_names_one_file_for_all_or_one_for_each(tmp_path):
    paths = [as_bgen(simulate(3).take(slice(k, k + 10)), tmp_path / f"c{k}") for k in (0, 10)]
    one = str(tmp_path / "one.txt")
    other = str(tmp_path / "other.txt")
    write_sample_file(tmp_path / "one.txt", "abc")
    write_sample_file(tmp_path / "other.txt", "cba")
    assert read(*paths, sample=(one,)).iid == list("abc")
    actual = read(*paths, sample=(one, other))
    np.testing.assert_array_equal(actual.values[10:], simulate(3).values[10:20, ::-1])
    with pytest.raises(InputError, match="names 3 files"):
        read(*paths, sample=(one, other, one))
    with pytest.raises(InputError, match="BGEN files only"):
        read(as_bed(simulate(3), tmp_path / "b"), sample=(one,))


def test_a_sample_file_as_r_writes_it(tmp_path):
    path = as_bgen(simulate(2), tmp_path / "c")
    (tmp_path / "c.sample").write_text('"ID_1" "ID_2" "sex"\n"0" "0" "D"\n"f" "a" "1"\n"f" "b" "2"\n')
    assert (read(path).iid, read(path).sex) == (["a", "b"], [1, 2])


def test_the_advice_for_an_old_bgen_keeps_the_alleles(tmp_path):
    cohort = simulate()
    old = tmp_path / "old"
    as_bed(cohort, tmp_path / "c")
    run("plink2", "--bfile", tmp_path / "c", "--export", "bgen-1.1", "ref-first", "--out", old)
    with pytest.raises(InputError, match=r"not BGEN 1\.2") as caught:
        read(old)
    advice = (
        str(caught.value).split("`")[1].replace("FILE", f"{old}.bgen", 1).replace("FILE", f"{old}.sample")
    )
    run(*advice.split(), "--out", tmp_path / "new")
    assert_same(read(tmp_path / "new"), cohort)
