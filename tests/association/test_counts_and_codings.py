"""The columns that describe a variant, the sex chromosomes, and the codings."""

import shutil
import subprocess
from math import lgamma

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import svspark
from svspark.association.variants.coding import compute_max3_log_p
from svspark.association.variants.hardy_weinberg import compute_exact_p
from svspark.genotypes.values import from_values
from svspark.results.columns import Status
from tests.reference.studies import make_study
from tests.reference.traits import create_trait_scanner, make_trait

STUDY = make_study(seed=6, n=800, variants=30)
DISEASE = STUDY.columns["disease"]


def enumerate_hwe_p(a, heterozygotes, b):
    n = a + heterozygotes + b
    rare = heterozygotes + 2 * min(a, b)
    possible = np.arange(rare % 2, rare + 1, 2)
    logs = np.array(
        [
            h * np.log(2) - lgamma(h + 1) - lgamma((rare - h) / 2 + 1) - lgamma(n - (rare + h) / 2 + 1)
            for h in possible
        ]
    )
    weights = np.exp(logs - logs.max())
    return weights[logs <= logs[possible == heterozygotes] + 1e-9].sum() / weights.sum()


def test_hardy_weinberg_against_enumeration():
    rng = np.random.default_rng(0)
    counts = [
        rng.multinomial(rng.choice([3, 20, 500, 8000]), rng.dirichlet([20, 30 * rng.random(), 5]))
        for _ in range(150)
    ]
    actual = compute_exact_p(np.array([[*row, 0] for row in counts]))
    assert np.log(actual + 1e-250) == pytest.approx(
        np.log([enumerate_hwe_p(*row) + 1e-250 for row in counts]), abs=1e-7
    )
    assert np.isnan(compute_exact_p(np.array([[0, 0, 0, 5]]))[0])


