"""Every public genotype file gives what plink2 or bcftools gives, or is refused for its true cause."""

import re

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.genotypes.matrices import DOSAGE_UNIT
from tests.genotypes.cohorts import assert_same, read, run

REFUSED = {
    r"annotations\.bcf|33alleles|passed_meta_|header_000": "holds no samples",
    r"complex\.16bits\.bgen|passed_ploidy": "ploidy 3",
    r"(complex|phased)\.\d+bits\.vcf": "only GP",
    r"phased\.\d+bits\.bgen|3chr_zstd": "does not name its samples",
    r"duplicate_ids": "more than once",
    r"passed_body_alt": "which ALT does not list",
    r"zero_length_LAA": "none of the fields",
    r"\.gen$": "none of the endings",
}


def list_files(directory, *endings):
    paths = [path for path in sorted(directory.rglob("*")) if path.name.endswith(endings)]
    return [path for path in paths if not any(re.search(pattern, path.name) for pattern in REFUSED)]


def test_refusals(public_data):
    endings = (".vcf", ".vcf.gz", ".bcf", ".bgen", ".gen")
    for pattern, cause in REFUSED.items():
        paths = [p for p in public_data.rglob("*") if p.name.endswith(endings) and re.search(pattern, p.name)]
        assert paths
        for path in paths:
            with pytest.raises(InputError, match=cause):
                read(path)


def test_plink_files_give_plink2s_allele_counts(public_data, tmp_path):
    for path in list_files(public_data, ".bed", ".pgen"):
        prefix = path.with_suffix("")
        compressed = ["vzs"] if path.with_suffix(".pvar.zst").exists() else []
        source = ["--bfile", prefix] if path.suffix == ".bed" else ["--pfile", prefix, *compressed]
        if prefix.name == "sex_mt_contigs":  # plink2 refuses its one sample's ID, 0
            (tmp_path / "renamed.fam").write_text("0 a 0 0 0 -9\n")
            source += ["--fam", tmp_path / "renamed.fam"]
        run("plink2", *source, "--nonfounders", "--freq", "counts", "--out", tmp_path / "out")
        counts = pd.read_csv(tmp_path / "out.acount", sep="\t", dtype=str)
        counts = counts.assign(ALT=counts.ALT.str.split(","), ALT_CTS=counts.ALT_CTS.str.split(","))
        counts = counts.explode(["ALT", "ALT_CTS"])
        actual = read(path)
        assert [v[2] for v in actual.variants] == counts.ID.tolist()
        assert [v[4].replace("0", ".") for v in actual.variants] == counts.ALT.str.replace("0", ".").tolist()
        male = np.array(actual.sex) == 1
        ploidy = {"X": 2 - male, "Y": 1 * male, "MT": np.ones(len(male))}
        copies = np.array([ploidy.get(chrom, np.full(len(male), 2)) for chrom in counts["#CHROM"]])
        np.testing.assert_array_equal(
            np.nansum(actual.values * copies / 2, axis=1), counts.ALT_CTS.astype(float)
        )
        np.testing.assert_array_equal(
            (~np.isnan(actual.values) * copies).sum(axis=1), counts.OBS_CT.astype(int)
        )


def test_bgen_files_give_plink2s_dosages(public_data, tmp_path):
    for path in list_files(public_data, ".bgen"):
        if "32bits" in path.name:  # plink2 stops at 28 bits
            assert_same(
                read(path), read(path.with_name("example.16bits.bgen")), atol=3 / 65535 + 1 / DOSAGE_UNIT
            )
            continue
        sample = ["--sample", path.with_suffix(".sample")] if path.with_suffix(".sample").exists() else []
        run(
            "plink2",
            "--bgen",
            path,
            "ref-first",
            *sample,
            "--export",
            "A-transpose",
            "--out",
            tmp_path / "out",
        )
        table = pd.read_csv(
            tmp_path / "out.traw", sep="\t", dtype=dict.fromkeys(("SNP", "COUNTED", "ALT"), str)
        )
        actual = read(path)
        assert [v[2:] for v in actual.variants] == list(zip(table.SNP, table.COUNTED, table.ALT))
        # plink2 keeps dosages to 1/16384, and prints them to four decimals at best.
        np.testing.assert_allclose(actual.values, 2 - table.iloc[:, 6:].to_numpy(float), atol=1.5e-4, rtol=0)


def compute_naive_dosage(cell, keys, allele, n_alts):
    fields = dict(zip(keys, cell.split(":")))
    dosages = fields.get("DS", ".").split(",")
    if len(dosages) == n_alts and dosages[allele - 1] != ".":
        return float(dosages[allele - 1])
    call = re.split("[/|]", fields.get("GT", "."))
    return np.nan if "." in call or fields.get("DP") == "0" else 2 * call.count(str(allele)) / len(call)


def test_vcf_files_give_what_bcftools_prints(public_data):
    for path in list_files(public_data, ".vcf", ".vcf.gz", ".bcf"):
        if path.name == "example.8bits.vcf":  # GP alone, printed to six digits from the BGEN
            actual = read(path)
            expected = read(path.with_suffix(".bgen"))
            np.testing.assert_allclose(actual.values, expected.values, atol=1e-5, rtol=0)
            continue
        variants = []
        rows = []
        for line in run("bcftools", "view", "--no-header", path).splitlines():
            _, pos, name, ref, alts, _, _, _, keys, *cells = line.split("\t")
            for allele, alt in enumerate(alts.split(","), 1):
                dosage_by_cell = {
                    cell: compute_naive_dosage(cell, keys.split(":"), allele, alts.count(",") + (alts != "."))
                    for cell in set(cells)
                }
                variants.append((int(pos), name, ref, alt))
                rows.append([dosage_by_cell[cell] for cell in cells])
        actual = read(path)
        assert [variant[1:] for variant in actual.variants] == variants, path
        expected = np.reshape(rows, actual.values.shape)
        np.testing.assert_allclose(
            actual.values, expected, atol=0.5 / DOSAGE_UNIT + 1e-6, rtol=0, err_msg=str(path)
        )


def test_one_cohort_in_several_formats(public_data):
    assert_same(read(public_data / "asthma/asthma.vcf"), read(public_data / "asthma/asthma.bed"))
    assert_same(read(public_data / "regenie/example.pgen"), read(public_data / "regenie/example.bed"))
    from_bgen = read(public_data / "regenie/example_3chr.bgen", ref_last=True)
    from_bed = read(public_data / "regenie/example_3chr.bed")
    assert_same(from_bgen, from_bed)
