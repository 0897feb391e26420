"""Pixel ranges, for images and for generators' outputs."""

import math
from typing import Any

from torch import Tensor

from gandensity.errors import InputError

Range = tuple[float, float]


def parse_range(name: str, value: Any) -> Range:
    """Returns (black, white) as floats."""
    try:
        black, white = (float(end) for end in value)
    except (TypeError, ValueError):
        black = white = math.nan
    if not (math.isfinite(black) and math.isfinite(white) and black < white):
        raise InputError(f"{name} must be two numbers, black then white, such as (-1, 1); got {value!r}.")
    return black, white


def to_unit_range(pixels: Tensor, pixel_range: Range) -> Tensor:
    """Maps black to 0 and white to 1, without clipping."""
    black, white = pixel_range
    return pixels if pixel_range == (0, 1) else (pixels - black) / (white - black)


def share_outside(unit_pixels: Tensor, margin: float) -> float:
    """The share of values that lie more than `margin` outside [0, 1]."""
    return int(((unit_pixels < -margin) | (unit_pixels > 1 + margin)).sum()) / unit_pixels.numel()
