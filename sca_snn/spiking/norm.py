"""The per-channel affine map from a convolution's output to a neuron's input current."""

import torch
from torch import Tensor, nn

from sca_snn.spiking.cache import TensorCache

EPSILON = 1e-5


class Norm(nn.Module):
    """Batch normalization with statistics pooled over time, or only a bias if not `enabled`."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, enabled: bool = True, initial_gain: float = 1.0) -> None:
        super().__init__()
        self.enabled = enabled
        self.momentum = 0.1
        self._cache = TensorCache[Tensor]()
        ones = torch.ones(channels, dtype=torch.float32)
        self.weight = nn.Parameter(ones * initial_gain if enabled else ones, requires_grad=enabled)
        self.bias = nn.Parameter(torch.zeros_like(ones))
        self.register_buffer("mean", torch.zeros_like(ones))
        self.register_buffer("variance", torch.full_like(ones, 1.0 if enabled else 1 - EPSILON))

    @property
    def uses_batch(self) -> bool:
        """Whether batch statistics are used, and not the running ones."""
        return self.enabled and self.training

    def update_statistics(self, mean: Tensor, variance: Tensor) -> None:
        """Update the running statistics with those of one batch."""
        self.mean.lerp_(mean.detach(), self.momentum)
        self.variance.lerp_(variance.detach(), self.momentum)

    @torch.inference_mode(False)  # A cached result may later be saved for a backward pass.
    @torch.no_grad()
    def compute_coefficients(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Return the gain, shift and mean as one (3, channels) tensor, for fused kernels."""
        return torch.stack((*compute_gain_and_shift(self.weight, self.bias, mean, variance), mean))

    def get_running_coefficients(self) -> Tensor:
        """Return the running statistics' coefficients, cached if the parameters are frozen.

        For one image, computing them takes longer than running the neurons.
        """
        weight, bias, mean, variance = sources = self.weight, self.bias, self.mean, self.variance
        if weight.requires_grad or bias.requires_grad:
            self._cache.clear()
            return self.compute_coefficients(mean, variance)
        if (coefficients := self._cache.get(sources)) is None:
            coefficients = self.compute_coefficients(mean, variance)
            self._cache.store(coefficients, sources)
        return coefficients


def compute_gain_and_shift(
    weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Fold a batch norm into `gain * x + shift`."""
    gain = weight / (variance + EPSILON).sqrt()
    return gain, bias - mean * gain
