"""Small cohorts, and writers for each format that share no code with the readers."""

import shutil
import struct
import subprocess
import zlib
from dataclasses import dataclass, replace

import bgen
import numpy as np
import pgenlib
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bed_reader import to_bed

from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.store import finalize_store, write_part
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions


@dataclass
class Cohort:
    iid: list
    variants: list  # of (chrom, pos, id, ref, alt)
    values: np.ndarray
    sex: list | None = None

    def take(self, variants=slice(None), samples=slice(None)):
        rows = np.arange(len(self.variants))[variants]
        columns = np.arange(len(self.iid))[samples]
        iid = [self.iid[i] for i in columns]
        listed = [self.variants[i] for i in rows]
        return replace(self, iid=iid, variants=listed, values=self.values[np.ix_(rows, columns)])


def simulate(n_samples=37, n_variants=30, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.binomial(2, rng.uniform(0.1, 0.9, (n_variants, 1)), (n_variants, n_samples)).astype(float)
    values[rng.random(values.shape) < 0.1] = np.nan
    variants = [
        (str(1 + 3 * i // n_variants), 20_000 * (i + 1), f"rs{i}", "A", "G") for i in range(n_variants)
    ]
    return Cohort([f"s{i}" for i in range(n_samples)], variants, values)


def read(*paths, selection=None, **options):
    options = ReadOptions(**options)
    source = open_genotypes([str(path) for path in paths], options)
    chunks = source.chunks(selection or replace(source.selection, keeps_excluded=True))
    blocks = [block for chunk in chunks for block in chunk.read()]
    assert all(len(block) == len(block.variants) > 0 for block in blocks)
    variants = [tuple(row.values()) for block in blocks for row in block.variants.to_pylist()]
    sites = [tuple(row.values()) for chunk in chunks for table in chunk.sites() for row in table.to_pylist()]
    assert [(c.replace("XY", "X"), *fields) for c, *fields in sites] == [
        (c.replace("XY", "X"), *fields) for c, *fields in variants
    ]
    values = np.vstack([np.empty((0, len(source.samples))), *(block.genotypes.values() for block in blocks)])
    return Cohort(source.samples.iid.tolist(), variants, values, source.samples.sex.tolist())


def assert_same(actual, expected, atol=0):
    assert (actual.iid, actual.variants) == (expected.iid, expected.variants)
    np.testing.assert_allclose(actual.values, expected.values, atol=atol, rtol=0)


def run(tool, *arguments):
    if shutil.which(tool) is None:
        pytest.skip(f"{tool} is not installed")
    limits = ["--threads", "1", "--memory", "700"] if tool == "plink2" else []
    return subprocess.run(
        [tool, *map(str, arguments), *limits], check=True, capture_output=True, text=True
    ).stdout


def as_bed(cohort, prefix):
    chrom, pos, ids, ref, alt = zip(*cohort.variants)
    columns = {"chromosome": chrom, "bp_position": pos, "sid": ids, "allele_1": alt, "allele_2": ref}
    sample_columns = {"iid": cohort.iid, "sex": cohort.sex or [0] * len(cohort.iid)}
    to_bed(
        f"{prefix}.bed",
        np.ascontiguousarray(cohort.values.T),
        properties=columns | sample_columns,
        num_threads=1,
    )
    return prefix.with_suffix(".bed")


def write_pvar(cohort, prefix):
    prefix.with_suffix(".psam").write_text("#IID\n" + "\n".join(cohort.iid) + "\n")
    lines = ["##source=test", "#CHROM\tPOS\tID\tREF\tALT", *("\t".join(map(str, v)) for v in cohort.variants)]
    with pa.output_stream(f"{prefix}.pvar.zst") as file:
        file.write("\n".join(lines).encode())


def as_pgen(cohort, prefix):
    write_pvar(cohort, prefix)
    values = np.ascontiguousarray(np.nan_to_num(cohort.values, nan=-9))
    path = prefix.with_suffix(".pgen")
    dosages = bool((values % 1).any())
    with pgenlib.PgenWriter(
        bytes(path), len(cohort.iid), len(values), False, dosage_present=dosages
    ) as writer:
        writer.append_dosages_batch(values) if dosages else writer.append_biallelic_batch(values.astype("i1"))
    return path


def as_bgen(cohort, prefix, bits=8, compression="zlib"):
    path = prefix.with_suffix(".bgen")
    with bgen.BgenWriter(str(path), len(cohort.iid), cohort.iid, compression=compression) as writer:
        for (chrom, pos, name, ref, alt), row in zip(cohort.variants, cohort.values):
            probabilities = np.maximum(0, 1 - np.abs(row[:, None] - np.arange(3)))
            writer.add_variant(name, name, chrom, pos, [ref, alt], probabilities, bit_depth=bits)
    return path


def as_unindexed_bgen(cohort, prefix):
    path = as_bgen(cohort, prefix, 16, "zstd")
    path.with_suffix(".bgen.bgi").unlink()
    return path


def vcf_text(samples, records):
    """From records such as "1 100 rs1 A G GT 0/0 0/1"."""
    rows = [record.split() for record in records]
    return "\n".join(
        [
            "##fileformat=VCFv4.2",
            *(f"##contig=<ID={chrom}>" for chrom in dict.fromkeys(row[0] for row in rows)),
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
            "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples]),
            *("\t".join([*row[:5], ".", ".", ".", *row[5:]]) for row in rows),
            "",
        ]
    )


def as_vcf(cohort, prefix):
    dosages = (np.nan_to_num(cohort.values) % 1).any()
    calls = {0: "0/0", 1: "1|0", 2: "1/1"}

    def cell(value):
        return str(value).replace("nan", ".") if dosages else calls.get(value, "./.")

    records = [
        " ".join([*map(str, variant), "DS" if dosages else "GT", *map(cell, row)])
        for variant, row in zip(cohort.variants, cohort.values)
    ]
    prefix.with_suffix(".vcf").write_text(vcf_text(cohort.iid, records))
    return prefix.with_suffix(".vcf")


def as_indexed(ending, *index_flags):
    def write(cohort, prefix):
        path = prefix.with_suffix(ending)
        run("bcftools", "view", "-Ob" if ending == ".bcf" else "-Oz", "-o", path, as_vcf(cohort, prefix))
        run("bcftools", "index", *index_flags, path)
        return path

    return write


def bgzip(data, block_size):
    """Blocks far smaller than bgzip's own, so that a small file has many."""
    blocks = []
    for text in [*(data[start : start + block_size] for start in range(0, len(data), block_size)), b""]:
        packed = zlib.compress(text, wbits=-15)
        header = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(packed) + 25)
        blocks.append(header + packed + struct.pack("<II", zlib.crc32(text), len(text)))
    return b"".join(blocks)


def get_variant_columns(cohort):
    return dict(zip(("chrom", "pos", "id", "ref", "alt"), zip(*cohort.variants)))


def as_array_matrix(cohort, prefix):
    table = pa.table(get_variant_columns(cohort) | {"genotypes": list(cohort.values)})
    pq.write_table(table, prefix.with_suffix(".parquet"), row_group_size=7)
    prefix.with_suffix(".samples").write_text("\n".join(cohort.iid))
    return prefix.with_suffix(".parquet")


def as_wide_matrix(cohort, prefix):
    sample_columns = {
        name: pa.array(column, from_pandas=True) for name, column in zip(cohort.iid, cohort.values.T)
    }
    pq.write_table(pa.table(get_variant_columns(cohort) | sample_columns), prefix.with_suffix(".parquet"))
    return prefix.with_suffix(".parquet")


def import_store(path, store):
    source = open_genotypes([str(path)], ReadOptions())
    store = Location.from_path(store)
    chunks = source.chunks(Selection(keeps_excluded=True))
    parts = [write_part(store, index, chunk.read()) for index, chunk in enumerate(chunks)]
    finalize_store(store, source.samples, parts, genome_build=source.genome_build)


def as_store(cohort, prefix):
    import_store(as_array_matrix(cohort, prefix.with_name(f"{prefix.name}_matrix")), prefix)
    return prefix


WRITERS = {
    "bed": as_bed,
    "pgen": as_pgen,
    "bgen": as_bgen,
    "bgen-unindexed": as_unindexed_bgen,
    "vcf": as_vcf,
    "vcf-tbi": as_indexed(".vcf.gz", "--tbi"),
    "vcf-csi": as_indexed(".vcf.gz"),
    "bcf": as_indexed(".bcf"),
    "array": as_array_matrix,
    "wide": as_wide_matrix,
    "store": as_store,
}
