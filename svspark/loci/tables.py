"""The schemas, writer and reader of a result's loci. They hold no individual-level data."""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from functools import partial
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from svspark.errors import InputError
from svspark.genotypes.source import VARIANT_SCHEMA
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location
from svspark.loci.shared_loci import assign_shared_loci
from svspark.results.columns import GENE_BY_TRAIT, ODDS, SUMSTATS
from svspark.results.genes import GENES, NEAR_GENES, Genes
from svspark.results.sumstats import REMEDY
from svspark.results.tables import get_nonempty_columns, write_rounded_tsv

LOCI_TSV, CREDIBLE_TSV, FOLDER = "loci.tsv", "credible_sets.tsv", "loci_data"
LOCI_FILE, REGIONS_FILE, CREDIBLE_FILE, GENES_FILE = (
    f"{FOLDER}/{name}.parquet" for name in ("loci", "regions", "credible_sets", "genes")
)
DEFAULT_CLUMP_KB = 500.0
REFITTED = ("beta", "se", "p", "mlog10p")
LEAD_COLUMNS = ["chrom", "pos", "id", "ref", "alt", "af", "beta", "se", "p", "mlog10p", "test", "status"]
_LATER_COLUMNS = ["n", "af_cases", "af_controls", *ODDS]  # last, so that no column of format 1 moves
ROW_COLUMNS = [*LEAD_COLUMNS, *_LATER_COLUMNS]  # all that a locus takes from its lead's row
_KEY = [("trait", pa.string()), ("locus", pa.int64())]
LOCI = pa.schema(
    [
        *_KEY,
        *map(SUMSTATS.field, LEAD_COLUMNS),
        *((name, pa.int64()) for name in ("start", "end", "n_variants", "n_hits")),
        *((f"{name}_{side}_k", pa.float64()) for side in ("low", "high") for name in REFITTED),
        ("members", pa.string()),
        *((f"p_{link}", pa.float64()) for link in ("probit", "logit")),
        *map(SUMSTATS.field, _LATER_COLUMNS),
        *NEAR_GENES,
        *((name, pa.int64()) for name in ("n_signals", "n_echoes")),
        ("fine_mapping", pa.string()),
        *((name, pa.int64()) for name in ("shared_locus", "n_traits")),
        *((name, pa.float64()) for name in GENE_BY_TRAIT),
    ]
)
REGIONS = pa.schema(
    [
        *_KEY,
        *map(SUMSTATS.field, ("pos", "id", "mlog10p")),
        *((name, pa.float64()) for name in ("r2", "pip")),
        ("signal", pa.int64()),
    ]
)
CREDIBLE_SETS = pa.schema(
    [
        *_KEY,
        ("signal", pa.int64()),
        *map(SUMSTATS.field, ("chrom", "pos", "id", "ref", "alt")),
        ("pip", pa.float64()),
        *map(SUMSTATS.field, ("af", "beta", "se", *ODDS, "p", "mlog10p")),
        ("set_size", pa.int64()),
        *((name, pa.float64()) for name in ("coverage", "min_r2")),
        *NEAR_GENES,
    ]
)
SCHEMAS = {LOCI_FILE: LOCI, REGIONS_FILE: REGIONS, CREDIBLE_FILE: CREDIBLE_SETS, GENES_FILE: GENES}
FILES = (CREDIBLE_TSV, *SCHEMAS)  # that go with LOCI_TSV
_TASK_SCHEMAS = (
    LOCI.append(pa.field("copy", pa.int64())),
    REGIONS,
    CREDIBLE_SETS,
)  # `copy` finds a lead's genotypes
_HIT_REGION = pa.field("hit_region", pa.int64())
_ORIGIN = ["task", _HIT_REGION.name, "locus"]  # what tells loci apart until they are numbered


class FineMappingStatus(StrEnum):
    """How a locus was fine-mapped."""

    whole = auto()
    partial = auto()  # on the strongest variants of a region that has too many
    failed = auto()


