"""Proximal Newton from the host, where the working set can grow with the fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine.polish import NEAR, ROWS_PER_COEFFICIENT, SINGLE, Anchor, Members, polish
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.source import Source
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.proximal import ProximalNewton, canonical, loss_hessian, most_urgent

_LEAST_COLUMNS = 64
_STRIDE, _LEAST_SAMPLE_ROWS = 8, 8192
_QUICK_STEPS = 200  # a lower max_steps is counted in plain Newton steps
_ROUGH = Stopping(0.05, 15)


def most_coefficients(penalty: Penalty) -> int:
    """In a working set. A ridge helps L-BFGS, which then wins sooner."""
    return 1024 if penalty.ridge.any() else 2048


def compiles_each_width(rows: Any) -> bool:
    """Whether XLA takes the products with X, and not SciPy or NumPy."""
    return isinstance(rows, Source) and not is_sparse(rows.X)


def padded_count(rows: Any, count: int, penalty: Penalty) -> int:
    """Columns for a working set that needs `count`: one of a few sizes, where each compiles."""
    if compiles_each_width(rows):
        count = 1 << (max(count, _LEAST_COLUMNS) - 1).bit_length()
    return min(count, max(most_coefficients(penalty) // len(penalty.free), 1))


@dataclass(frozen=True)
class _Growing(ProximalNewton):
    def working_set(self, objective: Objective, urgencies: np.ndarray) -> np.ndarray:
        in_use = int(np.isinf(urgencies).sum())
        count = min(int((urgencies > 0.9).sum()), 2 * in_use + _LEAST_COLUMNS - 2)
        return most_urgent(urgencies, padded_count(objective.rows, count, objective.penalty))


def run_lasso_quickly(
    objective: Objective, source: Source, stopping: Stopping, theta: np.ndarray | None
) -> Run:
    """On many rows, let a sample give the start and the Hessian. If it misleads, start again."""
    penalty, size = objective.penalty, objective.penalty.free.size
    stride = min(source.n_rows // max(ROWS_PER_COEFFICIENT * size, _LEAST_SAMPLE_ROWS), _STRIDE)
    has_room = stopping.early and stopping.max_steps >= _QUICK_STEPS
    if stride < 2 or size > most_coefficients(penalty) or not has_room:
        return run_lasso(objective, stopping, theta)
    sample, columns = replace(objective, rows=source.sample(stride)), np.arange(len(penalty.ridge))
    start = run_lasso(sample, _ROUGH, None).point.theta if theta is None else theta
    with single_threaded_blas(), np.errstate(all="ignore"):
        anchor = Anchor(start, columns, loss_hessian(sample, start, columns, SINGLE))
        alone = Members(objective, np.ones(1), 1)
        found = polish(alone, start[None], alone.gradients(start[None]), anchor, stopping.tol)
    if found.errors[0] > stopping.tol:
        return run_lasso(objective, stopping, found.thetas[0] if found.errors[0] < NEAR else theta)
    point = objective.evaluate(canonical(found.thetas[0], penalty))
    return Run(point, Code.CONVERGED, int(found.steps[0]))


def run_lasso(objective: Objective, stopping: Stopping, theta: np.ndarray | None) -> Run:
    penalty = objective.penalty
    theta = np.zeros(penalty.free.shape) if theta is None else theta
    with single_threaded_blas(), np.errstate(all="ignore"):
        metric = Diagonal.of(Moments.of(objective.rows), 0.25, penalty)
        solver = _Growing(metric, most_coefficients(penalty) // len(theta))
        run = run_on_host(solver, objective, stopping, objective.evaluate(theta))
    return run._replace(point=run.point._replace(theta=canonical(run.point.theta, penalty)))
