"""Selecting a task's exit rule on validation images, and counting the spikes under it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sca_snn.data.input_spec import InputSpec
from sca_snn.data.task import Split, Task, rank_within_class
from sca_snn.methods.predictor import Predictor
from sca_snn.methods.validation import check_tasks, convert_validation_split
from sca_snn.models.early_exit import (
    compute_step_logits,
    run_until_exit,
    select_exit_rule,
    select_stepwise_batch_size,
)
from sca_snn.models.spike_counter import count_activity
from sca_snn.records import EarlyExitRecord, TaskRecord
from sca_snn.training.distributed import DistributedContext
from sca_snn.training.seeding import create_rng

HELD_OUT_FRACTION, MAX_HELD_OUT_FRACTION = 0.05, 0.2
MIN_IMAGE_COUNT, MAX_IMAGE_COUNT = 100, 1000


def hold_out_validation(train: Split, rng: np.random.Generator) -> tuple[Split, Split]:
    """Return the training images that remain, and the same fraction of each class held out."""
    count = np.clip(HELD_OUT_FRACTION * len(train), MIN_IMAGE_COUNT, MAX_IMAGE_COUNT)
    labels, fraction = train.labels.numpy(), min(count / len(train), MAX_HELD_OUT_FRACTION)
    is_held_out = rank_within_class(labels, rng) < (fraction * np.bincount(labels)).round()[labels]
    return train.select(~is_held_out), train.select(is_held_out)


def split_exit_validation(
    learner: Predictor, task: Task, input_spec: InputSpec | None, validation: Split | None
) -> tuple[Task, Split | None]:
    """Return the task to train on, and the images that select its exit rule, if any."""
    if not learner.settings.early_exit:
        return task, None
    check_tasks(learner.settings, [*learner.tasks, task])
    input_spec = input_spec or task.input_spec
    if split := convert_validation_split(validation, task, input_spec):
        return task, split
    rng = create_rng(learner.settings.seed, len(learner.tasks) + 1, "early exit split")
    train, held_out = hold_out_validation(task.train, rng)
    return replace(task, train=train), convert_validation_split(held_out, task, input_spec)


def add_exit_rule(
    learner: Predictor, images: Tensor, distributed: DistributedContext
) -> TaskRecord:
    """The task is already added, because a method may predict otherwise than it trains."""
    rng = create_rng(learner.settings.seed, len(learner.tasks), "early exit images")
    early_exit = distributed.run_on_main_process(lambda: calibrate_early_exit(learner, images, rng))
    return learner.tasks[-1].model_copy(update={"early_exit": early_exit})


def calibrate_early_exit(
    learner: Predictor, images: Tensor, rng: np.random.Generator
) -> EarlyExitRecord:
    """`images` belong to the learner's last task, and were not trained on."""
    settings, time_steps = learner.settings, learner.settings.time_steps
    task_index = None if settings.scenario == "class" else len(learner.tasks) - 1
    batch_size = select_stepwise_batch_size(learner.device, not settings.is_convolutional)
    images = images[rng.permutation(len(images))[:MAX_IMAGE_COUNT]]

    def forward(batch: Tensor) -> Tensor:
        return learner.forward(batch, task_index)

    step_logits = [compute_step_logits(forward, b, time_steps) for b in images.split(batch_size)]
    rule = select_exit_rule(torch.cat(step_logits).cpu(), settings.early_exit_tolerance)
    steps: list[int] = []

    def run() -> None:
        steps.extend(run_until_exit(forward, images, time_steps, rule, batch_size).steps.tolist())

    sources = {(a.column - 1, a.layer) for a in learner.tasks[-1].activity if a.is_head_source}
    activity = count_activity(learner.get_layers(task_index), sources, run, len(images))
    return EarlyExitRecord(rule=rule, mean_steps=sum(steps) / len(steps), activity=activity)
