"""The dense mixed model: its choice, its estimates against generalized least squares, and its calibration."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import svspark
from svspark.errors import InputError
from svspark.population_structure import relationship
from tests.population_structure.breeding import (
    Population,
    build_trait_arguments,
    select_samples,
    simulate_herd,
    simulate_inbred_lines,
)
from tests.population_structure.cohorts import Cohort


def compute_mean_chi2(p):
    return np.nanmean(stats.chi2.isf(p, 1))


def compute_structure(population, directory):
    """Return the keywords that give `fit` the population's structure, and the structure's record."""
    structure = svspark.structure(population.write_bed(directory / "g.bed"), out=directory / "structure")
    record = json.loads((directory / "structure" / "structure.json").read_text())
    return {"structure": structure, "samples": population.sample_ids}, record


def compute_relationship(codes):
    frequency = codes.mean(1, keepdims=True) / 2
    standardized = (codes - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))
    matrix = standardized.T @ standardized
    return matrix / matrix.diagonal().mean()


def fit_gls(y, design, covariance):
    """Return the last coefficient, its standard error, and −2 log of the restricted likelihood."""
    precision, df = np.linalg.inv(covariance), len(y) - design.shape[1]
    inverse = np.linalg.inv(design.T @ precision @ design)
    beta = inverse @ design.T @ precision @ y
    variance = (y - design @ beta) @ precision @ (y - design @ beta) / df
    deviance = df * np.log(variance) + np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(inverse)[1]
    return beta[-1], np.sqrt(variance * inverse[-1, -1]), deviance


@pytest.fixture(scope="module")
def herd(tmp_path_factory):
    population = simulate_herd(np.random.default_rng(3), 600, 6, 4000)
    return population, *compute_structure(population, tmp_path_factory.mktemp("herd"))


def test_a_continuous_trait_gets_the_estimates_of_generalized_least_squares(herd):
    (population, options, _), rng = herd, np.random.default_rng(0)
    y, age, markers = population.draw_liabilities(rng, 1)[0], rng.normal(size=600), population.maf >= 0.05
    design, identity = np.column_stack([np.ones(600), age]), np.eye(600)
    whole_genome = compute_relationship(population.codes[markers])
    ratio = optimize.minimize_scalar(
        lambda x: fit_gls(y, design, identity + x * whole_genome)[2], bounds=(0, 9)
    ).x
    variants = np.flatnonzero(markers)[::700]
    rows = svspark.fit(
        population.codes[variants], y, age, chrom=population.chroms[variants], transform="none", **options
    )
    for variant, (_, row) in zip(variants, rows.iterrows()):
        other_chromosomes = compute_relationship(
            population.codes[markers & (population.chroms != population.chroms[variant])]
        )
        beta, se, _ = fit_gls(
            y, np.c_[design, population.codes[variant]], identity + ratio * other_chromosomes
        )
        assert (row.beta, row.se) == pytest.approx((beta, se), abs=2e-3 * se)
        assert row.p == pytest.approx(2 * stats.t.sf(abs(beta / se), 597), rel=0.01)


def test_conjugate_gradients_agree_with_the_exact_model(herd, monkeypatch):
    population, options, _ = herd
    y = population.draw_liabilities(np.random.default_rng(1), 1)[0]
    genotypes = population.codes[(population.chroms == 4) & (population.maf > 0.01)]
    exact = svspark.fit(genotypes, y, chrom="chr4", **options)
    monkeypatch.setattr(relationship, "MAX_EXACT_SAMPLES", 100)
    iterative = svspark.fit(genotypes, y, chrom="chr4", **options)
    assert not np.array_equal(iterative.se, exact.se)
    assert np.abs(iterative.beta / iterative.se - exact.beta / exact.se).max() < 0.25
    assert np.sqrt(np.mean(np.log(iterative.se / exact.se) ** 2)) < 0.04


def test_every_trait_model_is_calibrated(herd):
    population, options, _ = herd
    variants = np.flatnonzero(population.is_null & (population.maf > 0.05))[::4]
    dense, independent = {}, {}
    for name, (arguments, is_sampled) in build_trait_arguments(np.random.default_rng(2), population).items():
        subset = select_samples(arguments | options, is_sampled)
        genotypes = population.codes[variants][:, is_sampled]
        dense[name] = compute_mean_chi2(svspark.fit(genotypes, chrom=population.chroms[variants], **subset).p)
        independent[name] = compute_mean_chi2(svspark.fit(genotypes, **subset | {"structure": "none"}).p)
    assert np.mean(list(independent.values())) > 1.6
    assert np.mean(list(dense.values())) == pytest.approx(1, abs=0.1)
    assert all(0.65 < chi2 < 1.35 for chi2 in dense.values())


def test_a_scan_chooses_the_model_and_keeps_no_genotypes(herd, tmp_path):
    population, options, record = herd
    y = population.draw_liabilities(np.random.default_rng(4), 1)[0]
    table = pd.DataFrame({"IID": population.sample_ids, "y": y})
    result = svspark.scan(population.write_bed(tmp_path / "g.bed"), table, trait="y", out=tmp_path / "out")
    structure, trait = result.summary["structure"], result.summary["traits"]["y"]
    assert structure["model"] == "dense" and structure["null_chi2"] == record["confounding"]["chi2"]
    assert trait["mixed_model"] and trait["n_components"] == 0
    expected = svspark.fit(population.codes, y, chrom=population.chroms, **options)
    np.testing.assert_allclose(result.sumstats("y").beta, expected.beta, rtol=1e-3, atol=1e-5)
    assert not [
        file for file in (tmp_path / "out").rglob("*") if "marker" in file.name or "sealed" in file.name
    ]


def test_a_data_frame_gives_the_rows_of_fit(herd, spark):
    population, options, _ = herd
    y, variants = population.draw_liabilities(np.random.default_rng(7), 1)[0], np.arange(0, 1200, 100)
    cells = [
        (str(population.chroms[k]), int(k) + 1, f"v{k}", "A", "G", population.codes[k].tolist())
        for k in variants
    ]
    schema = "chrom string, pos int, id string, ref string, alt string, genotypes array<int>"
    table = pd.DataFrame({"IID": population.sample_ids, "y": y})
    rows = svspark.scan_dataframe(spark.createDataFrame(cells, schema), pheno=table, trait="y", **options)
    expected = svspark.fit(population.codes[variants], y, chrom=population.chroms[variants], **options)
    np.testing.assert_allclose(rows.toPandas().sort_values("pos").beta, expected.beta, rtol=1e-3, atol=1e-5)


def test_set_tests_are_calibrated(tmp_path):
    rng = np.random.default_rng(6)
    population = simulate_herd(rng, 600, 6, 8000, min_frequency=0.01)
    traits = pd.DataFrame(population.draw_liabilities(rng, 2).T, columns=["y1", "y2"])
    is_rare = population.is_null & (population.maf > 0) & (population.maf < 0.05)
    variants = np.flatnonzero(is_rare)
    genes = [f"gene{population.chroms[variant]}_{index // 6}" for index, variant in enumerate(variants)]
    (tmp_path / "sets.txt").write_text("".join(f"v{k} {gene} lof\n" for k, gene in zip(variants, genes)))
    genotypes, table = population.write_bed(tmp_path / "g.bed"), traits.assign(IID=population.sample_ids)
    options = {"trait": ["y1", "y2"], "sets": tmp_path / "sets.txt", "max_maf": 0.05}
    dense, independent = (
        svspark.sets(genotypes, table, out=tmp_path / name, structure=structure, **options)
        for name, structure in (("dense", None), ("independent", "none"))
    )
    assert dense.summary["structure"]["model"] == "dense"
    dense, independent = (pd.concat(map(result.sumstats, ["y1", "y2"])) for result in (dense, independent))
    assert compute_mean_chi2(independent.p_skat) > 1.3
    for test in "p_burden", "p_skat", "p_skato":
        assert compute_mean_chi2(dense[test]) == pytest.approx(1, abs=0.15)


def test_a_small_breed_with_a_larger_variance_does_not_inflate_its_private_variants(tmp_path):
    rng = np.random.default_rng(8)
    large, small = (simulate_herd(rng, count, 12, 4800, 20, min_frequency=0.01) for count in (600, 120))
    population = Population(np.hstack([large.codes, small.codes]), large.chroms)
    options, _ = compute_structure(population, tmp_path)
    traits = population.draw_liabilities(rng, 4) * np.repeat([1, 1.6], [600, 120])
    private = population.codes[population.is_null & (large.maf < 0.01) & (small.maf > 0.1)]
    default, without_components = (svspark.fit(private, traits.T, pcs=pcs, **options).p for pcs in (None, 0))
    assert compute_mean_chi2(without_components) > 1.4
    assert compute_mean_chi2(default) == pytest.approx(1, abs=0.2)


def test_inbred_relatives_are_found_without_heterozygotes(tmp_path):
    population = simulate_inbred_lines(np.random.default_rng(0), 400, 200, 8000, chromosome_count=50)
    compute_structure(population, tmp_path)
    pairs = pd.read_csv(tmp_path / "structure" / "pairs.tsv", sep="\t")
    first, second = (pairs[name].str[1:].astype(int) // 20 for name in ("IID1", "IID2"))
    # Doubled haploids of one cross share half of their genome.
    assert (first == second).sum() > 0.97 * 20 * 190
    assert pairs.kinship[first == second].median() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("cohort", [Cohort("unrelated", 600, 0.1), Cohort("nuclear", 600)])
def test_an_outbred_cohort_stays_on_the_sparse_model(cohort, tmp_path):
    rng = np.random.default_rng(0)
    population = Population(cohort.codes(rng, rng.uniform(0.1, 0.5, 8000)), 1 + np.arange(8000) // 400)
    _, record = compute_structure(population, tmp_path)
    assert record["confounding"]["chi2"] == pytest.approx(1, abs=0.02) and record["n_dense_markers"] == 0
    assert not (tmp_path / "structure" / "data" / "markers.parquet").exists()


def build_kinship_table(kinship, min_kinship=-1.0, has_diagonal=False):
    first, second = np.triu_indices(len(kinship), 0 if has_diagonal else 1)
    table = pd.DataFrame({"ID1": first, "ID2": second, "Kinship": kinship[first, second]})
    return table[table.Kinship >= min_kinship]


@pytest.mark.parametrize(
    ("scale", "min_kinship", "tolerance"), [(0.5, -1, 0.05), (1, -2, 0.05), (0.5, 0.0442, 0.2)]
)
def test_a_dense_kinship_table_gives_calibrated_tests(scale, min_kinship, tolerance):
    """The last table lacks the distant pairs, so it can correct only part of the confounding."""
    rng = np.random.default_rng(5)
    population = simulate_inbred_lines(rng, 200, 6, 9600, chromosome_count=200)
    is_common = population.maf > 0.05
    matrix = compute_relationship(population.codes[is_common & ~population.is_null])
    table = build_kinship_table(scale * matrix, min_kinship, has_diagonal=scale == 1)
    traits = pd.DataFrame(population.draw_liabilities(rng, 8).T)
    p = svspark.fit(population.codes[is_common & population.is_null], traits, kinship=table).p
    assert compute_mean_chi2(p) == pytest.approx(1, abs=tolerance) and p.min() > 1e-7


def test_a_full_table_of_an_outbred_cohort_gives_the_results_of_its_related_pairs():
    rng, cohort = np.random.default_rng(0), Cohort("sib pairs", 300)
    codes, y = cohort.codes(rng, rng.uniform(0.1, 0.5, 8000)), cohort.liability(rng)[0]
    tables = (build_kinship_table(compute_relationship(codes) / 2, threshold) for threshold in (-1, 0.0442))
    pd.testing.assert_frame_equal(*(svspark.fit(codes[:50], y, kinship=table) for table in tables))


def test_a_structure_without_its_markers_is_refused(herd, tmp_path):
    population, *_ = herd
    options, _ = compute_structure(population, tmp_path)
    (tmp_path / "structure" / "data" / "markers.parquet").unlink()
    with pytest.raises(InputError, match=r"markers\.parquet does not exist"):
        svspark.fit(population.codes[:5], np.arange(600.0), **options)
