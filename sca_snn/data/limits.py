"""Limits on input size. A source that exceeds one is refused before it is decoded."""

from pathlib import Path

import psutil

from sca_snn.errors import InputError

MAX_CLASSES = 10_000
MAX_BYTES = 32 * 2**30
MAX_ARCHIVE_MEMBERS = 2_000_000
# Querying the system would dominate the cost of converting a small prediction batch.
UNCHECKED_BYTES = 2**16
CGROUP_LIMIT_FILES = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def get_available_memory() -> int:
    """Return the bytes of memory available to this process, within its container's limit."""
    limits = [file.read_text().strip() for file in CGROUP_LIMIT_FILES if file.exists()]
    return min([psutil.virtual_memory().available, *map(int, filter(str.isdecimal, limits))])


def check_memory(byte_count: int, description: str) -> None:
    """Raise InputError if `byte_count` exceeds MAX_BYTES or the available memory."""
    if byte_count <= min(MAX_BYTES, UNCHECKED_BYTES):
        return
    limit = min(MAX_BYTES, get_available_memory())
    if byte_count > limit:
        reason = "" if limit == MAX_BYTES else ", the memory available on this machine"
        raise InputError(
            f"{description} would take {byte_count / 2**30:,.2f} GiB of memory; "
            f"the limit is {limit / 2**30:,.2f} GiB{reason}"
        )
