"""Loss functions, and the sum of a strategy's named losses."""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from sca_snn.training.batch import Batch

# Its softmax probability is 0. Minus infinity would turn products with 0 into NaN.
MASKED_LOGIT = -1e4
DISTILLATION_TEMPERATURE = 2.0

Losses = dict[str, Tensor]
"""Each is a mean over `batch.replay` if its name starts with `replay`, and else over the batch."""


def weight_losses(losses: Mapping[str, Tensor], batch: Batch) -> Losses:
    """On a shard, weight each loss so that the sum over shards is the full batch's."""
    terms = {}
    for name, loss in losses.items():
        weight = (batch.replay if batch.replay and name.startswith("replay") else batch).weight
        terms[name] = loss if weight is None else loss * weight
    return terms


def sum_losses(losses: Mapping[str, Tensor], batch: Batch) -> Tensor:
    return functools.reduce(torch.add, weight_losses(losses, batch).values())


def compute_masked_cross_entropy(
    logits: Tensor, labels: Tensor, mask: Tensor, label_smoothing: float
) -> Tensor:
    """Return the cross-entropy among the outputs that are True in each row of `mask`."""
    negative_log_probabilities = -logits.masked_fill(~mask, MASKED_LOGIT).log_softmax(1)
    loss = -functional.nll_loss(negative_log_probabilities, labels)
    uniform_loss = ((negative_log_probabilities * mask).sum(1) / mask.sum(1)).mean()
    return loss.lerp(uniform_loss, label_smoothing)


def compute_distillation_loss(logits: Tensor, teacher_logits: Tensor, reduction: str) -> Tensor:
    """Return KL(teacher || student) at `DISTILLATION_TEMPERATURE`."""
    student, teacher = (
        (scores / DISTILLATION_TEMPERATURE).log_softmax(1) for scores in (logits, teacher_logits)
    )
    return functional.kl_div(student, teacher, reduction=reduction, log_target=True)
