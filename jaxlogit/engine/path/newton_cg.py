"""Proximal Newton for a lasso whose Hessian is too costly to form: sparse rows, or many classes.

Each quadratic model is minimised only as closely as it can be trusted (Dembo, Eisenstat and
Steihaug, 1982), and is damped in proportion to the error, since its Hessian may be singular.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.path.hessian_products import HessianProducts
from jaxlogit.engine.path.working_set import most_columns
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.conjugate import ImplicitQuadratic
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.loop import Proposal, State, Stopping, mean_residual
from jaxlogit.solvers.proximal import highest, priorities

_MOST_STEPS, _LEAST_PRODUCTS = 200, 200
_MARGIN = 0.85  # of its lasso term: a column whose gradient comes this near is copied
_NEW_COLUMNS = 512  # that may join at once, beyond doubling those in use
_FORCING, _DAMPING = 3, 0.1  # times the error: the residual's share that may stay, and the damping
_REACH = 4  # the most that one coefficient's step adds to a typical score


def prefers_products(objective: Objective[Source], is_concave: bool, size: int) -> bool:
    """Whether a lasso on this many coefficients is quicker without their Hessian."""
    source, layout = objective.rows, objective.layout
    if objective.penalty.lasso is None or objective.prior is not None or layout.n_params:
        return False
    if not is_concave or not source.can_take or source.frame.basis is not None:
        return False
    if layout.n_scores > 1 and not objective.model.signature.is_softmax:
        return False
    if is_sparse(source.X):
        return size > tuning.FORMED_HESSIAN
    # Of very many rows, a sample gives a good Hessian, and a copy is a burden.
    is_cheap = (
        layout.n_scores > 1 and source.n_rows * size <= 16 * tuning.COPIED_CELLS * layout.n_scores
    )
    return size > (tuning.FORMED_HESSIAN if is_cheap else tuning.ACTIVE_COEFFICIENTS)


def newton_cg(
    objective: Objective[Source], stopping: Stopping, theta: np.ndarray, products: HessianProducts
) -> Run:
    """Minimise from theta. `products` keeps its columns for the next fit of the same rows.

    The run is left RUNNING once it has cost as much as forming Hessians would.
    """
    before = products.count

    def is_slow(state: State) -> bool:
        progress.report(state)
        return products.count - before > _hessian_cost(objective, state.point.theta)

    briefly = stopping._replace(max_steps=min(stopping.max_steps, _MOST_STEPS))
    first = objective.evaluate(theta)
    return run_on_host(_NewtonCG(products, stopping.tol), objective, briefly, first, is_slow)


def _hessian_cost(objective: Objective[Source], theta: np.ndarray) -> float:
    """Return what a fit on formed Hessians costs, in products, by a rough model of nanoseconds."""
    layout, source = objective.layout, objective.rows
    p, K = int(layout.columns_in(theta != 0).sum()), layout.n_scores
    if p > most_columns(objective.penalty):
        return np.inf
    (pass_cost, gram_cost), share = source.costs, p / layout.width
    product = source.n_rows * K * (0.2 * pass_cost * share + 1.5) + 6e4
    hessian = source.n_rows * gram_cost * (K * share) ** 2 + 0.04 * (K * p) ** 3
    return _LEAST_PRODUCTS + 2 * hessian / product


@dataclass(frozen=True)
class _NewtonCG:
    """A `Solver` that minimises each quadratic model by conjugate gradients."""

    products: HessianProducts
    tol: float

    request = GRADIENT
    patience = 8
    is_exact = False

    def init(self, objective: Objective, theta: np.ndarray) -> None:
        return None

    def propose(
        self, objective: Objective, point: Point, memory: None, steps_left: np.ndarray
    ) -> tuple[Proposal, None]:
        layout, penalty, products = objective.layout, objective.penalty, self.products
        self._cover(
            cast(Objective[Source], objective), priorities(penalty, point.theta, point.gradient)
        )
        products.move_to(objective, point)
        indices = layout.indices(products.columns)
        x, gradient, free, ridge, lasso = (
            each[indices].reshape(layout.n_scores, -1)
            for each in (
                point.theta,
                point.gradient,
                penalty.free,
                penalty.ridge,
                penalty.known_lasso,
            )
        )
        slopes = penalty._replace(lasso=lasso).least_subgradient(x, gradient)
        size, residual = np.nansum(slopes**2 / (products.squares + ridge)), mean_residual(point)
        error = min((size / residual) ** 0.5, 1)
        ridge += (1e-6 + _DAMPING * error) * products.diagonal + np.finfo(float).tiny ** 0.5
        ridge += abs(slopes) * products.spread / _REACH
        model = ImplicitQuadratic(
            products.times, products.diagonal, ridge, products.centred(gradient), x, lasso, free
        )
        share, enough = np.clip(_FORCING * error, 1e-4, 0.2) ** 2, (0.2 * self.tol) ** 2 * residual
        target = point.theta.copy()
        target[indices] += products.uncentred(model.minimum(share, enough) - x).ravel()
        descent = -penalty.predicted_change(point.theta, target, point.gradient)
        return Proposal(target, np.maximum(descent, size)), None

    def _cover(self, objective: Objective[Source], priority: np.ndarray) -> None:
        """Have the products cover the columns in use, and the worst of those that should be."""
        room = 2 * int((priority == np.inf).sum()) + _NEW_COLUMNS
        is_missing = priority > 1
        is_missing[self.products.columns] = False
        if is_missing.any():
            count = min(int((priority > _MARGIN).sum()), room)
            count = len(priority) if count > 0.8 * len(priority) else count
            self.products.choose(objective, highest(priority, count))
