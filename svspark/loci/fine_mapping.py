"""Finds a window's independent signals, and its shadow clumps: those that the signals explain through LD."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from svspark.arrays import Array
from svspark.loci import susie
from svspark.loci.correlation import Correlation
from svspark.loci.retesting import Retester
from svspark.loci.windows import Window
from svspark.loci.z_scores import compute_z_scores

_MAX_SEED_VARIANTS = 8
_MAX_REFITS = 4  # after imputing the calls of newly found effects
# A shadow clump's conditional z is under that of p = 1e-4, and under this fraction of its marginal z.
_MAX_SHADOW_Z, _MAX_SHADOW_Z_FRACTION = 3.89, 0.75


@dataclass(frozen=True)
class Signals:
    """Variants are identified by their rows in the hit region's table."""

    inclusion: pd.Series
    sets: list[tuple[int, susie.CredibleSet]]  # each with the lead of its locus
    shadow_clumps: dict[int, int]  # from its lead to that of the locus that it joins


def _fit_effects(retester: Retester, leads: list[int], max_signals: int) -> tuple[susie.Fit, Array]:
    """Return the fit and its z-scores, once the likely variants of each effect have no missing calls."""
    correlation, seed_variants = retester.correlation, leads[:_MAX_SEED_VARIANTS]
    retester.impute_candidates(compute_z_scores(retester.variants)[None] * correlation.is_usable)
    for remaining in reversed(range(_MAX_REFITS + 1)):
        z = compute_z_scores(retester.variants) * correlation.is_usable
        fit = susie.fit_effects(z, correlation.multiply, max_signals, seed_variants)
        if not (remaining and retester.impute_candidates(fit.residuals)):
            break
    return fit, z


def find_signals(retester: Retester, window: Window, max_signals: int) -> Signals:
    """Fine-map a window. `retester` has its variants, whose column `lead` is that of the clump of each."""
    variants, correlation = retester.variants, retester.correlation
    leads = np.searchsorted(window.rows, window.leads).tolist()
    fit, z = _fit_effects(retester, leads, max_signals)
    sets, pos = fit.find_credible_sets(correlation.compute_submatrix), variants["pos"].to_numpy()
    top_variants = [int(credible_set.rows[0]) for credible_set in sets]
    clump_of = dict(zip(window.leads, leads))
    clumps = [clump_of.get(lead) for lead in variants["lead"].iloc[top_variants]]
    shadow_clumps = _find_shadow_clumps(z, leads, top_variants, {leads[0], *clumps}, correlation)

    def find_locus_lead(variant: int) -> int:
        """Return the lead of the variant's clump, or else of the nearest locus."""
        clump = clump_of.get(variants["lead"].iloc[variant])
        independent_leads = [lead for lead in leads if lead not in shadow_clumps]
        nearest = min(independent_leads, key=lambda lead: abs(pos[lead] - pos[variant]))
        return int(window.rows[clump if clump in independent_leads else nearest])

    return Signals(
        pd.Series(fit.inclusion, window.rows),
        [
            (find_locus_lead(top), replace(credible_set, rows=window.rows[credible_set.rows]))
            for top, credible_set in zip(top_variants, sets)
        ],
        {int(window.rows[shadow]): find_locus_lead(source) for shadow, source in shadow_clumps.items()},
    )


def _find_shadow_clumps(
    z: Array, leads: list[int], top_variants: list[int], retained: set[int | None], correlation: Correlation
) -> dict[int, int]:
    """Return each lead that `top_variants` and stronger leads explain, with the variant that explains most.

    Leads in `retained` are never shadows. All arguments index `z`.
    """
    if retained.issuperset(leads):
        return {}
    rows, shadow_clumps = np.array([*top_variants, *leads]), {}
    r, z = correlation.compute_submatrix(rows), z[rows]
    conditioned = list(range(len(top_variants)))
    for k, lead in enumerate(leads, len(top_variants)):
        if lead in retained and top_variants:
            continue  # its signal's top variant is conditioned on already
        slopes = np.linalg.pinv(r[np.ix_(conditioned, conditioned)], 1e-4, hermitian=True) @ r[conditioned, k]
        conditional_z = (z[k] - slopes @ z[conditioned]) / np.sqrt(
            max(1 - float(slopes @ r[conditioned, k]), 1e-2)
        )
        if lead not in retained and abs(conditional_z) < min(
            _MAX_SHADOW_Z, _MAX_SHADOW_Z_FRACTION * abs(z[k])
        ):
            shadow_clumps[lead] = int(rows[conditioned[np.abs(slopes * z[conditioned]).argmax()]])
        else:
            conditioned.append(k)
    return shadow_clumps
