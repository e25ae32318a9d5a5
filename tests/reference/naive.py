"""Naive reference implementations of every model, for one variant, with a general-purpose optimiser.

Derivatives use the complex-step method. Parameter 0 is the effect under test.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import ndtr, ndtri
from scipy.stats import chi2, norm
from scipy.stats import t as student

from svspark.study.design import build_spline_terms

CDFS = {"probit": ndtr, "logit": lambda x: 1 / (1 + np.exp(-x))}


def compute_density(x, sd):
    return np.exp(-0.5 * (x / sd) ** 2) / sd / np.sqrt(2 * np.pi)


@dataclass
class Model:
    """A per-sample likelihood with its data and starting parameters."""

    likelihood: Callable  # (parameters, outcome) -> each sample's likelihood
    outcome: tuple
    start: np.ndarray
    list_outcomes: Callable | None = None  # parameters -> [(possible outcome, its quadrature weight)]
    levels: int = 0
    uses_expected_information: bool = False  # for the standard error
    gamma1: int | None = None  # index of γ₁ in the parameters
    case_probability: Callable | None = None  # parameters -> each sample's probability of being a case

    def compute_scores(self, params, outcome):
        """Return the (parameters, samples) derivatives of the log-likelihoods of `outcome` at `params`."""
        steps = 1e-20j * np.eye(len(params))
        return np.array([np.log(self.likelihood(params + step, outcome)).imag * 1e20 for step in steps])

    def loglik(self, params):
        return np.log(self.likelihood(params, self.outcome)).sum()

    def gradient(self, params):
        return self.compute_scores(params, self.outcome).sum(1)

    def compute_observed_information(self, params):
        """Return the observed information at `params`, by central differences."""
        return (
            np.array(
                [self.gradient(params - h) - self.gradient(params + h) for h in 1e-5 * np.eye(len(params))]
            )
            / 2e-5
        )

    def compute_outcome_moments(self, params):
        """Return the possible outcomes' probabilities and scores, and the expected information."""
        outcomes = self.list_outcomes(params)
        probability = np.array([self.likelihood(params, outcome) * weight for outcome, weight in outcomes])
        scores = np.array([self.compute_scores(params, outcome) for outcome, _ in outcomes])
        return probability, scores, np.einsum("cn,cin,cjn->ij", probability, scores, scores)


def maximise_objective(objective, gradient, start, fixed_count=0):
    """Maximise `objective` from `start`, with an optional `gradient` and `fixed_count` fixed values."""

    def prepend_fixed(free):
        return np.r_[start[:fixed_count], free]

    with np.errstate(all="ignore"):
        best = minimize(
            lambda free: np.nan_to_num(-objective(prepend_fixed(free)), nan=1e12, posinf=1e12) / 100,
            start[fixed_count:],
            jac=gradient and (lambda free: -gradient(prepend_fixed(free))[fixed_count:] / 100),
            options={"gtol": 1e-7},
        )
    return prepend_fixed(best.x)


def compute_saddlepoint_mid_p(probability, score, observed, step):
    """Return the two-sided mid-p saddlepoint p-value of a positive `observed` score with lattice `step`.

    `probability` and `score` are (outcomes, samples).
    """

    def compute_cgf(t):
        tilted = probability * np.exp(t * (score - score.max(0)))
        mean = (tilted * score).sum(0) / tilted.sum(0)
        variance = (tilted * (score - mean) ** 2).sum(0) / tilted.sum(0)
        return np.sum(np.log(tilted.sum(0)) + t * score.max(0)), mean.sum(), variance.sum()

    def compute_tail(x):
        if compute_cgf(1e4)[1] <= x:
            return 0.0
        t = brentq(lambda t: compute_cgf(t)[1] - x, 0, 1e4, xtol=1e-13)
        k0, _, k2 = compute_cgf(t)
        w = np.sqrt(2 * (t * x - k0))
        return norm.sf(w + np.log((2 / step * np.sinh(t * step / 2) if step else t) * np.sqrt(k2) / w) / w)

    return compute_tail(observed - step / 2) + compute_tail(observed + step / 2)


