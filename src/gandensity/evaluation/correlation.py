"""Rank correlation, with its uncertainty."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy import stats

FEWEST_POINTS = 4


class Correlation(NamedTuple):
    """Spearman's ρ and a 95% interval. All are NaN for fewer than four points, or a constant series."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, first: Sequence[float], second: Sequence[float]) -> "Correlation":
        """The interval is Fisher's, with Fieller's variance for ranks. It takes the points as independent."""
        count = len(first)
        if count < FEWEST_POINTS or len(set(first)) == 1 or len(set(second)) == 1:
            return cls(math.nan, math.nan, math.nan)
        value = float(stats.spearmanr(first, second).statistic)
        # A perfect order would get an interval of no width, so it counts as half a swap of neighbours.
        limit = 1 - 6 / (count * (count**2 - 1))
        centre, margin = math.atanh(max(min(value, limit), -limit)), 1.96 * math.sqrt(1.06 / (count - 3))
        return cls(value, min(math.tanh(centre - margin), value), max(math.tanh(centre + margin), value))

    def __str__(self) -> str:
        return "n/a" if math.isnan(self.value) else f"{self.value:+.2f} ({self.low:+.2f} to {self.high:+.2f})"
