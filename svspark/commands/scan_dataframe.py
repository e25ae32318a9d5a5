"""`svspark.scan_dataframe`: scans a Spark DataFrame of genotypes, and returns a DataFrame of results."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa

from svspark.arrays import Mask
from svspark.association import trait_payloads
from svspark.association.null_fits import fit_null_models
from svspark.association.preparation import open_study
from svspark.commands.background import find_structure_directory, load_adjustments
from svspark.errors import InputError
from svspark.execution.executor import Executor
from svspark.execution.payloads import EncryptedPayload
from svspark.execution.spark.frames import GenotypeFrame
from svspark.execution.spark.session import run_in_process
from svspark.execution.spark.session_files import distribute_bytes
from svspark.genotypes.chromosomes import may_be_par
from svspark.genotypes.cohort import label_par
from svspark.genotypes.source import MALE, Samples, VariantBlock
from svspark.io.sample_ids import SampleIds
from svspark.options.association import DataFrameOptions
from svspark.results.columns import SUMSTATS


def _test_block(batch: trait_payloads.Batch, is_male: Mask, block: VariantBlock) -> Iterator[pa.Table]:
    labelled = label_par(block, is_male) if may_be_par(block.variants).any() else block
    return (build_table() for _, build_table in trait_payloads.load_batch(batch).iter_result_tasks(labelled))


def run(options: DataFrameOptions) -> Any:
    if isinstance(options.samples, str) or not len(options.samples):
        raise InputError("`samples` must list the sample IDs, in the order of the genotype arrays.")
    samples = Samples.from_ids([str(name) for name in options.samples])
    SampleIds.from_samples(samples, "`samples`").check_unique_ids()
    frame = GenotypeFrame(options.genotypes, options.column, len(samples))
    adjustment_loader = partial(
        load_adjustments, options, options.method, samples, find_structure_directory(options)
    )
    study = open_study(
        options,
        options,
        replace(samples, human_codes=frame.human_codes),
        adjustment_loader,
        loco=options.loco,
    )
    payloads = trait_payloads.TraitPayloads.from_study(study, options, options, None)
    try:
        # The result cannot list failed traits, so all must fit. The payloads are in this process's memory.
        with run_in_process():
            fitted = fit_null_models(Executor(None), payloads, require_all=True)
        fitted.log_results()
    finally:
        trait_payloads.clear_decrypted_data()

    @cache  # the traits share one payload of their samples
    def distribute(payload: EncryptedPayload) -> EncryptedPayload:
        assert isinstance(payload.ciphertext, bytes)
        return replace(
            payload, ciphertext=distribute_bytes(options.genotypes.sparkSession, payload.ciphertext)
        )

    batches = trait_payloads.split_into_batches(
        [
            replace(trait, samples=distribute(trait.samples), columns=distribute(trait.columns))
            for trait in fitted.payloads.traits
        ]
    )
    return frame.map_blocks([partial(_test_block, batch, study.sex == MALE) for batch in batches], SUMSTATS)
