"""z-reconstruction (the paper's equation 7): the latent whose image is nearest, with no prior term."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from gandensity.inference.numerics import normal, select, take_chains
from gandensity.inference.survey import Survey
from gandensity.inference.target import Target


class Inverter(Protocol):
    @property
    def evaluations(self) -> float:
        """The cost per image."""

    @property
    def survey_size(self) -> int: ...

    def invert(self, target: Target, survey: Survey, rng: torch.Generator) -> Tensor:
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

    def invert(self, target: Target, survey: Survey, rng: torch.Generator) -> Tensor:
        descent = _Descent.start(survey.nearest_starts(target.images, self.chains))
        for index in range(self.steps):
            rate = 0.1 * _cosine(index / self.steps)
            descent = descent.advance(*target(descent.position), rate, index + 1, (0.9, 0.999))
        return descent.leaders(1).best_position[:, 0]


RATE = 0.5
DECAYS = (0.9, 0.99)
STAGES = ((8, 0.15), (4, 0.25), (2, 0.3), (1, 0.3))
POWER = 0.0
ROTATE = True
EXACT_FROM = 0.85
SHRINK = 0.0
SHARP = (4.0, 300.0)
WARM = 0.03
RES = 0
NORM = 0


@dataclass(frozen=True)
class FastInverter:
    budget: int
    latent_dim: int

    @property
    def evaluations(self) -> float:
        return self.budget

    @property
    def survey_size(self) -> int:
        return max(3 * self.latent_dim, 1024)

    def invert(self, target: Target, survey: Survey, rng: torch.Generator) -> Tensor:
        target = replace(target, basis=survey.basis) if ROTATE else target
        total = int(self.budget / sum(c * s for c, s in STAGES)) 
        counts = [c for c, s in STAGES for _ in range(int(s * total))]
        total = len(counts)
        descent = _Descent.start(target.from_latents(survey.spread_starts(target.images, counts[0])))
        cur = survey.curvatures
        shape = (1 + cur / cur.mean(-1, keepdim=True).clamp_min(1e-20)) ** -POWER
        floor = target.noise.energy(target.images[:1], target.images[:1])[0]
        exact_from = int(EXACT_FROM * total)
        for index, count in enumerate(counts):
            progress = index / total
            if count < descent.position.shape[1]:
                descent = descent.leaders(count)
            if index == exact_from:
                descent = descent._replace(best_energy=target.energy(descent.best_position))
            rate = RATE * _cosine(progress) * min(1, (index + 1) / (WARM * total))
            if RES:
                rms = ((descent.best_energy - floor) * 2 * 0.01 / target.images.shape[1]).sqrt()[..., None].float()
                rate = rate * (rms / 0.07).clamp(0, 1) ** RES
            if NORM:
                rate = rate * (descent.position.square().mean(-1, keepdim=True).sqrt()).clamp_min(1) ** NORM
            energy, gradient = target(descent.position, rough=index < exact_from, sharpness=SHARP[0] * (SHARP[1] / SHARP[0]) ** progress)
            descent = descent.advance(energy, gradient, rate * shape, index + 1, DECAYS)
            if SHRINK:
                descent = descent._replace(position=descent.position * (1 - SHRINK * rate * max(0, 1 - 2 * progress)))
        return target.to_latents(descent.leaders(1).best_position)[:, 0]
