"""One lasso fit from the host: by the march of a path, or by safeguarded proximal Newton."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective
from jaxlogit.engine.lasso.march import ROUGH, Track, march
from jaxlogit.engine.lasso.working_set import (
    ALL_COLUMNS,
    ROWS_PER_COEFFICIENT,
    most_columns,
    padded_count,
)
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.proximal import ProximalNewton, canonical, most_urgent

_ENTRANTS = 62
_STRIDE, _LEAST_SAMPLE_ROWS = 8, 8192
_QUICK_STEPS = 200  # a lower max_steps is counted in plain Newton steps


@dataclass(frozen=True)
class _Growing(ProximalNewton):
    def working_set(self, objective: Objective, urgencies: np.ndarray) -> np.ndarray:
        in_use = int(np.isinf(urgencies).sum())
        count = min(int((urgencies > 0.9).sum()), 2 * in_use + _ENTRANTS)
        return most_urgent(urgencies, min(padded_count(objective, count), self.most_columns))


def run_lasso_quickly(
    objective: Objective, source: Source, stopping: Stopping, theta: np.ndarray | None
) -> Run:
    """As a path of one penalty, where a sample of the rows or a choice of columns saves work."""
    penalty, size = objective.penalty, objective.penalty.free.size
    stride = min(source.n_rows // max(ROWS_PER_COEFFICIENT * size, _LEAST_SAMPLE_ROWS), _STRIDE)
    has_room = stopping.early and stopping.max_steps >= _QUICK_STEPS
    if not (has_room and (stride > 1 or size > ALL_COLUMNS)):
        return run_lasso(objective, stopping, theta)
    if theta is None and stride > 1:
        theta = run_lasso(replace(objective, rows=source.sample(stride)), ROUGH, None).point.theta
    track = Track(np.ones(1), np.zeros(penalty.free.shape) if theta is None else theta)
    march(objective, stopping, track, run_lasso)
    point = objective.evaluate(canonical(track.thetas[0], penalty))
    return Run(point, Code(track.codes[0]), int(track.steps[0]))


def run_lasso(objective: Objective, stopping: Stopping, theta: np.ndarray | None) -> Run:
    penalty = objective.penalty
    theta = np.zeros(penalty.free.shape) if theta is None else theta
    with single_threaded_blas(), np.errstate(all="ignore"):
        metric = Diagonal.of(Moments.of(objective.rows), 0.25, penalty)
        solver = _Growing(metric, most_columns(penalty))
        run = run_on_host(solver, objective, stopping, objective.evaluate(theta))
    return run._replace(point=run.point._replace(theta=canonical(run.point.theta, penalty)))
