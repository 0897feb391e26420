"""The settings of the paper's protocol."""

import pytest
import torch
from support import NOISE, linear_problem

import gandensity as gd
from gandensity.inference.kernel import Move
from gandensity.inference.paper import AdaptiveSteps, PaperEstimator


def test_defaults():
    protocol = PaperEstimator()
    assert (protocol.steps, protocol.chains, protocol.leapfrog_steps) == (500, 8, 10)
    betas = protocol.betas()
    assert (betas[0], betas[-1]) == (0, 1)
    assert betas[125] == pytest.approx((0.119203 - 0.017986) / (0.982014 - 0.017986), abs=1e-5)


def test_steps_follow_the_moving_acceptance_within_their_limits():
    rule = AdaptiveSteps(1, 2, torch.device("cpu"))
    move = Move(torch.tensor([[True, False]]), torch.tensor([[1.0, 0.0]]))
    rule.observe(move)
    assert rule.size(0.1).flatten().tolist() == pytest.approx([0.051, 0.049])
    for _ in range(400):
        rule.observe(move)
    assert rule.size(0.2).flatten().tolist() == pytest.approx([0.5, 1e-4])


def test_mala_with_stated_steps_and_chains():
    generator, images, exact = linear_problem()
    result = gd.log_likelihood(generator, images, noise=NOISE, method="paper", steps=800, chains=5, leapfrog_steps=1)
    assert result.log_weights.shape == (4, 5)
    assert result.evaluations.tolist() == [4000] * 4
    assert result.setup_evaluations == 0
    assert (result.log_likelihood - exact).abs().mean() < 0.6
