import pytest
import torch
from support import NOISE, Shifted

import gandensity as gd
from benchmarks.exact_models import NOISES, Curved, Linear, quadrature


@pytest.mark.parametrize("settings", [{"budget": 1000}, {"method": "paper", "steps": 300}], ids=str)
def test_both_bounds_are_near_the_exact_value(settings):
    model = Linear(8, 6, condition=10, largest=0.3)
    result = gd.certify(gd.Generator(model), noise=NOISE, **settings)
    exact = model.exact(result.images, NOISE.sigma)
    assert (result.lower - exact).abs().mean() < 0.4
    assert (result.upper - exact).abs().mean() < 0.4
    torch.testing.assert_close(result.gap, result.upper - result.lower)


def test_a_short_run_brackets_the_exact_value_widely():
    model, noise = Linear(16, 6, condition=10, largest=0.3), gd.Gaussian(0.01)
    result = gd.certify(gd.Generator(model), noise=noise, num_images=32, method="paper", steps=5, leapfrog_steps=2)
    exact = model.exact(result.images, noise.sigma)
    assert (exact - result.lower).mean() > 5
    assert (result.upper - exact).mean() > 5


@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: noise.name)
def test_two_modes_under_each_noise(noise):
    generator = gd.Generator(Curved(mirrored=True))
    result = gd.certify(generator, noise=noise, num_images=8, budget=2000)
    exact = quadrature(generator, noise, result.images)
    assert (result.lower - exact).abs().mean() < 0.3
    # The reverse weight depends on the true latent's mode, unless the Gaussians are shared evenly between the two.
    assert (result.upper - exact).abs().median() < 1
    assert (result.upper - exact).min() > -3
    assert result.evaluations.max() <= 4000


def test_upper_bound_exposes_a_search_that_missed_the_mode():
    weight = torch.randn(12, 144)
    generator = gd.Generator(lambda z: (0.5 + 0.4 * (z @ weight).sin()).view(-1, 1, 12, 12), latent_dim=12)
    result = gd.certify(generator, noise=NOISE, num_images=8, budget=400)
    assert result.median_gap > 100
    # log p(x | true z) is 227 ± 9, and the posterior's divergence from the prior is about 60.
    assert ((result.upper > 120) & (result.upper < 260)).all()


def test_images_and_labels_depend_on_the_seed_alone():
    model = Shifted(step=0.1)
    generator = gd.Generator(model)
    fast = gd.certify(generator, noise=NOISE, budget=400, seed=2)
    paper = gd.certify(generator, noise=NOISE, method="paper", steps=2, seed=2)
    assert torch.equal(fast.images, paper.images)
    assert fast.labels.unique().tolist() == [0, 1, 2]
    exact = model.exact(fast.images, NOISE.sigma)[range(16), fast.labels]
    assert max((fast.lower - exact).abs().max(), (fast.upper - exact).abs().max()) < 0.5


def test_latents_that_overflow_are_not_simulated():
    model = Curved()
    generator = gd.Generator(lambda z: model(z) + 0 * (0.8 - z[:, 0]).sqrt().view(-1, 1, 1, 1), latent_dim=2)
    result = gd.certify(generator, noise=NOISE, budget=1000)
    assert result.images.isfinite().all()
    assert result.gap.abs().mean() < 0.5


def test_no_images_is_refused():
    with pytest.raises(gd.InputError, match="num_images"):
        gd.certify(gd.Generator(Curved()), noise=NOISE, num_images=0)
