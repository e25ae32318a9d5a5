"""Burden, SKAT, SKAT-O and ACAT-V tests of sets of rare variants, for any trait model.

All use the model's single-variant test, with its saddlepoint and any shrinkage. The burden and the collapsed
rarest variants are tested as dosages. SKAT and ACAT-V combine the normal deviates of the calibrated
p-values, which match each score's variance to its true tail.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svspark.arrays import Array, Mask
from svspark.association.analysis import Analysis
from svspark.association.sets.burdens import BurdenTester
from svspark.association.sets.covariance import Spectrum, VariantIndices, build_score_covariance
from svspark.association.sets.rare_variants import COLLAPSED_MAC, RareVariants, compute_deviates
from svspark.association.variants.groups import Groups
from svspark.inference.tails.combining import compute_cauchy_log_p, compute_quadratic_form_log_p
from svspark.inference.tails.skat_o import compute_skat_o_log_p
from svspark.pvalues import z_to_log_p
from svspark.results.columns import Status, Test

Row = dict[str, Any]
_BURDEN_COLUMNS = "beta", "se", "beta_ipw", "se_ipw", "beta_sv", "se_sv", "sv_weight"


class Members(NamedTuple):
    """Variants that are tested together."""

    indices: VariantIndices  # in `RareVariants`, ascending
    weights: Array | None = None  # from the file of sets; None weights by frequency

    @property
    def key(self) -> tuple[bytes, bytes]:
        """Return a hashable value that is equal for equal variants and weights."""
        return self.indices.tobytes(), b"" if self.weights is None else self.weights.tobytes()

    def select_variants(self, is_selected: Mask) -> Members:
        return Members(self.indices[is_selected], None if self.weights is None else self.weights[is_selected])


NO_MEMBERS = Members(np.zeros(0, np.intp))


def _compute_beta_weights(maf: Array) -> Array:
    """Return the Beta(1, 25) density at `maf`, scaled to 1 at a frequency of 0."""
    return (1 - maf) ** 24


def _deduplicate_sets(sets: Sequence[Members]) -> tuple[list[Members], list[int]]:
    """Return the distinct `sets`, and each set's index among them. Masks and cut-offs often coincide."""
    keys = [members.key for members in sets]
    distinct = dict(zip(keys, sets))
    index_by_key = {key: index for index, key in enumerate(distinct)}
    return list(distinct.values()), [index_by_key[key] for key in keys]


