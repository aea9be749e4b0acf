"""Carrying out a plan for one fit."""

import math

import numpy as np

from jaxlogit.core.derivatives import Moments, derivatives
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT, HESSIAN
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.host import load_scipy_blas
from jaxlogit.engine.path.follow import Track, follow
from jaxlogit.engine.path.working_set import most_columns
from jaxlogit.engine.plan import Plan, Route, hessian_cost, plan
from jaxlogit.engine.preconditioned import preconditioned
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.sources.window import Windows
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.newton import Newton
from jaxlogit.solvers.preconditioners import Diagonal
from jaxlogit.solvers.proximal import ProximalNewton

# A fit that has a maximum needs fewer; one on separated classes would never stop asking.
USUAL_STEPS, _USUAL_HESSIANS = 16, 8
_SAMPLE_STEPS, _QUASI_NEWTON_STEPS = 25, 500


def minimise(
    objective: Objective[Source],
    chosen: Plan,
    stopping: Stopping,
    theta: np.ndarray,
    *,
    is_cold: bool = False,
    may_give_up: bool = False,
    trace: bool = False,
) -> Run:
    """Minimise from theta, by any route but the two that only a user asks for.

    If theta `is_cold`, a sample's fit may replace it. A run that `may_give_up` ends as RUNNING once
    it takes longer than a fit that has a maximum.
    """
    if chosen.route == "newton":
        steps = min(stopping.max_steps, USUAL_STEPS) if may_give_up else stopping.max_steps
        run = newton(objective, stopping._replace(max_steps=steps), theta, trace)
        is_cut = run.code == Code.MAX_STEPS and run.steps < stopping.max_steps
        return run._replace(code=Code.RUNNING) if is_cut else run
    is_large = chosen.route == "preconditioned" and objective.layout.size > tuning.ALL_COLUMNS
    if is_large or chosen.route == "proximal_newton":
        load_scipy_blas()
    if chosen.route == "proximal_newton":
        return _proximal_newton(objective, chosen, stopping, theta, trace)
    passes = with_compiled_pass(objective) if chosen.compiles_pass else objective
    sample = objective.rows.sample(chosen.stride) if chosen.stride > 1 else objective.rows
    first = None
    if is_cold and chosen.starts_on_sample:
        first = _from_sample(passes, sample, chosen.is_concave, theta)
    if chosen.route in ("working_set", "row_span"):
        return _path_of_one(objective, chosen, stopping, theta if first is None else first.theta)
    first = first or passes.evaluate(theta)
    # Newton's method takes over from a run that fails, if the whole Hessian is in reach.
    can_fall_back = objective.layout.size**2 <= tuning.HESSIAN_CELLS
    steps = min(stopping.max_steps, _QUASI_NEWTON_STEPS) if can_fall_back else stopping.max_steps
    if chosen.otherwise is not None:
        steps = min(steps, 2 * USUAL_STEPS + int(3 * hessian_cost(objective, chosen.otherwise)))
    most = _USUAL_HESSIANS if may_give_up else math.inf
    run = preconditioned(
        objective, passes, sample, chosen, stopping._replace(max_steps=steps), first, most
    )
    left = stopping._replace(max_steps=stopping.max_steps - int(run.steps))
    is_unfinished = run.code in (Code.STALLED, Code.MAX_STEPS) or not stopping.early
    if can_fall_back and is_unfinished and left.max_steps > 0:
        exact = chosen.otherwise or Plan("newton", chosen.is_concave)
        run = run.then(minimise(objective, exact, left, run.point.theta, may_give_up=may_give_up))
    return run


def minimise_from(
    objective: Objective[Source], is_concave: bool, stopping: Stopping, theta: np.ndarray
) -> Run:
    """Minimise from a good start, by a route that is safe on its own."""
    return minimise(objective, plan(objective, is_concave, may_follow=False), stopping, theta)


def newton(objective: Objective, stopping: Stopping, theta: np.ndarray, trace: bool = False) -> Run:
    """Take Newton steps on a smooth objective."""
    first = objective.evaluate(theta, HESSIAN)
    return run_on_host(Newton(), objective, stopping, first, progress.report, trace)


def newton_or_proximal(objective: Objective[Source], stopping: Stopping, theta: np.ndarray) -> Run:
    """Take steps on the exact Hessian, whatever the penalty."""
    route: Route = "newton" if objective.penalty.lasso is None else "proximal_newton"
    return minimise(objective, Plan(route, is_concave=False), stopping, theta)


def with_compiled_pass(objective: Objective[Source]) -> Objective:
    """Return the objective for gradients of tall rows. It compiles while other work goes on."""
    layout = objective.layout
    args = objective.model, layout, GRADIENT, np.zeros(layout.size)
    rows = objective.rows.locally(lambda own: Windows.of(own, derivatives, args))
    return objective.with_rows(rows)


def _proximal_newton(
    objective: Objective[Source], chosen: Plan, stopping: Stopping, theta: np.ndarray, trace: bool
) -> Run:
    penalty = objective.penalty
    diagonal = Diagonal.of(Moments.of(objective.rows), 0.25, penalty)
    solver = ProximalNewton(diagonal, most_columns(penalty), chosen.is_concave)
    run = run_on_host(
        solver, objective, stopping, objective.evaluate(theta), progress.report, trace
    )
    if objective.prior is not None:  # which has its own view of a shift of all classes
        return run
    point = run.point._replace(theta=penalty.canonical(run.point.theta))
    return run._replace(point=point, target=penalty.canonical(run.target))


def _path_of_one(
    objective: Objective[Source], chosen: Plan, stopping: Stopping, theta: np.ndarray
) -> Run:
    track = Track(np.ones(1), theta)
    follow(objective, chosen.is_concave, stopping, track, minimise_from)
    point = objective.evaluate(objective.penalty.canonical(track.thetas[0]))
    code = Code(track.codes[0])
    error = stopping.tol if code == Code.CONVERGED else np.inf  # at most
    return Run(point, code, int(track.steps[0]), point.theta, error)


def _from_sample(
    objective: Objective, sample: Source, is_concave: bool, theta: np.ndarray
) -> Point | None:
    """Return all rows' point at a sample's fit, or None if that is no better than theta."""
    small = objective.with_rows(sample)
    # The sample's fit need only be well within its own sampling error.
    roughly = Stopping(0.3 * math.sqrt(objective.layout.size / sample.n_rows), _SAMPLE_STEPS)
    point = objective.evaluate(
        minimise(small, plan(small, is_concave), roughly, theta, is_cold=True).target
    )
    glance = objective.with_rows(sample.sample(sample.n_rows // 512 + 1))
    return point if point.value < glance.evaluate(theta).value else None
