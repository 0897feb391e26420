"""The mean weight estimates p(x), which is what makes its logarithm a stochastic lower bound."""

import math

import pytest
import torch
from support import standard_errors_from

import gandensity as gd
from benchmarks.exact_models import Curved, Linear, quadrature, simulate
from gandensity.inference.bridge import Bridge
from gandensity.inference.gaussians import Gaussians
from gandensity.inference.numerics import log_mean_exp, normal
from gandensity.inference.target import Decoder, Target

REPEATS = 20_000


def poor_bridge(generator, noise, image, components, rank=2):
    """A bridge from overlapping Gaussians that were fitted to nothing."""
    pixels = generator.checked_network().pixels
    target = Target(Decoder(pixels, pixels, 2, 1 << 16), noise, image.flatten(1).expand(REPEATS, -1), None)
    means = torch.tensor([[0.6, 0.2], [-0.3, -0.1]])[:components, None]
    factors = torch.tensor([[[1.0, 0.3], [0.0, 0.9]], [[1.2, 0.0], [-0.2, 0.8]]])[:components, :rank, :rank]
    parts = (means, factors, torch.full((components, 1, 1), 1.1))
    return Bridge(target, Gaussians(*(part.expand(REPEATS, *part.shape) for part in parts)))


def overflowing(z):
    return Curved()(z) + (1.2 - z[:, 0]).sqrt().view(-1, 1, 1, 1) * 0


@pytest.mark.parametrize(("components", "rank"), [(1, 2), (2, 2), (2, 1)])
@pytest.mark.parametrize("model", [Curved(mirrored=True), overflowing], ids=["two modes", "overflowing"])
def test_bridge_is_unbiased_from_any_start(model, components, rank, rng):
    generator, noise = gd.Generator(model, latent_dim=2), gd.Gaussian(0.4)
    image = generator(torch.tensor([[0.9, 0.3]]))
    bridge = poor_bridge(generator, noise, image, components, rank)
    run = bridge.forward(2, 8, torch.full((REPEATS, 2, 1), 0.3), rng)
    errors = log_mean_exp(run.log_weights) - quadrature(generator, noise, image)
    assert errors.mean() < -0.05, "the logarithm's bias must be visible, or this test shows nothing"
    assert standard_errors_from(errors.exp(), 1) < 4
    wrong = log_mean_exp(run.log_weights) - quadrature(generator, gd.Gaussian(0.401), image)
    assert standard_errors_from(wrong.exp(), 1) > 4


@pytest.mark.parametrize("components", [1, 2])
def test_reverse_bridge_is_unbiased(components, rng):
    model, noise = Linear(2, 3, condition=1.5, largest=0.3), gd.Gaussian(0.3)
    generator, image = gd.Generator(model.requires_grad_(False)), torch.full((1, 1, 3, 3), 0.7)
    covariance = (torch.eye(2) + model.weight.T @ model.weight / 0.09).inverse()
    posterior = (image.flatten() - 0.5) @ model.weight @ covariance / 0.09
    draws = posterior + normal(rng, REPEATS, 1, 2) @ torch.linalg.cholesky(covariance).T
    bridge = poor_bridge(generator, noise, image, components)
    log_weights = bridge.reverse(draws, 2, 20, torch.full((REPEATS, 2, 1), 0.5), rng)
    assert standard_errors_from((log_mean_exp(log_weights) + model.exact(image, 0.3)).exp(), 1) < 4


@pytest.mark.parametrize("noise", [gd.Gaussian(0.2), gd.Laplace(8.0)], ids=str)
def test_default_method_is_unbiased_end_to_end(noise):
    generator = gd.Generator(Curved())
    image = simulate(generator, noise, 1)
    result = gd.log_likelihood(generator, image.expand(1024, -1, -1, -1), noise=noise, budget=200, check_range=False)
    ratios = (result.log_likelihood - quadrature(generator, noise, image)).exp()
    assert standard_errors_from(ratios, 1) < 4
    assert standard_errors_from(ratios, math.exp(0.05)) > 4
