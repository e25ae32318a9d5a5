"""Each format's columns, and the rows that it can hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.pvalues import mlog10p_to_z
from svspark.results.columns import ODDS, SUMSTATS
from svspark.results.exports.scales import Scale

SSF_CHROMOSOMES = {str(number): number for number in range(1, 23)} | {"X": 23, "XY": 23, "Y": 24, "MT": 25}
_ESTIMATES = ["chrom", "pos", "id", "ref", "alt", "n", "af", "beta", "se", "p", "mlog10p"]
_HAS_ESTIMATE = pc.field("p").is_valid() & pc.field("beta").is_valid() & pc.field("se").is_valid()
_IS_ON_HUMAN_CHROMOSOME = pc.field("chrom").isin(list(SSF_CHROMOSOMES)) & (pc.field("pos") > 0)
_WITHOUT_MARKER = "untested, or with neither a position nor a unique ID"
_MIN_P = 1e-300  # LDSC and METAL drop a p-value of 0


@dataclass(frozen=True)
class Format:
    suffix: str
    convert: Callable[[pa.Table, Scale], pa.Table]  # from sorted rows
    columns_read: Sequence[str]
    where: pc.Expression | None = None
    omission_reason: str = ""  # the rows that fail `where`
    missing: str = "NA"
    has_markers: bool = False
    has_poolable_effect: bool = False  # whether it carries the effect that pools, and not always `beta`


def _to_float32(column: pa.Array) -> pa.Array:
    """Return `column` with seven significant digits, which is more than any estimate has."""
    return column.cast(pa.float32())


def _clip_p(p: pa.Array) -> pa.Array:
    return pc.max_element_wise(p, _MIN_P)


def _convert_ssf(rows: pa.Table, scale: Scale) -> pa.Table:
    effect, error = rows.select(scale.columns).columns
    numbers = pa.array(SSF_CHROMOSOMES.values())
    chromosome = numbers.take(pc.index_in(rows["chrom"], pa.array(SSF_CHROMOSOMES.keys())))
    ref, alt = pc.utf8_upper(rows["ref"]), pc.utf8_upper(rows["alt"])
    site = chromosome.cast(pa.string()), rows["pos"].cast(pa.string())
    return pa.table(
        {
            "chromosome": chromosome,
            "base_pair_location": rows["pos"],
            "effect_allele": alt,
            "other_allele": ref,
            "beta": _to_float32(effect),
            "standard_error": _to_float32(error),
            "effect_allele_frequency": _to_float32(rows["af"]),
            # The Catalog's validator refuses a 0 in this column, as it does a p_value of 0.
            "neg_log_10_p_value": _to_float32(pc.max_element_wise(rows["mlog10p"], 1e-10)),
            "variant_id": pc.binary_join_element_wise(*site, ref, alt, "_"),
            "rsid": pc.if_else(pc.match_substring_regex(rows["id"], r"^rs[0-9]+$"), rows["id"], None),
            "info": _to_float32(pc.min_element_wise(rows["info"], 1.0, skip_nulls=False)),
            "n": rows["n"],
        }
    )


def _convert_ldsc(rows: pa.Table, _: Scale) -> pa.Table:
    # From p, not beta / se: the Wald statistic is not calibrated for rare variants.
    z = np.copysign(mlog10p_to_z(rows["mlog10p"].to_numpy()), rows["beta"].to_numpy())
    # A secondary trait's joint model leans towards the disease at every variant, which LDSC would add up.
    weighted = pc.divide(rows["beta_ipw"], rows["se_ipw"]).to_numpy()
    z, p = np.where(np.isnan(weighted), [z, rows["p"]], [weighted, rows["p_ipw"]])
    return pa.table(
        {
            "SNP": rows["by_id"],
            "A1": rows["alt"],
            "A2": rows["ref"],
            "Z": _to_float32(pa.array(z)),
            "N": rows["n"],
            "P": _clip_p(pa.array(p)),
            "FRQ": _to_float32(rows["af"]),
            # Hard calls count as 1, since LDSC drops a variant whose INFO is missing.
            "INFO": _to_float32(pc.min_element_wise(rows["info"], 1.0)),
        }
    )


def _convert_metal(rows: pa.Table, scale: Scale) -> pa.Table:
    effect, error = rows.select(scale.columns).columns
    return pa.table(
        {
            "MARKER": rows["by_position"],
            "CHROMOSOME": rows["chrom"],
            "POSITION": rows["pos"],
            "ALLELE1": rows["alt"],
            "ALLELE2": rows["ref"],
            "FREQ": _to_float32(rows["af"]),
            "EFFECT": _to_float32(effect),
            "STDERR": _to_float32(error),
            "PVALUE": _clip_p(rows["p"]),
            "N": scale.compute_effective_n(rows["n"]),
            # These files are made to be pooled, and a side file gets lost on the way.
            "SCALE": pa.repeat(re.sub(r"\W+", "_", scale.unit).strip("_"), len(rows)),
            "ID": rows["by_id"],
        }
    )


def _is_bases(allele: str) -> pc.Expression:
    return pc.match_substring_regex(pc.field(allele), "^[ACGTacgt]+$")


FORMATS = {
    "ssf": Format(
        "ssf.tsv.gz",
        _convert_ssf,
        [*_ESTIMATES, *ODDS, "info"],
        _HAS_ESTIMATE & _IS_ON_HUMAN_CHROMOSOME & _is_bases("ref") & _is_bases("alt"),
        "untested, on another contig, at a position under 1, or with an allele not made of A, C, G and T",
        "#NA",
        has_poolable_effect=True,
    ),
    "ldsc": Format(
        "sumstats.gz",
        _convert_ldsc,
        [*_ESTIMATES, "beta_ipw", "se_ipw", "p_ipw", "info"],
        _HAS_ESTIMATE,
        _WITHOUT_MARKER,
        has_markers=True,
    ),
    "metal": Format(
        "metal.tsv.gz",
        _convert_metal,
        [*_ESTIMATES, *ODDS],
        _HAS_ESTIMATE,
        _WITHOUT_MARKER,
        has_markers=True,
        has_poolable_effect=True,
    ),
    "tsv": Format("tsv.gz", lambda rows, _: rows.select(SUMSTATS.names), SUMSTATS.names),
}
