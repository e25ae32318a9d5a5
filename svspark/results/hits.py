"""Writes `hits.tsv` from the hits that the test stage collected."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from svspark.io.sorting import SORT_KEY, sort_tables
from svspark.io.storage import Location
from svspark.results.columns import SCHEMAS
from svspark.results.tables import get_nonempty_columns, write_rounded_tsv
from svspark.results.trait_summary import SummaryConfig

HITS_TSV = "hits.tsv"


def write_hits_file(file: Location, config: SummaryConfig, hits: Iterable[pa.Table]) -> None:
    """Write one trait's `hits` to a temporary Parquet `file`, for `write_hits_tsv`."""
    with file.create() as output, pq.ParquetWriter(output, SCHEMAS[config.command]) as writer:
        for table in hits:
            writer.write_table(table)


def write_hits_tsv(result_directory: Location, config: SummaryConfig, hits_files: Iterable[Location]) -> None:
    """Write the rows of `hits_files` to `hits.tsv`, best first, in bounded memory. Ties keep their order."""
    nonempty_columns: set[str] = set()

    def iter_hits() -> Iterator[pa.Table]:
        for hits_file in hits_files:
            with hits_file.open() as file:
                for table in map(pa.table, pq.ParquetFile(file).iter_batches()):
                    nonempty_columns.update(get_nonempty_columns(table))
                    yield table.append_column(SORT_KEY, pc.negate(table[config.headline.mlog10p]))

    sorted_tables = iter(sort_tables(iter_hits(), result_directory))
    head = list(islice(sorted_tables, 1))  # the sort has then read every row, and filled `nonempty_columns`
    column_names = SCHEMAS[config.command].names
    write_rounded_tsv(result_directory / HITS_TSV, column_names, nonempty_columns, chain(head, sorted_tables))