def fit_model(model, g):
    """Return the result columns of `model` for the genotypes `g`, as a dictionary."""
    null = maximise_objective(model.loglik, model.gradient, model.start, fixed_count=1)
    full = maximise_objective(model.loglik, model.gradient, null)
    covariance = np.linalg.inv(
        model.compute_outcome_moments(full)[2]
        if model.uses_expected_information
        else model.compute_observed_information(full)
    )
    result = {"beta": full[0], "se": np.sqrt(covariance[0, 0])}
    result["p_wald"] = 2 * norm.sf(abs(full[0]) / result["se"])
    result["p"] = result["p_lrt"] = chi2.sf(2 * (model.loglik(full) - model.loglik(null)), 1)
    if model.gamma1:
        result["gamma1"] = full[model.gamma1]
    if model.list_outcomes:
        probability, scores, information = model.compute_outcome_moments(null)
        direction = np.r_[1, -np.linalg.solve(information[1:, 1:], information[1:, 0])]
        u = direction @ model.gradient(null)
        score_sd = np.sqrt(direction @ information @ direction)
        result["p"] = 2 * norm.sf(abs(u) / score_sd)
        if abs(u) >= 2 * score_sd:
            centred = g - g.mean()
            gap = np.abs((scores[model.levels - 1, 0] - scores[0, 0]) * centred) / (model.levels - 1)
            efficient = np.sign(u) * np.einsum("i,cin->cn", direction, scores)
            result["p"] = compute_saddlepoint_mid_p(
                probability, efficient, abs(u), gap @ np.abs(centred) / (centred @ centred)
            )
    return result


def convert_to_t_tests(result, y, environment, covariates):
    """Convert a normal model's `result` for an interaction to t tests on its effective sample size."""
    e = environment - environment.mean()
    sd_design = np.column_stack([np.ones(len(e)), e, build_spline_terms(environment)])
    mean_design = np.column_stack([sd_design, covariates, covariates * e[:, None]])
    mean, log_sd = (
        np.linalg.svd(x, full_matrices=False)[0][:, : np.linalg.matrix_rank(x)] * np.sqrt(len(e))
        for x in (mean_design, sd_design)
    )
    model = build_normal_model(mean, y, log_sd)
    best = maximise_objective(model.loglik, model.gradient, model.start)
    weights = np.exp(-2 * log_sd @ best[mean.shape[1] :])
    residuals = y - mean @ best[: mean.shape[1]]
    fractions = weights * (e - np.average(e, weights=weights)) ** 2
    fractions = fractions / fractions.sum()
    scaled = mean * np.sqrt(weights)[:, None]
    size = 1 / (fractions @ sd_design @ np.linalg.pinv(sd_design) @ fractions)
    variance_ratio = fractions @ (weights * residuals**2)
    df = size * (1 - fractions @ np.diag(scaled @ np.linalg.pinv(scaled))) - 1
    se = result["se"] * np.sqrt(variance_ratio * size / df)
    t = np.sqrt(df / variance_ratio * np.expm1(chi2.isf(result["p"], 1) / size))
    p_wald, p = 2 * student.sf([abs(result["beta"]) / se, t], df)
    return result | {"se": se, "p_wald": p_wald, "p_lrt": p, "p": p}


def fit_firth(model):
    """Return Firth's estimate of parameter 0 in `model`, and its standard error."""

    def compute_penalised_loglik(params):
        return model.loglik(params) + np.linalg.slogdet(model.compute_outcome_moments(params)[2])[1] / 2

    def compute_gradient(params):
        return (
            np.array(
                [
                    compute_penalised_loglik(params + h) - compute_penalised_loglik(params - h)
                    for h in 1e-5 * np.eye(len(params))
                ]
            )
            / 2e-5
        )

    best = maximise_objective(compute_penalised_loglik, compute_gradient, model.start)
    return best[0], np.sqrt(np.linalg.inv(model.compute_outcome_moments(best)[2])[0, 0])


def build_design(g, covariates):
    """Return the (samples, columns) design: centred `g`, the intercept and `covariates`."""
    return np.column_stack([g - g.mean(), np.ones(len(g)), covariates])


def compute_level_probabilities(cdf, mu, cuts):
    below = [0 * mu, cdf(-mu), *(cdf(cut - mu) for cut in cuts), 1 + 0 * mu]
    return np.diff(below, axis=0)


def select_by_level(rows, level):
    """Return each sample's entry of `rows` (levels, samples) at its `level`."""
    return rows[np.broadcast_to(level, rows.shape[1]).astype(int), np.arange(rows.shape[1])]


def build_discrete_model(x, y, link="probit"):
    """Return the binary or ordinal model of `y` on `x`: coefficients, then the cuts after the first."""
    levels = int(y.max()) + 1
    p = x.shape[1]
    return Model(
        lambda b, outcome: select_by_level(
            compute_level_probabilities(CDFS[link], x @ b[:p], b[p:]), outcome[0]
        ),
        (y,),
        np.r_[np.zeros(p), np.arange(1, levels - 1)],
        lambda _: [((level,), 1) for level in range(levels)],
        levels,
        uses_expected_information=True,
    )


