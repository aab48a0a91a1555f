"""The Muon optimizer, for convolution weights."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from sca_snn.training.cuda_graph import run_concurrently

NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
EPSILON = 1e-12
MATRIX_DIMS = (-2, -1)
# cuBLAS uses tensor cores only for sizes that are multiples of this.
SIZE_ALIGNMENT = 8


def orthogonalize_matrix(
    matrix: Tensor, iterations: int = 3, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Bring the singular values of a matrix, or of each in a batch, near 1 by Newton-Schulz.

    Every iteration multiplies from the left, so they are all composed on the small Gram matrix,
    and the wide matrix itself is multiplied only twice.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalize_matrix(matrix.mT, iterations, dtype).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    multiply_add = torch.addmm if matrix.ndim == 2 else torch.baddbmm
    matrix = (matrix / (matrix.norm(dim=MATRIX_DIMS, keepdim=True) + EPSILON)).to(dtype)
    gram, product = matrix @ matrix.mT, None
    for remaining in reversed(range(iterations)):
        factor = multiply_add(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(0, *MATRIX_DIMS).add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return matrix if product is None else product @ matrix


class TrainableEntries:
    """The part of a weight that `frozen_mask` leaves to train, as a matrix of filters."""

    def __init__(self, weight: Tensor, frozen_mask: Tensor | None) -> None:
        self.rows: Tensor | None = None
        """The filters that have a trainable entry, or None for all."""
        self.mask: Tensor | None = None
        """The frozen entries of those filters, or None if there are none."""
        self.filter_count: float = len(weight)
        """The number of trainable entries, in filters."""
        if frozen_mask is not None:
            self.rows = (~frozen_mask).flatten(1).any(1).nonzero()[:, 0]
            mask = self.select(frozen_mask)
            self.mask = mask if mask.any() else None
            self.filter_count = int((~mask).sum()) / mask.shape[1]

    def select(self, tensor: Tensor) -> Tensor:
        return (tensor if self.rows is None else tensor.index_select(0, self.rows)).flatten(1)

    def write_back(self, tensor: Tensor, selected: Tensor) -> None:
        """Store a modified result of `select`, unless it is a view of `tensor`."""
        if self.rows is not None:
            tensor.index_copy_(0, self.rows, selected.view(-1, *tensor.shape[1:]))
        elif not tensor.is_contiguous():
            tensor.copy_(selected.view(tensor.shape))

    def replace_frozen(self, selected: Tensor, value: float) -> Tensor:
        return selected if self.mask is None else selected.masked_fill(self.mask, value)


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum on filter banks of fixed norm (Jordan et al., 2024).

    torch's own takes only matrices and computes in bfloat16, which many processors emulate.
    Entries under `frozen_masks` do not change, and the norm is that of the other entries.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        frozen_masks: Mapping[Tensor, Tensor],
        momentum: float = 0.8,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})
        self.entries = {
            weight: TrainableEntries(weight, frozen_masks.get(weight))
            for weight in self.param_groups[0]["params"]
        }
        self.entries = {weight: e for weight, e in self.entries.items() if e.filter_count}

    def get_momentum_buffer(self, weight: Tensor) -> Tensor:
        if not (state := self.state[weight]):
            state["momentum_buffer"] = torch.zeros_like(weight)
        return state["momentum_buffer"]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        learning_rate, momentum = self.param_groups[0]["lr"], self.defaults["momentum"]
        for weight, entries in self.entries.items():
            assert weight.grad is not None
            momentum_buffer = self.get_momentum_buffer(weight)
            filters, grad, buffer = map(entries.select, (weight, weight.grad, momentum_buffer))
            torch.add(grad, buffer, alpha=momentum, out=buffer)
            direction = entries.replace_frozen(grad.add(buffer, alpha=momentum), 0)
            update = orthogonalize_matrix(direction).mul_(learning_rate)
            norm = entries.replace_frozen(filters, 0).norm()
            rescaling = entries.filter_count**0.5 / (norm + EPSILON)
            filters.mul_(entries.replace_frozen(rescaling, 1))
            filters.sub_(entries.replace_frozen(update, 0))
            entries.write_back(momentum_buffer, buffer)
            entries.write_back(weight, filters)


class BatchedMuon(Muon):
    """Muon in few kernel launches, for a GPU. Matrix products run in `dtype`.

    Weights with the same number of filters are gathered into one batch of matrices. Padding and
    frozen entries read a zero that is appended to the flattened weights, which changes no result.
    """

    def __init__(self, *arguments: Any, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(*arguments)
        self.dtype, self._sizes = dtype, [weight.numel() for weight in self.entries]
        if not self.entries:
            return
        self._zero = next(iter(self.entries)).new_zeros(1)
        zero_index = sum(self._sizes)
        flat_indices = torch.arange(zero_index, device=self._zero.device).split(self._sizes)
        batches, counts = defaultdict(list), defaultdict(list)
        for (weight, entries), indices in zip(self.entries.items(), flat_indices, strict=True):
            indices = entries.select(indices.view(weight.shape))
            batches[len(weight)].append(entries.replace_frozen(indices, zero_index))
            counts[len(weight)].append(entries.filter_count)
        stacks = [_stack_padded(batch, zero_index) for batch in batches.values()]
        self._indices, self._shapes = parameters_to_vector(stacks), [s.shape for s in stacks]
        self._norms = [self._zero.new_tensor(c).sqrt().view(-1, 1, 1) for c in counts.values()]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if not (weights := list(self.entries)):
            return
        grads: list[Any] = [weight.grad for weight in weights]
        buffers, momentum = [*map(self.get_momentum_buffer, weights)], self.defaults["momentum"]
        torch._foreach_mul_(buffers, momentum)
        torch._foreach_add_(buffers, grads)
        _, directions = self._gather(torch._foreach_add(grads, buffers, alpha=momentum))
        flat_weights, filters = self._gather(weights)
        batches = zip(self._split(filters), self._split(directions), self._norms, strict=True)
        updates = [functools.partial(self._update_batch, *batch) for batch in batches]
        run_concurrently(updates, filters.device)
        *parts, _ = flat_weights.index_copy_(0, self._indices, filters).split([*self._sizes, 1])
        torch._foreach_copy_(weights, [*map(Tensor.view_as, parts, weights, strict=True)])

    def _gather(self, tensors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        flat = torch.cat([*map(Tensor.flatten, tensors), self._zero])
        return flat, flat.index_select(0, self._indices)

    def _split(self, gathered: Tensor) -> list[Tensor]:
        parts = gathered.split([shape.numel() for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _update_batch(self, filters: Tensor, directions: Tensor, target_norms: Tensor) -> None:
        update = orthogonalize_matrix(directions, dtype=self.dtype).float()
        filters.mul_(target_norms / (filters.norm(dim=MATRIX_DIMS, keepdim=True) + EPSILON))
        filters.sub_(update.mul_(self.param_groups[0]["lr"]))


def _stack_padded(matrices: Sequence[Tensor], fill_value: int) -> Tensor:
    sizes = map(max, zip(*(matrix.shape for matrix in matrices), strict=True))
    shape = len(matrices), *(size + -size % SIZE_ALIGNMENT for size in sizes)
    stack = matrices[0].new_full(shape, fill_value)
    for padded, matrix in zip(stack, matrices, strict=True):
        padded[: len(matrix), : matrix.shape[1]] = matrix
    return stack
