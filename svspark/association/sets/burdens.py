"""Sums of rare variants, packed as genotypes so that each is tested as one variant."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from svspark.arrays import Array, Mask, Offsets, split_by_cost
from svspark.association.analysis import Analysis
from svspark.association.sets.missing_calls import Floats, predict_alleles
from svspark.association.sets.rare_variants import RareVariants
from svspark.association.variants import quality
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.groups import Groups
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.hard_calls import Counts
from svspark.genotypes.kernels.intrinsics import popcount
from svspark.genotypes.matrices import DOSAGE_UNIT, LOW_BITS, MISSING_CALL, Calls, Dosages, get_packed_width
from svspark.jit import kernel
from svspark.results.columns import Status

Indices = NDArray[np.int32]
Words = NDArray[np.uint64]  # of packed calls
CsrArrays = tuple[Indices, Indices, np.ndarray]  # of a sparse matrix: offsets, columns and values
_MIN_CARRIER_DOSAGE = 0.5  # the dosage from which a sample has a minor allele
_BATCH_BYTES = 48 << 20
_LOW_BIT = np.uint64(1)


@kernel
def _set_bit(words: Words, position: int) -> None:
    words[position >> 5] |= _LOW_BIT << np.uint64(2 * (position & 31))


@kernel
def _pack_dosages(
    words: Words, totals: Array, scale: float, max_dosage: float, fractional_values: NDArray[np.uint16]
) -> int:
    """Replace the marks in `words` by the calls of `totals` / `scale`, and clear `totals`.

    Dosages that are not whole numbers go to `fractional_values`. Return their number.
    """
    count = 0
    for w in range(len(words)):
        marks = words[w] & LOW_BITS
        packed = np.uint64(0)
        while marks:
            bit = popcount(~marks & (marks - _LOW_BIT))
            position = 32 * w + bit // 2
            units = int(min(max(totals[position] / scale, 0.0), max_dosage) * DOSAGE_UNIT + 0.5)
            code = MISSING_CALL if units % DOSAGE_UNIT else units // DOSAGE_UNIT
            fractional_values[count] = units
            totals[position] = 0
            count += code == MISSING_CALL
            packed |= np.uint64(code) << np.uint64(bit)
            marks &= marks - _LOW_BIT
        words[w] = packed
    return count


@kernel
def _sum_alleles(
    weight_matrix: CsrArrays, alleles: CsrArrays, missing: tuple[Offsets, Indices, Floats], design: Floats,
    is_imputed: Mask, is_indicator: bool, genotype_columns: Offsets, group: Offsets, words: Words,
    fractional_values: NDArray[np.uint16], carrier_counts: Counts,
) -> tuple[Offsets, Array]:  # fmt: skip
    """Fill `words`, `fractional_values` and `carrier_counts` for each row of `weight_matrix`.

    Return each sum's offset in `fractional_values`, and the scale by which its dosages were divided.
    """
    totals = np.zeros(32 * words.shape[1])
    last_sum_index = np.full(len(genotype_columns), -1, np.int32)
    offsets = np.zeros(len(words) + 1, np.intp)
    scales = np.ones(len(words))
    for s in range(len(words)):
        marks = words[s]
        max_total = 0.0
        for entry in range(weight_matrix[0][s], weight_matrix[0][s + 1]):
            v, weight = weight_matrix[1][entry], weight_matrix[2][entry]
            for k in range(alleles[0][v], alleles[0][v + 1]):
                i, count = alleles[1][k], alleles[2][k]
                if count >= _MIN_CARRIER_DOSAGE and last_sum_index[i] != s:
                    last_sum_index[i] = s
                    carrier_counts[s, group[i]] += 1
                totals[genotype_columns[i]] += (
                    2.0 * (count >= _MIN_CARRIER_DOSAGE) if is_indicator else weight * count
                )
                max_total = max(max_total, totals[genotype_columns[i]])
                _set_bit(marks, genotype_columns[i])
            for k in range(missing[0][v], missing[0][v + 1] if is_imputed[s] else 0):
                i = missing[1][k]
                totals[genotype_columns[i]] += weight * predict_alleles(missing[2], design, v, i)
                max_total = max(max_total, totals[genotype_columns[i]])
                _set_bit(marks, genotype_columns[i])
        if max_total > 0 and not is_indicator:
            # Dosages end at 2, and small weights would lose digits.
            scales[s] = max(max_total / 2, min(max_total, 1.0))
        max_dosage = 1.0 if is_indicator else 2.0
        offsets[s + 1] = offsets[s] + _pack_dosages(
            marks, totals, scales[s], max_dosage, fractional_values[offsets[s] :]
        )
    return offsets, scales


def _get_csr_arrays(matrix: sparse.csr_array) -> CsrArrays:
    return (
        matrix.indptr.astype(np.int32, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data,
    )


@dataclass(frozen=True)
class BurdenTester:
    """Tests weighted sums of `variants` under the null model of `analysis`."""

    analysis: Analysis
    groups: Groups
    variants: RareVariants

    def test_sums(
        self,
        weight_matrix: sparse.csr_array,
        firth: bool,
        is_indicator: bool = False,
        is_selected: Mask | None = None,
    ) -> tuple[AssociationResults, Counts]:
        """Return each sum's effect per unit, and its (sums, sample groups) numbers of carriers.

        `weight_matrix` is (sums, variants). Only the sums in `is_selected` are tested. With `is_indicator`,
        a sum is 1 for a carrier of any number of minor alleles.
        """
        variants = self.variants
        samples = self.groups.samples
        missing = variants.missing
        sum_count = weight_matrix.shape[0]
        membership = weight_matrix != 0
        is_selected = np.ones(sum_count, bool) if is_selected is None else is_selected
        is_imputed = missing.needs_imputation(weight_matrix, variants.mac) & is_selected
        offsets = np.r_[0, missing.counts.cumsum()]
        entries = membership @ np.diff(variants.alleles.indptr) + is_imputed * (membership @ missing.counts)
        entries = np.minimum(entries, len(samples.rows))
        width = get_packed_width(samples.n_genotyped)
        effects = AssociationResults.create_untested(np.full(sum_count, Status.monomorphic))
        carrier_counts = np.zeros((sum_count, len(self.groups.cases)), np.int64)
        for batch in split_by_cost(width + 2 * entries, _BATCH_BYTES):
            batch_weights = weight_matrix[batch]
            calls = np.zeros((batch_weights.shape[0], width), np.uint8)
            fractional_values = np.empty(entries[batch].sum() + 1, np.uint16)
            ends, scales = _sum_alleles(
                _get_csr_arrays(batch_weights), _get_csr_arrays(variants.alleles),
                (offsets, missing.samples, missing.coefficients), self.analysis.null.design_by_sample,
                is_imputed[batch], is_indicator, samples.rows, samples.group, calls.view(np.uint64),
                fractional_values, carrier_counts[batch],
            )  # fmt: skip
            packed = Calls(calls, samples.n_genotyped)
            sums = Dosages(packed, fractional_values[: ends[-1]], ends) if ends[-1] else packed
            tally = samples.tally(sums)
            predictors = CentredGenotypes.of(sums, samples, tally)
            rows = np.flatnonzero(quality.is_polymorphic(predictors.tally) & is_selected[batch])
            if len(rows):
                # A weighted sum's carriers are those with a minor allele, however small its weight.
                carriers = (
                    self.groups.count_carriers(tally)
                    if is_indicator
                    else self.groups.sum_carriers(carrier_counts[batch])
                )
                dispersion_factors = missing.compute_dispersion(batch_weights)
                batch_effects = self.analysis.tester.test(
                    predictors[rows], carriers[rows], firth, dispersion_factors and dispersion_factors[rows]
                )
                batch_effects.rescale(1 / scales[rows])
                effects[batch.start + rows] = batch_effects
        return effects, carrier_counts
