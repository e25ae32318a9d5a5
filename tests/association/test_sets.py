"""Set tests against a dense, plain computation."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, optimize, stats

import svspark
from svspark.association.sets import covariance as covariances
from svspark.association.sets import missing_calls
from svspark.association.sets.rare_variants import RareVariants
from svspark.association.sets.tester import Members, SetTester
from svspark.genotypes.values import from_values
from svspark.inference.tails.skat_o import RHOS, compute_skat_o_log_p
from tests.reference import naive
from tests.reference.studies import MODELS, make_study
from tests.reference.traits import (
    create_trait_scanner,
    make_longitudinal_trait,
    make_time_to_event_trait,
    make_trait,
)
from tests.verification import genes

N = 3000
STUDY = make_study(seed=8, n=N, variants=1)


def make_scanner(y, covariates, primary=None, type=None, **options):
    if "event" in options:
        trait = make_time_to_event_trait(options.pop("entry"), y, options.pop("event"), covariates, primary)
    elif "time" in options:
        trait = make_longitudinal_trait("level", options.pop("time"), y, covariates, primary)
    else:
        trait = make_trait(
            type or ("binary" if len(np.unique(y)) == 2 else "continuous"), y, covariates, primary
        )
    return create_trait_scanner(trait, **options)


def run_set_test(genotypes, *arguments, weights=None, **options):
    scanner = make_scanner(*arguments, **options)
    analysis, groups = scanner.analysis("1"), scanner.groups("1")
    variants = RareVariants.from_genotypes(analysis, groups, from_values(genotypes), 0.05)
    return next(
        SetTester(analysis, groups, variants, analysis).test(
            [Members(np.arange(len(variants.rows)), weights)]
        )
    )


def draw_gene(seed, effects, trait):
    """Twelve variants, four of them rare enough to collapse, and two in LD."""
    rng = np.random.default_rng(seed)
    frequencies = np.r_[rng.uniform(0.004, 0.015, 8), [0.0005] * 4]
    genotypes = rng.binomial(
        2, frequencies[:, None] * np.exp(np.outer(effects, stats.zscore(trait)).clip(-1.5, 1.5))
    )
    genotypes[1, : N // 2] = genotypes[0, : N // 2]
    return genotypes.astype(float)


def compute_imhof_p(value, eigenvalues):
    def integrand(u):
        return (
            np.sin((np.arctan(eigenvalues * u).sum() - value * u) / 2)
            / u
            / np.prod((1 + (eigenvalues * u) ** 2) ** 0.25)
        )

    return 0.5 + integrate.quad(integrand, 0, 60 / eigenvalues.max(), limit=5000)[0] / np.pi


def simulate_skat_o_p(scores, matrix):
    """Imhof's integral for each mixture, and for their smallest p-value, simulated scores."""
    root, ones = np.linalg.cholesky(matrix), np.ones_like(matrix)
    kernels = [(1 - rho) * np.eye(len(matrix)) + rho * ones for rho in RHOS]
    spectra = [np.linalg.eigvalsh(root.T @ finding @ root) for finding in kernels]
    observed = [scores @ finding @ scores for finding in kernels]
    smallest = min(
        stats.chi2.sf(scores.sum() ** 2 / matrix.sum(), 1), *map(compute_imhof_p, observed, spectra)
    )
    null = np.random.default_rng(0).standard_normal((500_000, len(matrix))) @ root.T
    squares, burdens = (null**2).sum(1), null.sum(1) ** 2
    as_extreme = burdens > matrix.sum() * stats.chi2.isf(smallest, 1)
    for rho, value, values in zip(RHOS, observed, spectra):
        ends = 0.9 * value, 40 * values.sum()
        critical = optimize.brentq(
            lambda x, values=values: compute_imhof_p(x, values) - smallest, *ends, rtol=1e-3
        )
        as_extreme |= (1 - rho) * squares + rho * burdens > critical
    return as_extreme.mean()


def build_form(matrix):
    shifts = matrix.sum(1) / np.sqrt(matrix.sum())
    values, vectors = np.linalg.eigh(matrix - np.outer(shifts, shifts))
    return np.array([values.clip(0), np.ones(len(values)), (shifts @ vectors) ** 2])


@pytest.mark.parametrize(("size", "ld", "alike"), [(3, 0, 0), (8, 0.7, 1), (8, -0.5, 0), (20, 0.3, 1)])
def test_skat_o_against_simulated_scores(size, ld, alike):
    rng, places = np.random.default_rng(size), np.arange(size)
    spread = rng.uniform(0.3, 1, size)
    matrix = ld ** np.abs(places - places[:, None]) * np.outer(spread, spread)
    scores = np.linalg.cholesky(matrix) @ rng.standard_normal(size) + alike * spread
    scores *= np.sqrt((np.trace(matrix) + 3.5 * np.sqrt(2 * (matrix**2).sum())) / (scores @ scores))
    scores /= max(1, abs(scores.sum()) / np.sqrt(matrix.sum()) / 3)
    values = compute_skat_o_log_p(
        scores @ scores, scores.sum() / np.sqrt(matrix.sum()), build_form(matrix), matrix.sum()
    )
    assert values == pytest.approx(np.log(simulate_skat_o_p(scores, matrix)), abs=0.1) and values < np.log(
        0.05
    )


