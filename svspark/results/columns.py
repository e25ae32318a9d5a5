"""The schemas of scan and set results, and the conversion of result columns to Arrow tables."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa

from svspark.genotypes.source import VARIANT_SCHEMA

FORMAT_VERSION = 2
Columns = dict[str, np.ndarray]


class Status(IntEnum):
    """A variant's status is the lowest value that applies. Values from `separated` up have a p-value."""

    failed_filter = 0
    spanning_deletion = 1
    monomorphic = 2
    low_call_rate = 3
    low_mac = 4
    low_maf = 5
    low_info = 6
    heterozygous_males = 7
    hwe = 8
    collinear = 9
    not_converged = 10
    separated = 11
    few_controls = 12
    ok = 13


class Test(IntEnum):
    """The test that produced the column `p`."""

    none = 0
    score = 1
    spa = 2
    lrt = 3
    t = 4
    wald = 5
    ipw = 6
    max3 = 7


_VARIANT_STATISTICS = "af", "mac", "call_rate", "hwe_p", "info", "af_cases", "af_controls"
_IPW_FIELDS = ("beta_ipw", pa.float64()), ("se_ipw", pa.float64())  # after all of format 1's columns
_SHRINKAGE = "beta_sv", "se_sv", "sv_weight"
ODDS = "log_or", "log_or_se"
GENE_BY_TRAIT = "beta_gxt", "se_gxt", "p_gxt", "gamma3", "gamma3_se", "p_gamma3"  # of a locus
_INTERACTION_COLUMNS = "beta_main", "se_main", "p_marginal", "p_joint", "mlog10p_joint"
STATISTICS = pa.schema(
    [
        ("n", pa.int64()),
        *((name, pa.float64()) for name in (*_VARIANT_STATISTICS, "beta", "se", "p", "mlog10p")),
        ("test", pa.string()),
        *((name, pa.float64()) for name in ("p_wald", "p_lrt", "gamma1", "gamma1_se", "p_sv", "p_ipw")),
        ("status", pa.string()),
        *_IPW_FIELDS,
        *((name, pa.float64()) for name in (*ODDS, *_INTERACTION_COLUMNS, *_SHRINKAGE)),
    ]
)
SUMSTATS = pa.schema([("trait", pa.string()), *VARIANT_SCHEMA, *STATISTICS])
# One row per trait, set, mask and cut-off. `beta` and `se` are the burden's, per weighted minor allele.
SET_STATS = pa.schema(
    [
        *((name, pa.string()) for name in ("trait", "set", "chrom")),
        *((name, pa.int64()) for name in ("start", "end")),
        ("max_maf", pa.float64()),
        *((name, pa.int64()) for name in ("n", "n_variants")),
        *((name, pa.float64()) for name in ("mac", "beta", "se", "p", "mlog10p")),
        ("test", pa.string()),
        *((name, pa.float64()) for name in ("p_burden", "p_skat", "p_acatv", "p_sv", "p_ipw")),
        ("status", pa.string()),
        *_IPW_FIELDS,
        ("mask", pa.string()),
        *((name, pa.float64()) for name in ("p_skato", "beta_carrier", "se_carrier")),
        *((name, pa.int64()) for name in ("n_carriers", "carriers_cases", "carriers_controls")),
        *((name, pa.float64()) for name in ("p_gene", "mlog10p_gene")),
        ("lead", pa.bool_()),
        ("top_variant", pa.string()),
        ("p_without_top", pa.float64()),
        ("variants", pa.string()),
        ("p_gene_unconditioned", pa.float64()),
        ("conditioned_on", pa.string()),
        *((name, pa.float64()) for name in _SHRINKAGE),
    ]
)
SINGLETONS = 0.0  # the `max_maf` of the variants that have one minor allele
SCHEMAS = {"scan": SUMSTATS, "sets": SET_STATS}  # by command
_LABELS = {
    "status": pa.array([status.name for status in Status]),
    "test": pa.array([test.name if test else None for test in Test]),
}


def statistics(columns: Columns) -> pa.Table:
    """Convert `columns` to a table with the STATISTICS schema. NaN becomes null."""
    arrays = [
        _LABELS[name].take(columns[name]) if name in _LABELS else pa.array(columns[name], from_pandas=True)
        for name in STATISTICS.names
    ]
    return pa.table(arrays, schema=STATISTICS)


def sumstats(trait: str, variants: pa.Table, columns: Columns) -> pa.Table:
    """Return the SUMSTATS table of `trait`, from `variants` and their result `columns`."""
    names = pa.array([trait]).take(np.zeros(len(variants), np.int8))
    return pa.table([names, *variants.columns, *statistics(columns).columns], schema=SUMSTATS)


def cutoff_name(max_maf: float) -> str:
    return "singleton" if max_maf == SINGLETONS else f"{max_maf:g}"


def set_stats(rows: list[dict[str, Any]]) -> pa.Table:
    """Convert `rows` to a table with the SET_STATS schema. Missing keys and NaN become null."""
    columns = [pa.array([row.get(f.name) for row in rows], f.type, from_pandas=True) for f in SET_STATS]
    return pa.table(columns, schema=SET_STATS)
