"""Dense rows on the host, and the interface that every other kind of storage shares."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeVar, cast

import jax
import numpy as np

from jaxlogit.core.rows import Rows, Summable, typical_deviation
from jaxlogit.data.checks import stacked
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.blocks import (
    DesignBlock,
    StoredBlock,
    ViewBlock,
    design_of,
    empty_design,
    write_design,
)
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.threads import check_abandoned, in_shares, workers

T = TypeVar("T")

CENTRE_ROWS = 31  # whose median is the centre
_GLANCE_ROWS = 4096  # that are searched for a column's rare non-zeros
_RARE_ROWS = 30  # a column with fewer non-zeros in a sample cannot be fitted there
_MODEST_CENTRE = 1e3  # spreads; a product then loses at most three digits to the centre
_ONES = np.ones(tuning.CHUNK_CELLS)
_ONES.flags.writeable = False


class Matrix(Protocol):
    """Anything that gives rows for `X[a:b]`: an array, a sparse matrix or a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class RowValues(NamedTuple):
    """What rows have beside X."""

    y: np.ndarray
    weight: np.ndarray | None  # (n,), or (fits, n)
    offset: np.ndarray | None

    def part(self, start: int, stop: int, step: int = 1) -> "RowValues":
        (y, weight, offset), rows = self, slice(start, stop, step)
        return RowValues(
            y[..., rows],
            None if weight is None else weight[..., rows],
            None if offset is None else offset[..., rows],
        )

    def filled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the three arrays, with ones for weights that were not given."""
        return self.y, _ones(len(self.y)) if self.weight is None else self.weight, self.offset


class Typical(NamedTuple):
    """Each column's median and typical deviation from it, in a few rows. Outliers move neither."""

    median: np.ndarray
    deviation: np.ndarray  # 0 where those rows show none


