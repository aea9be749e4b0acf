"""What a transform may ask of the data. Each answer is made of sums, however the rows are split."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class ColumnValues:
    """The values of one expression, as batches of (values, counts), sorted if for quantiles."""

    batches: Iterable[tuple[np.ndarray, np.ndarray]]
    share: Callable[[Any], list[Any]]  # from these batches' sums to those of all the data
    bounds: tuple[float, float] | None = None  # values outside them do not count

    def total(self, part: Callable[[np.ndarray, np.ndarray], Any]) -> np.ndarray:
        own = np.zeros(())
        for x, counts in self.batches:
            if self.bounds is not None:
                counts = counts * ((self.bounds[0] <= x) & (x <= self.bounds[1]))
            own = own + np.asarray(part(x, counts), float)
        return sum(map(np.asarray, self.share(own.tolist())), np.zeros(()))

    def mean(self) -> tuple[float, float]:
        size, total = self.total(lambda x, counts: [counts.sum(), counts @ x])
        return float(total / size), float(size)

    def range(self) -> list[float]:
        """The least and the greatest value."""
        used = (x[counts > 0] for x, counts in self.batches)
        ends = [float(end) for x in used if len(x) for end in (x.min(), x.max())]
        ends = [end for theirs in self.share(ends) for end in theirs]
        return [min(ends), max(ends)]

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Exact quantiles (R's type 7), found a byte of their bit pattern at a time."""
        positions = shares * (self.mean()[1] - 1)
        ranks = np.concatenate([np.floor(positions), np.ceil(positions)])
        keys, sign = np.zeros(len(ranks), np.uint64), np.uint64(1 << 63)
        for shift in range(56, -1, -8):
            trials = keys[:, None] + (np.arange(256, dtype=np.uint64) << np.uint64(shift))

            def count_below(x: np.ndarray, counts: np.ndarray, trials: Any = trials) -> Any:
                bits = (x + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
                ordered = np.where(bits & sign, ~bits, bits | sign)
                return np.append(0, counts.cumsum())[np.searchsorted(ordered, trials)]

            passed = (self.total(count_below) <= ranks[:, None]).sum(axis=1)
            keys = trials[np.arange(len(ranks)), passed - 1]
        low, high = np.where(keys & sign, keys ^ sign, ~keys).view(np.float64).reshape(2, -1)
        return low + (high - low) * (positions - np.floor(positions))
