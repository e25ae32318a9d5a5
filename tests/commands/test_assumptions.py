"""The diagnostics of a model's assumptions in a result."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import svspark

SECONDARY = {"trait": "biomarker", "primary": "disease", "prevalence": 0.06, "covariates": "age,sex"}


def run_scan(cohort, out, **options):
    return svspark.scan(cohort / "genotypes", cohort / "pheno.tsv", out=out, **options)


def export_ldsc(result, out):
    [file] = svspark.export(result, format="ldsc", out=out)
    return pd.read_csv(file, sep="\t")


def test_genome_wide_uses_get_the_weighted_columns(cohort, tmp_path):
    result = run_scan(cohort, tmp_path / "r", **SECONDARY)
    rows = result.sumstats().dropna(subset="p")
    exported = export_ldsc(result, tmp_path / "e")
    assert list(exported.Z) == pytest.approx(list(rows.beta_ipw / rows.se_ipw), rel=1e-5)
    assert list(exported.P) == pytest.approx(list(rows.p_ipw))

    common_rows = rows[rows.af.between(0.01, 0.99) & (rows.test != "ipw")].dropna(subset="gamma1")
    fit = sm.OLS(
        (common_rows.beta_sv - common_rows.beta_ipw) / common_rows.se_sv,
        common_rows.gamma1 / common_rows.gamma1_se,
    ).fit()
    expected = {"slope": fit.params.iloc[0], "se": fit.bse.iloc[0], "n_variants": len(common_rows)}
    assert result.summary["traits"]["biomarker"]["disease_slope"] == pytest.approx(expected)
    assert f"{abs(expected['slope']):.3f} (SE" in (tmp_path / "r/report.html").read_text()


def test_an_interactions_loci_have_both_links(cohort, tmp_path):
    options = {"trait": "disease", "interaction": "age", "threshold": 0.01, "chrom": "1-8"}
    loci = run_scan(cohort, tmp_path / "probit", **options).loci()
    logit = run_scan(cohort, tmp_path / "logit", link="logit", **options).sumstats().set_index("id")
    assert len(loci) and list(loci.p_probit) == list(loci.p)
    assert list(np.log(loci.p_logit)) == pytest.approx(list(np.log(logit.p[loci.id])), abs=1e-3)
    assert "Dependence on the link" in (tmp_path / "probit/report.html").read_text()
