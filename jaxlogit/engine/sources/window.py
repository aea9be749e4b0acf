"""A pass over a tall NumPy array, compiled for its width, which reads each row only once.

BLAS reads a block twice, for the scores and for the gradient. Compiled code can do both while a few
rows are in the first-level cache. JAX shares a buffer only if it starts on a 64-byte boundary,
which NumPy's arrays do not, so it gets *windows*: flat views that start on the boundary before
their rows. They have one length, so for rows in C order a new row count compiles nothing.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import jax
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from jaxlogit.core.arrays import Array, as_array, jnp
from jaxlogit.core.rows import Rows, Summable, block_rows, sum_blocks
from jaxlogit.core.tracing import jit
from jaxlogit.engine import tuning
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.sources.compiled_row import ALIGNMENT, aligned
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source, add
from jaxlogit.engine.threads import check_abandoned, in_shares, workers
from jaxlogit.products import product

T = TypeVar("T")

# Rows in a block. Older compilers spend more on each turn.
_FEW_ROWS = 32 if jax.__version_info__ >= (0, 12) else 256


@dataclass(frozen=True)
class Windows:
    """A `Summable` of all the windows on a source."""

    source: Source
    windows: list["_Window"]
    compiling: Future

    @classmethod
    def of(
        cls, source: Source, function: Callable[..., object], args: tuple[object, ...]
    ) -> Summable:
        """Return windows, compiling on another core; or the source, if it needs a copy."""
        is_on_cpu = jax.default_backend() == "cpu" and not source.compiles_each_shape
        if not is_on_cpu or (view := _flat_view(source.X)) is None:
            return source
        n, d = source.X.shape
        size = block_rows(d)
        capacity = max(tuning.TALL_CELLS // 8 // max(d, 16) // size, 16) * size
        count = workers() * math.ceil(n / (capacity - size) / workers())
        starts = range(0, max(n - size + 1, 1), size * math.ceil(n / count / size))
        stops = [*starts[1:], n]  # so the last window has at least one whole block
        spans = zip(starts, stops, strict=True)
        opened = (_open(source, *view, *span, capacity) for span in spans)
        windows = [window for window in opened if window is not None]
        if len(windows) < len(starts):
            return source

        def compile_pass() -> None:
            with host_settings():
                _sum_window(
                    jax.tree_util.Partial(function),
                    replace(windows[0], span=np.zeros(3, int)),
                    args,
                )

        background = ThreadPoolExecutor(1)
        compiling = background.submit(compile_pass)
        background.shutdown(wait=False)
        return cls(source, windows, compiling)

    def sum(self, function: Callable[..., T], *args: object, width: int = 1) -> T:
        def part(window: _Window) -> T:
            check_abandoned()
            return _sum_window(jax.tree_util.Partial(function), window, args)

        def total(windows: Iterable[_Window]) -> T:
            return add(map(part, windows))

        self.compiling.result()
        return add(in_shares(total, self.windows))

    def spread(self) -> np.ndarray:
        return self.source.spread()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Window:
    flat: Array
    values: tuple[Array, Array | None, Array | None]  # y, weight and offset
    span: Array  # rows; the first cell's place in `flat`; and cells between columns
    frame: Frame
    block: int = field(metadata={"static": True})  # rows
    gap: int | None = field(metadata={"static": True})  # cells between rows; None in column order


@partial(jit, on_cpu=True)
def _sum_window(function: Callable[..., T], window: _Window, args: tuple[object, ...]) -> T:
    (n_rows, first_cell, column_step), size, gap = window.span, window.block, window.gap
    d = len(window.frame.centre)

    def read(start: Array) -> Rows:
        def cut(array: Array, at: Array = start, length: int = size) -> Array:
            return as_array(
                lax.dynamic_slice(array, (at,), (length,), allow_negative_indices=False)
            )

        y, weight, offset = jax.tree.map(cut, window.values)
        values = y, jnp.ones(size) if weight is None else weight, offset
        # Without the barriers, XLA fuses the copy into each product, which then does not vectorise.
        if gap is None:
            starts = first_cell + start + column_step * jnp.arange(d)
            X = window.frame.apply(jax.vmap(lambda at: cut(window.flat, at))(starts).T)
            return _ColumnMajorRows(lax.optimization_barrier(X.T).T, *values)
        X = cut(window.flat, first_cell + start * (d + gap), size * (d + gap) - gap)
        X = (jnp.pad(X, (0, gap)) if gap else X).reshape(size, d + gap)[:, :d]
        return Rows(lax.optimization_barrier(window.frame.apply(X)), *values)

    return sum_blocks(function, args, read, n_rows, size)


class _ColumnMajorRows(Rows):
    """The same products for one fit, turned round: XLA would otherwise transpose X for each."""

    def product(self, coefficients: Array) -> Array:
        return as_array(product(coefficients[:, 1:], self.X.T)) + coefficients[:, :1]

    def weighted_sum(self, values: Array) -> Array:
        return jnp.concatenate([values.sum(1, keepdims=True), product(self.X.T, values.T).T], 1)


def _open(
    source: Source, flat: np.ndarray, lead: int, start: int, stop: int, capacity: int
) -> _Window | None:
    """Return the window on rows start to stop, or None if X is too short to hold one."""
    assert isinstance(source.X, np.ndarray)
    (n, d), gap, step = source.X.shape, _row_gap(source.X), ALIGNMENT // flat.itemsize
    first = lead + start
    if gap is not None:
        first, length = lead + start * (d + gap), capacity * (d + gap) + step
        begin = min(first, len(flat) - length) // step * step
        if begin < 0 or lead + stop * (d + gap) - gap > begin + length:
            return None
        flat, first = flat[begin:][:length], first - begin

    def padded(values: np.ndarray) -> np.ndarray:
        buffer = aligned(capacity, shareable_dtype(values.dtype))
        buffer[: len(values)] = values
        return buffer

    few = _FEW_ROWS if gap is not None else max(_FEW_ROWS, 64)  # a column's read is a whole line
    values = tuple(jax.tree.map(padded, source.values(start, stop)))
    span = np.array([stop - start, first, n])
    return _Window(flat, values, span, source.frame, few, gap)


def _row_gap(X: np.ndarray) -> int | None:
    """Return the cells between rows, as in X[:, 1:]; None if they are many or a row is split."""
    gap, rest = divmod(X.strides[0] - X.shape[1] * X.itemsize, X.itemsize)
    is_close = X.strides[1] == X.itemsize and not rest and 0 <= gap <= X.shape[1]
    return 0 if X.flags.c_contiguous else gap if is_close else None


def _flat_view(X: object) -> tuple[np.ndarray, int] | None:
    """Return X's memory between boundaries, and its first cell's place; None if scattered."""
    if not isinstance(X, np.ndarray) or X.dtype != shareable_dtype(X.dtype):
        return None
    if not (X.flags.aligned and X.size and ((gap := _row_gap(X)) is not None or X.flags.forc)):
        return None
    flat, size = X[0, :1], X.itemsize
    lead = flat.ctypes.data % ALIGNMENT // size
    length = lead + X.size + (gap or 0) * (len(X) - 1)
    length += -length % (ALIGNMENT // size)
    # The extra cells lie in X's own cache lines, so they exist; nothing uses their values.
    boundary = as_strided(flat, (lead + 1,), (-size,), writeable=False)[lead:]
    return as_strided(boundary, (length,), (size,), writeable=False), lead


def shareable_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype itself if JAX can read it, and otherwise float64."""
    is_native = dtype.isnative and dtype.itemsize <= 8 and dtype.kind in "fiub"
    return dtype if is_native else np.dtype(np.float64)
