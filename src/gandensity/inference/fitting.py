"""Fits a Gaussian to the posterior around each mode, from gradients at the Gaussian's own draws.

Draws see what one Jacobian cannot: a ReLU network's kinks, ridges that curve, and a normalised latent, whose
mode slides to the origin while its mass stays on a shell. A poor fit loosens the bound but never breaks it.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from gandensity.inference.gaussians import Gaussians
from gandensity.inference.numerics import normal, select, sketch, symmetric_eigen
from gandensity.inference.target import Target

MAX_RANK = 512
START_STIFFNESS = 0.4
# How far one round moves the covariance, the scale of the flat directions, and the mean.
MATCH_RATE, TAIL_RATE, MEAN_RATE = 1.5, 0.04, 0.8
MOMENTUM = 0.3
# The Jacobian is taken this far through the rounds, once the mean has settled.
JACOBIAN_AT = 0.3
JACOBIAN_TRUST = 0.7
# In posterior standard deviations, so that the differences average over kinks.
JACOBIAN_STEP = 0.5
# The p-norm that stands in for ℓ∞.
SHARPNESS = 100.0


def fit_gaussians(
    target: Target,
    curvatures: Tensor,
    centres: Tensor,
    *,
    rank: int,
    rounds: int,
    draws: int,
    jacobian: bool,
    rng: torch.Generator,
) -> Gaussians:
    """Fits one Gaussian from each of `centres` (N, K, d), with a full covariance in the first `rank` coordinates.

    Each costs `rounds * draws` evaluations, and (rank + 1) / 2 more with `jacobian`.
    """
    count, components, size = centres.shape
    # Starts wide, since matching shrinks a direction much faster than it widens one.
    scales = (1 + START_STIFFNESS * curvatures[..., :rank]).rsqrt().expand(count, components, rank)
    fit = Gaussians(centres[:, :, None], torch.diag_embed(scales), centres.new_ones(count, components, 1, 1))
    settled, drift = [], torch.zeros_like(fit.mean)
    for index in range(rounds):
        white = normal(rng, count, components, draws, size)
        points = fit.mean + fit.stretch(white)
        energy, gradient = target(points.flatten(1, 2), rough=True, sharpness=SHARPNESS)
        alive = energy.isfinite().view(white.shape[:3])
        slopes = select(alive, fit.pull_back(gradient.view_as(points) + points), white)
        if jacobian and index == int(JACOBIAN_AT * rounds):
            fit, white, slopes = _apply_jacobian(target, fit, white, slopes)
        # Where draws overflow, the gradient says nothing of the wall, so step away from them instead.
        step = select(alive.all(2), -MEAN_RATE * _newton_step(white, slopes), (white * alive[..., None]).mean(2, True))
        drift = MOMENTUM * drift + fit.stretch(step)
        patience = 1 + 4 * max(0.0, index / rounds - 0.5)
        fit = _match(replace(fit, mean=fit.mean + drift), white, slopes, MATCH_RATE / rank / patience)
        if index >= 2 * rounds // 3:
            settled.append(fit.mean)
    return replace(fit, mean=torch.stack(settled).mean(0))


def _centred(draws: Tensor) -> Tensor:
    return draws - draws.mean(2, keepdim=True)


def _newton_step(white: Tensor, slopes: Tensor) -> Tensor:
    """The mean gradient, divided by the curvature that the draws show along it."""
    gradient = (slopes - white).mean(2, keepdim=True)  # the draws' own mean is a control variate
    direction = torch.nn.functional.normalize(gradient, dim=-1).mT
    curvature = (_centred(slopes) @ direction).square().sum(2, keepdim=True) / (white.shape[2] - 1)
    return gradient / curvature.sqrt().clamp_min(1)


def _match(fit: Gaussians, white: Tensor, slopes: Tensor, rate: float) -> Gaussians:
    """Updates the covariance.

    With U and G the centred draws and gradients, the new covariance S solves S (rate GᵀG) S + S = I + rate UᵀU
    in white coordinates, as in batch-and-match variational inference. A Gaussian posterior is an exact fixed point.
    """
    rank = fit.rank
    white, slopes = _centred(white), _centred(slopes)
    widen = _gram_function(white[..., :rank] * rate**0.5, lambda value: (1 + value).sqrt())
    shrink = _gram_function(widen(slopes[..., :rank] * rate**0.5), lambda value: (0.5 + (0.25 + value).sqrt()).rsqrt())
    tail_scale = fit.tail_scale
    if rank < white.shape[-1]:
        pull, reach = ((white * other)[..., rank:].sum((2, 3), keepdim=True) for other in (slopes, white))
        tail_scale = tail_scale * (pull / reach).clamp(0.25, 4) ** -TAIL_RATE
    return Gaussians(fit.mean, shrink(widen(fit.factor.mT)).mT, tail_scale)


def _gram_function(rows: Tensor, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Right multiplication by f(rowsᵀ rows), for f(0) = 1, at the cost of the few rows alone."""
    wide = rows.cpu().double()
    values, vectors = symmetric_eigen(wide @ wide.mT)
    values = values.clamp_min(1e-9)
    directions = ((vectors * values.rsqrt()[..., None, :]).mT @ wide).to(rows)
    scaled = (function(values).clamp_min(1e-3) - 1).to(rows)[..., None] * directions
    return lambda vectors: vectors + (vectors @ directions.mT) @ scaled


