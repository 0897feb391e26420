"""The likelihood of a batch of images as a function of their latents."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gandensity.inference.noise import Noise
from gandensity.inference.numerics import select

Decode = Callable[[Tensor, Tensor | None], Tensor]


@dataclass(frozen=True)
class Decoder:
    """A generator as the estimators see it: latents (B, d) and labels (B,) or None, to pixels (B, D)."""

    exact: Decode
    rough: Decode  # may round more and run faster; never used where a weight is computed
    latent_dim: int
    batch_size: int


@dataclass
class Meter:
    """Counts generator evaluations: 1 for a forward and backward pass on one latent, ½ for a forward pass."""

    on_spend: Callable[[float], None] | None = None
    total: float = 0.0

    def spend(self, evaluations: float) -> None:
        self.total += evaluations
        if self.on_spend is not None:
            self.on_spend(evaluations)


@dataclass(frozen=True)
class Target:
    """-log p(x | z) for N images (N, D), with their labels (N,) if the generator takes any.

    With a `basis`, shaped (d, d) or (N, d, d) with orthonormal rows, positions are coordinates along
    those rows. The prior looks the same in any such basis.
    """

    decoder: Decoder
    noise: Noise
    images: Tensor
    labels: Tensor | None
    meter: Meter = field(default_factory=Meter)
    basis: Tensor | None = None

    def __call__(self, positions: Tensor, *, rough: bool = False, sharpness: float = math.inf) -> tuple[Tensor, Tensor]:
        """Energies (N, C) and gradients (N, C, d). Where the generator overflows they are infinite and zero."""
        decode = self.decoder.rough if rough else self.decoder.exact
        energies, gradients = [], []
        for rows, latents in self._batches(positions):
            with torch.enable_grad():
                means = self._decode(decode, rows, latents.requires_grad_())
            energy, pull = self.noise.energy(self.images[rows, None], means.detach(), sharpness)
            energies.append(energy.flatten())
            gradients.append(torch.autograd.grad(means, latents, pull)[0].flatten(0, 1))
        self.meter.spend(positions.shape[0] * positions.shape[1])
        energy = torch.cat(energies).view(positions.shape[:2]).nan_to_num(math.inf, math.inf, math.inf)
        gradient = torch.cat(gradients).view(positions.shape)
        usable = (energy + gradient.square().sum(-1)).isfinite()
        return energy, self.from_latents(select(usable, gradient, gradient.new_zeros(())))

    def energy(self, positions: Tensor) -> Tensor:
        """Energies (N, C) from forward passes alone."""
        parts = [
            self.noise.energy(self.images[rows, None], means)[0].flatten() for rows, means in self.means(positions)
        ]
        return torch.cat(parts).view(positions.shape[:2]).nan_to_num(math.inf, math.inf, math.inf)

    def means(self, positions: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The generator's output (n, c, D) with its rows, batch by batch, in the order of `positions`."""
        for rows, latents in self._batches(positions):
            with torch.no_grad():
                means = self._decode(self.decoder.exact, rows, latents)
            self.meter.spend(0.5 * means.shape[0] * means.shape[1])
            yield rows, means

    def to_latents(self, positions: Tensor) -> Tensor:
        return positions if self.basis is None else positions @ self.basis

    def from_latents(self, latents: Tensor) -> Tensor:
        return latents if self.basis is None else latents @ self.basis.mT

    def _batches(self, positions: Tensor) -> Iterator[tuple[slice, Tensor]]:
        latents = self.to_latents(positions)
        count, chains = latents.shape[:2]
        images_at_once = max(1, self.decoder.batch_size // chains)
        for start in range(0, count, images_at_once):
            rows = slice(start, start + images_at_once)
            for part in latents[rows].split(self.decoder.batch_size, dim=1):
                yield rows, part.detach()

    def _decode(self, decode: Decode, rows: slice, latents: Tensor) -> Tensor:
        count, chains = latents.shape[:2]
        labels = None if self.labels is None else self.labels[rows, None].expand(count, chains).flatten()
        return decode(latents.flatten(0, 1), labels).view(count, chains, -1)
