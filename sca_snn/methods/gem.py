"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017): no step may raise an old task's loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import OneNetwork
from sca_snn.models.per_sample_gradients import compute_gradient_factors
from sca_snn.settings import GEMSettings
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix
from sca_snn.training.batch import Batch
from sca_snn.training.optimizer import get_trainable_parameters
from sca_snn.training.replay.episodic_buffer import EpisodicBuffer

# Columns converted to float64 at a time, so that the copy stays in the cache.
CHUNK_SIZE = 8192
# Above the rounding error, which a large combination of opposite gradients could amplify.
MIN_EIGENVALUE = 1e-11


def project_gradient(
    gradient: Tensor, constraints: Tensor, margin: float = 0.0, ridge: float = 0.0
) -> Tensor:
    """Return the nearest vector to `gradient` with no negative dot product with any constraint.

    It is `gradient + v @ constraints`, for the v of at least `margin` that makes it shortest.
    """
    if not (constraints @ gradient < 0).any():
        return gradient
    chunks = zip(constraints.split(CHUNK_SIZE, 1), gradient[None].split(CHUNK_SIZE, 1), strict=True)
    gram = (
        torch.stack([(rows := torch.cat(chunk).double()) @ rows.T for chunk in chunks]).sum(0).cpu()
    )
    if not gram.isfinite().all():
        return gradient + torch.nan  # The trainer reports it.
    gram.diagonal()[:-1] += ridge
    weights = torch.from_numpy(_solve_dual(gram.numpy(), margin))
    return torch.addmv(gradient, constraints.T, weights.to(gradient))


def _solve_dual(gram: np.ndarray, margin: float) -> np.ndarray:
    """Return v, given the Gram matrix of the constraints followed by the gradient.

    This is non-negative least squares on any vectors with the same Gram matrix. Nothing is
    inverted, so parallel and zero gradients are handled.
    """
    from scipy.optimize import nnls  # It is slow to import.

    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    root = np.sqrt(values.clip(min=MIN_EIGENVALUE))[:, None] * vectors.T
    basis, target = root[:, :-1], -root @ (norms * [*[margin] * (len(gram) - 1), 1])
    return margin + nnls(basis, target, maxiter=100 * len(gram))[0] / norms[:-1]


class GEMStrategy(NetworkLesson):
    """Its constraints are computed in `adjust`, outside the captured step, on every process."""

    settings: GEMSettings
    recordable = True

    def prepare(self) -> None:
        settings, stored = self.settings, extract_prefix("memory", self.kept)
        self.buffer = EpisodicBuffer(settings.memory, settings.task_memory, False, stored)
        self.old_tasks: list[Split] = []
        """The stored images of each old task."""
        if not stored:
            return
        split, task_numbers = self.buffer.split(), self.buffer.task_numbers
        self.old_tasks = [split.select(task_numbers == n) for n in task_numbers.unique()]
        self._weights = get_trainable_parameters(self.network)
        self._sizes = [weight.numel() for weight in self._weights.values()]
        shape = len(self.old_tasks), sum(self._sizes)
        self._constraints = torch.empty(shape, device=self.task.device)
        self._counts = [len(old_task) for old_task in self.old_tasks]
        # Scaling once saves much of a dense network's step.
        is_scaled = self.has_factorized_gradients
        images = self.network.encode(split.images).values[0] if is_scaled else split.images
        self._stored = Split(images, split.labels)

    def batch(self, step: int, update: int) -> Split:
        self._update_index = step * self.settings.updates + update
        return super().batch(step, update)

    def adjust(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.old_tasks:
            return gradients
        if self.has_factorized_gradients:
            self._compute_constraints_jointly(*self._sample_stored())
        else:
            self._compute_constraints_by_task(*self._sample_stored())
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        flat = project_gradient(flat, self._constraints, self.settings.margin, self.settings.ridge)
        return [*map(Tensor.view_as, flat.split(self._sizes), gradients, strict=True)]

    def _sample_stored(self) -> tuple[Split, list[int]]:
        """Return up to `replay_batch` images of each old task, and how many each contributes."""
        size = self.settings.replay_batch
        if size == "all" or size >= max(self._counts):
            return self._stored, self._counts
        rng = self.task.rng("replay", self._update_index)
        rows_by_task = np.split(np.arange(len(self._stored)), np.cumsum(self._counts)[:-1])
        samples = [rng.permutation(rows)[:size] for rows in rows_by_task]
        return self._stored.select(np.concatenate(samples)), [*map(len, samples)]

    def _compute_constraints_by_task(self, stored: Split, counts: list[int]) -> None:
        batches = map(Batch, stored.images.split(counts), stored.labels.split(counts), strict=True)
        for row, batch in zip(self._constraints, batches, strict=True):
            gradients = torch.autograd.grad(self.loss(batch), list(self._weights.values()))
            torch.cat([gradient.flatten() for gradient in gradients], out=row)

    def _compute_constraints_jointly(self, stored: Split, counts: list[int]) -> None:
        factors = compute_gradient_factors(
            self.network, stored.images, lambda logits: self.cross_entropy(logits, stored.labels)
        )
        for name, block in zip(self._weights, self._constraints.split(self._sizes, 1), strict=True):
            lefts, rights = (factor.split(counts) for factor in factors[name])
            for row, left, right in zip(block, lefts, rights, strict=True):
                # The loss is a mean over all tasks' images, and each row needs its own task's.
                scale = len(stored) / len(left)
                row.view(left.shape[1], -1).addmm_(left.T, right, beta=0, alpha=scale)

    def get_calibration_splits(self) -> Sequence[Split]:
        return [*self.old_tasks, self.batches.train]

    def keep(self) -> StateDict:
        buffer = self.buffer.add_task(self.batches, self.extract_features)
        return add_prefix("memory", buffer.state_dict())


class GEM(OneNetwork, method="gem"):
    """Stores each task's last images, and projects gradients so that their loss cannot rise."""

    lesson = GEMStrategy
