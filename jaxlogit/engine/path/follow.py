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
from jaxlogit.engine.path.working_set import WorkingSet, most_columns, working_set
from jaxlogit.engine.plan import has_small_span
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Stopping, gradient_error

Minimiser: TypeAlias = Callable[[Objective[Source], bool, Stopping, np.ndarray], Run]

_ROUGH = Stopping(0.05, 15)  # an error this small makes a theta worth going on from
_SPAN_ERROR = 1e-4  # and so does this one, in the gradient alone
_TRIES, _STEPS_PER_TRY = 4, 30  # each on a new Hessian, before a fit is made on its own


class Track:
    """A path's fits as they stand, by falling penalty and in the source's frame."""

    def __init__(
        self,
        strengths: np.ndarray,
        start: np.ndarray,
        deviations: np.ndarray | float = 1,
        guide: np.ndarray | None = None,
    ) -> None:
        """`guide` is the path of much the same rows; `deviations` are the columns', like theta."""
        count, self.deviations = len(strengths), np.broadcast_to(deviations, start.shape)
        self.strengths, self.start, self.guide = strengths, start, guide
        self.thetas = np.zeros((count, len(start)))
        self.codes, self.steps = np.full(count, Code.RUNNING), np.zeros(count, int)
        self.is_near = np.zeros(count, bool)  # finished or not, its theta is worth starting from

    def before(self, index: int) -> np.ndarray:
        """Return the nearest sound fit with a larger penalty."""
        sound = np.flatnonzero(self.is_near[:index])
        return self.thetas[sound[-1]] if len(sound) else self.start

    def warm_starts(self, group: np.ndarray, working: WorkingSet) -> np.ndarray:
        """Predict the solutions at these penalties, by extrapolating the path in log(penalty).

        With a guide, what is extrapolated is the difference from it. The step is damped where
        successive moves shrink, as they do when the penalty nears zero.
        """
        places, lasso, is_near = (
            working.indices,
            working.objective.penalty.lasso,
            self.is_near[group],
        )

        def taken(thetas: np.ndarray | None, fits: np.ndarray) -> np.ndarray:
            return np.zeros(1) if thetas is None else thetas[np.ix_(fits, places)]

        known = np.flatnonzero(self.is_near[: group[is_near.argmin()]])[-3:]
        if len(known) == 0:
            fresh = self.start[places] if self.guide is None else taken(self.guide, group)
            return np.where(is_near[:, None], taken(self.thetas, group), fresh)
        own = taken(self.thetas, known) - taken(self.guide, known)
        fresh = own[-1] + taken(self.guide, group)
        if len(known) == 3:
            gaps = -np.diff(np.log(self.strengths[known]))
            speeds = np.diff(own, axis=0) / gaps[:, None]
            earlier, later = np.linalg.norm(speeds * self.deviations[places], axis=1) + 1e-300
            decay = np.clip(np.log(earlier / later) / gaps.mean(), 1e-6, 1)
            ahead = np.log(self.strengths[known[-1]] / self.strengths[group])
            lengths = -np.expm1(-decay * ahead) / np.expm1(decay * gaps[-1]) * gaps[-1]
            fresh = fresh + np.minimum(lengths, np.log(tuning.PENALTY_RANGE))[:, None] * speeds[-1]
        if lasso is not None:  # a coefficient stops at zero, and only a guide moves it on
            signs = fresh * self.thetas[known[-1]][places]
            fresh = fresh * ((signs > 0 if self.guide is None else signs >= 0) | (lasso == 0))
        return np.where(is_near[:, None], taken(self.thetas, group), fresh)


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
        is_rough, chooses = False, screen and len(working.columns) < unit.layout.width
        if screen and chooses:
            guide: np.ndarray | tuple[()] = () if track.guide is None else track.guide[group]
            starts = np.stack([track.before(int(group[0])), *track.thetas[group], *guide])
            count = screen.choose(strengths[group], starts)
            is_rough, group = count == 0, group[: max(count, 1)]
        if not (may_use_products and prefers_products(objective, True, len(working.indices))):
            _correct(working, is_concave, _ROUGH if is_rough else stopping, track, group, minimise)
        elif chooses and not working.is_copy:
            working.choose(np.arange(unit.layout.width))  # that solver chooses for itself
            continue
        elif not _by_products(working, _ROUGH if is_rough else stopping, track, group[:1]):
            return
        if screen and chooses:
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
    is_wide_ridge = unit.lasso is None and unit.layout.size > tuning.RIDGE_PATH
    thetas = track.warm_starts(group[:1] if is_wide_ridge else group, working)
    theta, briefly = working.widened(thetas[0]), stopping._replace(max_steps=_STEPS_PER_TRY)
    for tries in range(0 if is_wide_ridge else _TRIES):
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
