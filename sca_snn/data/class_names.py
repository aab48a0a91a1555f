"""Normalizing, sorting and matching class names."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

INTEGER = re.compile(r"[+-]?\d+")
MAX_LISTED_NAMES = 8


def is_numbered(class_name: str) -> bool:
    """Whether the name is only an integer, which identifies a class within one source only."""
    return INTEGER.fullmatch(class_name) is not None


def normalize_name(name: str) -> str:
    """Return the name in NFC, with the undecodable bytes of a file name as `\\xNN` escapes."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def sort_labels(labels: Iterable[Any]) -> list[Any]:
    """Return the distinct labels, sorted. All-numeric names sort by value, 2 before 10."""
    ordered = sorted(set(labels))
    return sorted(ordered, key=int) if all(str(x).isdecimal() for x in ordered) else ordered


def format_names(names: Sequence[str]) -> str:
    """Quote the first few names, with control characters escaped, and count the rest."""
    listed = ", ".join(map(repr, names[:MAX_LISTED_NAMES]))
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def suggest_class(name: str, known_names: Iterable[str]) -> str:
    """Return "; did you mean 'cat'?" for the closest known name, or "" if none is close."""
    by_folded_name = {known.casefold(): known for known in known_names}
    matches = difflib.get_close_matches(name.casefold().strip(), by_folded_name, n=1, cutoff=0.7)
    return "".join(f"; did you mean {by_folded_name[match]!r}?" for match in matches)


def describe_unknown_class(name: str, known_names: Iterable[str]) -> str:
    """Return an error message for a class that is not in `known_names`."""
    known_names = list(known_names)
    return (
        f"unknown class {name!r}: the known classes are {format_names(known_names)}"
        f"{suggest_class(name, known_names)}"
    )
