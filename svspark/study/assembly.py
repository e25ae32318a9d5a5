"""Joining of a study's tables to the genotyped samples, and construction of its traits."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Mask
from svspark.errors import InputError
from svspark.genotypes.source import UNKNOWN_SEX, Samples
from svspark.io.sample_ids import ABSENT, SampleIds, match_required_ids, match_sample_ids
from svspark.io.tables.columns import Column, Values
from svspark.io.tables.missing import parse_declared_codes
from svspark.io.tables.table import Table, open_table
from svspark.options.inputs import StudyOptions
from svspark.study.background import Background
from svspark.study.coding import (
    ConstantTraitError,
    code_covariate,
    code_outcome,
    code_sex,
    has_level,
    infer_sex_from_covariate,
)
from svspark.study.follow_up import FollowUp, label_events
from svspark.study.loco import open_loco
from svspark.study.phenome import MIN_CASES, TooFewCases, check_cases, parse_declared_types
from svspark.study.roles import ColumnRoles, TraitSource
from svspark.study.trait import Kind, SampleSet, Trait, Visits, among
from svspark.study.visits import VisitTable, deduplicate_ids

log = logging.getLogger(__name__)


class _ParsedTrait(NamedTuple):
    """A trait's values over all genotyped samples, with masks of the samples to exclude, by cause."""

    kind: Kind
    values: Values
    exclusions: dict[str, Mask]
    follow_up: Array | None = None
    visits: Visits | None = None
    time_scale: str | None = None


