"""Hadoop's file systems, through a viewfs:// mount of a local directory."""

import os
import shutil
import sys

import pytest

import svspark
from tests.commands import runs
from tests.commands.runs import SPARK_HOME, assert_same_rows

MOUNT_CONFIG = """<configuration><property>
<name>fs.viewfs.mounttable.lab.link./gwas</name><value>{}</value>
</property></configuration>"""


def test_hadoop_style_file_uris_are_accepted(study, expected, tmp_path):
    options = study.build_options(
        f"file:{tmp_path}", genotypes=f"file:{study.store}", pheno=study.pheno.as_uri()
    )
    svspark.scan(**options)
    assert_same_rows(tmp_path, expected)


@pytest.mark.deployment
@pytest.mark.skipif("ARROW_LIBHDFS_DIR" not in os.environ, reason="needs Hadoop's libhdfs")
def test_import_scan_and_resume_through_libhdfs(study_copy, expected, tmp_path):
    mount_directory = tmp_path / "mounted"
    mount_directory.mkdir()
    (tmp_path / "core-site.xml").write_text(MOUNT_CONFIG.format(mount_directory.as_uri()))
    shutil.copy(study_copy.pheno, mount_directory / "pheno.tsv")
    classpath = ":".join(map(str, [tmp_path, *SPARK_HOME.glob("jars/*.jar")]))
    root_uri = "viewfs://lab/gwas"

    def run_svspark(*argv, status=0):
        return runs.run(
            tmp_path / "log", sys.executable, "-m", "svspark", *argv, status=status, CLASSPATH=classpath
        )

    with study_copy.corrupt_part(7):
        run_svspark("import", study_copy.store, "--out", f"{root_uri}/store", status=2)
    assert "Resuming" in run_svspark("import", study_copy.store, "--out", f"{root_uri}/store")
    run_svspark(
        "scan",
        *study_copy.build_argv(
            f"{root_uri}/out", genotypes=f"{root_uri}/store", pheno=f"{root_uri}/pheno.tsv"
        ),
    )
    assert_same_rows(mount_directory / "out", expected)
