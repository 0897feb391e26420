"""The trainer's speed against a plain eager loop of the same recipe, and what the monitor adds to that loop.

The plain loop is the usual one: the paper's tables as nn.Sequential, float32, and default optimisers. The trainer is
timed through gd.train, as the steps between two progress reports, so its record keeping counts. Rounds alternate.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

import gandensity as gd
from benchmarks.cases import print_table, timed

STEPS = 4


def plain_loop(images: Tensor, recipe: gd.Recipe, device: str) -> Callable[[], tuple[Tensor, Tensor]]:
    """A function that takes one step."""

    def block(kind: type[nn.Module], inputs: int, outputs: int, *geometry: int) -> list[nn.Module]:
        return [kind(inputs, outputs, *geometry, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, inplace=True)]

    up, down, w = nn.ConvTranspose2d, nn.Conv2d, recipe.width
    generator = nn.Sequential(
        *block(up, recipe.latent_dim, 4 * w, 4), *block(up, 4 * w, 2 * w, 4, 2, 1), *block(up, 2 * w, w, 4, 2, 1),
        up(w, 3, 4, 2, 1), nn.Sigmoid(),
    ).to(device)  # fmt: skip
    critic = nn.Sequential(
        down(3, w, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), *block(down, w, 2 * w, 4, 2, 1),
        *block(down, 2 * w, 4 * w, 2, 2, 1), down(4 * w, 1, 4, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(0),
    ).to(device)  # fmt: skip
    generator_optimizer = torch.optim.Adam(generator.parameters(), recipe.learning_rate, (0.5, 0.999))
    critic_optimizer = torch.optim.Adam(
        critic.parameters(), recipe.learning_rate, (0.5, 0.999), weight_decay=recipe.l2_penalty
    )
    softplus, size = nn.functional.softplus, recipe.batch_size

    def sample() -> Tensor:
        return generator(torch.randn(size, recipe.latent_dim, 1, 1, device=device))

    def step() -> tuple[Tensor, Tensor]:
        for _ in range(recipe.discriminator_updates):
            real, fake = critic(images[torch.randint(len(images), (size,))].to(device)), critic(sample().detach())
            critic_optimizer.zero_grad()
            (softplus(-real).mean() + softplus(fake).mean()).backward()
            critic_optimizer.step()
            gd.clip_weights(critic)
        generator_optimizer.zero_grad()
        loss = softplus(-critic(sample())).mean()
        loss.backward()
        generator_optimizer.step()
        loss.item()  # waits for a GPU
        return real, fake

    return step


def trainer_seconds(images: Tensor, recipe: gd.Recipe, device: str) -> float:
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        gd.train(
            images, out=folder, recipe=recipe, device=device, progress=lambda *_: times.append(time.perf_counter())
        )
    return (times[-2] - times[0]) / (len(times) - 2)  # the first step warms up, and the last writes a checkpoint


def monitor_seconds(real: Tensor, fake: Tensor) -> float:
    """The mean cost of an update, reports included."""
    monitor, count = gd.LeGANMonitor(), 2000
    return timed(lambda: [monitor.update(real, fake) for _ in range(count)])[1] / count


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 32, 16])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args(argv)
    images, rows = torch.rand(4096, 3, 32, 32), []
    for width in arguments.widths:
        recipe = gd.Recipe(width=width, steps=STEPS + 2)
        step = plain_loop(images, recipe, arguments.device)
        embeddings = step()
        rounds = [
            (
                statistics.mean(timed(step)[1] for _ in range(STEPS)),
                trainer_seconds(images, replace(recipe, precision="float32"), arguments.device),
                trainer_seconds(images, recipe, arguments.device),
                monitor_seconds(*embeddings),
            )
            for _ in range(arguments.rounds)
        ]
        plain, in_float32, by_default, monitor = map(statistics.median, zip(*rounds, strict=True))
        updates = recipe.discriminator_updates
        ratios = [f"{plain / seconds:.2f}x" for seconds in (in_float32, by_default)]
        rows.append(
            [str(width), f"{updates * recipe.batch_size / plain:.0f}", *ratios, f"{updates * monitor / plain:.3%}"]
        )
    print_table(["Width", "Plain loop, images/s", "Trainer, float32", "Trainer, default", "Monitor's share"], rows)


if __name__ == "__main__":
    main()
