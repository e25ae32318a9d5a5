"""Small random studies in memory, generated independently of the product's simulator."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tests.reference.outcomes import draw_follow_up, draw_visits

PREVALENCE = 0.02
TAILS = (-0.8, 0.8)

# name: (the trait's column, options of svspark.fit)
MODELS = {
    "binary": ("disease", {}),
    "logit": ("disease", {"link": "logit"}),
    "linear": ("continuous", {}),
    "tied": ("tied", {"type": "continuous"}),
    "ordinal": ("ordinal", {"type": "ordinal"}),
    "secondary continuous": ("continuous", {"prevalence": PREVALENCE}),
    "secondary binary": ("binary", {"prevalence": PREVALENCE}),
    "secondary ordinal": ("ordinal", {"prevalence": PREVALENCE, "type": "ordinal"}),
    "secondary tied": ("tied", {"prevalence": PREVALENCE, "type": "continuous"}),
    "secondary continuous logit": ("continuous", {"prevalence": PREVALENCE, "link": "logit"}),
    "secondary binary logit": ("binary", {"prevalence": PREVALENCE, "link": "logit"}),
    "tails continuous": ("continuous", {"tails": TAILS}),
    "tails binary": ("binary", {"tails": TAILS}),
    "interaction binary": ("disease", {"interaction": True}),
    "interaction continuous": ("continuous", {"interaction": True}),
    "secondary interaction continuous": ("continuous", {"prevalence": PREVALENCE, "interaction": True}),
    "secondary interaction binary": ("binary", {"prevalence": PREVALENCE, "interaction": True}),
    "hazards": ("exit", {"event": True}),
    "weighted hazards": ("exit", {"prevalence": PREVALENCE, "event": True}),
    "longitudinal": ("measured", {"time": True}),
    "secondary longitudinal": ("measured", {"prevalence": PREVALENCE, "time": True}),
}


@dataclass
class Study:
    genotypes: np.ndarray  # (variants, samples), NaN where missing
    covariates: np.ndarray
    columns: dict
    timing: dict  # the time-to-event and longitudinal columns

    def arguments(self, model):
        """Return the keyword arguments of svspark.fit for the entry `model` of MODELS."""
        column, options = MODELS[model]
        data_arguments = {"trait": (self.columns | self.timing)[column], "covariates": self.covariates}
        if "prevalence" in options:
            data_arguments["primary"] = self.columns["disease"]
        if "tails" in options:
            data_arguments["primary"] = self.columns["extreme"]
        if "interaction" in options:
            data_arguments["interaction"] = self.columns["environment"]
        if "event" in options:
            data_arguments |= {name: self.timing[name] for name in ("event", "entry")}
        if "time" in options:
            data_arguments["time"] = self.timing["time"]
        return options | data_arguments


def make_study(seed, n, variants, cases=0.3, covariates=3, fst=0.1, missing=0.01, dosages=False, gaps=0):
    """Simulate `n` samples of two ancestries that differ in every trait, and `variants` variants.

    MACs start at about 5, and effects reach 12 standard errors. Genotypes are drawn given the traits, so any
    number of variants can have strong effects. `cases` is the case fraction, `covariates` the covariate
    count, and `missing` scales the rate of missing calls. Up to the fraction `gaps` of the cases' calls is
    also missing: in both ancestries, or in one for every fourth variant.
    """
    rng = np.random.default_rng(seed)
    ancestry = rng.random(n) < 0.4
    x = rng.standard_normal((n, covariates))
    x[:, 0] = ancestry + 0.1 * x[:, 0]
    x[:, 1] = x[:, 1] > 0
    covariate_effect = x[:, :3] @ [0.5, 0.3, 0.3][:covariates]
    noise = rng.standard_normal((2, n))
    y = covariate_effect + noise[0]
    liability = covariate_effect + 0.4 * noise[0] + noise[1]
    grade = np.searchsorted(np.quantile(y, [0.5, 0.8, 0.95]), y)
    t = (liability - liability.mean()) / 2
    columns = {
        "disease": 1 * (liability > np.quantile(liability, 1 - cases)),
        "continuous": y,
        "binary": 1 * (grade >= 2),
        "ordinal": grade,
        "tied": np.maximum(y - np.quantile(y, 0.7), 0),
        "extreme": np.sign(t) * -ndtri(0.2 * np.exp(-2 * np.abs(t))),
        "environment": x[:, -1] + rng.standard_normal(n),
    }
    timing_rng = np.random.default_rng([seed, 1])
    timing = dict(
        zip(("entry", "exit", "event"), draw_follow_up(timing_rng, 0.6 * y, events=0.3, entry=True))
    )
    slope = 0.1 * (y + noise[1] + timing_rng.standard_normal(n))
    counts = timing_rng.integers(1, 6 - columns["disease"])
    timing["time"], timing["measured"] = draw_visits(timing_rng, y, slope, counts)

    frequency = np.exp(rng.uniform(np.log(3 / n), np.log(0.5), variants))
    frequency[::2] = rng.uniform(0.01, 0.99, len(frequency[::2]))
    drift = np.sqrt(fst / (1 - frequency)) * rng.standard_normal(variants)
    z = rng.uniform(-12, 12, (2, variants)) * (rng.random((2, variants)) < 0.25) * rng.random(variants)
    log_odds_effects = (z / np.sqrt(2 * n * frequency * (1 - frequency))).clip(-2, 2)
    genotypes = np.empty((variants, n))
    for v, row in enumerate(genotypes):
        odds = (
            frequency[v]
            / (1 - frequency[v])
            * np.exp(drift[v].clip(-1.5, 1.5) * (2 * ancestry - 1) + log_odds_effects[:, v] @ noise)
        )
        row[:] = rng.binomial(2, odds / (1 + odds))
        if dosages:
            row += (row.mean() - row) * rng.beta(0.1, 1.5, n)
        row[rng.random(n) < missing * (v % 3) * (1 + columns["disease"] * (v % 2))] = np.nan
        if gaps:
            row[rng.random(n) < gaps * rng.random() * columns["disease"] * (ancestry | (v % 4 > 0))] = np.nan
    return Study(np.round(genotypes * 255) / 255, x, columns, timing)
