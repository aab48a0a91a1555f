"""Finding the image files below a directory."""

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

from sca_snn.errors import InputError

# HEIC is listed so that such photographs are refused by name instead of skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
# Written by operating systems and tools, so never worth reporting.
IGNORED_PREFIXES = (
    *("._", ".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "$RECYCLE.BIN"),
    *("__pycache__", ".ipynb_checkpoints", ".Trash", ".AppleDouble"),
)
IGNORED_NAMES = (".git", ".svn", ".hg", ".dvc", ".venv", ".gitkeep", ".gitignore")


@dataclass
class DirectoryEntries:
    """Sorted paths, by kind."""

    directories: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    hidden_directories: list[str] = field(default_factory=list)
    broken_links: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)


class Directory:
    """A directory whose listing and subdirectories are read on first use, and cached.

    Its images are the files that end in one of `suffixes`.
    """

    def __init__(self, path: str | Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> None:
        self.path, self.suffixes = os.fspath(path), suffixes
        self.name = os.path.basename(self.path)
        self.item_name = "image" if suffixes == IMAGE_SUFFIXES else "recording"
        """The term for one of those files in a message."""

    @functools.cached_property
    def entries(self) -> DirectoryEntries:
        entries = DirectoryEntries()
        try:
            with os.scandir(self.path) as scan:
                for entry in sorted(scan, key=lambda entry: entry.name):
                    if not (entry.name.startswith(IGNORED_PREFIXES) or entry.name in IGNORED_NAMES):
                        _select_list(entries, entry, self.suffixes).append(entry.path)
        except OSError as error:
            raise InputError(f"cannot list {self.path}: {error.strerror}") from None
        return entries

    @functools.cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)

    @functools.cached_property
    def subdirectories(self) -> list[Directory]:
        """All but hidden ones, and links to this directory or one above it."""
        directories = (Directory(path, self.suffixes) for path in self.entries.directories)
        own_path = os.path.join(self.real_path, "")
        return [d for d in directories if not own_path.startswith(os.path.join(d.real_path, ""))]

    @functools.cached_property
    def tree(self) -> list[Directory]:
        """This directory and all below it, depth first. Links are followed, but none twice."""
        tree, pending, visited = [], [self], set()
        while pending:
            directory = pending.pop()
            if directory.real_path not in visited:
                visited.add(directory.real_path)
                tree.append(directory)
                pending += reversed(directory.subdirectories)
        return tree

    @functools.cached_property
    def images(self) -> list[str]:
        """The image files at any depth."""
        return [path for directory in self.tree for path in directory.entries.images]

    @functools.cached_property
    def children(self) -> list[Directory]:
        """The subdirectories that have images at any depth."""
        return [directory for directory in self.subdirectories if directory.images]


def _select_list(
    entries: DirectoryEntries, entry: os.DirEntry[str], suffixes: tuple[str, ...]
) -> list[str]:
    is_hidden, has_image_suffix = entry.name[0] == ".", entry.name.lower().endswith(suffixes)
    if entry.is_symlink() and not os.path.exists(entry.path):
        # A missing image fails when it is decoded, with its name.
        return entries.images if has_image_suffix and not is_hidden else entries.broken_links
    if entry.is_dir():
        return entries.hidden_directories if is_hidden else entries.directories
    is_image = has_image_suffix and not is_hidden and entry.is_file()
    return entries.images if is_image else entries.other_files
