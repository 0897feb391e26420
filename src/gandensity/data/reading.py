"""Reads images from .npz and .npy files, image files and folders."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from gandensity.data.pixels import is_one_image, to_images
from gandensity.errors import InputError, describe, require_integer

# 16 GiB as float32, or over 5,000 colour images at 512×512.
MAX_VALUES = 1 << 32

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_IMAGE_KEYS = ("images", "x", "data", "arr_0")
_LABEL_KEYS = ("labels", "y", "targets", "arr_1")


@dataclass(frozen=True, repr=False)
class ImageSet:
    """Images with their labels and names.

    Attributes:
        images: float32 (N, C, H, W), with black at 0 and white at 1.
        labels: Class indices (N,), or None if the source has none.
        names: Each image's path within its folder, or its row in the array.
    """

    images: Tensor
    labels: Tensor | None
    names: list[str]

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"ImageSet(shape={tuple(self.images.shape)}, labelled={self.labels is not None})"


def load_images(
    source: str | os.PathLike[str],
    *,
    limit: int | None = None,
    classes: Sequence[int] | None = None,
    seed: int = 0,
    image_shape: Sequence[int] | None = None,
    image_range: Sequence[float] | None = None,
    check_range: bool = True,
) -> ImageSet:
    """Opens an .npz or .npy file, an image file or a folder of images. No code in them is run.

    Args:
        source: The path. Subfolders are classes: by their numbers if all are named by one, else in sorted order.
        limit: Keep a seeded sample of this many, balanced over the classes, and chosen before decoding.
        classes: Keep only these labels.
        seed: Chooses the sample.
        image_shape: The (C, H, W) required, usually `generator.image_shape`.
        image_range: The array values that mean black and white, if they are not the type's own.
        check_range: Pass False for simulated images, whose noise leaves the range.
    """
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    shape = None if image_shape is None else tuple(image_shape)
    if path.suffix.lower() in (".npz", ".npy") and path.is_file():
        array, labels = _open_arrays(path, shape)
        rows = _choose(path, len(array), labels, limit, classes, seed)
        _require_size(path, len(rows) * array[0].size)
        values, names = array[rows], [str(row) for row in rows]
    else:
        if image_range is not None:
            raise InputError(f"{path} holds image files, whose range is fixed by their format. Drop the image range.")
        files, labels = _list_files(path)
        rows = _choose(path, len(files), labels, limit, classes, seed)
        values = _decode_all(path, [files[row] for row in rows], shape)
        names = [files[row].relative_to(path if path.is_dir() else path.parent).as_posix() for row in rows]
    try:
        images = to_images(values, shape, image_range, check_range)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return ImageSet(images, None if labels is None else torch.from_numpy(labels[rows]), names)


def _choose(
    path: Path, count: int, labels: np.ndarray | None, limit: int | None, classes: Sequence[int] | None, seed: int
) -> np.ndarray:
    """Ascending rows. A larger limit keeps all that a smaller one chose."""
    rows = np.arange(count)
    if classes is not None:
        if labels is None:
            raise InputError(f"{path} has no labels, so it cannot be filtered by class.")
        if missing := sorted(set(classes) - set(labels.tolist())):
            raise InputError(f"{path} has no image of class {missing[0]}. Its labels run up to {labels.max()}.")
        rows = rows[np.isin(labels, classes)]
    if limit is None or require_integer("limit", limit, 1) >= len(rows):
        return rows
    rows = np.random.default_rng(require_integer("seed", seed, 0)).permutation(rows)
    if labels is not None:  # deal the classes out in turn
        by_class = labels[rows].argsort(kind="stable")
        ordered = labels[rows][by_class]
        turn = np.empty_like(rows)
        turn[by_class] = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
        rows = rows[turn.argsort(kind="stable")]
    return np.sort(rows[:limit])


def _require_size(path: Path, values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(f"{path} holds over {MAX_VALUES:,} pixel values. Take a sample with limit (--limit).")


def _open_arrays(path: Path, shape: tuple[int, ...] | None) -> tuple[np.ndarray, np.ndarray | None]:
    labels = None
    try:
        opened = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(opened, np.ndarray):
            array = opened
        else:
            with opened:
                if sum(member.file_size for member in opened.zip.infolist()) > 4 * MAX_VALUES:
                    raise InputError(f"{path} unpacks to over 16 GiB. Save it as .npy, which is read in part.")
                keys = {key.lower(): key for key in opened.files}
                only = list(keys) if len(keys) == 1 else []
                image_key = next((keys[key] for key in (*_IMAGE_KEYS, *only) if key in keys), None)
                if image_key is None:
                    raise InputError(f"{path} has the arrays {opened.files}. Save the images under the name 'images'.")
                array = opened[image_key]
                labels = next((opened[keys[key]] for key in _LABEL_KEYS if keys.get(key, image_key) != image_key), None)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are never unpickled ({type(error).__name__}). "
            "Save plain numeric arrays with numpy.save or numpy.savez."
        ) from error
    if not isinstance(array, np.ndarray) or array.ndim == 0 or array.size == 0:
        raise InputError(f"{path} holds no images.")
    if is_one_image(array.shape, shape):
        array = array[None]
    return array, None if labels is None else _class_indices(path, labels, len(array))


def _class_indices(path: Path, labels: np.ndarray, count: int) -> np.ndarray:
    if labels.dtype.kind in "US":
        labels = _number_classes(labels.astype(str).ravel().tolist())
    elif labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.size != count or labels.dtype.kind not in "iufb" or (labels % 1 != 0).any():
        raise InputError(
            f"{path} has {count} images, but its labels are {labels.dtype} shaped {labels.shape}. "
            "Save one whole number for each image, or no labels."
        )
    return labels.ravel().astype(np.int64)


def _number_classes(names: list[str]) -> np.ndarray:
    if all(name.isdecimal() and len(name) < 10 for name in names):
        return np.array([int(name) for name in names], dtype=np.int64)
    return np.unique(names, return_inverse=True)[1].astype(np.int64)


def _list_files(path: Path) -> tuple[list[Path], np.ndarray | None]:
    if path.is_file():
        if path.suffix.lower() not in _IMAGE_SUFFIXES:
            raise InputError(f"Cannot read {path}. Give an .npz or .npy file, an image file or a folder of images.")
        return [path], None
    files, seen = [], set()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        if os.path.realpath(folder) in seen:  # a link back to a folder above
            subfolders.clear()
            continue
        seen.add(os.path.realpath(folder))
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        files += [file for file in visible if file.suffix.lower() in _IMAGE_SUFFIXES]
    if not files:
        raise InputError(f"There are no images in {path}. Looked for {', '.join(sorted(_IMAGE_SUFFIXES))}.")
    places = [file.parts[len(path.parts) :] for file in files]
    in_classes = all(len(place) > 1 for place in places)
    return files, _number_classes([place[0] for place in places]) if in_classes else None


def _decode_all(path: Path, files: list[Path], shape: tuple[int, ...] | None) -> np.ndarray:
    """float32 (N, C, H, W). Grey files may be stored as colour and the reverse, since neither loses anything."""
    first = _decode(files[0])
    size = first.shape[1:] if shape is None else shape[1:]
    _require_size(path, len(files) * first.size)
    images = []
    for index, file in enumerate(files):
        image = _decode(file) if index else first
        if image.shape[1:] != size:
            wanted = f"{files[0].name} is" if shape is None else "the generator makes"
            raise InputError(
                f"{file} is {image.shape[1]}×{image.shape[2]}, but {wanted} {size[0]}×{size[1]}. "
                "Resize the images as in the generator's training."
            )
        if shape is not None and len(image) > shape[0]:
            if not (image == image[:1]).all():
                raise InputError(f"{file} is in colour, but the generator makes grey images. Convert it to grey.")
            image = image[:1]
        images.append(image)
    channels = shape[0] if shape is not None and shape[0] == 3 else max(len(image) for image in images)
    return np.stack([np.broadcast_to(image, (channels, *size)) for image in images])


def _decode(file: Path) -> np.ndarray:
    try:
        with Image.open(file, formats=_PILLOW_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):
                return np.asarray(image, dtype=np.float32)[None] / 65535
            if image.mode in ("I", "F"):
                raise InputError(f"{file} has 32-bit pixels, with no standard range. Save it with 8 or 16 bits.")
            if image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255):
                raise InputError(f"{file} has transparent pixels. Flatten it onto the background used in training.")
            pixels = np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"), dtype=np.float32)
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot decode {file} ({describe(error)}). Remove or replace it.") from error
    return np.atleast_3d(pixels).transpose(2, 0, 1) / 255
