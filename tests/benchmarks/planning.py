"""The driver's cost of planning a scan of mock chunks: python -m tests.benchmarks.planning [--chunks N ...].

Each size runs in a new process, from the chunks to the table of descriptors that Spark would be given.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import patch

import pyarrow.compute as pc

from svspark.association.pipeline import VARIANTS, run_tests
from svspark.association.trait_payloads import TraitPayload
from svspark.execution import executor
from svspark.execution.output_directory import FencingToken
from svspark.execution.payloads import EncryptedPayload
from svspark.execution.spark import jobs
from svspark.genotypes.selection import Selection
from svspark.genotypes.store import StoreChunk
from svspark.io.storage import Location
from svspark.options.association import FilterOptions, ModelOptions

SAMPLE_COUNT = 500_000
VARIANTS_PER_CHUNK = 268  # in 32 MB
CHUNKS_PER_FILE = 16
TRAIT_BYTES = 100 << 20


class JobSubmitted(BaseException):
    """Stops the driver where it would hand over to Spark."""


def make_chunks(count):
    selection = Selection()
    for index in range(count):
        file_index, row_group = divmod(index, CHUNKS_PER_FILE)
        file = Location(f"s3://cohort/store/variants/part-{file_index:06d}.parquet")
        digest = f"{file_index:016x}"
        yield StoreChunk(file, digest, row_group, "calls", SAMPLE_COUNT, selection, VARIANTS_PER_CHUNK, False)


def measure_planning(chunk_count, trait_count, core_count):
    """Return the task count, the seconds and peak MB of this process, and the bytes that a task is sent."""
    figures = {}
    pickle_task = jobs.pickle_task

    def record_pickle(value, payloads):
        data = pickle_task(value, payloads)
        figures["function_bytes"] = len(data)  # the job's functions are pickled last
        return data

    def record_descriptors(table):
        figures["tasks"] = len(table)
        figures["descriptor_bytes"] = pc.max(pc.binary_length(table["descriptor"])).as_py()
        raise JobSubmitted

    session = SimpleNamespace(version="mock", createDataFrame=record_descriptors)
    with tempfile.TemporaryDirectory() as directory:
        root = Location.from_path(directory)
        output = SimpleNamespace(target=root, work=root, checkpoints=root, fencing_token=FencingToken(root))
        samples = EncryptedPayload.encrypt(None, root)
        options = ModelOptions(), FilterOptions()
        traits = [
            TraitPayload(
                f"trait{index}",
                samples,
                EncryptedPayload.encrypt(None, root),
                *options,
                working_bytes=TRAIT_BYTES,
            )
            for index in range(trait_count)
        ]
        summary = {"command": "scan", "format_version": 2, "options": {"threshold": 5e-8}, "traits": traits}
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        with (
            patch.multiple(executor, select_session=lambda *_: session, parallelism=lambda _: core_count),
            patch.multiple(jobs, _monitor_job=lambda *_: nullcontext(), pickle_task=record_pickle),
            suppress(JobSubmitted),
        ):
            chunks = list(make_chunks(chunk_count))
            run_tests(executor.Executor(None), output, summary, VARIANTS, chunks, traits, Selection())
        figures["wall_seconds"] = round(time.perf_counter() - wall_start, 1)
        figures["cpu_seconds"] = round(time.process_time() - cpu_start, 1)
    return figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, nargs="+", default=[33_600, 336_000])
    parser.add_argument("--traits", type=int, default=4000)
    parser.add_argument("--cores", type=int, default=1000)
    arguments = parser.parse_args()
    for chunk_count in arguments.chunks:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            figures = pool.apply(measure_planning, (chunk_count, arguments.traits, arguments.cores))
        text = ", ".join(f"{name} {value:,}" for name, value in figures.items())
        print(f"{chunk_count * VARIANTS_PER_CHUNK:,} variants by {arguments.traits:,} traits: {text}")


if __name__ == "__main__":
    main()
