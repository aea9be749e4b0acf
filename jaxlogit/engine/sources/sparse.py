"""SciPy sparse rows. Only the products with X differ from those of dense ones."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from jaxlogit.core.rows import Block, typical_deviation
from jaxlogit.data.checks import dense, stacked
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.blocks import HostBlock, times
from jaxlogit.engine.sources.source import CENTRE_ROWS, Source, Typical
from jaxlogit.engine.threads import check_abandoned, workers


@dataclass(slots=True)
class SparseBlock(HostBlock):
    """Centred rows in a CSR array, without the intercept's column."""

    X: sparse.csr_array

    def product(self, coefficients: np.ndarray) -> np.ndarray:
        return times(coefficients[..., 1:], self.X.T) + coefficients[..., :1]

    def weighted_sum(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([values.sum(-1, keepdims=True), times(values, self.X)], axis=-1)

    def weighted_squares(self, values: np.ndarray) -> np.ndarray:
        squares = self.X**2
        np.minimum(squares.data, np.finfo(np.float64).max, out=squares.data)
        return replace(self, X=squares).weighted_sum(values)

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        X = sparse.hstack([np.ones((len(self.y), 1)), self.X], format="csr")
        flat = values.reshape(-1, len(self.y))
        grams = np.stack([(X.T @ (sparse.diags_array(each) @ X)).toarray() for each in flat])
        return grams.reshape(*values.shape[:-1], *grams.shape[1:])

    def on_columns(self, columns: np.ndarray) -> "SparseBlock":
        return replace(self, X=self.X[:, columns[1:] - 1])


@dataclass(frozen=True)
class SparseSource(Source):
    """Whatever needs dense rows, such as a frame with a basis, gets them a block at a time."""

    X: sparse.csr_array
    streamed: bool = True

    @property
    def costs(self) -> tuple[float, float]:
        cells = self.X.nnz / max(self.X.shape[0], 1) + 1
        return 1.2 * cells, 3 * cells**2

    def sample(self, stride: int, single: bool = True) -> Self:
        return replace(super().sample(stride, single=False), streamed=True)

    def dense(self, start: int, stop: int) -> np.ndarray:
        return dense(self.X[start:stop])

    def _typical(self) -> Typical:
        rows = stacked([self.X[i : i + 1] for i in self._weighted_rows(CENTRE_ROWS)])
        used, (median, deviation) = np.unique(rows.indices), np.zeros((2, self.n_columns))
        rows = rows[:, used].toarray()
        median[used] = np.sort(rows, axis=0)[len(rows) // 2]
        deviation[used] = typical_deviation(rows - median[used])
        return Typical(median, deviation)

    def _spans(self, width: int) -> list[tuple[int, int]]:
        """Return all rows, or else the same blocks for any width, since they are kept."""
        n = self.n_rows
        if self.frame.basis is not None:
            return super()._spans(width)
        is_small = n <= 1024 or n * (self.costs[0] + 16) * width < tuning.THREAD_CELLS
        count = 1 if is_small else workers() * math.ceil(n / tuning.CHUNK_CELLS / workers())
        size = math.ceil(n / count)
        return [(start, min(start + size, n)) for start in range(0, n, size)]

    def _block(self, start: int, stop: int) -> Block:
        if self.frame.basis is not None:
            return super()._block(start, stop)
        check_abandoned()
        if (X := self._copy.get(key := f"{start}:{stop}")) is None:
            X = sparse.csr_array(self.X[start:stop], dtype=np.float64)
            X.sum_duplicates()
            if self.frame.centre.any():
                # A median is not zero only in a column that is mostly full, so this stays sparse.
                ones = sparse.csr_array(np.ones((stop - start, 1)))
                X = X - ones @ sparse.csr_array(self.frame.centre[None])
            if sparse.issparse(self.X):  # and not on disk
                self._copy[key] = X
        return SparseBlock(*self.values(start, stop).filled(), X)
