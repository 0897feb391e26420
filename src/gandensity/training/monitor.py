"""LeGAN's measures as one more curve in a plain training loop."""

from typing import Any

import torch
from torch import Tensor

from gandensity.errors import require_integer
from gandensity.training.distributions import Distribution
from gandensity.training.measures import (
    LeGAN,
    average,
    legan,
    log_likelihoods,
    pair_of_embeddings,
    to_embeddings,
    too_few_to_fit,
)

_BATCHES_PER_REPORT = 10


class LeGANMonitor:
    """Reports LeGAN's measures from the discriminator outputs that a loop has already computed.

    It never calls a network or draws a random number, and it waits for the device only when it reports.

    Args:
        every: Updates between reports. Each report averages about ten batches, evenly spaced.
        distribution: As for `legan`.
        writer: A TensorBoard `SummaryWriter`, which gets the measures and histograms under "legan/".

    Attributes:
        history: Every (step, result) so far.
    """

    def __init__(self, every: int = 50, *, distribution: Distribution | None = None, writer: Any = None) -> None:
        self._every = require_integer("every", every, 1)
        self._stride = max(1, self._every // _BATCHES_PER_REPORT)
        self._distribution, self._writer = distribution, writer
        self._updates = 0
        self._batches: list[tuple[Tensor, Tensor]] = []
        self.history: list[tuple[int, LeGAN]] = []

    def update(self, real_embeddings: Tensor, fake_embeddings: Tensor, step: int | None = None) -> LeGAN | None:
        """Takes one batch, shaped as for `legan`. Returns the measures when a report is due, and otherwise None.

        `step` labels the report; by default it is the number of updates so far.
        """
        self._updates += 1
        until_report = -self._updates % self._every
        if until_report % self._stride == 0:
            self._batches.append((to_embeddings(real_embeddings).clone(), to_embeddings(fake_embeddings).clone()))
        return None if until_report else self._report(self._updates if step is None else step)

    def _report(self, step: int) -> LeGAN | None:
        batches, self._batches = [pair_of_embeddings(*batch) for batch in self._batches], []
        # An epoch's last batch may hold one image, which must not stop the training. If all do, that is an error.
        usable = [batch for batch in batches if not too_few_to_fit(batch[0], self._distribution)]
        if self.history and not usable:
            return None
        batches = usable or batches
        if len(batches) == 1:
            result = legan(*batches[0], self._distribution)
        else:
            result = average(torch.stack([log_likelihoods(*batch, self._distribution) for batch in batches]))
        self.history.append((step, result))
        if self._writer is not None:
            for name, value in scalars(result).items():
                self._writer.add_scalar(name, value, step)
            for name, embeddings in zip(("real", "fake"), batches[-1], strict=True):
                if embeddings.isfinite().all():
                    self._writer.add_histogram(f"legan/{name}_embeddings", embeddings, step, bins="sturges")
        return result


def scalars(result: LeGAN) -> dict[str, float]:
    """The fields under the names that loggers get."""
    return {f"legan/{name}": value for name, value in vars(result).items()}
