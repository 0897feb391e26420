"""Means with their uncertainty."""

import math
from typing import NamedTuple

from torch import Tensor


class Mean(NamedTuple):
    """A mean over images. The standard error is NaN for a single image."""

    value: float
    standard_error: float

    @classmethod
    def of(cls, values: Tensor) -> "Mean":
        values = values.double()
        error = values.std().item() / math.sqrt(len(values)) if len(values) > 1 else math.nan
        return cls(values.mean().item(), error)

    def __format__(self, spec: str) -> str:
        spec = spec or ".2f"
        error = "n/a" if math.isnan(self.standard_error) else format(self.standard_error, spec.lstrip("+"))
        return f"{self.value:{spec}} ± {error}"

    def __str__(self) -> str:
        return format(self)
