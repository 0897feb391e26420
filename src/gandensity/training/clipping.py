"""LeGAN's weight clipping (section 4)."""

import torch
from torch import nn

from gandensity.errors import require_number


def clip_weights(discriminator: nn.Module, limit: float = 0.02) -> None:
    """Clamps every parameter, batch-norm scales included, to ±`limit` in place. Call it after each update.

    Unlike monitoring, this changes the training.
    """
    limit = require_number("limit", limit, 1e-9, 1e9)
    with torch.no_grad():
        for parameter in discriminator.parameters():
            parameter.clamp_(-limit, limit)
