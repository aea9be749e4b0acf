"""Following a path of penalties downwards, a few at a time (after Park and Hastie, 2007).

For each group: predict the solutions and the columns that they need, correct them together on
those columns, and check all other columns in one product. A fit that missed one joins the next
group.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.row_derivatives import GRADIENT, GRADIENT_ALONE
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.host import load_scipy_blas
from jaxlogit.engine.many import Members, fit_many
from jaxlogit.engine.path.newton_cg import newton_cg, prefers_products
from jaxlogit.engine.path.row_span import RowSpan
from jaxlogit.engine.path.screening import Screen
from jaxlogit.engine.path.shared_hessian import SharedHessian
from jaxlogit.engine.path.track import Track
from jaxlogit.engine.path.working_set import WorkingSet, most_columns, working_set
from jaxlogit.engine.plan import has_small_span
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Stopping, gradient_error

Minimiser: TypeAlias = Callable[[Objective[Source], bool, Stopping, np.ndarray], Run]

_ROUGH = Stopping(0.05, 15)  # an error this small makes a theta worth going on from
_SPAN_ERROR = 1e-4  # and so does this one, in the gradient alone
_TRIES, _STEPS_PER_TRY = 4, 30  # each on a new Hessian, before a fit is made on its own


def follow(
    objective: Objective[Source],
    is_concave: bool,
    stopping: Stopping,
    track: Track,
    minimise: Minimiser,
) -> None:
    """Finish the track's fits. The objective's penalty has a strength of 1.

    `minimise` makes the fits that a shared Hessian cannot finish.
    """
    if has_small_span(objective, len(track.strengths)):
        _in_row_span(objective, is_concave, stopping, track, minimise)
    if prefers_products(objective, is_concave, objective.layout.size):
        _follow(objective, is_concave, stopping, track, minimise, may_use_products=True)
    _follow(objective, is_concave, stopping, track, minimise, may_use_products=False)
    # Rough Hessians let all classes' intercepts drift together, which the objective cannot see.
    layout, penalty = objective.layout, objective.penalty
    drifts = penalty.shiftable & penalty.unpenalised[: layout.width]
    if drifts.any():
        coefficients = layout.coefficients(track.thetas)
        coefficients[..., drifts] -= coefficients[..., drifts].mean(-2, keepdims=True)


def _follow(
    objective: Objective[Source],
    is_concave: bool,
    stopping: Stopping,
    track: Track,
    minimise: Minimiser,
    may_use_products: bool,
) -> None:
    """Finish the fits; or if it `may_use_products`, those before the first that they fail at."""
    unit, strengths, codes = objective.penalty, track.strengths, track.codes
    if not (is_open := codes == Code.RUNNING).any():
        return
    working, screen = working_set(objective), None
    if unit.lasso is not None and unit.layout.size > tuning.ALL_COLUMNS:
        most = unit.layout.width if may_use_products else most_columns(unit)
        screen = Screen(working, track.before(int(is_open.argmax()) + 1), most)
    else:
        working.choose(np.arange(unit.layout.width))
    while len(group := np.flatnonzero(codes == Code.RUNNING)[: working.most_fits]):
        progress.note(f"penalty {strengths[group[0]]:.2g}")
        if track.guide is None:
            group = group[strengths[group] * tuning.PENALTY_RANGE >= strengths[group[0]]]
        is_rough, screen = False, screen if len(working.columns) < unit.layout.width else None
        if screen:
            guide: np.ndarray | tuple[()] = () if track.guide is None else track.guide[group]
            starts = np.stack([track.before(int(group[0])), *track.thetas[group], *guide])
            count = screen.choose(strengths[group], starts)
            is_rough, group = count == 0, group[: max(count, 1)]
        if not (may_use_products and prefers_products(objective, True, len(working.indices))):
            _correct(working, is_concave, _ROUGH if is_rough else stopping, track, group, minimise)
        elif screen and not working.is_copy:
            working.choose(np.arange(unit.layout.width))  # that solver chooses for itself
            continue
        elif not _by_products(working, _ROUGH if is_rough else stopping, track, group[:1]):
            return
        if screen:
            group = group[codes[group] != Code.RUNNING]
            is_open = screen.misses(strengths[group], track.thetas[group]) | is_rough
            codes[group[is_open]] = Code.RUNNING


def _by_products(working: WorkingSet, stopping: Stopping, track: Track, one: np.ndarray) -> bool:
    """Make one fit without forming a Hessian, and return whether it converged."""
    objective, places = working.alone()
    objective = replace(objective, penalty=objective.penalty.scaled(track.strengths[one[0]]))
    theta = working.widened(track.warm_starts(one, working)[0])
    run = newton_cg(objective, stopping, theta[places], working.products)
    is_done = run.code == Code.CONVERGED or (stopping is _ROUGH and run.code == Code.MAX_STEPS)
    theta[places] = run.target if is_done else run.point.theta
    track.thetas[one], track.is_near[one] = theta, run.code != Code.DIVERGED
    track.codes[one] = Code.CONVERGED if is_done else Code.RUNNING
    track.steps[one] += run.steps
    return is_done


def _in_row_span(
    objective: Objective[Source],
    is_concave: bool,
    stopping: Stopping,
    track: Track,
    minimise: Minimiser,
) -> None:
    """Make the fits there. Any that rounding has spoilt, as all columns show, stay unfinished."""
    load_scipy_blas()
    span = RowSpan(objective)
    deviations = span.objective.layout.by_column(span.objective.rows.spread())
    small = Track(track.strengths, span.reduced(track.start), deviations)
    follow(span.objective, is_concave, stopping, small, minimise)
    track.steps += small.steps
    fits = np.arange(len(small.codes))
    for some in np.array_split(fits, min(track.thetas.size // tuning.BLOCK_CELLS + 1, len(fits))):
        track.thetas[some] = thetas = span.expanded(small.thetas[some])
        own = replace(objective, penalty=objective.penalty.scaled(track.strengths[some, None]))
        errors = gradient_error(own, own.evaluate(thetas, GRADIENT_ALONE))
        track.codes[some] = np.where(errors <= stopping.tol, small.codes[some], Code.RUNNING)
        track.is_near[some] = errors <= max(stopping.tol, _SPAN_ERROR)


def _correct(
    working: WorkingSet,
    is_concave: bool,
    stopping: Stopping,
    track: Track,
    group: np.ndarray,
    minimise: Minimiser,
) -> None:
    """Finish the group's first fit on the working set, and any others that converge with it."""
    first, unit = int(group[0]), working.objective.penalty
    is_alone = unit.lasso is None and (
        unit.layout.size > tuning.RIDGE_PATH or len(track.codes) == 1
    )
    thetas = track.warm_starts(group[:1] if is_alone else group, working)
    theta, briefly = working.widened(thetas[0]), stopping._replace(max_steps=_STEPS_PER_TRY)
    for tries in range(0 if is_alone else _TRIES):
        if unit.layout.columns_in(thetas[0] != 0).sum() > most_columns(unit):
            break
        load_scipy_blas()
        hessian = working.hessian_near(thetas[0 if tries else len(thetas) // 2], exact=tries > 0)
        solver = SharedHessian(hessian, GRADIENT_ALONE if is_concave else GRADIENT)
        members = Members(thetas, *unit.scaled(track.strengths[group, None])[:2])
        runs = fit_many(working.objective, members, solver, briefly)
        is_done = np.asarray(runs.code == Code.CONVERGED)
        thetas = np.where(is_done[:, None], runs.target, runs.point.theta)
        track.thetas[group] = working.widened(thetas)
        track.is_near[group] = runs.error <= max(_ROUGH.tol, stopping.tol)
        track.steps[group] += runs.steps + 1
        track.codes[group[is_done]] = Code.CONVERGED
        if is_done[0]:
            return
        group, thetas, theta = group[~is_done], thetas[~is_done], track.before(first + 1)
    objective, places = working.alone()
    objective = replace(objective, penalty=objective.penalty.scaled(track.strengths[first]))
    run = minimise(objective, is_concave, stopping, theta[places])
    track.thetas[first] = 0
    track.thetas[first, places], track.codes[first] = run.point.theta, run.code
    track.is_near[first] = run.code != Code.DIVERGED
    track.steps[first] += run.steps
