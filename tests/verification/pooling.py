"""Heterogeneity between two designs of one population: `python -m tests.verification.pooling [PAIRS]`."""

import sys

import numpy as np
import pandas as pd
from scipy.stats import chi2

import svspark
from tests.results.test_pooling import PREVALENCE, draw_study

DESIGNS = {"balanced": (4000, 4000), "cohort": (1200, 58_800)}


def estimate_effects(rng, sizes):
    """Draw a study of (cases, controls) `sizes`. Return its estimates and standard errors on each scale."""
    calls, phenotypes = draw_study(rng, *sizes)
    probit, with_prevalence, logit = (
        svspark.fit(calls, phenotypes["ill"], phenotypes["age"], **options)
        for options in ({}, {"prevalence": PREVALENCE}, {"link": "logit"})
    )
    return {
        "beta": (probit.beta, probit.se),
        "beta with the prevalence": (with_prevalence.beta, with_prevalence.se),
        "log_or": (probit.log_or, probit.log_or_se),
        "log_or with the prevalence": (with_prevalence.log_or, with_prevalence.log_or_se),
        "logistic": (logit.beta, logit.se),
    }


def main(pair_count=10):
    rng = np.random.default_rng(100)
    studies = [[estimate_effects(rng, sizes) for _ in range(int(pair_count))] for sizes in DESIGNS.values()]
    rows = {}
    for scale in studies[0][0]:
        (balanced_beta, balanced_se), (cohort_beta, cohort_se) = (
            np.hstack([study[scale] for study in design_studies]) for design_studies in studies
        )
        q = ((balanced_beta - cohort_beta) ** 2 / (balanced_se**2 + cohort_se**2)).sum()
        rows[scale] = [
            balanced_beta.mean(),
            cohort_beta.mean(),
            q / len(balanced_beta),
            chi2.sf(q, len(balanced_beta)),
        ]
    print(pd.DataFrame.from_dict(rows, "index", columns=[*DESIGNS, "Q per variant", "p"]).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
