"""`make bench`: svspark beside plink2 and REGENIE, as whole processes pinned to the same core.

Name groups to run only those. Cohorts are kept in build/bench, and take about 15 GB. Linux only.
"""

import sys
from dataclasses import replace

import numpy as np

from tests.benchmarks import phenome
from tests.benchmarks.measuring import (
    BENCHMARK_DIRECTORY,
    ONE_CORE,
    ROOT,
    BenchmarkCohort,
    format_flags,
    time_command,
    time_fastest_run,
    time_svspark,
)
from tests.benchmarks.peers import time_peers, time_plink2

ARRAY = BenchmarkCohort(is_realistic=True)
SEQUENCE = BenchmarkCohort(panel="sequence", is_realistic=True)
SHORT_COHORT = BenchmarkCohort(variants=13_200)
DOSAGES = BenchmarkCohort(variants=6600, dosages=16)  # about 30% are fractions
BINARY = {"trait": "disease"}
SECONDARY = {"secondary continuous": "biomarker", "secondary binary": "symptom"}
missed_goals = []


def build_secondary_options(trait, cohort=ARRAY, **options):
    return {"trait": trait, "primary": "disease", "prevalence": cohort.prevalence} | options


def build_study_options(cohort, kind="store"):
    return {
        "genotypes": str(cohort.get_genotype_path(kind)),
        "pheno": str(cohort.directory / "pheno.tsv"),
        "covariates": ",".join(cohort.covariates),
        "structure": cohort.structure,
    }


def print_row(label, *cells, goal="", is_met=True):
    print("|", " | ".join([label, *cells, goal + ("" if is_met else " MISSED")]), "|", flush=True)
    if not is_met:
        missed_goals.append(label)


def print_header(*columns):
    print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|", flush=True)


def compare_with_plink2(
    label, cohort, options, goal=None, interface="Python", kind="store", command="scan", trait="disease"
):
    """Print a row that compares svspark with plink2, and return svspark's milliseconds per variant."""
    svspark_time, short_run_seconds = time_svspark(
        cohort, interface, command, build_study_options(cohort, kind) | options
    )
    peer_time = time_plink2(cohort, kind, [trait])
    cells = (
        interface,
        f"{short_run_seconds:.1f}",
        f"{svspark_time:.3g}",
        f"{peer_time:.3g}",
        f"{peer_time / svspark_time:.1f}",
    )
    print_row(label, *cells, goal=f"≥ {goal}" if goal else "", is_met=peer_time / svspark_time >= (goal or 0))
    return svspark_time


def print_comparison_header():
    print_header("Case", "Interface", "Short run, s", "svspark, ms", "plink2, ms", "Times faster", "Goal")


def compare_three_traits(label, cohort, goals, **settings):
    compare_with_plink2(f"{label}, binary", cohort, BINARY, goals[0], **settings)
    for name, trait in SECONDARY.items():
        compare_with_plink2(
            f"{label}, {name}", cohort, build_secondary_options(trait, cohort), goals[1], **settings
        )


def benchmark_headline():
    print_comparison_header()
    compare_three_traits("array", ARRAY, (100, 40))
    compare_three_traits("sequence", SEQUENCE, (100, 40))
    for interface in "CLI", "spark-submit":
        compare_with_plink2("array, binary", ARRAY, BINARY, 100, interface)


def _compare_with_peers(label, cohort, traits, is_binary, options):
    """Print a row that compares svspark with the faster peer, and return svspark's milliseconds."""
    scan_options = (
        build_study_options(cohort)
        | {"pheno": phenome.prepare_trait_table(cohort), "trait": traits}
        | options
    )
    svspark_time = time_svspark(cohort, "Python", "scan", scan_options)[0]
    peer_time = time_peers(cohort, traits, phenome.TABLE_FILE, is_binary)
    ratio = np.nanmin(peer_time) / svspark_time
    print_row(
        label,
        *(f"{ms:.3g}" for ms in (svspark_time, *peer_time)),
        f"{ratio:.1f}",
        goal="≥ 10",
        is_met=ratio >= 10,
    )
    return svspark_time


