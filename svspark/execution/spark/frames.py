"""Genotypes that are already in Spark, as blocks for a UDF."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema
from threadpoolctl import threadpool_limits

from svspark.errors import InputError, suggest_names
from svspark.execution.spark.session import use_driver_python
from svspark.genotypes.chromosomes import are_human_codes
from svspark.genotypes.source import VARIANT_SCHEMA, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values

BlockFunction = Callable[[VariantBlock], Iterator[pa.Table]]
BLOCK_VALUES = 4 << 20  # genotypes in one block; Spark caps an Arrow batch at 64 MB, in whole rows


class GenotypeFrame:
    """A DataFrame with a row for each variant, read as blocks."""

    def __init__(self, genotypes: DataFrame, column: str, n_samples: int) -> None:
        self._variants = _select_columns(genotypes, column)
        chroms = genotypes.select(sql.col("chrom").cast("string")).dropna().distinct().collect()
        self.human_codes = are_human_codes(chrom for (chrom,) in chroms)
        self._blocks = partial(_iter_blocks, n_samples, self.human_codes)

    def map_blocks(self, functions: Sequence[BlockFunction], schema: pa.Schema) -> DataFrame:
        """Return, lazily, the union of the rows that each function makes of every block."""
        with use_driver_python(self._variants.sparkSession):
            udfs = (partial(_map_batches, function, self._blocks) for function in functions)
            frames = [self._variants.mapInArrow(udf, from_arrow_schema(schema)) for udf in udfs]
        return reduce(lambda above, below: above.union(below), frames)


def _select_columns(genotypes: DataFrame, column: str) -> DataFrame:
    """Return the columns of VARIANT_SCHEMA, and the array `column` as `genotypes`."""
    if not hasattr(genotypes, "mapInArrow"):
        raise InputError("The genotypes are not a Spark DataFrame. For arrays in memory, use svspark.fit.")
    known = {field.name.lower(): field.dataType for field in genotypes.schema}
    for name in (*VARIANT_SCHEMA.names, column):
        if name.lower() not in known:
            raise InputError(f"The genotypes have no column {name}. {suggest_names(name, genotypes.columns)}")
    kind = known[column.lower()]
    if not isinstance(kind, types.ArrayType) or not isinstance(kind.elementType, types.NumericType):
        raise InputError(f"The column {column} is {kind.simpleString()}. Give an array of numbers.")
    array = sql.col("`" + column.replace("`", "``") + "`")
    if isinstance(kind.elementType, types.DecimalType):
        array = array.cast("array<double>")

    variant = [sql.col(name).cast("long" if name == "pos" else "string") for name in VARIANT_SCHEMA.names]
    return genotypes.select(*variant, array).toDF(*VARIANT_SCHEMA.names, "genotypes")


def _iter_blocks(
    n_samples: int, human_codes: bool, batches: Iterable[pa.RecordBatch]
) -> Iterator[VariantBlock]:
    block_length = max(BLOCK_VALUES // n_samples, 1)
    for batch in batches:
        for start in range(0, len(batch), block_length):
            yield _convert_rows(pa.table(batch.slice(start, block_length)), n_samples, human_codes)


def _convert_rows(rows: pa.Table, n_samples: int, human_codes: bool) -> VariantBlock:
    variants = rows.drop_columns("genotypes")

    def describe(row: int) -> str:
        return "Variant {id} at {chrom}:{pos}".format(**variants.slice(row, 1).to_pylist()[0])

    lengths = pc.list_value_length(rows["genotypes"]).fill_null(0).to_numpy()
    for row in np.flatnonzero(lengths != n_samples).tolist():
        raise InputError(f"{describe(row)} has {lengths[row]:,} genotypes, and `samples` {n_samples:,} IDs.")
    for row in np.flatnonzero(pc.or_(variants["chrom"].is_null(), variants["pos"].is_null())).tolist():
        raise InputError(f"{describe(row)} has no chromosome or position. Give it both, or filter it out.")
    values = pc.list_flatten(rows["genotypes"])
    if values.null_count and pa.types.is_integer(values.type):
        values = values.cast(pa.float32(), safe=False)  # null becomes NaN
    genotypes = from_values(values.to_numpy().reshape(-1, n_samples), describe)
    return VariantBlock(build_variant_table(*variants.columns, human_codes=human_codes), genotypes)


def _map_batches(
    function: BlockFunction, blocks: Callable[..., Iterator[VariantBlock]], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    with threadpool_limits(1):
        for block in blocks(batches):
            for rows in function(block):
                yield from rows.to_batches()
