"""A secondary trait's estimate: a weighted mean of the joint model's and inverse-probability weighting's.

If the disease model is wrong, the joint (SV) estimate is biased in proportion to the variant's effect on the
disease. IPW is unbiased but has a larger variance. The possible bias, from shrinkage.py, sets the weights and
enters the variance. docs/methods.md has the formulas.
"""

from dataclasses import dataclass

import numpy as np

from svspark.arrays import Array, Batch, Mask
from svspark.association.variants.effects import AssociationResults
from svspark.pvalues import log_p_to_z, z_to_log_p
from svspark.results.columns import Status, Test

_MAX_CHANCE_DISAGREEMENT = 5.0  # χ² of the two estimates' difference; chance exceeds it in 1.3% of hits


@dataclass
class Mixture(Batch):
    """Each variant's IPW fit, and what determines its weight against the joint fit."""

    ipw_beta: Array
    ipw_se: Array  # sandwich
    stable_ipw_se: Array  # valid with few carriers too
    ipw_z: Array  # of the score, with the stable variance
    se_ratio: Array  # expected value of IPW's standard error over the joint model's
    correlation: Array  # of the two estimates
    sv_dispersion: Array  # the joint estimate's variance, over the one that its model gives
    squared_bias: Array  # that the joint estimate may have, over its variance

    @property
    def difference_variance(self) -> Array:
        """Return that of the two estimates' difference, over the joint estimate's variance."""
        return (1 + self.se_ratio * (self.se_ratio - 2 * self.correlation)).clip(1e-6)

    @property
    def sv_weight(self) -> Array:
        return 1 / (1 + self.squared_bias / self.difference_variance)

    def _compute_se(self, sv_se: Array | float, ipw_se: Array) -> Array:
        sv = self.sv_weight * sv_se
        ipw = (1 - self.sv_weight) * ipw_se
        return np.sqrt(sv**2 * (1 + self.squared_bias) + ipw**2 + 2 * self.correlation * sv * ipw)

    def compute_log_p(self, joint: AssociationResults) -> Array:
        """Combine the two tests' deviates, so that the joint model's saddlepoint tail carries over."""
        sv_z = np.sign(joint.beta) * log_p_to_z(joint.log_p) / np.sqrt(self.sv_dispersion)
        total = self.sv_weight * sv_z + (1 - self.sv_weight) * self.se_ratio * self.ipw_z
        return z_to_log_p(total / self._compute_se(1.0, self.se_ratio))

    def inflate(self, ipw_inflation: Array, sv_inflation: Array) -> None:
        """Allow for relatives, who multiply the variance of each model's score by these factors."""
        self.ipw_se *= np.sqrt(ipw_inflation)
        self.stable_ipw_se *= np.sqrt(ipw_inflation)
        self.ipw_z /= np.sqrt(ipw_inflation)
        self.squared_bias /= sv_inflation

    def add_disagreement(self, joint: AssociationResults, is_hit: Mask) -> None:
        """Count as bias what chance cannot explain of a hit's excess over IPW's estimate.

        A gene-by-trait interaction on the disease biases the joint model without moving the disease's z.
        """
        sv_z = joint.beta / (joint.se * np.sqrt(self.sv_dispersion))
        excess = self.correlation * np.abs(sv_z) - np.sign(sv_z) * self.ipw_beta / self.stable_ipw_se
        chi2 = excess.clip(0) ** 2 / (1 - self.correlation**2).clip(1e-3)
        self.squared_bias += self.difference_variance * np.where(
            is_hit & (chi2 > _MAX_CHANCE_DISAGREEMENT), chi2 - _MAX_CHANCE_DISAGREEMENT, 0
        )

    def apply(self, effects: AssociationResults) -> None:
        """Replace the joint model's `beta`, `se` and `log_p` in `effects`, and fill in the IPW columns."""
        effects.add_weighted(slice(None), self.ipw_beta, self.ipw_se)
        effects.log_p = self.compute_log_p(effects)
        effects.sv_weight = self.sv_weight
        effects.beta = self.sv_weight * effects.beta + (1 - self.sv_weight) * self.ipw_beta
        effects.se = self._compute_se(effects.se * np.sqrt(self.sv_dispersion), self.stable_ipw_se)
        effects.test[self.sv_weight < 0.5] = Test.ipw
        effects.status[np.isnan(effects.log_p) & (effects.status >= Status.separated)] = Status.not_converged