class Study:
    """The tables of a study, read once. Traits are built one at a time, to bound the memory."""

    def __init__(
        self,
        options: StudyOptions,
        samples: Samples,
        primary_kind: Kind,
        conditions: dict[str, Array],
        load_adjustments: Callable[[], Background] = Background,
        loco: str | None = None,
    ) -> None:
        """Read the tables of `options`, and join them to the genotyped `samples`.

        `primary_kind` is the type of the --primary column. `conditions` are further covariates over the
        genotyped samples: the variants of --condition. `loco` is the path of --loco. `load_adjustments`
        can be slow, so it is called only after the tables are validated.
        """
        self._options = options
        self._samples = samples
        self._primary_kind = primary_kind
        self._sample_ids = SampleIds.from_samples(samples)
        self._columns: dict[str, Column] = {}
        self._rows: dict[str, NDArray[np.intp]] = {}  # by column: each genotyped sample's row in its table
        self._exclusions: dict[str, NDArray[np.bool_]] = {}  # by cause, for every trait
        self._row_subjects: dict[
            str, NDArray[np.intp]
        ] = {}  # by column of a table of visits: each row's subject index
        self.join_counts: dict[str, Any] = {"genotyped": len(samples)}

        self._apply_lists()
        self._roles = roles = ColumnRoles(options, primary_kind)
        for role, table in ("pheno", roles.pheno), ("covar", roles.covar):
            if table is not None and (names := roles.list_columns(table)):
                self._join_table(role, table, names, bool(options.time) and table is roles.pheno)
        self._types = parse_declared_types(options.type, list(roles.by_pattern))
        for name, codes in parse_declared_codes(options.missing, list(self._columns)).items():
            self._columns[name] = replace(self._columns[name], missing=codes)
        self._visit_table = self._open_visits()
        self._covariates = {
            name: self._align_to_samples(
                name, code_covariate(self._columns[name], name.casefold() in roles.categorical), True
            )
            for name in roles.covariates
        }
        log.info(
            "Covariates: %s", ", ".join(starmap(_describe_covariate, self._covariates.items())) or "none"
        )
        primary = self._code_primary()
        self.sex = self._code_sex()  # of every genotyped sample
        for name, values in self._covariates.items():
            self._exclusions[f"missing {name}"] = np.isnan(values.numbers)
        for name, calls in conditions.items():  # an imputed call would leave part of the variant's effect in
            self._covariates[name] = Values(calls)
            self._exclusions[f"no call of {name}"] = np.isnan(calls)
        self._select_complete_cases("The study", {})
        self._check_case_value()
        self._read_loco = open_loco(loco) if loco else None
        self.background = background = load_adjustments()
        self._exclusions |= background.exclusions
        rows, _ = self._select_complete_cases("The study", {})
        self.sample_set = SampleSet(
            len(samples),
            rows,
            self.sex[rows],
            {name: values.take(rows) for name, values in self._covariates.items()},
            None if primary is None else primary[rows],
            options.interaction,
            among(background.relatives, rows),
            background.components and background.components.take(rows),
            dense=background.dense and background.dense.take(rows),
        )
        # Only the traits are still needed as text.
        trait_columns = (
            name for source in roles.sources.values() for name in (source.column, *source.follow_up_columns)
        )
        self._columns = {name: self._columns[name] for name in trait_columns}

    @property
    def trait_names(self) -> tuple[str, ...]:
        return tuple(self._roles.sources)

    @cached_property
    def _status_columns(self) -> list[str]:
        """The columns that --case-value applies to."""
        names = ((*source.follow_up_columns, source.column)[0] for source in self._roles.sources.values())
        return list(dict.fromkeys(filter(None, (self._options.primary, *names))))

    def _parse_trait(self, source: TraitSource, is_primary: bool) -> _ParsedTrait:
        """Parse the columns of `source`. If `is_primary` is true, the trait is the binary --primary."""
        name, _, follow_up_columns, effect = source
        column = self._columns[name]
        rows = self._rows[name]
        case_value = self._options.case_value
        if self._visit_table and effect:
            visits = self._visit_table.select_visits(column, effect)
            means = visits.means(len(self._samples))
            exclusions = {f"no visit with {name}": np.isnan(means)}
            return _ParsedTrait(
                "continuous", Values(means), exclusions, None, visits, self._visit_table.time_scale
            )
        if not follow_up_columns:
            outcome = code_outcome(column, "binary" if is_primary else self._types.get(name), case_value)
            values = outcome.values.take(rows)
            return _ParsedTrait(outcome.kind, values, {f"missing {name}": np.isnan(values.numbers)})
        event, *entry = (self._columns[other] for other in follow_up_columns)
        follow_up = FollowUp.read(
            column, event, entry[0] if entry else None, case_value, len(self._status_columns) == 1
        )
        start, end, status = (
            Values(array).take(rows).numbers for array in (follow_up.entry, follow_up.exit, follow_up.event)
        )
        exclusions = {
            f"missing {column_name}": np.isnan(numbers)
            for column_name, numbers in zip((name, *follow_up_columns), (end, status, start))
        }
        exclusions["no time at risk"] = start == end
        return _ParsedTrait(
            "time_to_event",
            label_events(status),
            exclusions,
            np.array([start, end]),
            None,
            follow_up.time_scale,
        )

    def trait(self, name: str) -> Trait:
        """Build the trait `name`. An InputError concerns that trait alone, and others may still be built."""
        options = self._options
        trait_source = self._roles.sources[name]
        column_name = trait_source.column
        column = self._columns[column_name]
        is_primary = column_name.casefold() == (options.primary or "").casefold()
        if column_name.casefold() in map(str.casefold, self._covariates):
            raise InputError(
                f"{column_name} is both a trait and in --covariates. Scan it in a run of its own."
            )
        if is_primary and (self._primary_kind != "binary" or options.time or options.event):
            raise InputError(f"{column_name} is both a trait and in --primary. Scan it in a run of its own.")
        min_cases = MIN_CASES * trait_source.by_pattern if options.min_cases is None else options.min_cases
        try:
            kind, values, exclusions, follow_up, visits, time_scale = self._parse_trait(
                trait_source, is_primary
            )
        except ConstantTraitError as error:
            raise TooFewCases(f"{name} does not vary.") if min_cases else error from None
        if min_cases and kind != "continuous":
            check_cases(name, values.numbers[self.sample_set.rows], min_cases, follow_up is not None)
        loco, polygenic = self._read_loco(name, self._samples) if self._read_loco else ({}, None)
        if loco:
            exclusions["no LOCO prediction"] = np.any(
                [~np.isfinite(chrom_scores) for chrom_scores in loco.values()], axis=0
            )
        rows, dropped = self._select_complete_cases(str(column), exclusions)

        analysed_values = values.take(rows)
        samples = self.sample_set
        if np.ptp(analysed_values.numbers) == 0 and (follow_up is None or not analysed_values.numbers[0]):
            raise InputError(
                t"{column} is {analysed_values.get_label(analysed_values.numbers[0]):private} in all "
                t"{len(rows):,} samples that are left, so there is nothing to test. Check the "
                t"covariates and sample lists."
            )
        analysed_values = analysed_values.to_levels() if kind == "ordinal" else analysed_values
        analysed_values = (
            analysed_values if follow_up is not None else analysed_values.redact_rare_labels()
        )  # an event's labels are fixed
        if visits:  # reindexed to the sample set
            visits = visits.among(np.isin(np.arange(len(self._samples)), samples.rows))
        numbers = np.full(len(self._samples), np.nan)
        numbers[rows] = analysed_values.numbers
        scores = {chrom: chrom_scores[samples.rows] for chrom, chrom_scores in loco.items()}
        trait = Trait(
            name,
            kind,
            samples,
            numbers[samples.rows],
            analysed_values.labels or (),
            dropped,
            scores,
            self.background.n_components,
            polygenic,
            is_primary,
            None if follow_up is None else follow_up[:, samples.rows],
            visits,
            time_scale=time_scale,
        )
        self._check_design(column, trait.analysed())
        if trait_source.follow_up_columns:
            log.info(
                "%s: the time is %s and the event is %s", name, column_name, trait_source.follow_up_columns[0]
            )
        if time_scale:
            log.info("%s: dates are fitted on the time scale of %s", name, time_scale)
        elif len(trait_source.follow_up_columns) > 1:
            log.info("%s: the time scale is that of the numbers in %s, with delayed entry", name, column_name)
        log.info("%s: %s, %d samples; left out: %s", name, kind, len(rows), _format_counts(dropped) or "none")
        return trait

    def _apply_lists(self) -> None:
        """Record the samples that --keep and --remove exclude."""
        for flag, path in (("keep", self._options.keep), ("remove", self._options.remove)):
            if path is None:
                continue
            listed_ids, _ = open_table(path, self._options.id_column, flag, is_list=True).load([])
            if not len(listed_ids) and flag == "keep":
                raise InputError(f"--keep {listed_ids.origin} lists no sample IDs. Check the file.")
            is_listed = (match_required_ids if len(listed_ids) else match_sample_ids)(
                self._sample_ids, listed_ids
            ) != ABSENT
            self._exclusions[f"--{flag}"] = ~is_listed if flag == "keep" else is_listed
            self.join_counts[flag] = {"rows": len(listed_ids), "matched": int(is_listed.sum())}
            log.info(
                "--%s: %d of the %d samples listed are genotyped", flag, is_listed.sum(), len(listed_ids)
            )

    def _join_table(self, role: str, table: Table, names: list[str], by_visit: bool) -> None:
        """Load the columns `names` of `table`, and match its rows to the genotyped samples.

        `role` is `pheno` or `covar`. If `by_visit` is true, a sample may have several rows.
        """
        table_ids, columns = table.load(names)
        if not len(table_ids):
            raise InputError(f"{table.origin} has no rows with a sample ID below its header. Check the file.")
        if by_visit:
            table_ids, row_subjects = deduplicate_ids(table_ids)
            self._row_subjects |= dict.fromkeys(columns, row_subjects)
        table_ids.check_unique_ids()
        rows = match_required_ids(self._sample_ids, table_ids)
        self._columns |= columns
        self._rows |= dict.fromkeys(columns, rows)
        self._exclusions[f"not in --{role}"] = rows == ABSENT
        matched_count = int((rows != ABSENT).sum())
        counts = {
            "matched": matched_count,
            "not_genotyped": len(table_ids) - matched_count,
            "absent": len(rows) - matched_count,
        }
        self.join_counts[role] = {"rows": len(table_ids), **counts}
        log.info(
            "%s: %d rows matched, %d are not genotyped, %d genotyped samples are absent",
            table.origin,
            *counts.values(),
        )

    def _open_visits(self) -> VisitTable | None:
        """Return the table of visits, or None without --time."""
        if not (time := self._options.time):
            return None
        return VisitTable(self._columns[time], self._row_subjects[time], self._rows[time])

    def _align_to_samples(self, name: str, values: Values, may_change: bool = False) -> Values:
        """Return the `values` of column `name` by genotyped sample. For `may_change`, see `VisitTable`."""
        if self._visit_table and name in self._row_subjects:
            return self._visit_table.get_sample_values(self._columns[name], values, may_change)
        return values.take(self._rows[name])

    def _code_primary(self) -> NDArray[np.float64] | None:
        """Return the --primary value of each genotyped sample, and exclude those without one."""
        name = self._options.primary
        if not name:
            return None
        outcome = code_outcome(self._columns[name], self._primary_kind, self._options.case_value)
        numbers = self._align_to_samples(name, outcome.values).numbers
        self._exclusions[f"missing {name}"] = np.isnan(numbers)
        return numbers

    def _code_sex(self) -> NDArray[np.int8]:
        """Return each genotyped sample's sex, from --sex-column or else the genotype files and covariates."""
        name = self._options.sex_column
        if not name:
            return self._infer_sex_from_covariates()
        sexes = code_sex(self._columns[name])
        column_sex = np.nan_to_num(
            self._align_to_samples(name, Values(np.where(sexes == UNKNOWN_SEX, np.nan, sexes))).numbers
        )
        return np.where(column_sex == UNKNOWN_SEX, self._samples.sex, column_sex).astype(np.int8)

    def _infer_sex_from_covariates(self) -> NDArray[np.int8]:
        """Return the sex that the genotype files give, with their gaps filled from a sex covariate."""
        sex = self._samples.sex
        for name, values in self._covariates.items():
            if (covariate_sex := infer_sex_from_covariate(name, values)) is None:
                continue
            is_in_both = (sex != UNKNOWN_SEX) & (covariate_sex != UNKNOWN_SEX)
            is_gap = (sex == UNKNOWN_SEX) & (covariate_sex != UNKNOWN_SEX)
            # A covariate that mostly contradicts the files is coded the other way round.
            if is_gap.any() and 2 * (sex != covariate_sex)[is_in_both].sum() <= is_in_both.sum():
                log.info("The sex of %d samples is taken from the covariate %s", is_gap.sum(), name)
                sex = np.where(is_gap, covariate_sex, sex)
        return sex

    def _check_case_value(self) -> None:
        """Raise InputError if --case-value matches no status, which the default codings would hide."""
        value = self._options.case_value
        names = self._status_columns
        primary = self._options.primary
        kinds = self._types | ({primary: self._primary_kind} if primary else {})
        has_status = any(kinds.get(name, "binary") == "binary" for name in names)
        if value is not None and not has_status:
            types = ",".join(self._options.type)
            raise InputError(f"--case-value does nothing with --type {types}. Leave one out.")
        if value is not None and not any(has_level(self._columns[name], value) for name in names):
            raise InputError(
                f"--case-value {value} is not a status in {', '.join(names[:5])}. Check its spelling."
            )

    def _select_complete_cases(
        self, subject: str, exclusions: dict[str, NDArray[np.bool_]]
    ) -> tuple[NDArray[np.intp], dict[str, int]]:
        """Return the indices of the samples that remain after the study's and these `exclusions`.

        Also return the count excluded by each cause, with each sample under its first. If none remains, raise
        InputError that names `subject`.
        """
        is_included = np.ones(len(self._samples), bool)
        dropped = {}
        for cause, is_excluded in (self._exclusions | exclusions).items():
            if count := int((is_included & is_excluded).sum()):
                dropped[cause] = count
                is_included &= ~is_excluded
        if not is_included.any():
            raise InputError(
                f"{subject} has none of the {len(is_included):,} genotyped samples left "
                f"({_format_counts(dropped)}). Relax these filters, or leave out the columns with gaps."
            )
        return np.flatnonzero(is_included), dropped

    def _check_design(self, column: Column, analysed: Mask) -> None:
        """Raise InputError if --primary or --interaction is constant in `column`'s `analysed` samples."""
        primary = self.sample_set.primary
        name = self.sample_set.environment
        if primary is not None and self._primary_kind == "binary" and not np.ptp(status := primary[analysed]):
            raise InputError(
                f"{column} is seen only in the {'cases' if status[0] else 'controls'} of "
                f"{self._options.primary}, and a secondary trait needs both. Scan it without --primary."
            )
        if name:
            values = self.sample_set.covariates[name].take(np.flatnonzero(analysed))
            if len(levels := values.find_levels()) == 1:
                raise InputError(f"--interaction {name} is constant in the samples left. Choose another.")
            if values.labels and len(levels) > 2:
                raise InputError(f"--interaction {name} has {len(levels)} categories. Give two, or a number.")
            log.info(
                "The interaction is with %s%s",
                name,
                f"={values.get_label(levels[1])}" if values.labels else "",
            )


def _describe_covariate(name: str, values: Values) -> str:
    """Return the covariate `name` with its number of categories, for the log."""
    return name if values.labels is None else f"{name} ({len(values.find_levels())} categories)"


def _format_counts(dropped: dict[str, int]) -> str:
    """Return the counts of `dropped` by cause, for a message."""
    return ", ".join(f"{cause}: {count:,}" for cause, count in dropped.items())
