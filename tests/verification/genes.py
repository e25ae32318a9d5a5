"""Type I error of a gene's p-value across three masks and their cut-offs, with LD among its rare variants."""

from functools import partial

import numpy as np

from svspark.association.sets.genes import compute_gene_rows
from svspark.association.sets.rare_variants import RareVariants
from svspark.association.sets.tester import Members, SetTester
from tests.verification import nulls
from tests.verification.calibration import check_type_one_error, secondary, summarize_p_values
from tests.verification.findings import run_tasks
from tests.verification.nulls import Design

# Any design that `nulls.draw_null_study` can make may be added.
DESIGNS = {
    "2% cases": Design("disease", 10_000, 0.02),
    "0.5% cases": Design("disease", 10_000, 0.005),
    "secondary binary, 10%": secondary("binary", 4000),
    "secondary skewed": secondary("skewed", 4000),
    "half of one ancestry's cases uncalled": Design("disease", 4000, missing="ancestry"),
}
HAPLOTYPE, HAPLOTYPES_IN_GENE = 4, 4  # variants in LD, and such runs in a gene
MASK_FRACTIONS, CUTOFFS = (0.25, 0.6, 1), (0.002, 0.01)
GENES_IN_DRAW, DRAWS = 3000, 40


def add_ld(block):
    """In each run of four, the others copy the first variant in half of the samples, 91% of them, and all."""
    calls, sparse_mask, half_mask = block
    runs = calls.reshape(-1, HAPLOTYPE, calls.shape[1]).copy()
    for k, is_retained in enumerate((half_mask[::HAPLOTYPE], sparse_mask[::HAPLOTYPE], np.uint8(0)), 1):
        runs[:, k] = (runs[:, k] & is_retained) | (runs[:, 0] & ~is_retained)
    return runs.reshape(calls.shape), sparse_mask, half_mask


def _draw_genes(rng, variants):
    """Yield genes made of random runs. A run serves several, which costs fewer single-variant tests."""
    run_count = nulls.VARIANT_COUNT // HAPLOTYPE
    starts = np.searchsorted(variants.rows, HAPLOTYPE * np.arange(run_count + 1))
    classes = [variants.mac == 1, *(variants.maf <= cutoff for cutoff in CUTOFFS)]
    for _ in range(GENES_IN_DRAW):
        runs = np.sort(rng.choice(run_count, HAPLOTYPES_IN_GENE, replace=False))
        indices = np.concatenate([np.arange(starts[run], starts[run + 1]) for run in runs])
        severity = rng.random(len(indices))
        yield [
            Members(indices[(severity < fraction) & in_class[indices]])
            for fraction in MASK_FRACTIONS
            for in_class in classes
        ]


def _run_draw(design, seed):
    rng = np.random.default_rng([4, seed])
    block = add_ld(nulls.draw_genotypes(design.n, 1, design.n / 50, seed // 16))
    scanner, calls = nulls.draw_null_study(design, rng, block)
    return count_gene_rejections(rng, scanner, calls)


def count_gene_rejections(rng, scanner, calls):
    analysis, groups = scanner.analysis("1"), scanner.groups("1")
    variants = RareVariants.from_genotypes(analysis, groups, calls, max(CUTOFFS))
    tester = SetTester(analysis, groups, variants, firth=False)  # the estimates go unused
    genes = compute_gene_rows(tester, list(_draw_genes(rng, variants)), 0, variants.rows)
    return np.array(
        [
            summarize_p_values(np.array([rows[-1].get(name, np.nan) for rows in genes]))
            for name in ("p_gene", "p_skato")
        ]
    )


def check(scale, mapper, designs=DESIGNS):
    """SKAT-O is counted in each gene's widest mask."""
    for label, design in designs.items():
        totals = sum(
            run_tasks([partial(_run_draw, design, k) for k in range(max(round(DRAWS * scale), 1))], mapper)
        )
        for name, tally in zip(("p_gene", "p_skato"), totals):
            yield check_type_one_error(f"{label}: {name}", tally)
