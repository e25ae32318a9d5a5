"""End-to-end scans of a few variants that are constructed as edge cases."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import svspark
from svspark import InputError
from svspark.association.sets import groups
from svspark.execution.spark import session
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.io.storage import Location

SAMPLE_COUNT = 800
IDS = [f"p{k}" for k in range(SAMPLE_COUNT)]
IS_MALE = np.arange(SAMPLE_COUNT) % 2 == 0


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "_can_run_in_process", lambda *_: True)  # so that patches reach the tasks
    return np.random.default_rng(3)


def write_study(sites, values, y, sex=2 - IS_MALE):
    """Write `values` at the (chrom, pos, id, alt) `sites`, and return the options of a scan of `y`."""
    chrom, pos, ids, alt = zip(*sites)
    variants = build_variant_table(pa.array(chrom), pos, ids, ["A"] * len(sites), alt, human_codes=False)
    write_bed(
        Location.from_path("g"),
        Samples.from_ids(IDS, IDS, sex),
        [VariantBlock(variants, from_values(values))],
    )
    options = {"trait": "y", "out": "out", "overwrite": True, "threshold": 1e-300}
    return options | {"genotypes": "g.bed", "pheno": pd.DataFrame({"IID": IDS, "y": y})}


def make_sites(chrom, count, start=5_000_000):
    return [(chrom, start + k, f"{chrom}_{k}", "G") for k in range(count)]


def draw_x_genotypes(rng, frequency, count):
    return np.where(
        IS_MALE,
        2 * rng.binomial(1, frequency, (count, SAMPLE_COUNT)),
        rng.binomial(2, frequency, (count, SAMPLE_COUNT)),
    )


def write_loco(rows):
    table = pd.DataFrame(rows, [f"{name}_{name}" for name in IDS]).T
    table.to_csv("y.loco", sep=" ", index_label="FID_IID")
    Location.from_path("pred.list").write_bytes(b"y y.loco\n")
    return "pred.list"


def test_x_is_adjusted_for_sex_and_the_autosomes_are_not(rng):
    genotypes = draw_x_genotypes(rng, 0.4, 6)
    y = 2 * IS_MALE + rng.normal(size=SAMPLE_COUNT)
    rows = svspark.scan(
        **write_study(make_sites("1", 3) + make_sites("X", 3), genotypes, y), coding="recessive"
    ).sumstats()
    expected = [
        svspark.fit(genotypes[:3], y, coding="recessive"),
        svspark.fit(genotypes[3:], y, 1 * IS_MALE, coding="recessive"),
    ]
    assert list(rows.mlog10p) == pytest.approx(list(pd.concat(expected).mlog10p), abs=1e-4)
    assert rows.p[3:].min() > 0.001 > rows.p[:3].min()


def test_heterozygous_males_skip_a_test_and_unknown_sex_is_logged(rng, caplog):
    genotypes = draw_x_genotypes(rng, 0.3, 3).astype(float)
    genotypes[0, IS_MALE] /= 2  # coded 0 or 1
    genotypes[1, :6:2] = 1  # three genotyping errors
    options = write_study(make_sites("X", 3), genotypes, rng.normal(size=SAMPLE_COUNT))
    assert list(svspark.scan(**options).sumstats().status) == ["heterozygous_males", "ok", "ok"]
    assert "many males are heterozygous" in caplog.text and "no sex is known" not in caplog.text
    svspark.scan(
        **write_study(
            make_sites("X", 3), genotypes, rng.normal(size=SAMPLE_COUNT), sex=np.zeros(SAMPLE_COUNT)
        )
    )
    assert "no sex is known" in caplog.text


def test_a_condition_accepts_any_identifier_and_drops_its_missing_calls(rng, tmp_path):
    genotypes = rng.binomial(2, 0.3, (3, SAMPLE_COUNT)).astype(float)
    genotypes[2] = genotypes[0]
    y = genotypes[0] + rng.normal(size=SAMPLE_COUNT)
    genotypes[0, :70] = np.nan
    options = write_study(
        [("7", 9, "rs1;exm1", "G"), ("7", 9, "rs1", "T"), ("7", 20, "copy", "C")], genotypes, y
    )
    (tmp_path / "leads.txt").write_text("exm1\n")
    for name in ("EXM1", "chr7:9:A:G", "rs1;exm1", "leads.txt"):
        rows = svspark.scan(**options, condition=name).sumstats()
        assert list(rows.status) == ["collinear", "ok", "collinear"] and set(rows.n) == {SAMPLE_COUNT - 70}
    for name, message in (
        ("rs1", "several variants: 7:9:A:G, 7:9:A:T"),
        ("absent.txt", "neither a variant nor"),
    ):
        with pytest.raises(InputError, match=message):
            svspark.scan(**options, condition=name)


def test_variant_lists_report_their_match_counts(rng, tmp_path, caplog):
    options = write_study(
        make_sites("1", 3) + make_sites("2", 3),
        rng.binomial(2, 0.3, (6, SAMPLE_COUNT)),
        rng.normal(size=SAMPLE_COUNT),
    )
    (tmp_path / "in.txt").write_text("1_0\nchr2:5000001:A:G\n2_2\nrs5\nrs6\nrs7\nrs8\n")
    (tmp_path / "out.txt").write_text("2_2\n")
    result = svspark.scan(**options, extract="in.txt", exclude="out.txt")
    assert list(result.sumstats().id) == ["1_0", "2_1"] and "3 of the 7 names" in caplog.text
    assert result.summary["variants"] == {
        "extract": {"names": 7, "matched": 3},
        "exclude": {"names": 1, "matched": 1},
    }
    assert len(svspark.scan(**options, exclude="out.txt", chrom="1").sumstats()) == 3
    (tmp_path / "other.txt").write_text("rs5\n")
    with pytest.raises(InputError, match="names no variant of the genotypes"):
        svspark.scan(**options, exclude="other.txt")


def test_a_filter_that_removes_every_variant_is_named(rng, tmp_path, caplog):
    options = write_study(
        make_sites("1", 120), rng.binomial(2, 0.1, (120, SAMPLE_COUNT)), rng.normal(size=SAMPLE_COUNT)
    ) | {"min_maf": 0.4}
    with pytest.raises(InputError, match="--min-maf removed 120"):
        svspark.scan(**options)
    assert not (tmp_path / "out").exists()
    svspark.scan(**options, region="1:1-5000004")
    assert "nothing was tested, as --min-maf removed 5" in caplog.text


def test_a_failed_loco_fit_affects_only_its_chromosome(rng, caplog):
    y = rng.normal(size=SAMPLE_COUNT).round(3)
    options = write_study(
        make_sites("1", 2) + make_sites("2", 2), rng.binomial(2, 0.3, (4, SAMPLE_COUNT)), y > 0
    )
    loco = write_loco({k: y if k == 2 else rng.normal(size=SAMPLE_COUNT) for k in range(1, 24)})
    assert list(svspark.scan(**options, loco=loco).sumstats().status) == ["ok"] * 2 + ["not_converged"] * 2
    assert "2 rows have no result" in caplog.text


def test_sets_across_the_par_boundary_and_beside_an_oversized_one(rng, tmp_path, monkeypatch, caplog):
    genotypes = np.vstack([rng.binomial(2, 0.03, (9, SAMPLE_COUNT)), draw_x_genotypes(rng, 0.03, 2)])
    sites = make_sites("1", 7) + make_sites("X", 2, 2_699_000) + make_sites("X", 2, 2_790_000)
    options = write_study(sites, genotypes, genotypes[7:].sum(0) + rng.normal(size=SAMPLE_COUNT)) | {
        "sets": "s.tsv",
        "max_maf": 0.1,
    }
    (tmp_path / "s.tsv").write_text("set chrom start end\nbig 1 1 9000000\nXG X 2600000 2800000\n")
    monkeypatch.setattr(groups, "MAX_SET_VARIANTS", 5)
    for loco in None, write_loco({k: rng.normal(size=SAMPLE_COUNT) for k in range(1, 24)}):
        oversized, spanning = svspark.sets(**options, loco=loco).sumstats().itertuples()
        assert (oversized.status, oversized.n_variants) == (
            "too_large",
            7,
        ) and "too many variants" in caplog.text
        assert (spanning.n_variants, spanning.start, spanning.end) == (
            4,
            2_699_000,
            2_790_001,
        ) and spanning.p < 1e-10


DOG_SITES = make_sites("22", 2) + make_sites("23", 3) + make_sites("38", 2)


def test_a_dogs_chromosome_23_is_an_autosome_in_sets_conditions_and_lists(rng, tmp_path):
    genotypes = rng.binomial(
        2, 0.1, (len(DOG_SITES), SAMPLE_COUNT)
    )  # on X, the heterozygous males would stop every test
    y = genotypes[2] + rng.normal(size=SAMPLE_COUNT)
    options = write_study(DOG_SITES, genotypes, y)
    (tmp_path / "in.txt").write_text("23:5000000:A:G\nchr23:5000001:A:G\nX:5000002:A:G\n")
    rows = svspark.scan(**options, extract="in.txt", condition="23:5000000:A:G").sumstats()
    assert list(zip(rows.chrom, rows.status)) == [("23", "collinear"), ("23", "ok")]
    assert rows.beta[1] == pytest.approx(svspark.fit(genotypes[3], y, genotypes[2]).beta[0], rel=1e-4)
    by_interval = "set chrom start end\nG 23 1 5000001\nH X 1 9000000\n"
    for text in by_interval, "set id\nG 23:5000000:A:G\nG chr23:5000001:A:G\nH X:5000002:A:G\n":
        (tmp_path / "s.tsv").write_text(text)
        autosomal, x_set = svspark.sets(**options, sets="s.tsv", max_maf=0.2).sumstats().itertuples()
        assert (autosomal.chrom, autosomal.n_variants, autosomal.mac, x_set.status) == (
            "23",
            2,
            genotypes[2:4].sum(),
            "no_variants",
        )


def test_a_dogs_chromosome_23_is_an_autosome_in_a_data_frame(rng, spark):
    genotypes = rng.binomial(2, 0.3, (len(DOG_SITES), SAMPLE_COUNT))
    y = rng.normal(size=SAMPLE_COUNT)
    pheno = pd.DataFrame({"IID": IDS, "y": y, "sex": 2 - IS_MALE})
    rows = [
        (chrom, pos, name, "A", alt, calls)
        for (chrom, pos, name, alt), calls in zip(DOG_SITES, genotypes.tolist())
    ]
    frame = spark.createDataFrame(rows, ["chrom", "pos", "id", "ref", "alt", "genotypes"])
    actual = svspark.scan_dataframe(frame, IDS, pheno, trait="y", sex_column="sex").toPandas()
    assert list(actual.chrom) == [site[0] for site in DOG_SITES]
    assert list(actual.beta) == pytest.approx(list(svspark.fit(genotypes, y).beta), rel=1e-4, abs=1e-6)


def test_set_members_accept_any_identifier_and_are_counted(rng, tmp_path):
    sites = [("1", 5, ".", "C"), ("1", 5, ".", "T"), ("1", 8, "rs8;x8", "G")]
    options = write_study(sites, rng.binomial(2, 0.005, (3, SAMPLE_COUNT)), rng.normal(size=SAMPLE_COUNT))
    (tmp_path / "s.tsv").write_text("set id\nG chr1:5:A:T\nG RS8\nG 1:8:A:G\nG rs9\nH rs10\n")
    result = svspark.sets(**options, sets="s.tsv", max_maf=0.05)
    assert list(result.sumstats().n_variants) == [2, 0]
    assert result.summary["variants"]["sets"] == {
        "sets": 2,
        "sets_with_variants": 1,
        "names": 5,
        "matched": 3,
    }
