import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import standard_errors_from

import gandensity as gd

CONTINUOUS = [gd.Gaussian(0.3), gd.Laplace(5.0), gd.MaxNorm(7.0)]


@pytest.mark.parametrize("noise", CONTINUOUS, ids=str)
def test_density_integrates_to_one(noise):
    axis = torch.linspace(-3, 3, 121, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis, axis)
    total = noise.log_prob(grid, torch.zeros_like(grid)).exp().sum() * (axis[1] - axis[0]) ** 3
    assert total.item() == pytest.approx(1, abs=0.02)


def test_bernoulli_sums_to_one():
    images = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 4)
    means = torch.tensor([0.0, 0.3, 0.9, 1.0]).expand(16, 4)
    assert gd.Bernoulli().log_prob(images, means).exp().sum().item() == pytest.approx(1, abs=1e-5)


@given(st.floats(0.01, 10), st.integers(1, 50), st.integers(0, 1000))
def test_densities_match_scipy(scale, size, seed):
    image, mean = torch.rand(2, 1, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    for noise, family in ((gd.Gaussian(scale), stats.norm), (gd.Laplace(1 / scale), stats.laplace)):
        assert noise.log_prob(image, mean).item() == pytest.approx(family.logpdf(image, mean, scale).sum(), rel=1e-9)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (gd.Gaussian(0.3), stats.chi(5, scale=0.3)),
        (gd.Laplace(5.0), stats.gamma(5, scale=1 / 5)),
        (gd.MaxNorm(7.0), stats.gamma(5, scale=1 / 7)),
    ],
)
def test_draws_follow_the_density(noise, law):
    residuals = noise.sample(torch.full((20_000, 5), 0.5), seed=0) - 0.5
    distances = noise.distance(residuals)
    assert stats.kstest(distances, law.cdf).pvalue > 1e-3
    assert stats.kstest(1.03 * distances, law.cdf).pvalue < 1e-3
    assert standard_errors_from(residuals[:, 0], 0) < 4


def test_bernoulli_draws():
    draws = gd.Bernoulli().sample(torch.full((10_000, 1), 0.3), seed=0)
    assert draws.unique().tolist() == [0, 1]
    assert standard_errors_from(draws, 0.3) < 4


@pytest.mark.parametrize("noise", [*CONTINUOUS, gd.Bernoulli()], ids=str)
def test_gradient_is_that_of_the_energy(noise):
    images, means = torch.rand(3, 7).round(), torch.rand(3, 7, requires_grad=True)
    energy, gradient = noise.energy(images, means)
    torch.testing.assert_close(gradient, torch.autograd.grad(energy.sum(), means)[0])


def test_fitted_scales_follow_the_paper():
    residuals = torch.tensor([[0.1, -0.3], [0.2, 0.2]])
    assert gd.Gaussian.fit(residuals).sigma == pytest.approx(math.sqrt(0.18 / 4))
    assert gd.Laplace.fit(residuals).gamma == pytest.approx(2 / 0.4)
    assert gd.MaxNorm.fit(residuals).gamma == pytest.approx(2 / 0.25)


def test_fitted_scales_are_no_finer_than_rounding():
    perfect = torch.zeros(2, 4)
    assert gd.Gaussian.fit(perfect).sigma == pytest.approx(1 / (255 * math.sqrt(12)))
    assert gd.Laplace.fit(perfect).gamma == pytest.approx(4 * 255)
    assert gd.MaxNorm.fit(perfect).gamma == pytest.approx(4 * 2 * 255)


@pytest.mark.parametrize("family", [gd.Gaussian, gd.Laplace, gd.MaxNorm])
@pytest.mark.parametrize("scale", [0, -1, math.nan, math.inf, None, "wide"])
def test_bad_scale_is_refused(family, scale):
    with pytest.raises(gd.InputError, match="positive number"):
        family(scale)
