"""The figures of Kang et al. (2014) and Kang et al. (2017), reproduced with the code of `power`."""

import zlib
from itertools import product

import numpy as np

from svspark.simulation import power
from svspark.simulation.designs import Setting
from tests.verification.findings import compare_with_published, run_tasks

LINKS = ("probit", "logit")

# (truth, cases, MAF, θ): for probit and then logit, the mean estimate and its mean estimated variance
ESTIMATES_2014 = {
    ("logit", 500, 0.2, 0): (0.0046, 0.0052, 0.00732, 0.0135),
    ("logit", 500, 0.2, 0.5): (0.3123, 0.0048, 0.5079, 0.013),
    ("logit", 500, 0.2, 2): (1.206, 0.0067, 2.014, 0.0207),
    ("probit", 500, 0.2, 0): (-0.0026, 0.0058, -0.005, 0.016),
    ("probit", 500, 0.2, 0.5): (0.5219, 0.0055, 0.8689, 0.0157),
    ("probit", 500, 0.2, 2): (2.011, 0.0125, 3.454, 0.0443),
    # The paper prints a logit mean of −0.0431 here. With θ = 0 and equal groups it is 0 by symmetry.
    ("logit", 2000, 0.005, 0): (-0.0265, 0.0438, 0, 0.1151),
    ("logit", 2000, 0.005, 0.5): (0.3071, 0.0371, 0.5008, 0.0993),
    ("logit", 2000, 0.005, 2): (1.199, 0.0333, 2.033, 0.1134),
    ("probit", 2000, 0.005, 0): (-0.0108, 0.0488, -0.0177, 0.1351),
    ("probit", 2000, 0.005, 0.5): (0.5485, 0.0392, 0.916, 0.1113),
    ("logit", 2000, 0.2, 0): (0.0024, 0.0013, 0.00376, 0.0034),
    ("logit", 2000, 0.2, 0.5): (0.3094, 0.0012, 0.503, 0.0032),
    ("logit", 2000, 0.2, 2): (1.201, 0.0017, 2.004, 0.0051),
    ("probit", 2000, 0.2, 0): (-0.0052, 0.0014, -0.0091, 0.004),
    ("probit", 2000, 0.2, 0.5): (0.5218, 0.0014, 0.8683, 0.0039),
    ("probit", 2000, 0.2, 2): (1.997, 0.0031, 3.425, 0.0109),
}
# (truth, cases, MAF, θ): Wald power at α = 1e-6 for probit and logit, and the tolerance
POWER_2014 = {
    ("logit", 1150, 0.005, 2): (0.60, 0.25, 0.05),
    ("logit", 1000, 0.005, 2): (0.34, 0.06, 0.05),
    ("probit", 500, 0.01, 1.8): (0.81, 0.43, 0.05),
    ("logit", 1050, 0.01, 1.6): (0.80, 0.73, 0.05),
    ("logit", 1350, 0.005, 2): (0.81, 0.56, 0.05),
    ("probit", 500, 0.01, 1.6): (0.65, 0.30, 0.05),
    ("probit", 1000, 0.005, 2): (0.83, 0.48, 0.05),
    ("logit", 500, 0.01, 2): (0.31, None, 0.05),
    ("probit", 1000, 0.005, 1.8): (0.77, 0.39, 0.08),
}
# Table 1 at α = 0.05, as printed. Its labels are scrambled: the rows run MAF slowest, then truth, then n.
SIZE_ROWS_2014 = [
    (truth, cases, maf, 0)
    for maf, truth, cases in product((0.005, 0.01, 0.05, 0.2), ("logit", "probit"), (500, 2000))
]
SIZE_2014 = {
    "probit": [332, 488, 349, 484, 475, 493, 478, 494, 500, 503, 499, 490, 504, 500, 503, 500],
    "logit": [201, 453, 257, 459, 410, 480, 431, 486, 487, 500, 489, 489, 500, 500, 501, 499],
}
# (trait, truth, MAF): the SD of the estimate and its mean SE, at odds ratios on disease of 1 and then 1.5
STANDARD_ERRORS_2017 = {
    ("continuous", "logit", 0.3): (0.034, 0.034, 0.034, 0.034),
    ("continuous", "logit", 0.05): (0.071, 0.070, 0.070, 0.069),
    ("continuous", "logit", 0.005): (0.153, 0.153, 0.153, 0.152),
    ("continuous", "probit", 0.3): (0.033, 0.034, 0.033, 0.033),
    ("continuous", "probit", 0.05): (0.068, 0.068, 0.067, 0.067),
    ("continuous", "probit", 0.005): (0.148, 0.148, 0.147, 0.146),
    ("binary", "logit", 0.3): (0.041, 0.041, 0.038, 0.038),
    ("binary", "logit", 0.05): (0.086, 0.085, 0.077, 0.078),
    ("binary", "logit", 0.005): (0.197, 0.189, 0.180, 0.172),
    ("binary", "probit", 0.3): (0.041, 0.041, 0.035, 0.035),
    ("binary", "probit", 0.05): (0.083, 0.082, 0.072, 0.071),
    ("binary", "probit", 0.005): (0.189, 0.182, 0.157, 0.156),
}
POWER_2017 = {400: 0.12, 1600: 0.95, 2000: 0.99}  # by cases: continuous, MAF 0.005, β₁ = 1, α = 1e-5
# (truth, odds ratio): binary, MAF 0.005, as a multiple of α = 0.01
SIZE_2017 = {("logit", 1.0): 0.65, ("logit", 1.5): 0.78, ("probit", 1.5): 0.82}


