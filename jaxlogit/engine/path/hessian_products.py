"""Products with the Hessian of some columns, for a logistic model's Hessian that is never formed.

The Hessian only steers a fit. So the products use a float32 copy of those columns, with the
curvatures of a point nearby, and cost a small part of a pass.
"""

import math
from collections.abc import Callable

import jax
import numpy as np

from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT_ALONE, HESSIAN
from jaxlogit.core.row_model import RowModel
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.blocks import design_of, times
from jaxlogit.engine.sources.compiled_row import row_terms
from jaxlogit.engine.sources.frame import Frame, centred
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.threads import in_shares, workers

_NEGLIGIBLE = 1e-12  # a curvature whose products could be subnormal in float32, and so slow
_CANCELLED = 1e-6  # of a sum of squares, which float32 may lose in centring


class HessianProducts:
    """The mean loss's Hessian in `columns`, once they have `centre` taken from them.

    Coefficients have the shape (K, columns). The intercepts' columns come first, and stay ones.
    """

    def __init__(self) -> None:
        self.columns, self.parts = np.zeros(0, int), list[_Part]()
        self.squares = np.zeros((1, 0))  # the diagonal, before centring
        self.count = 0  # of the products so far
        self.coef: np.ndarray | None = None  # where the curvatures were taken

    def choose(self, objective: Objective[Source], columns: np.ndarray) -> None:
        """Copy these columns, in runs of rows that suit the cache and the cores."""
        source, K = objective.rows, objective.layout.n_scores
        n, share = source.n_rows, len(columns) / objective.layout.width
        count = math.ceil(n * K / tuning.CHUNK_CELLS)
        if n * (source.costs[0] * share * (1 + K / 6) + K) > tuning.THREAD_PRODUCT:
            count = workers() * math.ceil(count / workers())
        size = math.ceil(n / count)
        spans = [slice(start, min(start + size, n)) for start in range(0, n, size)]
        self.columns, self.coef, self.parts = columns, None, []
        self.spread = np.where((spread := source.spread()[columns]) > 0, spread, 1)
        shares = in_shares(lambda some: [_Part(source, rows, columns) for rows in some], spans)
        self.parts = [part for each in shares for part in each]

    def move_to(self, objective: Objective, point: Point) -> None:
        """Take the curvatures at this point, unless the last ones will do."""
        coef = objective.layout.coefficients(point.theta)[:, self.columns]
        if self.coef is not None:
            distance = np.vdot(self.squares, (coef - self.coef) ** 2) / self.squares[:, 0].sum()
            if distance < tuning.STALE_CURVATURE**2:
                return
        self.coef, self.weight = coef, point.weight
        sums, self.squares = self._mean(lambda part: part.move_to(objective.model, coef))
        # Where no row has any curvature left, a step still needs a scale.
        self.squares += _CANCELLED * sums[:, 0].mean() * self.spread**2
        has_intercept = objective.layout.coefficients(objective.penalty.free)[:, 0].all()
        self.centre = centre = np.nan_to_num(sums.sum(0) / sums[:, 0].sum()) * has_intercept
        centre[0] = 0
        diagonal = self.squares - centre * (2 * sums - centre * sums[:, :1])
        self.diagonal = abs(diagonal) + _CANCELLED * self.squares

    def uncentred(self, move: np.ndarray) -> np.ndarray:
        """Return a move on the centred columns as one on the columns themselves."""
        move = move.copy()
        move[:, 0] -= move @ self.centre
        return move

    def centred(self, gradient: np.ndarray) -> np.ndarray:
        """Return a gradient on the columns themselves as one on the centred columns."""
        return gradient - self.centre * gradient[:, :1]

    def times(self, move: np.ndarray) -> np.ndarray:
        """Return the Hessian times a move."""
        move, self.count = self.uncentred(move), self.count + 1
        return self.centred(self._mean(lambda part: part.times(move)))

    def _mean(self, function: Callable[["_Part"], np.ndarray]) -> np.ndarray:
        shares = in_shares(lambda some: sum(map(function, some), np.zeros(1)), self.parts)
        return sum(shares[1:], shares[0]) / self.weight


class _Part:
    """Some rows of the columns, behind a column of ones, and those rows' curvatures."""

    def __init__(self, source: Source, rows: slice, columns: np.ndarray) -> None:
        self.values = source.values(rows.start, rows.stop).filled()
        X, centre = source.X[rows], source.frame.centre[columns[1:] - 1]
        X = X if len(centre) == X.shape[1] else X[:, columns[1:] - 1]
        self.is_dense = isinstance(X, np.ndarray)
        if self.is_dense:
            self.design = design_of(X, Frame(centre), np.float32)
        else:
            from scipy import sparse

            parts = sparse.csr_array(np.ones((X.shape[0], 1))), centred(X, centre)
            design = sparse.hstack(parts, format="csr").astype(np.float32)
            # Rows of equal length side by side let the processor predict where each one ends.
            order = np.argsort(np.diff(design.indptr), kind="stable")
            self.design = design[order]
            self.values = jax.tree.map(lambda each: each[..., order], self.values)
        self.transposed = self.design.T

    def move_to(self, model: RowModel, coef: np.ndarray) -> np.ndarray:
        """Take the curvatures here. Return their sums with the columns and with their squares."""
        (y, weight, offset), is_softmax = self.values, len(coef) > 1
        scores = self._scores(coef)
        self.curvature = diagonal = np.empty_like(scores)
        scores = scores if offset is None else scores + offset
        terms = row_terms(
            model, GRADIENT_ALONE if is_softmax else HESSIAN, scores, np.zeros(0), y, weight
        )
        self.curvature[:] = terms.gradient if is_softmax else terms.known_hessian[0]
        if is_softmax:  # whose Hessian is diag(p) - ppᵀ, where p is the gradient plus the label
            self.curvature[y, np.arange(len(y))] += weight
        self.curvature *= self.curvature > _NEGLIGIBLE * weight.max()
        if is_softmax:
            totals = self.curvature.sum(0)
            self.per_total = np.where(totals > 0, 1 / totals, 0)
            diagonal = self.curvature * abs(1 - self.curvature * self.per_total)
        return np.stack(
            [self._sums(diagonal, each) for each in (self.transposed, self.transposed**2)]
        )

    def times(self, move: np.ndarray) -> np.ndarray:
        """Return the summed Hessian times a move."""
        scores = self._scores(move)
        if len(move) > 1:
            scores -= np.einsum("kn,kn->n", self.curvature, scores) * self.per_total
        scores *= self.curvature
        return self._sums(scores, self.transposed)

    def _scores(self, coef: np.ndarray) -> np.ndarray:
        coef = coef.astype(np.float32)
        return coef @ self.transposed if self.is_dense else (self.design @ coef.T).T

    def _sums(self, values: np.ndarray, transposed: np.ndarray) -> np.ndarray:
        return times(values, transposed.T) if self.is_dense else (transposed @ values.T).T
