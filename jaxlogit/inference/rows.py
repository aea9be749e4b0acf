"""A finished fit's rows, read again on the host."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows
from jaxlogit.data.dataset import Dataset
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source

_CHUNK_CELLS = 2**13
_WITNESS_ROWS = 32


def witness(dataset: Dataset) -> bytes:
    """A few rows, which show changes that leave the likelihood as it was, such as a shuffle."""
    X = dataset.X
    return X[:: len(X) // _WITNESS_ROWS + 1].tobytes() if isinstance(X, np.ndarray) else b""


def reread(estimate: Estimate) -> Estimate:
    """The fit, without the copies of rows that it kept: every pass then sees the same arrays."""
    source = estimate.source.afresh()
    return replace(estimate, source=source, objective=replace(estimate.objective, rows=source))


def without_columns(source: Source) -> Source:
    """The labels, weights and offsets alone, which spares reading X."""
    return replace(source.afresh(), X=np.empty((source.X.shape[0], 0)), frame=Frame(np.zeros(0)))


def total(source: Source, function: Callable[[Rows, slice], Any], width: int = 1) -> Any:
    """`source.total`, for a function that also takes its batch's place in the Dataset."""
    span = slice(0)

    def part(batch: Rows) -> Any:
        nonlocal span
        span = slice(span.stop, span.stop + len(batch.y))
        return function(batch, span)

    return source.total(part, width)


def copies(dataset: Dataset, weight: np.ndarray, span: slice = slice(None)) -> np.ndarray:
    """How many observations each row stands for: its count, or none if it has no weight."""
    return (weight > 0) * (1.0 if dataset.counts is None else dataset.counts[span])


def observations(estimate: Estimate) -> float:
    """The n of BIC and HC1."""

    def part(batch: Rows, span: slice) -> float:
        return copies(estimate.problem.dataset, batch.weight, span).sum()

    return total(without_columns(estimate.source), part)


def design(batch: Rows) -> np.ndarray:
    """(n, p), with the intercept's column."""
    return np.pad(batch.X, ((0, 0), (1, 0)), constant_values=1)


def each_row(function: Callable[..., Any], likelihood: Likelihood, *columns: np.ndarray) -> Any:
    """`function(likelihood, *row)`, with rows on the first axis. It compiles for one size only."""
    n, size = len(columns[0]), max(_CHUNK_CELLS // likelihood.n_scores**2, 1)
    whole = [np.concatenate([c, c[-1:].repeat(-n % size, 0)], dtype=float) for c in columns]
    parts = [
        _mapped(function, likelihood, *(column[start : start + size] for column in whole))
        for start in range(0, n, size)
    ]
    return jax.tree.map(lambda *chunks: np.concatenate(chunks)[:n], *parts)


@partial(jax.jit, static_argnums=0)
def _mapped(function: Callable[..., Any], likelihood: Likelihood, *columns: jax.Array) -> Any:
    return jax.vmap(partial(function, likelihood))(*columns)
