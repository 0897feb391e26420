"""Both methods against closed forms and quadrature."""

import math

import pytest
import torch
from support import NOISE, Shifted, linear_problem

import gandensity as gd
from benchmarks.exact_models import NOISES, Curved, Linear, quadrature, simulate


def test_ill_conditioned_linear_model():
    model, noise = Linear(32, 12, condition=300), gd.Gaussian(0.005)
    generator = gd.Generator(model)
    images = simulate(generator, noise, 16)
    result = gd.log_likelihood(generator, images, noise=noise, budget=2000, check_range=False)
    assert (result.log_likelihood - model.exact(images, noise.sigma)).abs().mean() < 0.3
    assert not result.loose.any()


@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: noise.name)
@pytest.mark.parametrize("mirrored", [False, True], ids=["one mode", "two equal modes"])
def test_curved_model_against_quadrature(mirrored, noise):
    generator = gd.Generator(Curved(mirrored))
    images = simulate(generator, noise, 8)
    result = gd.log_likelihood(generator, images, noise=noise, budget=4000, check_range=False)
    # Missing one of two equal modes would cost log 2.
    assert (result.log_likelihood - quadrature(generator, noise, images)).abs().mean() < 0.15


def test_uniform_prior_against_quadrature():
    generator = gd.Generator(Curved(), prior=gd.Uniform(-1, 2))
    images = simulate(generator, NOISE, 8)
    result = gd.log_likelihood(generator, images, noise=NOISE, budget=1000, check_range=False)
    assert (result.log_likelihood - quadrature(generator, NOISE, images)).abs().mean() < 0.15


def test_normalised_latent_against_quadrature():
    model = Curved()
    generator = gd.Generator(lambda z: model(z / z.norm(dim=1, keepdim=True)), latent_dim=2)
    images = simulate(generator, NOISE, 8)
    result = gd.log_likelihood(generator, images, noise=NOISE, budget=4000, check_range=False)
    angles = torch.arange(4000) * (2 * math.pi / 4000)
    ring = generator(torch.stack([angles.cos(), angles.sin()], 1))
    exact = torch.stack([NOISE.log_prob(image[None], ring).logsumexp(0) - math.log(4000) for image in images])
    assert (result.log_likelihood - exact).abs().mean() < 0.4


@pytest.mark.parametrize("settings", [{"budget": 1000}, {"method": "paper", "steps": 300}], ids=str)
def test_split_and_bits_per_dimension(settings):
    _, images, exact = linear_problem(32)
    model = Linear(8, 6, condition=10, largest=0.3)
    result = gd.log_likelihood(gd.Generator(model), images, noise=NOISE, **settings)
    assert (result.log_likelihood - exact).abs().mean() < 0.4

    weight = model.weight.detach().double() / NOISE.sigma
    covariance = (torch.eye(8) + weight.T @ weight).inverse()
    means = (images.flatten(1) - 0.5).double() / NOISE.sigma @ weight @ covariance
    kl = 0.5 * (covariance.trace() + means.square().sum(1) - 8 - covariance.logdet())
    # One posterior draw's log p(x | z) has a standard deviation under 2, so this is over three standard errors.
    assert (result.kl - kl).mean().abs() < 1
    torch.testing.assert_close(result.reconstruction - result.kl, result.log_likelihood)
    torch.testing.assert_close(result.log_weights.exp().mean(1).log(), result.log_likelihood)
    torch.testing.assert_close(result.bits_per_dim, -result.log_likelihood / 36 / math.log(2) + math.log2(255))


def test_bernoulli_bits_have_no_pixel_depth():
    generator = gd.Generator(lambda z: 0.5 + 0 * z.view(-1, 1, 2, 2), latent_dim=4)
    result = gd.log_likelihood(generator, torch.eye(2), noise=gd.Bernoulli(), budget=400)
    assert result.bits_per_dim.item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("num_classes", [3, 12])
def test_labels_condition_and_none_mixes(num_classes):
    model = Shifted(num_classes, step=0.02)
    generator, images = gd.Generator(model), torch.rand(6, 1, 4, 4) * 0.2 + 0.4
    exact, labels = model.exact(images, NOISE.sigma), torch.tensor([2, 0, 1, 1, 0, 2])

    def score(labels):
        return gd.log_likelihood(generator, images, labels, noise=NOISE, budget=400)

    close = {"atol": 0.2, "rtol": 0}
    torch.testing.assert_close(score(labels).log_likelihood, exact[range(6), labels], **close)
    torch.testing.assert_close(score(1).log_likelihood, exact[:, 1], **close)
    mixture = score(None)
    torch.testing.assert_close(mixture.log_likelihood, exact.logsumexp(1) - math.log(num_classes), **close)
    assert (mixture.evaluations > 350 * num_classes).all()


def test_four_equal_modes_all_count():
    model = Curved()
    generator = gd.Generator(lambda z: model(z.square() - 1), latent_dim=2)
    image = generator(torch.tensor([[1.1, 0.8]])).detach()
    result = gd.log_likelihood(generator, image.expand(32, -1, -1, -1), noise=NOISE)
    # Missing one costs log(4/3) = 0.29.
    assert (result.log_likelihood - quadrature(generator, NOISE, image)).abs().mean() < 0.1
