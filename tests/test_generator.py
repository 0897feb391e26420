"""The calling conventions that `Generator` finds, and the models that its probe refuses."""

import math
import threading

import pytest
import torch
from scipy import stats
from support import ConvNet, Shifted
from torch import nn

import gandensity as gd

WEIGHT = torch.linspace(-1, 1, 4 * 12).view(4, 12).cos()


def picture(z):
    return (z @ WEIGHT).sigmoid().view(-1, 3, 2, 2)


def test_attributes_stand_in_for_arguments_and_the_range_is_mapped():
    module, z = ConvNet().eval(), torch.randn(3, 6)
    generator = gd.Generator(module)
    assert (generator.latent_dim, generator.num_classes, generator.image_shape) == (6, 0, (3, 8, 8))
    torch.testing.assert_close(generator(z), (module(z) + 1) / 2)


def test_overshoot_is_neither_refused_nor_clipped():
    generator = gd.Generator(lambda z: 2.2 * picture(z) - 1.1, latent_dim=4, output_range=(-1, 1))
    assert generator(torch.full((1, 4), 9.0)).max().item() == pytest.approx(1.05)


def test_call_is_differentiable_in_the_latents():
    generator = gd.Generator(ConvNet().double())
    assert torch.autograd.gradcheck(generator, torch.randn(1, 6, dtype=torch.float64, requires_grad=True))


def test_spatial_latents_and_spatial_one_hot_labels():
    layer, z, labels = nn.ConvTranspose2d(7, 1, 4), torch.randn(2, 4), torch.tensor([2, 0])
    generator = gd.Generator(lambda z, y: layer(torch.cat([z, y], 1)).sigmoid(), latent_dim=4, num_classes=3)
    expected = layer(torch.cat([z, torch.eye(3)[labels]], 1)[:, :, None, None]).sigmoid()
    for given in (labels, labels.numpy(), [2, 0], torch.eye(3)[labels], labels[:, None].float()):
        torch.testing.assert_close(generator(z, given), expected)


def test_flat_and_channelless_outputs():
    assert gd.Generator(lambda z: picture(z).flatten(1), 4, image_shape=(1, 3, 4)).image_shape == (1, 3, 4)
    assert gd.Generator(lambda z: picture(z)[:, 0], 4).image_shape == (1, 2, 2)


def test_model_that_changes_its_input_in_place():
    z = torch.ones(1, 4)
    torch.testing.assert_close(gd.Generator(lambda z: picture(z.mul_(2)), 4)(z), picture(2 * torch.ones(1, 4)))
    assert z.tolist() == [[1] * 4]


def uncopyable(module):
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda z: m(z), uncopyable])
def test_train_mode_is_set_aside_however_the_module_is_reached(wrap):
    module, z = ConvNet(), torch.randn(3, 6)
    images = gd.Generator(wrap(module), 6, output_range=(-1, 1))(z)
    assert all(part.training for part in module.modules())
    assert module.layers[1].num_batches_tracked == 0
    torch.testing.assert_close(images, (module.eval()(z) + 1) / 2)


def test_later_training_is_followed():
    module, z = ConvNet(), torch.randn(3, 6)
    generator = gd.Generator(module)
    module(torch.randn(16, 6)).sum().backward()
    torch.optim.SGD(module.parameters(), 1e-4).step()
    torch.testing.assert_close(generator(z), (module.eval()(z) + 1) / 2)


def test_spectral_norm_is_not_advanced():
    module = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.Sigmoid(), nn.Unflatten(1, (1, 2, 2)))
    module(torch.randn(2, 4))
    vector = module[0].weight_u.clone()
    gd.Generator(module, 4)(torch.randn(2, 4))
    assert torch.equal(module[0].weight_u, vector)


def test_priors_sample_their_laws():
    assert stats.kstest(gd.Generator(picture, 4).sample_latents(2000).flatten(), "norm").pvalue > 1e-3
    latents = gd.Generator(picture, 4, prior=gd.Uniform(0, 2)).sample_latents(2000).flatten()
    assert stats.kstest(latents, stats.uniform(0, 2).cdf).pvalue > 1e-3


def test_conditional_call_needs_labels():
    with pytest.raises(gd.InputError, match="Pass labels"):
        gd.Generator(Shifted())(torch.zeros(1, 4))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (lambda z: picture(z + 0.01 * torch.randn_like(z)), {}, "is random"),
        (lambda z: picture(nn.functional.dropout(z)), {}, "is random"),
        (lambda z: picture(z - z.mean(0)), {}, "other latents in its batch"),
        (lambda z: picture(z / z.abs().max()), {}, "other latents in its batch"),
        (lambda z: picture(z).detach(), {}, "no gradient"),
        (torch.no_grad()(picture), {}, "no gradient"),
        (lambda z: torch.from_numpy(picture(z).numpy()), {}, "no gradient"),
        (lambda z: (255 * picture(z)).round() / 255, {}, "gradient is zero"),
        (lambda z: 2 * picture(z) - 1, {}, "contradicts its output_range"),
        (lambda z: 255 * picture(z), {}, "contradicts its output_range"),
        (picture, {"output_range": (-1, 1)}, "contradicts its output_range"),
        (picture, {"output_range": (0, 255)}, "contradicts its output_range"),
        (lambda z: picture(z) * math.nan, {}, "NaN or infinite"),
        (lambda z: picture(z).squeeze().permute(0, 1, 3, 2), {}, "batch of 1"),
        (lambda z: (picture(z), z), {}, "returned a tuple"),
        (lambda z: picture(z).flatten(1), {}, "image_shape"),
        (lambda z: picture(z).repeat(1, 1, 4, 4).permute(0, 2, 3, 1), {}, "channels last"),
        (picture, {"latent_dim": 5}, "Check latent_dim"),
        (picture, {"latent_dim": None}, "Pass latent_dim"),
        (picture, {"latent_dim": 10**6}, "4,096"),
        (picture, {"num_classes": 3}, "with 3 classes"),
        (picture, {"output_range": (1, 0)}, "black then white"),
        (picture, {"prior": "cauchy"}, "prior must be"),
        (picture, {"device": "cuda:99"}, "not available"),
        ({"weight": WEIGHT}, {}, "state dict"),
    ],
)
def test_unusable_models_are_refused(model, settings, message):
    with pytest.raises(gd.InputError, match=message):
        gd.Generator(model, **{"latent_dim": 4} | settings)