def test_skat_o_falls_steadily_from_one_to_beyond_underflow():
    rng = np.random.default_rng(5)
    for size in rng.integers(2, 40, 30):
        root = rng.normal(size=(size, size)) * rng.lognormal(0, 2, size)
        matrix, scores = root @ root.T, root @ rng.normal(size=size)
        eta = scores.sum() / np.sqrt(matrix.sum())
        sizes = 0, 0.3, 1, 3, 10, 1000
        log_p = [
            compute_skat_o_log_p(k * k * scores @ scores, k * eta, build_form(matrix), matrix.sum())
            for k in sizes
        ]
        assert log_p[0] > -0.01 and np.exp(log_p[-1]) == 0 > log_p[-1] > -np.inf
        assert (np.diff(log_p) < 0.01).all()


@pytest.mark.parametrize(("column", "effect"), [("disease", 0.4), ("continuous", 0.2)])
def test_against_the_dense_computation(column, effect):
    """The effects are moderate, since Imhof's integral loses its digits in the far tail."""
    y, x = STUDY.columns[column], sm.add_constant(STUDY.covariates)
    genotypes = draw_gene(0, effect * np.resize([1, 1, -1], 12), sm.OLS(y, x).fit().resid)
    row, mac = run_set_test(genotypes, y, STUDY.covariates), genotypes.sum(1)
    weights, is_uncollapsed = stats.beta.pdf(mac / (2 * N), 1, 25) / 25, mac > 10

    total = weights @ genotypes
    burden = svspark.fit(2 * total / total.max(), y, STUDY.covariates).iloc[0]
    if column == "disease":  # as a dosage, the sum would be taken for an imputed one
        burden["p"] = naive.fit_model(
            naive.build_discrete_model(naive.build_design(total, STUDY.covariates), y), total
        )["p"]
    assert np.log(row["p_burden"]) == pytest.approx(np.log(burden.p), abs=0.01)
    assert abs(row["beta"] - burden.beta * 2 / total.max()) < 0.02 * row["se"]

    units = np.vstack([genotypes[is_uncollapsed], genotypes[~is_uncollapsed].sum(0)])
    weights, singles = (
        np.r_[weights[is_uncollapsed], weights[~is_uncollapsed & (mac > 0)].mean()],
        svspark.fit(units, y, STUDY.covariates, min_mac=0),
    )
    w = np.ones(N)
    if column == "disease":
        eta = x @ sm.Probit(y, x).fit(disp=False).params
        w = stats.norm.pdf(eta) ** 2 / (stats.norm.cdf(eta) * stats.norm.sf(eta))
    residuals = np.array([sm.WLS(unit, x, w).fit().resid for unit in units]) * weights[:, None]
    covariance = (residuals * w) @ residuals.T
    skat = compute_imhof_p(
        covariance.diagonal() @ stats.chi2.isf(singles.p, 1), np.linalg.eigvalsh(covariance)
    )
    acat = stats.cauchy.sf(
        np.average(stats.cauchy.isf(singles.p.clip(upper=0.99)), weights=covariance.diagonal())
    )
    assert (
        np.log([row["p_skat"], row["p_acatv"]]) == pytest.approx(np.log([skat, acat]), abs=0.08)
        and skat < 0.05
    )
    scores = np.sign(singles.beta.to_numpy()) * np.sqrt(covariance.diagonal() * stats.chi2.isf(singles.p, 1))
    if column == "continuous":  # the other is beyond the reach of simulation
        assert np.log(row["p_skato"]) == pytest.approx(np.log(simulate_skat_o_p(scores, covariance)), abs=0.2)
    combined = stats.cauchy.sf(stats.cauchy.isf([row["p_burden"], row["p_skat"], row["p_acatv"]]).mean())
    assert row["mlog10p"] == pytest.approx(-np.log10(combined))


@pytest.mark.parametrize("name", [name for name in MODELS if "interaction" not in name])
def test_burden_finds_like_effects_and_skat_opposed_ones_in_every_model(name):
    arguments = STUDY.arguments(name)
    y, covariates = arguments.pop("trait"), arguments.pop("covariates")
    if "tails" in arguments:
        arguments["tails"] = tuple(map(str, arguments["tails"]))
    high = arguments.get("event", y if y.ndim == 1 else y[:, 0])
    values = sm.OLS(high, sm.add_constant(covariates)).fit().resid
    alike, opposed = (
        run_set_test(draw_gene(1, effects, values), y, covariates, **arguments)
        for effects in (np.full(12, 0.5), np.resize([0.9, 0.9, -1.4, -1.4], 12))
    )
    assert alike["p_burden"] < 1e-6 and alike["beta"] > 0 and alike["p"] < 1e-6
    assert opposed["p_skat"] < min(1e-6, opposed["p_burden"])


