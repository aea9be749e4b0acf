"""Proximal Newton for a lasso whose Hessian is too costly to form: sparse rows, or many classes.

The gradient is exact. The Hessian only steers, so its products use a copy of the columns in use,
in float32 if they are dense, and cost a small part of a pass.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT, GRADIENT_ALONE, HESSIAN
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.blocks import design_of
from jaxlogit.engine.sources.compiled_row import row_terms
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source, add
from jaxlogit.engine.threads import in_shares, workers
from jaxlogit.solvers.conjugate import ImplicitQuadratic, STAT
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.proximal import highest, priorities
import os
_MARGIN = 0.9  # of its lasso term: a column whose gradient comes this near is copied
_NEW_COLUMNS = 512  # that may join at once, beyond doubling those in use
_NEGLIGIBLE = 1e-12  # a curvature whose products would be subnormal in float32, and so slow
ETA=float(os.environ.get('ETA',3));DAMP=float(os.environ.get('DAMP',0.1))

def prefers_products(objective: Objective[Source], is_concave: bool, size: int) -> bool:
    """Whether a lasso on this many coefficients is quicker without their Hessian."""
    source, layout = objective.rows, objective.layout
    if objective.penalty.lasso is None or objective.prior is not None or layout.n_params:
        return False
    if not is_concave or objective.model.is_grouped or source.frame.basis is not None:
        return False
    if layout.n_scores > 1 and not objective.penalty.shift_invariant:
        return False
    if is_sparse(source.X):
        return size > tuning.FORMED_HESSIAN
    most = tuning.FORMED_HESSIAN if layout.n_scores > 1 else tuning.ACTIVE_COEFFICIENTS
    return type(source) is Source and isinstance(source.X, np.ndarray) and size > most


class _Part:
    """Some rows of the columns in use, behind a column of ones, and those rows' curvatures."""

    def __init__(self, source: Source, rows: slice, columns: np.ndarray) -> None:
        self.values = source.values(rows.start, rows.stop).filled()
        X, centre = source.X[rows], source.frame.centre[columns[1:] - 1]
        X = X if len(centre) == X.shape[1] else X[:, columns[1:] - 1]
        if isinstance(X, np.ndarray):
            self.design = design_of(X, Frame(centre), np.float32)
        else:
            from scipy import sparse

            ones = sparse.csr_array(np.ones((X.shape[0], 1)))
            X = X - ones @ sparse.csr_array(centre[None]) if centre.any() else X
            self.design = sparse.hstack([ones, X], format="csr", dtype=np.float64)
        self.transposed, self.is_dense = self.design.T, isinstance(X, np.ndarray)

    def move_to(self, objective: Objective, coef: np.ndarray) -> np.ndarray:
        """Take the curvatures here. Return their sums with the columns and with their squares."""
        (y, weight, offset), model = self.values, objective.model
        scores = self._scores(coef) + (0 if offset is None else offset)
        request = HESSIAN if len(coef) == 1 else GRADIENT_ALONE
        terms = row_terms(model, request, scores, np.zeros(0), y, weight)
        like = np.empty_like(scores, self.design.dtype)
        if len(coef) == 1:
            self.curvature = diagonal = terms.known_hessian[0].astype(like.dtype)
        else:  # a softmax has the Hessian diag(p) - ppᵀ, and p is its gradient plus the label
            self.curvature = like
            like[:] = terms.gradient
            like[y, np.arange(len(y))] += weight
            self.per_weight = np.where(weight > 0, 1 / weight, 0).astype(like.dtype)
            diagonal = like * abs(1 - like * self.per_weight)
        self.curvature *= self.curvature > _NEGLIGIBLE * weight.max()
        return np.stack([self._sums(diagonal, self.transposed**power) for power in (1, 2)])

    def times(self, move: np.ndarray) -> np.ndarray:
        """Return the summed Hessian times a move, (K, p)."""
        scores = self._scores(move)
        if len(move) > 1:
            scores -= np.einsum("kn,kn->n", self.curvature, scores) * self.per_weight
        scores *= self.curvature
        return self._sums(scores, self.transposed)

    def _scores(self, coef: np.ndarray) -> np.ndarray:
        if self.is_dense:
            return coef.astype(np.float32) @ self.transposed
        return (self.design @ coef.T).T

    def _sums(self, values: np.ndarray, transposed: np.ndarray) -> np.ndarray:
        return values @ transposed.T if self.is_dense else (transposed @ values.T).T


