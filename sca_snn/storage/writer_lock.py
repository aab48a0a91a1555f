"""Exclusive write access to a run directory, also on file systems without `flock`.

The operating system releases an `flock` when its holder dies. Without one, the lock is a lease
that another process takes over once its heartbeat has stopped. The former holder may only have
been suspended, so writes are fenced: every change is a rename into or out of the writer's own
staging directory, and a new writer first deletes all other staging directories.
"""

import contextlib
import errno
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from sca_snn.errors import InputError

LOCK_FILE, LEASE_FILE, STAGING_PREFIX = ".lock", ".lock-lease", ".staging-"
LEASE_SECONDS = 30.0
FLOCK_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextlib.contextmanager
def acquire_writer_lock(directory: Path) -> Iterator[Path]:
    """Become the only writer of `directory`, and yield the staging directory to write through."""
    staging_directory = directory / f"{STAGING_PREFIX}{secrets.token_hex(8)}"
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.callback(_acquire_lock(directory).release)
            staging_directory.mkdir()
            stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
            for other in {*directory.glob(f"{STAGING_PREFIX}*")} - {staging_directory}:
                shutil.rmtree(other)
        except Timeout as error:
            raise InputError(
                f"another process is writing {directory}: it holds {error.lock_file}"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write in {directory}: {error.strerror or error}") from None
        yield staging_directory


def _acquire_lock(directory: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(directory / LOCK_FILE, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno not in FLOCK_UNSUPPORTED:
            raise
        lock = SoftFileLease(directory / LEASE_FILE, lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=1.5 * LEASE_SECONDS)
    return lock
