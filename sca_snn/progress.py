"""Progress bars and status messages, on standard error."""

import sys
from typing import Any

from tqdm import tqdm

LOG_INTERVAL = 5.0


def create_progress_bar(
    description: str, total: int, unit: str, show: bool, **options: Any
) -> tqdm:
    """Return a bar that is cleared when it closes, and that updates rarely in a log file."""
    if not sys.stderr.isatty():
        options["position"] = 0  # A second line needs cursor movements.
        if "ipykernel" not in sys.modules:
            options |= dict.fromkeys(("mininterval", "maxinterval"), LOG_INTERVAL)
    return tqdm(desc=description, total=total, unit=unit, disable=not show, leave=False, **options)


def print_status(line: str) -> None:
    """Print a line to standard error, above any progress bar."""
    tqdm.write(escape_control_characters(line), file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Replace control characters by escape sequences, so that a terminal interprets none."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
