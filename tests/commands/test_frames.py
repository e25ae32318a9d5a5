"""svspark.scan_dataframe."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PythonException

import svspark
from svspark.association import trait_payloads
from tests.commands.runs import assert_close

N_VARIANTS = 200
OPTIONS = {"trait": "disease", "covariates": "age,sex"}


@pytest.fixture
def create_frame(spark, block, tmp_path):
    """A function that returns a Spark DataFrame with `values` in the array column `column`."""

    def create_genotype_frame(values, arrow_type, column="genotypes"):
        cells = pa.array(values.ravel(), from_pandas=True).cast(arrow_type)
        arrays = pa.ListArray.from_arrays(range(0, values.size + 1, values.shape[1]), cells)
        pq.write_table(block.variants[: len(values)].append_column(column, arrays), tmp_path / "g.parquet")
        return spark.read.parquet(str(tmp_path / "g.parquet"))

    return create_genotype_frame


def test_calls_give_the_rows_and_schema_of_a_scan(
    create_frame, block, cohort_samples, study, completed_scan_directory, expected, spark
):
    genotypes = create_frame(block.genotypes.values()[:N_VARIANTS], pa.int8())
    renamed = genotypes.selectExpr(
        "concat('chr', chrom) CHROM", "int(pos) pos", "id", "ref", "alt", "genotypes"
    )
    result = svspark.scan_dataframe(renamed, list(cohort_samples.iid), study.pheno, **OPTIONS)
    assert result.schema == spark.read.parquet(str(completed_scan_directory / "sumstats")).schema
    assert_close(result.toPandas(), expected[:N_VARIANTS])


def test_dosages_of_several_groups_in_several_batches(
    create_frame, block, cohort_samples, study, spark, monkeypatch, request
):
    monkeypatch.setattr(trait_payloads, "BATCH_BYTES", 1)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 70)
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch"))
    values = block.genotypes.values()[:N_VARIANTS].astype(float) * 0.9 + 0.05
    table = pd.read_csv(study.pheno, sep="\t")
    traits = ["biomarker", "symptom"]
    genotypes = create_frame(values, pa.float64(), "a.dose")
    pheno = spark.createDataFrame(table[::-1])
    options = {"column": "a.dose", "trait": traits, "primary": "disease", "prevalence": 0.06}
    result = svspark.scan_dataframe(genotypes, cohort_samples.iid, pheno, **options).toPandas()
    in_memory = svspark.fit(values, table[traits], primary=table["disease"], prevalence=0.06)
    assert_close(result, in_memory.drop(columns="variant"))


def test_spark_caps_a_batch_of_wide_rows_by_its_bytes(spark):
    """`GenotypeFrame` relies on this: 10,000 rows of a biobank would be a batch of many gigabytes."""

    def measure_batches(batches):
        return (pa.record_batch({"size": [batch.nbytes]}) for batch in batches)

    wide_rows = spark.range(40, numPartitions=1).selectExpr("array_repeat(double(id), 500000) genotypes")
    sizes = [row.size for row in wide_rows.mapInArrow(measure_batches, "size long").collect()]
    assert sum(sizes) >= 160e6 and max(sizes) < 80e6


def test_bad_input(create_frame, block, cohort_samples, study):
    values = block.genotypes.values()[:3]
    genotypes = create_frame(values, pa.float32())
    ids = list(cohort_samples.iid)
    arguments_by_message = {
        "no column alt": (genotypes.drop("alt"), ids),
        "array of numbers": (genotypes.withColumn("genotypes", genotypes["id"]), ids),
        "S1": (genotypes, ["S1", *ids[:-1]]),
        "not a Spark DataFrame": (values, ids),
    }
    for message, (invalid_genotypes, samples) in arguments_by_message.items():
        with pytest.raises(svspark.InputError, match=message):
            svspark.scan_dataframe(invalid_genotypes, samples, study.pheno, **OPTIONS)
    with pytest.raises(PythonException, match="v1 at 1:10000 has 2,000 genotypes, and `samples` 1,999"):
        svspark.scan_dataframe(genotypes, ids[:-1], study.pheno, **OPTIONS).collect()
    with pytest.raises(PythonException, match="v1 at 1:10000 holds -1"):
        svspark.scan_dataframe(
            create_frame(-np.ones_like(values), pa.int32()), ids, study.pheno, **OPTIONS
        ).collect()