def test_hardy_weinberg_in_controls_is_plink2s(public_data, tmp_path):
    if not shutil.which("plink2"):
        pytest.skip("needs plink2")
    from bed_reader import open_bed

    directory = public_data / "asthma"
    table = pd.read_csv(directory / "pheno.tsv", sep="\t")
    table.IID[table.casecontrol == 0].to_frame().assign(FID=0)[["FID", "IID"]].to_csv(
        tmp_path / "keep", sep="\t", index=False, header=False
    )
    subprocess.run(
        ["plink2", "--bfile", directory / "asthma", "--keep", "keep", "--hardy"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    result = svspark.fit(open_bed(directory / "asthma.bed").read().T, table.casecontrol)
    assert np.log(result.hwe_p).tolist() == pytest.approx(
        np.log(pd.read_csv(tmp_path / "plink2.hardy", sep="\t").P).tolist(), abs=1e-4
    )


def test_frequencies_and_info():
    dosages = make_study(seed=6, n=800, variants=30, dosages=True).genotypes
    result = svspark.fit(dosages, DISEASE)
    af = np.nanmean(dosages, 1) / 2
    called = (~np.isnan(dosages)).sum(1)
    expected = {
        "af": af,
        "mac": 2 * called * np.minimum(af, 1 - af),
        "call_rate": called / 800,
        "info": np.nanvar(dosages, 1) / (2 * af * (1 - af)),
        "af_cases": np.nanmean(dosages[:, DISEASE == 1], 1) / 2,
        "af_controls": np.nanmean(dosages[:, DISEASE == 0], 1) / 2,
    }
    assert np.allclose(result[list(expected)], pd.DataFrame(expected), equal_nan=True)
    assert svspark.fit(dosages, STUDY.columns["continuous"]).af_cases.isna().all()


def scan_with_sex(values, chroms, sex, rows=slice(None)):
    y = np.full(800, np.nan)
    y[rows] = DISEASE[rows]
    trait = make_trait("binary", y, np.column_stack([STUDY.covariates[:, 0], sex]), sex=sex)
    return pd.DataFrame(create_trait_scanner(trait).scan(from_values(values), np.array(chroms, object)))


def test_sex_chromosomes():
    rng = np.random.default_rng(1)
    sex = rng.integers(1, 3, 800).astype(np.int8)
    male = sex == 1
    diploid = rng.binomial(2, 0.3, 800)
    haploid = 2.0 * rng.binomial(1, 0.3, 800)
    x = np.where(male, haploid, diploid)
    y = np.where(male, haploid, np.nan)
    chroms = ["X", "1", "Y", "XY", "MT", "X"]
    result = scan_with_sex(np.array([x, x, y, diploid, haploid, x]), chroms, sex).set_index(
        pd.Index([*chroms[:5], "again"])
    )
    alleles = diploid[~male].sum() + haploid[male].sum() / 2
    assert (result.mac["X"], result.af["X"]) == pytest.approx((alleles, alleles / (800 + (~male).sum())))
    assert result.hwe_p["X"] == pytest.approx(enumerate_hwe_p(*np.bincount(diploid[~male & (DISEASE == 0)])))
    assert result.beta["X"] == result.beta["1"] == result.beta["again"] and result.hwe_p["1"] < 1e-10
    assert (result.mac["XY"], result.mac["MT"]) == (diploid.sum(), haploid.sum() / 2)
    males_alone = svspark.fit(haploid[male], DISEASE[male], STUDY.covariates[male, 0]).iloc[0]
    assert (result.n["Y"], result.call_rate["Y"], result.mac["Y"]) == (male.sum(), 1, haploid[male].sum() / 2)
    assert result.beta["Y"] == pytest.approx(males_alone.beta) and result.hwe_p[["Y", "MT"]].isna().all()
    women_only = scan_with_sex(np.array([x, y]), ["X", "Y"], sex, ~male)
    assert list(women_only.status) == [Status.ok, Status.monomorphic] and list(women_only.n) == [
        (~male).sum(),
        0,
    ]


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("coding", ["dominant", "recessive"])
def test_a_coding_is_the_additive_test_of_the_coded_value(coding, dosages):
    values = make_study(seed=6, n=800, variants=30, dosages=dosages).genotypes
    coded = np.minimum(values, 1) if coding == "dominant" else np.maximum(values - 1, 0)
    result = svspark.fit(values, DISEASE, coding=coding)
    plain = svspark.fit(coded, DISEASE, min_mac=0)
    carriers = np.minimum((coded >= 0.5).sum(1), (coded < 0.5).sum(1))
    tested = (carriers >= 5) & (result.mac >= 5)
    assert list(result.p.notna()) == list(tested) and 5 < tested.sum() < 30
    same = ["beta"] if dosages else ["beta", "se", "mlog10p"]  # imputation info is the uncoded dosage's
    assert np.allclose(result[tested][same], plain[tested][same])
    assert np.allclose(result.af, np.nanmean(values, 1) / 2)


@pytest.mark.parametrize("t", [1.0, 3.0, 5.0, 29.9, 30.1])
def test_max3_tail_by_integration_over_the_plane(t):
    g = np.random.default_rng(2).binomial(2, 0.3, 5000)
    coded = np.array([g > 0, g, g > 1]) - np.array([g > 0, g, g > 1]).mean(1, keepdims=True)
    axes = coded @ np.linalg.qr(coded[[0, 2]].T)[0] / np.linalg.norm(coded, axis=1, keepdims=True)
    angles = np.linspace(0, np.pi, 400_001)[:-1]
    radius = t / np.abs(axes @ [np.cos(angles), np.sin(angles)]).max(0)
    expected = -t * t / 2 + np.log(np.mean(np.exp((t * t - radius**2) / 2)))
    log_p = np.array([[-0.1], [-0.2], [np.log(2) + stats.norm.logsf(t)]])
    assert compute_max3_log_p(log_p, (coded**2).sum(1)[:, None])[0] == pytest.approx(expected, abs=1e-3)


def test_max3_keeps_the_additive_estimate_and_is_that_test_without_homozygotes():
    results = {
        c: svspark.fit(STUDY.genotypes, DISEASE, coding=c)
        for c in ("max3", "additive", "dominant", "recessive")
    }
    max3 = results.pop("max3")
    additive = results["additive"]
    smallest = np.fmin.reduce([result.p for result in results.values()])
    tested = additive.p.notna()
    assert max3.beta.equals(additive.beta) and set(max3.test[tested]) == {"max3"}
    assert ((max3.p >= smallest * (1 - 1e-9)) & (max3.p <= 3 * smallest))[tested].all()
    none = tested & (np.nanmax(STUDY.genotypes, 1) < 2)
    assert none.any() and np.allclose(max3.mlog10p[none], additive.mlog10p[none], atol=1e-6)
