"""Telling split directories from class directories.

Splits are recognized by structure: sibling directories that contain the same class directories.
Names decide only which split is for training and which for testing.
"""

import itertools
import os
import re
from collections import Counter
from typing import NamedTuple

from sca_snn.data.class_names import format_names, normalize_name
from sca_snn.data.sources.image_files import Directory
from sca_snn.errors import InputError

TRAIN, TEST, VALIDATION, UNLABELED = "train", "test", "validation", "unlabeled"
ROLE_WORDS = {
    TRAIN: ("train", "training"),
    TEST: ("test", "testing", "tests"),
    VALIDATION: ("val", "valid", "validation", "eval", "evaluation", "dev", "holdout"),
    UNLABELED: ("unlabeled", "unlabelled", "pred", "predict", "prediction", "inference"),
}
PLACEHOLDER_NAMES = ("images", "imgs", "img", "data", "all", "unknown", "dummy", "none")
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
WORD_SUFFIX = re.compile(r"(dataset|set|data|images)$")
EXPECTED_LAYOUT = "expected <class>/<{0}>, or train/<class>/<{0}> beside test/<class>/<{0}>"


class Layout(NamedTuple):
    train: list[Directory]
    """The class directories to train on."""
    test: list[Directory]
    test_name: str = ""
    unused: tuple[tuple[Directory, str], ...] = ()
    """Directories with images that are not read, and why."""


def detect_layout(root: Directory) -> Layout:
    directories, items = root.children, f"{root.item_name}s"
    expected = EXPECTED_LAYOUT.format(root.item_name)
    if not directories:
        found = f"{items} but no" if root.images else f"no {items} in"
        raise InputError(f"found {found} class directories; {expected}")
    roles = [get_role(directory.name) for directory in directories]
    if train := _find_train_split(directories):
        return _build_split_layout(train, [d for d in directories if d is not train])
    if len(directories) == 1 and _is_wrapper(directories[0]):
        return detect_layout(directories[0])
    if data_sets := [directory.name for directory in directories if _is_data_set(directory)]:
        raise InputError(
            f"the layout is ambiguous: {format_names(data_sets)} has its own splits and classes, "
            f"but other directories of {items} lie beside it. Use that directory as the source"
        )
    if all(map(_has_own_splits, directories)):
        return _build_class_major_layout(directories)

    names = format_names([directory.name for directory in directories])
    has_split_names = TRAIN in roles and (TEST in roles or VALIDATION in roles) and len(roles) <= 3
    if has_split_names or (all(roles) and (len(roles) > 1 or _is_exact_role(directories[0].name))):
        raise InputError(
            f"{names} are named like splits, but there is no training split with class "
            f"directories; {expected}"
        )
    if shared_names := _find_shared_children(directories):
        raise InputError(
            f"the layout is ambiguous: {names} each contain {format_names(shared_names)}, so they "
            "may be splits or classes. If they are splits, name them train and test. If they are "
            f"classes, move their {items} up one level"
        )
    return Layout(directories, [])


def get_role(name: str) -> str | None:
    """Return the role that a name such as `training_set` or `seg_test` suggests."""
    words = {WORD_SUFFIX.sub("", word.lower()) for word in WORD.findall(name)}
    return next((role for role, known in ROLE_WORDS.items() if words.intersection(known)), None)


def _is_exact_role(name: str) -> bool:
    return any(name.lower() in words for words in ROLE_WORDS.values())


def _is_class_name(directory: Directory) -> bool:
    """False for the dummy class that makes unlabeled images loadable by ImageFolder."""
    return not get_role(directory.name) and directory.name.lower() not in PLACEHOLDER_NAMES


def _fold_name(directory: Directory) -> str:
    return normalize_name(directory.name).casefold()


def _is_wrapper(directory: Directory) -> bool:
    """Whether a lone directory is an extra level, as archives add, and not a single class."""
    child_names = [child.name for child in directory.children]
    loose_count = len(directory.entries.images)
    return child_names not in ([], ["images"]) and 2 * loose_count < len(directory.images)


def _get_class_directories(
    split: Directory, known_names: set[str] | None = None
) -> list[Directory]:
    """Return a split's class directories, below an extra level if there is one."""
    if len(split.children) == 1:
        (child,) = split.children
        is_extra_level = len(child.children) > 1 or (child.children and get_role(child.name))
        if is_extra_level and _fold_name(child) not in (known_names or ()):
            return child.children
    return split.children


def _get_class_names(split: Directory, known_names: set[str] | None = None) -> set[str]:
    return set(map(_fold_name, _get_class_directories(split, known_names)))


