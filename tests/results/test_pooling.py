"""Effects that mean the same in studies of different designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import ndtr, ndtri

import svspark
from svspark.errors import InputError
from tests.loci.studies import write_genotypes
from tests.reference.studies import make_study

PREVALENCE = 0.02
EFFECT = 0.15
N_CAUSAL = 12


def draw_study(rng, n_cases, n_controls):
    """Return the calls and phenotypes of a sample whose liability has N_CAUSAL equal effects, and age's."""
    threshold = -ndtri(PREVALENCE) * np.sqrt(1 + 0.3**2 + N_CAUSAL * 0.42 * EFFECT**2)
    n = int(1.3 * max(n_cases / PREVALENCE, n_controls))
    calls = (rng.random((2, N_CAUSAL, n), np.float32) < 0.3).sum(0, np.int8)
    age = rng.normal(size=n)
    is_case = EFFECT * (calls.sum(0) - 0.6 * N_CAUSAL) + 0.3 * age + rng.normal(size=n) > threshold
    sample_indices = np.r_[np.flatnonzero(is_case)[:n_cases], np.flatnonzero(~is_case)[:n_controls]]
    return calls[:, sample_indices], pd.DataFrame(
        {"ill": 1 * is_case[sample_indices], "age": age[sample_indices]}
    )


@pytest.fixture(scope="module")
def designs(tmp_path_factory):
    """Return (Result with --prevalence, rows without it) for a balanced study and for a cohort."""
    rng = np.random.default_rng(3)
    results = []
    for sizes in (4000, 4000), (1200, 58_800):
        directory = tmp_path_factory.mktemp("design")
        calls, phenotypes = draw_study(rng, *sizes)
        phenotypes["IID"] = write_genotypes(directory / "g", calls, 10**7 * np.arange(1, N_CAUSAL + 1))
        options = {"trait": "ill", "covariates": "age", "structure": "none", "threshold": 1e-200}
        result = svspark.scan(
            directory / "g.bed", phenotypes, out=directory / "out", prevalence=PREVALENCE, **options
        )
        results.append((result, svspark.fit(calls, phenotypes["ill"], phenotypes["age"])))
    return results


def compute_heterogeneity_p(effects, errors):
    """Return the p-value of Cochran's Q of two studies, summed over the variants."""
    return stats.chi2.sf(((effects[0] - effects[1]) ** 2 / (errors[0] ** 2 + errors[1] ** 2)).sum(), N_CAUSAL)


def test_a_prevalence_gives_every_design_the_populations_effect(designs):
    marginal = EFFECT / np.sqrt(1 + (N_CAUSAL - 1) * 0.42 * EFFECT**2)  # the other variants add to the noise
    for result, _ in designs:
        rows = result.sumstats()
        assert abs(rows.beta.mean() - marginal) < 3 * rows.se.mean() / np.sqrt(N_CAUSAL)
        assert "in the population" in result.summary["traits"]["ill"]["beta_unit"]
    unadjusted = [rows for _, rows in designs]
    assert (
        compute_heterogeneity_p([rows.beta for rows in unadjusted], [rows.se for rows in unadjusted]) < 1e-6
    )
    assert (
        compute_heterogeneity_p([rows.log_or for rows in unadjusted], [rows.log_or_se for rows in unadjusted])
        > 0.01
    )


@pytest.mark.parametrize(
    ("export_format", "effect", "error"), [("metal", "EFFECT", "STDERR"), ("ssf", "beta", "standard_error")]
)
def test_the_exports_pool_without_heterogeneity(designs, tmp_path, export_format, effect, error):
    files = [
        svspark.export(result, format=export_format, out=tmp_path / str(k))
        for k, (result, _) in enumerate(designs)
    ]
    tables = [pd.read_csv(file, sep="\t") for [file] in files]
    assert (
        compute_heterogeneity_p([table[effect] for table in tables], [table[error] for table in tables])
        > 0.01
    )
    np.testing.assert_allclose(tables[1][effect], designs[1][1].log_or, rtol=0.01)
    if export_format == "metal":
        assert [set(table.N) for table in tables] == [{8000}, {4 / (1 / 1200 + 1 / 58_800)}]


