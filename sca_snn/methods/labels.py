"""Matching labels to a head's outputs by class name."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from sca_snn.data.class_names import describe_unknown_class
from sca_snn.errors import InputError
from sca_snn.settings import format_setting_name


def match_class_names(
    labels: Tensor,
    label_names: Sequence[str],
    output_names: Sequence[str],
    preferred_outputs: Sequence[int],
) -> Tensor:
    """Convert indices into `label_names` to indices into `output_names`.

    Only the classes that occur in `labels` must be known. A name that several outputs have must
    be among `preferred_outputs`.
    """
    outputs_by_name = defaultdict[str, list[int]](list)
    for output, name in enumerate(output_names):
        outputs_by_name[name].append(output)
    outputs_by_name |= {output_names[output]: [output] for output in preferred_outputs}
    mapping = torch.zeros(len(label_names), dtype=torch.long)
    for label in labels.unique().tolist():
        match outputs_by_name[name := label_names[label]]:
            case []:
                raise InputError(describe_unknown_class(name, output_names))
            case [output]:
                mapping[label] = output
            case outputs:
                raise InputError(
                    f"{len(outputs)} tasks have a class named {name!r}, so "
                    f"{format_setting_name('task')} must name the one that these labels belong to"
                )
    return mapping[labels.cpu()]


def compute_accuracy(predictions: Tensor, labels: Tensor) -> float:
    return int((predictions == labels).sum()) / len(labels)
