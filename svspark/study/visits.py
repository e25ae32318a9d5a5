"""Longitudinal tables, which have a row for each visit."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.io.sample_ids import ABSENT, SampleIds
from svspark.io.tables.columns import Column, Values
from svspark.study.coding import code_outcome, code_times
from svspark.study.trait import Effect, Visits

log = logging.getLogger(__name__)

EFFECTS: tuple[Effect, ...] = ("level", "slope")


def deduplicate_ids(row_ids: SampleIds) -> tuple[SampleIds, NDArray[np.intp]]:
    """Return the distinct IDs of `row_ids`, and each row's index among them."""
    row_subjects = pc.dictionary_encode(row_ids.full_ids).indices.to_numpy().astype(np.intp)
    first_rows = np.unique(row_subjects, return_index=True)[1]
    return replace(
        row_ids, iid=row_ids.iid.take(first_rows), fid=row_ids.fid and row_ids.fid.take(first_rows)
    ), row_subjects


class VisitTable:
    """The visits of a longitudinal table, ordered by subject and time."""

    def __init__(
        self, time: Column, row_subjects: NDArray[np.intp], sample_subjects: NDArray[np.intp]
    ) -> None:
        """Raise InputError if a subject has two visits at one `time`.

        `row_subjects` is the subject index of each row, and `sample_subjects` that of each genotyped sample,
        or ABSENT.
        """
        times = code_times(replace(time, missing=replace(time.missing, is_signed=True)))
        self.time_scale = "days since 1970-01-01" if times.are_dates else None
        self._time = times.numbers
        self._row_subjects = row_subjects
        self._sample_subjects = sample_subjects
        self._order = np.lexsort((self._time, row_subjects))  # a missing time comes last
        self._visit_covariates: dict[str, Values] = {}
        is_repeat = (np.diff(row_subjects[self._order]) == 0) & (np.diff(self._time[self._order]) == 0)
        if is_repeat.any():
            first = self._order[:-1][is_repeat]
            second = self._order[1:][is_repeat]
            raise time.make_cell_error(
                int(second.min()),
                f"as row {first[second.argmin()] + 1:,} does for the same person. Keep one row a visit.",
            )

    def _find_first_rows(self, values: Values) -> NDArray[np.intp]:
        """Return the row of each subject's earliest non-missing value, or ABSENT, and a final ABSENT."""
        present_rows = self._order[~np.isnan(values.numbers[self._order])]
        subjects, first_indices = np.unique(self._row_subjects[present_rows], return_index=True)
        rows = np.full(self._row_subjects.max() + 2, ABSENT, np.intp)
        rows[subjects] = present_rows[first_indices]
        return rows

    def get_sample_values(self, column: Column, values: Values, may_change: bool) -> Values:
        """Return each genotyped sample's earliest value among the `values` of `column`.

        If a subject's value changes, the column is recorded as a covariate of each visit, or raises
        InputError if `may_change` is false.
        """
        rows = self._find_first_rows(values)
        if (is_changed := np.abs(values.numbers - values.take(rows[self._row_subjects]).numbers) > 0).any():
            if not may_change:
                row = int(is_changed.argmax())
                raise column.make_cell_error(
                    row,
                    f"unlike row {rows[self._row_subjects[row]] + 1:,} for the same person. Give each "
                    "person one value, such as the one by which they were sampled.",
                )
            log.info("%s changes between visits, and is a covariate of each", column.name)
            self._visit_covariates[column.name] = values
        return values.take(rows[self._sample_subjects])

    def select_visits(self, column: Column, effect: Effect) -> Visits:
        """Return the complete visits of `column`, indexed by genotyped sample, to test for `effect`."""
        values = code_outcome(column, "continuous", None).values
        if len(values.find_levels()) == 2:
            raise InputError(f"{column} is binary, and --time needs a continuous trait. Choose another.")
        subject_samples = np.full(self._row_subjects.max() + 2, ABSENT, np.intp)
        subject_samples[self._sample_subjects] = np.arange(len(self._sample_subjects))
        required_values = [
            self._time,
            values.numbers,
            *(covariate.numbers for covariate in self._visit_covariates.values()),
        ]
        is_complete = ~np.isnan(required_values).any(0) & (subject_samples[self._row_subjects] != ABSENT)
        rows = self._order[is_complete[self._order]]
        visit_covariates = {name: covariate.take(rows) for name, covariate in self._visit_covariates.items()}
        return Visits(
            effect,
            subject_samples[self._row_subjects[rows]],
            self._time[rows],
            values.numbers[rows],
            visit_covariates,
        )
