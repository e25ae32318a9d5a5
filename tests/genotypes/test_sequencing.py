"""Depth, genotype quality, FILTER and the other conventions of joint-called VCFs."""

import json
import pickle

import numpy as np
import pytest

from svspark.errors import InputError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.io.payload import pickle_task, unpickle_task
from svspark.options.inputs import ReadOptions
from tests.genotypes.cohorts import as_bed, import_store, read, run, simulate

NAN = np.nan


def write_vcf(path, records, header=(), value_type="Integer"):
    """Write records of the form "POS ID REF ALT FILTER FORMAT CALL...", on chromosome 4."""
    rows = [record.split() for record in records]
    samples = [f"s{index}" for index in range(len(rows[0]) - 6)]
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=4>", *header]
    lines.append('##FORMAT=<ID=GT,Number=1,Type=String,Description="">')
    if value_type:
        lines += [f'##FORMAT=<ID={name},Number=1,Type={value_type},Description="">' for name in ("DP", "GQ")]
    lines.append(
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples])
    )
    lines += ["\t".join(["4", *row[:4], ".", row[4], ".", *row[5:]]) for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("value_type", ["Integer", "Float", "String", None])
@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        ("PASS GT:DP 0/0:0 0/1:0 0/0:1 1/1:. 0/1", {}, [NAN, NAN, 0, 2, 1]),
        ("PASS GT:DP 0/0:0 0/1:0", {"min_dp": 0}, [0, 1]),
        (
            "PASS GT:DP:GQ 0/1:9:99 0/1:10:19 0/1:10:20 0/1:.:.",
            {"min_dp": 10, "min_gq": 20},
            [NAN, NAN, 1, 1],
        ),
        ("PASS GT:DP:GQ 0/0:0:50 0/0:5:50", {"min_gq": 20}, [NAN, 0]),
        ("PASS GT:DS:DP 0/0:0.25:0 0/0:.:0 0/1:.:3", {}, [0.25, NAN, 1]),
        ("PASS GT:DS:DP 0/0:0.25:0 0/1:0.75:3", {"min_dp": 1}, [NAN, 0.75]),
        ("PASS GT:GP:DP 0/0:0.75,0.25,0:0 0/1:0,1,0:8", {}, [0.25, 1]),
        ("PASS GT:GP:DP 0/0:0,30,60:0 0/1:200,0,200:8", {}, [NAN, 1]),
        ("MONOALLELIC GT:DP ./1:20 1/1:20 ./.:20 ./.:0 1/.:9", {}, [1, 2, 0, NAN, 1]),
        ("MONOALLELIC GT:RNC ./1:1. ./.:11 ./.:MM ./.:1,D ./.:1,1", {}, [1, 0, NAN, NAN, 0]),
        ("PASS GT:RNC ./1:O. ./.:11", {}, [NAN, NAN]),
    ],
)
def test_calls_without_evidence_are_missing(record, options, expected, value_type, tmp_path):
    path = write_vcf(tmp_path / "c.vcf", [f"7 . A C {record}"], value_type=value_type)
    np.testing.assert_array_equal(read(path, selection=Selection(), **options).values, [expected])


def test_depth_and_quality_thresholds_equal_plink2(tmp_path):
    rng = np.random.default_rng(4)
    choices = ["0/0", "0/1", "1/1", "./."], [".", *map(str, range(15))], [".", "5", "19", "20", "60"]
    calls = (map(":".join, zip(*(rng.choice(values, 40) for values in choices))) for _ in range(20))
    records = [f"{10 + index} v{index} A C PASS GT:DP:GQ {' '.join(row)}" for index, row in enumerate(calls)]
    path = write_vcf(tmp_path / "c.vcf", records)
    run(
        "plink2", "--vcf", path, "--vcf-min-dp", 7, "--vcf-min-gq", 20, "--make-pgen", "--out", tmp_path / "p"
    )
    run("bcftools", "view", "-Ob", "-o", tmp_path / "c.bcf", path)
    expected = read(tmp_path / "p.pgen").values
    assert 0.3 < np.isnan(expected).mean() < 0.9
    for name in ("c.vcf", "c.bcf"):
        np.testing.assert_array_equal(read(tmp_path / name, min_dp=7, min_gq=20).values, expected)


def test_thresholds_that_cannot_apply_are_refused(tmp_path):
    path = write_vcf(tmp_path / "c.vcf", ["7 . A C PASS GT:DP 0/1:4"])
    with pytest.raises(InputError, match="--min-gq 20 needs the FORMAT field GQ"):
        read(path, min_gq=20)
    import_store(path, tmp_path / "store")
    for other in (tmp_path / "store", as_bed(simulate(), tmp_path / "b")):
        with pytest.raises(InputError, match=f"--min-dp 8 .* {other} is neither"):
            read(other, min_dp=8)


