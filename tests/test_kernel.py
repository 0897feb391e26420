"""The transition and the annealing loop, on Φ(u) = ½ Σ aᵢ (uᵢ - 1)², for which everything is Gaussian."""

import math

import pytest
import torch
from support import standard_errors_from

from gandensity.inference.annealing import FrozenSteps, anneal
from gandensity.inference.kernel import Kernel, hamiltonian, start_chains
from gandensity.inference.numerics import normal

STIFFNESS = torch.tensor([0.5, 8.0])
KERNELS = [Kernel(1), Kernel(5), Kernel(1, friction=0.5, exact_base=True)]
CHAINS = 20_000


def potential(position):
    return 0.5 * (STIFFNESS * (position - 1).square()).sum(-1).double(), STIFFNESS * (position - 1)


def exact_draws(rng, count=CHAINS):
    return STIFFNESS / (1 + STIFFNESS) + normal(rng, 1, count, 2) * (1 + STIFFNESS).rsqrt()


def log_normaliser():
    return (-0.5 * (1 + STIFFNESS).log() - 0.5 * STIFFNESS / (1 + STIFFNESS)).sum().item()


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_integrator_is_reversible(kernel, rng):
    start, step = start_chains(potential, exact_draws(rng, 10), rng), torch.full((1, 10, 1), 0.2)
    end = kernel.integrate(potential, start, 0.7, step)
    back = kernel.integrate(potential, end._replace(momentum=-end.momentum), 0.7, step)
    assert (end.position - start.position).abs().mean() > 0.05
    torch.testing.assert_close(back.position, start.position)


@pytest.mark.parametrize("exact_base", [False, True])
def test_integrator_is_second_order(exact_base, rng):
    start = start_chains(potential, exact_draws(rng, 500), rng)

    def error(steps):
        end = Kernel(steps, exact_base=exact_base).integrate(potential, start, 1.0, torch.full((1, 1, 1), 0.5 / steps))
        return (hamiltonian(end, 1.0) - hamiltonian(start, 1.0)).abs().mean().item()

    assert error(5) / error(10) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_target_is_invariant_even_with_many_rejections(kernel, rng):
    state, step = start_chains(potential, exact_draws(rng), rng), torch.full((1, CHAINS, 1), 0.62)
    for _ in range(30):
        state, move = kernel(potential, state, 1.0, step, rng)
    assert 0.2 < move.accepted.float().mean() < 0.8
    white = (state.position[0] - STIFFNESS / (1 + STIFFNESS)) * (1 + STIFFNESS).sqrt()
    for coordinate in white.T:
        assert standard_errors_from(coordinate, 0) < 4
        assert standard_errors_from(coordinate.square(), 1) < 4


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_weights_are_unbiased_in_both_directions(kernel, rng):
    betas, steps = [(index / 30) ** 2 for index in range(31)], FrozenSteps(lambda _: torch.full((1, 1, 1), 0.4))
    forward = anneal(potential, start_chains(potential, normal(rng, 1, CHAINS, 2), rng), betas, kernel, steps, rng)
    reverse = anneal(potential, start_chains(potential, exact_draws(rng), rng), betas[::-1], kernel, steps, rng)
    assert standard_errors_from((forward.log_weights[0] - log_normaliser()).exp(), 1) < 4
    assert standard_errors_from((reverse.log_weights[0] + log_normaliser()).exp(), 1) < 4
    assert forward.log_weights.mean() < log_normaliser() < -reverse.log_weights.mean()


def test_moves_into_overflow_are_rejected(rng):
    def walled(position):
        value, gradient = potential(position)
        return value.where(position[..., 0] < 0.5, math.inf), gradient

    state = start_chains(walled, torch.zeros(1, 200, 2), rng)
    for _ in range(20):
        state, _ = Kernel(3)(walled, state, 1.0, torch.full((1, 1, 1), 0.3), rng)
    assert 0.3 < state.position[..., 0].max() < 0.5
    assert state.potential.isfinite().all()
