"""Reading a split's images again, if they come from a dataset with random transforms."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from sca_snn.data.global_rng import seed_global_generators

DrawFunction = Callable[[], np.ndarray | None]
"""Returns one uint8 image (H, W, C), or None to use the stored one."""
BatchFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Redraws:
    """A function for each of `images` that draws it again. Only training batches call them."""

    images: Tensor
    functions: np.ndarray
    """Of dtype object, (N,): a DrawFunction, or None for an image that is constant."""

    @classmethod
    def from_rows(
        cls, images: Tensor, draw_row: Callable[[int], np.ndarray | None], rows: np.ndarray
    ) -> Self:
        functions = (functools.partial(draw_row, row) for row in rows.tolist())
        return cls(images, np.fromiter(functions, object))

    @classmethod
    def concatenate(cls, images: Tensor, parts: Sequence[Redraws | int]) -> Self:
        """An integer stands for that many constant images."""
        arrays = [np.full(p, None) if isinstance(p, int) else p.functions for p in parts]
        return cls(images, np.concatenate(arrays))

    def map_images(self, images: Tensor, function: BatchFunction) -> Redraws:
        """Return the redraws of `images`, which are `function` of the present ones."""
        composed = (draw and functools.partial(_apply, function, draw) for draw in self.functions)
        return Redraws(images, np.fromiter(composed, object))

    def draw_batch(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        batch = self.images.numpy()[rows]
        with seed_global_generators(rng):
            for output, draw in zip(batch, self.functions[rows], strict=True):
                if draw and (image := draw()) is not None:
                    # Stored images with equal color channels have been collapsed to gray.
                    is_collapsed = image.shape[-1] > output.shape[-1]
                    output[:] = image.mean(-1, keepdims=True).round() if is_collapsed else image
        return batch


def _apply(function: BatchFunction, draw: DrawFunction) -> np.ndarray | None:
    image = draw()
    return None if image is None else function(image[None])[0]
