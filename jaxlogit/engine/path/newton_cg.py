"""Proximal Newton for a lasso whose Hessian is too costly to form: sparse rows, or many classes.

Each quadratic model is minimised only as closely as it can be trusted (Dembo, Eisenstat and
Steihaug, 1982), and is damped in proportion to the error, since its Hessian may be singular.
"""

from dataclasses import dataclass

import numpy as np

from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT_ALONE
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.path.hessian_products import HessianProducts
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.conjugate import ImplicitQuadratic, STAT
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.loop import Proposal, Stopping, mean_residual
from jaxlogit.solvers.proximal import highest, priorities
import os
_MOST_STEPS = 100
_MARGIN = float(os.environ.get('MARGIN',0.85))  # of its lasso term: a column whose gradient comes this near is copied
_NEW_COLUMNS = 512  # that may join at once, beyond doubling those in use
ETA=float(os.environ.get('ETA',3));DAMP=float(os.environ.get('DAMP',0.03))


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


def newton_cg(
    objective: Objective, stopping: Stopping, theta: np.ndarray, products: HessianProducts
) -> Run:
    """Minimise from theta. `products` keeps its columns for the next fit of the same rows."""
    solver = _NewtonCG(products, stopping.tol)
    briefly = stopping._replace(max_steps=min(stopping.max_steps, _MOST_STEPS))
    first = objective.evaluate(theta, solver.request)
    run = run_on_host(solver, objective, briefly, first, progress.report)
    return run._replace(point=run.point._replace(theta=run.target))


@dataclass(frozen=True)
class _NewtonCG:
    """A `Solver` that minimises each quadratic model by conjugate gradients."""

    products: HessianProducts
    tol: float

    request = GRADIENT_ALONE
    patience = 8
    is_exact = False

    def init(self, objective: Objective, theta: np.ndarray) -> None:
        return None

    def propose(
        self, objective: Objective, point: Point, memory: None, steps_left: np.ndarray
    ) -> tuple[Proposal, None]:
        layout, penalty, products = objective.layout, objective.penalty, self.products
        self._cover(objective, priorities(penalty, point.theta, point.gradient))
        products.move_to(objective, point)
        STAT[3]+=1
        indices = layout.indices(products.columns)
        x, gradient, free, ridge, lasso = (
            each[indices].reshape(layout.n_scores, -1)
            for each in (point.theta, point.gradient, penalty.free, penalty.ridge, penalty.known_lasso)
        )
        slopes = penalty._replace(lasso=lasso).least_subgradient(x, gradient)
        size, residual = np.nansum(slopes**2 / (products.squares + ridge)), mean_residual(point)
        error = min((size / residual) ** 0.5, 1)
        ridge += (1e-6 + DAMP * error) * products.diagonal + np.finfo(float).tiny ** 0.5
        model = ImplicitQuadratic(
            products.times, products.diagonal, ridge, products.centred(gradient), x, lasso, free
        )
        share, enough = np.clip(ETA * error, 1e-4, 0.2) ** 2, (0.2 * self.tol) ** 2 * residual
        target = point.theta.copy()
        target[indices] += products.uncentred(model.minimum(share, enough) - x).ravel()
        descent = -penalty.predicted_change(point.theta, target, point.gradient)
        return Proposal(target, np.maximum(descent, size)), None

    def _cover(self, objective: Objective, priority: np.ndarray) -> None:
        """Have the products cover the columns in use, and the worst of those that should be."""
        room = 2 * int((priority == np.inf).sum()) + _NEW_COLUMNS
        is_missing = priority > 1
        is_missing[self.products.columns] = False
        if is_missing.any():
            count = min(int((priority > _MARGIN).sum()), room)
            count = len(priority) if count > 0.8 * len(priority) else count
            self.products.choose(objective, highest(priority, count))
