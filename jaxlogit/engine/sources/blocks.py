"""Blocks of dense rows whose products with X run in BLAS. Only the row function is compiled."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from jaxlogit.core.row_derivatives import Request, RowTerms
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Block
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.compiled_row import row_terms
from jaxlogit.engine.sources.frame import Frame

_scratch = threading.local()


class StoredBlock(Block, Protocol):
    """A block on the host, however its rows are stored."""

    def design_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return part of the design, sparse if X is. The columns rise, from the intercept's 0."""


@dataclass(slots=True)
class HostBlock:
    """What every `Block` on the host has."""

    y: np.ndarray
    weight: np.ndarray
    offset: np.ndarray | None

    def row_terms(
        self, model: RowModel, request: Request, scores: np.ndarray, params: np.ndarray
    ) -> RowTerms:
        return row_terms(model, request, scores, params, self.y, self.weight)


@dataclass(slots=True)
class DesignBlock(HostBlock):
    """Rows that were copied into their frame, behind a column of ones."""

    design: np.ndarray  # (n, p)

    def product(self, coefficients: np.ndarray) -> np.ndarray:
        return times_rows(coefficients.astype(self.design.dtype, copy=False), self.design)

    def weighted_sum(self, values: np.ndarray) -> np.ndarray:
        sums = sum_of_rows(values.astype(self.design.dtype, copy=False), self.design)
        return sums.astype(np.float64, copy=False)

    def weighted_squares(self, values: np.ndarray) -> np.ndarray:
        squares = np.square(self.design, out=scratch("scaled", self.design, self.design.dtype))
        if not np.isfinite(sums := replace(self, design=squares).weighted_sum(values)).all():
            # A row without weight may hold anything, and zero times infinity is NaN.
            np.minimum(squares, np.finfo(squares.dtype).max, out=squares)
            return replace(self, design=squares).weighted_sum(values)
        return sums

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        design, (n, p) = self.design, self.design.shape
        shape, flat = (*values.shape[:-1], p, p), values.reshape(-1, n)
        if (
            n * p * p <= tuning.BLOCK_CELLS and design.dtype == np.float64 and len(flat) <= p
        ):  # one product for all
            return ((flat[:, None] * design.T).reshape(-1, n) @ design).reshape(shape)
        return _grams(
            lambda rows: design[rows], flat, p, np.float32 if single else design.dtype
        ).reshape(shape)

    def on_columns(self, columns: np.ndarray) -> "DesignBlock":
        return replace(self, design=self.design[:, columns])

    def design_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.design[np.ix_(rows, columns)]


@dataclass(slots=True)
class ViewBlock(HostBlock):
    """Float64 rows read in place. Their centre is taken from the products, so it must be modest."""

    X: np.ndarray  # (n, d)
    centre: np.ndarray

    def product(self, coefficients: np.ndarray) -> np.ndarray:
        slopes = coefficients[..., 1:]
        linear = times_rows(slopes, self.X)
        linear += (coefficients[..., 0] - slopes @ self.centre)[..., None]
        return linear

    def weighted_sum(self, values: np.ndarray) -> np.ndarray:
        total = values.sum(-1, keepdims=True)
        return np.concatenate([total, sum_of_rows(values, self.X) - total * self.centre], axis=-1)

    def weighted_squares(self, values: np.ndarray) -> np.ndarray:
        def part(rows: slice) -> np.ndarray:
            block = DesignBlock(self.y, self.weight, None, self._design(rows, np.float64))
            return block.weighted_squares(values[..., rows])

        n, d = self.X.shape
        return np.sum([part(rows) for rows in _in_cache(n, d, least=16)], axis=0)

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        (n, d), dtype = self.X.shape, np.float32 if single else np.float64
        grams = _grams(lambda rows: self._design(rows, dtype), values.reshape(-1, n), d + 1, dtype)
        return grams.reshape(*values.shape[:-1], d + 1, d + 1)

    def on_columns(self, columns: np.ndarray) -> "ViewBlock":
        return replace(self, X=self.X[:, columns[1:] - 1], centre=self.centre[columns[1:] - 1])

    def design_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        own = columns[1:] - 1
        X = self.X[rows] if len(own) == len(self.centre) else self.X[np.ix_(rows, own)]
        return design_of(X, Frame(self.centre[own]), np.float64)

    def _design(self, rows: slice, dtype: type) -> np.ndarray:
        return design_of(self.X[rows], Frame(self.centre), dtype, temporary=True)


def _grams(
    design_at: Callable[[slice], np.ndarray], values: np.ndarray, p: int, dtype: np.dtype | type
) -> np.ndarray:
    """Return Xᵀ diag(v) X for each row of values, as (√v X)ᵀ(√v X), which BLAS computes half of."""
    if len(values) > p:
        return _many_grams(design_at, values, p, dtype)
    grams, roots = np.zeros((len(values), p, p), dtype), np.sqrt(abs(values))
    has_negative, has_positive = values.min(1) < 0, values.max(1) > 0
    for rows in _in_cache(values.shape[1], p, least=4 * p):
        design = design_at(rows)
        scaled, root = scratch("scaled", design, dtype), roots[:, rows, None].astype(design.dtype)
        for k, gram in enumerate(grams):
            signed = np.multiply(design, root[k], out=scaled, casting="same_kind")
            if has_negative[k] and has_positive[k]:
                signed = np.sign(values[k, rows, None], dtype=dtype) * scaled
            gram += scaled.T @ signed
    grams[has_negative & ~has_positive] *= -1
    return grams


