"""Sources that map split names to datasets, as a Hugging Face `DatasetDict` does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sca_snn.data.source import ReadOptions, Source
from sca_snn.data.sources.dataset_classes import UNLABELED, parse_item_label
from sca_snn.data.sources.dataset_items import translate_item_errors, use_fixed_seed
from sca_snn.data.sources.dataset_protocols import is_dataset
from sca_snn.data.sources.datasets import read_datasets
from sca_snn.data.sources.item_fields import split_item
from sca_snn.errors import InputError

TEST_SPLITS = "test", "validation", "valid", "val"
"""In order of precedence."""


def is_split_mapping(source: Any) -> bool:
    if not isinstance(source, Mapping) or any(str(key).startswith("x_") for key in source):
        return False
    return bool(source) and all(map(is_dataset, source.values()))


def read_named_splits(splits: Mapping[str, Any], options: ReadOptions) -> Source:
    names = ", ".join(map(str, splits))
    if "train" not in splits:
        raise InputError(f"there is no split named 'train', got {names}; pass one of the datasets")
    unlabeled = [name for name in splits if name != "train" and _is_unlabeled(splits[name], name)]
    others = [name for name in splits if name not in ("train", *unlabeled)]
    test_name = next((name for name in TEST_SPLITS if name in others), None)
    if others and not test_name:
        raise InputError(
            f"cannot tell which of {names} is the test split; pass a (train, test) pair"
        )
    source = read_datasets(splits["train"], splits[test_name] if test_name else None, options)
    skipped = [f"skipped the split {name}: it has no labels" for name in unlabeled]
    skipped += [f"skipped the split {name}: not used" for name in others if name != test_name]
    return replace(source, test_origin=f"the split {test_name}", skipped=skipped)


def _is_unlabeled(dataset: Any, split: str) -> bool:
    """A Hugging Face dataset withholds a split's labels by setting them to -1 or None."""
    if not hasattr(dataset, "features"):
        return False
    with use_fixed_seed(0), translate_item_errors(split, 0):
        for item in dataset:
            label = split_item(item)[1]
            return label is None or parse_item_label(label) == UNLABELED
    return False
