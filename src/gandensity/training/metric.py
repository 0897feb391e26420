"""LeGAN's measures as a torchmetrics metric."""

from typing import Any

import torch
from torch import Tensor

from gandensity.extras import needing_extra
from gandensity.training.distributions import Distribution
from gandensity.training.measures import legan, to_embeddings
from gandensity.training.monitor import scalars

with needing_extra("torchmetrics"):
    from torchmetrics import Metric
    from torchmetrics.utilities import dim_zero_cat


class LeGANMetric(Metric):
    """`legan` on all the embeddings since the last reset, pooled over every process.

    `compute` returns the result's fields as tensors, named "legan/ratio" and so on.

    Args:
        distribution: As for `legan`.
        **settings: Those of `torchmetrics.Metric`.
    """

    is_differentiable = False
    full_state_update = False

    real: list[Tensor]
    fake: list[Tensor]
    width: Tensor

    def __init__(self, distribution: Distribution | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self._distribution = distribution
        # Flat float32, since that is what a process with no batches contributes when the states are gathered.
        self.add_state("real", [], dist_reduce_fx="cat")
        self.add_state("fake", [], dist_reduce_fx="cat")
        self.add_state("width", torch.tensor(1), dist_reduce_fx="max")

    def update(self, real_embeddings: Tensor, fake_embeddings: Tensor) -> None:
        for state, outputs in ((self.real, real_embeddings), (self.fake, fake_embeddings)):
            embeddings = to_embeddings(outputs)
            state.append(embeddings.to(self.device, torch.float32, copy=True).flatten())
            self.width = torch.full_like(self.width, embeddings.shape[1])

    def compute(self) -> dict[str, Tensor]:
        real, fake = (dim_zero_cat(state if len(state) else torch.empty(0)) for state in (self.real, self.fake))
        result = legan(real.view(-1, int(self.width)), fake.view(-1, int(self.width)), self._distribution)
        return {name: torch.tensor(value, device=self.device) for name, value in scalars(result).items()}
