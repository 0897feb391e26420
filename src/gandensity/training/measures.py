"""LeGAN's likelihood difference and ratio (Eghbal-zadeh and Widmer, 2017, equations 5 to 7)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gandensity.errors import InputError, describe
from gandensity.training.distributions import Density, DiagonalNormal, Distribution, RunningGaussian

_JACKKNIFE_GROUPS = 10
_FEWEST_FOR_ERRORS = 4


@dataclass(frozen=True)
class LeGAN:
    """The two measures, where ℓ is the density of real embeddings and ā a batch's mean embedding.

    Attributes:
        difference: ℓ(ā_real) - ℓ(ā_fake). It falls toward 0 as the two sets meet.
        ratio: The smaller of the two over the larger. It rises toward 1.
        log_ratio: Its logarithm, which stays finite where the ratio underflows.
        real_log_likelihood, fake_log_likelihood: log ℓ(ā_real) and log ℓ(ā_fake).
        difference_error, ratio_error, log_ratio_error: Standard errors; NaN if there is too little data.
    """

    difference: float
    ratio: float
    log_ratio: float
    real_log_likelihood: float
    fake_log_likelihood: float
    difference_error: float
    ratio_error: float
    log_ratio_error: float

    def __str__(self) -> str:
        names = ("difference", "ratio", "log_ratio")
        return ", ".join(f"{name} {getattr(self, name):.3g} ± {getattr(self, f'{name}_error'):.2g}" for name in names)


def legan(real_embeddings: Any, fake_embeddings: Any, distribution: Distribution | None = None) -> LeGAN:
    """Measures how well generated images' embeddings fit the distribution of real images' embeddings.

    Args:
        real_embeddings: The discriminator's outputs before its last activation: scalars (N,), vectors (N, K),
            or patches (N, H, W) or (N, K, H, W), which are averaged per image.
        fake_embeddings: The same for generated images, of which there may be another number.
        distribution: By default a diagonal Gaussian is fitted to `real_embeddings`. Otherwise a
            `RunningGaussian`, a fixed density with a `log_prob`, or a function that fits one to (N, K) embeddings.

    Example:
        >>> import gandensity as gd
        >>> gd.legan([1.0, 3.0], [-1.0, 1.0]).log_ratio  # two standard deviations apart
        -2.0
    """
    real, fake = pair_of_embeddings(real_embeddings, fake_embeddings)
    whole = log_likelihoods(real, fake, distribution)
    groups = min(_JACKKNIFE_GROUPS, len(real), len(fake))
    if groups < _FEWEST_FOR_ERRORS:
        return _result(whole, _measures(whole), torch.full((2,), math.nan))
    kept = ([part[torch.arange(len(part)) % groups != group] for part in (real, fake)] for group in range(groups))
    left_out = _measures(torch.stack([_evaluate(some_real, some_fake, distribution) for some_real, some_fake in kept]))
    return _result(whole, _measures(whole), left_out.std(0, correction=0) * math.sqrt(groups - 1))


def average(batches: Tensor) -> LeGAN:
    """The mean over several batches' `log_likelihoods` (B, 2). The ratio's mean is geometric."""
    measures = _measures(batches)
    errors = measures.std(0, correction=0) / torch.tensor(len(batches) - 1.0).sqrt()
    return _result(batches.mean(0), measures.mean(0), errors)


def log_likelihoods(real: Tensor, fake: Tensor, distribution: Distribution | None = None) -> Tensor:
    """log ℓ(ā_real) and log ℓ(ā_fake) for one `pair_of_embeddings`. A running reference takes the batch in."""
    if too_few_to_fit(real, distribution):
        raise InputError(
            "One real embedding has no variance to fit. Pass two or more, or distribution=gd.RunningGaussian()."
        )
    if isinstance(distribution, RunningGaussian):
        distribution.observe(real)
    return _evaluate(real, fake, distribution)


def too_few_to_fit(real: Tensor, distribution: Distribution | None) -> bool:
    return len(real) < 2 and not isinstance(distribution, Density)


def pair_of_embeddings(real_outputs: Any, fake_outputs: Any) -> tuple[Tensor, Tensor]:
    """Both as (N, K) float64 on the CPU."""
    real, fake = (to_embeddings(outputs).cpu().double() for outputs in (real_outputs, fake_outputs))
    if real.shape[1] != fake.shape[1]:
        raise InputError(
            f"The real embeddings have {real.shape[1]} values each, but the fake ones {fake.shape[1]}. "
            "Take both from the same layer, with images along the first axis."
        )
    return real, fake


def to_embeddings(outputs: Any) -> Tensor:
    """(N, K), detached, on the outputs' own device."""
    try:
        values = outputs.detach() if isinstance(outputs, Tensor) else torch.tensor(outputs, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Embeddings must be one tensor or array of numbers ({describe(error)}). "
            "For a discriminator with several outputs, pass one of them."
        ) from error
    if values.numel() == 0:
        raise InputError("There are no embeddings. Pass the discriminator's outputs for real and generated images.")
    values = torch.atleast_1d(values.to(torch.promote_types(values.dtype, torch.float32)))
    if values.dim() <= 2:
        return values.reshape(len(values), -1)
    return (values[:, None] if values.dim() == 3 else values).flatten(2).mean(2)


def _evaluate(real: Tensor, fake: Tensor, distribution: Distribution | None) -> Tensor:
    fit = DiagonalNormal.fit if distribution is None else distribution
    density = fit if isinstance(fit, Density) else fit(real) if callable(fit) else None
    if not isinstance(density, Density):
        raise InputError(
            "distribution must have a log_prob method, as torch.distributions do, or be a function that returns "
            f"such an object; got {distribution!r}."
        )
    return density.log_prob(torch.stack([real.mean(0), fake.mean(0)])).detach().reshape(2, -1).sum(1)


def _measures(log_likelihoods: Tensor) -> Tensor:
    """(..., 2) log-likelihoods to (..., 2): the difference and the log-ratio."""
    real, fake = log_likelihoods.unbind(-1)
    log_ratio = -(real - fake).abs()
    log_difference = torch.maximum(real, fake) + (-log_ratio.expm1()).log()
    return torch.stack([(real - fake).sign() * log_difference.exp(), log_ratio + 0.0], -1)  # never -0


def _result(log_likelihoods: Tensor, measures: Tensor, errors: Tensor) -> LeGAN:
    (real, fake), (difference, log_ratio) = log_likelihoods.tolist(), measures.tolist()
    ratio, (difference_error, log_ratio_error) = math.exp(log_ratio), errors.tolist()
    return LeGAN(difference, ratio, log_ratio, real, fake, difference_error, ratio * log_ratio_error, log_ratio_error)
