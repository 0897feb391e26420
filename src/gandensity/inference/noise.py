"""Observation models p(x | G(z)), each normalised over all of pixel space."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from gandensity.errors import InputError, float_or_nan
from gandensity.inference.numerics import half_square, wide_dtype, wide_sum

# The standard deviation of rounding to 8 bits. No fitted scale is finer.
ROUNDING_ERROR = 1 / (255 * math.sqrt(12))


class Noise(ABC):
    """A distribution over images, centred on the generator's output."""

    name: ClassVar[str]

    def log_prob(self, images: Tensor, means: Tensor) -> Tensor:
        """log p(image | mean) in nats, shaped (N,), for two batches shaped (N, ...)."""
        return -self.energy(images.flatten(1), means.flatten(1))[0]

    def sample(self, means: Tensor, seed: int | torch.Generator | None = None) -> Tensor:
        """One noisy image for each of `means` (N, ...), never clamped."""
        rng = torch.Generator(means.device).manual_seed(seed) if isinstance(seed, int) else seed
        return self._draw(means.flatten(1), rng).view(means.shape)

    @abstractmethod
    def energy(self, images: Tensor, means: Tensor, sharpness: float = math.inf) -> tuple[Tensor, Tensor]:
        """-log p(image | mean) over the last axis, and its gradient in the means.

        A finite `sharpness` permits a smoothed gradient, where the exact one is no use to a search.
        """

    @abstractmethod
    def pixel_scale(self, means: Tensor) -> Tensor | float:
        """The standard deviation of a Gaussian that stands in for this noise when curvature is estimated."""

    @property
    def tolerated_error(self) -> float:
        """The root-mean-square pixel error that does not mislead a search."""
        return 0.0

    @abstractmethod
    def _draw(self, means: Tensor, rng: torch.Generator | None) -> Tensor: ...


class DistanceNoise(Noise):
    """p(x | G(z)) ∝ exp(-γ d(x, G(z))), the paper's equation 2."""

    distance_name: ClassVar[str]

    def __post_init__(self) -> None:
        ((field, value),) = vars(self).items()
        scale = float_or_nan(value)
        if not 1e-9 <= scale <= 1e9:
            raise InputError(
                f"{field} must be a positive number between 1e-9 and 1e9, for pixels that run from 0 to 1; "
                f"got {value!r}. gd.fit_noise (--train) fits it."
            )
        object.__setattr__(self, field, scale)

    @staticmethod
    @abstractmethod
    def distance(residuals: Tensor) -> Tensor:
        """The norm of (..., D) residuals."""

    @classmethod
    @abstractmethod
    def fit(cls, residuals: Tensor) -> Self:
        """The maximum-likelihood scale for (N, D) residuals."""


@dataclass(frozen=True)
class Gaussian(DistanceNoise):
    """N(G(z), σ²I). The paper's γ is 1/σ², with d = ½‖r‖²."""

    sigma: float
    name: ClassVar[str] = "gaussian"
    distance_name: ClassVar[str] = "l2"

    def energy(self, images: Tensor, means: Tensor, sharpness: float = math.inf) -> tuple[Tensor, Tensor]:
        residuals, precision = means - images, self.sigma**-2
        log_normaliser = residuals.shape[-1] * math.log(self.sigma * math.sqrt(2 * math.pi))
        return precision * half_square(residuals) + log_normaliser, precision * residuals

    def pixel_scale(self, means: Tensor) -> float:
        return self.sigma

    @property
    def tolerated_error(self) -> float:
        return 0.05 * self.sigma

    def _draw(self, means: Tensor, rng: torch.Generator | None) -> Tensor:
        return means + self.sigma * torch.empty_like(means).normal_(generator=rng)

    @staticmethod
    def distance(residuals: Tensor) -> Tensor:
        return wide_sum(residuals.square()).sqrt()

    @classmethod
    def fit(cls, residuals: Tensor) -> Self:
        return cls(max(math.sqrt(cls.distance(residuals).square().mean() / residuals.shape[-1]), ROUNDING_ERROR))


