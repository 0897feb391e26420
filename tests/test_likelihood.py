"""What `log_likelihood` accepts, refuses and promises, beyond its accuracy."""

import contextlib
import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import NOISE, ConvNet, Shifted, linear_problem

import gandensity as gd
from benchmarks.exact_models import Curved, Linear, quadrature, simulate
from gandensity.inference.bridge import START_DRAWS
from gandensity.inference.fitting import MAX_RANK
from gandensity.inference.plan import make_plan


def score(generator, images, labels=None, **settings):
    return gd.log_likelihood(generator, images, labels, **{"noise": NOISE, "budget": 200} | settings)


def test_module_in_train_mode_is_scored_in_eval_mode_and_left_as_it_came():
    module, images = ConvNet(), torch.rand(2, 3, 8, 8)
    module.layers[0].eval()
    before, modes, random_state = copy.deepcopy(module), [m.training for m in module.modules()], torch.get_rng_state()
    result = score(gd.Generator(module), images)
    assert [part.training for part in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(p.requires_grad and p.grad is None and p.is_contiguous() for p in module.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(result.log_likelihood, score(gd.Generator(before.eval()), images).log_likelihood)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    model, images = Linear(8, 6, condition=10, largest=0.3).to(dtype), linear_problem()[1].to(dtype)
    result = score(gd.Generator(model), images, budget=600)
    assert model.weight.dtype == dtype
    assert (result.log_likelihood - model.exact(images, NOISE.sigma)).abs().max() < 0.1


def test_default_dtype_of_double():
    generator, images, exact = linear_problem()
    torch.set_default_dtype(torch.float64)
    try:
        result = score(generator, images, budget=600)
    finally:
        torch.set_default_dtype(torch.float32)
    assert (result.log_likelihood - exact).abs().max() < 0.1


def test_every_form_of_one_image_gives_the_same_number():
    generator, pixels = gd.Generator(ConvNet()), torch.randint(256, (3, 8, 8), dtype=torch.uint8)
    expected = score(generator, pixels[None] / 255).log_likelihood
    assert expected.shape == (1,)
    for form in (pixels, pixels.permute(1, 2, 0).numpy(), [pixels], (pixels / 255).requires_grad_()):
        assert torch.equal(score(generator, form).log_likelihood, expected)


@pytest.mark.parametrize("strength", [0.0, 1e-7])
def test_collapsed_generator(strength):
    generator, images = gd.Generator(Linear(20, 6, largest=strength)), torch.rand(3, 1, 6, 6)
    exact = NOISE.log_prob(images, torch.full_like(images, 0.5))
    assert (score(generator, images).log_likelihood - exact).abs().max() < 0.1


def test_generator_that_overflows_for_some_latents():
    model = Curved()
    generator = gd.Generator(lambda z: model(z) + 0 * (80 * z[:, 0]).exp().view(-1, 1, 1, 1), latent_dim=2)
    assert generator(torch.tensor([[1.2, 0.0]])).isnan().all()
    images = generator(torch.tensor([[0.0, 0.5], [-1.0, 0.3], [1.05, -0.4]])).detach()
    exact = quadrature(generator, NOISE, images)
    fast, paper = score(generator, images, budget=2000), score(generator, images, method="paper", budget=None, steps=50)
    assert (fast.log_likelihood - exact).abs().max() < 0.5
    assert paper.log_weights.isinf().any(), "a chain that starts in the overflow has no weight"
    assert (paper.log_likelihood < exact + 3).all()
    assert (fast.kl + paper.kl).isfinite().all()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_callers_autograd_settings_change_nothing(context):
    results = []
    for surroundings in (contextlib.nullcontext, context):
        torch.manual_seed(0)
        with surroundings():
            results.append(score(gd.Generator(ConvNet()), torch.rand(2, 3, 8, 8)).log_likelihood)
    assert torch.equal(*results)


@pytest.mark.parametrize(("latent_dim", "budget"), [(1, 200), (8, 200), (8, 1500), (600, 200)])
def test_reported_evaluations_are_those_made_and_within_budget(latent_dim, budget):
    model, spent, reports = Linear(latent_dim, 25, largest=0.3), [], []

    def counted(z):
        spent.append(len(z) * (1 if z.requires_grad else 0.5))
        return model(z)

    generator = gd.Generator(counted, latent_dim=latent_dim)
    images = simulate(generator, NOISE, 3)
    spent.clear()
    result = score(generator, images, budget=budget, progress=lambda *report: reports.append(report))
    assert 0.9 * budget < result.evaluations.min() <= result.evaluations.max() <= budget
    checks = sum(spent) - result.evaluations.sum() - result.setup_evaluations
    assert 0 <= checks < 30
    assert reports == sorted(reports)
    assert reports[-1][0] == reports[-1][1]
    assert (result.log_likelihood < model.exact(images, NOISE.sigma) + 5).all()
    assert result.log_likelihood.isfinite().all()


@given(st.integers(200, 2000) | st.integers(200, 10**8), st.integers(1, 4096), st.integers(1, MAX_RANK))
def test_every_plan_keeps_to_its_budget(budget, latent_dim, rank):
    rank = min(rank, latent_dim)
    plan = make_plan(budget, latent_dim, rank)
    fitting = plan.components * (plan.fit_rounds * plan.fit_draws + plan.jacobian * (rank + 1) / 2)
    bridging = plan.bridge_chains * (plan.pilot_steps + plan.temperatures + START_DRAWS / 2)
    assert 0.95 * budget < plan.search_chains * plan.search_steps + fitting + bridging <= budget
    assert min(plan.search_steps, plan.fit_rounds, plan.temperatures) >= 2
    assert plan.bridge_chains % plan.components == 0


def test_seed_repeats_and_batch_size_changes_only_rounding():
    generator, images, _ = linear_problem()
    first = score(generator, images, seed=3).log_weights
    assert torch.equal(score(generator, images, seed=3).log_weights, first)
    assert not torch.equal(score(generator, images, seed=4).log_weights, first)
    torch.testing.assert_close(score(generator, images, seed=3, batch_size=3).log_weights, first, atol=0.05, rtol=0)


def test_results_keep_their_order_across_work_units():
    model, images, labels = Shifted(), torch.rand(150, 1, 4, 4), torch.arange(150) % 3
    result = score(gd.Generator(model), images, labels, budget=400)
    assert (result.log_likelihood - model.exact(images, NOISE.sigma)[range(150), labels]).abs().max() < 0.5


def test_dequantising_moves_pixels_by_under_half_a_step():
    generator, noise = gd.Generator(Linear(2, 10, largest=0.0)), gd.Gaussian(1 / 255)
    images = torch.full((16, 1, 10, 10), 0.5)
    plain, jittered = (score(generator, images, noise=noise, dequantise=flag).log_likelihood for flag in (False, True))
    # Each pixel's squared offset averages 1/12 of a step, with a standard error here of 0.1 nats.
    assert (plain - jittered).mean().item() == pytest.approx(100 / 24, abs=0.4)


def test_rugged_posterior_is_flagged_loose():
    weight = torch.randn(12, 144)
    generator = gd.Generator(lambda z: (0.5 + 0.4 * (z @ weight).sin()).view(-1, 1, 12, 12), latent_dim=12)
    images = simulate(generator, NOISE, 8)
    result = score(generator, images, budget=400, check_range=False)
    truth_is_above = gd.Gaussian(0.05).log_prob(images, generator(generator.sample_latents(8))) - 100
    missed = result.log_likelihood < truth_is_above - 20
    assert missed.sum() >= 4
    assert result.loose[missed].all()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.linspace(-1, 1, 16).view(1, 1, 4, 4), "Declare their range"),
        (torch.linspace(0, 255, 16).view(1, 1, 4, 4), "Declare their range"),
        (torch.zeros(2, 1, 5, 5), "4×4 images"),
        (torch.zeros(2, 3, 4, 4), "with 1 channel"),
        (torch.zeros(2, 1, 4, 4).index_fill(0, torch.tensor(1), math.nan), "Image 1 has NaN"),
        (torch.zeros(0, 1, 4, 4), "no images"),
        ([], "no images"),
        (np.zeros((2, 4, 4), dtype=np.int64), "no standard range"),
        ("images.npz", "gd.load_images"),
        (None, "array of numbers"),
    ],
)
def test_bad_images_are_refused(images, message):
    with pytest.raises(gd.InputError, match=message):
        score(gd.Generator(Shifted()), images, 0)


@pytest.mark.parametrize("labels", [3, -1, [0, 3], [0.5, 1], [0, 1, 2], ["cat", "dog"], [math.nan, 0]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(gd.InputError, match="Labels"):
        score(gd.Generator(Shifted()), torch.rand(2, 1, 4, 4), labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 199}, "budget must be"),
        ({"budget": 1e12}, "budget must be"),
        ({"method": "slow"}, "'fast' or 'paper'"),
        ({"method": "paper"}, "has no budget"),
        ({"chains": 4}, "Only method='paper'"),
        ({"noise": 0.1}, "gd.Gaussian"),
        ({"noise": gd.Bernoulli()}, "binary images"),
        ({"seed": -1}, "seed must be"),
        ({"batch_size": 0}, "batch_size must be"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(gd.InputError, match=message):
        score(*linear_problem()[:2], **settings)


def test_bare_module_is_refused():
    with pytest.raises(gd.InputError, match="Wrap a model"):
        score(ConvNet(), torch.rand(3, 8, 8))
