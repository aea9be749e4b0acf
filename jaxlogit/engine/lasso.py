"""Proximal Newton from the host, where the working set can grow with the fit."""

from dataclasses import dataclass

import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.solvers.loop import Stopping
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.proximal import ProximalNewton, canonical, most_urgent

MOST_COEFFICIENTS = 2048  # in a working set
_LEAST_COLUMNS = 128


@dataclass(frozen=True)
class _Growing(ProximalNewton):
    def working_set(self, urgencies: np.ndarray) -> np.ndarray:
        wanted = max(1.2 * np.isinf(urgencies).sum(), _LEAST_COLUMNS)
        count = 2 ** int(np.ceil(np.log2(wanted)))  # each size compiles
        return most_urgent(urgencies, min(count, self.most_columns))


def run_lasso(objective: Objective, stopping: Stopping, theta: np.ndarray | None) -> Run:
    penalty = objective.penalty
    theta = np.zeros(penalty.free.shape) if theta is None else theta
    with np.errstate(all="ignore"):
        metric = Diagonal.of(Moments.of(objective.rows), 0.25, penalty)
    solver = _Growing(metric, MOST_COEFFICIENTS // len(theta))
    run = run_on_host(solver, objective, stopping, objective.evaluate(theta))
    return run._replace(point=run.point._replace(theta=canonical(run.point.theta, penalty)))
