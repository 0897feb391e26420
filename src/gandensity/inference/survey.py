"""Set-up shared by all images of a class: a bank of samples, and the generator's average curvature."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gandensity.errors import InputError
from gandensity.inference.noise import Noise
from gandensity.inference.numerics import farthest_first, normal, sketch, symmetric_eigen, take_chains
from gandensity.inference.target import Decoder, Meter

# The share of the bank, nearest first, from which an image's starts are spread out.
_POOL_SHARE = 1 / 24
# Along a direction with less curvature than this, the posterior is nearly the prior.
_FLAT_CURVATURE = 0.1
_LEAST_RANK = 32


@dataclass(frozen=True)
class ClassSurvey:
    latents: Tensor  # (M, d), drawn from the prior
    samples: Tensor  # (M, at most SKETCH_WIDTH), their sketched images
    curvatures: Tensor  # (d,), the descending eigenvalues of the mean of JᵀJ/σ²
    basis: Tensor  # (d, d), its eigenvectors as rows

    def nearest(self, images: Tensor, count: int) -> Tensor:
        """Indices (N, count) of the samples nearest to each image, nearest first."""
        scores = self.samples.square().sum(1) - 2 * sketch(images) @ self.samples.T
        ranked = scores.topk(min(count, len(self.samples)), largest=False).indices
        return ranked[:, torch.arange(count, device=ranked.device) % ranked.shape[1]]

    def spread_starts(self, images: Tensor, count: int) -> Tensor:
        """Latents (N, count, d) whose samples are near the image and far from each other.

        The nearest samples alone tend to share one basin, and then all miss a better one together.
        """
        pool = self.nearest(images, max(3 * count, int(_POOL_SHARE * len(self.samples))))
        separations = torch.stack(
            [torch.cdist(candidates, candidates) for candidates in (self.samples[row] for row in pool)]
        )
        return self.latents[take_chains(pool, farthest_first(separations, count))]


def survey_class(
    decoder: Decoder, noise: Noise, label: int | None, size: int, meter: Meter, rng: torch.Generator
) -> ClassSurvey:
    """Draws `size` samples, each with one vector-Jacobian product.

    For white noise ξ, the mean of (Jᵀξ)(Jᵀξ)ᵀ is JᵀJ. So the curvature is averaged over many latents,
    without ever holding a Jacobian or needing forward-mode derivatives.
    """
    latents = normal(rng, size, decoder.latent_dim)
    samples, products = [], []
    for batch in latents.split(decoder.batch_size):
        batch = batch.detach().requires_grad_()
        with torch.enable_grad():
            means = decoder.rough(
                batch, None if label is None else torch.full_like(batch[:, 0], label, dtype=torch.long)
            )
        probes = normal(rng, *means.shape) / noise.pixel_scale(means.detach())
        products.append(torch.autograd.grad(means, batch, probes)[0])
        samples.append(sketch(means.detach()))
        meter.spend(len(batch))
    bank, slopes = torch.cat(samples), torch.cat(products)
    lengths = slopes.norm(dim=1)
    usable = (lengths + bank.norm(dim=1)).isfinite()
    if not usable.any():
        raise InputError(
            f"The generator's images or gradients are NaN or infinite for all {size} latents tried"
            f"{'' if label is None else f' in class {label}'}. Check its weights."
        )
    if not usable.all():
        latents, bank, slopes, lengths = latents[usable], bank[usable], slopes[usable], lengths[usable]
    # A few latents close to overflow must not set the metric for all.
    slopes = slopes * (3 * lengths.quantile(0.8) / lengths.clamp_min(1e-30)).clamp_max(1)[:, None]
    slopes = slopes.cpu().double()
    curvatures, vectors = symmetric_eigen(slopes.T @ slopes / len(slopes))
    return ClassSurvey(latents, bank, curvatures.flip(0).clamp_min(0).to(latents), vectors.T.flip(0).to(latents))


@dataclass(frozen=True)
class Survey:
    """The surveys for a batch whose images come class by class, `counts[i]` of them for `classes[i]`."""

    classes: Sequence[ClassSurvey]
    counts: Sequence[int]

    @property
    def curvatures(self) -> Tensor:
        """(N, 1, d)."""
        return self._per_image([survey.curvatures[None] for survey in self.classes])

    @property
    def rank(self) -> int:
        """How many leading directions an image can inform."""
        curvatures = self.curvatures
        return max(int((curvatures > _FLAT_CURVATURE).sum(-1).max()), min(curvatures.shape[-1], _LEAST_RANK))

    @property
    def basis(self) -> Tensor:
        """(d, d) if the batch has one class, and otherwise (N, d, d)."""
        bases = [survey.basis for survey in self.classes]
        return bases[0] if len(bases) == 1 else self._per_image(bases)

    def spread_starts(self, images: Tensor, count: int) -> Tensor:
        groups = zip(self.classes, images.split(list(self.counts)), strict=True)
        return torch.cat([survey.spread_starts(group, count) for survey, group in groups])

    def nearest_starts(self, images: Tensor, count: int) -> Tensor:
        groups = zip(self.classes, images.split(list(self.counts)), strict=True)
        return torch.cat([survey.latents[survey.nearest(group, count)] for survey, group in groups])

    def _per_image(self, values: list[Tensor]) -> Tensor:
        return torch.cat([value.expand(count, *value.shape) for value, count in zip(values, self.counts, strict=True)])
