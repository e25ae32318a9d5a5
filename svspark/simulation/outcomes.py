"""Time-to-event and longitudinal outcomes, for samples whose other traits are already drawn.

Both depend on the biomarker's noise, so they are correlated with the disease and within families.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from svspark.arrays import Array

# Outcome -> (the trait whose causal variants it has, the multiplier of that trait's effects).
OUTCOME_EFFECT_SOURCES = {
    "onset": ("biomarker", 2.0),
    "score_level": ("biomarker", 1.0),
    "score_slope": ("symptom", 0.2),
}
_ANNUAL_HAZARD_AT_55 = 0.015
_LOG_HAZARD_SLOPE = 0.08  # per year of age
_FOLLOW_UP_YEARS_RANGE = 5, 15
_MAX_CONTROL_VISITS = 6
_MAX_CASE_VISITS = 3


@dataclass(frozen=True)
class OutcomeSampler:
    """Draws the outcomes of `--outcomes`. Each array has one entry per sample."""

    rng: np.random.Generator
    genetic_values: dict[str, Array]  # the centred sum of effects for each key of OUTCOME_EFFECT_SOURCES
    biomarker_noise: Array  # standard normal in the population

    def draw_time_to_event(self, entry_age: Array) -> dict[str, Array]:
        """Return the columns `onset` (age at event or censoring) and `event`, under a Gompertz hazard.

        Every sample is event-free at its `entry_age`, in years.
        """
        log_hazard_ratio = self.genetic_values["onset"] + _LOG_HAZARD_SLOPE * (entry_age - 55)
        entry_hazard = _ANNUAL_HAZARD_AT_55 * np.exp(log_hazard_ratio)
        cumulative_hazard = -log_ndtr(self.biomarker_noise)
        event_years = np.log1p(cumulative_hazard * _LOG_HAZARD_SLOPE / entry_hazard) / _LOG_HAZARD_SLOPE
        censoring_years = self.rng.uniform(*_FOLLOW_UP_YEARS_RANGE, len(entry_age))
        observed_years = np.ceil(np.minimum(event_years, censoring_years) * 100 + 1e-9) / 100
        return {"onset": (entry_age + observed_years).round(2), "event": 1 * (event_years <= censoring_years)}

    def draw_visits(self, phenotypes: pd.DataFrame) -> pd.DataFrame:
        """Return FID, IID, `years` and `score` for each visit of the samples in `phenotypes`.

        A sample's first visit is at year 0.
        """
        rng = self.rng
        sample_count = len(phenotypes)
        slope = (
            self.genetic_values["score_slope"]
            + 0.05 * self.biomarker_noise
            + 0.15 * rng.standard_normal(sample_count)
            - 0.1
        )
        visit_counts = 1 + rng.integers(
            np.where(phenotypes["disease"], _MAX_CASE_VISITS, _MAX_CONTROL_VISITS)
        )
        max_visits = max(_MAX_CASE_VISITS, _MAX_CONTROL_VISITS)
        intervals = rng.uniform(0.5, 3, (sample_count, max_visits - 1))
        sample_indices, visit_indices = np.nonzero(np.arange(max_visits) < visit_counts[:, None])
        schedule = np.column_stack([np.zeros(sample_count), intervals]).cumsum(1)
        years = schedule[sample_indices, visit_indices].round(2)
        intercept = phenotypes["biomarker"].to_numpy()[sample_indices]
        score = intercept + slope[sample_indices] * years + rng.normal(0, 0.5, len(years))
        return phenotypes[["FID", "IID"]].iloc[sample_indices].assign(years=years, score=score.round(5))
