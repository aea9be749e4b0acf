"""The careful route, for a fit that could not prove itself regular: rank first, then separation."""

from dataclasses import replace

import numpy as np

from jaxlogit.core.arrays import Scalar
from jaxlogit.core.model import BUILT_IN
from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine import progress
from jaxlogit.engine.diagnosis.existence import is_regular
from jaxlogit.engine.diagnosis.rank import (
    column_lengths,
    find_rank,
    is_clearly_full,
    redundant_params,
    well_conditioned,
)
from jaxlogit.engine.diagnosis.separation import Search
from jaxlogit.engine.directions import Separation
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.minimise import minimise, newton_or_proximal
from jaxlogit.engine.plan import plan, working_rows
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Stopping

_ROUNDS = 25
_ROUNDS_OF_ROWS = 12
_STEPS_PER_ROUND = 6
_HEADROOM = 8  # how many times further out to hold a direction that was in the fit's way
_SAFE_DIGITS = 100  # in a column's length, or its inverse
_QUICK_ROUNDS = 4  # before a linear programme is worth its cost


def diagnose(found: Estimate, stopping: Stopping) -> Estimate:
    """Return the fit without its aliased columns, and at its limit if classes are separated."""
    progress.note("checking the rank")
    problem, objective, layout, source = found.problem, found.objective, found.layout, found.source
    family, columns = problem.family, layout.columns_in(objective.penalty.at_risk)
    # An ordered model's parameters take the place of its intercept.
    is_ordered = family.model.signature.outcome == "ordered" and layout.n_params > 0
    among, lengths = np.append(columns[0] or is_ordered, columns[1:]), column_lengths(source)
    if not (abs(np.log10(lengths)) < _SAFE_DIGITS).all():
        problem.refuse_unusable_columns()
    aliased, frame, run = np.zeros(layout.size, bool), source.frame, found.run
    if not is_clearly_full(source, among, lengths):
        rank = find_rank(source, among)
        aliased, kept = layout.by_column(rank.aliased), columns & ~rank.aliased
        kept[0] |= layout.has_cuts
        frame = well_conditioned(source.frame, rank.gram, kept, least_pivot=1e-7)
    if frame is not source.frame:
        objective = replace(objective, rows=source.reframed(frame))
        lengths = column_lengths(objective.rows)
    objective = objective.with_free(objective.penalty.free & ~aliased)
    if layout.n_params and not layout.has_cuts:
        aliased = aliased | redundant_params(objective, problem.start)
        objective = objective.with_free(objective.penalty.free & ~aliased)
    is_changed = aliased.any() or frame is not source.frame

    def fitted(objective: Objective[Source], stopping: Stopping, may_give_up: bool = False) -> Run:
        chosen = plan(objective, problem.is_concave)
        return run.then(
            minimise(
                objective, chosen, stopping, problem.start, is_cold=True, may_give_up=may_give_up
            )
        )

    regular = replace(found, objective=objective, aliased=aliased)
    if not family.can_separate:
        return replace(regular, run=fitted(objective, stopping) if is_changed else run)

    # Separation belongs to the data, so the logistic likelihood settles it for all.
    # The built-in one, since another way to write it may overflow on the way to the limit.
    is_logistic = family.properties.is_logistic and family.likelihood in BUILT_IN.values()
    logistic = objective if is_logistic else replace(objective, model=family.logistic_model())
    if is_changed or not is_logistic:
        run = fitted(logistic, stopping._replace(max_steps=20), may_give_up=True)
    logistic, run, separation = _search(logistic, run, stopping, lengths)
    if separation is None:
        return replace(regular, run=run if is_logistic else fitted(objective, stopping))
    objective = replace(logistic, model=family.model)
    if not is_logistic:
        run = run.then(_own_limit(objective, run.point.theta, separation.direction, stopping))
    signs = separation.undetermined.signs(layout, frame, separation.direction)
    return Estimate(problem, objective, run, aliased, signs, separation)


def _search(
    given: Objective[Source], run: Run, stopping: Stopping, lengths: np.ndarray
) -> tuple[Objective[Source], Run, Separation | None]:
    """Alternate Newton steps with searches for separation, and hold still each direction found."""
    objective, separation = given, None
    search = Search(given.rows, given.layout, given.penalty.at_risk, lengths)

    def is_far() -> bool:
        """Other coefficients may have moved so much that the held ones hinder the fit."""
        found, theta = separation, run.point.theta
        return found is None or Search.after(found, given.layout).is_at_limit(found, theta)

    def is_proved() -> bool:
        if not objective.penalty.free.any():
            return True
        return run.code == Code.CONVERGED and bool(is_regular(objective, run.point)) and is_far()

    if working_rows(given) and not is_proved():
        separation = _in_some_rows(given, search, run.point.theta, stopping)
        objective, theta = _held(given, separation), (separation or run.point).theta
        run = run.then(_continued(objective, stopping, theta))
    before: Scalar = np.inf
    for index in range(_ROUNDS):
        if is_proved():
            break
        progress.note("checking for separation")
        theta, is_settled = run.point.theta, run.code in (Code.CONVERGED, Code.STALLED)
        is_falling, before = run.point.value < before / 2 and not is_settled, run.point.value
        found = search.complete(theta)
        if found is None and not (is_falling and 0 < index < _QUICK_ROUNDS):
            found = search.find(theta, thorough=is_settled or index >= _QUICK_ROUNDS)
        if found is not None and _dimension(found) > _dimension(separation):
            separation, theta, objective = found, found.theta, _held(given, found)
        elif separation is not None and not is_far():
            again = search.confirm(theta, separation.undetermined, separation.direction)
            theta = (again or separation).theta
            theta = theta + _HEADROOM * _move_along(theta, separation.direction)
        elif is_settled and index:
            break
        steps = _STEPS_PER_ROUND if index < _ROUNDS - 1 else stopping.max_steps
        run = run.then(_stepped(objective, stopping._replace(max_steps=steps), theta))
    return objective, run, separation


