"""One p-value for a gene, across its masks and frequency cut-offs."""

import math
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from svspark.association.sets.tester import Members, Row, SetTester

Gene = Sequence[Members]  # its variants under each mask and cut-off


def _test_masks(tester: SetTester, genes: Sequence[Gene]) -> list[list[Row]]:
    """Return a row for each mask and cut-off of each of `genes`, which are tested in one batch."""
    rows = tester.test(list(chain(*genes)))
    return [list(islice(rows, len(gene))) for gene in genes]


def _combine_mlog10p(gene: Gene, rows: Sequence[Row]) -> float:
    """Return −log10 of Simes' combination of the p-values in `rows`, or NaN if there is none.

    Rows with the same variants count once. The others are nested, and so correlated that a Cauchy combination
    would exceed its level by half.
    """
    tested = {members.key: row["mlog10p"] for members, row in zip(gene, rows) if "p" in row}
    ranked = enumerate(sorted(tested.values(), reverse=True), 1)
    return max((mlog10p - math.log10(len(tested) / rank) for rank, mlog10p in ranked), default=math.nan)


def compute_gene_rows(
    tester: SetTester, genes: Sequence[Gene], threshold: float, variant_names: np.ndarray
) -> list[list[Row]]:
    """Return the rows of each of `genes`, with `p_gene` and `lead`.

    A gene whose `p_gene` is under `threshold` is also tested without its most significant variant, which
    `variant_names` names.
    """
    rows_by_gene = _test_masks(tester, genes)
    hits = []
    reduced_genes = []
    for gene, rows in zip(genes, rows_by_gene):
        mlog10p = _combine_mlog10p(gene, rows)
        strengths = [(row.get("mlog10p", -1), row["n_variants"]) for row in rows]
        lead_index = strengths.index(max(strengths))
        for index, row in enumerate(rows):
            row |= {"p_gene": 10**-mlog10p, "mlog10p_gene": mlog10p, "lead": index == lead_index}
        if 10**-mlog10p < threshold:
            top_index = tester.find_top_variant(gene[lead_index].indices)
            hits.append((rows, variant_names[top_index]))
            reduced_genes.append([members.select_variants(members.indices != top_index) for members in gene])
    for (rows, name), gene, reduced_rows in zip(hits, reduced_genes, _test_masks(tester, reduced_genes)):
        for row in rows:
            row |= {"top_variant": name, "p_without_top": 10 ** -_combine_mlog10p(gene, reduced_rows)}
    return rows_by_gene
