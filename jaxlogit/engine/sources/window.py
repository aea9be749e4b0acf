"""Rows of a NumPy array, lent to compiled code without a copy.

JAX shares a buffer only if it starts on a 64-byte boundary, which NumPy's arrays do not. So
compiled code gets a flat view that starts on the boundary before the rows, and is told where they
begin. Views have one length, whatever the number of rows, so a new row count compiles nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import derivatives
from jaxlogit.core.rows import Rows, block_rows, sum_blocks
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.products import product

ALIGNMENT = 64
_BLOCK_CELLS = 2**17
# A binary gradient has only matrix-vector products, which are quickest in the first-level cache.
# Older compilers spend more on each turn of a loop than that saves.
_LIGHT_ROWS = 32 if jax.__version_info__ >= (0, 12) else 256
_LIGHT_COLUMN_ROWS = max(_LIGHT_ROWS, 64)  # each column is a read, which must not be too short


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    flat: Array
    y: Array
    weight: Array | None
    offset: Array | None
    # Rows; the first cell's place in `flat`; cells between columns; and for a sample, its stride
    # and first block. One array, since each argument adds to the cost of a call.
    span: Array
    frame: Frame
    column_major: bool = field(default=False, metadata={"static": True})
    gap: int = field(default=0, metadata={"static": True})  # cells between rows, as in X[:, 1:]

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        n_rows, first_cell, column_step, stride, skip = self.span
        d = len(self.frame.centre)
        size = window_rows(d)
        is_light = function is derivatives and args[0].is_binary and args[1] is None
        if is_light and jax.default_backend() == "cpu":
            size = _LIGHT_COLUMN_ROWS if self.column_major else _LIGHT_ROWS

        def read(start: Array) -> Rows:
            def cut(array: Array, at: Array = start, length: int = size) -> Array:
                return lax.dynamic_slice(array, (at,), (length,), allow_negative_indices=False)

            if self.column_major:
                starts = first_cell + start + column_step * jnp.arange(d)
                X = jax.vmap(lambda at: cut(self.flat, at))(starts).T
            else:
                step = d + self.gap
                X = cut(self.flat, first_cell + start * step, size * step - self.gap)
                X = (jnp.pad(X, (0, self.gap)) if self.gap else X).reshape(size, step)[:, :d]
            weight = jnp.ones(size) if self.weight is None else cut(self.weight)
            offset = None if self.offset is None else cut(self.offset)[:, None]
            # Unless stopped, XLA fuses this copy into each product, which then does not vectorise.
            X = self.frame.apply(X)
            if self.column_major:
                return _ColumnMajorRows(
                    lax.optimization_barrier(X.T).T, cut(self.y), weight, offset
                )
            return Rows(lax.optimization_barrier(X), cut(self.y), weight, offset)

        return sum_blocks(function, args, read, n_rows, size, stride, skip, window_rows(d) // size)


class _ColumnMajorRows(Rows):
    """The same products, turned round: XLA would otherwise transpose X for each."""

    def scores(self, theta: Array) -> Array:
        scores = product(theta[:, 1:], self.X.T) + theta[:, :1]
        return scores if self.offset is None else scores + self.offset.T

    def pull(self, values: Array) -> Array:
        return jnp.concatenate([values.sum(1, keepdims=True), product(self.X.T, values.T).T], 1)

    def gram(self, values: Array, single: bool = False) -> Array:
        dtype = jnp.float32 if single else values.dtype
        X = jnp.pad(self.X.T.astype(dtype), ((1, 0), (0, 0)), constant_values=1)
        weighted = (values.astype(dtype)[:, None, :] * X[None]).reshape(-1, len(self.y))
        return product(weighted, X.T).reshape(-1, len(X), len(X))


def window_rows(n_columns: int) -> int:
    """Rows in a window's block. An accelerator's own would be larger than the window."""
    return min(block_rows(n_columns), max(_BLOCK_CELLS // max(n_columns, 16), 256))


def aligned(length: int, dtype: Any) -> np.ndarray:
    """An empty array that JAX can share. Pages that are never touched cost nothing."""
    size = np.dtype(dtype).itemsize
    raw = np.empty(length + ALIGNMENT // size, dtype)
    skip = -_address(raw) % ALIGNMENT // size
    return raw[skip : skip + length]


def padded(values: Array, length: int, least: int) -> np.ndarray:
    """An aligned flat copy of `length` cells, zeroed up to `least` to fill the first block."""
    buffer = aligned(length, shareable_dtype(values.dtype))
    buffer[: values.size].reshape(values.shape)[...] = values
    buffer[values.size : least] = 0
    return buffer


def row_gap(X: np.ndarray) -> int | None:
    """Cells between one row and the next; None if they are many, or a row is not in one piece."""
    gap, rest = divmod(X.strides[0] - X.shape[1] * X.itemsize, X.itemsize)
    is_close = X.strides[1] == X.itemsize and not rest and 0 <= gap <= X.shape[1]
    return 0 if X.flags.c_contiguous else gap if is_close else None


def flat_view(X: Any) -> tuple[np.ndarray, int] | None:
    """X's memory from boundary to boundary, and its first cell's place; None if it is scattered."""
    if not isinstance(X, np.ndarray) or X.dtype != shareable_dtype(X.dtype):
        return None
    if not (X.flags.aligned and X.size and ((gap := row_gap(X)) is not None or X.flags.forc)):
        return None
    flat, size = X[0, :1], X.itemsize
    lead = _address(flat) % ALIGNMENT // size
    length = lead + X.size + (gap or 0) * (len(X) - 1)
    length += -length % (ALIGNMENT // size)
    # The extra cells lie in X's own cache lines, so they exist; nothing uses their values.
    boundary = as_strided(flat, (lead + 1,), (-size,), writeable=False)[lead:]
    return as_strided(boundary, (length,), (size,), writeable=False), lead


def shareable_dtype(dtype: np.dtype) -> np.dtype:
    is_native = dtype.isnative and dtype.itemsize <= 8 and dtype.kind in "fiub"
    return dtype if is_native else np.dtype(np.float64)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