@pytest.fixture(params=["vcf", "pgen", "store"])
def filtered_path(request, tmp_path):
    sites = [
        "1 pass A C PASS", "2 dot A C .", "3 typed A C PASS;GENOTYPED", "4 low A C LowQual",
        "5 a;b A C,G LowQual;ExcessHet", "6 star A C,* PASS", "7 only A C GENOTYPED_ONLY",
    ]  # fmt: skip
    header = ["##reference=file:///ref/hs37d5.fa", "##command=liftover to GRCh38"]
    path = write_vcf(tmp_path / "c.vcf", [f"{site} GT 0/1 1/1" for site in sites], header)
    if request.param == "pgen":
        run("plink2", "--vcf", path, "--make-pgen", "--out", tmp_path / "p")
        return tmp_path / "p.pgen"
    if request.param == "store":
        import_store(path, tmp_path / "store")
        return tmp_path / "store"
    return path


@pytest.mark.parametrize(
    ("accepted", "expected"),
    [
        ((), "pass dot typed star only"),
        (("lowqual",), "pass dot typed low star only"),
        (("ExcessHet", "LowQual"), "pass dot typed low a b star only"),
        (("all",), "pass dot typed low a b star only"),
    ],
)
def test_excluded_rows_are_read_only_on_request(filtered_path, accepted, expected):
    source = open_genotypes([str(filtered_path)], ReadOptions(accept_filter=accepted))
    blocks = [block for chunk in source.chunks(Selection()) for block in chunk.read()]
    assert [name for block in blocks for name in block.variants["id"].to_pylist()] == expected.split()
    blocks = [block for chunk in source.chunks(Selection(keeps_excluded=True)) for block in chunk.read()]
    is_excluded = np.concatenate([block.is_excluded for block in blocks])
    assert (len(is_excluded), (~is_excluded).sum()) == (9, len(expected.split()))


def test_the_declared_build_is_reported(filtered_path):
    assert open_genotypes([str(filtered_path)], ReadOptions()).genome_build == "GRCh37"


@pytest.mark.parametrize(("mark", "expected"), [("PASS", 2), ("GENOTYPED", 2), ("LowQual", 3)])
def test_only_a_store_with_failed_records_needs_format_3(mark, expected, tmp_path):
    import_store(write_vcf(tmp_path / "c.vcf", [f"7 . A C {mark} GT 0/1"]), tmp_path / "store")
    assert json.loads((tmp_path / "store/manifest.json").read_text())["format_version"] == expected


def test_a_padded_allele_and_its_minimal_form_overlap(tmp_path):
    first = write_vcf(tmp_path / "a.vcf", ["7 . GAC TAC,G PASS GT 0/1"])
    with pytest.raises(InputError, match="both hold the variant 4:7:G:T"):
        read(first, write_vcf(tmp_path / "b.vcf", ["7 . G T PASS GT 0/1"]))


def test_unplaced_variants_are_read_but_lie_in_no_region(tmp_path):
    cohort = simulate(n_variants=3)
    cohort.variants = [
        ("4", -9, "negative", "A", "G"),
        ("4", 0, "zero", "A", "G"),
        ("4", 8, "placed", "A", "G"),
    ]
    path = as_bed(cohort, tmp_path / "b")
    assert read(path, chrom=("4",)).variants == cohort.variants
    assert read(path, region=("4:1-100",)).variants == cohort.variants[2:]
    assert read(path, region=("5:1-100",)).variants == []


@pytest.mark.parametrize("name", ["c.vcf.gz", "c.bcf"])
def test_an_index_does_not_hide_position_zero(name, tmp_path):
    path = write_vcf(tmp_path / "text", ["0 zero A C PASS GT 0/1", "5 placed A C PASS GT 1/1"])
    run("bcftools", "view", "-o", tmp_path / name, path)
    run("bcftools", "index", tmp_path / name)
    assert [variant[2] for variant in read(tmp_path / name).variants] == ["zero", "placed"]


def test_tasks_share_one_copy_of_a_list_and_never_open_its_file(tmp_path):
    path = as_bed(simulate(), tmp_path / "b")
    names = tmp_path / "names"
    names.write_text("\n".join(["rs3", *(f"other{index * 7919}" for index in range(20_000))]))
    source = open_genotypes([str(path)], ReadOptions(extract=str(names)))
    (chunk,) = source.chunks(source.selection)
    payloads = {}
    names.unlink()
    packed = [pickle_task(chunk, payloads) for _ in range(2)]
    assert len(payloads) == 1 and len(packed[0]) < 2000
    (block,) = unpickle_task(packed[1], pickle.loads(pickle.dumps(payloads))).read()
    assert block.variants["id"].to_pylist() == ["rs3"]
