"""SciPy sparse rows. Only the products with X differ from those of dense ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from jaxlogit.core.rows import typical_deviation
from jaxlogit.data.checks import dense, stacked
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.blocks import HostBlock, StoredBlock, times
from jaxlogit.engine.sources.frame import centred
from jaxlogit.engine.sources.source import CENTRE_ROWS, Source, Typical
from jaxlogit.engine.threads import check_abandoned, workers

_GLANCE_ROWS = 4096
_MOST_MIXED = 16  # columns that a frame's basis may mix, each of which becomes full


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
        X = _with_ones(self.X)
        flat = values.reshape(-1, len(self.y))
        grams = np.stack([(X.T @ (sparse.diags_array(each) @ X)).toarray() for each in flat])
        return grams.reshape(*values.shape[:-1], *grams.shape[1:])

    def on_columns(self, columns: np.ndarray) -> "SparseBlock":
        return replace(self, X=self.X[:, columns[1:] - 1])

    def design_at(self, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        return _with_ones(self.X[rows][:, columns[1:] - 1])


@dataclass(slots=True)
class SparseGramBlock(SparseBlock):
    """Rows whose Gram matrices stay sparse. Columns that are mostly full go to BLAS."""

    full: np.ndarray  # those columns' indices, the intercept's included
    numbers: np.ndarray  # their values
    others: sparse.csr_array  # the design, with zeros in them

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        """Return an array of objects, each a sparse matrix."""
        others, grams = self.others, np.empty(values.shape[:-1], object)
        places = sparse.eye_array(others.shape[1], format="csr")[self.full]
        for index in np.ndindex(grams.shape):
            weighted = values[index][:, None] * self.numbers
            side = others.T @ weighted
            side[self.full] = self.numbers.T @ weighted / 2
            side = sparse.csr_array(side) @ places
            scaled = others.copy()
            scaled.data *= values[index].repeat(np.diff(others.indptr))
            grams[index] = side + side.T + others.T @ scaled
        return grams

    def on_columns(self, columns: np.ndarray) -> "SparseGramBlock":
        X = self.X[:, columns[1:] - 1]
        return SparseGramBlock(self.y, self.weight, self.offset, X, *_split(X))


@dataclass(frozen=True)
class SparseSource(Source):
    """Whatever needs dense rows, such as a frame that mixes many columns, gets them in blocks."""

    X: sparse.csr_array
    streamed: bool = True
    keeps_grams_sparse: bool = False

    @property
    def can_take(self) -> bool:
        return bool(sparse.issparse(self.X))

    @cached_property
    def has_sparse_gram(self) -> bool:
        if self.n_columns < tuning.SPARSE_GRAM or self._is_filled_in:
            return False
        rows = self.X[:_GLANCE_ROWS]
        return bool((~_is_full(rows))[rows.indices].sum() <= tuning.SPARSE_ENTRIES * rows.shape[0])

    def with_sparse_grams(self) -> Self:
        return replace(self, keeps_grams_sparse=self.has_sparse_gram)

    @property
    def costs(self) -> tuple[float, float]:
        cells = self.X.nnz / max(self.X.shape[0], 1) + 1
        return 1.2 * cells, 3 * cells**2

    def sample(self, stride: int, single: bool = True) -> Self:
        return replace(super().sample(stride, single=False), streamed=True)

    def dense(self, start: int, stop: int) -> np.ndarray:
        return dense(self.X[start:stop])

    @property
    def _basis(self) -> sparse.csr_array | None:
        if self.frame.basis is not None and "basis" not in self._copy:
            self._copy["basis"] = sparse.csr_array(self.frame.basis)
        return self._copy.get("basis")

    @property
    def _is_filled_in(self) -> bool:
        basis = self._basis
        return basis is not None and (np.bincount(basis.indices) > 1).sum() > _MOST_MIXED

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
        if self._is_filled_in:
            return super()._spans(width)
        is_small = n <= 1024 or n * (self.costs[0] + 16) * width < tuning.THREAD_CELLS
        count = 1 if is_small else workers() * math.ceil(n / tuning.CHUNK_CELLS / workers())
        size = math.ceil(n / count)
        return [(start, min(start + size, n)) for start in range(0, n, size)]

    def _block(self, start: int, stop: int) -> StoredBlock:
        if self._is_filled_in:
            return super()._block(start, stop)
        check_abandoned()
        values, key = self.values(start, stop).filled(), f"{start}:{stop}"
        kept: dict[str, Any] = self._copy if self.can_take else {}  # rows on disk stay there
        if (X := kept.get(key)) is None:
            X = sparse.csr_array(self.X[start:stop], dtype=np.float64)
            X.sum_duplicates()
            # A median is not zero only in a column that is mostly full, so this stays sparse.
            X = centred(X, self.frame.centre)
            kept[key] = X = X if self._basis is None else X @ self._basis
        if not self.keeps_grams_sparse:
            return SparseBlock(*values, X)
        if (split := kept.get(f"{key} split")) is None:
            split = kept[f"{key} split"] = _split(X)
        return SparseGramBlock(*values, X, *split)


def _with_ones(X: sparse.csr_array) -> sparse.csr_array:
    return sparse.hstack([sparse.csr_array(np.ones((X.shape[0], 1))), X], format="csr")


def _is_full(X: sparse.csr_array) -> np.ndarray:
    return np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] / 10


def _split(X: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """Return the fields that a SparseGramBlock adds."""
    others = _with_ones(X)
    is_full = _is_full(others)
    numbers = others[:, is_full].toarray()
    others.data[is_full[others.indices]] = 0
    others.eliminate_zeros()
    return np.flatnonzero(is_full), numbers, others
