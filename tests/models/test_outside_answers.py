"""Fits compared with external programs and published results."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from bed_reader import open_bed
from scipy.stats import norm
from statsmodels.miscmodels.ordinal_model import OrderedModel

import svspark
from svspark.association.variants.groups import Groups
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.inference.cascade import SCREENING
from svspark.io.storage import Location
from tests.reference import refits
from tests.reference.contract import assert_contract, full_fit, select_estimated_rows
from tests.reference.studies import make_study
from tests.reference.traits import create_trait_scanner, make_trait

STUDY = make_study(seed=3, n=1200, variants=40, missing=0)


def build_design(g):
    return np.column_stack([g, np.ones(len(g)), STUDY.covariates])


def compute_naive_p(result, genotypes, y, covariates, link):
    """Return the naive implementation's `p`, because no external program has this saddlepoint tail."""
    return refits.refit(result, genotypes[result.index], y, covariates, link=link).p


@pytest.mark.parametrize("method", ["calibrated", "published"])
@pytest.mark.parametrize("link", ["probit", "logit"])
def test_binary_fit_matches_statsmodels_glm(link, method):
    y = STUDY.columns["disease"]
    family = sm.families.Binomial(getattr(sm.families.links, link.title())())
    result = svspark.fit(STUDY.genotypes, y, STUDY.covariates, link=link, method=method).query(
        "status == 'ok'"
    )
    null = sm.GLM(y, build_design(y)[:, 1:], family).fit(tol=1e-12)
    rows = []
    for g in STUDY.genotypes[result.index]:
        fit = sm.GLM(y, build_design(g), family).fit(tol=1e-12)
        rows.append(
            (fit.params[0], fit.bse[0], fit.pvalues[0], 2 * norm.sf(np.sqrt(2 * (fit.llf - null.llf))))
        )
    truth = pd.DataFrame(rows, result.index, ["beta", "se", "p_wald", "p_lrt"])
    p = (
        truth.p_wald
        if method == "published"
        else compute_naive_p(result, STUDY.genotypes, y, STUDY.covariates, link)
    )
    assert_contract(result, truth.assign(p=p))
    assert result.p.min() < 1e-4


