"""Inbred lines and herds by gene dropping with linkage, and traits from their odd chromosomes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

HERITABILITY = 0.6


@dataclass(frozen=True)
class Population:
    codes: np.ndarray  # (variants, samples) ALT counts
    chroms: np.ndarray  # numbered from 1

    @property
    def sample_ids(self):
        return [f"s{index}" for index in range(self.codes.shape[1])]

    @cached_property
    def maf(self):
        frequency = self.codes.mean(1, dtype=np.float32) / 2
        return np.minimum(frequency, 1 - frequency)

    @property
    def is_null(self):
        """Select the variants of the even chromosomes, on which no trait depends."""
        return self.chroms % 2 == 0

    def draw_liability(self, rng, causal_variants):
        causal = self.codes[causal_variants].astype(np.float32)
        genetic = (rng.standard_normal(len(causal)) / causal.std(1)).astype(np.float32) @ causal
        genetic = (genetic - genetic.mean()) * np.sqrt(HERITABILITY) / genetic.std()
        return genetic + np.sqrt(1 - HERITABILITY) * rng.standard_normal(len(genetic))

    def draw_liabilities(self, rng, trait_count, causal_count=500):
        """Return (traits, samples) values of variance 1, each with its own causal variants."""
        candidates = np.flatnonzero(~self.is_null & (self.maf > 0.05))
        causal = (rng.choice(candidates, causal_count, replace=False) for _ in range(trait_count))
        return np.array([self.draw_liability(rng, variants) for variants in causal])

    def write_bed(self, path):
        """Write the PLINK files, of which `path` is the .bed, and return `path`."""
        sample_count = self.codes.shape[1]
        with open(path, "wb") as file:
            file.write(b"\x6c\x1b\x01")
            for rows in np.array_split(self.codes, 1 + self.codes.size // 2**24):
                codes = np.pad(np.array([3, 2, 0], np.uint8)[rows], ((0, 0), (0, -sample_count % 4)))
                file.write(
                    (
                        codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
                    ).tobytes()
                )
        lines = (
            f"{chrom} v{k} 0 {100_000 * (k + 1) % 200_000_000} G A\n" for k, chrom in enumerate(self.chroms)
        )
        path.with_suffix(".bim").write_text("".join(lines))
        path.with_suffix(".fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in self.sample_ids))
        return path


def _draw_gametes(rng, haplotypes, parents, chromosome_count):
    """Return bit-packed (parents, bytes) gametes. A chromosome is 1 M, and recombines between bytes."""
    shape = len(parents), chromosome_count, haplotypes.shape[2] // chromosome_count
    switches = rng.random(shape, np.float32) < np.r_[0.5, np.full(shape[2] - 1, 1 / shape[2])]
    is_first = np.logical_xor.accumulate(switches, 2).reshape(len(parents), -1)
    return np.where(is_first, haplotypes[0, parents], haplotypes[1, parents])


def _draw_founders(rng, count, variant_count, min_frequency):
    frequency = np.exp(rng.uniform(np.log(min_frequency), np.log(0.5), variant_count)).astype(np.float32)
    rows = (np.packbits(rng.random(variant_count, np.float32) < frequency) for _ in range(2 * count))
    return np.array(list(rows)).reshape(2, count, -1)


def _build_population(haplotypes, chromosome_count):
    codes = np.ascontiguousarray((np.unpackbits(haplotypes[0], 1) + np.unpackbits(haplotypes[1], 1)).T)
    return Population(codes, 1 + np.arange(len(codes)) * chromosome_count // len(codes))


def simulate_herd(rng, sample_count, sire_count, variant_count, chromosome_count=10, min_frequency=0.1):
    """Return the sixth generation of a closed herd. Each chromosome has a multiple of 8 variants."""
    haplotypes = _draw_founders(rng, sample_count, variant_count, min_frequency)
    for _ in range(6):
        parents = (
            rng.integers(sire_count, size=sample_count),
            rng.integers(sire_count, sample_count, sample_count),
        )
        haplotypes = np.array([_draw_gametes(rng, haplotypes, rows, chromosome_count) for rows in parents])
    return _build_population(haplotypes, chromosome_count)


def simulate_inbred_lines(rng, line_count, founder_count, variant_count, chromosome_count=10):
    """Return families of 20 doubled haploids, each from a cross of two founder lines."""
    founders = _draw_founders(rng, founder_count, variant_count, 0.1)[0]
    crosses = np.array([rng.choice(founder_count, 2, replace=False) for _ in range(-(-line_count // 20))])
    gametes = _draw_gametes(rng, founders[crosses.T], np.arange(line_count) // 20, chromosome_count)
    return _build_population(np.array([gametes, gametes]), chromosome_count)


def build_trait_arguments(rng, population):
    """Return the keywords of `svspark.fit` for each trait model, and the samples that it analyses."""
    liability, other = population.draw_liabilities(rng, 2, min(200, len(population.codes) // 4))
    count, all_samples = len(liability), np.ones(len(liability), bool)
    age, exposure = rng.standard_normal(count), rng.integers(0, 2, count)
    y = liability + 0.3 * age
    risk = 0.4 * liability + 0.9 * other
    is_case = risk > np.quantile(risk, 0.8)
    is_sampled = is_case | (rng.random(count) < 0.3)
    event_time, censoring_time = rng.exponential(np.exp(-y)), rng.exponential(0.5, count)
    time = np.arange(4) + rng.uniform(0, 0.5, (count, 4))
    visits = y[:, None] + 0.4 * other[:, None] * time + 0.5 * rng.standard_normal(time.shape)
    sampling = {"primary": is_case * 1, "prevalence": 0.2}
    models = {
        "continuous": ({"trait": y}, all_samples),
        "30% cases": ({"trait": (y > np.quantile(y, 0.7)) * 1}, all_samples),
        "5% cases": ({"trait": (y > np.quantile(y, 0.95)) * 1}, all_samples),
        "ordinal": ({"trait": np.digitize(y, [0, 0.8, 1.5]), "type": "ordinal"}, all_samples),
        "tied": ({"trait": y.clip(-0.5)}, all_samples),
        "time to event": (
            {"trait": np.minimum(event_time, censoring_time), "event": (event_time < censoring_time) * 1},
            all_samples,
        ),
        "longitudinal": ({"trait": visits, "time": time}, all_samples),
        "interaction": ({"trait": y + 0.5 * exposure * other, "interaction": exposure}, all_samples),
        "secondary continuous": ({"trait": y, **sampling}, is_sampled),
        "secondary binary": ({"trait": (y > 0.5) * 1, **sampling}, is_sampled),
    }
    return {name: (arguments | {"covariates": age}, rows) for name, (arguments, rows) in models.items()}


def select_samples(arguments, is_selected):
    """Return the keywords of `svspark.fit` for some of the samples."""
    return {key: np.asarray(x)[is_selected] if np.ndim(x) else x for key, x in arguments.items()}