def simulate_wald_tests(setting, replicates, alpha, links, mapper):
    """Return the Wald test's rows of the power table of `setting`, indexed by link."""
    seed = zlib.crc32(repr(setting).encode())
    tasks = power.plan_tasks([setting], max(int(replicates), 20), seed, [alpha], links, ["wald"])
    return power.build_power_table(tasks, run_tasks(tasks, mapper)).set_index("link")


def create_primary_setting(truth, cases, maf, effect):
    label = f"{truth} truth, {cases} cases, MAF {maf}, θ {effect}"
    return label, Setting("primary", truth, cases, cases, maf, effect)


def create_secondary_setting(trait, truth, cases, maf, effect, trait_or):
    label = f"{trait}, {truth} truth, {cases} cases, MAF {maf}, OR {trait_or}"
    return label, Setting(trait, truth, cases, cases, maf, effect, 0.01, 1.2, trait_or)


def check_estimates_2014(scale, mapper, rows=ESTIMATES_2014):
    for key in rows:
        label, setting = create_primary_setting(*key)
        table = simulate_wald_tests(
            setting, (15_000 if setting.maf < 0.01 else 3000) * scale, 0.05, LINKS, mapper
        )
        for link, (mean, variance) in zip(LINKS, np.reshape(ESTIMATES_2014[key], (2, 2))):
            row = table.loc[link]
            sqrt_replicates = np.sqrt(table.replicates.iat[0])
            variance_sd = 2 * row.mean_se * np.sqrt(row.mean_variance - row.mean_se**2)
            yield compare_with_published(
                f"2014 Table 2, {label}, {link}: mean",
                mean,
                row.mean_beta,
                row.sd_beta / sqrt_replicates,
                0.03,
            )
            yield compare_with_published(
                f"2014 Table 2, {label}, {link}: variance",
                variance,
                row.mean_variance,
                variance_sd / sqrt_replicates,
                0.08 * variance,
                5,
            )


def check_power_2014(scale, mapper, rows=POWER_2014):
    for key in rows:
        label, setting = create_primary_setting(*key)
        *published, tolerance = POWER_2014[key]
        table = simulate_wald_tests(setting, 10_000 * scale, 1e-6, LINKS, mapper)
        for link, value in zip(LINKS, published):
            if value is not None:
                yield compare_with_published(
                    f"2014 power, {label}, {link}", value, table.power[link], table.mc_error[link], tolerance
                )


def check_size_2014(scale, mapper):
    for row_index, key in enumerate(SIZE_ROWS_2014):
        label, setting = create_primary_setting(*key)
        table = simulate_wald_tests(setting, 20_000 * scale, 0.05, LINKS, mapper)
        for link in LINKS:
            yield compare_with_published(
                f"2014 Table 1, {label}, {link}",
                SIZE_2014[link][row_index] / 1e4,
                table.power[link],
                table.mc_error[link],
                0.006,
                4,
            )


def check_standard_errors_2017(scale, mapper, rows=STANDARD_ERRORS_2017):
    for trait, truth, maf in rows:
        cases = 1000 * (1 + (maf < 0.01)) * (1 + (trait == "binary"))
        for odds_ratio, (sd, se) in zip(
            (1.0, 1.5), np.reshape(STANDARD_ERRORS_2017[trait, truth, maf], (2, 2))
        ):
            label, setting = create_secondary_setting(trait, truth, cases, maf, 0, odds_ratio)
            row = simulate_wald_tests(setting, 5000 * scale, 0.05, ["probit"], mapper).iloc[0]
            error = np.sqrt((row.mean_variance - row.mean_se**2) / row.replicates)
            yield compare_with_published(f"2017 Table 2, {label}: mean SE", se, row.mean_se, error, 0.0015, 4)
            yield compare_with_published(
                f"2017 Table 2, {label}: SD", sd, row.sd_beta, sd / np.sqrt(2 * row.replicates), 0.06 * sd, 4
            )


def check_power_2017(scale, mapper):
    for cases, published in POWER_2017.items():
        label, setting = create_secondary_setting("continuous", "logit", cases, 0.005, 1, 1.2)
        row = simulate_wald_tests(setting, 5000 * scale, 1e-5, ["probit"], mapper).iloc[0]
        yield compare_with_published(f"2017 power, {label}", published, row.power, row.mc_error, 0.03)


def check_size_2017(scale, mapper):
    for (truth, odds_ratio), published in SIZE_2017.items():
        label, setting = create_secondary_setting("binary", truth, 4000, 0.005, 0, odds_ratio)
        row = simulate_wald_tests(setting, 50_000 * scale, 0.01, ["probit"], mapper).iloc[0]
        yield compare_with_published(
            f"2017 Table 1, {label}: size / α", published, row.power / 0.01, row.mc_error / 0.01, 0.12, 2
        )


def check(scale, mapper):
    for check_figures in (
        check_estimates_2014,
        check_power_2014,
        check_size_2014,
        check_standard_errors_2017,
        check_power_2017,
        check_size_2017,
    ):
        yield from check_figures(scale, mapper)
