import errno
import fcntl
import os

import pytest

from svspark import InputError, RunError
from svspark.execution.locking import acquire_lock
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/a/b/", "/a/b"),
        ("file:/a/b", "/a/b"),
        ("file:///a/b", "/a/b"),
        ("file://localhost/a/b", "/a/b"),
        ("/a/chr1:5/b?c=d", "/a/chr1:5/b?c=d"),
        ("chr1:5-9", os.path.abspath("chr1:5-9")),
        ("s3a://bucket/a/", "s3://bucket/a"),
        ("S3N://bucket", "s3://bucket"),
        ("s3://bucket/chr?.bed", "s3://bucket/chr?.bed"),
        ("hdfs:/a", "hdfs:///a"),
        ("hdfs://node:8020/user/a@b", "hdfs://node:8020/user/a@b"),
        ("abfss://box@account.example/a", "abfss://box@account.example/a"),
    ],
)
def test_paths_are_normalized(path, expected):
    assert str(Location.from_path(path)) == expected


@pytest.mark.parametrize(
    "uri", ["s3://key:hidden@bucket/a", "s3a://key:hidden/x@bucket/a", "abfs://box/a?sig=hidden"]
)
def test_credentials_in_a_path_are_rejected_and_not_echoed(uri):
    with pytest.raises(InputError, match="credentials") as caught:
        Location.from_path(uri)
    assert "hidden" not in str(caught.value)


def test_file_creation_is_atomic(tmp_path):
    file = Location.from_path(tmp_path / "new/file")
    file.write_bytes(b"old")
    with pytest.raises(RunError, match="file cannot be written: No space left"), file.create() as stream:
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "a library's wording")
    assert file.read_bytes() == b"old"
    assert file.parent.list_children() == [file]


def test_removing_a_link_keeps_its_target(tmp_path):
    (Location.from_path(tmp_path) / "target/file").write_bytes(b"")
    (tmp_path / "link").symlink_to(tmp_path / "target")
    Location.from_path(tmp_path / "link").remove()
    assert [path.name for path in tmp_path.rglob("*")] == ["target", "file"]


@pytest.mark.parametrize("error_number", [errno.ENOSYS, 524])
def test_a_file_system_without_locks_gets_a_lease(error_number, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(error_number, "no locks")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with acquire_lock(Location.from_path(tmp_path)):
        assert len(list(tmp_path.glob("_*lease*"))) == 1
    assert not os.listdir(tmp_path)


def test_an_azure_path_keeps_its_container():
    assert Location.from_path("abfs://account@127.0.0.1:1/box/a/b").resolve()[1] == "box/a/b"


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_message"),
    [
        (OSError(errno.ESTALE, "x"), RunError, "Stale file handle"),
        (OSError("AWS Error NETWORK_CONNECTION during GetObject"), RunError, "could not be fetched"),
        (OSError("google::cloud::Status(UNAVAILABLE: retries exhausted)"), RunError, "could not be fetched"),
        (OSError(errno.EACCES, "x"), InputError, "cannot be opened: Permission denied"),
        (OSError("could not verify page integrity"), InputError, "damaged"),
    ],
)
def test_only_content_errors_are_reported_as_corruption(error, expected_type, expected_message):
    with (
        pytest.raises(expected_type, match=expected_message),
        translate_read_errors("outer"),
        translate_read_errors("file"),
    ):
        raise error
