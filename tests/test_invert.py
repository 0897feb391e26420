import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from support import ConvNet, Shifted

import gandensity as gd
from benchmarks.exact_models import Curved, Linear, simulate


def least_distance(weight, offset, distance):
    """min over z of ‖Wz - offset‖, by least squares or a linear programme."""
    if distance == "l2":
        return np.linalg.norm(weight @ np.linalg.lstsq(weight, offset, rcond=None)[0] - offset)
    slack = np.eye(len(offset)) if distance == "l1" else np.ones((len(offset), 1))
    cost = np.r_[np.zeros(weight.shape[1]), np.ones(slack.shape[1])]
    return linprog(
        cost, np.block([[weight, -slack], [-weight, -slack]]), np.r_[offset, -offset], bounds=(None, None)
    ).fun


@pytest.mark.parametrize("method", ["fast", "paper"])
@pytest.mark.parametrize("distance", ["l2", "l1", "linf"])
def test_reaches_the_least_distance(distance, method):
    model = Linear(6, 5, condition=3, largest=0.3)
    generator, images = gd.Generator(model), torch.rand(4, 1, 5, 5) * 0.4 + 0.3
    result = gd.invert(generator, images, distance=distance, method=method)
    weight = model.weight.detach().double().numpy()
    least = [least_distance(weight, image.flatten().double().numpy() - 0.5, distance) for image in images]
    assert result.distance.tolist() == pytest.approx(least, rel=0.01)
    torch.testing.assert_close(result.images, generator(result.latents))


def test_recovers_own_samples():
    generator = gd.Generator(ConvNet())
    latents = generator.sample_latents(8, seed=7)
    assert (gd.invert(generator, generator(latents)).latents - latents).abs().max() < 0.02


def test_there_is_no_prior_term():
    generator, far = gd.Generator(Linear(4, 5, condition=1, largest=0.05)), torch.tensor([[9.0, -9.0, 0.0, 4.0]])
    assert (gd.invert(generator, generator(far)).latents - far).abs().max() < 0.01


def test_uniform_latents_stay_in_their_box():
    generator = gd.Generator(Linear(2, 4, condition=1, largest=0.2), prior="uniform")
    result = gd.invert(generator, generator(torch.tensor([[2.0, 0.5]])))
    assert result.latents[0].tolist() == pytest.approx([1, 0.5], abs=0.01)
    assert result.latents.max() <= 1


def test_without_labels_the_best_class_is_found():
    generator, labels = gd.Generator(Shifted(step=0.1)), torch.tensor([2, 0, 1, 0])
    images = generator(generator.sample_latents(4), labels)
    assert torch.equal(gd.invert(generator, images, budget=300).labels, labels)
    assert gd.invert(generator, images, 1, budget=300).labels.tolist() == [1] * 4


@pytest.mark.parametrize("budget", [200, 333, 1000])
def test_budget_is_a_cap(budget):
    result = gd.invert(gd.Generator(Curved()), torch.rand(2, 1, 6, 6), budget=budget)
    assert 0.9 * budget < result.evaluations.min() <= result.evaluations.max() <= budget


def test_generator_that_overflows_beyond_the_best_point():
    generator = gd.Generator(lambda z: (0.5 + 0.1 * z + 0 * (1 - z).sqrt()).view(-1, 1, 1, 1), latent_dim=1)
    with torch.inference_mode():
        result = gd.invert(generator, torch.full((1, 1, 1, 1), 0.9))
    assert result.distance.item() == pytest.approx(0.3, abs=0.005)


def test_fit_noise_recovers_the_scale():
    generator = gd.Generator(Linear(4, 16, condition=3, largest=0.5))
    # Inversion absorbs 4 of the 256 dimensions. The standard errors are 0.8% and 1.1%.
    kept = math.sqrt(1 - 4 / 256)
    gaussian = gd.fit_noise(generator, simulate(generator, gd.Gaussian(0.05), 32), budget=400)
    laplace = gd.fit_noise(generator, simulate(generator, gd.Laplace(40.0), 32), kind="laplace", budget=400)
    assert gaussian.sigma == pytest.approx(0.05 * kept, rel=0.03)
    assert laplace.gamma == pytest.approx(40 / kept, rel=0.045)


def test_fit_noise_uses_the_inversions_distances():
    generator, images = gd.Generator(Curved()), torch.rand(3, 1, 6, 6)
    mean = gd.invert(generator, images, distance="linf", budget=200).distance.mean().item()
    assert gd.fit_noise(generator, images, kind=gd.MaxNorm, budget=200).gamma == pytest.approx(36 / mean)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distance": "l3"}, "Choose from"),
        ({"steps": 5}, "Only method"),
        ({"method": "paper", "budget": 500}, "no budget"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(gd.InputError, match=message):
        gd.invert(gd.Generator(Curved()), torch.rand(1, 6, 6), **settings)
