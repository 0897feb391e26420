"""Turns options into the library's objects."""

import os
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

import gandensity as gd
from gandensity.errors import InputError


def prepare_device(device: str | None, threads: int | None) -> str | None:
    """Sets the CPU's threads. Returns the device asked for, or else CUDA if there is one."""
    if threads is not None:
        torch.set_num_threads(threads)
    return "cuda" if device is None and torch.cuda.is_available() else device


def open_generator(model: str, device: str | None, threads: int | None, **declared: Any) -> gd.Generator:
    return gd.load_generator(model, device=prepare_device(device, threads), **declared)


def parse_classes(text: str | None) -> list[int] | None:
    if text is None:
        return None
    try:
        return [int(part) for part in text.strip(" ,").replace(",", " ").split() or [""]]
    except ValueError:
        raise InputError(f"--classes takes class numbers, as in 3,5; got {text!r}.") from None


def conditioning(
    generator: gd.Generator, images: gd.ImageSet, label: int | None, own_labels: bool, otherwise: str
) -> tuple[Tensor | None, str]:
    """The labels to condition on, and words for that choice."""
    if label is not None and own_labels:
        raise InputError("Give --label or --own-labels, not both.")
    if not generator.num_classes:
        return None, "none: the generator is unconditional"
    if own_labels:
        if images.labels is None:
            raise InputError("--own-labels needs labels: class folders, or a 'labels' array in the .npz file.")
        return generator.parse_labels(images.labels, len(images)), "each image's own label"
    if label is not None:
        return generator.parse_labels(label, len(images)), f"class {label}"
    return None, f"{otherwise} all {generator.num_classes} classes"


def stated_noise(kind: str, sigma: float | None, gamma: float | None, train: Path | None, hint: str) -> gd.Noise | None:
    """The noise that the options state, or None if its scale is to be fitted on `train`."""
    scale = {"gaussian": "--sigma", "laplace": "--gamma", "maxnorm": "--gamma"}.get(kind)
    options = {"--sigma": sigma, "--gamma": gamma, "--train": train}
    given = [name for name, value in options.items() if value is not None]
    if scale is None:
        if given:
            raise InputError(f"Bernoulli noise has no scale. Drop {given[0]}.")
        return gd.Bernoulli()
    if given not in ([scale], ["--train"]):
        instead = f", not {' with '.join(given)}" if given else ""
        raise InputError(f"--noise {kind} needs its scale: give {scale}{hint}{instead}.")
    if sigma is not None:
        return gd.Gaussian(sigma)
    return None if gamma is None else {"laplace": gd.Laplace, "maxnorm": gd.MaxNorm}[kind](gamma)


def require_picture_path(path: Path | None) -> None:
    """Refuses a path that cannot be written, before the run whose result it would lose."""
    if path is None:
        return
    writable = path.parent.is_dir() and os.access(path.parent, os.W_OK) and not path.is_dir()
    if not writable or Image.registered_extensions().get(path.suffix.lower()) not in ("PNG", "JPEG"):
        raise InputError(f"Cannot write a picture to {path}. Give a .png or .jpg path in a writable folder.")
