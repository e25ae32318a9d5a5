"""Results of any size and shape, which the product completes from synthetic rows, without Spark."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import batched
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from svspark.association.pipeline import write_summarized_part
from svspark.association.reduction import collect_results, reduce_summaries
from svspark.association.trait_payloads import TraitPayload, TraitPayloads
from svspark.commands.association import ScanContext
from svspark.errors import InputError
from svspark.execution.executor import Executor
from svspark.execution.output_directory import write_json
from svspark.execution.payloads import EncryptedPayload
from svspark.genotypes.matrices import Calls
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, VariantBlock
from svspark.io.storage import Location
from svspark.loci.pipeline import add_loci_to_summary, analyze_loci
from svspark.options.scan import ScanOptions
from svspark.options.sets import SetsOptions
from svspark.pvalues import mlog10p_to_z
from svspark.reporting.report import write_report
from svspark.results import summary, sumstats
from svspark.results.columns import SCHEMAS
from svspark.results.genes import Genes
from svspark.results.trait_summary import SummaryConfig
from svspark.study.trait import SampleSet, Trait

SAMPLE_COUNT = 500
_BLOCK_ROWS = 100_000
_TRAIT_ENTRY = {
    "type": "binary",
    "secondary": False,
    "n": SAMPLE_COUNT,
    "n_cases": 200,
    "n_sex_known": SAMPLE_COUNT,
    "levels": {"0": 300, "1": 200},
    "dropped": {"missing age": 12},
    "covariates": ["age", "sex"],
    "dropped_covariates": [],
    "transform": None,
    "heavily_tied": False,
    "null_fit": {},
    "beta_unit": "probit (SD of the liability in this sample)",
}


def make_rows(trait, command="scan", **columns):
    """Return result rows with `columns`, which include `mlog10p`. The rest are derived or null."""
    mlog10p = np.asarray(columns["mlog10p"], float)
    is_tested = ~np.isnan(mlog10p)
    row_count = len(mlog10p)
    defaults = {
        "trait": trait,
        "ref": "A",
        "alt": "G",
        "n": SAMPLE_COUNT,
        "af": 0.3,
        "mac": 300.0,
        "beta": 0.02 * mlog10p_to_z(mlog10p) * (-1) ** np.arange(row_count),
        "se": np.where(is_tested, 0.02, np.nan),
        "p": 10**-mlog10p,
        "test": np.where(is_tested, "spa", None),
        "status": np.where(is_tested, "ok", "low_mac"),
    }
    columns = defaults | columns
    columns.setdefault("log_or", 1.6 * np.asarray(columns["beta"]))
    columns.setdefault("log_or_se", 1.6 * np.asarray(columns["se"]))
    if "pos" in columns:
        ids = pc.binary_join_element_wise("rs", pa.array(columns["pos"]).cast(pa.string()), "")
        columns.setdefault("id", ids)

    def make_column(field):
        values = columns.get(field.name)
        if np.ndim(values):
            return pa.array(values, field.type, from_pandas=True)
        return pa.repeat(pa.scalar(values, field.type), row_count)

    return pa.table(list(map(make_column, SCHEMAS[command])), schema=SCHEMAS[command])


def make_genome_rows(trait, variant_count, peak_count, seed=0):
    """Yield a table for each autosome: null p-values, with peaks whose heights have a long tail."""
    rng = np.random.default_rng(seed)
    lengths = np.linspace(248e6, 47e6, 22)
    sizes = np.diff(np.rint(np.r_[0, lengths.cumsum()] / lengths.sum() * variant_count).astype(int))
    for number, (length, size) in enumerate(zip(lengths, sizes), 1):
        pos = np.sort(rng.integers(1, length - size, size)) + np.arange(size)
        mlog10p = rng.exponential(1 / np.log(10), size)
        for centre in rng.choice(pos, rng.poisson(peak_count * size / variant_count)):
            window = slice(*np.searchsorted(pos, [centre - 150_000, centre + 150_000]))
            decay = np.exp(-np.abs(pos[window] - centre) / 50_000) ** rng.uniform(0.5, 4, len(pos[window]))
            mlog10p[window] += (7 + 6 * rng.pareto(1.5)) * decay
        mlog10p[rng.random(size) < 0.02] = np.nan
        af = 0.5 / 1000 ** (rng.random(size) ** 2)
        yield make_rows(trait, chrom=str(number), pos=pos, mlog10p=mlog10p, af=af)


def write_parts(result_directory, work_directory, config, tables_by_trait, parts_per_trait):
    """Write the k-th table of each trait to one part, and return the ScanResults, as the test stage does."""
    values_by_key = defaultdict(list)
    trait_groups = batched(tables_by_trait.values(), sumstats.MAX_TRAITS_PER_PART, strict=False)
    for index, tables in enumerate(tables for group in trait_groups for tables in zip(*group)):
        starts = range(0, len(tables[0]), _BLOCK_ROWS)
        blocks = (rows[start : start + _BLOCK_ROWS] for start in starts for rows in tables)
        part = sumstats.get_part_path(result_directory, index)
        for key, value in write_summarized_part(part, blocks, config, parts_per_trait).items():
            values_by_key[key].append(value)
    reduced = {
        key: reduce_summaries(result_directory, work_directory, key, values)
        for key, values in values_by_key.items()
    }
    return collect_results(list(tables_by_trait), reduced)


class _SyntheticGenotypes:
    """A genotype source with calls for each variant of a result, in LD that decays with distance."""

    samples = Samples.from_ids(np.arange(SAMPLE_COUNT).astype(str))

    def __init__(self, result_directory):
        self._result_directory = result_directory

    def chunks(self, selection):
        return [SimpleNamespace(read=lambda: self._iter_blocks(selection))]

    def _iter_blocks(self, selection):
        phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 1, SAMPLE_COUNT))
        for part in sumstats.list_parts(self._result_directory):
            rows = pq.read_table(part.uri, columns=["chrom", "pos", "id", "ref", "alt"])
            if len(rows := rows.filter(selection.mask(rows))):
                haplotypes = np.sin(rows["pos"].to_numpy()[:, None] / 320_000 + phases) > 0
                yield VariantBlock(rows, Calls.pack(haplotypes.sum(0)))


@dataclass
class SyntheticResult:
    """A result that `finish` writes in `directory`."""

    directory: object
    tables_by_trait: dict  # one for each part
    command: str = "scan"

    def finish(self, entry=None, failed=None, **keywords):
        """Write the rows, run the stages that follow them in a scan, and return `directory`.

        `entry` updates each trait's entry in the summary, `failed` gives the errors of further traits, and
        `keywords` are options.
        """
        root = Location.from_path(self.directory)
        names = tuple(self.tables_by_trait)
        keywords |= {"genotypes": ("store",), "pheno": "pheno.tsv", "trait": names, "out": "result"}
        if self.command == "scan":  # synthetic rows have no model to fine-map with
            options = ScanOptions(**{"max_signals": 0} | keywords)
        else:
            options = SetsOptions(sets="genes.tsv", **keywords)
        record = summary.begin(self.command, options, {}) | {"samples": {"genotyped": SAMPLE_COUNT + 12}}
        record["traits"] = {name: _TRAIT_ENTRY | (entry or {}) for name in names}
        samples = SampleSet(SAMPLE_COUNT, np.arange(SAMPLE_COUNT), np.zeros(SAMPLE_COUNT, np.int8), {})
        payloads = (
            EncryptedPayload.encrypt(samples, None),
            EncryptedPayload.encrypt(Trait("", "binary", None, np.zeros(SAMPLE_COUNT)), None),
        )
        errors = {name: InputError(cause) for name, cause in (failed or {}).items()}
        shipment = TraitPayloads(
            [TraitPayload(name, *payloads, options, options) for name in names], failed=errors
        )
        output = SimpleNamespace(destination=root, work_directory=None)
        source = _SyntheticGenotypes(root)
        scan = ScanContext(Executor(None), output, source, Selection(), [], shipment, record)
        with tempfile.TemporaryDirectory() as work_directory:
            config = SummaryConfig.from_summary(record)
            results = write_parts(root, Location.from_path(work_directory), config, self.tables_by_trait, 22)
            with_hits = scan.write_hits(results)
            if self.command == "scan":
                types = {name: record["traits"][name]["type"] for name in names}
                tables = analyze_loci(scan.executor, root, source, with_hits, results.traits, types, options)
                add_loci_to_summary(record, tables.loci, options)
                tables.write(root, Genes.read(options.genes), options.clump_kb)
            scan.check_tested_counts(write_report(root, record, results.traits))
        write_json(root / summary.SUMMARY, record | {"complete": True})
        return self.directory
