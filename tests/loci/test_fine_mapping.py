import shutil

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.association.scanner import PreparedTrait, TraitScanner
from svspark.genotypes.matrices import Calls, quantize_dosages
from svspark.io.tables.columns import Values
from svspark.loci import finding, susie, windows
from svspark.loci.correlation import Adjustment, Correlation
from svspark.loci.region_genotypes import RegionGenotypes
from svspark.loci.region_variants import NO_GROUP
from svspark.options.association import FilterOptions, ModelOptions
from svspark.study.trait import SampleSet, Trait
from tests.loci.studies import haplotype_calls, residual_correlations, susie_rss, write_genotypes

N, PER_REGION, N_REGIONS = 3000, 150, 3


def scan(folder, people, out, **options):
    options = {"trait": "y", "covariates": "ancestry", "structure": "none", "transform": "none"} | options
    return svspark.scan(folder / "g.bed", people, out=out, **options)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three regions, with one, two and three signals, in two ancestries of different frequencies."""
    folder, rng = tmp_path_factory.mktemp("regions"), np.random.default_rng(4)
    calls = np.vstack([np.hstack([haplotype_calls(rng, PER_REGION, N // 2) for _ in "ab"]) for _ in range(3)])
    causal = [70, 190, 260, 320, 375, 430]
    people = pd.DataFrame({"ancestry": np.arange(N) // (N // 2)})
    people["y"] = 0.27 * calls[causal].sum(0) + people["ancestry"] + rng.normal(size=N)
    pos = 10**7 + 1000 * np.tile(np.arange(PER_REGION), N_REGIONS)
    people["IID"] = write_genotypes(folder / "g", calls, pos, np.repeat(["1", "2", "3"], PER_REGION))
    return folder, people, calls, causal, scan(folder, people, folder / "out")


def test_each_signal_has_a_set_that_holds_its_cause(study):
    folder, _, _, causal, result = study
    sets, loci = result.credible_sets(), result.loci()
    each = sets.groupby(["locus", "signal"])
    assert sorted(v for _, members in each for v in causal if f"v{v}" in set(members.id)) == causal
    assert len(each) == loci.n_signals.sum() == result.summary["traits"]["y"]["n_signals"] == len(causal)
    assert (sets.coverage >= 0.95).all() and (each.size() == each.set_size.first()).all()
    assert (sets.chrom == loci.set_index("locus").chrom[sets.locus].to_numpy()).all()
    written = pd.read_csv(folder / "out/credible_sets.tsv", sep="\t", dtype={"chrom": str})
    pd.testing.assert_frame_equal(written, sets.dropna(axis=1, how="all"), check_dtype=False, rtol=1e-5)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_inclusion_probabilities_and_sets_are_susiers(study, tmp_path):
    folder, people, calls, _, result = study
    rows, sets = result.sumstats(), result.credible_sets()
    pips = pd.read_parquet(folder / "out/loci_data/regions.parquet").set_index("id").pip
    regions = dict(list(rows.groupby("chrom")))
    inputs = [
        (own.beta / own.se, residual_correlations(1.0 * calls[own.index], people.ancestry, np.ones(N)))
        for own in regions.values()
    ]
    for (chrom, own), (their_pips, their_sets) in zip(regions.items(), susie_rss(tmp_path, inputs, N)):
        np.testing.assert_allclose(pips[own.id], their_pips, atol=0.01)
        theirs = {frozenset(own.id.iloc[each]) for each in their_sets}
        assert {
            frozenset(each.id) for _, each in sets[sets.chrom == chrom].groupby(["locus", "signal"])
        } == theirs


@pytest.mark.parametrize("has_dosages", [False, True])
def test_correlations_are_those_of_the_weighted_residuals(has_dosages):
    rng = np.random.default_rng(5)
    values = haplotype_calls(rng, 40, 20_011).astype(float)
    x = values[3] + rng.normal(size=values.shape[1])
    if has_dosages:
        values[::2] += (1 - values[::2]) * rng.beta(0.1, 1, values[::2].shape)
    values[rng.random(values.shape) < 0.03] = np.nan
    rows = np.flatnonzero(rng.random(len(x)) < 0.8)
    ill = 1.0 * (x + rng.normal(size=len(x)) > 2)[rows]
    people = SampleSet(len(x), rows, np.zeros(len(rows), np.int8), {"x": Values(x[rows])})
    scanner = TraitScanner(PreparedTrait(Trait("y", "binary", people, ill), ModelOptions(), FilterOptions()))
    null, samples = scanner.analysis("").null, scanner.groups("").samples
    blocks = [(part, quantize_dosages(values[part])) for part in np.array_split(rng.permutation(40), 3)]
    assert isinstance(blocks[0][1], Calls) != has_dosages
    correlation = Correlation(
        RegionGenotypes.from_blocks(blocks, 40, samples, has_dosages),
        Adjustment.from_analysis(scanner.analysis(""), samples),
    )
    expected = residual_correlations(values[:, rows], x[rows], null.sample_information)
    np.testing.assert_allclose(correlation.multiply(np.eye(40)), expected, atol=2e-4)
    np.testing.assert_allclose(
        correlation.compute_submatrix(np.array([7, 2])), expected[np.ix_([7, 2], [7, 2])], atol=2e-4
    )


@pytest.mark.parametrize("n_signals", [1, 2, 3, 12])
@pytest.mark.parametrize("seed", range(4))
def test_the_fit_in_single_precision_is_that_of_the_whole_matrix(seed, n_signals):
    rng = np.random.default_rng(seed)
    r = np.corrcoef(haplotype_calls(rng, 200, 1000, 0.99))
    values, vectors = np.linalg.eigh(r)
    root = vectors * np.sqrt(values.clip(0))
    z = r[rng.choice(200, n_signals)].T @ rng.normal(0, 10, n_signals) + root @ rng.normal(size=200)
    fit = susie.fit_effects(z, lambda columns: np.matmul(r, columns, dtype=np.float32).astype(float), 10)
    np.testing.assert_allclose(
        fit.inclusion, susie._fit_low_rank(z, root, 10).select_supported().inclusion, atol=0.01
    )


def test_weak_effects_add_nothing_to_a_pip():
    fit = susie.fit_effects(np.array([7, 1.9, -1.8, 0.6]), lambda columns: columns, 10)
    np.testing.assert_allclose(fit.inclusion, [1, 0, 0, 0], atol=1e-6)


def test_a_signal_that_ld_masks_is_found():
    correlation = np.eye(80)
    correlation[0, 1] = correlation[1, 0] = 0.67
    fit = susie.fit_effects(np.r_[2.3, 8.8, np.zeros(78)], correlation.__matmul__, 10)
    assert (fit.inclusion[:2] > 0.99).all() and fit.inclusion[2:].max() < 0.01


@pytest.fixture(scope="module")
def strong(tmp_path_factory):
    """A disease with one very strong variant, whose weak LD reaches far, and an independent weak one."""
    folder, rng = tmp_path_factory.mktemp("strong"), np.random.default_rng(6)
    calls = haplotype_calls(rng, 120, 6000, 0.96)
    people = pd.DataFrame({"ancestry": rng.normal(size=6000)})
    people["y"] = 1 * (1.2 * calls[30] + 0.3 * calls[115] + rng.normal(size=6000) > 1)
    people["IID"] = write_genotypes(folder / "g", calls, 10**7 + 3000 * np.arange(120))
    return folder, people


def test_echoes_join_the_locus_of_their_signal(strong, tmp_path):
    clumps = scan(*strong, tmp_path / "clumps", max_signals=0).loci()
    loci = (result := scan(*strong, tmp_path / "loci")).loci()
    assert list(result.credible_sets().set_index("id").log_or[loci.id]) == list(loci.log_or)
    assert len(clumps) > 2 and clumps.n_signals.isna().all()
    assert list(loci.id) == ["v30", "v115"] and list(loci.n_signals) == [1, 1]
    assert loci.n_echoes.sum() == len(clumps) - 2
    assert (loci.n_hits.sum(), loci.n_variants.sum()) == (clumps.n_hits.sum(), clumps.n_variants.sum())
    assert set(clumps.id) - set(loci.id) <= set(loci.members[0].split(","))

    logistic = scan(*strong, tmp_path / "logit", link="logit", threshold=1e-300).sumstats().set_index("id")
    np.testing.assert_allclose(
        loci[["log_or", "log_or_se"]], logistic.loc[loci.id, ["beta", "se"]], rtol=1e-4
    )


@pytest.mark.parametrize("broken", ["find_signals", "BlockFile"])
def test_a_failed_fine_mapping_leaves_the_clumps(strong, tmp_path, monkeypatch, broken):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(finding, broken, fail)
    result = scan(*strong, tmp_path)
    assert set(result.loci().fine_mapping) == {"failed"} and result.credible_sets().empty
    assert "could not be fine-mapped" in (tmp_path / "report.html").read_text()


def test_a_region_past_the_limit_keeps_its_strongest_variants(strong, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOW_VARIANTS", 50)
    result = scan(*strong, tmp_path)
    assert set(result.loci().fine_mapping) == {"partial"} and "v30" in set(result.credible_sets().id)
    assert pd.read_parquet(tmp_path / "loci_data/regions.parquet").pip.count() < 60


@pytest.mark.parametrize("seed", range(5))
def test_windows_hold_every_lead_once_and_stay_short(seed):
    rng = np.random.default_rng(seed)
    variants = pd.DataFrame({"pos": np.sort(rng.integers(1, 6e7, 2000)), "info": np.nan, "group": NO_GROUP})
    loci = variants.sample(4**seed, random_state=seed)
    found = list(windows.iter_windows(variants, loci, [], 100))
    assert sorted(lead for window in found for lead in window.leads) == sorted(loci.index)
    assert (np.diff(np.concatenate([window.rows for window in found])) > 0).all()
    assert all(set(each.leads) <= set(each.rows) and np.ptp(variants.pos[each.rows]) <= 6e6 for each in found)


def test_a_disease_variant_beside_a_secondary_traits_own_gets_no_set(tmp_path):
    """The disease adds 2 SD to the trait, which biases the joint model at the disease's variant, v25."""
    rng = np.random.default_rng(7)
    calls = haplotype_calls(rng, 30, 150_000, 0.9)
    is_case = rng.random(150_000) < 0.006 * 2.2 ** calls[25]
    sampled = np.r_[np.flatnonzero(is_case)[:1500], np.flatnonzero(~is_case)[:1500]]
    table = pd.DataFrame({"disease": 1 * is_case[sampled], "ancestry": rng.normal(size=3000)})
    table["y"] = 0.5 * calls[4, sampled] + 2 * table["disease"] + rng.normal(size=3000)
    table["IID"] = write_genotypes(tmp_path / "g", calls[:, sampled], 10**7 + 1000 * np.arange(30))
    result = scan(tmp_path, table, tmp_path / "out", primary="disease", prevalence=is_case.mean())
    assert result.sumstats()["p_sv"][25] < 1e-4
    assert result.summary["traits"]["y"]["n_signals"] == 1 and "v4" in set(result.credible_sets()["id"])
