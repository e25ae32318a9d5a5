"""Post-scan stage times by trait count: `python -m tests.benchmarks.many_traits DIRECTORY TRAITS`.

There are 2,000 samples and 1,200 variants in twelve regions. Every fourth trait has two causal variants, and
a tenth as many diseases are too rare to scan. Plotting costs the same for each trait, and is skipped unless a
third argument is given.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import svspark
from svspark.reporting import sections
from tests.benchmarks.loci import install_stage_timers
from tests.loci.studies import haplotype_calls, write_genotypes

SAMPLE_COUNT = 2000
VARIANTS_PER_REGION = 100
REGION_COUNT = 12


def main(directory, trait_count, draw_plots=False):
    directory = Path(directory)
    directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    trait_count = int(trait_count)
    calls = np.vstack([haplotype_calls(rng, VARIANTS_PER_REGION, SAMPLE_COUNT) for _ in range(REGION_COUNT)])
    chroms, offsets = np.divmod(np.arange(len(calls)), VARIANTS_PER_REGION)
    phenotypes = {
        "IID": write_genotypes(directory / "g", calls, 10**7 + 3000 * offsets, (chroms + 1).astype(str))
    }
    for k in range(trait_count):
        signal = rng.uniform(0.2, 0.4, 2) @ calls[rng.choice(len(calls), 2)]
        phenotypes[f"y{k}"] = rng.normal(size=SAMPLE_COUNT) + signal * (k % 4 == 0)
    phenotypes |= {f"y_rare{k}": 1 * (np.arange(SAMPLE_COUNT) <= k % 40) for k in range(trait_count // 10)}
    if not draw_plots:
        sections._draw_plots = lambda *_: ()
    install_stage_timers()
    options = {"trait": "y*", "structure": "none", "out": directory / "out", "overwrite": True}
    svspark.scan(directory / "g.bed", pd.DataFrame(phenotypes), **options)
    print(f"report.html: {(directory / 'out' / 'report.html').stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
