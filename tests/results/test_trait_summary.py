"""The summaries that the parts of a scan return, checked against the rows themselves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import chi2

from svspark.association.pipeline import write_summarized_part
from svspark.execution.task_store import serialize_result
from svspark.io.storage import Location
from svspark.pvalues import mlog10p_to_z
from svspark.reporting import canvas, plots
from svspark.results import aggregation, rows, sumstats
from svspark.results.disease_slope import estimate_disease_slope
from svspark.results.hits import write_hits_tsv
from svspark.results.plot_points import BIN_WIDTH
from svspark.results.trait_summary import SummaryConfig
from tests.results.fabricated import make_genome_rows, make_rows, write_parts

CONFIG = SummaryConfig("scan", 2, 5e-8, 5e-8)


def run_map_reduce(directory, tables, config=CONFIG):
    """Write a part for each of the `tables` of trait "t", and return its TraitResult."""
    root = Location.from_path(directory)
    return write_parts(root, root / "work", config, {"t": tables}, len(tables)).traits["t"]


def compute_lambda(directory, summary):
    return summary.compute_lambda_gc(aggregation.open_trait_rows(Location.from_path(directory), summary))


def compute_naive_lambda(frame):
    common = frame[np.minimum(frame["af"], 1 - frame["af"]) >= 0.01]
    return np.median(chi2.isf(common["p"].dropna(), 1)) / chi2.isf(0.5, 1)


def split_rows(all_rows, boundaries):
    return [all_rows[start:stop] for start, stop in zip([0, *boundaries], [*boundaries, len(all_rows)])]


@pytest.fixture(scope="module")
def large_scan(tmp_path_factory):
    """Return the directory, summary and rows of 300,000 variants in 22 parts of several row groups."""
    directory = tmp_path_factory.mktemp("large")
    tables = list(make_genome_rows("t", 300_000, 90))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.results.fabricated._BLOCK_ROWS", 4000)
        patch.setattr(sumstats, "_BUFFERED_ROWS", 4000)
        patch.setattr(aggregation, "_MIN_MERGE_POINTS", 4000)  # thins several times in each part
        summary = run_map_reduce(directory, tables).load_summary()
    return directory, summary, pa.concat_tables(tables)


def test_counts_lambda_and_best_rows_are_exact(large_scan):
    directory, summary, all_rows = large_scan
    frame = all_rows.to_pandas()
    hits = frame[frame["p"] < 5e-8]
    assert summary.status_counts == frame["status"].value_counts().to_dict()
    assert compute_lambda(directory, summary) == pytest.approx(compute_naive_lambda(frame), rel=1e-12)
    assert summary.hit_counts == {
        f"part-{int(chrom) - 1:06d}.parquet": count for chrom, count in hits["chrom"].value_counts().items()
    }
    assert [row["id"] for row in summary.best_rows] == list(hits.nlargest(200, "mlog10p")["id"])
    assert summary.row_groups == rows.index_trait_rows(Location.from_path(directory), ["t"])["t"].parts


@pytest.mark.parametrize(
    "boundaries", [[], [*range(500, 20_000, 500), 250_000]], ids=["one part", "very uneven parts"]
)
def test_the_summary_does_not_depend_on_the_parts(large_scan, tmp_path, boundaries):
    _, expected, all_rows = large_scan
    summary = run_map_reduce(tmp_path, split_rows(all_rows, boundaries)).load_summary()
    np.testing.assert_array_equal(summary.points.to_array(), expected.points.to_array())
    np.testing.assert_array_equal(summary.histogram, expected.histogram)
    assert summary.points.extents == expected.points.extents
    assert summary.best_rows == expected.best_rows


@pytest.mark.parametrize("threshold", [1e-3, 0.5], ids=["hits are returned", "hits are read again"])
def test_hits_tsv_has_every_hit_and_only_very_many_are_read_again(tmp_path, monkeypatch, threshold):
    rng = np.random.default_rng(5)
    mlog10p = rng.exponential(1 / np.log(10), 15_000).round(2)  # with ties, which keep the rows' order
    all_rows = make_rows("t", chrom="3", pos=np.arange(15_000), mlog10p=mlog10p)
    opened_parts = set()
    open_part = rows.FooterCache.open_part
    monkeypatch.setattr(
        rows.FooterCache, "open_part", lambda self, part: opened_parts.add(part) or open_part(self, part)
    )
    config = replace(CONFIG, threshold=threshold)
    result = run_map_reduce(tmp_path, split_rows(all_rows, [1000, 14_000]), config)
    write_hits_tsv(Location.from_path(tmp_path), config, [result.hits_file])
    expected = all_rows.to_pandas().query("p < @threshold").sort_values("p", kind="stable")
    assert list(pd.read_table(tmp_path / "hits.tsv")["id"]) == list(expected["id"])
    assert result.hit_count == len(expected) > 10
    assert opened_parts == ({"part-000001.parquet"} if threshold == 0.5 else set())


def test_a_part_of_a_biobank_has_a_small_summary(tmp_path):
    """90 million variants make 5,250 parts of 17,000, each of which spans about 570 kb."""
    rng = np.random.default_rng(1)
    columns = {"pos": np.sort(rng.integers(0, 570_000, 17_000)), "af": 0.5 / 10 ** rng.uniform(0, 5, 17_000)}
    part_rows = make_rows("t", chrom="1", mlog10p=rng.exponential(1 / np.log(10), 17_000), **columns)
    result = write_summarized_part(Location.from_path(tmp_path / "part"), [part_rows], CONFIG, 5250)
    assert len(serialize_result(result["t"])) < 16_000


def test_the_disease_slope_and_shrunk_rows_span_the_parts(tmp_path):
    rng = np.random.default_rng(2)
    disease_z, noise, beta_ipw = rng.normal(size=(3, 900))
    columns = {"gamma1": 2 * disease_z, "gamma1_se": 2.0, "beta_ipw": beta_ipw, "se_sv": 0.5}
    columns |= {"beta_sv": beta_ipw + 0.5 * (0.3 * disease_z + noise), "af": rng.uniform(0, 0.05, 900)}
    columns |= {"test": rng.choice(["ipw", "lrt"], 900), "p_sv": rng.uniform(0, 0.01, 900)}
    all_rows = make_rows("t", chrom="1", pos=np.arange(900), mlog10p=rng.exponential(size=900), **columns)
    summary = run_map_reduce(tmp_path, split_rows(all_rows, [300, 301])).load_summary()

    selected = (columns["af"] >= 0.01) & (columns["test"] != "ipw")
    x = disease_z[selected]
    [slope], [residual_sum], *_ = np.linalg.lstsq(x[:, None], 0.3 * x + noise[selected])
    se = np.sqrt(residual_sum / (len(x) - 1) / (x @ x))
    assert estimate_disease_slope(summary.slope_sums) == pytest.approx(
        {"slope": slope, "se": se, "n_variants": len(x)}
    )
    shrunk = all_rows.to_pandas().query("test == 'ipw' and p_sv < 1e-3")
    assert summary.shrunk_count == summary.points.to_array()["is_shrunk"].sum() == len(shrunk) > 10
    assert [row["id"] for row in summary.shrunk_rows] == list(shrunk.nsmallest(10, "p_sv")["id"])


@pytest.mark.parametrize(
    "mlog10p", [[0.3], [0.1, 2], [0, 0, 0], [0.5] * 9 + [1], [5, 9, 30, 200], [0.2, np.nan, 0.4]]
)
def test_lambda_of_few_tied_or_extreme_values(tmp_path, mlog10p):
    all_rows = make_rows("t", chrom="1", pos=np.arange(len(mlog10p)), mlog10p=mlog10p, af=0.99)
    summary = run_map_reduce(tmp_path, [all_rows]).load_summary()
    expected = compute_naive_lambda(all_rows.to_pandas())
    assert compute_lambda(tmp_path, summary) == pytest.approx(expected, abs=1e-9)


def test_rare_variants_give_no_lambda(tmp_path):
    result = run_map_reduce(tmp_path, [make_rows("t", chrom="1", pos=[1], mlog10p=[1], af=0.995)])
    assert compute_lambda(tmp_path, result.load_summary()) is None


def test_z_is_finite_where_p_underflows():
    # -log10 p = (z² / 2 + log(z √(π / 2))) / log 10, to within 1 / z²
    mlog10p = (5000 + np.log(100 * np.sqrt(np.pi / 2))) / np.log(10)
    assert mlog10p_to_z(np.array(mlog10p)) == pytest.approx(100, abs=1e-5)


def get_plotted_points(axes):
    """Return the x and y of the dots of `axes`, which must lie within its limits."""
    lines = [line for line in axes.lines if line.get_marker() == "o"]
    x, y = np.vstack([line.get_xydata() for line in lines]).T
    assert axes.get_xlim()[0] <= x.min() and x.max() <= axes.get_xlim()[1] and y.max() <= axes.get_ylim()[1]
    return x, y


def test_every_strong_point_is_drawn_and_the_rest_are_thinned(large_scan):
    _, summary, all_rows = large_scan
    strong = np.sort(all_rows.to_pandas().query("p < 1e-4")["mlog10p"])
    assert strong[-1] > 50 and len(strong) > 500
    for axes in (plots.draw_manhattan_plot(summary, []), plots.draw_qq_plot(summary, 1.0)):
        _, y = get_plotted_points(axes)
        np.testing.assert_allclose(np.sort(y[y > 4]), canvas.Heights(strong[-1])(strong))
        assert len(y) < len(all_rows) / 4


def test_thinning_leaves_no_visible_gap(large_scan):
    _, summary, all_rows = large_scan
    points = summary.points.by_chromosome["7"]
    sample = all_rows.to_pandas().query("chrom == '7'").dropna(subset="p").sample(500, random_state=0)
    is_near_in_x = np.abs(sample["pos"].to_numpy()[:, None] - points["pos"]) <= 3.3e9 / 1000
    is_near_in_y = np.abs(sample["mlog10p"].to_numpy()[:, None] - points["mlog10p"]) <= 0.05
    assert (is_near_in_x & is_near_in_y).any(1).all()


def test_qq_points_lie_on_the_full_curve(large_scan):
    _, summary, all_rows = large_scan
    mlog10p = -np.sort(-all_rows.to_pandas().query("0.01 <= af < 0.05")["mlog10p"].dropna().to_numpy())
    expected, observed = plots.compute_qq_points(summary, 1)
    assert summary.histogram[1].sum() == len(mlog10p)
    ranks = (10**-expected * len(mlog10p)).astype(int)
    np.testing.assert_allclose(observed, mlog10p[ranks], atol=BIN_WIDTH / 2)


def test_chromosomes_are_plotted_in_order_whatever_the_row_order(tmp_path):
    all_rows = make_rows(
        "t", chrom=["scaffold_1", "X", "10", "MT", "2"], pos=[5] * 5, mlog10p=[5, 3, 2, 4, 1]
    )
    axes = plots.draw_manhattan_plot(run_map_reduce(tmp_path, [all_rows]).load_summary(), [])
    x, y = get_plotted_points(axes)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "10", "X", "MT", "scaffold_1"]
    assert list(y[np.argsort(x)]) == [1, 2, 3, 4, 5]
