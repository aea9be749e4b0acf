"""The careful route, for a fit that could not prove itself regular: rank first, then separation."""

from dataclasses import replace

import numpy as np

from jaxlogit.core.model import BUILT_IN
from jaxlogit.core.objective import Objective
from jaxlogit.engine import progress
from jaxlogit.engine.diagnosis.existence import is_regular
from jaxlogit.engine.diagnosis.rank import find_rank, redundant_params, well_conditioned
from jaxlogit.engine.diagnosis.separation import Search, Separation
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.minimise import minimise, newton_or_proximal
from jaxlogit.engine.plan import plan
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Stopping

_ROUNDS = 25
_STEPS_PER_ROUND = 6
_QUICK_ROUNDS = 4  # before a linear programme is worth its cost


def diagnose(found: Estimate, stopping: Stopping) -> Estimate:
    """Return the fit without its aliased columns, and at its limit if classes are separated."""
    progress.note("checking the rank")
    problem, objective, layout, source = found.problem, found.objective, found.layout, found.source
    family, columns = problem.family, layout.columns_in(objective.penalty.at_risk)
    # An ordered model's parameters take the place of its intercept.
    is_ordered = family.model.signature.outcome == "ordered" and layout.n_params > 0
    rank = find_rank(source, np.append(columns[0] or is_ordered, columns[1:]))
    aliased, kept, run = layout.by_column(rank.aliased), columns & ~rank.aliased, found.run
    kept[0] |= layout.has_cuts
    frame = well_conditioned(source.frame, rank.gram, kept, least_pivot=1e-7)
    if frame is not source.frame:
        objective = replace(objective, rows=source.reframed(frame))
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
    logistic, run, separation = _search(logistic, run, stopping)
    if separation is None:
        return replace(regular, run=run if is_logistic else fitted(objective, stopping))
    objective = replace(logistic, model=family.model)
    if not is_logistic:
        run = run.then(_own_limit(objective, run.point.theta, separation.direction, stopping))
    signs = separation.undetermined.signs(layout, frame, separation.direction)
    return Estimate(problem, objective, run, aliased, signs)


def _search(
    objective: Objective[Source], run: Run, stopping: Stopping
) -> tuple[Objective[Source], Run, Separation | None]:
    """Alternate Newton steps with searches for separation, and hold still each direction found."""
    penalty, separation, dimension = objective.penalty, None, 0
    search = Search.of(objective.rows, objective.layout, penalty.at_risk)
    for index in range(_ROUNDS):
        if run.code == Code.CONVERGED and is_regular(objective, run.point):
            break
        progress.note("checking for separation")
        theta, is_settled = run.point.theta, run.code in (Code.CONVERGED, Code.STALLED)
        found = search.find(theta, thorough=is_settled or index >= _QUICK_ROUNDS)
        if found is not None and found.undetermined.vectors.shape[1] > dimension:
            separation, theta, dimension = found, found.theta, found.undetermined.vectors.shape[1]
            # A limit also needs a reference class.
            free = penalty.free & (penalty.at_risk | ~penalty.unpenalised)
            objective = objective.with_free(free & ~found.undetermined.pivots())
        elif is_settled and index:
            break
        steps = _STEPS_PER_ROUND if index < _ROUNDS - 1 else stopping.max_steps
        run = run.then(newton_or_proximal(objective, stopping._replace(max_steps=steps), theta))
    return objective, run, separation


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
    move = direction * abs(theta @ direction) / (direction @ direction)
    for length in 10.0 ** np.arange(7):
        further = objective.evaluate(point.theta + length * move)
        if not (further.value < point.value - 1e-12 and np.isfinite(further.gradient.sum())):
            break
        point = further
    return newton_or_proximal(objective, stopping, point.theta)
