"""Reads the report's table of the loci that several traits share."""

from typing import Any, NamedTuple

from svspark.io.storage import Location
from svspark.loci import tables as loci_tables
from svspark.loci.shared_loci import assign_shared_loci
from svspark.results.genes import NEAR_GENES, Genes
from svspark.results.summary import Summary

_MAX_ROWS = 100
_COLUMNS = ["trait", "chrom", "pos", "id", "ref", "alt", "p", "mlog10p"]


class SharedLoci(NamedTuple):
    """The number of shared loci, and a row for each of those with the most traits."""

    total: int
    rows: list[dict[str, Any]]  # the strongest lead, with `number` and `traits`, a list of (trait, best p)


def read_shared_loci(result_directory: Location, summary: Summary, genes: Genes) -> SharedLoci | None:
    """Return the shared loci, named by `genes`, or None if fewer than two traits of `summary` have loci."""
    if sum(bool(entry.get("n_loci")) for entry in summary["traits"].values()) < 2:
        return None
    # Format 1 does not store `shared_locus`, so it is recomputed.
    version = summary["format_version"]
    table = loci_tables.read(result_directory, loci_tables.LOCI_FILE, version, columns=_COLUMNS)
    loci = assign_shared_loci(table.to_pandas(), summary["clumping"]["kb"])
    top_loci = loci[loci["shared_locus"] <= _MAX_ROWS].sort_values("mlog10p", ascending=False, kind="stable")
    rows = []
    for number, members in top_loci.groupby("shared_locus"):
        [lead] = table.slice(members.index[0], 1).to_pylist()
        lead |= dict(zip(NEAR_GENES.names, genes.find_nearest_gene(lead["chrom"], lead["pos"])))
        trait_leads = members.drop_duplicates("trait")
        traits = list(zip(trait_leads["trait"], trait_leads["p"]))
        rows.append(lead | {"number": int(number), "traits": traits})
    return SharedLoci(loci["shared_locus"].nunique(), rows)
