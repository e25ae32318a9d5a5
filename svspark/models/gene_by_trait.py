"""A secondary trait whose effect on the disease depends on the genotype (Ghosh et al. 2013).

The disease's linear predictor gains γ₃·g·y. A scan omits that term, because it removes most of the joint
model's power advantage over IPW. A refit at a locus shows whether the hit depends on the omission.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svspark.arrays import Array
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.cascade import CascadeFitter
from svspark.inference.likelihood import Likelihood, Outcome
from svspark.inference.null import NullFit
from svspark.inference.series.taylor import Series
from svspark.inference.solvers.newton import invert
from svspark.models.heteroscedasticity import Heteroscedastic


class GeneByTrait(Likelihood):
    """A joint model with γ₃·g·y added to the disease's linear predictor.

    In `joint_model`, the genetic predictors must be followed by the trait's coefficients in the disease
    model. A discrete trait has one for each level above the lowest, and γ₃ is then per level.
    """

    def __init__(self, joint_model: Likelihood) -> None:
        self.joint_model = joint_model
        self.gamma3_position = sum(predictor.genetic for predictor in joint_model.linear_predictors)
        term = replace(
            joint_model.linear_predictors[self.gamma3_position], name="gamma3", genetic=True, width=0
        )
        self.linear_predictors = (
            *joint_model.linear_predictors[: self.gamma3_position],
            term,
            *joint_model.linear_predictors[self.gamma3_position :],
        )

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        joint_predictors = [
            *linear_predictors[: self.gamma3_position],
            *linear_predictors[self.gamma3_position + 1 :],
        ]
        for level in range(1, max(self.joint_model.levels, 2)):
            joint_predictors[self.gamma3_position + level - 1] += linear_predictors[
                self.gamma3_position
            ] * float(level)
        return self.joint_model.loglik(joint_predictors, outcome)

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        intercepts = self.joint_model.compute_initial_intercepts(outcome)
        return [*intercepts[: self.gamma3_position], 0, *intercepts[self.gamma3_position :]]

    def compute_known_predictors(self, means: Array) -> Array:
        return self.joint_model.compute_known_predictors(means)


def fit_gene_by_trait(null: NullFit, genotypes: CentredGenotypes) -> Array:
    """Return (2, 2, variants): the tested effect and γ₃, each as (estimate, standard error).

    `null` is the joint model's null fit. The results are NaN for those of `genotypes` that have no finite
    maximum, as when few carriers are cases or few are controls.
    """
    model = GeneByTrait(null.model.model if isinstance(null.model, Heteroscedastic) else null.model)
    gamma3_index = null.layout.starts[model.gamma3_position]
    start = np.insert(null.params[0], gamma3_index, 0)
    scaled_model = Heteroscedastic(model) if isinstance(null.model, Heteroscedastic) else model
    extended_null = NullFit.fit(scaled_model, null.design, null.outcome, {"params": [start.tolist()]})
    layout = extended_null.layout
    estimates = np.empty((2, 2, len(genotypes)))
    for batch, likelihood in CascadeFitter(extended_null).iter_likelihoods(genotypes):
        samples = likelihood.samples
        bounds = layout.compute_bounds(genotypes.reach[batch])
        params = np.tile(start, (len(samples), 1))
        params[:, layout.known] = scaled_model.compute_known_predictors(
            np.array([*map(samples.sum_by_variant, samples.outcome)]) / samples.sizes
        ).T
        with np.errstate(all="ignore"):
            best = likelihood.maximise(params, layout.estimated, bounds)
            se = np.sqrt(np.einsum("vaa->va", invert(best.quadratic.information, layout.estimated)))
        is_finite = best.converged & (se[:, gamma3_index] < bounds[:, gamma3_index] / 2)
        estimates[:, :, batch] = np.where(
            is_finite, [[best.params[:, k], se[:, k]] for k in (0, gamma3_index)], np.nan
        )
    return estimates
