import pytest
from pyarrow import fs

from svspark.genotypes import source
from svspark.io import storage


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, request):
    """Even a few dozen variants then cross many chunk boundaries."""
    if "public_data" not in request.fixturenames:
        monkeypatch.setattr(source, "CHUNK_VARIANTS", 4)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """A folder that is also s3://bucket, through pyarrow's file system interface alone."""
    monkeypatch.setattr(
        storage,
        "_get_remote_filesystem",
        lambda _: (fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket/"),
    )
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"
