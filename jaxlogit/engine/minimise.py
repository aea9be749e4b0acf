"""Carrying out a plan for one fit."""

import math
from functools import partial

import numpy as np

from jaxlogit.core.derivatives import Moments, derivatives
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.elimination import SparseNewton
from jaxlogit.engine.host import load_scipy_blas
from jaxlogit.engine.path.follow import follow
from jaxlogit.engine.path.track import Track
from jaxlogit.engine.path.working_set import most_columns
from jaxlogit.engine.plan import Plan, Route, has_sparse_hessian, hessian_cost, plan, working_rows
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
_LONG_STEP, _STEP_FOR_ERROR = 0.3, 12  # in a column's typical unit; separation's tend to log 2
_ELASTICITY = 0.8  # of the loss in theta's size; complete separation's tends to 1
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
        is_searchable = may_give_up and working_rows(objective) > 0
        first, gave_up = _from_sample(passes, sample, chosen.is_concave, theta, is_searchable)
        if gave_up:
            first = first or passes.evaluate(theta)
            return Run(first, Code.RUNNING, 0, first.theta)
    if chosen.route in ("working_set", "row_span"):
        return _path_of_one(objective, chosen, stopping, theta if first is None else first.theta)
    first = first or passes.evaluate(theta)
    # Newton's method takes over from a run that fails, if the whole Hessian is in reach.
    can_fall_back = objective.layout.size**2 <= tuning.HESSIAN_CELLS
    steps = min(stopping.max_steps, _QUASI_NEWTON_STEPS) if can_fall_back else stopping.max_steps
    if chosen.otherwise is not None:
        steps = min(steps, 2 * USUAL_STEPS + int(3 * hessian_cost(objective, chosen.otherwise)))
    gives_up = partial(_seems_separated, objective, chosen) if may_give_up else lambda *_: False
    run = preconditioned(
        objective, passes, sample, chosen, stopping._replace(max_steps=steps), first, gives_up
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
    solver = SparseNewton() if has_sparse_hessian(objective) else Newton()
    first = objective.evaluate(theta, solver.request)
    return run_on_host(solver, objective, stopping, first, progress.report, trace)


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


def _seems_separated(objective: Objective[Source], chosen: Plan, hessians: int, run: Run) -> bool:
    """Whether to stop for a search, which in a few rows costs less than another Hessian of all.

    Its signs are a long step that gains next to nothing, or a loss that falls like 1 / |theta|.
    """
    source, point = objective.rows, run.point
    is_costly = chosen.hessian.hessian == "full" and not source.single and working_rows(objective)
    if not is_costly or not (1 if chosen.starts_on_sample else 2) <= hessians < _USUAL_HESSIANS:
        return hessians >= _USUAL_HESSIANS
    spread = objective.layout.by_column(source.spread())
    step = abs((run.target - point.theta) * np.where(spread > 0, spread, 1)).max()
    is_drifting = step > max(_LONG_STEP, _STEP_FOR_ERROR * float(run.error))
    return bool(is_drifting or -point.theta @ point.gradient > _ELASTICITY * point.value)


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
    objective: Objective, sample: Source, is_concave: bool, theta: np.ndarray, may_give_up: bool
) -> tuple[Point | None, bool]:
    """Return all rows' point at a sample's fit if that beats theta, and whether the fit gave up."""
    small = objective.with_rows(sample)
    # The sample's fit need only be well within its own sampling error.
    roughly = Stopping(0.3 * math.sqrt(objective.layout.size / sample.n_rows), _SAMPLE_STEPS)
    chosen = plan(small, is_concave)
    run = minimise(small, chosen, roughly, theta, is_cold=True, may_give_up=may_give_up)
    point = objective.evaluate(run.target)
    glance = objective.with_rows(sample.sample(sample.n_rows // 512 + 1))
    return point if point.value < glance.evaluate(theta).value else None, run.code == Code.RUNNING
