"""Brings tensors and arrays to float32 NCHW with black at 0 and white at 1, or says why it cannot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gandensity.errors import InputError, describe
from gandensity.ranges import parse_range, share_outside, to_unit_range

_WHITE = {torch.uint8: 255, torch.uint16: 65535, torch.bool: 1}
_CHANNEL_COUNTS = (1, 3)


def to_images(
    values: Any,
    image_shape: tuple[int, ...] | None = None,
    image_range: Sequence[float] | None = None,
    check_range: bool = True,
) -> Tensor:
    """Returns (N, C, H, W) float32 on the CPU.

    Args:
        values: A tensor, an array or a list of either: one image or many, channels first, last or absent.
        image_shape: The (C, H, W) that they must have, if known.
        image_range: The values that mean black and white. By default it follows from the type.
        check_range: Refuse values that contradict the range. Only simulated, noisy images need False.
    """
    images = _arrange(_to_tensor(values), image_shape)
    if image_range is None and not images.is_floating_point() and images.dtype not in _WHITE:
        raise InputError(
            f"Images of type {images.dtype} have no standard range. "
            "Convert them to uint8, or declare image_range=(0, 255) (--image-range 0 255)."
        )
    black, white = (0, _WHITE.get(images.dtype, 1)) if image_range is None else parse_range("image_range", image_range)
    unit = to_unit_range(images.to(torch.float32, memory_format=torch.contiguous_format), (black, white))
    low, high = (end.item() for end in unit.aminmax())
    if not (np.isfinite(low) and np.isfinite(high)):
        first = int((~unit.isfinite()).flatten(1).any(1).nonzero()[0])
        raise InputError(f"Image {first} has NaN or infinite pixels. Remove or repair it.")
    if not check_range:
        return unit
    found = f"The pixels run from {black + low * (white - black):.3g} to {black + high * (white - black):.3g}"
    # A little overshoot is normal, from resampling filters and from StyleGAN's own samples.
    if low < -0.6 or high > 1.6 or ((low < -0.1 or high > 1.1) and share_outside(unit, margin=0.1) > 0.01):
        raise InputError(
            f"{found}, but black is taken as {black:g} and white as {white:g}. Declare their range, as in "
            "image_range=(-1, 1) or (0, 255) (--image-range on the command line). For simulated images whose noise "
            "leaves the range, pass check_range=False (--no-range-check)."
        )
    if white - black >= 100 and high > 0 and high * (white - black) <= 1 + 1e-6:
        raise InputError(
            f"{found}, but white is taken as {white:g}, so every image would be black. "
            "If 1 means white, declare image_range=(0, 1) (--image-range 0 1)."
        )
    return unit


def _to_tensor(values: Any) -> Tensor:
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = torch.stack(list(values))
        if not isinstance(values, Tensor):
            array = np.asarray(values)
            values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Images must be a tensor or an array of numbers, all of one size ({describe(error)}). "
            "Open files with gd.load_images."
        ) from error
    if values.numel() == 0:
        raise InputError("There are no images. Pass at least one.")
    return values.detach().cpu()


def is_one_image(shape: tuple[int, ...], image_shape: tuple[int, ...] | None) -> bool:
    """Whether an array of this shape is a single image, rather than a batch. Three axes can be either."""
    if len(shape) != 3:
        return len(shape) == 2
    if image_shape is None:
        return shape[2] in _CHANNEL_COUNTS or shape[0] == 3
    return image_shape in (shape, (shape[2], *shape[:2]))


def _arrange(values: Tensor, image_shape: tuple[int, ...] | None) -> Tensor:
    """Tries channels first, then channels last."""
    batch = values[None] if is_one_image(tuple(values.shape), image_shape) else values
    batch = batch[:, None] if batch.dim() == 3 else batch
    layouts = [batch, batch.permute(0, 3, 1, 2)] if batch.dim() == 4 else []
    for layout in layouts:
        if layout.shape[1:] == image_shape or (image_shape is None and layout.shape[1] in _CHANNEL_COUNTS):
            return layout
    if image_shape is None:
        raise InputError(
            f"An array shaped {tuple(values.shape)} does not hold images. "
            "Use (N, C, H, W) or (N, H, W, C) with 1 or 3 channels, or (N, H, W)."
        )
    channels, height, width = image_shape
    raise InputError(
        f"The images are shaped {tuple(values.shape)}, but the generator makes {height}×{width} images with {channels} "
        f"channel{'s' * (channels != 1)}, (N, {channels}, {height}, {width}). Resize or convert them to match."
    )
