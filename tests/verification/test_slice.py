"""A quick, seeded subset of `make verify`."""

from tests.verification import calibration, disease_variants, papers


def assert_passed(findings):
    findings = list(findings)
    assert findings and not [finding for finding in findings if not finding.passed]


def test_2014_paper():
    assert_passed(papers.check_estimates_2014(0.2, map, [("logit", 500, 0.2, 0.5), ("probit", 500, 0.2, 2)]))
    assert_passed(papers.check_power_2014(0.2, map, [("probit", 500, 0.01, 1.8)]))


def test_2017_paper():
    assert_passed(papers.check_standard_errors_2017(0.5, map, [("continuous", "probit", 0.05)]))


def test_type_one_error():
    names = ["primary, 1% cases", "secondary skewed", "secondary binary, 10%"]
    assert_passed(calibration.check_variants({name: calibration.DEFAULTS[name] for name in names}, 0.1, map))


def test_uneven_studies():
    names = ["primary, half of cases uncalled", "continuous, noisier batch", "interaction, slope by ancestry"]
    assert_passed(calibration.check_variants({name: calibration.UNEVEN[name] for name in names}, 0.1, map))


def test_weighted_columns_at_weak_disease_variants():
    assert_passed(disease_variants.check_weak(0.05, map))


def test_max3_gains_power_under_a_recessive_truth():
    assert_passed(calibration.check_max3_power(0.05, map))


def test_variants_and_genes_that_affect_only_the_disease():
    assert_passed(disease_variants.check(0.05, map, n=100_000))
