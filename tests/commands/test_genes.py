"""Whole runs of `sets` with masks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import svspark
from svspark.association.sets.planning import plan_set_groups
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.io.storage import Location

N, SIZE = 4000, 12
GENES = ["=ONE", "MANY", "NULL"]  # one variant acts, all the lof variants do, and none does
IDS = np.array([f"v{k}" for k in range(SIZE * len(GENES))])
ANNOTATIONS = np.resize(["lof", "missense", "synonymous"], len(IDS))
COUNTS = np.resize([70, 60, 50, 30, 25, 20, 6, 4, 3, 1, 1, 1], len(IDS))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory, rng, sample_ids = (
        tmp_path_factory.mktemp("genes"),
        np.random.default_rng(1),
        [f"p{k}" for k in range(N)],
    )
    values = np.array([rng.permutation(N) < count for count in COUNTS], float)
    sites = build_variant_table(
        ["1"] * len(IDS), np.arange(len(IDS)) + 1, IDS, ["A"] * len(IDS), ["C"] * len(IDS)
    )
    write_bed(
        Location.from_path(directory / "g"),
        Samples.from_ids(sample_ids),
        [VariantBlock(sites, from_values(values))],
    )
    age = rng.normal(size=N)
    risk = 0.5 * age - 2 + 2.5 * values[1] + 2.5 * values[SIZE : 2 * SIZE : 3].sum(0)
    pheno = pd.DataFrame({"IID": sample_ids, "age": age, "y": 1 * (risk > rng.logistic(size=N))})
    table = pd.DataFrame({"gene": np.repeat(GENES, SIZE), "id": IDS, "annotation": ANNOTATIONS})
    pd.concat([table[::-1], table[:2]]).to_csv(
        directory / "sets.csv", index=False
    )  # backwards, and with repeats
    options = {"genotypes": directory / "g.bed", "pheno": pheno, "trait": "y", "covariates": "age"}
    options |= {
        "sets": directory / "sets.csv",
        "masks": "lof,damaging=lof+missense",
        "max_maf": "0.005,0.01,0.02",
    }
    return svspark.sets(**options, out=directory / "out"), options, values


def test_masks_are_crossed_with_the_cut_offs_and_singletons(study):
    result, options, values = study
    rows, (age, y) = result.sumstats(), options["pheno"][["age", "y"]].to_numpy().T
    assert len(rows) == len(GENES) * 2 * 4 and set(rows.status[rows.max_maf == 0]) == {"low_mac"}
    for row in rows.itertuples():
        members = (np.repeat(GENES, SIZE) == row.set) & np.isin(
            ANNOTATIONS, ["lof", "missense"][: 1 + (row.mask != "lof")]
        )
        members &= max(row.max_maf * 2 * N, 1) >= COUNTS
        is_carrier = values[members].any(0)
        assert row.variants.split(",") == list(IDS[members]) and row.mac == COUNTS[members].sum()
        if row.status == "low_mac":  # the counts of an untested row would disclose its carriers' diagnoses
            assert np.isnan([row.carriers_cases, row.carriers_controls, row.beta, row.beta_carrier]).all()
        else:
            assert (row.carriers_cases, row.carriers_controls) == (is_carrier @ y, is_carrier @ (1 - y))
        if row.status == "ok":  # the tests are probit, and the effect per carrier a log odds ratio
            fit = sm.Logit(y, np.column_stack([is_carrier, age, np.ones(N)])).fit(disp=False)
            assert abs(row.beta_carrier - fit.params[0]) < 0.02 * fit.bse[0]
            assert row.se_carrier == pytest.approx(fit.bse[0], rel=0.01)


def test_a_gene_has_one_p_and_one_hit(study):
    result = study[0]
    for _, rows in result.sumstats().groupby("set"):
        distinct = rows.dropna(subset="p").drop_duplicates("variants").p
        expected = np.log(stats.false_discovery_control(distinct).min())  # which is Simes' p-value
        assert list(np.log(rows.p_gene)) == pytest.approx([expected] * len(rows), rel=1e-6)
        assert list(rows.p[rows.lead]) == [rows.p.min()]
    assert list(result.hits().set) == ["MANY", "=ONE"]
    assert list(pd.read_csv(f"{result.folder}/hits.tsv", sep="\t").set) == ["MANY", "'=ONE"]
    entry = result.summary["traits"]["y"]
    assert (entry["n_sets"], entry["n_tested"], entry["n_hits"]) == (3, 3, 2)
    assert "the masks lof and damaging (lof+missense)" in Path(f"{result.folder}/report.html").read_text()


def test_a_hit_is_tested_again_as_if_its_strongest_variant_were_excluded(study, tmp_path):
    result, options, _ = study
    hits = result.hits().set_index("set")
    assert list(hits.top_variant) == ["v12", "v1"] and hits.p_without_top["MANY"] < 1e-4
    assert hits.p_without_top["=ONE"] > 0.01
    (tmp_path / "top.txt").write_text("v1 v12")
    rows = svspark.sets(**options, exclude=tmp_path / "top.txt", out=tmp_path / "out").sumstats()
    without = rows[rows.lead].set_index("set").p_gene[hits.index]
    assert list(np.log(hits.p_without_top)) == pytest.approx(list(np.log(without)), rel=1e-3)


def test_input_files_that_change_during_a_run_do_not_change_its_result(study, tmp_path, monkeypatch):
    result, options, _ = study
    (sets_file := tmp_path / "sets.csv").write_bytes(options["sets"].read_bytes())
    (masks_file := tmp_path / "masks.txt").write_text("lof lof\ndamaging lof,missense\n")

    def change_inputs_and_plan(*arguments):
        sets_file.write_text("set,id\nOTHER,v0\n")
        masks_file.unlink()
        return plan_set_groups(*arguments)

    monkeypatch.setattr("svspark.commands.sets.plan_set_groups", change_inputs_and_plan)
    changed = svspark.sets(**options | {"sets": sets_file, "masks": masks_file}, out=tmp_path / "out")
    pd.testing.assert_frame_equal(changed.sumstats(), result.sumstats())


def test_the_export_has_every_row_with_the_sets_in_order(study, tmp_path):
    [file] = svspark.export(study[0], format="tsv", out=tmp_path)
    exported, rows = pd.read_csv(file, sep="\t", keep_default_na=False, na_values="NA"), study[0].sumstats()
    assert list(exported.set) == list(np.repeat(["'=ONE", "MANY", "NULL"], 8)) and list(exported) == list(
        rows
    )
    assert sorted(exported.p.dropna()) == pytest.approx(sorted(rows.p.dropna()))
    assert "as a log odds ratio" in " ".join(Path(f"{file}-meta.yaml").read_text().split())


# What REGENIE 4.1.2 printed for the trait Y1 of its example, with --ignore-pred and --aaf-bins 0.1,0.2.
REGENIE_MASKS = {
    ("SET1", "M1", 0.1): "2 3 5 9 11 28 35 37 38",
    ("SET1", "M1", 0.2): "2 3 5 6 9 11 16 19 21 23 28 29 31 34 35 37 38 39",
    ("SET1", "M2", 0.1): "0 1 2 3 4 5 9 11 15 17 28 35 37 38",
    ("SET1", "M2", 0.2): "0 1 2 3 4 5 6 7 9 10 11 13 15 16 17 19 21 23 27 28 29 31 32 33 34 35 36 37 38 39",
    ("SET2", "M1", 0.2): "20 24 25 27 30 31 32 34 36 38 40 44 46 49",
    ("SET2", "M2", 0.2): "20 24 25 26 27 28 30 31 32 33 34 35 36 37 38 40 44 46 49",
}
# LOG10P of those at 0.2, with --build-mask sum --vc-tests skato,acatv; then with --bt; then weights of 1.
REGENIE_TESTS = {
    "continuous": {
        "p_skat": [0.0697, 0.0177, 0.0191, 0.0045],
        "p_skato": [0.0342, 0.1445, 0.0058, 0.0325],
        "p_acatv": [0.1556, 0.1554, 0.0202, 0.0323],
    },
    "binary": {"p_skat": [0.0130, 0.4768, 0.4495, 0.6735], "p_skato": [0.3095, 1.0526, 0.2679, 0.9024]},
    "unweighted": {
        "p_burden": [0.1578, 0.5872, 0.0265, 0.0117],
        "p_skat": [0.0340, 0.0261, 0.5126, 0.2549],
        "p_skato": [0.0540, 0.3617, 0.3107, 0.1092],
    },
}


def run_regenie_example(public_data, annotations, out, pheno="phenotype.txt"):
    """Return the rows that hold a variant, and each one's variants by the numbers that end their IDs."""
    files = {"genotypes": "example_3chr.bed", "pheno": pheno, "covar": "covariates.txt", "sets": annotations}
    files |= {"set_list": "example_3chr.setlist", "masks": "example_3chr.masks"}
    paths = {name: public_data / "regenie" / file for name, file in files.items()}
    result = svspark.sets(**paths, trait="Y1", max_maf="0.1,0.2", transform="none", link="logit", out=out)
    rows = result.sumstats().query("n_variants > 0").set_index(["set", "mask", "max_maf"])
    return rows, rows.variants.str.findall(r"\d+").str.join(" ").to_dict()