def _in_some_rows(
    objective: Objective[Source], search: Search, theta: np.ndarray, stopping: Stopping
) -> Separation | None:
    """Search a few rows, and add those that contradict the result, until none does.

    Rows that overlap in a subset do so in the whole, so a separation of the subset that holds in
    all rows is their largest too (after Clarkson, 1995).
    """
    source, count = objective.rows, working_rows(objective)
    rows, start = np.arange(0, source.n_rows, source.n_rows // count | 1), theta
    for _ in range(_ROUNDS_OF_ROWS):
        few = objective.with_rows(source.take(rows))
        first = min((_shrunk(few, each) for each in (theta, start)), key=lambda point: point.value)
        run = _stepped(few, stopping._replace(max_steps=_STEPS_PER_ROUND), first.theta)
        if (found := _search(few, run, stopping, search.lengths)[2]) is None:
            break
        space, gains, start = found.undetermined, search.least_gains(found), found.direction
        if (gains > 0).all():
            if 0 < len(moved := np.flatnonzero(gains < np.inf)) < source.n_rows / 4:
                search = replace(search, source=source.take(moved))
            return search.confirm(theta - space.project(theta), space, found.direction)
        if _dimension(found) == search.among.sum():  # then only rows near the boundary matter
            rows = rows[np.argsort(gains[rows])[: count // 2]]
        lowest = np.argpartition(gains, count // 2)[: count // 2]
        rows = np.union1d(rows, lowest[gains[lowest] < np.inf])
    return None


def _shrunk(objective: Objective[Source], theta: np.ndarray) -> Point:
    """Return the best of theta, its half, and so on. Newton's steps overshoot from too far out."""
    point = objective.evaluate(theta)
    while (half := objective.evaluate(point.theta / 2)).value < point.value:
        point = half
    return point


def _continued(objective: Objective[Source], stopping: Stopping, theta: np.ndarray) -> Run:
    """Return a run by the quickest plan, if that can hold single coefficients still."""
    chosen, penalty = plan(objective, is_concave=True), objective.penalty
    if penalty.lasso is None and chosen.hessian.hessian == "full" and penalty.free.any():
        return minimise(objective, chosen, stopping, theta)
    return _stepped(objective, stopping._replace(max_steps=_STEPS_PER_ROUND), theta)


def _stepped(objective: Objective[Source], stopping: Stopping, theta: np.ndarray) -> Run:
    """Return a run on the exact Hessian. Complete separation leaves nothing to fit."""
    if objective.penalty.free.any():
        return newton_or_proximal(objective, stopping, theta)
    return Run(objective.evaluate(theta), Code.CONVERGED, 0, theta, 0.0)


def _held(objective: Objective[Source], found: Separation | None) -> Objective[Source]:
    """Return the objective of the limit, which also needs a reference class."""
    if found is None:
        return objective
    penalty = objective.penalty
    free = penalty.free & (penalty.at_risk | ~penalty.unpenalised)
    return objective.with_free(free & ~found.undetermined.pivots())


def _dimension(found: Separation | None) -> int:
    return 0 if found is None else found.undetermined.vectors.shape[1]


def _move_along(theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return a move in this direction, as long as theta's own part in it."""
    return direction * abs(theta @ direction) / (direction @ direction)


def _own_limit(
    objective: Objective[Source], theta: np.ndarray, direction: np.ndarray, stopping: Stopping
) -> Run:
    """Return the limiting fit, from the logistic one.

    A row function that overflows there needs it nearer, and one with heavy tails further out.
    """
    point = objective.evaluate(theta)
    for _ in range(60):
        if np.isfinite(point.value + point.gradient.sum()):
            break
        point = objective.evaluate(point.theta / 2)
    move = _move_along(theta, direction)
    for length in 10.0 ** np.arange(7):
        further = objective.evaluate(point.theta + length * move)
        if not (further.value < point.value - 1e-12 and np.isfinite(further.gradient.sum())):
            break
        point = further
    return newton_or_proximal(objective, stopping, point.theta)
