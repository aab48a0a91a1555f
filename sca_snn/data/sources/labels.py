"""Label arrays and the class names that go with them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sca_snn.data.class_names import sort_labels
from sca_snn.data.pixels import to_numpy
from sca_snn.data.source import SplitIndex
from sca_snn.errors import InputError

Label = int | str


def parse_labels(values: Any, description: str) -> list[Label]:
    """Return integers or strings, from a flat array, a column or one-hot rows."""
    labels = to_numpy(values)
    # In an object array, as from pandas, a missing label is None or NaN.
    if labels.dtype == object and not all(isinstance(x, str | bytes) for x in labels.flat):
        labels = to_numpy(labels.tolist())
        if labels.dtype.kind not in "buif":
            raise InputError(f"{description} must hold whole numbers or strings, not a mix")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{description} must hold one label per image, got shape {labels.shape}")
    if labels.dtype.kind not in "buif":
        return [*parse_names(labels)]
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError(f"{description} must hold whole numbers or strings")
    return labels.astype(np.int64).tolist()


def parse_names(values: Any) -> list[str]:
    names = to_numpy(values).ravel().tolist()
    return [n.decode(errors="backslashreplace") if isinstance(n, bytes) else str(n) for n in names]


def disambiguate_names[Key](names: dict[Key, str]) -> dict[Key, str]:
    """Append its key to each name that several classes share, as classes are matched by name."""
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def index_labels(
    train_labels: Sequence[Label], test_labels: Sequence[Label], names: list[str] | None
) -> tuple[list[str], SplitIndex, SplitIndex]:
    """Return the class names, and the splits of rows numbered through training and then test."""
    name_by_label = _name_labels(sort_labels(train_labels or test_labels), names)
    # The names apply to a label that only the test split has if the others index them too.
    indexed_names: dict[Label, str] = {**disambiguate_names(dict(enumerate(names or ())))}
    if any(indexed_names.get(label, name) != name for label, name in name_by_label.items()):
        indexed_names = {}
    for label in sort_labels({*test_labels} - name_by_label.keys()):
        name_by_label[label] = indexed_names.get(label, str(label))
    classes = list(dict.fromkeys(name_by_label.values()))
    index_by_name = {name: index for index, name in enumerate(classes)}
    index_by_label = {label: index_by_name[name] for label, name in name_by_label.items()}
    train, test = (
        [index_by_label[label] for label in labels] for labels in (train_labels, test_labels)
    )
    return classes, SplitIndex.from_labels(train), SplitIndex.from_labels(test, len(train))


def _name_labels(labels: list[Any], names: list[str] | None) -> dict[Label, str]:
    """Map distinct, sorted labels to their names, in class order."""
    if names is None or not labels:
        return {label: str(label) for label in labels}
    if isinstance(labels[0], str):
        if (label_set := set(labels)) <= set(names):
            return {name: name for name in names if name in label_set}
    elif len(names) == len(labels):
        return disambiguate_names(dict(zip(labels, names, strict=True)))
    elif labels[0] >= 0 and labels[-1] < len(names):
        unique_names = disambiguate_names(dict(enumerate(names)))
        return {label: unique_names[label] for label in labels}
    raise InputError(
        f"the {len(names)} names in classes do not match the {len(labels)} labels, "
        f"which range from {labels[0]!r} to {labels[-1]!r}"
    )
