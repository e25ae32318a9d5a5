"""Times to an event and visits through the commands, on a simulated cohort."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.pvalues import log_p_to_z
from tests.reference.outcomes import draw_follow_up, draw_visits

EVENTS = {"trait": "onset", "event": "event", "entry": "age"}
SAMPLED = {"primary": "disease", "prevalence": 0.06}


def simulate_cohort(directory, **options):
    return Path(svspark.simulate(outcomes=True, pcs=2, out=directory, **options))


@pytest.fixture(scope="module")
def study(spark, tmp_path_factory):
    return simulate_cohort(
        tmp_path_factory.mktemp("outcomes"), samples=3000, variants=440, causal=1, signal=14
    )


def build_input_options(directory, by_visit):
    shared = {"genotypes": directory / "genotypes", "covariates": "sex,PC1,PC2"}
    if by_visit:
        return shared | {
            "pheno": directory / "visits.tsv",
            "covar": directory / "pheno.tsv",
            "trait": "score",
            "time": "years",
        }
    return shared | {"pheno": directory / "pheno.tsv"} | EVENTS


@pytest.mark.parametrize("by_visit", [False, True])
def test_a_scan_finds_the_simulated_effects_and_reports_its_model(study, by_visit, tmp_path):
    options = build_input_options(study, by_visit) | SAMPLED | {"transform": "none"}
    result = svspark.scan(**options, out=tmp_path)
    rows = result.sumstats().merge(pd.read_table(study / "truth.tsv"), on=["trait", "id"])
    assert (
        set(rows.trait)
        == set(result.summary["traits"])
        == ({"score_level", "score_slope"} if by_visit else {"onset"})
    )
    assert np.abs((rows.beta - rows.effect) / rows.se).max() < 3.5 and rows.p.max() < 5e-8
    loci = result.loci()
    report = (tmp_path / "report.html").read_text()
    assert set(loci.trait) == set(rows.trait)
    if by_visit:
        assert np.abs((loci.beta_gxt - loci.beta) / loci.se_gxt).max() < 3 and (loci.p_gamma3 > 1e-3).all()
        assert "random slope on years" in report and "per unit of time" in report and "β with γ₃" in report
        assert result.summary["traits"]["score_level"]["n_visits"] == len(pd.read_table(study / "visits.tsv"))
    else:
        assert all(
            words in report for words in ("proportional hazards", "hazard ratio", "weighted by the inverse")
        )
        assert loci.beta_gxt.isna().all() and "time_to_event" not in report
        assert (
            result.summary["traits"]["onset"]["levels"]["event"]
            == pd.read_table(study / "pheno.tsv").event.sum()
        )


@pytest.mark.parametrize("by_visit", [False, True])
def test_a_set_of_one_variant_has_that_variants_test(study, by_visit, tmp_path):
    names = [f"v{k}" for k in range(1, 101)]
    options = build_input_options(study, by_visit) | {"threshold": 1e-300}
    pd.DataFrame({"set": names, "id": names}).to_csv(tmp_path / "sets.csv", index=False)
    sets = svspark.sets(**options, sets=tmp_path / "sets.csv", max_maf=0.2, out=tmp_path / "sets").sumstats()
    variants = svspark.scan(**options, out=tmp_path / "scan").sumstats()
    rows = sets.query("status == 'ok'").merge(variants, left_on=["trait", "set"], right_on=["trait", "id"])
    assert len(rows) >= 10 and rows.beta_carrier.notna().all()
    # A set fills in the missing calls that a variant's own test leaves out.
    assert list(log_p_to_z(np.log(rows.p_burden))) == pytest.approx(log_p_to_z(np.log(rows.p_y)), abs=0.4)


@pytest.mark.parametrize("by_visit", [False, True])
def test_the_polygenic_model_adds_power(spark, by_visit, tmp_path):
    directory = simulate_cohort(
        tmp_path / "cohort", samples=3000, variants=440, causal=0, polygenic=22, h2=0.7, ld=0
    )
    causal = pd.read_table(directory / "truth.tsv").query("trait == 'biomarker'").id
    strength = []
    for polygenic in False, True:
        result = svspark.scan(
            **build_input_options(directory, by_visit),
            polygenic=polygenic,
            threshold=1e-300,
            out=tmp_path / str(polygenic),
        )
        rows = result.sumstats("score_level" if by_visit else "onset")
        strength.append(rows.mlog10p[rows.id.isin(causal)].sum())
    assert strength[1] > 1.3 * strength[0]


@pytest.mark.parametrize("by_visit", [False, True])
def test_relatives_inflate_no_test(by_visit):
    """Everyone has three copies, who share their genotypes and their outcome."""
    rng = np.random.default_rng(0)
    n = 500
    g = rng.binomial(2, 0.3, (1500, n)).repeat(4, 1)
    level = rng.standard_normal(n)
    pairs = [(4 * k + a, 4 * k + b, 0.5) for k in range(n) for a in range(4) for b in range(a)]
    if by_visit:
        time, trait = (x.repeat(4, 0) for x in draw_visits(rng, level, 0.2 * level, rng.integers(1, 5, n)))
        expected_options = {"time": time}
    else:
        _, trait, event = (x.repeat(4) for x in draw_follow_up(rng, 0 * level))
        expected_options = {"event": event}
    kinship = pd.DataFrame(pairs, columns=["ID1", "ID2", "kinship"])
    ignored, corrected = (
        np.mean(log_p_to_z(np.log(svspark.fit(g, trait, **expected_options, kinship=item).p)) ** 2)
        for item in (None, kinship)
    )
    assert ignored > 3 and corrected == pytest.approx(1, abs=0.12)
