import pandas as pd
import pytest

import svspark
from svspark.cli import main


def test_a_grid_gives_a_table_and_a_plot(spark, tmp_path, capsys, progress_configs):
    argv = ["power", "--cases", "200,400", "--maf", "0.2", "--effect", "0,0.6", "--alpha", "0.05,1e-4"]
    argv += ["--replicates", "200", "--out", str(tmp_path / "power.tsv")]
    assert main(argv) == 0
    assert [(config.verb, config.total, config.unit) for config in progress_configs] == [
        ("Simulating", 2 * 2 * 200, "studies")
    ]
    table = pd.read_csv(tmp_path / "power.tsv", sep="\t")
    assert len(table) == 2 * 2 * 2 * 2 * 3 and set(table.test) == {"calibrated", "wald", "lrt"}
    power = table.set_index(["effect", "alpha", "cases"]).power.sort_index()
    assert power[0, 0.05].between(0.01, 0.11).all()
    assert power[0.6, 1e-4, 400].min() > power[0.6, 1e-4, 200].max() + 0.2
    assert list(table.mc_error) == pytest.approx(list((table.power * (1 - table.power) / 200) ** 0.5))
    assert (tmp_path / "power.png").read_bytes().startswith(b"\x89PNG")

    assert main(argv) == 2 and "--overwrite" in capsys.readouterr().err
    assert main([*argv, "--overwrite"]) == 0
    assert table.equals(pd.read_csv(tmp_path / "power.tsv", sep="\t"))


def test_secondary_designs_show_the_bias_of_the_alternatives(spark, tmp_path):
    table = svspark.power(
        design="continuous",
        truth="probit",
        maf=0.3,
        effect=0,
        variant_or=2,
        trait_or=2,
        alpha=0.01,
        replicates=100,
        out=tmp_path / "p.tsv",
    )
    type_one_error = table.set_index("test").power
    assert type_one_error[["calibrated", "wald", "lrt", "ipw", "controls_only"]].max() < 0.08
    assert type_one_error[["naive", "adjusted"]].min() > 0.2


def test_a_seed_gives_one_cohort_in_either_format(spark, cohort, tmp_path):
    svspark.simulate(samples=2000, variants=1500, pcs=2, fst=0.0001, format="bed", out=tmp_path)
    assert (tmp_path / "pheno.tsv").read_text() == (cohort / "pheno.tsv").read_text()
    options = {"pheno": cohort / "pheno.tsv", "covariates": "age,sex,PC1,PC2", "trait": "disease"}
    store_result = svspark.scan(cohort / "genotypes", out=tmp_path / "a", **options)
    bed_result = svspark.scan(tmp_path / "genotypes.bed", out=tmp_path / "b", **options)
    assert store_result.sumstats().equals(bed_result.sumstats())
    causal_ids = pd.read_csv(cohort / "truth.tsv", sep="\t").query("trait == 'disease'").id
    assert set(causal_ids) <= set(store_result.hits().id)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--maf", "5"], "--maf must be"), (["--cases", "9,9", "--controls", "9,9,9"], "equally many")],
)
def test_bad_grids_exit_2(flags, message, tmp_path, capsys):
    assert main(["power", *flags, "--out", str(tmp_path / "p.tsv")]) == 2
    assert message in capsys.readouterr().err