def test_the_fit_maximises_the_likelihood_given_the_sampling():
    study = make_study(5, 1500, 8)
    is_case = study.columns["disease"]
    rows = svspark.fit(study.genotypes, is_case, study.covariates, prevalence=PREVALENCE).query(
        "status == 'ok'"
    )
    assert len(rows) > 3
    for row in rows.itertuples():
        called = ~np.isnan(g := study.genotypes[row.variant])
        x = np.column_stack([g, np.ones(len(g)), study.covariates])[called]
        d = is_case[called]
        r = d.mean() / (1 - d.mean()) * (1 - PREVALENCE) / PREVALENCE

        def compute_loss(params, x=x, d=d, r=r):
            risk = ndtr(x @ params)
            return -stats.bernoulli.logpmf(d, r * risk / (1 + (r - 1) * risk)).sum()

        best = optimize.minimize(
            compute_loss, [0, -2, 0, 0, 0], method="Powell", options={"ftol": 1e-13, "xtol": 1e-8}
        )
        assert abs(row.beta - best.x[0]) < 0.02 * row.se


@pytest.mark.parametrize(
    ("model", "cases", "options"),
    [
        ("binary", 0.5, {}),
        ("binary", 0.03, {}),
        ("binary", 0.3, {"prevalence": 0.01}),
        ("binary", 0.1, {"coding": "dominant"}),
        ("secondary binary", 0.3, {}),
        ("interaction binary", 0.3, {}),
    ],
)
def test_log_or_is_near_the_logistic_fit(model, cases, options):
    study = make_study(8, 4000, 120, cases=cases)
    probit, logit = (
        svspark.fit(study.genotypes, **study.arguments(model) | options, link=link)
        for link in ("probit", "logit")
    )
    assert list(probit.log_or.notna()) == list(probit.log_or_se.notna()) == list(probit.beta.notna())
    assert logit.log_or.equals(logit.beta) and logit.log_or_se.equals(logit.se)
    is_comparable = (probit.status == "ok") & (logit.status == "ok") & (probit.test == logit.test)
    selected = is_comparable & (logit.p < 0.01 if "interaction" not in model else True)
    assert selected.sum() > 5
    assert abs((probit.log_or / logit.beta)[selected].mean() - 1) < 0.03
    assert (probit.log_or_se / logit.se - 1)[is_comparable].abs().mean() < 0.03


def test_an_interactions_log_or_is_the_logistic_fit_to_a_tenth_of_its_error():
    study = make_study(2, 1000, 300, fst=0.01)
    probit, logit = (
        svspark.fit(study.genotypes, **study.arguments("interaction binary"), link=link)
        for link in ("probit", "logit")
    )
    tested = (probit.status == "ok") & (logit.status == "ok")
    assert tested.sum() > 150 and ((probit.log_or - logit.beta) / logit.se)[tested].abs().max() < 0.1


def test_swapping_the_alleles_changes_only_the_sign_of_log_or():
    study = make_study(9, 800, 30, cases=0.1)
    original, swapped = (
        svspark.fit(g, **study.arguments("binary")) for g in (study.genotypes, 2 - study.genotypes)
    )
    np.testing.assert_allclose(
        original[["log_or", "log_or_se"]], swapped[["log_or", "log_or_se"]] * [-1, 1], 1e-3, 1e-4
    )


@pytest.mark.parametrize(
    ("traits", "options", "message"),
    [
        (["continuous"], {}, "not binary, so --prevalence needs --primary"),
        (["disease", "binary"], {}, "With several traits"),
        (["disease"], {"method": "published"}, "not supported with --method published"),
    ],
)
def test_a_prevalence_without_one_disease_is_refused(traits, options, message):
    study = make_study(1, 200, 2)
    with pytest.raises(InputError, match=message):
        svspark.fit(
            study.genotypes, {name: study.columns[name] for name in traits}, prevalence=PREVALENCE, **options
        )