def build_normal_model(x, y, sd_design):
    """Return the normal model of `y` on `x`, whose log SD is linear in the columns of `sd_design`."""
    p = x.shape[1]
    return Model(
        lambda b, o: compute_density(o[0] - x @ b[:p], np.exp(sd_design @ b[p:])),
        (y,),
        np.zeros(p + sd_design.shape[1]),
    )


def _compute_sampling_ratio(d, prevalence):
    return d.mean() / (1 - d.mean()) * (1 - prevalence) / prevalence


def build_secondary_continuous_model(x, y, d, prevalence, link="probit", sd_design=None, g=None):
    """Return the joint model of a normal `y` and the disease `d`, on the design `x`.

    The log SD is linear in an intercept and any columns of `sd_design`. With `g`, the last parameter is γ₃.
    """
    p = x.shape[1]
    r = _compute_sampling_ratio(d, prevalence)
    cdf = CDFS[link]
    sd_design = x[:, :0] if sd_design is None else sd_design
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def unpack_params(b):
        log_sd = b[2 * p + 1] + sd_design @ b[2 * p + 2 :][: sd_design.shape[1]]
        return x @ b[:p], x @ b[p : 2 * p], b[2 * p] + (0 if g is None else b[-1] * g), np.exp(log_sd)

    def compute_risk(b):
        mu, eta, gamma2, sd = unpack_params(b)
        if link == "probit":
            return ndtr((eta + gamma2 * mu) / np.sqrt(1 + (gamma2 * sd) ** 2))
        return weights @ cdf(eta + gamma2 * (mu + sd * nodes[:, None])) / weights.sum()

    def compute_likelihood(b, outcome):
        y, d = outcome
        mu, eta, gamma2, sd = unpack_params(b)
        disease = cdf((2 * d - 1) * (eta + gamma2 * y))
        return compute_density(y - mu, sd) * disease * r**d / (1 + (r - 1) * compute_risk(b))

    start = np.zeros(2 * p + 2 + sd_design.shape[1] + (g is not None))
    start[p + 1] = -2 if link == "probit" else -4
    return Model(
        compute_likelihood,
        (y, d),
        start,
        gamma1=p,
        case_probability=lambda b: 1 / (1 + (1 / compute_risk(b) - 1) / r),
    )


def compute_tied_p(model, x, residuals, d):
    """Return the score test's p-value in `model` under the empirical distribution of `residuals`.

    A sample's status is drawn from the model, and its residual from the samples with that status in `d`.
    """
    null = maximise_objective(model.loglik, model.gradient, model.start, fixed_count=1)
    mean = x @ null[: x.shape[1]]
    case_probability = model.case_probability(null)
    probability = np.array(
        [(case_probability if status else 1 - case_probability) / np.sum(d == status) for status in d]
    )
    scores = np.array([model.compute_scores(null, (mean + r, status)) for r, status in zip(residuals, d)])
    scores -= np.einsum("cn,cin->in", probability, scores)
    information = np.einsum("cn,cin,cjn->ij", probability, scores, scores, optimize=True)
    direction = np.r_[1, -np.linalg.solve(information[1:, 1:], information[1:, 0])]
    u = direction @ model.gradient(null)
    return compute_saddlepoint_mid_p(
        probability, np.sign(u) * np.einsum("i,cin->cn", direction, scores), abs(u), 0
    )


def build_secondary_discrete_model(x, y, d, prevalence, link="probit", g=None):
    """Return the joint model of a discrete `y` and the disease `d`. With `g`, the last parameter is γ₃."""
    p = x.shape[1]
    r = _compute_sampling_ratio(d, prevalence)
    cdf = CDFS[link]
    levels = int(y.max()) + 1

    def compute_likelihood(b, outcome):
        q = compute_level_probabilities(cdf, x @ b[:p], b[2 * p + levels - 1 :][: levels - 2])
        by_trait = 0 if g is None else b[-1] * g * np.arange(levels)[:, None]
        risks = cdf(x @ b[p : 2 * p] + np.r_[0, b[2 * p : 2 * p + levels - 1]][:, None] + by_trait)
        risk = select_by_level(risks, outcome[0])
        return (
            select_by_level(q, outcome[0])
            * np.where(outcome[1], r * risk, 1 - risk)
            / (1 + (r - 1) * (q * risks).sum(0))
        )

    start = np.r_[np.zeros(2 * p + levels - 1), np.arange(1, levels - 1), [0] * (g is not None)]
    start[p + 1] = -2 if link == "probit" else -4
    outcomes = [((level, case), 1) for case in range(2) for level in range(levels)]
    return Model(compute_likelihood, (y, d), start, lambda _: outcomes, levels, gamma1=p)


