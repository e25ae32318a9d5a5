"""Markers, sample checks, kinship and components, against naive twins, the truth and PLINK 2."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.genotypes.matrices import Calls
from svspark.genotypes.source import FEMALE, MALE
from svspark.genotypes.values import from_values
from svspark.population_structure import king, markers, panel_stages
from svspark.population_structure.pairs import Pairs, unrelated
from svspark.population_structure.panels import Panel, transpose_to_samples
from tests.population_structure.cohorts import Cohort, InMemory, structure_of


def drawn(cohort, n_markers, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    codes = cohort.codes(rng, rng.uniform(0.15, 0.85, n_markers))
    return np.where(rng.random(codes.shape) < missing, 3, codes)


def found_in(codes, **described):
    return structure_of(InMemory(Calls.pack(codes), **described))


def canonical_correlations(first, second):
    first, second = (np.linalg.qr(x - x.mean(0))[0] for x in (first, second))
    return np.linalg.svd(first.T @ second, compute_uv=False)


@pytest.mark.parametrize("seed", range(3))
def test_the_panel_kernels_match_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 4, rng.integers(5, 600, 2))
    frequency, vectors = rng.uniform(0.1, 0.9, len(codes)), rng.standard_normal((len(codes), 3), np.float32)
    panel, used = (
        Panel(transpose_to_samples(Calls.pack(codes).data, codes.shape[1]), frequency),
        np.flatnonzero(rng.random(codes.shape[1]) < 0.7),
    )
    dense = np.where(codes.T == 3, 0, (codes.T - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)))
    np.testing.assert_allclose(panel.project(vectors, used), dense[used] @ vectors, atol=1e-3)
    values = rng.standard_normal((len(used), 2), np.float32)
    np.testing.assert_allclose(panel.sums(values, used), dense[used].T @ values, atol=1e-3)
    np.testing.assert_allclose(panel.product(vectors, used), dense[used].T @ dense[used] @ vectors, atol=0.05)


def naive_king(codes):
    heterozygous, squares = (codes == 1).sum(0), (codes.astype(float) ** 2).sum(0)
    distance = squares + squares[:, None] - 2 * codes.T.astype(float) @ codes
    return np.triu(0.5 - distance / (2 * (heterozygous + heterozygous[:, None])), 1)


@pytest.mark.parametrize("fst", [0.001, 0.2])
def test_the_screen_keeps_pairs_at_the_third_degree_in_an_ancestry_far_from_the_cohorts(fst):
    rng = np.random.default_rng(4)
    frequency = rng.uniform(0.05, 0.5, 12_000)  # the cohort's
    own = rng.beta(frequency * (1 - fst) / fst, (1 - frequency) * (1 - fst) / fst)
    alleles = rng.random((2, len(own), 600), np.float32) < own[:, None]
    shared = rng.random((len(own), 300)) < 0.25  # as first cousins do
    alleles[0, :, 300:] = np.where(shared, alleles[0, :, :300], alleles[0, :, 300:])
    codes = alleles.sum(0)
    planes = king.compute_bit_planes(transpose_to_samples(Calls.pack(codes).data, 600), frequency)
    pairs = king.Screen.of(frequency, 500_000, 0.0442).pairs(planes, planes, 10**6)
    is_close = naive_king(codes) > 0.06
    assert is_close.sum() > 150 and is_close[pairs.first, pairs.second].sum() >= 0.99 * is_close.sum()


def test_the_screen_gives_kings_estimate_for_every_pair_above_its_floor():
    codes = drawn(Cohort("three generations", 300), 5000)
    frequency, naive = codes.mean(1) / 2, naive_king(codes)
    planes = king.compute_bit_planes(transpose_to_samples(Calls.pack(codes).data, 300), frequency)
    screen = king.Screen.of(frequency, 300, 0.0442)
    pairs = screen.pairs(planes, planes, 10**6)
    np.testing.assert_allclose(pairs.kinship, naive[pairs.first, pairs.second], atol=1e-6)
    assert (pairs.kinship > 0.05).sum() == (naive > 0.05).sum() > 800
    assert screen.noise == pytest.approx(naive[:150, 150:].std(), rel=0.05)
    assert len(screen.pairs(planes, planes, 100)) == 100


@pytest.mark.parametrize(("pedigree", "fst"), [("three generations", 0.1), ("twins", 0), ("unrelated", 0.1)])
def test_the_true_pairs_are_found_with_their_kinship(pedigree, fst):
    cohort = Cohort(pedigree, 1200, fst)  # in two panels
    structure = found_in(drawn(cohort, 9000, missing=0.02))
    truth, found = cohort.relationship.toarray() - np.eye(1200), structure.pairs.relationship(1200).toarray()
    assert not found[truth == 0].any() and np.count_nonzero(found) >= 0.99 * np.count_nonzero(truth)
    assert np.abs(found - truth)[found > 0].max(initial=0) < 0.07
    assert structure.components.n_real == (fst > 0)


def test_relatives_are_projected_onto_the_scale_of_the_unrelated():
    cohort = Cohort("sib pairs", 400, 0.02)
    structure = found_in(drawn(cohort, 6000))
    table = structure.sample_table().assign(ancestry=cohort.ancestry)
    slopes = [np.polyfit(part["ancestry"], part["PC1"], 1)[0] for _, part in table.groupby("unrelated")]
    assert slopes[0] / slopes[1] == pytest.approx(1, abs=0.05)


def test_a_region_in_weak_long_ld_gets_no_component():
    rng, codes = np.random.default_rng(1), drawn(Cohort("unrelated", 2000), 3000)
    codes[1000:1040] = rng.binomial(2, 0.3 + 0.17 * rng.binomial(2, 0.5, 2000), (40, 2000))
    assert found_in(codes).components.n_real == 0


def test_markers_are_chosen_by_their_calls_alone():
    rng, codes = np.random.default_rng(2), drawn(Cohort("unrelated", 800), 500)
    echoes = np.where(rng.random(codes.shape) < 0.9, codes, 1)
    faulty = [
        rng.binomial(2, 0.01, (50, 800)),
        rng.choice([0, 1], (50, 800), p=[0.2, 0.8]),
        rng.integers(0, 4, (50, 800)),
    ]
    everything = np.vstack([np.stack([codes, echoes], 1).reshape(1000, 800), *faulty, codes])
    assert found_in(everything).basis["n_markers"] == 500


def test_dosages_count_as_their_nearest_calls():
    codes = drawn(Cohort("sib pairs", 100), 50, missing=0.1)
    values = np.where(codes == 3, np.nan, 0.2 + 0.8 * codes)
    assert np.array_equal(markers.nearest_calls(from_values(values)).codes(), codes)


def test_the_sample_checks_are_plain_counts_and_show_the_sex():
    rng, codes = np.random.default_rng(3), drawn(Cohort("unrelated", 203), 700)
    is_male, chroms = np.arange(203) % 2 == 0, np.repeat(["1", "X"], [600, 100])
    codes[600:, is_male] = 2 * rng.binomial(1, codes[600:].mean(1, keepdims=True) / 2, (100, is_male.sum()))
    codes[rng.random(codes.shape) < np.r_[0.3, np.full(202, 0.01)]] = 3
    stated = np.where(is_male, MALE, FEMALE)
    stated[[5, 6]] = MALE, 0
    table, autosomes = found_in(codes, chroms=chroms, sex=stated).samples, codes[:600]
    np.testing.assert_allclose(table["call_rate"], (autosomes != 3).mean(0), atol=1e-6)
    np.testing.assert_allclose(
        table["heterozygosity"], (autosomes == 1).sum(0) / (autosomes != 3).sum(0), atol=1e-6
    )
    assert table["sex_from_x"].tolist() == np.where(is_male, MALE, FEMALE).tolist()
    assert table.index[table["sex_mismatch"].fillna(0) == 1].tolist() == [5] and pd.isna(
        table["sex_mismatch"][6]
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_unrelated_subset_has_no_pair_and_cannot_grow(seed):
    rng = np.random.default_rng(seed)
    relationship = Pairs(*rng.integers(200, size=(2, 300)), np.full(300, 0.25)).distinct().relationship(200)
    chosen = unrelated(relationship, rng.random(200))
    assert np.array_equal(relationship @ chosen == 0, chosen)


def test_one_large_family_keeps_its_closest_pairs_within_the_limit(monkeypatch, caplog):
    monkeypatch.setattr(panel_stages, "MAX_PAIRS", 1000)
    structure = found_in(drawn(Cohort("three generations", 500), 5000))
    assert len(structure.pairs) == 1000 and structure.pairs.by_degree()["first"] == 750
    assert structure.basis["least_kinship"] > 0.1 and "the limit" in caplog.text


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_hapmap_agrees_with_plink2(public_data, tmp_path):
    prefix = public_data / "ordinalgwas" / "hapmap3"
    svspark.structure(f"{prefix}.bed", out=tmp_path / "ours")
    command = ["plink2", "--bfile", prefix, "--autosome", "--out", tmp_path / "theirs", "--maf", "0.05"]
    subprocess.run([*command, "--pca", "4", "--make-king-table"], check=True, capture_output=True)
    ours, theirs = (pd.read_table(tmp_path / name) for name in ("ours/samples.tsv", "theirs.eigenvec"))
    leading = ["PC1", "PC2"]  # plink2's later ones are noise, or each a pair of siblings
    assert canonical_correlations(ours[leading].to_numpy(), theirs[leading].to_numpy()).min() > 0.995
    pairs, expected = (pd.read_table(tmp_path / name) for name in ("ours/pairs.tsv", "theirs.kin0"))
    found = {frozenset(pair) for pair in zip(pairs["IID1"], pairs["IID2"])}
    close = expected[expected["KINSHIP"] > 0.06]
    assert len(close) and {frozenset(pair) for pair in zip(close["IID1"], close["IID2"])} <= found
