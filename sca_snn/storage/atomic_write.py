"""Atomic file replacement."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def get_partial_name(name: str) -> str:
    return f".{name}.partial"


def replace_file(target: Path, content: bytes, staging_directory: Path | None = None) -> None:
    """Write a temporary file and rename it. A symbolic link at `target` is not followed."""
    temporary = (staging_directory or target.parent) / get_partial_name(target.name)
    try:
        temporary.unlink(missing_ok=True)
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
