"""One writer per run directory, on a mock file system without flock."""

import errno
import os
import subprocess
import sys

import pytest

from sca_snn import InputError, TrainingError
from sca_snn.storage import writer_lock
from sca_snn.storage.run_directory import RunDirectory

fcntl = pytest.importorskip("fcntl")

LEASE_SECONDS = 1.0
CRASHING_WRITER = f"""
import errno, fcntl, os, socket, sys

def raise_not_implemented(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname = raise_not_implemented, lambda: "other-node"
from sca_snn.storage import writer_lock
writer_lock.LEASE_SECONDS = {LEASE_SECONDS}
with writer_lock.acquire_writer_lock(writer_lock.Path(sys.argv[1])):
    os._exit(9)
"""


@pytest.fixture(autouse=True)
def _disable_flock(monkeypatch):
    def raise_not_implemented(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", raise_not_implemented)
    monkeypatch.setattr(writer_lock, "LEASE_SECONDS", LEASE_SECONDS)


def test_the_lock_of_a_dead_node_expires(tmp_path):
    assert subprocess.run([sys.executable, "-c", CRASHING_WRITER, tmp_path]).returncode == 9
    assert (tmp_path / writer_lock.LEASE_FILE).exists()
    directory = RunDirectory(tmp_path)
    with directory.acquire_lock():
        directory.write_file("file", b"new")
    assert {file.name for file in tmp_path.iterdir()} - {writer_lock.LOCK_FILE} == {"file"}


def test_the_lock_of_a_live_writer_does_not_expire(tmp_path):
    first = RunDirectory(tmp_path)
    with first.acquire_lock():
        with pytest.raises(InputError, match=r"another process is writing .*\.lock"):
            RunDirectory(tmp_path).acquire_lock().__enter__()
        first.write_file("file", b"first")


@pytest.mark.parametrize(
    "change",
    [lambda d: d.write_file("file", b"first"), lambda d: d.delete_file("file")],
    ids=["write", "delete"],
)
def test_a_writer_that_lost_its_lease_changes_nothing(tmp_path, change):
    first, second = RunDirectory(tmp_path), RunDirectory(tmp_path)

    def change_after_takeover():
        with first.acquire_lock():
            (tmp_path / writer_lock.LEASE_FILE).unlink()  # As if it expired during a suspension.
            with second.acquire_lock():
                second.write_file("file", b"second")
            change(first)

    with pytest.raises(TrainingError, match="lost the lock"):
        change_after_takeover()
    assert (tmp_path / "file").read_bytes() == b"second"
