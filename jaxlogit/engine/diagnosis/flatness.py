"""Whether a stationary point is a maximum, for models that the theory of separation leaves out.

A likelihood that is bounded, is not concave, or has parameters or a prior can rise for ever though
the classes overlap. Its gradient then vanishes together with its curvature, which shows here.
"""

from dataclasses import replace

import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import restrict
from jaxlogit.engine import tuning
from jaxlogit.engine.directions import NullSpace
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.minimise import minimise_from, newton_or_proximal
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.proximal import working_hessian

_FLAT, _DOUBTFUL = 1e-11, 1e-5  # curvatures of the mean loss, with every column scaled to size 1
_ROUNDING = 1e-10  # of the objective
_RESTARTS = 3


def checked_for_maximum(found: Estimate, stopping: Stopping) -> Estimate:
    """Return the fit with its diverging terms named, having first left any saddle or plateau."""
    objective, layout, run = found.objective, found.layout, found.run
    mean, variance = Moments.of(objective.rows)
    size, spread = np.sqrt(variance + mean**2), objective.rows.spread()
    size = np.where(size > 0, size, 1)
    # On the first scale, an outlier that is fitted perfectly makes its whole column look flat.
    scales = [layout.by_column(each, 1) for each in (size, np.fmin(size, spread / (spread > 0)))]
    if _curvatures(objective, run.point.theta, scales[0])[0][0] > _DOUBTFUL:
        return found

    def descend(theta: np.ndarray) -> Run:
        """A stale Hessian lets a solver stop on a slope that the exact one would follow."""
        if layout.size**2 <= tuning.HESSIAN_CELLS:
            return run.then(newton_or_proximal(objective, stopping, theta))
        return run.then(minimise_from(objective, False, stopping, theta))

    run = descend(run.point.theta)
    for _ in range(_RESTARTS):
        theta, value = run.point.theta, float(run.point.value)
        values, vectors = _curvatures(objective, theta, scales[0])
        if is_saddle := values[0] < -1e3 * _FLAT:
            flat, restart = None, theta + 0.1 * vectors[:, 0]
        elif flat := _flat_space(objective, theta, value, scales):
            # A long step may have leapt over the maximum, so approach from the start again.
            restart = theta - flat[0].project(theta - found.problem.start)
        else:
            return replace(found, run=run)
        if not (again := descend(restart)).point.value < value - _ROUNDING:
            break
        run = again
    else:
        is_saddle = True
    if is_saddle or flat is None:
        return replace(found, run=run._replace(code=Code.STALLED))
    space, direction = flat
    return replace(
        found,
        objective=objective.with_free(objective.penalty.free & ~space.pivots()),
        run=run._replace(target=theta),
        diverging=space.signs(layout, found.source.frame, direction),
    )


def _flat_space(
    objective: Objective[Source], theta: np.ndarray, value: float, scales: list[np.ndarray]
) -> tuple[NullSpace, np.ndarray] | None:
    """Return the directions without curvature, and one along which the objective does not rise."""
    for scale in scales:
        values, vectors = _curvatures(objective, theta, scale)
        space = NullSpace.of(vectors[:, abs(values) < _FLAT], scale, tolerance=1e-5)
        if space.vectors.size == 0:
            return None
        direction = space.project(theta)
        direction = direction if direction.any() else space.vectors[:, 0]
        if not objective.evaluate(theta + direction).value > value + _ROUNDING:
            return space, direction
    return None


def _curvatures(
    objective: Objective[Source], theta: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled Hessian's eigenvalues and vectors, in the entries without a penalty."""
    penalty, layout = objective.penalty, objective.layout
    total = penalty.ridge if penalty.lasso is None else penalty.ridge + penalty.lasso
    columns = np.flatnonzero(total[: layout.width] == 0)
    if (len(columns) * layout.n_scores) ** 2 > tuning.HESSIAN_CELLS:
        columns = columns[:1]  # only a prior allows so many
    indices = layout.indices(columns)
    hessian = working_hessian(objective, theta, columns)[0] / scale[indices] / scale[indices, None]
    is_usable = penalty.free[indices] & np.isfinite(hessian).all(0)
    values, turned = np.linalg.eigh(restrict(hessian, 0.0, is_usable))
    vectors = np.zeros((layout.size, len(values)))
    vectors[indices] = turned / scale[indices, None]
    return values, vectors
