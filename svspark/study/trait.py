"""A study's in-memory data: the shared samples and covariates, and each trait's values."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from svspark.arrays import Array, Mask
from svspark.genotypes.source import FEMALE, MALE
from svspark.io.tables.columns import Values
from svspark.polygenic_model.storage import Fit
from svspark.population_structure.components import Components
from svspark.population_structure.relationship import Relationship

Kind = Literal["binary", "ordinal", "continuous", "time_to_event"]
Effect = Literal["level", "slope"]  # of a trait that is measured at several visits


@dataclass(frozen=True)
class SampleSet:
    """The samples with complete covariates. Each array has one entry per sample."""

    n_genotyped: int
    rows: NDArray[np.intp]  # positions among the genotyped samples, ascending
    sex: NDArray[np.int8]  # MALE, FEMALE or UNKNOWN_SEX
    covariates: dict[str, Values]
    primary: Array | None = None  # 0/1 case status; under --tails, the value as given
    environment: str | None = None  # the covariate that --interaction names
    relatives: sparse.csr_array | None = None  # twice the kinship, without the diagonal
    components: Components | None = None
    dense: Relationship | None = None  # if set, the tests use it in place of `relatives`

    def digest(self) -> str:
        columns = [
            part for name, values in self.covariates.items() for part in (name, values.numbers, values.labels)
        ]
        pairs = () if self.relatives is None else (*self.relatives.tocoo().coords, self.relatives.data)
        return _compute_digest(
            [self.rows, self.sex, self.primary, *columns, *pairs, self.dense and self.dense.fingerprint]
        )

    @cached_property
    def lacks_sex_covariate(self) -> bool:
        """Whether sex varies among the samples and no covariate is an indicator of males."""
        if len(np.unique(self.sex)) < 2:
            return False
        is_male = self.sex == MALE
        columns = (values.numbers for values in self.covariates.values())
        marks_males = (np.ptp(x[is_male]) == np.ptp(x[~is_male]) == 0 < np.ptp(x) for x in columns)
        return not (is_male.any() and any(marks_males))


@dataclass(frozen=True)
class Visits:
    """Each array has an entry for each visit at which a trait was measured."""

    effect: Effect  # the one to test
    person: NDArray[np.intp]  # sample index of each visit
    time: Array
    values: Array
    covariates: dict[str, Values]  # those that change from visit to visit

    def among(self, sample_mask: Mask) -> Visits:
        """Return the visits of the samples in `sample_mask`, with the samples reindexed from 0."""
        visit_indices = np.flatnonzero(sample_mask[self.person])
        return replace(
            self,
            person=(sample_mask.cumsum() - 1)[self.person[visit_indices]],
            time=self.time[visit_indices],
            values=self.values[visit_indices],
            covariates={name: values.take(visit_indices) for name, values in self.covariates.items()},
        )

    def means(self, sample_count: int) -> Array:
        """Return each sample's mean value over its visits, or NaN if it has none."""
        counts = np.bincount(self.person, minlength=sample_count)
        return np.bincount(self.person, self.values, sample_count) / np.where(counts, counts, np.nan)


@dataclass(frozen=True)
class CompleteCases:
    """The data of one fit. Each array has an entry, or a row, for each analysed sample."""

    name: str
    kind: Kind
    values: Array  # as given if continuous, else levels numbered from 0 (1 is the case)
    covariates: dict[str, np.ndarray]  # in the user's units: no intercept, perhaps redundant
    primary: Array | None = None
    environment: Array | None = None  # also among the covariates
    relatives: sparse.csr_array | None = None  # if any of these samples are related
    null_fit_cache: dict[str, Any] = field(default_factory=dict)  # reused by later fits of these data
    follow_up: Array | None = None  # (2, samples): entry and exit, where `values` marks the events
    visits: Visits | None = None  # if set, `values` holds each sample's mean over its visits
    dense: Relationship | None = None  # in place of `relatives`
    chrom: str = ""  # the chromosome excluded from `dense` (LOCO)

    @property
    def can_be_fitted(self) -> bool:
        """Whether the trait varies, and so does the primary trait if there is one."""
        values = self.values if self.follow_up is None else np.r_[0, self.values]  # all may have the event
        return all(len(x) and np.ptp(x) for x in (values, self.primary) if x is not None)


