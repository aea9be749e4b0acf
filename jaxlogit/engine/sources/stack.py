"""Small data sets of one shape, side by side, so that each product is one call for them all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxlogit.core.row_derivatives import Request, RowTerms
from jaxlogit.core.row_model import RowModel
from jaxlogit.engine.sources.compiled_row import row_terms
from jaxlogit.engine.sources.source import Source

T = TypeVar("T")


class Stack(NamedTuple):
    """One Block and a Summable, with a data set for each fit of a model that has one score."""

    columns: np.ndarray  # (fits, p, n): the designs, transposed
    y: np.ndarray  # (fits, n)
    weight: np.ndarray  # (fits, n)
    offset: np.ndarray | None  # (fits, 1, n)
    spreads: np.ndarray  # (fits, p)

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "Stack":
        """Copy the rows, each in its own frame."""
        n, d = sources[0].X.shape
        columns = np.ones((len(sources), 1 + d, n))
        for own, source in zip(columns, sources, strict=True):
            own[1:] = source.frame.apply(source.dense(0, n)).T
        y, weight, offset = zip(*(source.values(0, n).filled() for source in sources), strict=True)
        return cls(
            columns,
            np.array(y, np.float64),
            np.array(weight),
            None if offset[0] is None else np.array(offset)[:, None],
            np.array([source.spread() for source in sources]),
        )

    def sum(self, function: Callable[..., T], *args: object, width: int = 1) -> T:
        return function(self, *args)

    def spread(self) -> np.ndarray:
        return self.spreads

    def product(self, coefficients: np.ndarray) -> np.ndarray:
        return _each_times(coefficients, self.columns)

    def weighted_sum(self, values: np.ndarray) -> np.ndarray:
        return _each_times(values, self.columns.mT)

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        columns = np.expand_dims(self.columns, tuple(range(1, values.ndim - 1)))
        return self.weighted_sum(values[..., None, :] * columns)

    def row_terms(
        self, model: RowModel, request: Request, scores: np.ndarray, params: np.ndarray
    ) -> RowTerms:
        def by_fit(values: np.ndarray | None, *axes: int) -> np.ndarray | None:
            return None if values is None else values.reshape(len(self.y), *axes, -1)

        loss, gradient, hessian = row_terms(
            model, request, scores.reshape(1, -1), params[0], self.y.ravel(), self.weight.ravel()
        )
        return RowTerms(by_fit(loss), gradient.reshape(scores.shape), by_fit(hessian, 1, 1))


def _each_times(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return each fit's values (..., a) times its own matrix (a, b)."""
    flat = values.reshape(len(values), -1, values.shape[-1])
    return (flat @ matrices).reshape(*values.shape[:-1], -1)
