"""Where the rows of a fit live. Everything above this asks only for sums over them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlogit.core.rows import Rows
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.window import (
    ALIGNMENT,
    Window,
    flat_view,
    padded,
    row_gap,
    shareable_dtype,
    window_rows,
)
from jaxlogit.engine.threads import WORKERS, check_abandoned, in_background, in_shares

T = TypeVar("T")
Columns = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]

_WINDOW_CELLS, _LARGE_WINDOW_CELLS = 2**21, 2**23  # two sizes: each compiles, each call costs
_LEAST_SHARE_CELLS = 2**20  # below this, waking a thread costs more than it saves
_KEPT_COPY_BYTES = 2**27
_HOST_BATCH_CELLS = 2**20
_CENTRE_ROWS, _GLANCE_ROWS, _RARE_ROWS = 31, 128, 30


class HostRows(Rows):
    """A block whose products with X run in NumPy or SciPy. Only the row function is compiled."""

    def per_row(self, function: Callable[..., Any], *args: Any) -> Any:
        return jax.tree.map(np.asarray, _compiled(function, args))


@dataclass(frozen=True)
class Source:
    """Dense rows on the host: in an array, or in anything else that gives one for `X[a:b]`."""

    X: Any
    columns: Callable[[int, int], Columns]  # y, weight and offset of rows a to b
    frame: Frame
    stride: int = 1  # a sample takes every stride-th block
    streamed: bool = False
    _windows: dict[int, Window] = field(default_factory=dict, repr=False)

    @property
    def n_rows(self) -> int:
        return math.ceil(self.X.shape[0] / self.stride)

    @property
    def n_columns(self) -> int:
        return self.X.shape[1]

    @property
    def dtype(self) -> Any:
        """In which X is stored."""
        return self.X.dtype

    @property
    def costs(self) -> tuple[float, float]:
        """Rough nanoseconds a row, on a CPU: for the products of a pass, and for a Gram matrix."""
        return 0.2 * self.n_columns, 0.009 * self.n_columns**2

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of a compiled `function(block, *args)` over all blocks, in NumPy."""

        def total(starts: Iterable[int]) -> Any:
            return add(_sum_window(function, self._window(start), args) for start in starts)

        return add(in_shares(total, self._starts()))

    def prepare(self, function: Callable[..., Any], *args: Any) -> None:
        """Compile for a `sum` that is to come, on another core."""
        if self.X.shape[0] * self.n_columns >= _WINDOW_CELLS and not self._is_copied_each_pass:
            window = replace(self._window(0), span=np.array([0, 0, 0, 1, 0]))
            in_background(partial(_sum_window, function, window, args))

    def collect(self, function: Callable[[Rows], T], width: int = 1) -> list[T]:
        """`function` of each batch of rows, in NumPy; `width` is its cells of scratch per row."""
        return [function(batch) for batch in self._batches(width)]

    def total(self, function: Callable[[Rows], T], width: int = 1) -> T:
        """The sum of `collect`, without holding its parts."""
        return add(function(batch) for batch in self._batches(width))

    def sample(self, stride: int) -> "Source":
        """About one row in `stride`, spread evenly."""
        if not self._is_copied_each_pass:
            return replace(self, stride=self.stride * stride)
        n, d = self.X.shape
        size = window_rows(d)
        stride = max(stride, math.ceil(n * d * self.X.dtype.itemsize / _KEPT_COPY_BYTES * 2))
        spans = [(start, min(start + size, n)) for start in range(0, n, size * stride)]
        X = np.concatenate([self.X[start:stop] for start, stop in spans])
        parts = zip(*(self.columns(*span) for span in spans), strict=True)
        columns = [None if part[0] is None else np.concatenate(part) for part in parts]
        return type(self)(X, partial(slices, columns), self.frame)

    def for_grams(self) -> "Source":
        """These rows, for sums whose time goes to Gram matrices."""
        return self

    def reframed(self, frame: Frame) -> "Source":
        return replace(self, frame=frame)

    def afresh(self) -> "Source":
        """Without the copies of rows that it has kept."""
        return replace(self, _windows={})

    def whole(self) -> Rows:
        """All rows as one device array, for solvers that run inside a compiled loop."""
        return jax.device_put(self._rows(0, self.X.shape[0]))

    def typical_row(self) -> np.ndarray:
        """A median of a few rows. Unlike the mean, one outlier cannot drag it away."""
        chosen = self._few_rows()
        if isinstance(self.X, np.ndarray):
            rows = self.X[chosen]
        else:
            rows = np.concatenate([self.dense(start, start + 1) for start in chosen.tolist()])
        return np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)

    def _few_rows(self) -> np.ndarray:
        """Spread over those that have weight, since the others may hold anything."""
        n, found = self.X.shape[0], []
        if self.columns(0, 1)[1] is None:
            return np.arange(0, n, math.ceil(n / _CENTRE_ROWS))
        for start in range(0, n, _HOST_BATCH_CELLS):
            weight: Any = self.columns(start, min(start + _HOST_BATCH_CELLS, n))[1]
            found.append(start + _thinned(np.flatnonzero(weight)))
        rows = _thinned(np.concatenate(found))
        return rows if len(rows) else np.arange(1)

    def rare_columns(self) -> np.ndarray:
        """(d,): those that leave their centre in too few rows to fit. A sample would mislead."""
        rare, centre = np.zeros(self.n_columns, bool), self.frame.centre
        if isinstance(self.X, np.ndarray) and self.frame.basis is None:
            rare = (self.X[:: len(self.X) // _GLANCE_ROWS + 1] != centre).mean(0) < 0.03
            rare[rare] = (self.X[:: self.stride, rare] != centre[rare]).sum(0) < _RARE_ROWS
        return rare

    def _batches(self, width: int) -> Iterator[Rows]:
        n, d = self.X.shape
        size = max(_HOST_BATCH_CELLS // max(d + 1, width), 256)
        return (self._rows(start, min(start + size, n)) for start in range(0, n, size))

    def dense(self, start: int, stop: int) -> np.ndarray:
        rows = self.X[start:stop]
        return rows.toarray() if is_sparse(rows) else np.asarray(rows)

    def _rows(self, start: int, stop: int) -> Rows:
        y, weight, offset = self.columns(start, stop)
        return Rows(
            self.frame.apply(self.dense(start, stop)),
            y,
            np.ones(stop - start) if weight is None else weight,
            None if offset is None else offset[:, None],
        )

    @property
    def _capacity(self) -> int:
        n, d = self.X.shape
        size, cells = window_rows(d), _WINDOW_CELLS
        if n * d > 4 * _LARGE_WINDOW_CELLS and not self._is_copied_each_pass:
            cells = _LARGE_WINDOW_CELLS
        return max(cells // max(d, 16) // size, 16) * size

    def _starts(self) -> range:
        """Windows of equal size, as many for each worker. The last has at least one block."""
        n, d = self.X.shape
        workers = max(min(WORKERS, n * (d + 16) // _LEAST_SHARE_CELLS), 1)
        size = window_rows(d)
        count = workers * math.ceil(n / (self._capacity - size) / workers)
        return range(0, max(n - size + 1, 1), size * max(math.ceil(n / max(count, 1) / size), 1))

    @property
    def _is_copied_each_pass(self) -> bool:
        n, d = self.X.shape
        is_large = n * d * self.X.dtype.itemsize > _KEPT_COPY_BYTES
        return self.streamed or (is_large and flat_view(self.X) is None)

    def _window(self, start: int) -> Window:
        check_abandoned()
        window = self._windows.get(start) or self._open(start)
        if not self._is_copied_each_pass:
            self._windows[start] = window
        span = window.span.copy()
        span[3] = self.stride
        if self.stride > 1:
            # Count blocks from the first row of all, so that the sample has no seams.
            span[4] = -(start // window_rows(self.n_columns)) % self.stride
        return replace(window, span=span, frame=self.frame)

    def _open(self, start: int) -> Window:
        n, d = self.X.shape
        starts, capacity = self._starts(), self._capacity
        stop = n if start == starts[-1] else start + starts.step
        step = ALIGNMENT // shareable_dtype(self.X.dtype).itemsize
        if (view := flat_view(self.X)) is not None:
            flat, lead = view
            if (gap := row_gap(self.X)) is not None:
                first, length = lead + start * (d + gap), capacity * (d + gap) + step
                begin = min(first, len(flat) - length) // step * step
                if begin >= 0 and lead + stop * (d + gap) - gap <= begin + length:
                    window = self._lend(flat[begin:][:length], first - begin, start, stop, capacity)
                    return replace(window, gap=gap)
            elif self.X.nbytes > _KEPT_COPY_BYTES and n >= window_rows(d):
                window = self._lend(flat, lead + start, start, stop, capacity)
                return replace(window, column_major=True)
        flat = padded(self.dense(start, stop), capacity * d + step, window_rows(d) * d)
        return self._lend(flat, 0, start, stop, capacity)

    def _lend(self, flat: np.ndarray, first: int, start: int, stop: int, capacity: int) -> Window:
        size = window_rows(self.n_columns)
        y, weight, offset = (
            None if column is None else padded(column, capacity, size)
            for column in self.columns(start, stop)
        )
        span = np.array([stop - start, first, self.X.shape[0], 1, 0])
        return Window(flat, y, weight, offset, span, self.frame)


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: math.ceil(len(rows) / _CENTRE_ROWS) or 1]


def add(parts: Iterable[Any]) -> Any:
    """The sum of pytrees, in NumPy."""
    remaining = iter(parts)
    total = jax.tree.map(np.array, next(remaining))
    for part in remaining:
        total = jax.tree.map(_add_into, total, part)
        del part  # it may hold large matrices, and the next needs their room
    return total


def _add_into(total: np.ndarray, part: Any) -> np.ndarray:
    part = np.asarray(part)
    is_alike = total.ndim and (total.shape, total.dtype) == (part.shape, part.dtype)
    with np.errstate(all="ignore"):  # as in compiled sums; the caller checks the total
        return np.add(total, part, out=total if is_alike else None)


def slices(columns: list[Any], start: int, stop: int) -> Any:
    return tuple(None if column is None else column[start:stop] for column in columns)


@partial(jax.jit, static_argnums=0)
def _sum_window(function: Callable[..., Any], window: Window, args: tuple[Any, ...]) -> Any:
    return window.sum(function, *args)


@partial(jax.jit, static_argnums=0)
def _compiled(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return function(*args)