def benchmark_traits():
    """Time each type of trait beside the peers' fastest fit. They treat a secondary trait as primary."""
    print_header("Traits", "svspark, ms", "plink2, ms", "REGENIE, ms", "Times faster", "Goal")
    complete = replace(SHORT_COHORT, redraw_pattern="complete")
    costs = {}
    for kind in "binary", "continuous":
        incomplete_traits = phenome.list_trait_names(f"incomplete_{kind}")
        is_binary = kind == "binary"
        single_trait_time = _compare_with_peers(
            f"one {kind}", SHORT_COHORT, incomplete_traits[:1], is_binary, {}
        )
        costs[kind] = (
            _compare_with_peers(
                f"twenty {kind}, each 5% missing", SHORT_COHORT, incomplete_traits, is_binary, {}
            )
            / single_trait_time
        )
        loco_options = (
            build_study_options(SHORT_COHORT)
            | {"pheno": phenome.prepare_trait_table(SHORT_COHORT), "trait": incomplete_traits}
            | phenome.prepare_loco_options(SHORT_COHORT, incomplete_traits)
        )
        costs[f"{kind}, with scores"] = (
            time_svspark(SHORT_COHORT, "Python", "scan", loco_options)[0] / single_trait_time
        )
        for label, count in ("one", 1), ("twenty", phenome.TRAIT_COUNT):
            _compare_with_peers(
                f"{label} {kind}, no gap or missing call",
                complete,
                phenome.list_trait_names(kind)[:count],
                is_binary,
                {},
            )
        name = SECONDARY[f"secondary {kind}"]
        _compare_with_peers(
            f"one secondary {kind}", SHORT_COHORT, [name], is_binary, build_secondary_options([name])
        )
        _compare_with_peers(
            f"one secondary {kind}, no missing call",
            complete,
            [name],
            is_binary,
            build_secondary_options([name]),
        )
        _compare_with_peers(
            f"twenty secondary {kind}, each 5% missing",
            SHORT_COHORT,
            incomplete_traits,
            is_binary,
            build_secondary_options(incomplete_traits),
        )
    print_header("Twenty traits", "Times one", "Goal")
    for label, ratio in costs.items():
        goal = 7 if "binary" in label else 4
        print_row(label, f"{ratio:.1f}", goal=f"≤ {goal}", is_met=ratio <= goal)


def benchmark_gaps():
    """Time calls missing at random, by batch and by outcome, and rare variants with few cases."""
    print_comparison_header()
    costs = {}
    for pattern in "random", "batch", "controls", "cases":
        cohort = replace(SHORT_COHORT, redraw_pattern="" if pattern == "random" else pattern)
        for name, options, goal in (
            ("binary", BINARY, 80),
            ("secondary binary", build_secondary_options("symptom"), 40),
        ):
            costs[pattern, name] = compare_with_plink2(
                f"{pattern} gaps, {name}", cohort, options, goal * (not cohort.redraw_pattern)
            )
    rare_cohort = BenchmarkCohort(
        20_000, 6600, case_fraction=0.01, prevalence=0.01, panel="sequence", redraw_pattern="rare"
    )
    compare_three_traits("20,000 people, 1% cases, rare", rare_cohort, (None, 20))
    print_header("Cost", "Times that of random gaps", "Goal")
    for (pattern, name), cost in list(costs.items())[2:]:
        ratio = cost / costs["random", name]
        print_row(f"{pattern} gaps, {name}", f"{ratio:.1f}", goal="≤ 3", is_met=ratio <= 3)


