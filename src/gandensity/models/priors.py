"""Latent priors. Samplers work on standard normal coordinates, which a prior maps into its own Z."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gandensity.errors import InputError
from gandensity.ranges import parse_range


@dataclass(frozen=True)
class Normal:
    """z ~ N(0, I)."""

    def from_normal(self, coordinates: Tensor) -> Tensor:
        return coordinates

    def __str__(self) -> str:
        return "normal"


@dataclass(frozen=True)
class Uniform:
    """Each latent is uniform on [low, high]."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        parse_range("A uniform prior's (low, high)", (self.low, self.high))

    def from_normal(self, coordinates: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * torch.special.ndtr(coordinates)

    def __str__(self) -> str:
        return f"uniform on [{self.low:g}, {self.high:g}]"


Prior = Normal | Uniform


def parse_prior(prior: object) -> Prior:
    if isinstance(prior, Prior):
        return prior
    if prior not in ("normal", "uniform"):
        raise InputError(f"prior must be 'normal', 'uniform' (on [-1, 1]) or gd.Uniform(low, high), not {prior!r}.")
    return Normal() if prior == "normal" else Uniform()
