"""Set tests beside common causal variants, against the same tests with those variants as covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import svspark
from svspark.association.sets.common_variants import CommonVariantSearch
from svspark.association.sets.groups import SetDesign, SetGroup, scan_sets
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions
from svspark.study.sets.masks import Mask
from svspark.study.sets.membership import Sets
from tests.association.test_sets import STUDY, N, make_scanner

SAMPLE_IDS = [f"s{k}" for k in range(N)]
GENE_SIZE = 8
TESTED_MODELS = (
    "binary", "linear", "tied", "ordinal", "secondary continuous", "secondary binary", "tails continuous",
    "hazards", "weighted hazards", "longitudinal", "secondary longitudinal",
)  # fmt: skip


def draw_rare_variants(rng, haplotypes, odds=1.0):
    """Return genotypes of variants that each lie on 30 of the true `haplotypes`, chosen with `odds`."""
    weights = (haplotypes * odds).ravel()
    alleles = np.zeros((GENE_SIZE, 2 * N))
    for row in alleles:
        row[rng.choice(2 * N, 30, replace=False, p=weights / weights.sum())] = 1
    return alleles.reshape(GENE_SIZE, 2, N).sum(1)


def write_genotypes(directory, common, genes):
    """`common` maps names to (chrom, pos, genotypes), and `genes` likewise. Return the path and the sets."""
    rows = [(chrom, pos, name, genotypes, None) for name, (chrom, pos, genotypes) in common.items()]
    for name, (chrom, pos, genotypes) in genes.items():
        rows += [(chrom, pos + k, f"{name}{k}", values, name) for k, values in enumerate(genotypes)]
    chroms, positions, ids, values, sets = zip(*sorted(rows, key=lambda row: row[:2]))
    sites = build_variant_table(chroms, positions, ids, ["A"] * len(ids), ["C"] * len(ids))
    block = VariantBlock(sites, from_values(np.array(values, float)))
    write_bed(Location.from_path(directory / "g"), Samples.from_ids(SAMPLE_IDS), [block])
    return str(directory / "g.bed"), pd.DataFrame({"set": sets, "id": ids}).dropna()


@pytest.fixture(scope="module")
def set_group(tmp_path_factory):
    """A variant that is associated with every trait, a null gene on its haplotypes, and a causal gene."""
    rng = np.random.default_rng(2)
    outcomes = STUDY.columns["continuous"], STUDY.columns["disease"], STUDY.timing["event"]
    liability = [0.8, 0.5, 0.6] @ stats.zscore(outcomes, axis=1)
    haplotypes = rng.random((2, N)) < expit(-2 + liability)
    common = {"lead": ("1", 400_000, haplotypes.sum(0)), "null": ("1", 500_000, rng.binomial(2, 0.3, N))}
    genes = {
        "NULL": ("1", 900_000, draw_rare_variants(rng, haplotypes)),
        "CAUSAL": ("1", 950_000, draw_rare_variants(rng, np.ones((2, N)), np.exp(1.5 * liability))),
    }
    path, entries = write_genotypes(tmp_path_factory.mktemp("common"), common, genes)
    source, sets = open_genotypes([path], ReadOptions()), Sets.from_entries(entries, True, "sets")
    search = CommonVariantSearch(lambda: source, Selection(), 1_000_000, 0.01)
    design = SetDesign(lambda: sets, (Mask.from_text("all"),), (0.01,), 2.5e-6, search)
    return SetGroup(design, {0: (0,), 1: (0,)}, "", dict(enumerate(source.chunks(Selection())))), haplotypes


@pytest.mark.parametrize("model", TESTED_MODELS)
def test_every_model_is_conditioned_as_if_the_variant_were_a_covariate(set_group, model):
    group, haplotypes = set_group
    options = STUDY.arguments(model)
    trait, covariates = options.pop("trait"), options.pop("covariates")
    plain_group = replace(group, design=replace(group.design, common_variants=None))
    rows, expected = (
        scan_sets(make_scanner(trait, x, **options), sets, lambda chunk: chunk.read()).to_pandas()
        for sets, x in ((group, covariates), (plain_group, np.c_[covariates, haplotypes.sum(0)]))
    )
    assert list(rows.conditioned_on) == ["lead", "lead"]
    np.testing.assert_allclose(rows[["mlog10p_gene", "beta"]], expected[["mlog10p_gene", "beta"]], rtol=1e-4)
    assert rows.p_gene_unconditioned[0] < 1e-3 < rows.p_gene[0]
    assert rows.p_gene[1] < 2.5e-6


def run_sets(directory, genotypes, sets, y, **options):
    pheno = pd.DataFrame({"IID": SAMPLE_IDS, "y": y})
    out = directory / f"out{len(list(directory.iterdir()))}"
    result = svspark.sets(genotypes, pheno, trait="y", sets=sets, structure="none", out=out, **options)
    return result, result.sumstats().set_index("set")


def test_intervals_are_conditioned_on_each_signal_within_the_window(tmp_path):
    rng = np.random.default_rng(3)
    first, second, distant = rng.random((3, 2, N)) < 0.15
    y = 1.2 * first.sum(0) + 0.9 * second.sum(0) + distant.sum(0) + rng.normal(size=N)
    common = {
        "first": ("2", 100_000, np.where(rng.random(N) < 0.06, np.nan, first.sum(0))),
        "second": ("2", 1_500_000, second.sum(0)),
        "distant": ("2", 2_000_000, distant.sum(0)),
    }
    gene = np.r_[draw_rare_variants(rng, first), draw_rare_variants(rng, second)]
    genotypes, _ = write_genotypes(tmp_path, common, {"GENE": ("2", 800_000, gene)})
    (sets := tmp_path / "genes.bed").write_text("chr2\t799000\t801000\tGENE\n")

    result, rows = run_sets(tmp_path, genotypes, sets, y)
    _, unconditioned = run_sets(tmp_path, genotypes, sets, y, condition_kb=0)
    _, expected = run_sets(tmp_path, genotypes, sets, y, condition="first,second")
    assert rows.conditioned_on["GENE"] == "first,second" and result.hits().empty
    assert rows.p_gene_unconditioned["GENE"] == pytest.approx(unconditioned.p_gene["GENE"], rel=1e-6, abs=0)
    assert unconditioned.p_gene["GENE"] < 1e-20 and unconditioned.conditioned_on.isna().all()
    assert rows.n["GENE"] == expected.n["GENE"] < N  # the missing calls of `first` are too many to impute
    assert rows.p_gene["GENE"] == pytest.approx(expected.p_gene["GENE"], rel=1e-4)
    assert (
        "<td>first, second</td>" in (Location.from_path(result.folder) / "report.html").read_bytes().decode()
    )


def test_a_causal_gene_stays_a_hit_beside_a_fully_penetrant_variant_and_its_own_tag(tmp_path):
    rng = np.random.default_rng(4)
    tag = rng.random((2, N)) < 0.12
    gene, penetrant = draw_rare_variants(rng, tag), rng.permutation(N) < 90
    y = 1 * ((rng.random(N) < expit(-2.5 + 3 * gene.sum(0))) | penetrant)
    common = {"tag": ("1", 1000, tag.sum(0)), "penetrant": ("1", 2000, penetrant)}
    genotypes, entries = write_genotypes(tmp_path, common, {"GENE": ("1", 5000, gene)})
    entries.to_csv(tmp_path / "sets.csv", index=False)
    _, rows = run_sets(tmp_path, genotypes, tmp_path / "sets.csv", y)
    assert set(rows.conditioned_on["GENE"].split(",")) == {"tag", "penetrant"}
    assert rows.p_gene["GENE"] < 1e-20
