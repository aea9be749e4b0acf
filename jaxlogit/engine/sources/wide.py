"""Gram matrices of many columns. BLAS computes half of each, where XLA computes all of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlogit.engine.sources.source import HostRows, Source, add
from jaxlogit.engine.sources.window import window_rows
from jaxlogit.engine.threads import check_abandoned, in_shares, single_threaded_blas

WIDE_COLUMNS = 384  # with fewer, preparing a batch in NumPy costs what BLAS saves
_BATCH_BLOCKS = 4


def write_gram(X: np.ndarray, values: np.ndarray, scaled: np.ndarray, gram: np.ndarray) -> None:
    """Σ values_i (1, x_i)(1, x_i)ᵀ, by way of `scaled`, which is (n, 1 + d) and of gram's dtype."""
    scaled[:, 0] = np.sqrt(abs(values))
    np.multiply(X, scaled[:, :1].copy(), out=scaled[:, 1:], dtype=scaled.dtype)
    is_mixed = values.min() < 0 < values.max()
    signed = np.sign(values, dtype=scaled.dtype)[:, None] * scaled if is_mixed else scaled
    np.matmul(scaled.T, signed, out=gram)  # NumPy notices when both are one array
    if values.max() <= 0:
        gram *= -1


class WideRows(HostRows):
    scratch: np.ndarray  # for n (1 + d) numbers; fresh memory for each batch doubles the time

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        (n, d), dtype = self.X.shape, np.float32 if single else np.float64
        grams = np.empty((len(values), 1 + d, 1 + d), dtype)
        for each, gram in zip(values, grams, strict=True):
            write_gram(self.X, each, np.ndarray((n, 1 + d), dtype, self.scratch), gram)
        return grams


@dataclass(frozen=True)
class WideSource(Source):
    on_host: bool = False

    def for_grams(self) -> "WideSource":
        return replace(self, on_host=True)

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self.on_host:
            return super().sum(function, *args)
        (n, d), size = self.X.shape, window_rows(self.n_columns)

        def total(batches: Iterable[range]) -> Any:
            X = np.empty((_BATCH_BLOCKS * size, d))
            scratch = np.empty((len(X), 1 + d))
            with np.errstate(all="ignore"):
                return add(function(self._batch(starts, X, scratch), *args) for starts in batches)

        starts = range(0, n, size * self.stride)
        batches = [starts[i : i + _BATCH_BLOCKS] for i in range(0, len(starts), _BATCH_BLOCKS)]
        with single_threaded_blas():
            return add(in_shares(total, batches))

    def prepare(self, function: Callable[..., Any], *args: Any) -> None:
        if not self.on_host:
            super().prepare(function, *args)

    def _batch(self, starts: range, X: np.ndarray, scratch: np.ndarray) -> WideRows:
        """These blocks, padded with rows of no weight, so that one size compiles."""
        check_abandoned()
        (y, weight, offset), end = np.zeros((3, len(X))), 0
        for start in starts:
            stop = min(start + window_rows(self.n_columns), self.X.shape[0])
            place, end = slice(end, end + stop - start), end + stop - start
            np.subtract(self.dense(start, stop), self.frame.centre, out=X[place])
            y[place], weights, offsets = self.columns(start, stop)
            weight[place] = 1 if weights is None else weights
            offset[place] = 0 if offsets is None else offsets
        X[end:] = 0
        X = X if self.frame.basis is None else X @ self.frame.basis
        batch = WideRows(X, y, weight, offset[:, None])
        batch.scratch = scratch
        return batch
