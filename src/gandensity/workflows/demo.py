"""A built-in example small enough that its likelihoods can be integrated exactly."""

import torch
from torch import Tensor

from gandensity.inference.noise import Gaussian
from gandensity.models.generator import Generator
from gandensity.scoring.job import Progress
from gandensity.scoring.likelihood import Likelihood, log_likelihood

_SIDE = 16
_NOISE = Gaussian(sigma=0.1)


def _spot(latents: Tensor) -> Tensor:
    """A bright spot, whose position the two latents set."""
    axis = torch.linspace(-1, 1, _SIDE, device=latents.device)
    rows, columns = torch.exp(-8 * (axis - 0.7 * latents.tanh()[..., None]).square()).unbind(1)
    return 0.1 + 0.8 * (rows[:, :, None] * columns[:, None, :])[:, None]


def run_demo(seed: int, progress: Progress | None = None) -> tuple[list[str], Likelihood, Tensor]:
    """The images' names, their estimated likelihoods, and the exact ones."""
    generator = Generator(_spot, latent_dim=2)
    centre, edge, left, right = _spot(torch.tensor([[0.0, 0.0], [2.5, -2.5], [0.0, -1.0], [0.0, 1.0]]))
    examples = {
        "spot in the centre": centre,
        "spot in a corner": edge,
        "noisy spot": _NOISE.sample(centre[None], seed)[0].clamp(0, 1),
        "two spots": torch.maximum(left, right),
        "dark and flat": torch.full_like(centre, 0.1),
        "bright and flat": torch.full_like(centre, 0.9),
    }
    images = torch.stack(list(examples.values()))
    result = log_likelihood(generator, images, noise=_NOISE, seed=seed, progress=progress)
    return list(examples), result, _integrate(images)


def _integrate(images: Tensor) -> Tensor:
    # The grid is finest near 0, where the spot moves fastest.
    steps = torch.linspace(-3.3, 3.3, 351)
    steps = torch.cartesian_prod(steps, steps)
    grid = 0.5 * steps.sinh()
    log_mass, means = (steps.cosh().log() - 0.5 * grid.square()).double().sum(1).log_softmax(0), _spot(grid)
    return torch.stack([(log_mass + _NOISE.log_prob(image[None], means)).logsumexp(0) for image in images])
