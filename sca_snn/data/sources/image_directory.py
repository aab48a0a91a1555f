"""Sources that are directories of images or recordings, with one directory for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

from sca_snn.data.class_names import format_names, normalize_name, sort_labels
from sca_snn.data.events.files import RECORDING_SUFFIXES
from sca_snn.data.events.recording_list import RecordingList
from sca_snn.data.image_list import ImageList
from sca_snn.data.source import ReadOptions, Source
from sca_snn.data.sources import tiny_imagenet
from sca_snn.data.sources.directory_layout import Layout, detect_layout
from sca_snn.data.sources.image_files import Directory, DirectoryEntries
from sca_snn.data.sources.labels import index_labels
from sca_snn.data.sources.recording_directory import (
    has_label_files,
    has_recordings,
    read_labeled_trials,
)
from sca_snn.data.summary import format_count, truncate_notes
from sca_snn.errors import InputError

PathsByClass = dict[str, list[str]]


def read_directory(path: Path, name: str, options: ReadOptions | None = None) -> Source:
    root, options = Directory(path), options or ReadOptions()
    if is_recorded := has_recordings(root):
        root = Directory(path, RECORDING_SUFFIXES)
        if has_label_files(root):
            return read_labeled_trials(root, name, options)
    try:
        layout = detect_layout(root)
    except InputError as error:
        notes = truncate_notes([*_describe_lost_directories(root, root)])
        raise InputError("; ".join([str(error), *notes])) from None
    warnings: list[str] = []
    train, test = (_group_by_class(split, warnings) for split in (layout.train, layout.test))
    if tiny_root := tiny_imagenet.find_root(root, layout):
        test = tiny_imagenet.read_validation_split(tiny_root)
        unused = [pair for pair in layout.unused if pair[0].name != "val"]
        layout = layout._replace(test_name="val", unused=tuple(unused))

    train_labels, test_labels = (
        [label for label, paths in split.items() for _ in paths] for split in (train, test)
    )
    classes, train_index, test_index = index_labels(train_labels, test_labels, None)
    paths = [path for split in (train, test) for paths in split.values() for path in paths]
    if tiny_root:
        classes = tiny_imagenet.name_classes(tiny_root, classes)
    warnings += _describe_lost_classes(root, layout)
    skipped = list(_describe_skipped_files(root, layout, set(paths)))
    origin = f"{normalize_name(layout.test_name)}/"
    images = RecordingList.open(paths, options) if is_recorded else ImageList(paths)
    return Source(name, classes, images, train_index, test_index, origin, skipped, warnings)


def _group_by_class(directories: list[Directory], warnings: list[str]) -> PathsByClass:
    """Return each class's images, in class order."""
    paths: PathsByClass = {}
    for directory in directories:
        # macOS and other systems write an accent with different code points.
        name = normalize_name(directory.name)
        if name in paths:
            warnings.append(f"merged two directories named {name!r} in different Unicode forms")
        paths.setdefault(name, []).extend(directory.images)
    spellings: dict[str, str] = {}
    for name in paths:
        if (other := spellings.setdefault(name.casefold().strip(), name)) != name:
            warnings.append(f"{other!r} and {name!r} are separate classes")
    return {name: paths[name] for name in sort_labels(paths)}


def _get_relative_name(path: str, root: Directory) -> str:
    return normalize_name(os.path.relpath(path, root.path))


def _describe_lost_classes(root: Directory, layout: Layout) -> Iterator[str]:
    """Describe what lies beside the class directories, and may have been meant as one."""
    parents = {os.path.dirname(directory.path) for directory in layout.train + layout.test}
    for directory in root.tree:
        if directory.path in parents:
            yield from _describe_lost_directories(directory, root)


def _describe_lost_directories(parent: Directory, root: Directory) -> Iterator[str]:
    for path in parent.entries.hidden_directories:
        if count := len(Directory(path, root.suffixes).images):
            yield (
                f"skipped {_get_relative_name(path, root)}/ "
                f"({format_count(count, root.item_name)}): "
                "its name starts with a dot; rename it to use it as a class"
            )
    for path in parent.entries.broken_links:
        yield f"skipped {_get_relative_name(path, root)}: a broken link"
    for directory in parent.subdirectories:
        files = [path for below in directory.tree for path in below.entries.other_files]
        if files and not directory.images:
            yield (
                f"skipped {_get_relative_name(directory.path, root)}/: "
                f"no supported {root.item_name}s among "
                f"{format_count(len(files), 'file')}, such as {_get_relative_name(files[0], root)}"
            )


def _describe_skipped_files(root: Directory, layout: Layout, used: set[str]) -> Iterator[str]:
    """Account for everything else below `root` that is not in `used`."""
    accounted = set(used)
    for directory, reason in layout.unused:
        accounted.update(directory.images)
        count = format_count(len(directory.images), root.item_name)
        yield f"skipped {_get_relative_name(directory.path, root)}/ ({count}): {reason}"
    class_parents = {os.path.dirname(directory.path) for directory in layout.train + layout.test}
    elsewhere = [d.entries for d in root.tree if d.path not in class_parents]
    items = f"{root.item_name}s"
    groups = {
        f"{items} outside the class directories": [p for p in root.images if p not in accounted],
        f"files that are hidden or not {items}": [
            path
            for directory in root.tree
            for path in directory.entries.other_files
            if not tiny_imagenet.METADATA_FILE.fullmatch(os.path.basename(path))
        ],
        "hidden directories": [p for entries in elsewhere for p in entries.hidden_directories],
        "broken links": [p for entries in elsewhere for p in entries.broken_links],
        "empty directories": [d.path for d in root.tree if d.entries == DirectoryEntries()],
    }
    for description, paths in groups.items():
        if paths:
            examples = format_names([_get_relative_name(path, root) for path in paths[:3]])
            more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
            yield f"skipped {description}: {examples}{more}"
