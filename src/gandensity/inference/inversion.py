"""z-reconstruction (the paper's equation 7): the latent whose image is nearest, with no prior term."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from gandensity.inference.numerics import geometric, select, take_chains
from gandensity.inference.survey import Survey
from gandensity.inference.target import Target


class Inverter(Protocol):
    @property
    def evaluations(self) -> float:
        """The cost per image."""

    @property
    def survey_size(self) -> int: ...

    def invert(self, target: Target, survey: Survey) -> Tensor:
        """The best latent found for each image, (N, d)."""


class _Descent(NamedTuple):
    """Adam's state for chains (N, C), and the best point that each has seen."""

    position: Tensor
    first_moment: Tensor
    second_moment: Tensor
    best_position: Tensor
    best_energy: Tensor

    @classmethod
    def start(cls, position: Tensor) -> "_Descent":
        zeros = torch.zeros_like(position)
        return cls(position, zeros, zeros, position, torch.full_like(position[..., 0], math.inf))

    def advance(
        self, energy: Tensor, gradient: Tensor, rate: Tensor | float, count: int, decays: tuple[float, float]
    ) -> "_Descent":
        """Adam's update number `count`, from 1. A chain that overflowed goes back to its best point."""
        improved = energy < self.best_energy
        best_position = select(improved, self.position, self.best_position)
        first = torch.lerp(self.first_moment, gradient, 1 - decays[0])
        second = torch.lerp(self.second_moment, gradient.square(), 1 - decays[1])
        scale = (second / (1 - decays[1] ** count)).sqrt() + 1e-8
        moved = torch.addcdiv(self.position, first * rate, scale, value=-1 / (1 - decays[0] ** count))
        position = select(energy.isfinite(), moved, best_position)
        return _Descent(position, first, second, best_position, torch.minimum(energy, self.best_energy))

    def leaders(self, count: int) -> "_Descent":
        index = self.best_energy.topk(count, largest=False).indices
        return _Descent(*(take_chains(field, index) for field in self))


def _cosine(progress: float) -> float:
    return 0.5 * (1 + math.cos(math.pi * progress))


@dataclass(frozen=True)
class PaperInverter:
    """Appendix A.3: Adam at 0.1 with cosine decay, from the nearest 8 of 1,000 samples."""

    steps: int = 1500
    chains: ClassVar[int] = 8
    survey_size: ClassVar[int] = 1000

    @property
    def evaluations(self) -> float:
        return self.steps * self.chains

    def invert(self, target: Target, survey: Survey) -> Tensor:
        descent = _Descent.start(survey.nearest_starts(target.images, self.chains))
        for index in range(self.steps):
            rate = 0.1 * _cosine(index / self.steps)
            descent = descent.advance(*target(descent.position), rate, index + 1, (0.9, 0.999))
        return descent.leaders(1).best_position[:, 0]


# Chains, and their share of the steps. Each stage keeps the best chains of the one before.
_STAGES = ((8, 0.08), (4, 0.14), (2, 0.23), (1, 0.55))
_RATE = 0.4
_WARM_UP = 0.03
_SHRINKAGE = 0.03
_EXACT_FROM = 0.85
_SHARPNESS = (4.0, 300.0)
# Forward passes: one on changing precision, and the caller's two at the result.
_RESERVE = 2


@dataclass(frozen=True)
class FastInverter:
    """Adam along the surveyed principal directions, where its per-coordinate steps fit the curvature."""

    budget: int
    latent_dim: int

    @property
    def evaluations(self) -> float:
        return self.budget

    @property
    def survey_size(self) -> int:
        return max(3 * self.latent_dim, 1024)

    def invert(self, target: Target, survey: Survey) -> Tensor:
        target = replace(target, basis=survey.basis)
        steps = (self.budget - _RESERVE) / sum(chains * share for chains, share in _STAGES)
        schedule = [chains for chains, share in _STAGES for _ in range(int(share * steps))]
        exact_from = int(_EXACT_FROM * len(schedule))
        descent = _Descent.start(target.from_latents(survey.spread_starts(target.images, schedule[0])))
        for index, chains in enumerate(schedule):
            progress = index / len(schedule)
            if chains < descent.position.shape[1]:
                descent = descent.leaders(chains)
            if index == exact_from:  # a record set by rounding could never be beaten
                descent = descent._replace(best_energy=target.energy(descent.best_position))
            # With no prior the best z can lie far out, so the steps grow with its length.
            length = descent.position.square().mean(-1, keepdim=True).sqrt().clamp_min(1)
            rate = _RATE * _cosine(progress) * min(1, (index + 1) / (_WARM_UP * len(schedule))) * length**0.7
            sharpness = geometric(*_SHARPNESS, progress)
            energy, gradient = target(descent.position, rough=index < exact_from, sharpness=sharpness)
            descent = descent.advance(energy, gradient, rate, index + 1, (0.9, 0.99))
            if progress < 0.5:  # an early pull to the origin keeps units from saturating
                descent = descent._replace(position=descent.position * (1 - _SHRINKAGE * (1 - 2 * progress) * rate))
        return target.to_latents(descent.best_position)[:, 0]
