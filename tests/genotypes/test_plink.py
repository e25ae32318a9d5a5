import re

import numpy as np
import pgenlib
import pytest

from svspark.errors import InputError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.selection import Selection
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions
from tests.genotypes.cohorts import Cohort, as_bed, as_pgen, assert_same, read, run, simulate, write_pvar


@pytest.mark.parametrize("n_samples", [1, 2, 3, 4, 31, 33, 64])
def test_write_bed_equals_bed_readers_bytes(n_samples, tmp_path):
    cohort = simulate(n_samples, seed=n_samples)
    original = as_bed(cohort, tmp_path / "a")
    source = open_genotypes([str(original)], ReadOptions())
    blocks = (block for chunk in source.chunks(Selection()) for block in chunk.read())
    write_bed(Location.from_path(tmp_path / "b"), source.samples, blocks)
    assert (tmp_path / "b.bed").read_bytes() == original.read_bytes()
    assert_same(read(tmp_path / "b"), cohort)


@pytest.mark.parametrize("ending", [".bim", ".fam"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: re.sub(r"\S+", r'"\g<0>"', text),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace("\t", "   ").replace("\n", " \n\n "),
    ],
)
def test_edited_text_files(ending, edit, tmp_path):
    cohort = simulate()
    file = as_bed(cohort, tmp_path / "c").with_suffix(ending)
    file.write_text(edit(file.read_text()))
    assert_same(read(tmp_path / "c"), cohort)


@pytest.mark.parametrize(("write", "ending"), [(as_bed, ".bim"), (as_bed, ".fam"), (as_pgen, ".psam")])
@pytest.mark.parametrize("n_lines", [1, 4])
def test_a_companion_that_lost_lines_is_refused(write, ending, n_lines, tmp_path):
    file = write(simulate(40), tmp_path / "c").with_suffix(ending)
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-n_lines]))
    with pytest.raises(InputError, match="truncated or from another file set"):
        read(tmp_path / "c")


def test_odd_variants_are_all_kept(tmp_path):
    cohort = simulate(n_variants=3)
    cohort.variants = [("1", 5, ".", "A", "0"), ("1", 5, ".", "A", "C"), ("HLA-A*01:01", 0, "x", "0", "0")]
    assert_same(read(as_bed(cohort, tmp_path / "c")), cohort)


def test_multiallelic_pgen_gives_a_row_per_alt(tmp_path):
    write_pvar(
        Cohort(list("abcd"), [("1", 1, "v", "A", "G"), ("1", 2, "w", "A", "C,T")], None), tmp_path / "c"
    )
    with pgenlib.PgenWriter(bytes(tmp_path / "c.pgen"), 4, 2, False, allele_ct_limit=3) as writer:
        writer.append_alleles(np.int32([0, 0, 0, 1, 1, 1, 0, 0]))
        writer.append_alleles(np.int32([1, 2, 2, 2, 0, 1, -9, -9]), allele_ct=3)
    actual = read(tmp_path / "c")
    assert [variant[2:] for variant in actual.variants] == [("v", "A", "G"), ("w", "A", "C"), ("w", "A", "T")]
    np.testing.assert_array_equal(actual.values, [[0, 1, 2, 0], [1, 0, 1, np.nan], [1, 2, 0, np.nan]])


def test_par_variants_labelled_x_are_told_by_the_males(tmp_path):
    diploid = [0, 1, 1, 2, 1, 1]
    haploid = [0, 2, 0, 2, 1, 1]
    rare = [0, 0, 0, 0, 1, 0]
    cases = [
        (100_000, diploid, "XY"),
        (100_000, rare, "XY"),
        (100_000, haploid, "X"),
        (2_750_000, diploid, "XY"),  # pseudo-autosomal in GRCh38 alone
        (2_750_000, haploid, "X"),
        (2_750_000, rare, "X"),
        (50_000_000, diploid, "X"),
        (155_000_000, diploid, "XY"),  # in GRCh37 alone
        (156_000_000, rare, "XY"),
    ]
    variants = [("23", pos, f"v{i}", "A", "G") for i, (pos, _, _) in enumerate(cases)]
    cohort = Cohort(
        list("abcdef"), variants, np.array([row for _, row, _ in cases], float), [1, 1, 1, 1, 2, 2]
    )
    actual = read(as_bed(cohort, tmp_path / "c"), chrom=("X",))
    assert [variant[0] for variant in actual.variants] == [chrom for _, _, chrom in cases]
    assert actual.sex == cohort.sex


