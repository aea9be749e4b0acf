"""Few rows, copied into one buffer. Its size is fixed, so a new row count compiles nothing."""

import math
from typing import NamedTuple

import numpy as np

from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.sources.window import aligned

_BLOCK_ROWS = 512


def most_rows(cells: int, n_columns: int) -> int:
    return cells // max(n_columns, 16)  # a row costs about that much, however narrow


class Packed(NamedTuple):
    cells: np.ndarray  # blocks, transposed: ones, X, y, weights that sum to 1, and any offset
    n_blocks: int  # in use
    weight: float  # what the weights summed to
    stride: int = 1  # a sample takes every stride-th block

    @classmethod
    def of(cls, source: Source, capacity: int) -> "Packed":
        """With room for `capacity` cells of X."""
        n, d = source.n_rows, source.n_columns
        X, centre = source.dense(0, n), source.frame.centre
        y, weight, offset = source.columns(0, n)
        if source.frame.basis is not None:
            X, centre = source.frame.apply(X), np.zeros(d)
        total = float(n if weight is None else weight.sum())
        n_blocks, room = math.ceil(n / _BLOCK_ROWS), math.ceil(most_rows(capacity, d) / _BLOCK_ROWS)
        shape = room, d + 3 + (offset is not None), _BLOCK_ROWS
        cells = aligned(math.prod(shape), np.float64).reshape(shape)
        with np.errstate(all="ignore"):  # a NaN is traced back to its cell later
            for index in range(n_blocks):
                start = index * _BLOCK_ROWS
                rows, block = slice(start, start + _BLOCK_ROWS), cells[index, :, : n - start]
                np.subtract(X[rows].T, centre[:, None], out=block[1 : d + 1])
                block[0], block[d + 1] = 1, y[rows]
                block[d + 2] = (1 if weight is None else weight[rows]) / total
                if offset is not None:
                    block[d + 3] = offset[rows]
        cells[n_blocks - 1, :, block.shape[1] :] = 0
        return cls(cells, n_blocks, total)

    def sample(self, stride: int) -> "Packed":
        return self._replace(n_blocks=math.ceil(self.n_blocks / stride), stride=stride)

    def reach(self, move: np.ndarray) -> float:
        """The most that this move of theta changes any score."""
        return abs(move @ self.cells[: self.n_blocks, : move.shape[1]]).max()
