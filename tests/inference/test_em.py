import numpy as np
import pytest
import statsmodels.api as sm

from svspark.inference.likelihood import ParameterLayout
from svspark.inference.solvers import em
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.subsets import SampleSubsets
from svspark.models.families.binary import Binary
from svspark.models.links import LINKS
from tests.reference.studies import make_study


def test_em_from_zero_reaches_the_maximum_likelihood():
    study = make_study(seed=2, n=800, variants=6, cases=0.1, missing=0)
    model = Binary(LINKS["probit"])
    genotypes = study.genotypes[::2]
    y = study.columns["disease"]
    design = sm.add_constant(study.covariates).T
    samples = SampleSubsets.stack(
        genotypes, design[:, None].repeat(3, 1), np.tile(y, (1, 3, 1)).astype(float)
    )
    likelihood = ExactLikelihood(model, ParameterLayout(model, 4), samples)
    for g, params in zip(genotypes, em.maximise_by_em(likelihood, np.zeros((3, 5)))):
        fit = sm.Probit(y, np.column_stack([g, design.T])).fit(disp=False)
        assert params / fit.bse == pytest.approx(fit.params / fit.bse, abs=1e-3)
    assert np.isnan(em.maximise_by_em(likelihood, np.zeros((3, 5)), max_iterations=3)).all()