def build_extremes_model(x, y, t, bands):
    """Return the joint model of `y` and the primary trait `t`, which was sampled in two `bands`."""
    p = x.shape[1]
    is_binary = len(np.unique(y)) == 2

    def compute_band_probabilities(mean, sd):
        return [ndtr((min(high, 50) - mean) / sd) - ndtr((max(low, -50) - mean) / sd) for low, high in bands]

    def compute_likelihood(b, outcome):
        y, t = outcome
        mu = x @ b[:p]
        eta = x @ b[p : 2 * p]
        gamma2 = b[2 * p]
        tau, rho = np.exp(b[2 * p + 1 : 2 * p + 3])
        if is_binary:
            trait = ndtr((2 * y - 1) * mu)
            lower, upper = ndtr(-mu) * np.array(compute_band_probabilities(eta, tau)) + ndtr(mu) * np.array(
                compute_band_probabilities(eta + gamma2, tau)
            )
        else:
            trait = compute_density(y - mu, np.exp(b[-1]))
            lower, upper = compute_band_probabilities(
                eta + gamma2 * mu, np.sqrt(tau**2 + (gamma2 * np.exp(b[-1])) ** 2)
            )
        return (
            trait
            * compute_density(t - eta - gamma2 * y, tau)
            * rho ** (t >= bands[1][0])
            / (lower + rho * upper)
        )

    def list_outcomes(b):
        """Gauss-Legendre points in each band of T, cut off where the density vanishes."""
        nodes, weights = np.polynomial.legendre.leggauss(14)
        spans = [(max(low, -6.5), min(high, 6.5)) for low, high in bands]
        points = [
            ((a + z) / 2 + (z - a) / 2 * u, (z - a) / 2 * w) for a, z in spans for u, w in zip(nodes, weights)
        ]
        return [((level, point), weight) for point, weight in points for level in range(2)]

    return Model(
        compute_likelihood,
        (y, t),
        np.zeros(2 * p + 4 - is_binary),
        list_outcomes if is_binary else None,
        2,
        gamma1=p,
    )


def build_retrospective_model(g, y, d, prevalence, coded=(0, 1, 2)):
    """Return the retrospective model in β₁, β₀, γ₁, logit q, γ₂ and log σ. Newton's method solves for γ₀."""
    coded = np.array(coded)
    is_binary = len(np.unique(y)) == 2

    def compute_likelihood(b, _):
        q = CDFS["logit"](b[3])
        mu = b[1] + b[0] * coded
        gamma2 = b[4]
        sd = np.exp(b[-1])
        frequency = np.array([(1 - q) ** 2, 2 * q * (1 - q), q * q])

        def compute_log_prevalence(gamma0):
            eta = gamma0 + b[2] * coded
            if is_binary:
                return np.log(frequency @ (ndtr(mu) * ndtr(eta + gamma2) + ndtr(-mu) * ndtr(eta)))
            return np.log(frequency @ ndtr((eta + gamma2 * mu) / np.sqrt(1 + (gamma2 * sd) ** 2)))

        gamma0 = ndtri(prevalence)
        for _ in range(12):
            gamma0 -= (
                (compute_log_prevalence(gamma0) - np.log(prevalence))
                * 1e-6
                / (compute_log_prevalence(gamma0 + 1e-6) - compute_log_prevalence(gamma0)).real
            )
        trait = ndtr((2 * y - 1) * mu[g]) if is_binary else compute_density(y - mu[g], sd)
        return frequency[g] * trait * ndtr((2 * d - 1) * (gamma0 + b[2] * coded[g] + gamma2 * y))

    return Model(compute_likelihood, (y, d), np.zeros(6 - is_binary), gamma1=2)


def fit_ipw(model, d, prevalence):
    """Return the IPW estimate of parameter 0 in `model` and its sandwich standard error, given `d`."""
    weights = np.where(d == 1, 1 / _compute_sampling_ratio(d, prevalence), 1)
    weighted_model = Model(
        lambda b, outcome: model.likelihood(b, outcome) ** weights, model.outcome, model.start
    )
    best = maximise_objective(weighted_model.loglik, weighted_model.gradient, model.start)
    influence = np.linalg.inv(weighted_model.compute_observed_information(best))[
        0
    ] @ weighted_model.compute_scores(best, model.outcome)
    return best[0], np.sqrt(sum(influence[d == case].var() * np.sum(d == case) for case in range(2)))