class PackedLoci(NamedTuple):
    """The tables of one task's hit regions, which the column `hit_region` numbers."""

    loci: pa.Table
    regions: pa.Table
    credible_sets: pa.Table

    @classmethod
    def from_regions(cls, regions: Iterable[LociTables]) -> PackedLoci:
        return cls._make(
            _concat_numbered(map(partial(_convert_frame, schema=schema), frames), "hit_region", schema)
            for schema, frames in zip(_TASK_SCHEMAS, zip(*regions))
        )


class LociTables(NamedTuple):
    loci: pd.DataFrame
    regions: pd.DataFrame
    credible_sets: pd.DataFrame

    @classmethod
    def from_packed(cls, results: Sequence[PackedLoci]) -> LociTables:
        """Join the tables of the tasks, and number each trait's loci from its best."""
        loci, regions, sets = (
            _concat_numbered(
                (result[k] for result in results), "task", schema.append(_HIT_REGION)
            ).to_pandas()
            for k, schema in enumerate(_TASK_SCHEMAS)
        )
        numbers = loci[_ORIGIN].assign(
            trait_order=pd.factorize(loci["trait"])[0],
            number=loci.groupby("trait")["mlog10p"].rank("first", ascending=False).astype(int),
        )

        def renumber_loci(rows: pd.DataFrame, *sort_columns: str) -> pd.DataFrame:
            rows = rows.merge(numbers, on=_ORIGIN).assign(locus=lambda joined: joined["number"])
            return rows.sort_values(["trait_order", "locus", *sort_columns], kind="stable", ignore_index=True)

        return cls(renumber_loci(loci), renumber_loci(regions), renumber_loci(sets, "signal"))

    def _copy_refits_to_sets(self) -> pd.DataFrame:
        """Give a lead in a credible set its logistic fit, so that both tables show one odds ratio."""
        key, sets = ["trait", "locus", *VARIANT_SCHEMA.names], self.credible_sets.copy()
        sets.update(sets[key].merge(self.loci[[*key, *ODDS]], "left")[list(ODDS)])
        return sets

    def write(self, result: Location, genes: Genes, clump_kb: float | None) -> None:
        loci, sets = (
            genes.annotate_variants(assign_shared_loci(self.loci, clump_kb or DEFAULT_CLUMP_KB)),
            genes.annotate_variants(self._copy_refits_to_sets()),
        )
        frames = {LOCI_FILE: loci, REGIONS_FILE: self.regions, CREDIBLE_FILE: sets, GENES_FILE: genes.table}
        tables = {name: _convert_frame(rows, SCHEMAS[name]) for name, rows in frames.items()}
        for name, table in tables.items():
            with (result / name).create() as file:
                pq.write_table(table, file, row_group_size=20_000, write_page_checksum=True)
        for name, table in (LOCI_TSV, tables[LOCI_FILE]), (CREDIBLE_TSV, tables[CREDIBLE_FILE]):
            write_rounded_tsv(result / name, table.column_names, get_nonempty_columns(table), [table])


def _concat_numbered(tables: Iterable[pa.Table], column: str, schema: pa.Schema) -> pa.Table:
    """Concatenate `tables` of one `schema`, adding `column` with the number of each row's table."""
    frames = enumerate([schema.empty_table(), *tables])
    return pa.concat_tables(table.append_column(column, pa.repeat(k, len(table))) for k, table in frames)


def _convert_frame(rows: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    """Return `rows` as a table of `schema`, in which an absent column or a NaN is null."""
    return pa.table(
        [
            pa.array(rows[field.name], field.type, from_pandas=True)
            if field.name in rows and rows[field.name].notna().any()
            else pa.nulls(len(rows), field.type)
            for field in schema
        ],
        schema=schema,
    )


def read(
    result: Location,
    name: str,
    format_version: int,
    where: pc.Expression | None = None,
    columns: Sequence[str] | None = None,
) -> pa.Table:
    """Read one of SCHEMAS. A file or a column that an older format lacks is empty."""
    if format_version == 1 and name in (CREDIBLE_FILE, GENES_FILE):
        return SCHEMAS[name].empty_table()
    if not (file := result / name).exists():
        raise InputError(f"{file} is missing. {REMEDY}")
    with translate_read_errors(file, REMEDY), file.open() as opened:
        return pq.read_table(
            opened, columns=columns, schema=SCHEMAS[name], filters=where, page_checksum_verification=True
        )
