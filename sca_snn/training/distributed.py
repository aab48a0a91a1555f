"""The processes that train one run together: this one alone, or those that torchrun started."""

import atexit
import datetime
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed
from torch import Tensor

from sca_snn.errors import InputError
from sca_snn.training.batch import Batch

# The other processes wait while rank 0 measures, scores and saves.
COLLECTIVE_TIMEOUT = datetime.timedelta(hours=12)


@dataclass(frozen=True)
class DistributedContext:
    """Each process trains on a shard of every batch. Rank 0 makes all other decisions."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> Self:
        if not torch.distributed.is_available() or not torch.distributed.is_torchelastic_launched():
            return cls()
        if not torch.distributed.is_initialized():
            if device.type == "cuda":
                _select_local_gpu()
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            torch.distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
            atexit.register(torch.distributed.destroy_process_group)
        return cls(torch.distributed.get_rank(), torch.distributed.get_world_size())

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def run_on_main_process[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and broadcast its result or its exception."""
        if self.size == 1:
            return function()
        message: list[Any] = [None, None]
        if self.is_main_process:
            try:
                message[0] = function()
            except (Exception, KeyboardInterrupt) as error:
                message[1] = error
        torch.distributed.broadcast_object_list(message, 0)
        result, failure = message
        if failure is not None:
            raise failure
        return result

    def gather[T](self, value: T) -> list[T]:
        """Return the value of every process, by rank."""
        values = [value] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(values, value)
        return values

    def shard_batch(self, batch: Batch) -> Batch:
        """Return this process's rows of the batch, and of its replay samples.

        A process with no rows gets one at weight 0, so that all compute the same gradients.
        """
        if self.size == 1:
            return batch
        rows = slice(min(self.rank, len(batch) - 1), None, self.size)
        weight = len(range(self.rank, len(batch), self.size)) / len(batch)
        return Batch(
            batch.images[rows],
            batch.labels[rows],
            {name: tensor[rows] for name, tensor in batch.extras.items()},
            self.shard_batch(batch.replay) if batch.replay else None,
            batch.labels.new_full((), weight, dtype=torch.float32),
        )

    def all_reduce_sum(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Sum each tensor over all processes, in one collective operation."""
        if self.size == 1:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        torch.distributed.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]


def _select_local_gpu() -> None:
    process_count, gpu_count = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if process_count > gpu_count:
        raise InputError(
            f"torchrun started {process_count} processes on this machine, but each needs its own "
            f"GPU and the number of visible GPUs is {gpu_count}. Pass --nproc-per-node "
            f"{gpu_count} to torchrun, or train with --device cpu"
        )
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
