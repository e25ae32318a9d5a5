"""`power` must measure the estimators that scans use."""

import numpy as np
import pytest

import svspark
from svspark.simulation.designs import Setting
from svspark.simulation.replicates import ReplicateBatch


@pytest.mark.parametrize("design", ["primary", "continuous", "binary"])
@pytest.mark.parametrize("maf", [0.008, 0.3])
def test_each_test_matches_a_scan_of_the_study(design, maf):
    disease_parameters = () if design == "primary" else (0.01, 2.5, 2.0)
    setting = Setting(design, "logit", 400, 300, maf, 0.8, *disease_parameters)
    batch = ReplicateBatch(setting, 5, np.random.default_rng(1))
    log_p = {name: run_test()[0] for name, run_test in batch.iter_tests("probit")}
    published = {"min_mac": 0, "method": "published"}
    for study, (genotypes, y, disease) in enumerate(
        zip(batch.coded_genotypes, batch.trait_values, batch.disease)
    ):
        if design == "primary":
            covariates = np.column_stack([values[study] for values in batch.covariates.values()])
            options = {"covariates": covariates, "min_mac": 0}
        else:
            options = {"primary": disease, "prevalence": 0.01, "min_mac": 0}
        default = svspark.fit(genotypes, y, **options)
        expected = {"calibrated": default.p, "lrt": default.p_lrt}
        expected["wald"] = svspark.fit(genotypes, y, **options | published).p
        if design != "primary":
            is_control = disease == 0
            expected["naive"] = svspark.fit(genotypes, y, **published).p
            expected["adjusted"] = svspark.fit(genotypes, y, disease, **published).p
            expected["controls_only"] = svspark.fit(
                genotypes[is_control], y[is_control], **published
            ).p.fillna(1)
        assert {name: log_p[name][study] for name in expected} == pytest.approx(
            {name: np.log(p[0]) for name, p in expected.items()}, abs=0.03
        )
