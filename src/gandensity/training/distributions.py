"""Models of the real images' embeddings (LeGAN's equation 5)."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from gandensity.errors import require_number

# For a discriminator that is constant in every coordinate.
_LEAST_VARIANCE = 1e-12


@runtime_checkable
class Density(Protocol):
    def log_prob(self, value: Tensor, /) -> Tensor:
        """For (B, K) float64 embeddings on the CPU: (B,), or (B, K) if the coordinates are independent."""


# A fixed density, or a function that fits one to the real embeddings (N, K).
Distribution = Density | Callable[[Tensor], Density]


class DiagonalNormal(NamedTuple):
    mean: Tensor
    variance: Tensor

    @classmethod
    def fit(cls, embeddings: Tensor) -> "DiagonalNormal":
        """By maximum likelihood, so the variance divides by N."""
        variance, mean = torch.var_mean(embeddings, 0, correction=0)
        return cls(mean, variance)

    def log_prob(self, value: Tensor, /) -> Tensor:
        # A constant coordinate, such as a dead ReLU, borrows the mean variance rather than outweigh all the others.
        variance = torch.where(self.variance > 0, self.variance, self.variance.mean().clamp_min(_LEAST_VARIANCE))
        return -0.5 * ((value - self.mean).square() / variance + (2 * math.pi * variance).log())


class RunningGaussian:
    """A Gaussian fitted to all the real embeddings seen so far, with older batches weighing less.

    Pass it as `distribution`. It is steadier than a fit to one small batch, and works for batches of one.

    Args:
        decay: What a batch's weight is multiplied by when the next arrives. With 1, nothing is forgotten.
    """

    def __init__(self, decay: float = 0.9) -> None:
        self.decay = require_number("decay", decay, 0, 1)
        self._weight = 0.0
        self._normal = DiagonalNormal(torch.zeros(()), torch.zeros(()))

    def observe(self, embeddings: Tensor) -> None:
        """Takes in a batch (N, K), unless an overflow in it would spoil every later result."""
        if not embeddings.isfinite().all():
            return
        self._weight = self.decay * self._weight + len(embeddings)
        share, old, new = len(embeddings) / self._weight, self._normal, DiagonalNormal.fit(embeddings)
        shift = new.mean - old.mean
        variance = (1 - share) * (old.variance + share * shift.square()) + share * new.variance
        self._normal = DiagonalNormal(old.mean + share * shift, variance)

    def log_prob(self, value: Tensor, /) -> Tensor:
        return self._normal.log_prob(value)