def benchmark_untuned():
    print_comparison_header()
    compare_three_traits(
        "1% cases", replace(SHORT_COHORT, panel="sequence", case_fraction=0.01, prevalence=0.01), (20, 8)
    )
    compare_three_traits("40 covariates", replace(SHORT_COHORT, pcs=38), (20, 8))
    compare_with_plink2(
        "a category without cases, binary",
        SHORT_COHORT,
        BINARY | {"covariates": [*SHORT_COHORT.covariates, "site"]},
        20,
    )
    compare_with_plink2("half missing, binary", SHORT_COHORT, {"trait": "half"}, 20, trait="half")
    compare_with_plink2(
        "half missing, secondary binary",
        SHORT_COHORT,
        build_secondary_options("half_symptom"),
        8,
        trait="half",
    )
    compare_three_traits("dosages", DOSAGES, (20, 8))
    compare_three_traits("sequence dosages", replace(DOSAGES, panel="sequence"), (20, 8))
    compare_three_traits("dosages, all fractions", replace(DOSAGES, dosages=1), (20, 8))
    compare_three_traits("very rare", replace(SHORT_COHORT, panel="rare"), (20, 8))
    compare_three_traits("2% hits", replace(SHORT_COHORT, causal=280), (20, 8))


def benchmark_models():
    """Time other types of trait beside the peers' nearest fit, and other tests beside a binary scan."""
    print_header("Trait", "svspark, ms", "plink2, ms", "REGENIE, ms", "Times faster", "Goal")
    tails = {"primary": "extreme", "tails": "-1,1"}
    for label, trait, options in (
        ("ordinal", "grade", {"type": "ordinal"}),
        ("tied", "tied", {}),
        ("secondary ordinal", "grade", build_secondary_options("grade", type="ordinal")),
        ("secondary tied", "tied", build_secondary_options("tied")),
        ("tails, continuous", "biomarker", tails),
        ("tails, binary", "symptom", tails),
    ):
        _compare_with_peers(label, SHORT_COHORT, [trait], trait == "symptom", options)
    print_header("Test", "svspark, ms", "Times the binary scan", "Goal")
    sets = {"sets": str(SEQUENCE.directory / "sets.tsv")}
    binary_scan_times = {
        cohort: time_svspark(cohort, "Python", "scan", build_study_options(cohort) | BINARY)[0]
        for cohort in (SHORT_COHORT, SEQUENCE)
    }
    for label, cohort, options, goal in (
        ("logit", SHORT_COHORT, {"link": "logit"}, 2),
        ("published", SHORT_COHORT, {"method": "published"}, 2),
        ("MAX3", SHORT_COHORT, {"coding": "max3"}, 4),
        ("interaction with age", SHORT_COHORT, {"interaction": "age"}, 4),
        ("sets of 20", SEQUENCE, sets, 5),
    ):
        svspark_time, _ = time_svspark(
            cohort,
            "Python",
            "sets" if options is sets else "scan",
            build_study_options(cohort) | BINARY | options,
        )
        ratio = svspark_time / binary_scan_times[cohort]
        print_row(label, f"{svspark_time:.3g}", f"{ratio:.1f}", goal=f"≤ {goal}", is_met=ratio <= goal)


def benchmark_formats():
    print_comparison_header()
    compare_with_plink2("bed in place", SHORT_COHORT, BINARY, kind="bed")
    compare_with_plink2("pgen in place", SHORT_COHORT, BINARY, 5, kind="pgen")
    compare_with_plink2("pgen dosages in place", DOSAGES, BINARY, 5, kind="pgen")
    compare_with_plink2("BGEN dosages in place", DOSAGES, BINARY, 5, kind="bgen")
    for kind in "bcf", "vcf":
        compare_with_plink2(
            f"{kind.upper()} in place (plink2 reads bed)", BenchmarkCohort(variants=1320), BINARY, kind=kind
        )
    print_header("Import from bed", "svspark, ms", "plink2 --make-pgen, ms", "Goal")
    command = [
        *ONE_CORE,
        "plink2",
        *ARRAY.get_plink_arguments("bed"),
        "--threads",
        1,
        "--make-pgen",
        "--out",
        ARRAY.directory / "again",
    ]
    peer_time = (
        (time_fastest_run(*command) - time_fastest_run(*command, "--chr", 1))
        / (ARRAY.variants * 21 / 22)
        * 1000
    )
    for interface in "CLI", "spark-submit", "Python":
        svspark_time, _ = time_svspark(
            ARRAY, interface, "import", {"files": str(ARRAY.get_genotype_path("bed")), "structure": "none"}
        )
        print_row(
            interface,
            f"{svspark_time:.3g}",
            f"{peer_time:.3g}",
            goal="≤ 2 times",
            is_met=svspark_time <= 2 * peer_time,
        )


