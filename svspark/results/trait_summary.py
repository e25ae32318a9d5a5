"""A small, mergeable summary of a trait's rows, from which its counts, tables and plots are made."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.pvalues import mlog10p_to_z
from svspark.results.disease_slope import compute_slope_sums
from svspark.results.plot_points import BIN_COUNT, POINT_DTYPE, PlotPoints, get_histogram_bins
from svspark.results.rows import BY_GENE, Headline, TraitRows, get_headline

Row = dict[str, Any]
MIN_BEST_ROWS = 5
MAX_BEST_ROWS = 200
_MAX_SHRUNK_ROWS = 10
_MAX_SHRUNK_P_SV = 1e-3
_MAF_BAND_LABELS = ("MAF ≥ 5%", "MAF 1–5%", "MAF 0.1–1%", "MAF < 0.1%")
_MAF_BAND_EDGES = (0.05, 0.01, 0.001)
_COMMON_BAND_COUNT = 2  # the bands with MAF ≥ 0.01
_CHI2_MEDIAN = 0.454936423119572  # with one degree of freedom


@dataclass(frozen=True)
class SummaryConfig:
    """The settings of a run that decide what a TraitSummary holds."""

    command: str
    format_version: int
    threshold: float
    corrected_threshold: float  # for the number of traits
    cutoffs: tuple[float, ...] = ()  # of --max-maf, ascending; only sets have them

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> SummaryConfig:
        """Take the settings from the contents of `summary.json`, which must list the traits."""
        threshold = summary["options"]["threshold"]
        cutoffs = tuple(sorted(set(summary["options"].get("max_maf", ()))))
        corrected_threshold = threshold / len(summary["traits"])
        return cls(summary["command"], summary["format_version"], threshold, corrected_threshold, cutoffs)

    @property
    def is_sets(self) -> bool:
        return self.command == "sets"

    @property
    def headline(self) -> Headline:
        return get_headline(self.command, self.format_version)

    @property
    def band_labels(self) -> Sequence[str]:
        """The curves of the QQ plot: variants by MAF, sets as one, and sets of format 1 by cutoff."""
        if self.headline is BY_GENE:
            return ("Sets",)
        return [f"MAF ≤ {100 * cutoff:g}%" for cutoff in self.cutoffs] if self.is_sets else _MAF_BAND_LABELS

    def get_bands(self, rows: pa.Table) -> NDArray[np.intp]:
        """Return each row's index in `band_labels`."""
        if self.headline is BY_GENE:
            return np.zeros(len(rows), np.intp)
        if self.is_sets:
            return np.searchsorted(self.cutoffs, rows["max_maf"].to_numpy())
        af = rows["af"].to_numpy()
        maf = np.minimum(af, 1 - af)
        return sum((maf < edge for edge in _MAF_BAND_EDGES), np.zeros(len(af), np.intp))


