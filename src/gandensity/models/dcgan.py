"""The LeGAN paper's networks (tables 1 and 2), for any image size and with optional classes."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gandensity.errors import require_integer
from gandensity.models.generator import MAX_LATENT_DIM

MAX_WIDTH = 512
MAX_CLASSES = 30_000
_SLOPE = 0.2


@dataclass(frozen=True)
class Architecture:
    """Saved generators record these fields, so what they build must never change."""

    image_shape: tuple[int, ...]
    latent_dim: int = 100
    num_classes: int = 0
    width: int = 64

    def __post_init__(self) -> None:
        channels, height, width = self.image_shape
        require_integer("The number of channels", channels, 1, 4)
        require_integer("The images' height", height, 8, 1024)
        require_integer("The images' width", width, 8, 1024)
        require_integer("latent_dim", self.latent_dim, 1, MAX_LATENT_DIM)
        require_integer("num_classes", self.num_classes, 0, MAX_CLASSES)
        require_integer("width", self.width, 1, MAX_WIDTH)

    @property
    def widths(self) -> list[int]:
        """Channels after each halving of the image, down to about 4×4: 64, 128 and 256 in the paper."""
        halvings = max(2, round(math.log2(min(self.image_shape[1:]) / 4)))
        return [self.width * min(2**level, 8) for level in range(halvings)]


class DCGenerator(nn.Module):
    """Table 1, without its batch norm after the sigmoid, which would undo the pixel range."""

    output_range = (0, 1)
    label_format = "index"

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.latent_dim, self.num_classes = architecture.latent_dim, architecture.num_classes
        widths = architecture.widths[::-1]
        self._start = [math.ceil(side / 2 ** len(widths)) for side in architecture.image_shape[1:]]
        # A transposed convolution of a 1×1 input is a matrix product, and faster as one.
        self.entry = nn.Linear(self.latent_dim + self.num_classes, math.prod(self._start) * widths[0], bias=False)
        layers = [*_normalised(widths[0])]
        for inputs, outputs in itertools.pairwise(widths):
            layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), *_normalised(outputs)]
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(widths[-1], architecture.image_shape[0], 4, 2, 1))

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        if labels is not None:
            # As long as a few latents together, or the label would be lost among them.
            z = torch.cat([z, 3 * nn.functional.one_hot(labels, self.num_classes).to(z)], 1)
        features = self.entry(z).unflatten(1, (*self._start, -1)).permute(0, 3, 1, 2)
        _, height, width = self.architecture.image_shape
        return self.layers(features)[..., :height, :width].sigmoid()


class Discriminator(nn.Module):
    """Table 2. Its last layer yields 2×2 values, whose mean is the embedding, with no activation."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.widths
        layers = [nn.Conv2d(architecture.image_shape[0], widths[0], 4, 2, 1), nn.LeakyReLU(_SLOPE, inplace=True)]
        for level, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
            layers += [
                nn.Conv2d(inputs, outputs, 2 if level == len(widths) else 4, 2, 1, bias=False),
                *_normalised(outputs),
            ]
        self.layers = nn.Sequential(*layers)
        # One output for all classes and one for each, as in a projection discriminator.
        self.head = nn.Conv2d(widths[-1], 1 + architecture.num_classes, 4, 2, 1)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        features = self.layers(2 * images - 1)
        # In full precision: clipped weights leave the embeddings too close together for bfloat16.
        with torch.autocast(images.device.type, enabled=False):
            outputs = _mean_of_convolution(self.head, features.float())
        return outputs[:, 0] if labels is None else outputs[:, 0] + outputs.gather(1, 1 + labels[:, None])[:, 0]


def _mean_of_convolution(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """`layer(features).mean((2, 3))` for a 4×4 kernel at stride 2 and padding 1, as one much faster matrix product."""

    def shares(side: int) -> Tensor:
        """(4, side): the share of the outputs in which each tap meets each position."""
        return torch.eye(side + 2, device=features.device, dtype=features.dtype)[1:-1].unfold(1, 4, 2).mean(1).T

    weights = shares(features.shape[2]).T @ layer.weight @ shares(features.shape[3])
    features, weights = (part.permute(0, 2, 3, 1).flatten(1) for part in (features, weights))
    return nn.functional.linear(features, weights, layer.bias)


def _normalised(channels: int) -> tuple[nn.Module, nn.Module]:
    return nn.BatchNorm2d(channels), nn.LeakyReLU(_SLOPE, inplace=True)
