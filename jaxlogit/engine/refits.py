"""Fits near a finished one, for profiles and the bootstrap.

They share the fit's Hessian. With that as its preconditioner, L-BFGS needs only a few passes.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxlogit.core.arrays import inverse_factor, take
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT, GRADIENT_ALONE, HESSIAN
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.diagnosis.existence import is_regular
from jaxlogit.engine.diagnosis.flatness import checked_for_maximum
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.host import load_scipy_blas
from jaxlogit.engine.many import Constraint, Members, fit_many, in_chunks
from jaxlogit.engine.minimise import minimise_from, newton
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.lbfgs import LBFGS
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.preconditioners import Preconditioner

# The tolerance is of the last point evaluated. The step from there is free, and gains a digit.
_REPLICATE = Stopping(1e-5, 200)
_LIMIT_STEPS = 25
# In standard errors. The error of a limit is less than the square of its last step.
_LAST_STEP, _LONGEST_STEP = 1e-3, 2.0


def refit_holding(
    objective: Objective[Source],
    inverse: Preconditioner,
    starts: np.ndarray,
    normals: np.ndarray,
    tol: float,
) -> tuple[Point, np.ndarray]:
    """Minimise from each start, with `normal @ theta` held where it starts.

    Return the points, with their whole gradients, and whether each converged.
    """
    directions = inverse.solve(normals)
    directions /= np.vecdot(directions, normals)[:, None]
    held = Constraint(normals, np.vecdot(normals, starts), directions)

    def work(fits: np.ndarray) -> tuple[Point, np.ndarray]:
        members = Members(starts[fits], constraint=Constraint(*(each[fits] for each in held)))
        runs = fit_many(objective, members, LBFGS(inverse, depth=20), Stopping(tol, 1000))
        point = objective.evaluate(runs.point.theta)
        return point._replace(weight=runs.point.weight), np.asarray(runs.code == Code.CONVERGED)

    return in_chunks(work, len(starts), _chunk_size(objective, 0))


def profile_limits(
    objective: Objective, members: Members, normals: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the theta with the largest `normal @ theta` at which the objective is `level`.

    Each step solves that on a quadratic model (Venzon and Moolgavkar, 1988), and so takes a
    Hessian. A fit whose steps do not settle is NaN.
    """
    found, fits = np.full_like(members.theta, np.nan), np.arange(len(normals))
    for _ in range(_LIMIT_STEPS):
        point, penalty = (
            members.objective(objective).evaluate(members.theta, HESSIAN),
            objective.penalty,
        )
        root = inverse_factor(penalty.regularised(point.known_hessian)) * penalty.free
        slope, normal = (np.vecdot(root, each[:, None]) for each in (point.gradient, normals[fits]))
        rise = np.maximum(2 * (levels[fits] - point.value) + np.vecdot(slope, slope), 0)
        step = np.sqrt(rise / np.vecdot(normal, normal))[:, None] * normal - slope
        length = np.sqrt(point.weight * np.vecdot(step, step))
        step *= np.minimum(_LONGEST_STEP / length, 1)[:, None]
        members = members._replace(theta=point.theta + (step[:, None] @ root)[:, 0])
        is_settled = (length < _LAST_STEP) & (rise > 0)
        found[fits[is_settled]] = members.theta[is_settled]
        if not (is_open := length >= _LAST_STEP).all():
            fits, members = take((fits, members), is_open)
        if not len(fits):
            break
    return found


def refit_to_levels(
    objective: Objective[Source], starts: np.ndarray, normals: np.ndarray, level: float
) -> np.ndarray:
    """Return `profile_limits` from each start, for one set of rows."""

    def work(fits: np.ndarray) -> np.ndarray:
        return profile_limits(
            objective, Members(starts[fits]), normals[fits], np.full(len(fits), level)
        )

    return in_chunks(work, len(starts), _chunk_size(objective, 0))


def refit_reweighted(
    found: Estimate,
    inverse: Preconditioner,
    weights: Callable[[np.ndarray], np.ndarray],
    count: int,
    whole_chunks: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Refit `count` times. `weights(fits)` gives the row weights of a chunk of them.

    Return each fit's theta, whether it converged, and whether it is shown to have one maximum.
    """
    problem, objective = found.problem, found.objective
    is_firth, theta = problem.options.firth, found.run.point.theta
    solver = LBFGS(
        inverse, 5, GRADIENT_ALONE if problem.is_classical and not is_firth else GRADIENT
    )

    def work(fits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        progress.note(f"{fits[0] / count:.0%}")
        row_weights = weights(fits)
        members = Members(np.tile(theta, (len(fits), 1)), weights=row_weights)
        runs = fit_many(objective, members, solver, _REPLICATE)
        converged = np.asarray(runs.code == Code.CONVERGED)
        regular: np.ndarray = np.ones(len(fits), bool)
        if is_firth:  # only a resample that is collinear has no finite value
            return runs.target, converged, np.isfinite(runs.point.value)
        if problem.family.can_separate and objective.penalty.at_risk.any():
            regular = is_regular(
                objective.with_rows(objective.rows.reweighted(row_weights)), runs.point
            )
        for m in np.flatnonzero(regular) if not problem.is_classical else ():
            own = replace(objective, rows=objective.rows.reweighted(row_weights[m]))
            alone = Estimate.regular(
                problem, own, newton(own, Stopping(1e-9, 200), runs.point.theta[m])
            )
            alone = checked_for_maximum(alone, Stopping(1e-9, 200))
            runs.target[m], converged[m] = alone.run.target, alone.run.code == Code.CONVERGED
            regular[m] = alone.status != Status.SEPARATED
        return runs.target, converged, regular

    # In whole chunks, a fit does not depend, even in its last digit, on how many follow.
    size = _chunk_size(objective, 3 * found.source.n_rows)
    return take(in_chunks(work, count + -count % size * whole_chunks, size), slice(count))


def refit_lasso(
    found: Estimate, weights: Callable[[np.ndarray], np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `refit_reweighted`, but one fit at a time, since each has its own active set."""
    problem, objective = found.problem, found.objective
    may_separate = problem.family.can_separate and objective.penalty.at_risk.any()
    load_scipy_blas()

    def work(fits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        progress.note(f"{fits[0] / count:.0%}")
        own = objective.with_rows(objective.rows.reweighted(weights(fits)[0]))
        run = minimise_from(own, problem.is_concave, _REPLICATE, found.run.point.theta)
        regular = not may_separate or is_regular(own, run.point)
        return run.target[None], np.array([run.code == Code.CONVERGED]), np.array([regular])

    return in_chunks(work, count, 1)


def _chunk_size(objective: Objective[Source], cells_per_fit: int) -> int:
    """Return how many fits run at once. It depends on the data's shape, never on the machine."""
    layout = objective.layout
    # Each holds a history; and a matrix, for Firth's term or for the proof of its maximum.
    cells = cells_per_fit + layout.size * (
        64 + 4 * layout.size * (objective.prior is not None or cells_per_fit > 0)
    )
    room = max(tuning.BATCH_CELLS // 2, objective.rows.n_rows * layout.width)
    return int(np.clip(room // cells, 1, tuning.MOST_REFITS))