class _Copy(NamedTuple):
    """The columns in use."""

    columns: np.ndarray
    parts: list[_Part]

    @classmethod
    def of(cls, objective: Objective[Source], columns: np.ndarray) -> "_Copy":
        source, K = objective.rows, objective.layout.n_scores
        n, width = source.n_rows, len(columns)
        width = source.costs[0] * 5 * width / objective.layout.width if is_sparse(source.X) else width
        count = math.ceil(n * K / tuning.CHUNK_CELLS)
        if n * (width * (1 + K / 8) + 4 * K) > tuning.THREAD_CELLS*float(os.environ.get('TH',2)):
            count = workers() * math.ceil(count / workers())
        size = math.ceil(n / count)
        spans = [slice(start, min(start + size, n)) for start in range(0, n, size)]
        shares = in_shares(lambda some: [_Part(source, rows, columns) for rows in some], spans)
        return cls(columns, [part for share in shares for part in share])

    def sum(self, function: Callable[[_Part], np.ndarray]) -> np.ndarray:
        def share(parts: Iterable[_Part]) -> np.ndarray:
            return sum(map(function, parts))

        return function(self.parts[0]) if len(self.parts) == 1 else sum(in_shares(share, self.parts))


@dataclass(frozen=True)
class NewtonCG:
    """A `Solver` that minimises each quadratic model roughly, by conjugate gradients."""

    tol: float

    request = GRADIENT
    patience = 8
    is_exact = False

    def init(self, objective: Objective, theta: np.ndarray) -> None:
        return None

    def propose(
        self, objective: Objective, point: Point, copy: _Copy | None, steps_left: np.ndarray
    ) -> tuple[Proposal, _Copy]:
        layout, penalty, theta = objective.layout, objective.penalty, point.theta
        priority = priorities(penalty, theta, point.gradient)
        room = 2 * int((priority == np.inf).sum()) + _NEW_COLUMNS
        wanted = highest(priority, min(int((priority > 1).sum()), room))
        if copy is None or not np.isin(wanted, copy.columns).all():
            count = min(int((priority > _MARGIN).sum()), room)
            copy = _Copy.of(objective, highest(priority, layout.width if count > 0.8*layout.width else count))
        STAT[3]+=1
        def chosen(values: np.ndarray) -> np.ndarray:
            return layout.coefficients(values)[:, copy.columns]

        x, gradient, free, ridge, lasso = map(
            chosen, (theta, point.gradient, penalty.free, penalty.ridge, penalty.known_lasso)
        )
        sums, squares = copy.sum(lambda part: part.move_to(objective, x)) / point.weight
        # The model is solved on centred columns, which the intercepts make up for.
        centre = np.nan_to_num(sums.sum(0) / sums[:, 0].sum()) * free[:, 0].all()
        centre[0] = 0
        diagonal = abs(squares - centre * (2 * sums - centre * sums[:, :1])) + 1e-6 * squares

        def times(move: np.ndarray) -> np.ndarray:
            move = move.copy()
            move[:, 0] -= move @ centre
            product = copy.sum(lambda part: part.times(move)) / point.weight
            return product - centre * product[:, :1]

        residual = max(point.residual, 1e-6)
        subgradient = chosen(penalty.least_subgradient(theta, point.gradient))
        size = np.nansum(subgradient**2 / (squares + ridge))
        error = min((size / residual) ** 0.5, 1)
        damping = (1e-6 + DAMP * error) * diagonal + 1e-150
        model = ImplicitQuadratic(
            times, diagonal, ridge + damping, gradient - centre * gradient[:, :1], x, lasso, free
        )
        found = model.minimum(np.clip(ETA * error, 1e-4, 0.2) ** 2, (0.2 * self.tol) ** 2 * residual)
        found = found.copy()
        found[:, 0] -= (found - x) @ centre
        target = np.array(layout.coefficients(theta))
        target[:, copy.columns] = found
        target = layout.join(target)
        descent = -penalty.predicted_change(theta, target, point.gradient)
        return Proposal(target, np.maximum(descent, size)), copy
