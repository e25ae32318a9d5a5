"""Tests the likely causal variants of a window again, with their missing calls imputed.

A scan's z uses each variant's called samples. Between variants in strong LD, that difference in samples
outweighs the difference in genotypes, and decides their PIPs. An unlikely variant needs no imputation:
its z and its LD both treat a missing call as the mean.
"""

import numpy as np
import pandas as pd

from svspark.arrays import Array
from svspark.association.scanner import TraitScanner
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.matrices import DOSAGE_UNIT, Genotypes, from_units
from svspark.loci.correlation import Correlation
from svspark.loci.imputation import impute_dosages
from svspark.loci.region_genotypes import BYTE_UNIT, Bytes, RegionGenotypes, Rows
from svspark.loci.z_scores import MIXTURE_COLUMNS

_MAX_CHI2_DEFICIT = 14.0  # from an effect's best variant; the Bayes factor is then 1,100 times smaller
_NOISE_MARGIN = 3.5  # in SDs of the noise that missing calls add to a z
_MIN_LOG_BAYES_FACTOR_SD = 0.1  # below which that noise is ignored
_EXTRA_PREDICTORS = 32
_MAX_CANDIDATES, _MAX_CANDIDATE_BYTES = 500, 128 << 20  # of one effect, in one round
_BLOCK_BYTES = 16 << 20  # of the candidates that are tested together


class Retester:
    """Keeps a window's rows, `variants`, and their `correlation` consistent as it imputes."""

    def __init__(
        self, scanner: TraitScanner, chrom: str, variants: pd.DataFrame, correlation: Correlation
    ) -> None:
        analysis = scanner.analysis(chrom)
        assert analysis is not None
        self._analysis, self._groups = analysis, scanner.groups(chrom)
        self._is_typical = scanner.prepared.options.coding == "additive" and not self._groups.haploid.any()
        self.variants, self.correlation = variants.copy(), correlation
        self._is_imputed = np.zeros(len(variants), bool)

    def impute_candidates(self, residuals: Array) -> bool:
        """Impute and retest for each row of (effects, variants) z-scores, and tell whether any z changed."""
        if self._analysis.by_cells:  # the published likelihood takes hard calls only
            return False
        imputed_count = self._is_imputed.sum()
        for z in residuals:
            candidates, predictors = self._select_candidates(z)
            if len(candidates):
                rows, samples = np.r_[candidates, predictors], self._groups.samples
                dosages = self.correlation.genotypes.read_bytes(rows, samples.rows)
                imputed, block_size = (
                    impute_dosages(dosages, len(candidates)),
                    _BLOCK_BYTES // len(samples.rows),
                )
                for start in range(0, len(candidates), block_size + 1):
                    block = slice(start, start + block_size + 1)
                    self._retest_rows(candidates[block], imputed[block])
        return bool(self._is_imputed.sum() > imputed_count)

    def _select_candidates(self, z: Array) -> tuple[Rows, Rows]:
        """Return the ascending rows to impute for one effect, and further rows to impute them from."""
        sample_count = len(self._groups.samples.rows)
        missing_rate = np.where(self._is_imputed, 0, 1 - self.variants["n"].to_numpy() / sample_count)
        expected_z = np.abs(z) / np.sqrt(1 - missing_rate)  # without missing calls
        order = np.argsort(-expected_z, kind="stable")
        best = order[0]
        upper_bound = expected_z + _NOISE_MARGIN * np.sqrt(missing_rate + missing_rate[best])
        is_likely = upper_bound**2 >= expected_z[best] ** 2 - _MAX_CHI2_DEFICIT
        log_bayes_factor_sd = expected_z * np.sqrt(missing_rate)
        if log_bayes_factor_sd[is_likely].max() < _MIN_LOG_BAYES_FACTOR_SD:
            return order[:0], order[:0]
        max_count = min(_MAX_CANDIDATES, _MAX_CANDIDATE_BYTES // sample_count)
        candidates = order[(is_likely & (missing_rate > 0))[order]][:max_count]
        return np.sort(candidates), order[~np.isin(order, candidates)][:_EXTRA_PREDICTORS]

    def _pack_dosages(self, dosages: Bytes) -> Genotypes:
        samples = self._groups.samples
        units = np.zeros((len(dosages), samples.n_genotyped), np.uint16)
        units[:, samples.rows] = np.rint(np.arange(255) * DOSAGE_UNIT / BYTE_UNIT).astype(np.uint16)[dosages]
        return from_units(units)

    def _retest_rows(self, rows: Rows, dosages: Bytes) -> None:
        genotypes, samples = self._pack_dosages(dosages), self._groups.samples
        tally = samples.tally(genotypes)
        predictors = CentredGenotypes.of(genotypes, samples, tally)
        effects = self._analysis.tester.test(
            predictors, self._groups.count_carriers(tally), is_typical=self._is_typical
        )
        columns = pd.DataFrame(effects.columns() | {"n": predictors.tally.called}, self.variants.index[rows])
        self._is_imputed[rows] = True
        self.variants.update(columns[["n", "beta", "se", "mlog10p", *MIXTURE_COLUMNS]])
        imputed = RegionGenotypes.from_blocks([(np.arange(len(rows)), genotypes)], len(rows), samples, True)
        self.correlation.override_rows(rows, imputed)
