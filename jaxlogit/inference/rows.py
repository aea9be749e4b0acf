"""A finished fit's rows, read again on the host."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from jaxlogit.data.dataset import Dataset
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.source import Source

T = TypeVar("T")

_FINGERPRINT_ROWS = 32


def fingerprint(dataset: Dataset) -> bytes:
    """A few rows, which show changes that leave the likelihood as it was, such as a shuffle."""
    X = dataset.X
    return X[:: len(X) // _FINGERPRINT_ROWS + 1].tobytes() if isinstance(X, np.ndarray) else b""


def reread(estimate: Estimate) -> Estimate:
    """The fit, without the copies of rows that it kept: every pass then sees the same arrays."""
    return replace(estimate, objective=replace(estimate.objective, rows=estimate.source.afresh()))


def total(source: Source, function: Callable[[DesignBlock, slice], T], width: int = 1) -> T:
    """`source.total`, for a function that also takes its block's place in the Dataset."""
    span = slice(0)

    def part(block: DesignBlock) -> T:
        nonlocal span
        span = slice(span.stop, span.stop + len(block.y))
        return function(block, span)

    return source.total(part, width)


def copies(dataset: Dataset, weight: np.ndarray, span: slice = slice(None)) -> np.ndarray:
    """How many observations each row stands for: its count, or none if it has no weight."""
    return (weight > 0) * (1.0 if dataset.counts is None else dataset.counts[span])


def observations(estimate: Estimate) -> float:
    """The n of BIC and HC1: the rows with their counts, or else the groups."""
    if estimate.objective.model.is_grouped:
        return estimate.source.n_units

    def part(block: DesignBlock, span: slice) -> float:
        return copies(estimate.problem.dataset, block.weight, span).sum()

    return total(estimate.source.without_columns(), part)
