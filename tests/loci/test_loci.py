import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

import svspark
from svspark.errors import RunError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.kernels.linkage import Linkage, haplotype_r2
from svspark.genotypes.matrices import Calls, quantize_dosages
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.store import finalize_store, write_part
from svspark.io.storage import Location
from svspark.loci.fetching import fetch_genotypes
from svspark.loci.refits import get_refit_prevalences
from svspark.options.inputs import ReadOptions
from tests.results.fabricated import SyntheticResult, make_rows

N, PER_CHROM, CHROMS = 901, 300, ("1", "X", "Y")
needs_plink = pytest.mark.skipif(not shutil.which("plink1.9"), reason="plink1.9 is not installed")


def linked_calls(rng, n_variants, haploid):
    """LD that fades along the chromosome, a spread of frequencies, and missing calls."""
    latent = rng.normal(size=(n_variants, 2, N))
    for i in range(1, n_variants):
        latent[i] = 0.96 * latent[i - 1] + 0.28 * latent[i]
    alleles = latent > rng.uniform(-1.2, 1.6, (n_variants, 1, 1))
    calls = np.where(haploid, 2 * alleles[:, 0], alleles.sum(1))
    return np.where(rng.random(calls.shape) < 0.02, 3, calls)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("linked"), np.random.default_rng(1)
    ids = [f"s{i}" for i in range(N)]
    samples = Samples.from_ids(ids, ids, rng.integers(1, 3, N))
    haploid = (samples.sex == 1) & (rng.random(N) > 0.05)  # some males have heterozygous calls, as on arrays
    calls = np.vstack([linked_calls(rng, PER_CHROM, haploid & (chrom != "1")) for chrom in CHROMS])
    calls[-PER_CHROM:, samples.sex != 1] = 3
    pos = np.tile(5_000_000 + 1000 * np.arange(PER_CHROM), len(CHROMS))
    names, size = [f"v{i}" for i in range(len(calls))], len(calls)
    variants = build_variant_table(np.repeat(CHROMS, PER_CHROM), pos, names, ["A"] * size, ["G"] * size)
    write_bed(Location.from_path(folder / "g"), samples, [VariantBlock(variants, Calls.pack(calls))])
    pheno = pd.DataFrame({"IID": ids})
    for trait in ("a", "b"):
        pheno[trait] = (calls % 3)[rng.choice(size, 18)].sum(0) + rng.normal(size=N)
    pheno.loc[:200, "b"] = np.nan
    return folder, pheno, samples, variants, calls


def plink_clumps(bed, result, pheno, trait, out):
    rows = result.sumstats(trait).dropna(subset="p")
    rows.rename(columns={"id": "SNP", "p": "P"})[["SNP", "P"]].to_csv(out / "p", sep="\t", index=False)
    fam = pd.read_csv(bed.with_suffix(".fam"), sep=r"\s+", header=None, dtype=str)
    fam[fam[1].isin(pheno.dropna(subset=trait)["IID"])].to_csv(
        out / "keep", sep="\t", index=False, header=False
    )
    clumping = result.summary["clumping"]
    flags = [word for name in ("p1", "p2", "r2", "kb") for word in (f"--clump-{name}", clumping[name])]
    flags += ["--bfile", bed.with_suffix(""), "--keep", out / "keep"]
    words = "--clump", out / "p", *flags, "--out", out / "plink"
    subprocess.run(["plink1.9", "--memory", "200", *map(str, words)], check=True, capture_output=True)
    clumps = pd.read_csv(out / "plink.clumped", sep=r"\s+")
    return list(zip(clumps["SNP"], clumps["SP2"].str.replace(r"\(1\)|NONE", "", regex=True)))


@needs_plink
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"threshold": 1e-5, "clump_r2": 0.5, "clump_kb": 250},
        {"threshold": 0.01, "clump_r2": 0.2, "clump_kb": 5},
    ],
)
def test_loci_equal_plinks_clumps(spark, study, tmp_path, settings):
    folder, pheno, *_ = study
    result = svspark.scan(folder / "g.bed", pheno, trait="a,b", out=tmp_path, max_signals=0, **settings)
    loci = pd.read_csv(tmp_path / "loci.tsv", sep="\t", keep_default_na=False, dtype={"chrom": str})
    assert set(loci["chrom"]) == set(CHROMS)
    for trait, own in loci.groupby("trait"):
        assert list(zip(own["id"], own["members"])) == plink_clumps(
            folder / "g.bed", result, pheno, trait, tmp_path
        )
        entry = result.summary["traits"][trait]
        assert (entry["n_loci"], entry["n_hits"]) == (len(own), own["n_hits"].sum())


@needs_plink
def test_loci_equal_plinks_clumps_in_hapmap(spark, public_data, tmp_path):
    bed = public_data / "ordinalgwas" / "hapmap3.bed"
    pheno = pd.read_csv(bed.with_suffix(".fam"), sep=r"\s+", usecols=[1], names=["IID"], dtype=str)
    pheno["y"] = np.arange(len(pheno))  # the samples are grouped by population, so hits abound
    settings = {"threshold": 1e-4, "clump_kb": 3000, "max_signals": 0, "structure": "none"}
    result = svspark.scan(bed, pheno, trait="y", out=tmp_path, **settings)
    loci = result.loci()
    assert len(loci) > 100 and loci["n_variants"].max() > 3
    assert list(zip(loci["id"], loci["members"])) == plink_clumps(bed, result, pheno, "y", tmp_path)