@dataclass(frozen=True)
class Trait:
    """One trait's values and trait-specific covariates, aligned with `samples`."""

    name: str
    kind: Kind
    samples: SampleSet
    values: Array  # NaN for excluded samples
    levels: tuple[str, ...] = ()  # a discrete trait's labels, in level order
    dropped: dict[str, int] = field(default_factory=dict)  # genotyped samples left out, by cause
    loco: dict[str, NDArray[np.float32]] = field(default_factory=dict)  # LOCO score by chromosome
    n_components: int | None = None  # components used as covariates; None lets the null fit select
    polygenic: Fit | None = None  # statistics of the polygenic model that produced `loco`
    is_primary: bool = False  # the disease that the study was sampled on, scanned beside its secondary traits
    follow_up: Array | None = None  # these two are as in CompleteCases
    visits: Visits | None = None
    time_scale: str | None = None  # what one unit of time is, if the table gave dates

    @property
    def primary(self) -> Array | None:
        """The primary trait's value for each sample, or None unless this is a secondary trait."""
        return None if self.is_primary else self.samples.primary

    def digest(self) -> str:
        parts: list[object] = [self.kind, self.values, self.levels, *self.loco, *self.loco.values()]
        if visits := self.visits:
            parts += [
                visits.person,
                visits.time,
                visits.values,
                *(x.numbers for x in visits.covariates.values()),
            ]
        return _compute_digest(parts if self.follow_up is None else [*parts, self.follow_up])

    def analysed(self, chrom: str = "") -> Mask:
        """Return the mask of `samples` that are analysed on `chrom`."""
        only_males = chrom == "Y" and self.samples.sex.any()
        return ~np.isnan(self.values) & (self.samples.sex == MALE if only_males else True)

    @cached_property
    def _dense(self) -> Relationship | None:
        """Return the analysed samples' relationship, whose cached matrix serves every chromosome."""
        return self.samples.dense and self.samples.dense.take(np.flatnonzero(self.analysed()))

    def complete_cases(self, chrom: str = "") -> CompleteCases:
        """Return the samples and covariates with which the variants of `chrom` are tested."""
        samples = self.samples
        is_analysed = self.analysed(chrom)
        indexer = slice(None) if is_analysed.all() else is_analysed  # a slice avoids copies
        expanded = {
            name: expand(name, Values(values.numbers[indexer], values.labels))
            for name, values in samples.covariates.items()
        }
        covariates = {label: column for columns in expanded.values() for label, column in columns.items()}
        if samples.components and self.n_components:
            leading = samples.components.scores[: self.n_components]
            covariates |= {f"(component {k})": scores[indexer] for k, scores in enumerate(leading, 1)}
        if self.loco:
            # Each prediction leaves one chromosome out, so their sum is a multiple of the whole genome's.
            prediction = self.loco[chrom] if chrom in self.loco else sum(self.loco.values())
            covariates["(LOCO)"] = np.asarray(prediction)[indexer]
        if chrom == "X" and samples.lacks_sex_covariate:
            covariates |= {"(male)": samples.sex[indexer] == MALE, "(female)": samples.sex[indexer] == FEMALE}
        values = self.values[indexer]
        return CompleteCases(
            self.name,
            self.kind,
            Values(values).to_levels().numbers if self.kind == "ordinal" else values,
            covariates,
            None if self.primary is None else self.primary[indexer],
            1.0 * next(iter(expanded[samples.environment].values()), values) if samples.environment else None,
            None if samples.dense else among(samples.relatives, np.flatnonzero(is_analysed)),
            follow_up=None if self.follow_up is None else self.follow_up[:, indexer],
            visits=self.visits and self.visits.among(is_analysed),
            dense=self._dense and self._dense.take(np.flatnonzero(is_analysed[self.analysed()])),
            chrom=chrom,
        )


def among(relatives: sparse.csr_array | None, rows: NDArray[np.intp]) -> sparse.csr_array | None:
    """Return the submatrix of `relatives` for the samples `rows`, or None if it has no entries."""
    if relatives is not None and len(rows) < relatives.shape[0]:
        relatives = relatives[rows][:, rows]
    return relatives if relatives is not None and relatives.nnz else None


def _compute_digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()[:32]


def expand(name: str, values: Values) -> dict[str, np.ndarray]:
    """Return the design columns of a covariate: its numbers, or indicators of all levels but the first."""
    if values.labels is None:
        return {name: values.numbers}
    levels = values.find_levels()
    values = values.redact_rare_labels()
    # A single level yields a constant column, which the design then drops and reports by name.
    return {
        f"{name}={values.get_label(level)}": values.numbers == level
        for level in levels[int(len(levels) > 1) :]
    }