def _have_same_classes(first: set[str], second: set[str]) -> bool:
    return 2 * len(first & second) >= min(len(first), len(second)) > 0


def _find_shared_children(directories: list[Directory]) -> list[str]:
    """Return subdirectory names that most of the directories share, as splits would."""
    name_sets = [_get_class_names(directory) for directory in directories]
    counts = Counter(itertools.chain.from_iterable(name_sets))
    shared = {name for name, count in counts.items() if count > max(1, len(directories) / 2)}
    alike = [names for names in name_sets if _have_same_classes(names, shared)]
    return sorted(shared) if len(alike) > 1 and max(map(len, alike)) > 1 else []


def _find_train_split(directories: list[Directory]) -> Directory | None:
    """`train` may also be a class, beside `bus`. It then holds images, not class directories."""
    all_have_roles = all(get_role(directory.name) for directory in directories)
    min_class_count = 1 if all_have_roles else 2
    labeled = [d for d in directories if len(_get_class_names(d)) >= min_class_count]
    candidates = [d for d in labeled if get_role(d.name) == TRAIN]
    if not candidates:
        tests = [_get_class_names(d) for d in directories if get_role(d.name) in (TEST, VALIDATION)]
        candidates = [
            directory
            for directory in labeled
            if not get_role(directory.name)
            and any(_have_same_classes(_get_class_names(directory), names) for names in tests)
        ]
    return _select_one(candidates, "training") if candidates else None


def _select_one(candidates: list[Directory], purpose: str) -> Directory:
    """Of several candidates, the one with the plainest name, such as `test` over `test_hard`."""
    by_name = {candidate.name.lower(): candidate for candidate in candidates}
    plain = [by_name[word] for words in ROLE_WORDS.values() for word in words if word in by_name]
    if len(candidates) > 1 and not plain:
        raise InputError(
            f"the layout is ambiguous: any of {format_names([d.name for d in candidates])} may be "
            f"the {purpose} split. Name the splits to use train and test"
        )
    return (plain or candidates)[0]


def _select_test_split(candidates: list[Directory]) -> Directory | None:
    for role in (TEST, VALIDATION, None):
        if matching := [split for split in candidates if get_role(split.name) == role]:
            return _select_one(matching, "test")
    return None


def _build_split_layout(train: Directory, others: list[Directory]) -> Layout:
    train_names = _get_class_names(train)

    def is_labeled(split: Directory) -> bool:
        names = _get_class_names(split, train_names)
        is_named_test = get_role(split.name) in (TEST, VALIDATION)
        return _have_same_classes(names, train_names) or (is_named_test and len(names) > 1)

    test = _select_test_split([split for split in others if is_labeled(split)])
    if not test:  # A lone class that the training split lacks is then refused by name.
        named_tests = [split for split in others if get_role(split.name) in (TEST, VALIDATION)]
        test = _select_test_split([s for s in named_tests if any(map(_is_class_name, s.children))])
    if not test and (unexplained := [split.name for split in others if not get_role(split.name)]):
        raise InputError(
            f"the layout is ambiguous: {train.name!r} contains class directories like a split, but "
            f"{format_names(unexplained)} beside it does not contain the same ones. To train on "
            f"its classes, use {train.name!r} as the source; {EXPECTED_LAYOUT}"
        )
    unused = tuple(
        (split, "an unused split" if is_labeled(split) else "no matching class directories")
        for split in others
        if split is not test
    )
    test_classes = _get_class_directories(test, train_names) if test else []
    return Layout(_get_class_directories(train), test_classes, test.name if test else "", unused)


def _has_own_splits(directory: Directory) -> bool:
    roles = [get_role(child.name) for child in directory.children]
    return TRAIN in roles and all(roles)


def _is_data_set(directory: Directory) -> bool:
    roles = {get_role(child.name) for child in directory.children if len(child.children) > 1}
    return TRAIN in roles and (TEST in roles or VALIDATION in roles)


def _build_class_major_layout(classes: list[Directory]) -> Layout:
    """<class>/<split>/<image>."""
    train, test, unused = [], [], []
    for directory in classes:
        splits = directory.children
        train_split = _select_one([s for s in splits if get_role(s.name) == TRAIN], "training")
        test_split = _select_test_split(splits)
        train.append(train_split)
        test += [test_split] if test_split else []
        unused += [(s, "an unused split") for s in splits if s not in (train_split, test_split)]
    test_name = f"<class>/{test[0].name}" if test else ""
    for split in train + test:
        split.name = os.path.basename(os.path.dirname(split.path))
    return Layout(train, test, test_name, tuple(unused))
