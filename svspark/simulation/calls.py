"""Genotype calls for a simulated cohort whose samples and causal genotypes are already drawn."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from svspark.arrays import Array
from svspark.genotypes.matrices import MISSING_CALL, Calls
from svspark.options.simulation import CohortOptions
from svspark.simulation.families import FamilyBatch
from svspark.simulation.polygenic import HaplotypeChains
from svspark.simulation.population import Individuals

ANCESTRY_COUNT = 3
LD_BLOCK_SIZE = 10  # variants
ANCHOR_OFFSET = LD_BLOCK_SIZE // 2  # the variant that the rest of an LD block tags, and that may be causal
_CHROMOSOME_COUNT = 22

GenotypeCodes = NDArray[np.uint8]


class CausalBlocks(NamedTuple):
    """The LD blocks whose anchor variant is causal."""

    block_indices: NDArray[np.intp]
    frequencies: Array  # (ancestries, causal blocks)


def count_blocks_per_chromosome(variant_count: int) -> int:
    """Return the number of LD blocks on each full chromosome of a cohort with `variant_count` variants."""
    return -(-variant_count // (LD_BLOCK_SIZE * _CHROMOSOME_COUNT))


def draw_ancestry_frequencies(rng: np.random.Generator, frequency: Array, fst: float) -> Array:
    """Draw (ancestries, variants) allele frequencies around the overall `frequency`, with `rng`.

    Their log odds have the variance that `fst` implies, capped so that rare variants stay polymorphic.
    """
    sd = np.minimum(np.sqrt(fst / (frequency * (1 - frequency))), 4 * fst**0.5)
    return expit(logit(frequency) + sd * rng.standard_normal((ANCESTRY_COUNT, len(frequency))))


class CallSampler:
    """Draws the calls of a range of variants, for the unrelated samples and then the families."""

    def __init__(
        self,
        options: CohortOptions,
        rng: np.random.Generator,
        unrelated: Individuals,
        family_batches: Sequence[FamilyBatch],
        causal: CausalBlocks,
    ) -> None:
        self._options = options
        self._rng = rng
        self._causal = causal
        self._unrelated = unrelated
        self._family_batches = family_batches
        self._haplotypes: dict[int, HaplotypeChains] = {}  # key 0 is `unrelated`, and k the kth family batch

    def draw_calls(self, start: int, variant_count: int) -> Calls:
        """Draw `variant_count` variants from index `start`, which is a multiple of LD_BLOCK_SIZE."""
        blocks = np.arange(start // LD_BLOCK_SIZE, -(-(start + variant_count) // LD_BLOCK_SIZE))
        batch_size = max(1, 200_000 // self._options.samples)
        packed_batches = [
            Calls.pack(self._draw_codes(blocks[offset : offset + batch_size])).data
            for offset in range(0, len(blocks), batch_size)
        ]
        return Calls(np.concatenate(packed_batches)[:variant_count], self._options.samples)

    def _draw_frequencies(self, block_count: int) -> Array:
        """Return (ancestries, blocks, variants, 1) frequencies. With LD, the variants axis has length 1."""
        options = self._options
        draw_count = block_count * (1 if options.ld else LD_BLOCK_SIZE)
        if options.panel == "array":
            overall = self._rng.uniform(0.01, 0.5, draw_count)
        else:
            rare_range = 2 / options.samples, min(50 / options.samples, 0.5)
            log_min, log_max = np.log((1e-4, 0.5) if options.panel == "sequence" else rare_range)
            overall = np.exp(self._rng.uniform(log_min, log_max, draw_count))
        frequencies = draw_ancestry_frequencies(self._rng, overall, options.fst)
        return frequencies.reshape(ANCESTRY_COUNT, block_count, -1, 1)

    def _match_causal_blocks(self, blocks: NDArray[np.intp]) -> tuple[NDArray[np.intp], ...]:
        """Return the causal blocks' indices in `blocks`, and their indices among all causal blocks."""
        return np.nonzero(blocks[:, None] == self._causal.block_indices)

    def _draw_codes(self, blocks: NDArray[np.intp]) -> GenotypeCodes:
        """Return the (variants, samples) genotype codes of the LD blocks with indices `blocks`."""
        options = self._options
        rng = self._rng
        frequencies = self._draw_frequencies(len(blocks)).astype(np.float32)
        causal_rows, causal_indices = self._match_causal_blocks(blocks)
        frequencies[:, causal_rows] = self._causal.frequencies[:, causal_indices, None, None]

        bounds = np.searchsorted(self._unrelated.ancestry, np.arange(ANCESTRY_COUNT + 1))
        ancestry_groups = zip(map(slice, bounds, bounds[1:]), frequencies)
        batch_codes = [self._draw_founder_codes(0, blocks, ancestry_groups, self._unrelated.genotypes)]
        for batch_index, families in enumerate(self._family_batches, 1):
            fractions, causal_genotypes = (
                values.reshape(-1, values.shape[2])
                for values in (families.ancestry_fractions, families.causal_genotypes)
            )
            member_frequencies = np.tensordot(frequencies[..., 0], fractions.T.astype(np.float32), (0, 0))
            founder_codes = self._draw_founder_codes(
                batch_index, blocks, [(slice(None), member_frequencies)], causal_genotypes
            )
            members = founder_codes.reshape(len(blocks), LD_BLOCK_SIZE, -1, len(families)).transpose(
                2, 3, 0, 1
            )
            # The traits were computed from the causal genotypes, so those blocks must not change.
            causal_codes = members[:, :, causal_rows]
            families.pedigree.transmit_alleles(rng, members if options.ld else members[..., None])
            members[:, :, causal_rows] = causal_codes
            batch_codes.append(families.pedigree.flatten_observed(members).transpose(1, 2, 0))

        codes = np.ascontiguousarray(np.concatenate(batch_codes, 2))
        # Missing calls are drawn with replacement, so the rate is -log(1 - missing).
        missing_draw_count = rng.poisson(-np.log1p(-options.missing) * codes.size)
        codes.reshape(-1)[rng.integers(0, codes.size, missing_draw_count)] = MISSING_CALL
        return codes.reshape(-1, options.samples)

    def _draw_founder_codes(
        self,
        batch_index: int,
        blocks: NDArray[np.intp],
        frequency_groups: Iterable[tuple[slice, np.ndarray]],
        causal_genotypes: np.ndarray,
    ) -> GenotypeCodes:
        """Return (blocks, variants, samples) codes that are independent between samples.

        `frequency_groups` pairs slices of the samples with their allele frequencies. The anchors of causal
        blocks are copied from the (samples, causal variants) `causal_genotypes`.
        """
        options = self._options
        rng = self._rng
        sample_count = len(causal_genotypes)
        shape = len(blocks), LD_BLOCK_SIZE, sample_count
        codes = np.empty(shape, np.uint8)
        if options.polygenic:
            stay_probabilities = np.full(shape[:2], options.ld, np.float32)
            starts_chromosome = blocks % count_blocks_per_chromosome(options.variants) == 0
            stay_probabilities[starts_chromosome, 0] = 0
            if batch_index not in self._haplotypes:
                self._haplotypes[batch_index] = HaplotypeChains(rng, sample_count)
            states = self._haplotypes[batch_index].draw_states(stay_probabilities.ravel())
            states = states.reshape(*shape[:2], 2, sample_count)
            for samples, frequency in frequency_groups:
                codes[:, :, samples] = (states[..., samples] < frequency[:, :, None]).sum(2, np.uint8)
        else:
            uniform = rng.random(shape, np.float32)
            for samples, frequency in frequency_groups:
                codes[:, :, samples] = uniform[:, :, samples] < frequency * (2 - frequency)
                codes[:, :, samples] += uniform[:, :, samples] < frequency * frequency
        causal_rows, causal_indices = self._match_causal_blocks(blocks)
        codes[causal_rows, ANCHOR_OFFSET] = causal_genotypes[:, causal_indices].T
        if options.polygenic or not options.ld:
            return codes
        # A call is replaced by the anchor's with probability ld ** (distance to the anchor).
        copy_threshold = 256 * options.ld ** np.abs(np.arange(LD_BLOCK_SIZE) - ANCHOR_OFFSET)[:, None]
        copies_anchor = rng.integers(0, 256, shape, np.uint8) < copy_threshold
        return np.where(copies_anchor, codes[:, [ANCHOR_OFFSET]], codes)