@dataclass(frozen=True)
class Laplace(DistanceNoise):
    """(γ/2)^D exp(-γ‖r‖₁)."""

    gamma: float
    name: ClassVar[str] = "laplace"
    distance_name: ClassVar[str] = "l1"

    def energy(self, images: Tensor, means: Tensor, sharpness: float = math.inf) -> tuple[Tensor, Tensor]:
        residuals = means - images
        log_normaliser = residuals.shape[-1] * math.log(2 / self.gamma)
        return self.gamma * self.distance(residuals) + log_normaliser, self.gamma * residuals.sign()

    def pixel_scale(self, means: Tensor) -> float:
        return 1 / self.gamma  # matches the Fisher information

    @property
    def tolerated_error(self) -> float:
        return 0.05 / self.gamma

    def _draw(self, means: Tensor, rng: torch.Generator | None) -> Tensor:
        first, second = means.new_empty(2, *means.shape).exponential_(self.gamma, generator=rng)
        return means + (first - second)

    @staticmethod
    def distance(residuals: Tensor) -> Tensor:
        return wide_sum(residuals.abs())

    @classmethod
    def fit(cls, residuals: Tensor) -> Self:
        mean_error = cls.distance(residuals).mean().item() / residuals.shape[-1]
        return cls(1 / max(mean_error, 0.25 / 255))  # the mean absolute error of rounding


@dataclass(frozen=True)
class MaxNorm(DistanceNoise):
    """γ^D / (2^D D!) exp(-γ‖r‖∞)."""

    gamma: float
    name: ClassVar[str] = "maxnorm"
    distance_name: ClassVar[str] = "linf"

    def energy(self, images: Tensor, means: Tensor, sharpness: float = math.inf) -> tuple[Tensor, Tensor]:
        residuals = means - images
        size, magnitudes = residuals.shape[-1], residuals.abs()
        largest = magnitudes.amax(-1, keepdim=True)
        if math.isinf(sharpness):
            shares = (magnitudes == largest).to(residuals.dtype)
        else:  # the direction of a p-norm's gradient; the floor avoids slow subnormal numbers
            shares = (sharpness * (magnitudes / largest.clamp_min(1e-30)).log()).clamp_min(-30).exp()
        gradient = residuals.sign() * shares * (self.gamma / shares.sum(-1, keepdim=True))
        log_normaliser = size * math.log(2 / self.gamma) + math.lgamma(size + 1)
        return self.gamma * largest.squeeze(-1).to(wide_dtype(largest.device)) + log_normaliser, gradient

    def pixel_scale(self, means: Tensor) -> float:
        return means.shape[-1] / (self.gamma * math.sqrt(3))  # a pixel is about uniform on ±D/γ

    def _draw(self, means: Tensor, rng: torch.Generator | None) -> Tensor:
        # A sum of D + 1 exponentials is the Gamma(D + 1, γ) radius.
        radii = means.new_empty(len(means), means.shape[1] + 1).exponential_(self.gamma, generator=rng)
        return means + radii.sum(1, keepdim=True) * torch.empty_like(means).uniform_(-1, 1, generator=rng)

    @staticmethod
    def distance(residuals: Tensor) -> Tensor:
        return residuals.abs().amax(-1).to(wide_dtype(residuals.device))

    @classmethod
    def fit(cls, residuals: Tensor) -> Self:
        return cls(residuals.shape[-1] / max(cls.distance(residuals).mean().item(), 0.5 / 255))


@dataclass(frozen=True)
class Bernoulli(Noise):
    """Each pixel is 1 with probability G(z), kept within 1e-6 of the ends. For VAE decoders and binary images."""

    name: ClassVar[str] = "bernoulli"

    def energy(self, images: Tensor, means: Tensor, sharpness: float = math.inf) -> tuple[Tensor, Tensor]:
        ones = self._probabilities(means)
        signed = ones + (images - 1)  # p where the pixel is 1, and -(1 - p) where it is 0
        return -wide_sum(signed.abs().log()), -1 / signed

    def pixel_scale(self, means: Tensor) -> Tensor:
        ones = self._probabilities(means)
        return (ones * (1 - ones)).sqrt()

    def _draw(self, means: Tensor, rng: torch.Generator | None) -> Tensor:
        return torch.bernoulli(self._probabilities(means), generator=rng)

    @staticmethod
    def _probabilities(means: Tensor) -> Tensor:
        return means.clamp(1e-6, 1 - 1e-6)


DISTANCE_NOISES: tuple[type[DistanceNoise], ...] = (Gaussian, Laplace, MaxNorm)
