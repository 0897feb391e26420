"""The networks, the losses and the update rule."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import squares, tiny_recipe

import gandensity as gd
from gandensity.inference.numerics import normal, random_stream
from gandensity.models.dcgan import Architecture, DCGenerator, Discriminator
from gandensity.training.trainer import Trainer

CPU = torch.device("cpu")


def kernel_shapes(network):
    return [tuple(parameter.shape) for parameter in network.parameters() if parameter.dim() > 1]


def test_the_defaults_are_the_papers():
    recipe, architecture = gd.Recipe(), Architecture((3, 32, 32))
    assert (recipe.clip, recipe.discriminator_updates, recipe.batch_size, recipe.learning_rate) == (0.02, 5, 128, 1e-4)
    assert kernel_shapes(DCGenerator(architecture)) == [
        (256 * 4 * 4, 100),
        (256, 128, 4, 4),
        (128, 64, 4, 4),
        (64, 3, 4, 4),
    ]
    assert kernel_shapes(Discriminator(architecture)) == [
        (64, 3, 4, 4),
        (128, 64, 4, 4),
        (256, 128, 2, 2),
        (1, 256, 4, 4),
    ]


@given(st.sampled_from([1, 3]), st.integers(8, 100), st.integers(8, 100), st.sampled_from([0, 3]))
def test_any_image_size(channels, height, width, num_classes):
    architecture, labels = Architecture((channels, height, width), 3, num_classes, 1), torch.tensor([0, 2])
    labels = labels if num_classes else None
    images = DCGenerator(architecture)(torch.randn(2, 3), labels)
    assert images.shape == (2, channels, height, width)
    critic = Discriminator(architecture)
    patches = critic.head(critic.layers(2 * images - 1)).mean((2, 3))
    torch.testing.assert_close(critic(images, labels), patches[:, 0] + (patches[[0, 1], [1, 3]] if num_classes else 0))


# The discriminator's and generator's losses, as the papers write them.
EQUATIONS = {
    "gan": (
        lambda r, f: -(r.sigmoid().log().mean() + (1 - f.sigmoid()).log().mean()),
        lambda f: -f.sigmoid().log().mean(),
    ),
    "lsgan": (lambda r, f: 0.5 * ((r - 1) ** 2).mean() + 0.5 * (f**2).mean(), lambda f: 0.5 * ((f - 1) ** 2).mean()),
    "wgan": (lambda r, f: f.mean() - r.mean(), lambda f: -f.mean()),
}


@pytest.mark.parametrize(("loss", "optimizer"), [("gan", "adam"), ("lsgan", "adam"), ("wgan", "rmsprop")])
def test_steps_match_a_plain_loop_of_the_equations(loss, optimizer):
    images = squares(10)[0]  # one batch, whose order no loss depends on
    recipe = tiny_recipe(loss=loss, optimizer=optimizer, l2_penalty=0.01, precision="float32")
    trainer = Trainer(Architecture((1, 8, 8), 3, 0, 2), recipe, images, None, CPU)
    generator, critic = copy.deepcopy(trainer.generator), copy.deepcopy(trainer.discriminator)
    build = {
        "adam": lambda p: torch.optim.Adam(p, 1e-4, (0.5, 0.999)),
        "rmsprop": lambda p: torch.optim.RMSprop(p, 1e-4, 0.9),
    }
    optimizers = {network: build[optimizer](network.parameters()) for network in (generator, critic)}

    def descend(network, value):
        network.zero_grad()
        value.backward()
        optimizers[network].step()

    for index in range(3):
        rng, step = random_stream(0, "latents", index), trainer.step()
        for _ in range(2):
            value = EQUATIONS[loss][0](critic(images), critic(generator(normal(rng, 10, 3)).detach()))
            descend(critic, value + 0.005 * sum(p.square().sum() for p in critic.parameters() if p.dim() > 1))
            gd.clip_weights(critic)
        assert step.discriminator_loss.item() == pytest.approx(value.item(), abs=1e-6)
        descend(generator, EQUATIONS[loss][1](critic(generator(normal(rng, 10, 3)))))
    for ours, plain in ((trainer.generator, generator), (trainer.discriminator, critic)):
        for first, second in zip(ours.parameters(), plain.parameters(), strict=True):
            # A tenth of one update. A Wasserstein critic's last bias has no gradient but rounding.
            assert first.dim() == 1 or (first - second).abs().max() < 1e-5


def test_each_epoch_shows_every_image_once():
    images = torch.arange(7.0).view(7, 1, 1, 1).expand(7, 1, 8, 8)
    trainer = Trainer(Architecture((1, 8, 8), 3, 7, 2), tiny_recipe(), images, torch.arange(7), CPU)
    pixels, labels = (torch.cat(part) for part in zip(*map(trainer._batch, range(7)), strict=True))
    assert torch.equal(pixels[:, 0, 0, 0].long(), labels)
    assert torch.equal(labels.view(10, 7).sort(1).values, torch.arange(7).expand(10, 7))
    assert len(labels.view(10, 7).unique(dim=0)) > 5


def test_quick_preset_learns_its_classes(tmp_path):
    recipe = gd.Recipe.quick(conditional=True, steps=400, width=8, latent_dim=4, batch_size=16)
    generator = gd.load_generator(gd.train(*squares(64), out=tmp_path, recipe=recipe).generator)
    brightness = [generator(generator.sample_latents(64), label).mean().item() for label in (0, 1)]
    assert brightness == pytest.approx([0.2, 0.8], abs=0.1)


@pytest.mark.parametrize(
    "settings",
    [{"loss": "hinge"}, {"steps": 0}, {"batch_size": 1}, {"clip": 0}, {"learning_rate": math.nan}, {"conditional": 10}],
)
def test_bad_recipes_are_refused_by_name(settings):
    with pytest.raises(gd.InputError, match=f"{next(iter(settings))} must be"):
        gd.Recipe(**settings)
