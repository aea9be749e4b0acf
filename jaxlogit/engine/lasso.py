"""Proximal Newton from the host, where the working set can grow with the fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.source import Source
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.solvers.loop import Stopping
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.proximal import ProximalNewton, canonical, most_urgent

_LEAST_COLUMNS = 64


def most_coefficients(penalty: Penalty) -> int:
    """In a working set. A ridge helps L-BFGS, which then wins sooner."""
    return 1024 if penalty.ridge.any() else 2048


def compiles_each_width(rows: Any) -> bool:
    """Whether XLA takes the products with X, and not SciPy or NumPy."""
    return isinstance(rows, Source) and not is_sparse(rows.X)


def padded_count(rows: Any, count: int, penalty: Penalty) -> int:
    """Columns for a working set that needs `count`: one of a few sizes, where each compiles."""
    if compiles_each_width(rows):
        count = 1 << (max(int(count), _LEAST_COLUMNS) - 1).bit_length()
    return min(count, max(most_coefficients(penalty) // len(penalty.free), 1))


@dataclass(frozen=True)
class _Growing(ProximalNewton):
    def working_set(self, objective: Objective, urgencies: np.ndarray) -> np.ndarray:
        in_use = np.isinf(urgencies).sum()
        count = min((urgencies > 0.9).sum(), 2 * in_use + _LEAST_COLUMNS - 2)
        return most_urgent(urgencies, padded_count(objective.rows, count, objective.penalty))


def run_lasso(objective: Objective, stopping: Stopping, theta: np.ndarray | None) -> Run:
    penalty = objective.penalty
    theta = np.zeros(penalty.free.shape) if theta is None else theta
    with single_threaded_blas(), np.errstate(all="ignore"):
        metric = Diagonal.of(Moments.of(objective.rows), 0.25, penalty)
        solver = _Growing(metric, most_coefficients(penalty) // len(theta))
        run = run_on_host(solver, objective, stopping, objective.evaluate(theta))
    return run._replace(point=run.point._replace(theta=canonical(run.point.theta, penalty)))
