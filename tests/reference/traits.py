"""Traits and scanners built directly from arrays, for tests of the internal interfaces."""

from dataclasses import replace

import numpy as np

from svspark.association.scanner import PreparedTrait, TraitScanner
from svspark.io.tables.columns import Values
from svspark.options.association import FilterOptions, ModelOptions
from svspark.study.trait import SampleSet, Trait, Visits


def make_trait(kind, values, covariates, primary=None, sex=None, interaction=False):
    """Return a Trait of `kind` with `values`. With `interaction`, the last covariate is the environment."""
    sample_count = len(values)
    columns = {f"x{j}": Values(np.array(x, float)) for j, x in enumerate(covariates.T)}
    sex = np.zeros(sample_count, np.int8) if sex is None else sex
    environment = list(columns)[-1] if interaction else None
    samples = SampleSet(
        sample_count,
        np.arange(sample_count),
        sex,
        columns,
        None if primary is None else 1.0 * primary,
        environment,
    )
    return Trait("trait", kind, samples, 1.0 * values)


def make_time_to_event_trait(entry, exit_, event, covariates, primary=None):
    return replace(
        make_trait("time_to_event", event, covariates, primary), follow_up=np.array([entry, exit_])
    )


def make_longitudinal_trait(effect, time, values, covariates, primary=None):
    """Return a longitudinal Trait. `time` and `values` are (samples, visits), and NaN where missing."""
    has_visit = ~np.isnan(time)
    visits = Visits(effect, np.nonzero(has_visit)[0], time[has_visit], values[has_visit], {})
    return replace(make_trait("continuous", visits.means(len(time)), covariates, primary), visits=visits)


def create_trait_scanner(trait, **options):
    return TraitScanner(PreparedTrait(trait, ModelOptions(**options), FilterOptions()))
