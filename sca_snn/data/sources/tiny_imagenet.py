"""Tiny-ImageNet's layout: `val` is labeled by a table, and `test` has no labels."""

import os
import re
from pathlib import Path

from sca_snn.data.class_names import normalize_name
from sca_snn.data.sources.directory_layout import Layout
from sca_snn.data.sources.image_files import Directory
from sca_snn.data.sources.labels import disambiguate_names
from sca_snn.errors import InputError

ANNOTATIONS_FILE = Path("val", "val_annotations.txt")
METADATA_FILE = re.compile(r"(val_annotations|words|wnids|n\d+_boxes)\.txt")


def find_root(root: Directory, layout: Layout) -> Path | None:
    """Return the directory that holds `train` and `val`, if `val` has the annotations file."""
    candidate = Path(layout.train[0].path).parent.parent
    is_inside = candidate.is_relative_to(root.path)
    return candidate if is_inside and (candidate / ANNOTATIONS_FILE).is_file() else None


def read_validation_split(root: Path) -> dict[str, list[str]]:
    """Images that were moved into class directories go by those, and the rest by the table."""
    directories = Directory(root / "val").children
    paths = {
        normalize_name(directory.name): list(directory.images)
        for directory in directories
        if directory.name != "images"
    }
    is_regrouped = bool(paths)
    for file, wnid in _read_table(root / ANNOTATIONS_FILE).items():
        path = os.path.join(root, "val", "images", os.path.basename(file))
        if not is_regrouped or os.path.exists(path):
            paths.setdefault(wnid, []).append(path)
    return paths


def name_classes(root: Path, wnids: list[str]) -> list[str]:
    """Replace WordNet IDs by their first synonym in `words.txt`."""
    words = _read_table(root / "words.txt") if (root / "words.txt").is_file() else {}
    names = {wnid: words.get(wnid, wnid).split(",")[0] for wnid in wnids}
    return list(disambiguate_names(names).values())


def _read_table(path: Path) -> dict[str, str]:
    """Return the first two columns of a tab-separated file."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    table: dict[str, str] = {}
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) < 2 or not all(cells[:2]):
            raise InputError(f"line {number} of {path} does not have two tab-separated columns")
        if table.setdefault(cells[0], cells[1]) != cells[1]:
            raise InputError(f"line {number} of {path} gives {cells[0]!r} a second label")
    return table
