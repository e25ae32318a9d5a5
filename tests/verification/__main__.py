"""`make verify`: the long statistical checks. Name checks to run only those; `--scale` shortens them."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from threadpoolctl import threadpool_limits

from tests.verification import (
    accuracy,
    calibration,
    dense,
    disease_variants,
    genes,
    outcomes,
    papers,
    polygenic,
    relatives,
    shrinkage,
    time_effects,
)

CHECKS = {
    "papers": papers.check,
    "calibration": partial(calibration.check_variants, calibration.DEFAULTS),
    "uneven": partial(calibration.check_variants, calibration.UNEVEN),
    "extensions": partial(calibration.check_variants, calibration.EXTENSIONS),
    "sets": calibration.check_sets,
    "genes": genes.check,
    "relatives": relatives.check_size,
    "relatives-power": relatives.check_power,
    "relatives-genes": relatives.check_genes,
    "dense-panels": dense.check_panels,
    "dense-models": dense.check_models,
    "polygenic": polygenic.check,
    "outcomes": outcomes.check,
    "outcomes-disease": outcomes.check_disease_variants,
    "time-effects": time_effects.check,
    "max3": calibration.check_max3_power,
    "shrinkage": shrinkage.check_size,
    "shrinkage-power": shrinkage.check_power,
    "disease-variants": disease_variants.check,
    "weighted": disease_variants.check_weak,
    "accuracy": accuracy.check,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checks", nargs="*", metavar="|".join(CHECKS))
parser.add_argument("--scale", type=float, default=1.0, help="share of the replicates to run")
parser.add_argument("--cores", type=int)
arguments = parser.parse_args()
failures = 0
with ProcessPoolExecutor(arguments.cores, initializer=threadpool_limits, initargs=(1,)) as pool:
    for name in arguments.checks or CHECKS:
        started = time.perf_counter()
        print(f"\n## {name}\n\n| | Expected | Measured | |\n|---|---|---|---|", flush=True)
        for finding in CHECKS[name](arguments.scale, pool.map):
            print("|", " | ".join(finding[:3]), "|", "ok" if finding.passed else "FAILED", "|", flush=True)
            failures += not finding.passed
        print(f"\n{time.perf_counter() - started:.0f} s", flush=True)
sys.exit(f"{failures} checks failed" if failures else 0)
