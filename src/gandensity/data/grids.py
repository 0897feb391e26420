"""Saves images as one picture."""

import io
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from gandensity.errors import InputError, describe

_GAP = 2
_LEAST_TILE = 64


def to_rgb_bytes(images: Tensor) -> Tensor:
    """(N, C, H, W) floats to (N, H, W, 3) uint8, clipped."""
    pixels = (images.detach().cpu().nan_to_num(0).clamp(0, 1) * 255).round().to(torch.uint8)
    colour = pixels[:, :3] if pixels.shape[1] >= 3 else pixels[:, :1].expand(-1, 3, -1, -1)
    return colour.permute(0, 2, 3, 1).contiguous()


def _sheet(images: Tensor, columns: int) -> Image.Image:
    """(N, C, H, W) images row by row on white. Small ones are enlarged."""
    tiles = to_rgb_bytes(images)
    zoom = max(1, _LEAST_TILE // tiles.shape[2])
    height, width = (zoom * side for side in tiles.shape[1:3])
    rows = -(-len(tiles) // columns)
    sheet = Image.new("RGB", (columns * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP), "white")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        picture = Image.fromarray(tile.numpy()).resize((width, height), Image.Resampling.NEAREST)
        sheet.paste(picture, (_GAP + column * (width + _GAP), _GAP + row * (height + _GAP)))
    return sheet


def grid_as_png(images: Tensor, columns: int) -> bytes:
    file = io.BytesIO()
    _sheet(images, columns).save(file, "PNG")
    return file.getvalue()


def save_grid(images: Tensor, columns: int, path: Path) -> None:
    try:
        _sheet(images, columns).save(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {path} ({describe(error)}). Give a .png path in a writable folder.") from error


def save_pairs(upper: Tensor, lower: Tensor, columns: int, path: Path) -> None:
    """Writes each image of `upper` above its counterpart in `lower`."""
    save_grid(torch.cat([upper, lower], 2), min(columns, len(upper)), path)