@pytest.mark.parametrize("case", REGENIE_TESTS)
def test_regenies_example_gives_its_masks_and_p_values(case, public_data, tmp_path):
    annotations = public_data / "regenie" / "example_3chr.annotations"
    if case == "unweighted":
        (tmp_path / "weights.txt").write_text(annotations.read_text().replace("\n", " 1\n"))
        annotations = tmp_path / "weights.txt"
    pheno = "phenotype_bin.txt" if case == "binary" else "phenotype.txt"
    rows, members = run_regenie_example(public_data, annotations, tmp_path / "out", pheno)
    assert members == REGENIE_MASKS
    for name, expected in REGENIE_TESTS[case].items():
        actual = -np.log10(rows.xs(0.2, level="max_maf")[name])
        assert list(actual) == pytest.approx(expected, abs=0.04 if case == "binary" else 0.01), name


def test_regenies_domains_get_masks_of_their_own(public_data, tmp_path):
    _, members = run_regenie_example(public_data, "example_3chr.annotationsV2", tmp_path)
    assert len(members) == 24 and members.items() >= REGENIE_MASKS.items()
    assert members["SET1", "B-sheet.M1", 0.2] == "2 11 19 34 37 38"
    assert members["SET1", "Catalytic.M1", 0.1] == "3 5 9 28"


def test_a_gene_file_must_share_a_chromosome_with_the_genotypes(study, tmp_path):
    (tmp_path / "genes.bed").write_text("CM000663.2\t0\t20\tA\n")
    with pytest.raises(svspark.InputError, match=r"no chromosome in common.*CM000663\.2, and they have 1"):
        svspark.sets(**study[1] | {"sets": tmp_path / "genes.bed", "masks": ()}, out=tmp_path / "out")
