"""What the polygenic model takes from a trait's null fit."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.association.trait_payloads import TraitPayload
from svspark.execution import worker_cache
from svspark.execution.scratch import Arrays
from svspark.inference.relatives.scores import observed_scores
from svspark.polygenic_model.folds import Folds
from svspark.polygenic_model.stacking import Residuals


@dataclass(frozen=True)
class NullTrait:
    """A trait's null fit, over the whole sample set in the order of the folds."""

    folds: Folds
    residuals: Residuals
    design: Array
    inflation: float
    unit: str
    scale: float  # from the model's index to that unit

    @classmethod
    def from_payload(cls, parcel: TraitPayload, folds: Folds) -> NullTrait:
        worker_cache.clear_cache()
        prepared = parcel.open()
        if (trait := prepared.trait).samples.environment:  # the score is of the variants' main effects
            samples = replace(trait.samples, environment=None)
            prepared = replace(prepared, trait=replace(trait, samples=samples), null_fit_caches={})
        analysis = prepared.fit()
        null, specification = analysis.null, analysis.specification
        scores, rows = observed_scores(null), np.zeros((2 + len(null.design), len(trait.values)))
        rows[:, trait.analysed()] = np.vstack([scores.values[0], scores.information + 1e-12, null.design])
        rows = rows.take(folds.order, 1)
        working = folds.residuals(rows[:1] / (rows[1] + 1e-300), rows[2:], rows[1])[0]
        inflation = analysis.compute_inflation() or 1.0
        scale = specification.scale * specification.effect_scale[0]
        return cls(
            folds, Residuals(working * rows[1], rows[1]), rows[2:], inflation, specification.unit, scale
        )

    def adjusted(self, values: Array) -> Array:
        """Return (rows, people) values less what the covariates explain."""
        return self.folds.residuals(values, self.design, self.residuals.information)

    def to_train_on(self, explained: Array | float = 0.0) -> Arrays:
        """Return the trait's part of a `Training`, with some of it explained already."""
        whole, information = self.residuals.score, self.residuals.information
        left = whole - information * explained
        sizes = np.array([np.count_nonzero(information[span]) for span in self.folds.spans])
        effective = sizes * (whole @ whole) / (left @ left + 1e-300)
        return {"scores": left.astype(np.float32), "sizes": effective, "inflation": self.inflation}

    def for_sample_set(self, score: Array) -> NDArray[np.float32]:
        """Return a score in the trait's unit and the sample set's order, NaN for those who are left out."""
        ordered = np.empty(len(score), np.float32)
        ordered[self.folds.order] = np.where(self.residuals.information > 0, score * self.scale, np.nan)
        return ordered
