"""Reference results from the naive implementations, for the five main models."""

import numpy as np
import pandas as pd

from tests.reference import naive

SUPPORTED_MODELS = ("binary", "logit", "ordinal", "secondary continuous", "secondary binary")


def refit(result, genotypes, trait, covariates, primary=None, prevalence=None, link="probit", type=None):
    """Refit each `ok` row of `result` that has a finite maximum. A continuous `trait` is not transformed."""
    y = np.asarray(trait, float)
    rows = []
    for g, row in zip(genotypes, result.itertuples()):
        is_called = ~np.isnan(g)
        reference_row = {}
        if row.status == "ok" and (primary is None or np.isfinite(row.gamma1)):
            x = naive.build_design(g[is_called], covariates[is_called])
            if primary is None:
                model = naive.build_discrete_model(x, y[is_called], link)
            else:
                build_model = (
                    naive.build_secondary_discrete_model
                    if len(np.unique(y)) == 2
                    else naive.build_secondary_continuous_model
                )
                model = build_model(x, y[is_called], primary[is_called], prevalence)
            reference_row = naive.fit_model(model, g[is_called])
        rows.append(reference_row)
    return pd.DataFrame(rows, result.index, ["beta", "se", "p", "p_wald", "p_lrt"])