@dataclass(frozen=True)
class TraitSummary:
    """A summary of consecutive rows of one trait: a row group, a part, or all of `sumstats/`.

    Headline rows are all rows of a scan, and the lead row of each set. A row is shrunk if it is notable under
    the joint model (p_sv < 1e-3) while IPW has most of the weight in its estimate.
    """

    config: SummaryConfig
    row_groups: dict[str, list[int]]  # the indices of those that hold the rows, by the name of their part
    hit_counts: dict[str, int]  # by the name of each part that has a hit
    corrected_hit_count: int
    conditioned_count: int  # the sets that were hits, and so were conditioned on common variants
    conditioned_hit_count: int  # those of them that remain hits
    status_counts: Counter[str]
    headline_count: int
    histogram: np.ndarray  # (bands, BIN_COUNT + 1) counts of tested headline rows, in the smallest dtype
    points: PlotPoints
    best_rows: list[Row]  # the hits, best first, but no fewer than MIN_BEST_ROWS nor more than MAX_BEST_ROWS
    shrunk_count: int
    shrunk_rows: list[Row]  # the first _MAX_SHRUNK_ROWS by `p_sv`
    slope_sums: Array  # of `compute_slope_sums`

    @classmethod
    def from_row_group(cls, config: SummaryConfig, part: str, index: int, rows: pa.Table) -> TraitSummary:
        """Summarize `rows`, which are row group `index` of the file named `part`, without thinning."""
        headline = config.headline
        is_headline = _get_headline_mask(rows, headline)
        p = rows[headline.p].to_numpy()
        mlog10p = rows[headline.mlog10p].to_numpy()
        tested = np.flatnonzero(is_headline & ~np.isnan(mlog10p))
        is_hit = is_headline & (p < config.threshold)
        hit_count = int(np.count_nonzero(is_hit))
        is_conditioned = np.zeros(len(rows), bool)
        if config.is_sets:
            was_hit = is_headline & (rows["p_gene_unconditioned"].to_numpy() < config.threshold)
            is_conditioned = was_hit & rows["conditioned_on"].is_valid().to_numpy()
        is_shrunk = rows["p_sv"].to_numpy() < _MAX_SHRUNK_P_SV
        if is_shrunk.any():
            is_shrunk &= pc.equal(rows["test"], "ipw").fill_null(False).to_numpy()
        shrunk = np.flatnonzero(is_shrunk)

        bands = config.get_bands(rows)[tested]
        cells = bands * (BIN_COUNT + 1) + get_histogram_bins(mlog10p[tested])
        histogram = np.bincount(cells, minlength=len(config.band_labels) * (BIN_COUNT + 1))

        points = np.empty(len(tested), POINT_DTYPE)
        points["pos"] = rows["start" if config.is_sets else "pos"].take(tested).to_numpy()
        points["mlog10p"] = mlog10p[tested]
        points["band"] = bands
        points["is_shrunk"] = is_shrunk[tested]
        chroms = rows["chrom"].take(tested).combine_chunks().dictionary_encode()

        statuses = pc.value_counts(rows["status"])
        best = _select_best_indices(tested, p, mlog10p, _get_best_row_count(hit_count))
        best_shrunk = _select_best_indices(shrunk, rows["p_sv"].to_numpy(), mlog10p, _MAX_SHRUNK_ROWS)
        return cls(
            config=config,
            row_groups={part: [index]},
            hit_counts={part: hit_count} if hit_count else {},
            corrected_hit_count=int(np.count_nonzero(is_headline & (p < config.corrected_threshold))),
            conditioned_count=int(np.count_nonzero(is_conditioned)),
            conditioned_hit_count=int(np.count_nonzero(is_conditioned & is_hit)),
            status_counts=Counter(dict(zip(statuses.field(0).to_pylist(), statuses.field(1).to_pylist()))),
            headline_count=int(np.count_nonzero(is_headline)),
            histogram=_narrow_counts(histogram.reshape(-1, BIN_COUNT + 1)),
            points=PlotPoints.from_points(chroms.dictionary.to_pylist(), chroms.indices.to_numpy(), points),
            best_rows=_take_rows(rows, best),
            shrunk_count=len(shrunk),
            shrunk_rows=_take_rows(rows, best_shrunk),
            slope_sums=compute_slope_sums(rows),
        )

    @classmethod
    def merge(cls, summaries: Sequence[TraitSummary]) -> TraitSummary:
        """Return the summary of all rows of `summaries`, a non-empty sequence in row order."""
        config = summaries[0].config
        row_groups: dict[str, list[int]] = {}
        hit_counts: Counter[str] = Counter()
        status_counts: Counter[str] = Counter()
        histogram = np.zeros(summaries[0].histogram.shape, np.int64)
        for summary in summaries:
            for part, indices in summary.row_groups.items():
                row_groups.setdefault(part, []).extend(indices)
            hit_counts.update(summary.hit_counts)
            status_counts.update(summary.status_counts)
            histogram += summary.histogram
        best_rows = [row for summary in summaries for row in summary.best_rows]
        shrunk_rows = [row for summary in summaries for row in summary.shrunk_rows]
        headline = config.headline
        return cls(
            config=config,
            row_groups=row_groups,
            hit_counts=dict(hit_counts),
            corrected_hit_count=sum(summary.corrected_hit_count for summary in summaries),
            conditioned_count=sum(summary.conditioned_count for summary in summaries),
            conditioned_hit_count=sum(summary.conditioned_hit_count for summary in summaries),
            status_counts=status_counts,
            headline_count=sum(summary.headline_count for summary in summaries),
            histogram=_narrow_counts(histogram),
            points=PlotPoints.merge(summary.points for summary in summaries),
            best_rows=_sort_rows(best_rows, headline.p, headline)[: _get_best_row_count(hit_counts.total())],
            shrunk_count=sum(summary.shrunk_count for summary in summaries),
            shrunk_rows=_sort_rows(shrunk_rows, "p_sv", headline)[:_MAX_SHRUNK_ROWS],
            slope_sums=np.sum([summary.slope_sums for summary in summaries], 0),
        )

    def thin(self, column_shift: int) -> TraitSummary:
        """Return the summary with its points thinned as by `PlotPoints.thin`."""
        return replace(self, points=self.points.thin(column_shift))

    @property
    def row_count(self) -> int:
        return self.status_counts.total()

    @property
    def tested_count(self) -> int:
        return int(self.histogram.sum())

    @property
    def hit_count(self) -> int:
        return sum(self.hit_counts.values())

    def compute_lambda_gc(self, rows: TraitRows) -> float | None:
        """Return the median χ² at MAF ≥ 0.01 over its null value, or None for sets or without such variants.

        The median is exact: the histogram locates its bins, and their values are read from `rows`.
        """
        counts = self.histogram[:_COMMON_BAND_COUNT].sum(0, np.int64)
        if self.config.is_sets or not counts.any():
            return None
        median_ranks = (counts.sum() - np.array([1, 0])) // 2
        first_bin, last_bin = np.searchsorted(counts.cumsum(), median_ranks, "right")
        value_counts = []
        for group in rows.iter_row_groups(["af", "mlog10p"]):
            group = group.drop_null()
            mlog10p = group["mlog10p"].to_numpy()
            bins = get_histogram_bins(mlog10p)
            is_common = self.config.get_bands(group) < _COMMON_BAND_COUNT
            selected = is_common & (first_bin <= bins) & (bins <= last_bin)
            value_counts.append(np.unique(mlog10p[selected], return_counts=True))
        values, multiplicities = map(np.concatenate, zip(*value_counts))
        order = np.argsort(values)
        cumulative_counts = counts[:first_bin].sum() + multiplicities[order].cumsum()
        medians = values[order][np.searchsorted(cumulative_counts, median_ranks, "right")]
        return float(np.mean(mlog10p_to_z(medians) ** 2) / _CHI2_MEDIAN)


