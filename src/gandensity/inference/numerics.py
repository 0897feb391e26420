"""Small tensor helpers that the estimators share."""

import functools
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

SKETCH_WIDTH = 8192


def wide_dtype(device: torch.device) -> torch.dtype:
    """The precision in which energies and weights are summed. MPS has no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def wide_sum(values: Tensor) -> Tensor:
    return values.sum(-1, dtype=wide_dtype(values.device))


def half_square(vectors: Tensor) -> Tensor:
    """½‖v‖² over the last axis."""
    return 0.5 * wide_sum(vectors.square())


def log_mean_exp(values: Tensor, dim: int = -1) -> Tensor:
    return values.logsumexp(dim) - math.log(values.shape[dim])


def geometric(first: float, last: float, progress: float) -> float:
    """Runs from `first` to `last` by equal factors, as `progress` runs from 0 to 1."""
    return first * (last / first) ** progress


def random_stream(seed: int, purpose: str, index: int = 0, device: torch.device | str = "cpu") -> torch.Generator:
    """Independent random numbers for each seed, purpose and index."""
    key = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return torch.Generator(device).manual_seed(int(key.generate_state(1, np.uint64)[0]))


def normal(rng: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=rng, device=rng.device, dtype=torch.float32)


def uniform(rng: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=rng, device=rng.device, dtype=wide_dtype(rng.device))


def select(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` with the condition on the leading axes. Unlike a product, it drops NaNs."""
    return torch.where(condition.view(*condition.shape, *[1] * (chosen.dim() - condition.dim())), chosen, otherwise)


def take_chains(values: Tensor, index: Tensor) -> Tensor:
    """Picks chains `index` (N, K) from `values` (N, C, ...)."""
    return values[torch.arange(len(index), device=index.device)[:, None], index]


def farthest_first(separations: Tensor, count: int) -> Tensor:
    """Indices (N, count) from distances (N, C, C): point 0, then each time the point farthest from those picked."""
    picks = [torch.zeros_like(separations[:, 0, :1], dtype=torch.long)]
    to_picked = separations[:, 0]
    while len(picks) < count:
        picks.append(to_picked.argmax(1, keepdim=True))
        to_picked = torch.minimum(to_picked, take_chains(separations, picks[-1])[:, 0])
    return torch.cat(picks, 1)


def symmetric_eigen(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues and eigenvectors, found in float64 on the CPU, which every device can reach."""
    values, vectors = torch.linalg.eigh(matrices.cpu().double())
    return values.to(matrices), vectors.to(matrices)


def sketch(pixels: Tensor) -> Tensor:
    """Shortens (..., D) to at most SKETCH_WIDTH, keeping inner products in expectation (a count sketch)."""
    excess = -pixels.shape[-1] % SKETCH_WIDTH
    if pixels.shape[-1] <= SKETCH_WIDTH:
        return pixels
    signed = torch.nn.functional.pad(pixels * _signs(pixels.shape[-1], pixels.device), (0, excess))
    return signed.unflatten(-1, (-1, SKETCH_WIDTH)).sum(-2)


@functools.lru_cache(maxsize=2)
def _signs(count: int, device: torch.device) -> Tensor:
    return (2.0 * torch.randint(2, (count,), generator=torch.Generator().manual_seed(0)) - 1).to(device)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32, whose ten bits would perturb the scored density, and restores the settings after."""
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    saved = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, saved, strict=True):
            backend.fp32_precision = precision