@dataclass(frozen=True)
class Source:
    """A `Summable` of dense rows, which are read in a frame, block by block, on every core."""

    X: Matrix
    values: Callable[[int, int], RowValues]  # of rows a to b
    frame: Frame
    typical: Typical | None = None  # see `located`
    streamed: bool = False  # the rows cannot be had as one dense array
    single: bool = False  # a sample only steers a fit, so float32 will do
    _copy: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # of X in this frame

    compiles_each_shape = False

    @classmethod
    def of_design(cls, design: np.ndarray, values: RowValues, spread: np.ndarray) -> "Source":
        """Return the rows of a design that is already centred, and has its column of ones."""
        zeros = np.zeros(design.shape[1] - 1)
        typical = Typical(zeros, spread[1:])
        return cls(design[:, 1:], values.part, Frame(zeros), typical, _copy={"design": design})

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_units(self) -> int:
        """How many independent parts a sample can choose among."""
        return self.n_rows

    @property
    def n_columns(self) -> int:
        return self.X.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """In which X is stored."""
        return self.X.dtype

    @property
    def costs(self) -> tuple[float, float]:
        """Rough nanoseconds a row, on a CPU: for the products of a pass, and for a Gram matrix."""
        return 0.2 * self.n_columns, 0.009 * self.n_columns**2

    @property
    def can_take(self) -> bool:
        """Whether the rows are independent, and all in this process's memory."""
        return type(self) is Source and isinstance(self.X, np.ndarray)

    @property
    def has_sparse_gram(self) -> bool:
        """Whether XᵀX is large and mostly zeros, as it is for factors of many levels."""
        return False

    def sum(self, function: Callable[..., T], *args: object, width: int = 1) -> T:
        spans = self._spans(width)
        if len(spans) == 1:
            return function(self._block(*spans[0]), *args)
        self._prepare()
        return add(
            in_shares(lambda some: add(function(self._block(*s), *args) for s in some), spans)
        )

    def spread(self) -> np.ndarray:
        assert self.typical is not None
        spread = np.maximum(self.typical.deviation, abs(self.typical.median - self.frame.centre))
        basis = self.frame.basis
        return np.concatenate([[1], spread if basis is None else spread @ abs(basis)])

    def collect(self, function: Callable[[DesignBlock], T], width: int = 1) -> list[T]:
        """Return `function` of each dense block in order; it holds `width` numbers for each row."""
        return [function(block) for block in self._dense_blocks(width)]

    def total(self, function: Callable[[DesignBlock], T], width: int = 1) -> T:
        """Return the sum of `collect`, without holding its parts."""
        return add(function(block) for block in self._dense_blocks(width))

    def collect_in_place(self, function: Callable[[StoredBlock], T], width: int = 1) -> list[T]:
        """As `collect`, but on every core, and of blocks that are neither copied nor filled in."""
        self._prepare()
        spans = self._spans(width)
        shares = in_shares(lambda some: [(s, function(self._block(*s))) for s in some], spans)
        found = dict(pair for share in shares for pair in share)
        return [found[span] for span in spans]

    def total_in_place(self, function: Callable[[StoredBlock], T], width: int = 1) -> T:
        """Return the sum of `collect_in_place`. Unlike `sum`, it never compiles the function."""
        return Source.sum(self, function, width=width)

    def with_sparse_grams(self) -> Self:
        """Return these rows, whose `gram` gives sparse matrices if `has_sparse_gram`."""
        return self

    def take(self, rows: np.ndarray) -> Self:
        """Return some of the rows, which `can_take` must allow."""
        values = jax.tree.map(lambda x: x[..., rows], self.values(0, self.n_rows))
        return replace(self, X=cast(np.ndarray, self.X)[rows], values=values.part, _copy={})

    def located(self, centred: bool) -> Self:
        """Return these rows with `typical` known, and if `centred`, in a frame at its median."""
        typical = self._typical()
        return replace(
            self, typical=typical, frame=Frame(typical.median) if centred else self.frame
        )

    def reframed(self, frame: Frame) -> Self:
        """Return these rows in another frame."""
        return replace(self, frame=frame, _copy={})

    def afresh(self) -> Self:
        """Return these rows without the copies that they have kept, so that X is read again."""
        return replace(self, _copy={})

    def reweighted(self, weight: np.ndarray) -> Self:
        """Return these rows with other weights, which may have a first axis of fits."""
        return replace(self, values=self.values(0, self.X.shape[0])._replace(weight=weight).part)

    def without_columns(self) -> "Source":
        """Return the labels, weights and offsets alone, which spares reading X."""
        none = np.zeros(0)
        return Source(np.empty((self.X.shape[0], 0)), self.values, Frame(none), Typical(none, none))

    def sample(self, stride: int, single: bool = True) -> Self:
        """Return about one row in `stride`, spread evenly; in float32 if `single`.

        It is stratified: every row of a rare dummy is kept, with a `stride`-th of its weight.
        """
        n, d = self.X.shape
        if isinstance(self.X, np.ndarray) and len(rare := self._rare_rows(stride)):
            rows = np.append(np.setdiff1d(np.arange(0, n, stride), rare, assume_unique=True), rare)
            y, weight, offset = jax.tree.map(lambda x: x[..., rows], self.values(0, n))
            shares = np.where(np.arange(len(rows)) < len(rows) - len(rare), 1, 1 / stride)
            X, values = (
                self.X[rows],
                RowValues(y, shares if weight is None else shares * weight, offset),
            )
        elif isinstance(self.X, np.ndarray) or hasattr(self.X, "indptr"):
            X, values = self.X[::stride], self.values(0, n).part(0, n, stride)
        else:  # a file is read in runs, and no more of it than is safe to hold
            stride = max(
                stride, math.ceil(getattr(self.X, "nnz", n * d) / (4 * tuning.COPIED_CELLS))
            )
            spans = [(start, min(start + 256, n)) for start in range(0, n, 256 * stride)]
            X = stacked([self.X[start:stop] for start, stop in spans])
            values = jax.tree.map(lambda *x: np.concatenate(x), *(self.values(*s) for s in spans))
        return replace(self, X=X, values=values.part, streamed=False, single=single, _copy={})

    def locally(self, change: "Callable[[Source], Summable]") -> Summable:
        """Return these rows, with this process's own summed by `change(source)`."""
        return change(self)

    def whole(self) -> Rows:
        """Return all rows as device arrays, for solvers that run inside a compiled loop."""
        n = self.X.shape[0]
        return jax.device_put(Rows(self.frame.apply(self.dense(0, n)), *self.values(0, n).filled()))

    def dense(self, start: int, stop: int) -> np.ndarray:
        """Return rows of X as an array, in the data's units."""
        return np.asarray(self.X[start:stop])

    def _rare_rows(self, stride: int) -> np.ndarray:
        """Return the rows in which a column leaves its median, if a sample would have too few."""
        X, none = self.X, np.zeros(0, int)
        if not isinstance(X, np.ndarray) or self.typical is None:
            return none
        median = self.typical.median
        rare = np.flatnonzero((X[:: len(X) // 128 + 1] != median).mean(0) < 0.03)
        counts = (X[::stride, rare] != median[rare]).sum(0)
        rare, counts = rare[counts < _RARE_ROWS], counts[counts < _RARE_ROWS]
        if not len(rare) or (counts + 0.5).sum() * stride > len(X) / 2:
            return none
        if (key := f"rare {rare.tolist()}") not in self._copy:
            step = tuning.CHUNK_CELLS // len(rare) + 1
            parts = ((X[a : a + step, rare] != median[rare]).any(1) for a in range(0, len(X), step))
            self._copy[key] = np.flatnonzero(np.concatenate(list(parts)))
        return self._copy[key]

    def _typical(self) -> Typical:
        chosen = self._weighted_rows(CENTRE_ROWS)
        if isinstance(self.X, np.ndarray):
            rows = self.X[chosen]
        else:
            rows = np.concatenate([self.dense(start, start + 1) for start in chosen.tolist()])
        median = np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)
        deviation = typical_deviation(rows - median)
        if not deviation.all() and isinstance(self.X, np.ndarray):
            unknown = np.flatnonzero(deviation == 0)
            more = self._weighted_rows(min(_GLANCE_ROWS, tuning.CHUNK_CELLS // len(unknown) + 1))
            deviation[unknown] = typical_deviation(self.X[np.ix_(more, unknown)] - median[unknown])
        return Typical(median, deviation)

    def _weighted_rows(self, count: int) -> np.ndarray:
        """Return indices spread over the rows that have weight: the others may hold anything."""
        n, size = self.X.shape[0], tuning.COPIED_CELLS
        if self.values(0, 1).weight is None:
            return np.arange(0, n, math.ceil(n / count))

        def thinned(rows: np.ndarray) -> np.ndarray:
            return rows[:: math.ceil(len(rows) / count) or 1]

        weights = ((a, self.values(a, min(a + size, n)).filled()[1]) for a in range(0, n, size))
        rows = thinned(np.concatenate([a + thinned(np.flatnonzero(w)) for a, w in weights]))
        return rows if len(rows) else np.arange(1)

    def _spans(self, width: int) -> list[tuple[int, int]]:
        """Return blocks of about one size, as many for each core. The rows alone decide them."""
        n, d = self.X.shape
        if n * (d + 16 * width) < tuning.THREAD_CELLS:
            return [(0, n)]
        most = max(min(tuning.BLOCK_CELLS // (d + 1), tuning.CHUNK_CELLS // width), 256)
        size = math.ceil(n / (workers() * math.ceil(n / most / workers())))
        return [(start, min(start + size, n)) for start in range(0, n, size)]

    @cached_property
    def _is_copied(self) -> bool:
        if "design" in self._copy or not isinstance(self.X, np.ndarray):
            return "design" in self._copy
        if self.single:
            return self.X.size <= 16 * tuning.COPIED_CELLS
        is_small = self.X.size <= min(tuning.VIEWED_CELLS, tuning.COPIED_CELLS)
        return is_small or (self.X.size <= tuning.COPIED_CELLS and not self._can_view(self.X))

    def _prepare(self) -> None:
        """Make the copy of X, if there is to be one."""
        if self._is_copied and "design" not in self._copy:
            assert isinstance(self.X, np.ndarray)
            design = empty_design(self.X, np.float32 if self.single else np.float64)
            step = max(tuning.CHUNK_CELLS // design.shape[1], 1)

            def write(starts: Iterable[int]) -> None:
                for a in starts:
                    write_design(self.X[a : a + step], self.frame, design[a : a + step])

            starts = range(0, len(design), step)
            in_shares(write, starts) if design.size > tuning.THREAD_CELLS else write(starts)
            self._copy["design"] = design

    def _block(self, start: int, stop: int) -> StoredBlock:
        check_abandoned()
        values = self.values(start, stop).filled()
        if self._is_copied:
            self._prepare()
            return DesignBlock(*values, self._copy["design"][start:stop])
        if self._can_view(X := self.dense(start, stop)):
            return ViewBlock(*values, X, self.frame.centre)
        return DesignBlock(*values, design_of(X, self.frame, np.float64, temporary=True))

    def _can_view(self, X: np.ndarray) -> bool:
        is_for_blas = X.dtype == np.float64 and X.flags.aligned and min(X.strides) == X.itemsize
        return is_for_blas and self._has_modest_frame

    @cached_property
    def _has_modest_frame(self) -> bool:
        assert self.typical is not None
        deviation = np.where(self.typical.deviation > 0, self.typical.deviation, 1)
        is_modest = (abs(self.frame.centre) <= _MODEST_CENTRE * deviation).all()
        return bool(is_modest) and self.frame.basis is None

    def _dense_spans(self, width: int) -> list[tuple[int, int]]:
        n, d = self.X.shape
        size = max(2 * tuning.BLOCK_CELLS // max(d + 1, width), 256)
        return [(start, min(start + size, n)) for start in range(0, n, size)]

    def _dense_blocks(self, width: int) -> Iterator[DesignBlock]:
        for start, stop in self._dense_spans(width):
            design = design_of(self.dense(start, stop), self.frame, np.float64)
            yield DesignBlock(*self.values(start, stop).filled(), design)


def _ones(n: int) -> np.ndarray:
    return _ONES[:n] if n <= len(_ONES) else np.ones(n)


def add(parts: Iterable[T]) -> T:
    """Return the sum of pytrees, in NumPy."""
    remaining = iter(parts)
    totals, structure = jax.tree.flatten(next(remaining))
    totals = [np.array(total) for total in totals]
    for part in remaining:
        for index, leaf in enumerate(jax.tree.leaves(part)):
            total = totals[index]
            is_alike = total.ndim and (total.shape, total.dtype) == (leaf.shape, leaf.dtype)
            totals[index] = np.add(total, np.asarray(leaf), out=total if is_alike else None)
        del part, leaf  # they may hold large matrices, and the next needs their room
    return jax.tree.unflatten(structure, [total[()] for total in totals])