def test_continuous_fit_is_least_squares():
    y = 170 + 10 * STUDY.columns["continuous"]
    result = svspark.fit(STUDY.genotypes, y, STUDY.covariates, transform="none").query("status == 'ok'")
    null = sm.OLS(y, build_design(y)[:, 1:]).fit()
    for row in result.itertuples():
        fit = sm.OLS(y, build_design(STUDY.genotypes[row.Index])).fit()
        assert (row.beta, row.se) == pytest.approx((fit.params[0], fit.bse[0]), abs=1e-5 * row.se)
        expected = np.log([fit.pvalues[0], fit.pvalues[0], fit.compare_lr_test(null)[1]])
        assert np.log([row.p, row.p_wald, row.p_lrt]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_ordinal_estimate_matches_statsmodels(link):
    y = STUDY.columns["ordinal"]
    genotypes = STUDY.genotypes[[0, 2, 4]]
    result = svspark.fit(genotypes, y, STUDY.covariates, type="ordinal", link=link)
    for g, row in zip(genotypes, result.itertuples()):
        fit = OrderedModel(y, np.column_stack([g, STUDY.covariates]), distr=link).fit(
            method="newton", disp=False
        )
        assert abs(row.beta - fit.params[0]) < 0.02 * row.se


@pytest.mark.parametrize("column", ["continuous", "binary"])
def test_sampling_at_the_prevalence_gives_ordinary_regression(column):
    y = STUDY.columns[column]
    d = STUDY.columns["disease"]
    genotypes = STUDY.genotypes[[0, 2, 4, 6]]
    arguments = {"trait": y, "covariates": STUDY.covariates, "transform": "none"}
    result = full_fit(genotypes, primary=d, prevalence=d.mean(), **arguments)
    family = (
        sm.families.Gaussian() if column == "continuous" else sm.families.Binomial(sm.families.links.Probit())
    )
    expected = [sm.GLM(y, build_design(g), family).fit(tol=1e-13).params[0] for g in genotypes]
    assert list(result.beta) == pytest.approx(expected, abs=1e-6)
    assert list(svspark.fit(genotypes, primary=d, prevalence=d.mean(), **arguments).beta) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("trait", ["casecontrol", "bmi", "smoke"])
def test_asthma_study_matches_the_naive_models(public_data, trait):
    table = pd.read_csv(public_data / "asthma/pheno.tsv", sep="\t").dropna(subset=[trait, "age", "gender"])
    genotypes = open_bed(public_data / "asthma/asthma.bed").read(dtype="float64").T[:, table.index]
    # BMI's variance depends on the covariates, which the naive models do not allow for.
    covariates = np.column_stack([table.age / 10, table.gender == "Males"])[:, : 0 if trait == "bmi" else 2]
    y = table[trait].to_numpy()
    arguments = {"trait": (y - y.mean()) / y.std() if trait == "bmi" else y, "covariates": covariates}
    if trait != "casecontrol":
        arguments |= {"primary": table.casecontrol.to_numpy(), "prevalence": 0.06}
    result = svspark.fit(genotypes, min_call_rate=0, transform="none", **arguments)
    assert len(result) == 51 and set(result.status) == {"ok"}
    assert_contract(*select_estimated_rows(result, refits.refit(result, genotypes, **arguments)))


def test_logit_reproduces_epacts(public_data):
    from cyvcf2 import VCF

    vcf = VCF(str(public_data / "hail/regressionLogisticEpacts.vcf"), gts012=True)
    records = {record.POS: np.where(record.gt_types == 3, np.nan, record.gt_types) for record in vcf}
    records = {pos: np.nan_to_num(g, nan=np.nanmean(g)) for pos, g in records.items()}  # as EPACTS does
    fam_table = pd.read_csv(
        public_data / "hail/regressionLogisticEpacts.fam", sep=r"\s+", header=None, index_col=1
    ).loc[vcf.samples]
    components = (
        pd.read_csv(public_data / "hail/regressionLogisticEpacts.cov", sep="\t")
        .set_index("IND_ID")
        .loc[vcf.samples]
    )
    covariates = np.column_stack([fam_table[4], components[["PC1", "PC2"]]])
    result = svspark.fit(
        np.array(list(records.values())),
        fam_table[5].to_numpy(),
        covariates,
        link="logit",
        method="published",  # its p is the Wald test
        min_mac=1,
        min_call_rate=0,
    )
    result = result.set_index(pd.Index(records))
    expected = pd.read_csv(public_data / "hail/expected_epacts.tsv", sep="\t").pivot(
        index="pos", columns=["test", "stat"], values="expected"
    )
    truth = pd.DataFrame({"beta": expected["wald", "beta"], "se": expected["wald", "standard_error"]})
    truth = truth.assign(
        p_wald=expected["wald", "p_value"], p_lrt=expected["lrt", "p_value"], p=expected["wald", "p_value"]
    ).dropna()
    assert len(truth) >= 4 and set(result.status[truth.index]) == {"ok"}
    assert_contract(result.loc[truth.index], truth)


@pytest.fixture(scope="module")
def hapmap(public_data):
    table = pd.read_csv(public_data / "ordinalgwas/covariate.txt")
    bed = open_bed(public_data / "ordinalgwas/hapmap3.bed")
    return table.trait.to_numpy() - 1.0, table[["sex"]].to_numpy(float), bed


def test_ordinal_null_fit_and_score_match_ordinalgwas(public_data, hapmap):
    y, sex, bed = hapmap
    trait = make_trait("ordinal", y, sex)
    analysis = create_trait_scanner(trait).analysis("")
    params = analysis.null.params[0]
    intercept, slope = analysis.specification.design.to_covariate_coefficients(params[1:3]).values()
    assert [*(np.r_[0, params[3:]] - intercept), slope] == pytest.approx(
        [-0.866156, -0.359878, 0.247054, 0.251058], abs=2e-5
    )

    expected = pd.read_csv(public_data / "ordinalgwas/expected_probit_score.csv").query("pval < 1")
    values = bed.read(np.s_[:, pd.Index(bed.sid).get_indexer(expected.snpid)]).T
    # OrdinalGWAS imputes missing calls by the mean.
    genotypes = from_values(np.where(np.isnan(values), np.nanmean(values, 1, keepdims=True), values))
    samples = Groups.from_trait(trait, False, "").samples
    fit = analysis.tester.fitter.fit(CentredGenotypes.of(genotypes, samples), SCREENING)
    assert list(2 * norm.sf(np.abs(fit.score))) == pytest.approx(list(expected.pval), rel=0.01)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_ordinal_fit_matches_r_clm(hapmap, link, tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(ordinal)"], capture_output=True).returncode
    ):
        pytest.skip("needs R's ordinal package")
    y, sex, bed = hapmap
    genotypes = bed.read(np.s_[:, :200], dtype="float64").T
    genotypes = genotypes[~np.isnan(genotypes).any(1)]
    result = svspark.fit(genotypes, y, sex, type="ordinal", link=link).query("status == 'ok'")[:25]
    np.savetxt(tmp_path / "data.txt", np.column_stack([y, sex, genotypes[result.index].T]))
    script = f"""library(ordinal); d <- read.table("data.txt"); y <- ordered(d[, 1]); s <- d[, 2]
        for (g in d[, -(1:2)]) {{ fit <- clm(y ~ s + g, link = "{link}")
        cat(coef(fit)["g"], anova(clm(y ~ s, link = "{link}"), fit)[2, "Pr(>Chisq)"], "\\n") }}"""
    stdout = subprocess.run(
        ["Rscript", "-e", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    truth = pd.DataFrame(np.array(stdout.split(), float).reshape(-1, 2), result.index, ["beta", "p_lrt"])
    naive_result = refits.refit(result, genotypes[result.index], y, sex, link=link)
    # clm's se is from observed information.
    assert_contract(result, truth.assign(se=naive_result.se, p=naive_result.p))


@pytest.mark.parametrize("column", ["disease", "continuous"])
def test_rows_with_missing_calls_match_plink2(column, tmp_path):
    if not shutil.which("plink2"):
        pytest.skip("needs plink2")
    study = make_study(seed=4, n=3000, variants=300, gaps=0.25)
    ids = [f"p{k}" for k in range(3000)]
    names = [f"v{k}" for k in range(300)]
    variants = build_variant_table(["1"] * 300, np.arange(1, 301), names, ["A"] * 300, ["C"] * 300)
    write_bed(
        Location.from_path(tmp_path / "g"),
        Samples.from_ids(ids, ids),
        [VariantBlock(variants, from_values(study.genotypes))],
    )
    y = study.columns[column]
    table = pd.DataFrame({"FID": ids, "IID": ids, "y": y} | dict(zip("abc", study.covariates.T)))
    table.to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    command_line = (
        "--bfile g --pheno t.tsv --pheno-name y --1 --covar t.tsv --covar-name a b c --threads 1 --memory 700"
    )
    command_line += " --glm hide-covar omit-ref cols=nobs,beta,se"
    if column == "disease":
        command_line += " no-firth"
    subprocess.run(["plink2", *command_line.split()], cwd=tmp_path, check=True, capture_output=True)
    plink_result = pd.read_csv(next(tmp_path.glob("plink2.y.glm.*")), sep="\t")
    result = svspark.fit(study.genotypes, y, study.covariates, link="logit", transform="none")
    assert list(result.n) == list(plink_result.OBS_CT) and result.n.nunique() > 50
    ok = (result.status == "ok") & plink_result.SE.notna()
    assert ok.sum() > 250
    assert ((result.beta - plink_result.BETA).abs() / result.se)[ok].max() < 0.02
    assert (result.se / plink_result.SE - 1).abs()[ok].max() < 0.01