@pytest.mark.parametrize("export", ["vcf", "vcf vcf-dosage=DS", "bcf", "bgen-1.3 ref-first bits=8"])
def test_plink2s_exports_keep_sex_chromosomes_and_alleles(export, tmp_path):
    cohort = simulate(40, 12)
    cohort.sex = [1, 2] * 20
    chroms = ["22"] * 3 + ["X"] * 6 + ["Y"] * 3
    cohort.variants = [(chrom, 5_000_000 + i, f"v{i}", "A", "G") for i, chrom in enumerate(chroms)]
    cohort.values[3:, ::2] = 2 * (cohort.values[3:, ::2] > 0)
    cohort.values[9:, 1::2] = np.nan
    as_bed(cohort, tmp_path / "c")
    run(
        "plink2",
        "--bfile",
        tmp_path / "c",
        "--export",
        *export.split(),
        "id-paste=iid",
        "--out",
        tmp_path / "out",
    )
    (tmp_path / "out.sample").unlink(missing_ok=True)
    actual = read(tmp_path / "out")
    assert_same(actual, cohort)
    assert actual.sex == cohort.sex


@pytest.mark.parametrize(
    ("line", "cause"),
    [('"{n}" "f" "s{n}" 0 0 1 -9', "row.names = FALSE"), ('"f" "s {n}" 0 0 1 -9', "a space")],
)
def test_a_fam_whose_columns_would_shift_is_refused(line, cause, tmp_path):
    path = as_bed(simulate(3), tmp_path / "c")
    path.with_suffix(".fam").write_text("".join(line.format(n=n) + "\n" for n in (1, 2, 3)))
    with pytest.raises(InputError, match=cause):
        read(path)


def test_five_columns_without_a_header_are_read_as_plink2_reads_them(tmp_path):
    cohort = simulate()
    path = as_pgen(cohort, tmp_path / "c")
    pvar = tmp_path / "c.pvar"
    pvar.write_text("".join(f"{c} {name} {pos} {alt} {ref}\n" for c, pos, name, ref, alt in cohort.variants))
    run("plink2", "--pfile", tmp_path / "c", "--make-pgen", "--out", tmp_path / "again")
    assert_same(read(path), cohort)
    assert_same(read(tmp_path / "again"), cohort)
    pvar.write_text("".join(" ".join(map(str, variant)) + "\n" for variant in cohort.variants))
    with pytest.raises(InputError, match="Add the line `#CHROM"):
        read(path)


def test_a_pgen_with_its_index_apart(tmp_path):
    cohort = simulate()
    path = as_pgen(cohort, tmp_path / "c")
    data = path.read_bytes()
    start = int.from_bytes(data[12:20], "little")
    path.write_bytes(b"\x6c\x1b\x20" + data[start:])
    with pytest.raises(InputError, match=r"c\.pgen\.pgi does not exist"):
        read(path)
    index = b"\x6c\x1b\x30" + data[3:12] + (3).to_bytes(8, "little") + data[20:start]
    (tmp_path / "c.pgen.pgi").write_bytes(index)
    assert_same(read(path), cohort)


@pytest.mark.parametrize(("write", "ending"), [(as_bed, ".bim"), (as_bed, ".fam"), (as_pgen, ".psam")])
def test_carriage_returns_alone_are_named(write, ending, tmp_path):
    file = write(simulate(), tmp_path / "c").with_suffix(ending)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(InputError, match="carriage returns"):
        read(tmp_path / "c")