def test_which_allele_is_alt_does_not_matter():
    genotypes, y = draw_gene(2, np.full(12, 0.2), STUDY.columns["disease"]), STUDY.columns["disease"]
    genotypes[:, ::40] = np.nan
    flipped = np.where(np.arange(12)[:, None] % 2, 2 - genotypes, genotypes)
    first, second = (run_set_test(values, y, STUDY.covariates) for values in (genotypes, flipped))
    numbers = ["beta", "se", "p_burden", "p_skat", "p_acatv"]
    assert [second[name] for name in numbers] == pytest.approx([first[name] for name in numbers], rel=1e-3)


def test_missing_calls_in_the_cases_of_one_ancestry_cause_no_association():
    rng, n = np.random.default_rng(3), 60_000
    ancestry, d = rng.random(n) < 0.3, rng.random(n) < 0.3
    genotypes = rng.binomial(2, np.where(ancestry, 0.004, 0), (80, n)).astype(float)
    genotypes[(rng.random((80, n)) < 0.2) & ancestry & d] = np.nan
    assert run_set_test(np.nan_to_num(genotypes), d, 1.0 * ancestry[:, None])["p_burden"] < 1e-15
    assert run_set_test(genotypes, d, 1.0 * ancestry[:, None])["p_burden"] > 0.01


def test_weights_carriers_and_their_effect_against_least_squares():
    y, x = STUDY.columns["continuous"], sm.add_constant(STUDY.covariates)
    genotypes = draw_gene(3, np.full(12, 0.3), y)
    genotypes[2] *= np.random.default_rng(0).choice([0.3, 0.8, 1], N)  # dosages, some too small to carry
    for scale in 1e-4, 30:
        weights = scale * np.linspace(0.2, 1, 12)
        row = run_set_test(genotypes, y, STUDY.covariates, weights=weights, transform="none")
        is_carrier = (genotypes >= 0.5).any(0)
        assert row["n_carriers"] == is_carrier.sum()
        for suffix, values in ("", weights @ genotypes), ("_carrier", is_carrier):
            fit = sm.OLS(y, np.column_stack([values, x])).fit()
            actual = row["beta" + suffix], row["se" + suffix]
            assert actual == pytest.approx((fit.params[0], fit.bse[0]), rel=2e-3)


@pytest.mark.parametrize("effect", [0.05, 0.25])
def test_a_large_sets_leading_eigenvalues_stand_for_all(effect, monkeypatch):
    rng, y = np.random.default_rng(4), STUDY.columns["continuous"]
    tilts = np.outer(rng.normal(0, effect, 400), stats.zscore(y))
    genotypes = rng.binomial(2, rng.uniform(0.003, 0.02, (400, 1)) * np.exp(tilts)).astype(float)
    genotypes[1:12, : N // 2], genotypes[21:26] = genotypes[0, : N // 2], genotypes[20]
    dense = run_set_test(genotypes, y, STUDY.covariates)
    monkeypatch.setattr(covariances, "MAX_DENSE_VARIANTS", 100)
    large = run_set_test(genotypes, y, STUDY.covariates)
    for name in "p_skat", "p_skato":
        assert large[name] != dense[name]
        assert np.log(large[name]) == pytest.approx(np.log(dense[name]), rel=0.02, abs=0.02)


def test_predictions_are_left_out_only_where_they_would_not_move_the_burden(monkeypatch):
    y, rng, shifts = STUDY.columns["disease"], np.random.default_rng(6), []
    for missing_rate in 0.002, 0.02, 0.09 * y:
        genotypes = np.where(rng.random((12, N)) < missing_rate, np.nan, draw_gene(2, np.full(12, 0.2), y))
        default_row = run_set_test(genotypes, y, STUDY.covariates)
        with monkeypatch.context() as patch:
            patch.setattr(missing_calls, "NEGLIGIBLE_SHIFT", 0)
            imputed_row = run_set_test(genotypes, y, STUDY.covariates)
        shifts.append(abs(default_row["beta"] - imputed_row["beta"]) / imputed_row["se"])
    assert 0 < shifts[0] <= max(shifts) < 0.025 and shifts[-1] == 0


def test_genes_keep_their_size():
    findings = list(genes.check(0.025, map, {"2% cases": genes.Design("disease", 3000, 0.02)}))
    assert len(findings) == 2 and [finding for finding in findings if not finding.passed] == []


def test_variants_without_a_case_do_not_make_skat_o_stronger_than_skat():
    rng, is_case = np.random.default_rng(5), np.arange(N) < 30
    genotypes = np.zeros((14, N))
    genotypes[0, :5] = 1
    for row in genotypes:
        row[30 + rng.choice(N - 30, 30, replace=False)] = 1
    genotypes[1:4] = genotypes[0]
    row = run_set_test(genotypes, 1.0 * is_case, rng.normal(size=(N, 1)))
    assert row["p_skat"] < 1e-3 and row["p_skat"] < row["p_burden"]
    assert row["p_skato"] > row["p_skat"]