def test_loci_depend_on_neither_ids_nor_order_nor_storage(spark, study, tmp_path):
    folder, pheno, samples, variants, calls = study
    expected = svspark.scan(folder / "g.bed", pheno, trait="a", out=tmp_path / "plain").loci()

    # The best variant gets a null twin that nothing tells from it but their order.
    best = variants["id"].to_pylist().index(expected["id"][0])
    order = np.r_[best, np.random.default_rng(2).permutation(len(calls))]
    values = np.where(calls == 3, np.nan, calls)[order]
    values[0] = values[0, ::-1]
    nameless = variants.take(order).set_column(2, "id", [["."] * len(order)])
    blocks = [
        VariantBlock(nameless[:400], quantize_dosages(np.abs(values[:400] - 1e-4))),
        VariantBlock(nameless[400:], Calls.pack(calls[order[400:]])),
    ]
    store = Location.from_path(tmp_path / "store")
    finalize_store(store, samples, [write_part(store, i, [block]) for i, block in enumerate(blocks)])
    loci = svspark.scan(tmp_path / "store", pheno, trait="a", out=tmp_path / "shuffled").loci()

    same = ["chrom", "pos", "start", "end", "n_variants", "n_hits"]
    pd.testing.assert_frame_equal(loci[same], expected[same])
    assert loci["members"][0].startswith(f"{loci['chrom'][0]}:5")


def naive_r2(first, second):
    """Searches the likelihood of the haplotype frequencies, whose margins are the allele frequencies."""
    called = (first < 3) & (second < 3)
    first, second = first[called], second[called]
    if not (0 < (p := first.mean() / 2) < 1 and 0 < (q := second.mean() / 2) < 1):
        return 0
    counts = np.bincount(3 * first + second, minlength=9).reshape(3, 3)

    def loss(both):
        haplotypes = np.array([[1 - p - q + both, q - both], [p - both, both]]).clip(0)
        chances = np.zeros((3, 3))
        for (i, j), frequency in np.ndenumerate(haplotypes):
            chances[i : i + 2, j : j + 2] += frequency * haplotypes
        return -xlogy(counts, chances).sum()

    edges = np.linspace(max(0, p + q - 1), min(p, q), 5)
    fits = [minimize_scalar(loss, bounds=edges[i : i + 2], options={"xatol": 1e-12}) for i in range(4)]
    return (min(fits, key=lambda fit: fit.fun).x - p * q) ** 2 / (p * (1 - p) * q * (1 - q))


@pytest.mark.parametrize("n_used", [7, 33, 700])
def test_r2_is_the_maximum_likelihood_estimate(n_used):
    rng = np.random.default_rng(n_used)
    calls, rows = linked_calls(rng, 25, False), np.sort(rng.choice(N, n_used, replace=False))
    linkage = Linkage.of(rows, np.zeros(n_used, bool), N)
    r2 = linkage.r2(Calls.pack(calls[[12]]), map(Calls.pack, np.array_split(calls, 2)), "1")
    np.testing.assert_allclose(r2, [naive_r2(calls[12, rows], other[rows]) for other in calls], atol=1e-6)


def test_r2_of_degenerate_tables():
    nobody, constant, double_hets = np.zeros((3, 3, 3))
    constant[0], double_hets[1, 1] = (5, 3, 1), 8
    np.testing.assert_allclose(haplotype_r2(np.array([nobody, constant, double_hets])), [0, 0, 1], atol=1e-12)


def test_refits_equal_scans_at_the_other_prevalences(cohort, tmp_path):
    def scan(prevalence):
        given = {
            "trait": "biomarker",
            "primary": "disease",
            "covariates": "age,sex",
            "prevalence": prevalence,
        }
        return svspark.scan(
            cohort / "genotypes", cohort / "pheno.tsv", out=tmp_path / str(prevalence), **given
        )

    loci = scan(0.06).loci()
    assert len(loci) >= 2
    for side, prevalence in {"low": 0.03, "high": 0.12}.items():
        rows = scan(prevalence).sumstats().set_index("id").loc[loci["id"]]
        for name in ("beta", "se", "mlog10p"):
            np.testing.assert_allclose(loci[f"{name}_{side}_k"], rows[name], rtol=1e-4)
        assert (np.abs(loci[f"beta_{side}_k"] / loci["beta"] - 1) > 1e-4).any()


def test_a_doubled_prevalence_stays_under_one():
    assert get_refit_prevalences(0.6) == {"low": 0.3, "high": 0.8}


def test_each_regional_plot_is_of_another_region(tmp_path):
    y = np.ones(60)
    y[[10, 13, 50]] = 30, 20, 10  # the first two are independent, but share a plot
    rows = make_rows("t", chrom="1", pos=1 + 100_000 * np.arange(60), mlog10p=y)
    result = svspark.Result(SyntheticResult(tmp_path, {"t": [rows]}).finish(clump_r2=0.9))
    regions = pd.read_parquet(tmp_path / "loci_data" / "regions.parquet")
    assert list(result.loci()["mlog10p"]) == [30, 20, 10]
    assert regions.groupby("locus")["pos"].agg(["min", "max"]).T.to_dict("list") == {
        1: [500_001, 1_500_001],
        3: [4_500_001, 5_500_001],
    }
    assert list(regions.loc[regions["mlog10p"].isin([30, 10]), "r2"]) == pytest.approx([1, 1])


def test_genotypes_that_lost_a_variant_are_an_error(study):
    source = open_genotypes((str(study[0] / "g.bed"),), ReadOptions())
    gone = pd.DataFrame([{"chrom": "1", "pos": 7, "id": "v0", "ref": "A", "alt": "G", "copy": 0}])
    with pytest.raises(RunError, match="1:7 is gone"):
        list(fetch_genotypes(source, gone))
