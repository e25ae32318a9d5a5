"""Scans one trait across chromosomes, which can differ in samples, covariates or ploidy."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svspark.association.analysis import Analysis
from svspark.association.variants import quality
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.groups import Groups
from svspark.errors import InputError
from svspark.genotypes.kernels.sharing import SharedSums
from svspark.genotypes.matrices import Genotypes
from svspark.options.association import FilterOptions, ModelOptions
from svspark.results.columns import Columns, Status
from svspark.study.trait import Trait


@dataclass(frozen=True)
class PreparedTrait:
    """The data, options and cached null fits that a worker needs to scan a trait."""

    trait: Trait
    options: ModelOptions
    filters: FilterOptions
    null_fit_caches: dict[str, dict[str, Any]] = field(default_factory=dict)  # keyed by `get_null_key`

    def fit(self, key: str = "") -> Analysis:
        """Fit the null model for `key`, a chromosome name or the empty string for the default model."""
        if not (cases := self.trait.complete_cases(key)).can_be_fitted:
            raise InputError(f"{self.trait.name} does not vary on chromosome {key}.")
        null_fit_cache = self.null_fit_caches.setdefault(self.get_null_key(key), {})
        return Analysis(replace(cases, null_fit_cache=null_fit_cache), self.options, self.filters)

    def get_null_key(self, chrom: str) -> str:
        """Return `chrom` if it needs a separate null fit, else the empty key of the default fit."""
        trait = self.trait
        takes_covariates = self.options.method != "published" or trait.primary is None
        adds_sex = chrom == "X" and trait.samples.lacks_sex_covariate and takes_covariates
        return chrom if chrom == "Y" or chrom in trait.loco or adds_sex else ""


class TraitScanner:
    """Scans one trait. Caches one chromosome's model at a time, so memory does not grow with LOCO."""

    def __init__(self, prepared: PreparedTrait) -> None:
        self.prepared = prepared
        self._analysis: tuple[str, Analysis | None] | None = None
        self._groups: dict[str, Groups] = {}

    def kind(self, chrom: str) -> str:
        """Return a key that is equal for chromosomes with the same model and sample groups."""
        return chrom if chrom in ("X", "MT") else self.model_key(chrom)

    def model_key(self, chrom: str) -> str:
        """Return a key that is equal for chromosomes with the same null fit and relationship matrix."""
        dense = self.prepared.trait.samples.dense
        return self.prepared.get_null_key(chrom) or (dense.get_loco_key(chrom) if dense else "")

    def analysis(self, chrom: str) -> Analysis | None:
        """Return the model for `chrom`, or None if it cannot be fitted (Y in females, a bad LOCO score)."""
        key = self.model_key(chrom)
        if self._analysis is None or self._analysis[0] != key:
            self._analysis = None  # frees its tables before the next are built
            try:
                self._analysis = key, self.prepared.fit(key)
            except InputError:
                self._analysis = key, None
        return self._analysis[1]

    def groups(self, chrom: str) -> Groups:
        """Return the cached sample groups in which the genotypes of `chrom` are counted."""
        key = chrom if chrom in ("X", "Y", "MT") else ""
        if key not in self._groups:
            self._groups[key] = Groups.from_trait(
                self.prepared.trait, self.prepared.options.prevalence is not None, key
            )
        return self._groups[key]

    def split(self, chroms: NDArray[np.object_]) -> Iterator[tuple[str, NDArray[np.intp] | slice]]:
        """Yield (`kind` key, variant indices) for a block. `chroms` has each variant's chromosome."""
        starts = np.flatnonzero(np.r_[True, chroms[1:] != chroms[:-1]])
        kinds = [self.kind(chrom) for chrom in chroms[starts]]
        if len(set(kinds)) == 1:
            yield kinds[0], slice(None)
            return
        variant_kinds = np.repeat(kinds, np.diff(np.r_[starts, len(chroms)]))
        yield from ((kind, np.flatnonzero(variant_kinds == kind)) for kind in dict.fromkeys(kinds))

    def scan(
        self, genotypes: Genotypes, chroms: NDArray[np.object_], shared: SharedSums | None = None
    ) -> Columns:
        """Return the result columns of the block `genotypes`, in variant order."""
        block_columns: Columns = {}
        for chrom, indices in self.split(chroms):
            columns = self._scan(genotypes.take(indices), chrom, shared and shared[indices])
            for name, values in columns.items():
                block_columns.setdefault(name, np.empty(len(genotypes), values.dtype))[indices] = values
        return (
            quality.withhold_rare_strata(block_columns, self.prepared.filters)
            if block_columns
            else block_columns
        )

    def _scan(self, genotypes: Genotypes, chrom: str, shared: SharedSums | None) -> Columns:
        groups = self.groups(chrom)
        if analysis := self.analysis(chrom):
            return analysis.scan(genotypes, groups, shared)
        genotype_counts = groups.samples.tally(genotypes)
        columns = quality.compute_variant_statistics(genotype_counts, groups, genotypes.fractional)
        status = np.minimum(
            quality.apply_variant_filters(columns, genotype_counts, groups, self.prepared.filters),
            Status.not_converged,
        )
        return columns | AssociationResults.create_untested(status).columns()
