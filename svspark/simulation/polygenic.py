"""Haplotypes with geometrically decaying LD, and polygenic effects on the simulated traits."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.genotypes.matrices import MISSING_CALL, Calls
from svspark.jit import kernel

_VARIANTS_PER_BATCH = 16


@kernel
def _advance_chains(
    uniforms: NDArray[np.float32], state: NDArray[np.float32], stay_probabilities: NDArray[np.float32]
) -> None:
    """Overwrite (variants, haplotypes) `uniforms` with the successive values of `state`."""
    for variant, stay in enumerate(stay_probabilities):
        for i in range(len(state)):
            # Conditional on draw >= stay, the draw is uniform, so it is rescaled to give the next state.
            draw = uniforms[variant, i]
            state[i] = state[i] if draw < stay else (draw - stay) / (np.float32(1) - stay)
            uniforms[variant, i] = state[i]


class HaplotypeChains:
    """A Markov chain for each haplotype, whose U(0, 1) state is retained or redrawn at each variant.

    A haplotype carries ALT where its state is below the allele frequency, so LD decays geometrically.
    """

    def __init__(self, rng: np.random.Generator, sample_count: int) -> None:
        self._rng = rng
        self._state = rng.random(2 * sample_count, np.float32)

    def draw_states(self, stay_probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the (variants, haplotypes) states at the next variants.

        `stay_probabilities` has, for each variant, the probability of retaining the previous state.
        """
        states = self._rng.random((len(stay_probabilities), len(self._state)), np.float32)
        _advance_chains(states, self._state, stay_probabilities)
        return states


@dataclass(frozen=True)
class PolygenicEffects:
    """The effects of standardized genotypes on each trait's noise."""

    variant_indices: NDArray[np.intp]  # ascending; the variants that are causal for any trait
    effects: Array  # (traits, variants); 0 where the variant is not causal for the trait

    @classmethod
    def draw_effects(
        cls, rng: np.random.Generator, variant_count: int, causal_count: int, trait_count: int
    ) -> PolygenicEffects:
        """Give `causal_count` of `variant_count` variants N(0, 1) effects, for `trait_count` traits."""
        causal = np.array(
            [rng.choice(variant_count, causal_count, replace=False) for _ in range(trait_count)]
        )
        variant_indices, columns = np.unique(causal, return_inverse=True)
        effects = np.zeros((trait_count, len(variant_indices)))
        np.put_along_axis(effects, columns.reshape(causal.shape), rng.standard_normal(causal.shape), 1)
        return cls(variant_indices, effects)

    def compute_genetic_values(self, blocks: Iterable[Calls]) -> tuple[Array, Array, Array]:
        """Sum the effects over `blocks`, which hold all the cohort's variants in order.

        Return the (traits, samples) genetic values scaled to variance 1, the (traits, variants) effects per
        ALT allele on that scale, and the variants' ALT frequencies.
        """
        genetic_values = 0.0
        block_start = 0
        allele_effects = []
        frequencies = []
        for calls in blocks:
            first, stop = np.searchsorted(self.variant_indices, [block_start, block_start + len(calls)])
            for start in range(first, stop, _VARIANTS_PER_BATCH):
                batch = slice(start, min(start + _VARIANTS_PER_BATCH, stop))
                codes = calls.take(self.variant_indices[batch] - block_start).codes()
                is_called = codes != MISSING_CALL
                mean = (codes * is_called).sum(1) / is_called.sum(1).clip(1)
                # The variance is clipped so that no effect exceeds that of a variant with a MAF of 1%.
                batch_effects = self.effects[:, batch] / np.sqrt((mean * (1 - mean / 2)).clip(0.02))
                genetic_values = genetic_values + batch_effects @ ((codes - mean[:, None]) * is_called)
                allele_effects.append(batch_effects)
                frequencies.append(mean / 2)
            block_start += len(calls)
        sd = np.std(genetic_values, axis=1, keepdims=True) + 1e-300
        return genetic_values / sd, np.hstack(allele_effects) / sd, np.concatenate(frequencies)
