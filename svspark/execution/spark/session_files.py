"""Files that Spark itself distributes, for a job that has no shared directory."""

import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from pyspark import SparkFiles
from pyspark.sql import SparkSession

from svspark.execution.spark.session import get_spark_context


@dataclass(frozen=True)
class SessionFile:
    """A file that was uploaded to a Spark Connect session. Only that session's workers can read it."""

    name: str

    def read_bytes(self) -> bytes:
        return Path(SparkFiles.get(self.name)).read_bytes()


def distribute_bytes(session: SparkSession, data: bytes) -> bytes | SessionFile:
    """Return what a UDF must hold to read `data` on a worker.

    Classic Spark broadcasts a large UDF by itself. Spark Connect sends it in one message, of at most 128 MiB.
    """
    if get_spark_context(session):
        return data
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"svspark-{uuid.uuid4().hex}")
        path.write_bytes(data)
        session.addArtifacts(str(path), file=True)
    return SessionFile(path.name)