def _apply_jacobian(target: Target, fit: Gaussians, white: Tensor, slopes: Tensor) -> tuple[Gaussians, Tensor, Tensor]:
    """Blends in the Gauss-Newton precision I + JᵀJ/σ² at the mean, and moves the draws to the new coordinates.

    It is trusted as far as it predicts the gradients seen, so entirely for a linear generator.
    """
    rank = fit.rank
    identity = torch.eye(rank, device=white.device, dtype=white.dtype)
    precision = _gauss_newton(target, fit) + fit.factor @ fit.factor.mT
    precision = select(precision.isfinite().all(-1).all(-1), precision, identity)
    draws, seen = _centred(white)[..., :rank], _centred(slopes)[..., :rank]
    predicted = draws @ precision - draws
    agreement = (predicted * (seen - draws)).sum((2, 3), keepdim=True) / predicted.square().sum((2, 3), keepdim=True)
    trust = agreement.nan_to_num(0).clamp(JACOBIAN_TRUST, 1)
    values, vectors = symmetric_eigen(torch.lerp(identity, precision, trust))
    roots = values.clamp_min(1e-4).sqrt()[..., None, :]
    white = torch.cat([white[..., :rank] @ vectors * roots, white[..., rank:]], -1)
    slopes = torch.cat([slopes[..., :rank] @ vectors / roots, slopes[..., rank:]], -1)
    return replace(fit, factor=(vectors / roots).mT @ fit.factor), white, slopes


def _gauss_newton(target: Target, fit: Gaussians) -> Tensor:
    """JᵀJ/σ² (N, K, k, k) in white coordinates, by finite differences, one Gaussian's Jacobian at a time."""
    count, components, _, size = fit.mean.shape
    moves = torch.nn.functional.pad(JACOBIAN_STEP * fit.factor, (0, size - fit.rank, 1, 0))
    products = []
    for component in range(components):
        pending: list[Tensor] = []
        for _, means in target.means(fit.mean[:, component] + moves[:, component]):
            if not pending:
                centre = means[:, :1]
            pending.append(sketch((means - centre) / (JACOBIAN_STEP * target.noise.pixel_scale(centre))))
            if sum(part.shape[1] for part in pending) > fit.rank:
                jacobian = torch.cat(pending, 1)[:, 1:]
                products.append(jacobian @ jacobian.mT)
                pending = []
    return torch.cat(products).view(components, count, fit.rank, fit.rank).transpose(0, 1)