def _many_grams(
    design_at: Callable[[slice], np.ndarray], values: np.ndarray, p: int, dtype: np.dtype | type
) -> np.ndarray:
    """Return the same, as one product of the values with the products of each pair of columns."""
    first, second = np.triu_indices(p)
    sums, places = np.zeros((len(values), len(first)), dtype), np.empty((p, p), int)
    for rows in _in_cache(values.shape[1], len(first), least=256):
        columns = design_at(rows).T.astype(dtype, order="C")
        sums += values[:, rows].astype(dtype, copy=False) @ (columns[first] * columns[second]).T
    places[first, second] = places[second, first] = np.arange(len(first))
    return sums[:, places]


def _in_cache(n: int, p: int, least: int) -> list[slice]:
    """Return runs of rows that stay in a core's own cache through several operations."""
    size = math.ceil(n / math.ceil(n / max(tuning.CACHE_CELLS // (p + 1), least)))
    return [slice(start, start + size) for start in range(0, n, size)]


def design_of(X: np.ndarray, frame: Frame, dtype: type, temporary: bool = False) -> np.ndarray:
    """Copy rows into a frame, behind a column of ones. A `temporary` copy lasts until the next."""
    design = empty_design(X, dtype, temporary)
    write_design(X, frame, design)
    return design


def empty_design(X: np.ndarray, dtype: type, temporary: bool = False) -> np.ndarray:
    """Return room for the design of X, in the memory order that is quickest to fill and use."""
    n, d = X.shape
    is_small = not temporary and n * (d + 1) ** 2 <= tuning.BLOCK_CELLS  # see `DesignBlock.gram`
    by_column = d < 8 or is_small or abs(X.strides[0]) < abs(X.strides[1])
    flat = _memory("design", n * (d + 1), dtype) if temporary else np.empty(n * (d + 1), dtype)
    return flat.reshape((n, d + 1), order="F" if by_column else "C")


def write_design(X: np.ndarray, frame: Frame, design: np.ndarray) -> None:
    """Fill `design` with ones and with the rows in their frame."""
    design[:, 0] = 1
    if frame.basis is not None:
        design[:, 1:] = frame.apply(X)
    elif design.strides[0] < design.strides[1]:
        np.subtract(X.T, frame.centre[:, None], out=design.T[1:], order="C", casting="same_kind")
    else:
        np.subtract(X, frame.centre, out=design[:, 1:], casting="same_kind")


def times(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return values @ matrix as one product, however many leading axes the values have."""
    if values.ndim > 2:
        flat = times(values.reshape(math.prod(values.shape[:-1]), values.shape[-1]), matrix)
        return flat.reshape(*values.shape[:-1], matrix.shape[1])
    # `@` keeps other threads out of the interpreter unless its result has over 500 entries.
    # `dot` never does, but it would copy a matrix that has gaps.
    is_whole = isinstance(matrix, np.ndarray) and matrix.flags.forc
    return np.dot(values, matrix) if is_whole else values @ matrix


def times_rows(coefficients: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return coefficients @ Xᵀ."""
    if coefficients.size == X.shape[1] or (tiles := _tiles(coefficients, X)) is None:
        return times(coefficients, X.T)
    flat, end = coefficients.reshape(-1, X.shape[1]), len(tiles) * tiles.shape[1]
    result = np.empty((len(flat), len(X)), X.dtype)
    np.matmul(flat, tiles.mT, out=result[:, :end].reshape(len(flat), len(tiles), -1).swapaxes(0, 1))
    result[:, end:] = flat @ X[end:].T
    return result.reshape(*coefficients.shape[:-1], -1)


def sum_of_rows(values: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return values @ X."""
    if values.size == len(X) or (tiles := _tiles(values, X)) is None:
        return times(values, X)
    flat, end = values.reshape(-1, len(X)), len(tiles) * tiles.shape[1]
    parts = flat[:, :end].reshape(len(flat), len(tiles), -1).swapaxes(0, 1) @ tiles
    return (parts.sum(0) + flat[:, end:] @ X[end:]).reshape(*values.shape[:-1], -1)


def _tiles(left: np.ndarray, X: np.ndarray) -> np.ndarray | None:
    """Return X's rows in tiles of 64, if a few vectors are to multiply them.

    BLAS would first copy all of X, which costs as much as the products. A small matrix it does not.
    """
    count, (n, d) = left.size // max(left.shape[-1], 1), X.shape
    if not (1 < count <= 16 and n >= 256 and 0 < count * d <= 10_000):
        return None
    return X[: n - n % 64].reshape(-1, 64, d)


def scratch(purpose: str, like: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Return an array shaped and ordered like another, valid until the next for this purpose."""
    by_column = like.strides[0] < like.strides[1]
    return _memory(purpose, like.size, dtype).reshape(like.shape, order="F" if by_column else "C")


def _memory(purpose: str, size: int, dtype: np.dtype | type) -> np.ndarray:
    """Reuse this thread's memory, since fresh pages for each block would double a pass's time."""
    if size > 4 * tuning.BLOCK_CELLS:
        return np.empty(size, dtype)
    if not hasattr(_scratch, purpose):
        setattr(_scratch, purpose, np.empty(4 * tuning.BLOCK_CELLS))
    return getattr(_scratch, purpose).view(dtype)[:size]
