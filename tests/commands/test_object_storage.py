"""Stores, tables and results on an S3 server on loopback."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import fs

import svspark
from svspark.commands.association import RESULT
from svspark.execution import locking
from svspark.execution.output_directory import OutputDirectory
from svspark.io.storage import Location
from tests.commands import runs


@pytest.fixture(scope="module")
def bucket(spark, tmp_path_factory):
    port = runs.find_free_port()
    log = tmp_path_factory.mktemp("s3") / "log"
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    command = sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port
    with pytest.MonkeyPatch.context() as patch, runs.start_process(log, *command, **environment) as server:
        for name, value in environment.items():
            patch.setenv(name, value)
            patch.setitem(spark.sparkContext.environment, name, value)  # as spark.executorEnv does
        runs.wait_until(lambda: runs.is_listening(port), server)
        endpoint = environment["AWS_ENDPOINT_URL"]
        fs.S3FileSystem(
            endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
        ).create_dir("gwas")
        yield Location.from_path("s3://gwas")


def test_import_scan_and_resume(bucket, study, expected):
    (bucket / "pheno.tsv").write_bytes(Path(study.pheno).read_bytes())
    assert svspark.import_genotypes(study.store, out="s3a://gwas/store/") == "s3://gwas/store"
    options = study.build_options(
        "s3a://gwas/out", genotypes="s3a://gwas/store", pheno="s3a://gwas/pheno.tsv"
    )
    part = (bucket / "store/variants").list_children()[-1]
    intact_bytes = part.read_bytes()
    part.write_bytes(intact_bytes[:-100])
    with pytest.raises(svspark.InputError, match=f"{part} cannot be read"):
        svspark.scan(**options)
    first_part = bucket / "out/sumstats/part-000000.parquet"
    first_mtime = first_part.get_info().mtime_ns
    part.write_bytes(intact_bytes)
    result = svspark.scan(**options | {"out": "s3://gwas/out"})

    assert first_part.get_info().mtime_ns == first_mtime
    pd.testing.assert_frame_equal(result.sumstats(), expected, check_exact=True)
    pd.testing.assert_frame_equal(pd.read_parquet("s3://gwas/out/sumstats"), expected, check_exact=True)
    assert not [file for file in (bucket / "out").list_children() if file.name[0] in "._"]
    assert b"dummy" not in (bucket / "out/summary.json").read_bytes()
    with pytest.raises(svspark.InputError, match="already holds"):
        svspark.scan(**options)


def test_a_renewed_lease_blocks_and_an_expired_one_does_not(bucket, monkeypatch):
    monkeypatch.setattr(locking, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(locking, "_MAX_MISSED_RENEWALS", 1000)
    root = bucket / "leased"
    first = OutputDirectory(root, RESULT)
    second = OutputDirectory(root, RESULT)
    with first.open_transaction([], False):
        with pytest.raises(svspark.InputError, match="Another run"), second.open_transaction([], False):
            pass
        first.fencing_token.check_valid()
        lease_files = {
            file: file.read_bytes() for file in root.list_children() if file.name.startswith("_svspark")
        }
    for file, content in (lease_files | {first.fencing_token.file: b""}).items():  # as if it had been killed
        file.write_bytes(content)
    monkeypatch.setattr(locking, "_MAX_MISSED_RENEWALS", 2)
    with second.open_transaction([], False), pytest.raises(svspark.RunError, match="took the directory over"):
        first.fencing_token.check_valid()
    assert not root.list_children()


def test_a_missing_bucket_is_bad_input(bucket, study):
    with pytest.raises(svspark.InputError, match="--out s3://absent/out cannot be written"):
        svspark.scan(**study.build_options("s3://absent/out"))


def test_an_output_is_replaced_without_a_rename(bucket, study):
    for chrom in "1-3", "2":
        result = svspark.scan(**study.build_options("s3://gwas/twice", chrom=chrom, overwrite=True))
    assert set(result.sumstats().chrom) == {"2"}
    assert not [name for name in (bucket / "twice").list_files_recursively() if name.startswith("_")]


def test_a_failed_write_leaves_the_old_object(bucket):
    file = bucket / "existing"
    file.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), file.create() as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert file.read_bytes() == b"old"
