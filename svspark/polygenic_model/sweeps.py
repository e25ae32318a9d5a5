"""Posterior mean effects under spike-and-slab priors, by variational sweeps over z-scores and their LD."""

import numpy as np

from svspark.arrays import Array
from svspark.jit import kernel
from svspark.population_structure.components import Floats

# The causal fraction of variants, and the heritability. Stacking mixes them, so the grid can be coarse.
PRIORS = np.array(
    [(1, 0.1), (1, 0.5), (0.1, 0.5), (0.02, 0.1), (0.02, 0.5), (0.002, 0.03), (0.002, 0.3), (0.0002, 0.05)]
)
# The damping of each sweep's update. Undamped updates would give a signal to whichever of its
# variants came first.
_STEPS = np.array([0.1, 0.15, 0.25, 0.4, 0.6, 0.8, 1, 1], np.float32)
_BLOCK = 32  # variants whose residual z-scores are one matrix product


@kernel
def _update_block(
    residual_z: Floats, ld: Floats, effects: Floats, shrink: Floats, log_odds: Floats, step: np.float32
) -> None:
    """Update a block's effects in turn. `residual_z` is z less what all the effects explain."""
    change, one, half = np.empty_like(shrink), np.float32(1), np.float32(0.5)
    for j in range(len(residual_z)):
        for fit in range(len(shrink)):
            z = residual_z[j, fit] + effects[j, fit]
            mean = shrink[fit] * z
            change[fit] = step * (mean / (one + np.exp(-log_odds[fit] - half * mean * z)) - effects[j, fit])
            effects[j, fit] += change[fit]
        for later in range(j + 1, len(residual_z)):
            for fit in range(len(shrink)):
                residual_z[later, fit] -= ld[j, later] * change[fit]


def compute_posterior_means(z: Floats, ld: Floats, power: Array) -> Floats:
    """Return (variants, fits, priors) effects on the scale of the (variants, fits) z-scores.

    `power` is each fit's sample count over the genome's variant count. `ld` must be positive definite, with a
    diagonal of 1, and then the sweeps cannot diverge.
    """
    causal, h2 = PRIORS.T
    slab = power[:, None] * h2 / causal
    log_odds = np.log(causal / (1 - causal + 1e-12)) - np.log1p(slab) / 2
    priors = np.array([slab / (1 + slab), log_odds], np.float32).reshape(2, -1)
    targets = z.repeat(len(PRIORS), 1)
    effects = np.zeros_like(targets)
    for step in _STEPS:
        for block in (slice(start, start + _BLOCK) for start in range(0, len(z), _BLOCK)):
            _update_block(
                targets[block] - ld[block] @ effects, ld[block, block].copy(), effects[block], *priors, step
            )
    return effects.reshape(*z.shape, len(PRIORS))
