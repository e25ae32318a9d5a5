"""The options of `sets`."""

from collections.abc import Sequence
from dataclasses import dataclass

from svspark.options import COUNT, P_VALUE, option
from svspark.options.association import AssociationOptions


@dataclass(frozen=True, kw_only=True)
class SetsOptions(AssociationOptions):
    """Test sets of rare variants, such as genes, against each trait."""

    sets: str = option(
        "A table of sets; VEP's, REGENIE's or SAIGE's annotations; a set list; GTF, GFF3 or BED.",
        metavar="FILE",
    )
    set_list: str | None = option("REGENIE's set list, when --sets is its annotation file.", None, "FILE")
    weight_column: str | None = option(
        "The weights in --sets: a column's name, its number in REGENIE's file, or none.", None, "COLUMN"
    )
    masks: Sequence[str] = option(
        "Annotations to test together, as in lof,lof+missense, or a mask file.", (), "MASK"
    )
    # Above 0.2, the major homozygote need not be the commonest genotype.
    max_maf: Sequence[float] = option("Test each set at these frequency cut-offs.", (0.01,), "F", (1e-9, 0.2))
    min_mac: float = option("Smallest total minor allele count of a set.", 5.0, "N", COUNT)
    condition_kb: float = option(
        "Condition strong sets on the significant common variants within this distance; 0 does not.",
        1000.0, "KB", (0, 1e6),
    )  # fmt: skip
    threshold: float = option("Significance threshold of hits.tsv.", 2.5e-6, "P", P_VALUE)