def _get_headline_mask(rows: pa.Table, headline: Headline) -> NDArray[np.bool_]:
    return rows["lead"].fill_null(False).to_numpy() if headline is BY_GENE else np.ones(len(rows), bool)


def _get_best_row_count(hit_count: int) -> int:
    return max(min(hit_count, MAX_BEST_ROWS), MIN_BEST_ROWS)


def _narrow_counts(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.min_scalar_type(counts.max()))


def _select_best_indices(indices: NDArray[np.intp], p: Array, mlog10p: Array, count: int) -> NDArray[np.intp]:
    """Return the first `count` of `indices` by `p`. Ties, as from underflow, go by `mlog10p`, then index."""
    if len(indices) > count:
        indices = indices[p[indices] <= np.partition(p[indices], count - 1)[count - 1]]
    return indices[np.lexsort((-mlog10p[indices], p[indices]))[:count]]


def _sort_rows(rows: list[Row], p_column: str, headline: Headline) -> list[Row]:
    """Sort `rows` in the order of `_select_best_indices`, in which a missing -log10 p comes last."""

    def get_key(row: Row) -> tuple[float, float]:
        mlog10p = row[headline.mlog10p]
        return row[p_column], math.inf if mlog10p is None else -mlog10p

    return sorted(rows, key=get_key)


def _take_rows(rows: pa.Table, indices: NDArray[np.intp]) -> list[Row]:
    """Return the rows at `indices`, without a set's list of variants, which can be long."""
    if not len(indices):
        return []
    return rows.select([name for name in rows.schema.names if name != "variants"]).take(indices).to_pylist()
