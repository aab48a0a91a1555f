"""Interleaved timing, so that a change in system load affects all implementations equally."""

import statistics
import time

import torch
from tqdm import tqdm

from sca_snn import Split, load_task
from sca_snn.data.input_spec import InputSpec


def time_interleaved(jobs, rounds, min_seconds=0.25, warmup_calls=2):
    """For each job, the seconds per call in each round.

    snnTorch's state changes shape in its first call, so the second call compiles again.
    """
    for job in tqdm([*jobs.values()] * warmup_calls, "warming up", leave=False):
        job()
    seconds = {key: [] for key in jobs}
    for _ in tqdm(range(rounds), "rounds", leave=False):
        for key, job in jobs.items():
            started, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < min_seconds or not calls:
                job()
                calls += 1
            seconds[key].append(elapsed / calls)
    return seconds


def summarize_samples(values):
    """The median, the minimum and the maximum."""
    return [float(f"{statistic(values):.4g}") for statistic in (statistics.median, min, max)]


def create_training_step(forward, parameters, batch):
    """Forward, backward and an SGD update."""
    optimizer = torch.optim.SGD(parameters, 0.001, 0.9, fused=True)

    def step():
        torch.nn.functional.cross_entropy(forward(batch.images).float(), batch.labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def load_images(data, count, size=32):
    """Training images of many classes, with labels from 0 to 9."""
    train = load_task(data, train_per_class=count // 10 + 1, image_size=32).train
    rows = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))[:count]
    return Split(train.images[rows].expand(-1, -1, -1, 3), train.labels[rows] % 10).resized(
        InputSpec(size, size, 3)
    )
