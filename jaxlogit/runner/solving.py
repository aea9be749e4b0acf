"""Fitting an experiment's data: under `vmap` over a simulation's seeds, or else over the grid."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.problem import Problem
from jaxlogit.models.fit import fit
from jaxlogit.models.result import Fit
from jaxlogit.models.sweep import sweep
from jaxlogit.options import ModelOptions, SolverOptions
from jaxlogit.runner.plan import Case, Entrant
from jaxlogit.runner.samples import Sample
from jaxlogit.solvers.loop import Trace
from jaxlogit.solvers.method import split_theta, starting_point
from jaxlogit.solvers.solve import solve

# On separated data Newton gains one digit in two steps, and needs forty to look converged.
_MOST_REGULAR_STEPS = 15
_MOST_FOR_NEWTON = 1000  # columns
_BATCH_STEPS, _USUAL_STEPS = 2**23, 10_000  # traced, in one sweep and in one run


class Outcome(NamedTuple):
    theta: np.ndarray
    status: Status
    steps: int
    objective: float
    trace: Trace | None = None
    rate_times_bound: float = np.nan


class Task(NamedTuple):
    """One objective to minimise, and where a default fit ends."""

    case: Case
    sample: Sample
    optimum: Outcome


class Run(NamedTuple):
    task: Task
    settings: dict[str, Any]  # the solver's part of the grid, and the seed
    outcome: Outcome


def fit_sample(sample: Sample, model: ModelOptions, **solving: Any) -> Fit:
    train = sample.train
    return fit(train.data, train.target, **train.keywords, **vars(model), **solving)


def find_optima(samples: list[Sample], model: ModelOptions) -> list[Outcome]:
    """What the pure solver does not settle at once goes to `fit`, which can say why."""
    found: list[Any] = [None] * len(samples)
    if _can_stack(samples, model) and samples[0].whole.X.shape[1] <= _MOST_FOR_NEWTON:
        found = _solve_stacked(
            samples, model, {"solver": "newton", "max_steps": _MOST_REGULAR_STEPS}
        )
    return [
        each if each and each.status == Status.CONVERGED else _outcome(fit_sample(sample, model))
        for sample, each in zip(samples, found, strict=True)
    ]


def race(
    entrant: Entrant,
    tasks: list[list[Task]],
    seeds: list[int] | None,
    on_progress: Callable[[float], None],
) -> Iterator[list[Run]]:
    """An entrant's runs, in batches as they finish. With no `seeds`, each sample has its own.

    `tasks` has a row for each penalty and a column for each sample. `on_progress` is told how
    many runs' worth of the batch under way is done.
    """
    starts = [[_Start.of(entrant, task) for task in row] for row in tasks]
    if _can_stack([task.sample for task in tasks[0]], tasks[0][0].case.model):
        for row, member in itertools.product(starts, entrant.members):
            yield _over_seeds(entrant, member, row)
        return
    for column in zip(*starts, strict=True):
        own = (seeds or [column[0].task.sample.seed])[: None if entrant.is_random else 1]
        size = _penalties_at_once(entrant, len(own))
        for first in range(0, len(column), size):
            yield _over_grid(entrant, column[first : first + size], own, on_progress)


def _penalties_at_once(entrant: Entrant, n_seeds: int) -> int:
    section = entrant.section
    if section.start_near is not None or section.per_curvature:
        return 1  # each optimum gives its own start and rates
    steps = max(_USUAL_STEPS, *entrant.grid.get("max_steps", [section.max_steps or 0]))
    return max(_BATCH_STEPS // (steps * len(entrant.members) * n_seeds), 1)


class _Start(NamedTuple):
    """What a solver's settings mean on one task."""

    task: Task
    init: Any
    rate_unit: float
    bound: float  # on the curvature anywhere: the textbook's L

    @classmethod
    def of(cls, entrant: Entrant, task: Task) -> "_Start":
        section, init, rate_unit, bound = entrant.section, entrant.section.init, 1.0, np.nan
        if section.start_near is None and not section.per_curvature:
            return cls(task, init, rate_unit, bound)
        case, sample, optimum = task
        if optimum.status != Status.CONVERGED:
            raise ValueError(
                f"solvers.{entrant.name}: start_near and per_curvature need an optimum, but the "
                f"default fit is {optimum.status.value!r}. Give the model a penalty."
            )
        problem = Problem.of(sample.train.dataset, case.model)
        penalty = problem.penalty(case.model.penalty)
        if section.start_near is not None:
            away = np.random.default_rng([sample.seed, 2]).normal(size=problem.shape) * penalty.free
            init = split_theta(optimum.theta + section.start_near * away / np.linalg.norm(away))
        if section.per_curvature:
            objective = Objective(problem.likelihood, problem.uncentred().whole(), penalty)
            largest, bound = map(float, _curvatures(objective, problem.moments, optimum.theta))
            rate_unit = 1 / largest
        return cls(task, init, rate_unit, bound)

    def run(self, entrant: Entrant, member: dict[str, Any], seed: int, outcome: Outcome) -> Run:
        rate = member.get("learning_rate", entrant.section.learning_rate) or 0.0
        outcome = outcome._replace(rate_times_bound=rate * self.rate_unit * self.bound)
        return Run(self.task, member | {"seed": seed}, outcome)


