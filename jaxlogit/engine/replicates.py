"""Default fits of many data sets, as a simulation needs them.

Small ones of one shape are stacked, and take Newton steps and the proof of their maximum together.
Any that is not then shown to be regular is fitted again on its own. No fit's result depends on
which others it is stacked with.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxlogit.core.arrays import cholesky, take
from jaxlogit.core.objective import Objective
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.engine import tuning
from jaxlogit.engine.diagnosis.existence import proves_regular
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.firth import Jeffreys, check_firth, has_one_peak
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.engine.many import Members, fit_many, in_chunks, unstacked
from jaxlogit.engine.minimise import USUAL_STEPS
from jaxlogit.engine.plan import plan
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.sources.stack import Stack
from jaxlogit.engine.verdict import needs_proof, with_last_step
from jaxlogit.errors import DataError
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.method import stopping_rule
from jaxlogit.solvers.newton import Newton

_STOPPING = stopping_rule(SolverOptions())
_START_TOL = 1e-2  # of the plain fit from which Firth's starts
_FIRTH_STEPS = 40  # its Hessian is approximate, so it converges only linearly
_SAFE_PIVOT = 1e-6  # below this, Firth's method needs the rank, and a better frame


def fit_replicates(problems: Sequence[Problem]) -> list[Estimate | DataError]:
    """Return each problem's default fit, or why there is none. Call it under `host_settings`."""
    objectives: dict[int, Objective[Source]] = {}
    for index, problem in enumerate(problems):
        with suppress(DataError):  # which its own fit raises again
            objectives[index] = problem.objective()
    found: dict[int, Estimate | DataError] = {}
    for group in stackable({index: (problems[index], objectives[index]) for index in objectives}):
        own = [objectives[index] for index in group]
        if is_firth := problems[group[0]].options.firth:
            check_firth(problems[group[0]], SolverOptions())
        runs, is_regular = _fit_stacked(own, is_firth)
        for index, objective, run, is_kept in zip(group, own, runs, is_regular, strict=True):
            if is_kept:
                objective = replace(objective, prior=Jeffreys()) if is_firth else objective
                found[index] = Estimate.regular(problems[index], objective, run)
    for index, problem in enumerate(problems):
        if index not in found:
            try:
                found[index] = fit_one(problem)
            except DataError as error:
                found[index] = error
    return [found[index] for index in range(len(problems))]


def stackable(candidates: dict[int, tuple[Problem, Objective[Source]]]) -> list[list[int]]:
    """Return the groups of keys whose rows can share a Stack. Other keys are left out."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for key, (problem, objective) in candidates.items():
        source, layout, penalty = objective.rows, objective.layout, objective.penalty
        is_small = type(source) is Source and plan(objective, True).route == "newton"
        if is_small and problem.is_classical and problem.family.model.is_binary:
            shape = source.n_rows, layout, problem.dataset.offset is None
            masks = penalty.free.tobytes(), penalty.unpenalised.tobytes()
            groups[problem.family, problem.options.firth, shape, masks].append(key)
    return list(groups.values())


def stack_size(source: Source) -> int:
    """Return how many data sets of this shape stay in cache together."""
    return max(tuning.STACK_CELLS // (source.n_rows * (source.n_columns + 1)), 1)


def _fit_stacked(
    objectives: list[Objective[Source]], is_firth: bool
) -> tuple[list[Run], np.ndarray]:
    """Return the runs, and whether each is shown to be the default fit."""
    shared = objectives[0]

    def work(fits: np.ndarray) -> tuple[Run, np.ndarray]:
        members = Members(
            np.zeros((len(fits), shared.layout.size)),
            ridge=np.array([objectives[m].penalty.ridge for m in fits]),
            rows=Stack.of([objectives[m].rows for m in fits]),
        )
        stopping = Stopping(_START_TOL if is_firth else _STOPPING.tol, USUAL_STEPS)
        runs = fit_many(shared, members, Newton(), stopping)
        if is_firth:
            return _firth(shared, members, runs.target)
        own, is_regular = members.objective(shared), np.asarray(runs.code == Code.CONVERGED)
        if needs_proof(shared.penalty):
            is_regular &= proves_regular(own, runs.point)
        return with_last_step(runs, own.penalty), is_regular

    runs, is_regular = in_chunks(work, len(objectives), stack_size(shared.rows))
    return unstacked(runs), is_regular


def _firth(plain: Objective, members: Members, fitted: np.ndarray) -> tuple[Run, np.ndarray]:
    """Start from the plain fit, and keep what a start from zero confirms, or need not."""
    objective = replace(plain, prior=Jeffreys())
    stopping = _STOPPING._replace(max_steps=_FIRTH_STEPS)
    runs = fit_many(objective, members._replace(theta=fitted), Newton(), stopping)
    own, theta = members.objective(plain), runs.point.theta
    is_highest = has_one_peak(own, theta)
    if len(doubted := np.flatnonzero(~is_highest)):
        others = fit_many(objective, take(members, doubted), Newton(), stopping)
        is_no_higher = others.point.value > runs.point.value[doubted] - 1e-12
        is_highest[doubted] = (others.code == Code.CONVERGED) & is_no_higher
    hessian = plain.penalty.regularised(own.evaluate(theta, HESSIAN).known_hessian)
    pivots = cholesky(hessian).diagonal(0, -2, -1) ** 2 / hessian.diagonal(0, -2, -1)
    return runs, is_highest & (runs.code == Code.CONVERGED) & (pivots > _SAFE_PIVOT).all(-1)
