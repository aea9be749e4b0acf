"""A solver's runs: its settings and seeds on each task, swept together in batches."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxlogit.engine.estimate import Status
from jaxlogit.models.members import Member, Outcome, fit_members
from jaxlogit.models.sweep import combinations
from jaxlogit.runner.entrants import Entrant
from jaxlogit.runner.optima import Task

_BATCH_STEPS, _USUAL_STEPS = 2**23, 10_000  # traced, in one batch and in one run

Entry = tuple[Task, dict[str, Any]]  # with the solver's part of the grid, and the seed


class Run(NamedTuple):
    task: Task
    settings: dict[str, Any]
    outcome: Outcome
    rate_times_bound: float = math.nan


def evenly(items: list[Any], most: int) -> Iterator[list[Any]]:
    """Chunks of about one size, which bound memory and compile once."""
    size = math.ceil(len(items) / math.ceil(len(items) / max(most, 1)))
    return (items[first : first + size] for first in range(0, len(items), size))


def batches(entrant: Entrant, tasks: list[Task], seeds: list[int]) -> Iterator[list[Entry]]:
    """Seeds repeat only minibatches, and each data set of a simulation has a seed of its own."""
    entries = []
    for task in tasks:
        repeats = entrant.is_random and not task.case.data.is_simulation
        grid = entrant.grid | {"seed": seeds if repeats else [task.sample.seed]}
        entries += [(task, settings) for settings in combinations(grid)]
    steps = max(_USUAL_STEPS, *entrant.grid.get("max_steps", [entrant.section.max_steps or 0]))
    return evenly(entries, _BATCH_STEPS // steps)


def race(entrant: Entrant, batch: list[Entry], report: Callable[[float], None]) -> list[Run]:
    """Tasks on one data set differ only in their penalty. `report` is told the runs done."""
    runs: list[Run] = []
    for _, group in itertools.groupby(batch, lambda entry: entry[0].sample.seed):
        entries = list(group)
        members = [_member(entrant, *entry) for entry in entries]

        def report_share(share: float, count: int = len(entries)) -> None:
            report(len(runs) + share * count)

        outcomes = fit_members(entries[0][0].problem, entrant.options, members, report_share)
        for (task, settings), member, outcome in zip(entries, members, outcomes, strict=True):
            bound = task.curvatures[1] if entrant.section.per_curvature else math.nan
            runs.append(Run(task, settings, outcome, member.get("learning_rate", 0) * bound))
    return runs


def _member(entrant: Entrant, task: Task, settings: dict[str, Any]) -> Member:
    section, status = entrant.section, task.optimum.status
    if (section.start_near or section.per_curvature) and status != Status.CONVERGED:
        raise ValueError(
            f"solvers.{entrant.name}: start_near and per_curvature need an optimum, but the "
            f"default fit is {status.value!r}. Give the model a penalty."
        )
    member = entrant.arguments | settings | {"penalty": task.case.model.penalty}
    member["seed"] += section.seed
    if section.start_near:
        member["init"] = task.near_optimum(section.start_near)
    if section.per_curvature:
        member["learning_rate"] /= task.curvatures[0]
    return member