@jax.jit
def _curvatures(
    objective: Objective, moments: Any, theta: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The Hessian's largest eigenvalue here, and its bound anywhere."""
    from jaxlogit.solvers.first_order import safe_learning_rate

    times_hessian = jax.linearize(lambda at: objective.evaluate(at).gradient, theta)[1]
    directions = jax.numpy.eye(theta.size).reshape(-1, *theta.shape) * objective.penalty.free
    hessian = jax.lax.map(times_hessian, directions).reshape(theta.size, -1)
    return jax.numpy.linalg.eigvalsh(hessian)[-1], 1 / safe_learning_rate(objective, moments)


def _over_grid(
    entrant: Entrant,
    starts: Sequence[_Start],
    seeds: list[int],
    on_progress: Callable[[float], None],
) -> list[Run]:
    """One sweep, for starts that differ only in their penalty."""
    (case, sample, _), init, rate_unit, _ = starts[0]
    train, keywords = sample.train, entrant.keywords | {"init": init}
    grid = {"penalty": [start.task.case.model.penalty for start in starts]} | entrant.grid
    grid |= {key: [value] for key, value in entrant.arguments.items()}
    if "learning_rate" in keywords:
        grid["learning_rate"] = [keywords.pop("learning_rate")]
    if "learning_rate" in grid:
        grid["learning_rate"] = [rate * rate_unit for rate in grid["learning_rate"]]
    planned = list(itertools.product(starts, entrant.members, seeds))
    swept = sweep(
        train.data,
        train.target,
        grid=grid,
        seeds=[seed + entrant.section.seed for seed in seeds],
        on_progress=lambda share: on_progress(share * len(planned)),
        **train.keywords | vars(case.model) | keywords,
    )
    table = swept.table
    outcomes = _outcomes(swept, map(Status, table.status), table.steps, table.objective)
    return [
        start.run(entrant, member, seed, outcome)
        for (start, member, seed), outcome in zip(planned, outcomes, strict=True)
    ]


def _over_seeds(entrant: Entrant, member: dict[str, Any], starts: list[_Start]) -> list[Run]:
    keywords = entrant.keywords | entrant.arguments | member
    samples, first = [start.task.sample for start in starts], starts[0].task
    varied: dict[str, Any] = {
        "seed": np.array([sample.seed + entrant.section.seed for sample in samples])
    }
    if "learning_rate" in keywords:
        rate = float(keywords.pop("learning_rate"))
        varied["learning_rate"] = rate * np.array([start.rate_unit for start in starts])
    keywords.pop("init", None)
    if starts[0].init is not None:
        zeros = np.zeros_like(first.optimum.theta)
        thetas = [starting_point(start.init, 1, zeros.shape[1] - 1, zeros) for start in starts]
        varied["init"] = split_theta(np.stack(thetas))
    runs, outcomes = [], _solve_stacked(samples, first.case.model, keywords, varied)
    for start, found in zip(starts, outcomes, strict=True):
        _, sample, optimum = start.task
        if optimum.status == Status.SEPARATED and found.status != Status.DIVERGED:
            found = optimum._replace(steps=found.steps, trace=found.trace)  # as `fit` does
        runs.append(start.run(entrant, member, sample.seed, found))
    return runs


def _can_stack(samples: list[Sample], model: ModelOptions) -> bool:
    is_pure = replace(model, likelihood=None, penalty=0.0, standardize=True) == ModelOptions()
    return len(samples) > 1 and is_pure and len({s.train.dataset.X.shape for s in samples}) == 1


def _solve_stacked(
    samples: list[Sample], model: ModelOptions, fixed: dict[str, Any], varied: Any = None
) -> list[Outcome]:
    datasets = [sample.train.dataset for sample in samples]
    X, y = np.stack([each.X for each in datasets]), np.stack([each.y for each in datasets])
    y = 2.0 * y - 1 if model.likelihood == "plus_minus" else y
    varied = (varied or {}) | {"penalty": np.full(len(X), float(model.penalty))}
    if model.standardize:
        varied["penalty_factor"] = X.var(axis=1)
    likelihood = "zero_one" if model.likelihood in (None, "multinomial") else model.likelihood
    program = _program(likelihood, datasets[0].encoding.intercept, **fixed)
    found = jax.device_get(program(X, y, varied))
    return _outcomes(found, map(Status.of, found.status), found.steps, found.objective)


@lru_cache(maxsize=32)
def _program(likelihood: Any, intercept: bool, **keywords: Any) -> Callable[..., Any]:
    arguments = {k: keywords.pop(k) for k in list(keywords) if k not in vars(SolverOptions())}
    if arguments:
        keywords["solver"] = partial(keywords["solver"], **arguments)
    one: Any = partial(solve, likelihood=likelihood, intercept=intercept, **keywords)
    return jax.jit(jax.vmap(lambda X, y, varied: one(X, y, **varied)))


def _outcomes(stacked: Any, statuses: Any, steps: Any, objectives: Any) -> list[Outcome]:
    thetas = np.concatenate([stacked.intercept[..., None], stacked.coef], axis=-1)
    return [
        Outcome(
            np.atleast_2d(thetas[index]),
            status,
            int(count),
            float(objective),
            stacked.trace and Trace(*(column[index, : count + 1] for column in stacked.trace)),
        )
        for index, (status, count, objective) in enumerate(
            zip(statuses, steps, objectives, strict=True)
        )
    ]


def _outcome(result: Fit) -> Outcome:
    assert result._estimate is not None
    return Outcome(
        result.theta, result.status, result.steps, float(result._estimate.run.point.value)
    )
