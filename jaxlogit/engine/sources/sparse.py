"""SciPy sparse rows. Only the products with X differ, since SciPy's are faster than XLA's."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from jaxlogit.engine.sources.source import HostRows, Source, add, slices
from jaxlogit.engine.threads import WORKERS, in_shares

_LEAST_ROWS, _MOST_ROWS = 2**10, 2**17  # in a block


class SparseRows(HostRows):
    """A block whose X is a CSR array, so that its sums run on the host."""

    def pull_squares(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            squares = self.X**2
        np.minimum(squares.data, np.finfo(values.dtype).max, out=squares.data)
        return self._replace(X=squares).pull(values)

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        X = sparse.hstack([np.ones((len(self.y), 1)), self.X], format="csr")
        return np.stack([(X.T @ (sparse.diags_array(each) @ X)).toarray() for each in values])


@dataclass(frozen=True)
class SparseSource(Source):
    streamed: bool = True  # whatever needs dense rows gets them a window at a time
    _blocks: dict[bytes, list[SparseRows]] = field(default_factory=dict, repr=False)

    @property
    def costs(self) -> tuple[float, float]:
        cells = self.X.nnz / max(self.X.shape[0], 1) + 1
        return 1.2 * cells, 3 * cells**2

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        if self.frame.basis is not None:  # whitened columns are dense
            return super().sum(function, *args)

        def total(blocks: Iterable[SparseRows]) -> Any:
            return add(function(block, *args) for block in blocks)

        if (key := self.frame.centre.tobytes()) not in self._blocks:
            self._blocks[key] = self._split()
        return add(in_shares(total, self._blocks[key]))

    def sample(self, stride: int) -> "SparseSource":
        columns = [c if c is None else c[::stride] for c in self.columns(0, self.X.shape[0])]
        return replace(self, X=self.X[::stride], columns=partial(slices, columns), _blocks={})

    def afresh(self) -> "SparseSource":
        return replace(self, _blocks={})

    def _split(self) -> list[SparseRows]:
        """Blocks padded to a power of two, so that few sizes compile."""
        n = self.X.shape[0]
        count = WORKERS * math.ceil(n / _MOST_ROWS / WORKERS) if n > _LEAST_ROWS else 1
        step = math.ceil(n / count)
        size = max(1 << (step - 1).bit_length(), _LEAST_ROWS)
        return [self._block(start, min(start + step, n), size) for start in range(0, n, step)]

    def _block(self, start: int, stop: int, size: int) -> SparseRows:
        X = sparse.csr_array(self.X[start:stop], dtype=np.float64)
        X.sum_duplicates()
        if self.frame.centre.any():
            # A median is not zero only in a column that is mostly full, so this stays sparse.
            X = X - sparse.csr_array(np.ones((stop - start, 1))) @ sparse.csr_array(
                self.frame.centre[None]
            )
        X.resize(size, X.shape[1])
        y, weight, offset = self.columns(start, stop)
        pad = partial(np.pad, pad_width=(0, size - (stop - start)))
        weight = np.ones(stop - start) if weight is None else weight
        return SparseRows(X, pad(y), pad(weight), None if offset is None else pad(offset)[:, None])
