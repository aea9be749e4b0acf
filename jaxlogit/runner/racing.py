"""A solver's runs: its settings and seeds on each objective, in batches that run under `vmap`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlogit.engine.estimate import Status
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.errors import DataError
from jaxlogit.models.members import SOLVER_KEYS, Measurements, Member, MemberFit, fit_members
from jaxlogit.runner.optima import Optimum
from jaxlogit.runner.plan import PlannedRun
from jaxlogit.runner.solvers import NamedSolver

_BATCH_STEPS, _USUAL_STEPS = 2**21, 10_000  # traced, in one batch and in one run
# Runs in each program, however many there are, so that no digit depends on how work is split.
WIDTH = 8
_WHOLE_STEPS, _SPACING = 200, 1.01  # a trace keeps its first steps, then steps 1% apart

Entry = tuple[PlannedRun, Optimum]


class FinishedRun(NamedTuple):
    planned: PlannedRun
    optimum: Optimum
    fit: MemberFit
    rate_times_bound: float = math.nan


def kept_steps(last: int) -> np.ndarray:
    """Return the steps that a trace keeps."""
    spaced = _SPACING ** np.arange(np.log(last + 1) / np.log(_SPACING))
    return np.unique(np.r_[: min(last, _WHOLE_STEPS), spaced, last].astype(int))


def check_start(solver: NamedSolver, optimum: Optimum) -> None:
    section, status = solver.section, optimum.fit.status
    if (section.start_near or section.per_curvature) and status != Status.CONVERGED:
        raise DataError(
            f"solvers.{solver.name}: start_near and per_curvature need an optimum, but the "
            f"default fit is {status.value!r}. Give the model a penalty."
        )


def batches(solver: NamedSolver, entries: list[Entry]) -> Iterator[list[Entry]]:
    """Yield runs on data of one shape, few enough for their traces to fit in memory."""
    groups = defaultdict(list)
    for entry in entries:
        problem = entry[1].problem
        groups[problem.source.n_rows, problem.layout].append(entry)
    steps = max(
        _USUAL_STEPS, *map(int, solver.grid.get("max_steps", [solver.section.max_steps or 0]))
    )
    size = WIDTH * max(_BATCH_STEPS // steps // WIDTH, 1)
    for group in groups.values():
        yield from (group[first : first + size] for first in range(0, len(group), size))


def race(
    solver: NamedSolver, batch: list[Entry], report: Callable[[float], None]
) -> list[FinishedRun]:
    """Run a batch. `report` is told how many runs' worth of it is done."""
    if not solver.is_compiled:
        return [_alone(solver, *entry) for entry in batch]
    planned = batch[0][0]
    is_simulation = planned.data.section.is_simulation
    is_many = (
        is_simulation or solver.grid or solver.is_random or "penalty" in planned.model.settings
    )
    measuring = Measurements(
        WIDTH if is_many else 1,
        is_simulation,
        kept_steps if solver.needs_iterates else None,
        solver.is_timed,
    )
    members = [_member(solver, *entry) for entry in batch]
    # Objectives on one sample differ only in their penalty, which each member brings.
    by_sample = {optimum.sample: optimum.problem for _, optimum in batch}
    problems = [by_sample[optimum.sample] for _, optimum in batch]
    fits = fit_members(
        problems, solver.options, members, lambda share: report(share * len(batch)), measuring
    )
    runs = []
    for (planned, optimum), member, fit in zip(batch, members, fits, strict=True):
        bound = optimum.curvatures[1] if solver.section.per_curvature else math.nan
        runs.append(FinishedRun(planned, optimum, fit, member.get("learning_rate", 0) * bound))
    return runs


def _alone(solver: NamedSolver, planned: PlannedRun, optimum: Optimum) -> FinishedRun:
    """Run it as `fit` would. A few steps of Newton or L-BFGS never repay compiling."""
    member = _member(solver, planned, optimum)
    own = {key: member[key] for key in (*SOLVER_KEYS, "init") if key in member}
    estimate = fit_one(optimum.problem, replace(solver.options, **own))
    return FinishedRun(planned, optimum, MemberFit.of(estimate, solver.options.solver == "auto"))


def _member(solver: NamedSolver, planned: PlannedRun, optimum: Optimum) -> Member:
    section = solver.section
    member: Member = solver.arguments | planned.settings
    member |= {"penalty": planned.model.options.penalty, "seed": planned.seed + section.seed}
    if section.init is not None:
        member["init"] = np.array(section.init)
    if section.start_near:
        member["init"] = optimum.nearby(section.start_near)
    if section.per_curvature:
        member["learning_rate"] *= 1 / optimum.curvatures[0]
    return member
