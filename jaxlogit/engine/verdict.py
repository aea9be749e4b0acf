"""The verdict that a run of any solver ends in: a unique maximum, or what stands in its way."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import Penalty
from jaxlogit.engine.diagnosis.diagnose import diagnose
from jaxlogit.engine.diagnosis.existence import is_regular
from jaxlogit.engine.diagnosis.flatness import checked_for_maximum
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.minimise import minimise
from jaxlogit.engine.plan import plan
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.source import Source
from jaxlogit.errors import DataError
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code
from jaxlogit.solvers.method import stopping_rule

_MOST_UNPENALISED = 10_000  # coefficients: checking their rank takes a matrix of that order
_TIGHT = stopping_rule(SolverOptions())


def verdict(
    problem: Problem,
    objective: Objective[Source],
    options: SolverOptions,
    run: Run,
    solve: Callable[[Objective[Source]], Run],
) -> Estimate:
    """Return the Estimate for a run. `solve` repeats it, should aliased columns have to go."""
    if run.code not in (Code.CONVERGED, Code.RUNNING) or not np.isfinite(run.point.gradient.sum()):
        problem.refuse_unusable_columns()
    own = Estimate.regular(problem, objective, run)
    if run.code != Code.DIVERGED and (best := _optimum(own)) is not own:
        is_too_tight = run.code == Code.STALLED and stopping_rule(options).tol < _TIGHT.tol
        if wants_only_optimum(options) and not is_too_tight:
            own = best
        else:
            if best.source is not own.source or best.aliased.any():
                run = solve(best.objective.with_free(objective.penalty.free & ~best.aliased))
            own = replace(best, run=as_reported(run, best.run, bool(best.diverging.any()), options))
    if wants_only_optimum(options) and options.tol is None and own.run.code == Code.CONVERGED:
        own = replace(own, run=with_last_step(own.run, own.objective.penalty))
    return own


def with_last_step(run: Run, penalty: Penalty) -> Run:
    """Return a converged run after one more step, which is known and adds digits for free."""
    point, target = run.point, run.target
    loss = point.loss + (penalty.value(point.theta) - penalty.value(target))
    return run._replace(point=point._replace(theta=target, loss=loss))


def as_reported(run: Run, best: Run, is_separated: bool, options: SolverOptions) -> Run:
    """Return a run in the light of the best fit of the same objective.

    A solver that was named reports its own iterate. "auto" stands for the best that can be had.
    """
    if is_separated and options.solver == "auto":
        return best._replace(steps=run.steps, trace=run.trace)
    gap = run.point.value - best.point.value - 1e-12  # less what rounding could explain
    tol = stopping_rule(options).tol
    if run.code == Code.CONVERGED and gap > tol:
        return run._replace(code=Code.STALLED)
    is_at_optimum = best.code == Code.CONVERGED and gap <= 0 and tol >= _TIGHT.tol
    return run._replace(code=Code.CONVERGED) if run.code == Code.STALLED and is_at_optimum else run


def wants_only_optimum(options: SolverOptions) -> bool:
    """Whether the user has no interest in the steps that lead to the optimum."""
    is_auto = options.solver == "auto" and options.max_steps is None
    return is_auto and options.stop_early and not options.trace


def needs_proof(penalty: Penalty) -> bool:
    """Whether any column is unpenalised. Intercepts alone are safe, as every class has rows."""
    count = penalty.layout.coefficients(penalty.at_risk)[:, 1:].sum()
    if count > _MOST_UNPENALISED:
        raise DataError(
            f"The model has {count:,} unpenalised coefficients, and the limit is "
            f"{_MOST_UNPENALISED:,}. Give it a penalty, such as penalty=1e-4."
        )
    return bool(count)


def can_diagnose(objective: Objective[Source]) -> bool:
    """Whether a matrix over all columns is in reach."""
    return objective.layout.width <= _MOST_UNPENALISED + 1


def _optimum(own: Estimate) -> Estimate:
    """Return the best fit of the objective, diagnosed; or `own` itself if it proves regular."""
    problem, objective, run = own.problem, own.objective, own.run
    is_classical, can_prove = problem.is_classical, problem.family.can_separate
    is_regular_so_far = not needs_proof(objective.penalty) or (
        can_prove and run.code != Code.RUNNING and is_regular(objective, run.point)
    )
    if is_classical and is_regular_so_far and run.code != Code.STALLED:
        return own
    best = own
    if run.code != Code.RUNNING and not (run.code == Code.CONVERGED and run.error <= _TIGHT.tol):
        # A run that stopped short is too far from the optimum to tell whether there is one.
        chosen, doubts = plan(objective, problem.is_concave), can_prove and not is_regular_so_far
        further = minimise(objective, chosen, _TIGHT, run.point.theta, may_give_up=doubts)
        best = replace(own, run=run.then(further))
        if doubts and further.code == Code.CONVERGED:
            is_regular_so_far = is_regular(objective, further.point)
    if not is_regular_so_far and can_diagnose(objective):
        best = diagnose(best, _TIGHT)
    elif not is_regular_so_far and can_prove and run.code == Code.CONVERGED:
        raise DataError(
            "The terms with a penalty_factor of 0 seem collinear or separated, and among more "
            f"than {_MOST_UNPENALISED:,} terms that cannot be diagnosed. Fit them alone to see "
            "which, or give them a small penalty_factor."
        )
    return best if is_classical or best.diverging.any() else checked_for_maximum(best, _TIGHT)