class SetTester:
    """Tests sets of `variants` under the null model of `analysis`."""

    def __init__(
        self, analysis: Analysis, groups: Groups, variants: RareVariants,
        carrier_analysis: Analysis | None = None, firth: bool = True,
    ) -> None:  # fmt: skip
        """`carrier_analysis` is the model, if any, of `beta_carrier`. `firth` is as in the variants' test."""
        self.analysis = analysis
        self.groups = groups
        self.variants = variants
        self._carrier_analysis = carrier_analysis
        self._firth = firth
        self._burden_tester = BurdenTester(analysis, groups, variants)
        self._frequency_weights = _compute_beta_weights(variants.maf)

    def test(self, sets: Sequence[Members | VariantIndices]) -> Iterator[Row]:
        """Yield a result row for each of `sets`. Bare indices are weighted by frequency."""
        all_members = [members if isinstance(members, Members) else Members(members) for members in sets]
        distinct, set_indices = _deduplicate_sets(all_members)
        rows = self._test_distinct_sets(distinct) if distinct else []
        return (dict(rows[index]) for index in set_indices)

    def find_top_variant(self, indices: VariantIndices) -> int:
        """Return the one of `indices` whose single-variant test has the smallest p-value."""
        z = self.variants.z[indices]
        is_collapsed = self.variants.mac[indices] <= COLLAPSED_MAC
        if is_collapsed.any():
            z[is_collapsed] = self._test_deviates(self._build_weights(list(indices[is_collapsed, None])))
        return int(indices[np.nan_to_num(np.abs(z)).argmax()])

    def _test_deviates(self, weight_matrix: sparse.csr_array) -> Array:
        return compute_deviates(self._burden_tester.test_sums(weight_matrix, firth=False)[0])

    def _get_weights(self, members: Members) -> Array:
        return self._frequency_weights[members.indices] if members.weights is None else members.weights

    def _build_weights(
        self, indices: Sequence[VariantIndices], weights: Sequence[Array] | None = None
    ) -> sparse.csr_array:
        """Return the (sets, variants) matrix that has each set's `weights`, or ones, at its `indices`."""
        offsets = np.cumsum([0, *map(len, indices)], dtype=np.int32)
        values = np.ones(offsets[-1]) if weights is None else np.concatenate(weights)
        columns = np.concatenate(indices).astype(np.int32)
        return sparse.csr_array((values, columns, offsets), (len(indices), len(self.variants.mac)))

    def _test_distinct_sets(self, sets: Sequence[Members]) -> list[Row]:
        indices = [members.indices for members in sets]
        membership = self._build_weights(indices)
        weight_matrix = self._build_weights(indices, list(map(self._get_weights, sets)))
        mac = membership @ self.variants.mac
        has_min_mac = mac >= self.analysis.filters.min_mac
        burdens, carrier_counts = self._burden_tester.test_sums(
            weight_matrix, self._firth, is_selected=has_min_mac
        )
        is_tested = burdens.status >= Status.separated

        columns: dict[str, np.ndarray] = {"n_variants": np.diff(membership.indptr), "mac": mac}
        columns["n_carriers"] = carrier_counts.sum(1)
        is_case = self.groups.cases
        if is_case.any():
            # An untested row may have one carrier, whose diagnosis these counts would disclose.
            for name, in_group in ("carriers_cases", is_case), ("carriers_controls", ~is_case):
                columns[name] = np.where(is_tested, carrier_counts[:, in_group].sum(1), np.nan)
        columns |= {name: getattr(burdens, name) for name in _BURDEN_COLUMNS}
        columns |= {"p_sv": np.exp(burdens.log_p_sv), "p_ipw": np.exp(burdens.log_p_ipw)}
        if self._carrier_analysis:
            carrier_tester = replace(self._burden_tester, analysis=self._carrier_analysis)
            effects, _ = carrier_tester.test_sums(membership, self._firth, True, is_tested)
            columns |= {"beta_carrier": effects.beta, "se_carrier": effects.se}
        records = zip(*(column.tolist() for column in columns.values()))
        rows = [dict(zip(columns, values)) for values in records]
        for row, status in zip(rows, np.where(has_min_mac, burdens.status, Status.low_mac).tolist()):
            row["status"] = Status(status).name if row["n_variants"] else "no_variants"

        burden_z = compute_deviates(burdens)
        tested_indices = np.flatnonzero(is_tested).tolist()
        units = self._iter_units([sets[index] for index in tested_indices])
        for index, (z, spectrum) in zip(tested_indices, units):
            test = Test(burdens.test[index])
            rows[index] |= _compute_p_values(z, spectrum, burdens.log_p[index], burden_z[index], test)
            rows[index]["test"] = test.name
        return rows

    def _iter_units(self, sets: Sequence[Members]) -> Iterator[tuple[Array, Spectrum | None]]:
        """Yield the deviates and the spectrum of each set's units.

        A unit is a variant with a MAC over COLLAPSED_MAC, or the sum of all the set's other variants.
        """
        if not sets:
            return
        variants = self.variants
        is_collapsed = variants.mac <= COLLAPSED_MAC
        pools = [members.select_variants(is_collapsed[members.indices]) for members in sets]
        # A set of collapsed variants alone needs no unit, since its burden has been tested already.
        distinct_pools, pool_indices = _deduplicate_sets(
            [
                pool if len(pool.indices) < len(members.indices) else NO_MEMBERS
                for pool, members in zip(pools, sets)
            ]
        )
        relative_weights = [
            np.ones(len(indices)) if weights is None or not len(weights) else weights / weights.mean()
            for indices, weights in distinct_pools
        ]
        pool_matrix = self._build_weights([pool.indices for pool in distinct_pools], relative_weights)
        z = np.r_[variants.z, self._test_deviates(pool_matrix)]
        alleles = sparse.vstack([variants.alleles, pool_matrix.astype(np.float32) @ variants.alleles], "csr")
        covariance = build_score_covariance(self.analysis, alleles)
        is_usable = ~np.isnan(z) & (covariance.variances > 0)
        for members, pool, pool_index in zip(sets, pools, pool_indices):
            in_pool = is_collapsed[members.indices]
            weights = self._get_weights(members)
            units = np.append(members.indices[~in_pool], len(is_collapsed) + pool_index)
            weights = np.append(weights[~in_pool], weights[in_pool].sum() / max(len(pool.indices), 1))
            weights = weights[is_usable[units]]
            units = units[is_usable[units]]
            yield (
                z[units],
                covariance.compute_spectrum(units, weights / weights.max()) if len(units) else None,
            )


def _compute_p_values(
    z: Array, spectrum: Spectrum | None, burden_log_p: float, burden_z: float, burden_test: Test
) -> Row:
    """Return a set's p-value columns, given its units' deviates `z` and `spectrum`, and its burden test."""
    log_p = dict.fromkeys(("burden", "skat", "acatv", "skato"), burden_log_p)
    combined_log_p = burden_log_p
    if spectrum:
        sum_variance = max(spectrum.sum_covariance.sum(), 1e-300)
        scores = spectrum.sd * z
        # The scores' sum is less well calibrated than the burden test, so they are shifted to its deviate.
        sum_z = scores.sum() / math.sqrt(sum_variance)
        shifted = scores + spectrum.sum_covariance / math.sqrt(sum_variance) * (burden_z - sum_z)
        # A wrong disease model biases all the variants that raise risk alike, too little to show in any one.
        if burden_test == Test.ipw and abs(burden_z) < abs(sum_z):
            scores = shifted
        log_p["skat"] = compute_quadratic_form_log_p(float(scores @ scores), spectrum.form)
        log_p["acatv"] = compute_cauchy_log_p(z_to_log_p(scores / spectrum.sd), spectrum.sd**2)
        # With few cases, variants without a case have negative deviates, and the shift that offsets them
        # would inflate the leading scores. It may therefore only lower the sum of squares.
        sum_squares = min(shifted @ shifted, scores @ scores)
        log_p["skato"] = compute_skat_o_log_p(sum_squares, burden_z, spectrum.form, sum_variance)
        combined_log_p = compute_cauchy_log_p(
            np.array([burden_log_p, log_p["skat"], log_p["acatv"]]), np.ones(3)
        )
    row = {f"p_{name}": math.exp(value) for name, value in log_p.items()}
    return row | {"p": math.exp(combined_log_p), "mlog10p": 0 - combined_log_p / math.log(10)}