def benchmark_sizes():
    print_comparison_header()
    for cohort in BenchmarkCohort(2000, 660_000, case_fraction=0.5), BenchmarkCohort(500_000, 6600):
        compare_three_traits(f"{cohort.samples:,} people", cohort, (None, None))
        for interface in "CLI", "spark-submit":
            compare_with_plink2(f"{cohort.samples:,} people, binary", cohort, BINARY, interface=interface)


def benchmark_commands():
    """Time whole commands on all cores, including start-up."""
    print_header("Command", "Seconds", "Goal")
    paper_cohort = BenchmarkCohort(1000, 680_020, case_fraction=0.5, pcs=3)
    output_directory = BENCHMARK_DIRECTORY / "out"
    seven_traits = build_secondary_options("biomarker,symptom,continuous1..continuous3,binary1,binary2")
    power = {
        "cases": 1150,
        "maf": 0.005,
        "effect": 2,
        "replicates": 10_000,
        "out": BENCHMARK_DIRECTORY / "power.tsv",
    }
    cases = [
        (
            "scan: 1,000 people, 680,000 variants, 7 secondary traits",
            120,
            [
                "scan",
                *format_flags(build_study_options(paper_cohort) | seven_traits | {"out": output_directory}),
            ],
        ),
        ("report of that scan", None, ["report", output_directory]),
        (
            "export of that scan as GWAS-SSF",
            None,
            ["export", output_directory, "--format", "ssf", "--out", BENCHMARK_DIRECTORY / "export"],
        ),
        ("power: 10,000 replicates of the 2014 paper's first example", 30, ["power", *format_flags(power)]),
        (
            "simulate: 100,000 people, 10,000 variants",
            None,
            [
                "simulate",
                "--samples",
                100_000,
                "--variants",
                10_000,
                "--out",
                BENCHMARK_DIRECTORY / "simulated",
            ],
        ),
    ]
    asthma = ROOT.parent / "shared/data/asthma"
    if asthma.is_dir():
        options = {
            "genotypes": asthma / "asthma.bed",
            "pheno": asthma / "pheno.tsv",
            "covariates": "age,gender",
            "out": BENCHMARK_DIRECTORY / "asthma",
        }
        for label, traits in (
            ("disease", {"trait": "casecontrol"}),
            ("two secondary traits", {"trait": "bmi,smoke", "primary": "casecontrol", "prevalence": 0.06}),
        ):
            cases.append((f"scan: the asthma study, {label}", 12, ["scan", *format_flags(options | traits)]))
    for label, goal, argv in cases:
        elapsed = time_command("svspark", *argv, *(["--overwrite"] if "--out" in argv else []))
        print_row(
            label, f"{elapsed:.1f}", goal=f"≤ {goal}" if goal else "", is_met=elapsed <= (goal or elapsed)
        )


GROUPS = {
    "headline": benchmark_headline,
    "traits": benchmark_traits,
    "gaps": benchmark_gaps,
    "untuned": benchmark_untuned,
    "models": benchmark_models,
    "formats": benchmark_formats,
    "sizes": benchmark_sizes,
    "commands": benchmark_commands,
}
if unknown := set(sys.argv[1:]) - set(GROUPS):
    sys.exit(f"No group {unknown.pop()}. Choose from {', '.join(GROUPS)}.")
for name in sys.argv[1:] or GROUPS:
    print(f"\n## {name}")
    GROUPS[name]()
print(f"\nMissed: {'; '.join(missed_goals) or 'none'}")
