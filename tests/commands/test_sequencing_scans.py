"""Whole commands on a joint-called VCF."""

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.commands.association import ScanContext
from tests.genotypes.test_sequencing import write_vcf

SAMPLE_COUNT = 400
IS_CASE = np.arange(SAMPLE_COUNT) % 2
STRATIFIED_COLUMNS = ["af_cases", "af_controls", "hwe_p"]


def format_record(site, genotypes):
    return f"{site} GT {' '.join(np.array(['0/0', '0/1', '1/1'])[genotypes])}"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("sequencing"), np.random.default_rng(8)
    associated, indices = rng.binomial(2, 0.15 + 0.4 * IS_CASE), np.arange(SAMPLE_COUNT)
    records = [
        format_record("100 . A G VQSRTrancheSNP99.90to100.00", 2 - associated),
        format_record("100 . A G PASS", associated),
        format_record("102 star T * PASS", associated),
        format_record("200 tripleton C T .", (indices < 3) * 1),
        format_record("210 failed_rare C T LowQual", (indices >= 393) * 1),
        format_record("220 tested_rare C T PASS", (indices // 6 == 9) * 1),
        format_record("300 one_homozygote C T PASS", (indices % 5 == 1) * (1 + (indices == 1))),
    ]
    pheno = pd.DataFrame({"IID": [f"s{index}" for index in indices], "y": IS_CASE})
    vcf = write_vcf(directory / "c.vcf", records)
    store = svspark.import_genotypes([str(vcf)], out=directory / "store", structure="none")
    return {"vcf": str(vcf), "store": store, "pheno": pheno}


def run_scan(study, output_directory, source="store", **options):
    return svspark.scan(
        study[source], study["pheno"], trait="y", out=output_directory, structure="none", **options
    )


@pytest.mark.parametrize("source", ["vcf", "store"])
def test_excluded_rows_keep_a_status_and_join_no_locus(study, source, tmp_path):
    result = run_scan(study, tmp_path / "out", source)
    rows = result.sumstats("y")
    expected = "failed_filter ok spanning_deletion low_mac failed_filter ok ok"
    assert rows.status.tolist() == expected.split()
    assert rows.loc[rows.status != "ok", ["p", "beta", "log_or", "test"]].isna().all(axis=None)
    assert rows.af[0] == pytest.approx(1 - rows.af[1])
    assert result.loci()[["pos", "n_variants"]].to_numpy().tolist() == [[100, 1]]
    assert result.loci().log_or[0] > 0  # refitted from the passing record, not from its failed duplicate


def test_an_accepted_record_is_tested(study, tmp_path):
    rows = run_scan(study, tmp_path / "out", accept_filter="all").sumstats("y")
    assert rows.beta[0] == pytest.approx(-rows.beta[1], rel=1e-3) and rows.status[2] == "spanning_deletion"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["tripleton", "failed_rare"]),
        ({"coding": "recessive"}, ["tripleton", "failed_rare", "tested_rare", "one_homozygote"]),
    ],
)
def test_untested_rare_rows_do_not_show_case_status(study, options, expected, tmp_path):
    rows = run_scan(study, tmp_path / "out", **options).sumstats("y")
    is_withheld = rows.id.isin(expected)
    assert rows.loc[is_withheld, STRATIFIED_COLUMNS].isna().all(axis=None)
    assert rows.loc[~is_withheld, STRATIFIED_COLUMNS].notna().all(axis=None)


@pytest.mark.parametrize(("accepted", "expected_mac"), [((), 9), (("LowQual",), 16)])
def test_sets_leave_failed_records_out(study, accepted, expected_mac, tmp_path, caplog):
    (tmp_path / "genes.bed").write_text("4\t90\t250\tGENE\n")
    options = {
        "sets": tmp_path / "genes.bed",
        "max_maf": 0.02,
        "accept_filter": accepted,
        "structure": "none",
    }
    result = svspark.sets(study["store"], study["pheno"], trait="y", out=tmp_path / "out", **options)
    assert result.sumstats("y").mac.tolist() == [expected_mac]
    assert caplog.text.count("failed FILTER") == 1


@pytest.mark.parametrize(("name", "cause"), [("failed_rare", "has FILTER LowQual"), ("star", "`*` allele")])
def test_conditioning_on_an_excluded_row_is_refused(study, name, cause, tmp_path):
    with pytest.raises(svspark.InputError, match=cause):
        run_scan(study, tmp_path / "out", condition=name)


def test_a_list_that_changes_during_the_run_changes_nothing(study, tmp_path, monkeypatch):
    (names := tmp_path / "names").write_text("tripleton\ntested_rare\n")
    fit_null_models = ScanContext.fit_null_models

    def fit_after_change(scan):
        names.write_text("star\n")
        return fit_null_models(scan)

    monkeypatch.setattr(ScanContext, "fit_null_models", fit_after_change)
    assert run_scan(study, tmp_path / "out", extract=names).sumstats("y").id.tolist() == [
        "tripleton",
        "tested_rare",
    ]
