"""Annealed importance sampling: the one loop behind both methods and both directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gandensity.inference.kernel import Kernel, Move, Potential, State


class StepRule(Protocol):
    """Chooses step sizes. The weights are unbiased only if `observe` changes nothing."""

    def size(self, beta: float) -> Tensor: ...

    def observe(self, move: Move) -> None: ...


@dataclass(frozen=True)
class FrozenSteps:
    """Step sizes fixed before the run."""

    size: Callable[[float], Tensor]

    def observe(self, move: Move) -> None:
        pass


class Annealed(NamedTuple):
    log_weights: Tensor
    state: State


def anneal(
    potential: Potential, state: State, betas: Sequence[float], kernel: Kernel, steps: StepRule, rng: torch.Generator
) -> Annealed:
    """Carries chains from `betas[0]` to `betas[-1]` (the paper's equation 3).

    If the chains start as exact draws, each weight's mean is Z(last) / Z(first), where
    Z(β) = ∫ N(u; 0, I) exp(-β Φ(u)) du. There is one transition at each temperature but the first and last.
    """
    log_weights = torch.zeros_like(state.potential)
    for index in range(1, len(betas)):
        if betas[index] != betas[index - 1]:
            log_weights = torch.add(log_weights, state.potential, alpha=betas[index - 1] - betas[index])
        if index < len(betas) - 1:
            state, move = kernel(potential, state, betas[index], steps.size(betas[index]), rng)
            steps.observe(move)
    return Annealed(log_weights, state)
