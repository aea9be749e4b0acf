"""Proximal Newton: each step minimises the lasso term plus a quadratic model of the rest.

The model covers a working set of columns, so wide data need no Hessian of their full width. Every
gradient covers all columns, and so does the stopping rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.core.derivatives import EXACT, Curvature, derivatives
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.core.rows import Rows, Summable
from jaxlogit.solvers.loop import Proposal, promised_change
from jaxlogit.solvers.metric import Diagonal, Factored, hessian
from jaxlogit.solvers.orthant import OrthantWise
from jaxlogit.solvers.quadratic import Quadratic, damping


class Selected(NamedTuple):
    """Some columns of the rows. The others, at the coefficients `rest`, become an offset."""

    rows: Summable
    columns: Array  # of theta, with the intercept first
    rest: Array  # (K, p), and zero in those columns

    @classmethod
    def of(cls, rows: Summable, columns: Array, theta: Array) -> "Selected":
        xp = namespace(columns, theta)
        return cls(rows, columns, xp.where(_among(columns, theta.shape[1])[None], 0, theta))

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        wrapped = jax.tree_util.Partial(function)
        return self.rows.sum(_on_columns, wrapped, self.columns, self.rest, *args)


def _on_columns(
    block: Rows, function: Callable[..., Any], columns: Array, rest: Array, *args: Any
) -> Any:
    X = block.X[:, columns[1:] - 1]
    X = jax.lax.optimization_barrier(X) if isinstance(X, jax.Array) else X
    return function(block._replace(X=X, offset=block.scores(rest).T), *args)


def _among(columns: Array, p: int) -> Array:
    xp = namespace(columns)
    return columns[
        xp.minimum(xp.searchsorted(columns, xp.arange(p)), len(columns) - 1)
    ] == xp.arange(p)


def narrowed(penalty: Penalty, columns: Array) -> Penalty:
    return jax.tree.map(lambda each: each[..., columns], penalty)


def loss_hessian(
    objective: Objective, theta: Array, columns: Array, curvature: Curvature = EXACT
) -> tuple[Array, Array]:
    """Of the mean loss, in these columns of every class; and the residual, as in a Point."""
    rows, penalty = objective.rows, narrowed(objective.penalty, columns)
    if len(columns) < theta.shape[1]:
        rows = Selected.of(rows, columns, theta)
    sums = rows.sum(derivatives, objective.likelihood, curvature, theta[:, columns])
    mean = sums.curvature / sums.weight.astype(sums.curvature.dtype)
    if len(theta) == 1:
        return mean[0], sums.residual / sums.weight
    lasso = penalty.ridge if penalty.lasso is None else penalty.ridge + penalty.lasso
    # Shifting all classes is of no use under a ridge, nor where the lasso's pulls cancel.
    signs = namespace(theta).sign(theta[:, columns])
    centred = penalty.lasso is None or (signs.sum(0) == 0) & (signs != 0).all(0) & (
        penalty.ridge == 0
    )
    matrix = hessian(mean, Penalty((0 * lasso).astype(mean.dtype), lasso, penalty.free), centred)
    return matrix, sums.residual / sums.weight


def urgency(penalty: Penalty, theta: Array, gradient: Array) -> Array:
    """(p,): infinite for a column in use, and else above 1 where it breaks the KKT conditions."""
    xp = namespace(theta, gradient)
    lasso = 0 * penalty.ridge if penalty.lasso is None else penalty.lasso
    in_use = (theta != 0).any(0) | ((lasso == 0) & penalty.free.any(0))
    in_use |= xp.arange(len(lasso)) == 0
    return xp.where(in_use, np.inf, abs(gradient).max(0) / xp.where(lasso > 0, lasso, 1))


def most_urgent(urgencies: Array, count: int) -> Array:
    xp = namespace(urgencies)
    if count >= len(urgencies):
        return xp.arange(len(urgencies))
    return xp.sort(xp.argpartition(-urgencies, count)[:count])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProximalNewton:
    """Once more columns are in use than a Hessian may hold, it takes L-BFGS steps instead."""

    metric: Diagonal
    most_columns: int = field(metadata={"static": True})

    curvature = None
    patience = 30

    def init(self, objective: Objective, theta: Array) -> Any:
        return OrthantWise(self.metric).init(theta) if theta.shape[1] > self.most_columns else None

    def propose(self, objective: Objective, point: Point, memory: Any, room: Array) -> Proposal:
        xp, urgencies = (
            namespace(point.theta),
            urgency(objective.penalty, point.theta, point.gradient),
        )

        def newton() -> tuple[Array, Array, Any]:
            return *self._newton(objective, point, urgencies), memory

        def orthant_wise() -> tuple[Array, Array, Any]:
            return OrthantWise(self.metric).step(objective.penalty, point, memory)

        fits = memory is None or xp.isinf(urgencies).sum() < 0.9 * self.most_columns
        if isinstance(fits, jax.Array):
            return Proposal(*jax.lax.cond(fits, newton, orthant_wise))
        return Proposal(*(newton() if fits else orthant_wise()))

    def working_set(self, objective: Objective, urgencies: Array) -> Array:
        return most_urgent(urgencies, self.most_columns)

    def _newton(self, objective: Objective, point: Point, urgencies: Array) -> tuple[Array, Array]:
        xp, theta, columns = (
            namespace(point.theta),
            point.theta,
            self.working_set(objective, urgencies),
        )
        matrix, _ = loss_hessian(objective, theta, columns)
        ridge, lasso, free = narrowed(objective.penalty, columns)
        diagonal = xp.tile(ridge, len(theta)) + damping(matrix)
        if not objective.likelihood.is_logistic:  # it may not be concave
            factored = Factored.of((matrix + xp.diag(diagonal))[None])
            diagonal = diagonal + factored.damping / factored.scale[0] ** 2
        gradient, x = (each[:, columns].ravel() for each in (point.gradient, theta))
        model = Quadratic(matrix, diagonal, gradient, x, xp.tile(lasso, len(theta)), free.ravel())
        moved = model.minimum()[0].reshape(len(theta), -1)
        if xp is np:
            target = theta.copy()
            target[:, columns] = moved
        else:
            target = theta.at[:, columns].set(moved)
        # The KKT residual counts in its own right, for columns that the model leaves out.
        residual = objective.penalty.least_subgradient(theta, point.gradient)
        worst = (residual**2 * self.metric.uncentred_inverse).max()
        descent = -promised_change(objective.penalty, theta, target, point.gradient)
        return target, xp.maximum(descent, worst)


def canonical(theta: Array, penalty: Penalty) -> Array:
    """Shift all classes of each column to where its lasso and ridge terms are least.

    No probability changes, so a solver sees little or nothing of this direction. A lasso alone
    puts the median at zero: for an even number of classes, that is one choice among equals.
    """
    n_scores, (ridge, lasso, free) = len(penalty.free), penalty
    if n_scores == 1 or lasso is None:
        return theta
    xp = namespace(theta)
    # The minimum lies at a kink, or where the slope between two kinks is zero.
    balance = xp.asarray(np.linspace(-1, 1, n_scores + 1)[:, None], theta.dtype)
    pull = balance * (lasso / xp.where(ridge > 0, ridge, 1))[None]
    levels = theta.mean(-2, keepdims=True) + pull.reshape((1,) * (theta.ndim - 2) + pull.shape)
    mixed = xp.sort(xp.concatenate([theta, levels], axis=-2), axis=-2)[..., n_scores, :]
    shift = xp.where(ridge > 0, mixed, xp.median(theta, axis=-2))
    return theta - xp.where((lasso > 0) & free.all(0), shift, 0)[..., None, :]
