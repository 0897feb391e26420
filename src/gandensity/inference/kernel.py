"""The Hamiltonian transition that every annealing run uses.

It leaves p(u) ∝ N(u; 0, I) exp(-β Φ(u)) invariant. For the paper's protocol u is z and Φ is -log p(x | z).
The default method changes coordinates, so that N(0, I) is its fitted Gaussian and Φ is what that leaves over.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gandensity.inference.numerics import half_square, normal, select, uniform

Potential = Callable[[Tensor], tuple[Tensor, Tensor]]

_SLICE_DRIFT = 0.03


class State(NamedTuple):
    """Chains (N, C). Φ and its gradient are kept apart from the base, since β changes between steps."""

    position: Tensor
    momentum: Tensor
    potential: Tensor
    gradient: Tensor
    threshold: Tensor  # uniform on [-1, 1]; its magnitude is the Metropolis test's random number


class Move(NamedTuple):
    accepted: Tensor
    probability: Tensor


def start_chains(potential: Potential, position: Tensor, rng: torch.Generator) -> State:
    threshold = 2 * uniform(rng, *position.shape[:-1]) - 1
    return State(position, normal(rng, *position.shape), *potential(position), threshold)


@dataclass(frozen=True)
class Kernel:
    """Metropolis-tested Hamiltonian Monte Carlo with unit mass.

    Attributes:
        leapfrog_steps: Generator evaluations per transition. One, at infinite friction, is MALA.
        friction: The rate at which momentum is renewed. If finite, momentum persists between transitions,
            and the test's random number drifts rather than being redrawn, so that the rejections, which
            reverse the momentum, come in clusters (Neal's non-reversible acceptance).
        exact_base: Follow the base Gaussian's flow exactly, as a rotation, so that only Φ limits the step.
    """

    leapfrog_steps: int = 1
    friction: float = math.inf
    exact_base: bool = False

    def __call__(
        self, potential: Potential, state: State, beta: float, step: Tensor, rng: torch.Generator
    ) -> tuple[State, Move]:
        """One transition. `step` is (N, C, 1), or (N, C, d) to act as a diagonal mass."""
        momentum = normal(rng, *state.position.shape)
        if math.isinf(self.friction):
            threshold = uniform(rng, *state.threshold.shape)
        else:
            kept = torch.exp(-self.friction * step.amax(-1, keepdim=True))
            momentum = kept * state.momentum + (1 - kept.square()).sqrt() * momentum
            threshold = (state.threshold + 1 + _SLICE_DRIFT) % 2 - 1
        start = state._replace(momentum=momentum, threshold=threshold)
        end = self.integrate(potential, start, beta, step)
        log_ratio = (hamiltonian(start, beta) - hamiltonian(end, beta)).nan_to_num(-math.inf)
        ratio = log_ratio.exp()
        accepted = threshold.abs() < ratio
        end = end._replace(threshold=threshold / ratio)  # keeps the slice's height unchanged
        rejected = start._replace(momentum=-momentum)
        state = State(*(select(accepted, new, old) for new, old in zip(end, rejected, strict=True)))
        return state, Move(accepted, ratio.clamp_max(1))

    def integrate(self, potential: Potential, state: State, beta: float, step: Tensor) -> State:
        """Leapfrog steps: reversible and volume-preserving whatever the gradient's errors."""
        position, momentum, value, gradient, threshold = state
        half_step = step / 2

        def kick() -> Tensor:
            if self.exact_base:
                return torch.addcmul(momentum, half_step, gradient, value=-beta)
            return torch.addcmul(momentum, half_step, torch.add(position, gradient, alpha=beta), value=-1)

        for _ in range(self.leapfrog_steps):
            momentum = kick()
            if self.exact_base:
                cos, sin = step.cos(), step.sin()
                position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            else:
                position = torch.addcmul(position, step, momentum)
            value, gradient = potential(position)
            momentum = kick()
        return State(position, momentum, value, gradient, threshold)


def hamiltonian(state: State, beta: float) -> Tensor:
    return half_square(state.position) + half_square(state.momentum) + beta * state.potential
