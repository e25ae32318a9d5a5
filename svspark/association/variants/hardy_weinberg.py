"""The exact test of Hardy-Weinberg equilibrium."""

import numpy as np

from svspark.arrays import Array
from svspark.genotypes.kernels.hard_calls import Counts
from svspark.jit import kernel

_BLOCK_SIZE = 16  # probability ratios computed together, so that their divisions are independent


@kernel
def compute_exact_p(counts: Counts) -> Array:
    """Return the exact test's p-value for each row of `counts`: the numbers of genotypes 0, 1 and 2.

    It is the total probability of the heterozygote counts that are no more likely than the observed one.
    """
    out = np.full(len(counts), np.nan)
    ratios = np.empty(_BLOCK_SIZE)
    for v in range(len(counts)):
        observed = counts[v, 1]
        sample_count = counts[v, 0] + counts[v, 1] + counts[v, 2]
        if sample_count == 0:
            continue
        # Probabilities are relative to the observed count's; both loops end far past the mode.
        tail = total = 1.0
        for step in (-1.0, 1.0):
            heterozygotes = float(observed)
            a = float(counts[v, 0])
            b = float(counts[v, 2])
            relative = 1.0
            while 1e-10 < relative < 1e300:
                for k in range(_BLOCK_SIZE):
                    if step > 0:  # two homozygotes become heterozygotes
                        rising = heterozygotes + 2 * k
                        ratios[k] = 4 * (a - k) * (b - k) / ((rising + 1) * (rising + 2))
                    else:
                        falling = heterozygotes - 2 * k
                        ratios[k] = falling * (falling - 1) / (4 * (a + k + 1) * (b + k + 1))
                heterozygotes = heterozygotes + 2 * step * _BLOCK_SIZE
                a = a - step * _BLOCK_SIZE
                b = b - step * _BLOCK_SIZE
                for ratio in ratios:  # the ratio after the last possible count is 0
                    relative *= ratio
                    total += relative
                    tail += relative if relative <= 1 + 1e-9 else 0.0
        out[v] = tail / total if total < 1e300 else 0.0
    return out
