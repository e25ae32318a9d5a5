"""Traits that share their sums give the rows that they give alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from svspark.association import teams
from svspark.association.preparation import open_study
from svspark.association.scanner import PreparedTrait
from svspark.association.trait_batch import TraitBatch
from svspark.genotypes.kernels import rounding
from svspark.genotypes.kernels.sharing import SharedSums
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.inference import cascade
from svspark.options.association import FilterOptions, ModelOptions
from svspark.options.inputs import StudyOptions
from tests.reference.contract import assert_contract
from tests.reference.studies import PREVALENCE, make_study

N = 10_500
VARIANTS = 40
AUTOSOME = np.full(VARIANTS, "1", object)


def traits_of(study, names, **options):
    ids = np.arange(N).astype(str)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(study.columns | dict(zip("xyz", study.covariates.T)) | {"IID": ids})
    table["gappy"] = table.binary.where(rng.random(N) < 0.98)
    table["noisy"] = (table.continuous * (1 + 0.3 * table.x.clip(-2, 2))).where(rng.random(N) < 0.9)
    table["few"], table["same_few"] = (
        table[name].where(table.index % 4 == 0) for name in ("binary", "continuous")
    )
    table["few_carriers"] = table.binary.where(
        (study.genotypes[np.nanstd(study.genotypes, 1).argmax()] == 0) | (rng.random(N) < 0.5)
    )
    # Its controls lack some heterozygotes, so that it fails a filter which the others pass.
    table["skewed"] = 1 * ((study.genotypes[0] == 1) & (rng.random(N) < 0.5))
    model = {name: options.pop(name) for name in ("coding", "prevalence") if name in options}
    filters = FilterOptions(min_hwe=options.pop("min_hwe", 0))
    columns = StudyOptions(table, trait=names.split(","), covariates=list("xyz"), **options)
    people = open_study(
        columns, ModelOptions(**model), Samples.from_ids(ids, None, rng.choice([1, 2], N, p=[0.97, 0.03]))
    )
    return [PreparedTrait(people.trait(name), ModelOptions(**model), filters) for name in people.trait_names]


def scan(batch, genotypes, chroms):
    names = ["a"] * len(chroms)
    block = VariantBlock(build_variant_table(chroms, np.arange(len(chroms)), names, names, names), genotypes)
    rows = pd.concat(make().to_pandas() for _, make in batch.iter_result_tasks(block))
    return {name: table.reset_index(drop=True) for name, table in rows.groupby("trait")}


def assert_as_alone(traits, study, *blocks):
    """Return the rows of the last block."""
    batch = TraitBatch(traits)
    genotypes = from_values(study.genotypes)
    for chroms in blocks:
        together = scan(batch, genotypes, chroms)
        assert len(together) == len(traits)
        for trait in traits:
            ours = together[trait.trait.name]
            [alone] = scan(TraitBatch([trait]), genotypes, chroms).values()
            assert not (np.abs(ours["beta"] - alone["beta"]) / alone["se"] > 1e-4).any()
            pd.testing.assert_frame_equal(ours, alone, rtol=1e-4, atol=1e-4)
    return together


@pytest.fixture(autouse=True)
def unrounded(monkeypatch):
    """Keep the sums exact, so that a comparison shows the least fault in sharing them."""
    monkeypatch.setattr(rounding, "_FEWEST_CARRIERS", N)


@pytest.fixture
def shared_by(monkeypatch):
    """The number of models in the table, for each time that one takes shared sums."""
    calls = []
    get = SharedSums.get

    def counting(self, *arguments):
        calls.append(len(self.tables.models))
        return get(self, *arguments)

    monkeypatch.setattr(SharedSums, "get", counting)
    return calls


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"coding": "dominant"},
        {"interaction": "environment"},
        {"primary": "disease", "prevalence": PREVALENCE},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_traits_share_their_sums(options, dosages, shared_by):
    study = make_study(1, N, VARIANTS, dosages=dosages)
    assert_as_alone(traits_of(study, "binary,gappy,continuous", **options), study, AUTOSOME)
    # A secondary trait has three models. Only traits of the same samples share an interaction's design.
    assert max(shared_by) == (9 if "primary" in options else 2 if "interaction" in options else 3)


def test_traits_share_their_sums_whatever_their_gaps_spreads_and_scores(monkeypatch, shared_by):
    monkeypatch.setattr(cascade, "_LOW_ORDER_MIN_SAMPLES", 1000)
    study = make_study(6, N, VARIANTS)
    rng = np.random.default_rng(6)
    traits = traits_of(study, "gappy,noisy,few_carriers,continuous")
    for k, prepared_trait in enumerate(traits[:2]):
        scores = {
            chrom: np.nan_to_num(prepared_trait.trait.values) + 3 * rng.standard_normal(N) for chrom in "12"
        }
        traits[k] = replace(prepared_trait, trait=replace(prepared_trait.trait, loco=scores))
    assert_as_alone(traits, study, np.repeat(np.array(["1", "2"], object), VARIANTS // 2))
    assert set(shared_by) == {4}
    shared_by.clear()
    assert_as_alone(traits, study, np.tile(np.array(["1", "2"], object), VARIANTS // 2))
    assert not shared_by


def test_traits_of_few_samples_share_only_with_each_other(monkeypatch, shared_by):
    monkeypatch.setattr(cascade, "_LOW_ORDER_MIN_SAMPLES", 1000)
    study = make_study(7, N, VARIANTS)
    assert_as_alone(traits_of(study, "binary,few,gappy,same_few,continuous"), study, AUTOSOME)
    assert set(shared_by) == {2, 3}


def test_max3_keeps_its_codings_apart():
    study = make_study(2, N, VARIANTS)
    assert_as_alone(traits_of(study, "binary,disease", coding="max3"), study, AUTOSOME)


def test_a_variant_that_the_first_trait_filters_out_is_summed_for_the_next(shared_by):
    study = make_study(3, N, VARIANTS, fst=0)
    rows = assert_as_alone(traits_of(study, "skewed,binary", min_hwe=1e-10), study, AUTOSOME)
    assert np.isnan(rows["skewed"]["beta"][0]) and np.isfinite(rows["binary"]["beta"][0]) and shared_by


def test_sharing_resumes_after_y(shared_by):
    study = make_study(4, N, VARIANTS)
    mixed = np.repeat(np.array(["22", "X", "Y", "MT"], object), 10)
    traits = traits_of(study, "binary,disease")
    assert_as_alone(traits, study, mixed, np.full(VARIANTS, "Y", object), AUTOSOME)
    panel = TraitBatch(traits)
    genotypes = from_values(study.genotypes)
    scan(panel, genotypes, mixed)
    shared_by.clear()
    scan(panel, genotypes, AUTOSOME)
    assert len(shared_by) >= 2


def test_many_traits_form_several_tables(monkeypatch, shared_by):
    monkeypatch.setattr(teams, "_MOST_FEATURES", 25)
    study = make_study(5, N, VARIANTS)
    assert_as_alone(traits_of(study, "binary,disease,skewed,continuous"), study, AUTOSOME)
    assert set(shared_by) == {2}


@pytest.mark.parametrize(
    "options", [{}, {"primary": "disease", "prevalence": PREVALENCE}], ids=["plain", "primary"]
)
def test_shared_sums_of_rounded_features_keep_the_contract(options, monkeypatch):
    monkeypatch.setattr(cascade, "_LOW_ORDER_MIN_SAMPLES", 1000)
    study = make_study(8, N, 2 * VARIANTS, fst=0.01)
    traits = traits_of(study, "binary,gappy,noisy,few_carriers", **options)
    genotypes = from_values(study.genotypes)
    exact = scan(TraitBatch(traits), genotypes, np.tile(AUTOSOME, 2))
    monkeypatch.setattr(rounding, "_FEWEST_CARRIERS", 1000)
    for name, rows in scan(TraitBatch(traits), genotypes, np.tile(AUTOSOME, 2)).items():
        assert (np.abs(rows["beta"] / exact[name]["beta"] - 1) > 1e-6).any()
        assert_contract(rows, exact[name])
