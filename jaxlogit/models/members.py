"""Many fits of one problem, grouped so that each group is one program under `vmap`.

A member is a dict: a seed, and any of `init`, MODEL_KEYS, SOLVER_KEYS, the likelihood's
hyperparameters and the solver's arguments.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.fit_one import fit_one, initial_theta
from jaxlogit.engine.many import Members, fit_many, seconds_alone, unstacked
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.verdict import as_reported, needs_proof
from jaxlogit.options import SolverOptions, check_number
from jaxlogit.solvers.drivers import Iterates, Run
from jaxlogit.solvers.loop import Trace
from jaxlogit.solvers.method import Method

MODEL_KEYS = ("penalty", "l1_ratio")
SOLVER_KEYS = ("batch_size", "max_steps", "tol")
_MOST_TRACE_ENTRIES = 10**8

Member = dict[str, Any]


class Measurements(NamedTuple):
    """What an experiment asks of its fits, beyond what a sweep does."""

    width: int | None = None  # see `fit_many`
    has_own_rows: bool = False  # each member brings its data, even if it is the only one
    iterate_steps: Callable[[int], np.ndarray] | None = None  # to keep, given `max_steps`
    is_timed: bool = False  # each is run again on its own


class MemberFit(NamedTuple):
    """What is kept of one of many fits, in the data's units."""

    theta: np.ndarray  # (K, p)
    params: np.ndarray
    status: Status
    objective: float
    steps: int
    trace: Trace | None
    is_limit: bool  # of a fit that has no maximum, and not a solver's own iterate
    estimate: Estimate
    iterates: Iterates | None = None
    seconds: float = np.nan

    @classmethod
    def of(cls, found: Estimate, is_auto: bool = True) -> "MemberFit":
        layout, theta, run, status = found.layout, found.theta, found.run, found.status
        parts = layout.coefficients(theta), layout.params(theta)
        return cls(
            *parts,
            status,
            found.value,
            int(run.steps),
            run.trace,
            is_auto and status == Status.SEPARATED,
            found,
        )


_NO_MEASUREMENTS = Measurements()


class _Task(NamedTuple):
    """One member's objective, without aliased columns; and if it was needed, its default fit."""

    member: Member
    problem: Problem
    objective: Objective
    best: Estimate | None


def solver_arguments(solver: Any) -> list[str]:
    if callable(solver):  # a member's seed is for its minibatches
        return [name for name in inspect.signature(solver).parameters if name != "seed"]
    return ["learning_rate"] if solver == "gradient" else []


def fit_members(
    problems: list[Problem],
    solving: SolverOptions,
    members: list[Member],
    report: Callable[[float], None],
    measuring: Measurements = _NO_MEASUREMENTS,
) -> list[MemberFit]:
    """Fit each member, as `fit` would with its settings. `report` is told the share done.

    The members' problems are one and the same, or if each has its own rows, of one shape.
    """
    model_keys = (*MODEL_KEYS, *problems[0].family.model.signature.hyper)
    traced = [key for key in solver_arguments(solving.solver) if _can_trace(solving, key, members)]
    tasks, groups = _tasks(problems, members, model_keys), defaultdict(list)
    for index, (member, _, objective, _) in enumerate(tasks):
        fixed = [key for key in member if key not in (*traced, *model_keys, "seed", "init")]
        groups[tuple((key, member[key]) for key in fixed), objective.penalty.lasso is None].append(
            index
        )

    outcomes: dict[int, MemberFit] = {}
    for (settings, _), indices in groups.items():
        found = _fit_group(
            [tasks[index] for index in indices],
            _with_settings(solving, dict(settings)),
            traced,
            lambda share, own=indices: report((len(outcomes) + share * len(own)) / len(members)),
            measuring,
        )
        outcomes.update(zip(indices, found, strict=True))
    return [outcomes[index] for index in range(len(members))]


def with_model_settings(problem: Problem, settings: dict[str, float]) -> Problem:
    """Return the problem with a member's MODEL_KEYS and hyperparameters, which are checked."""
    for name, value in settings.items():
        if name not in MODEL_KEYS:
            check_number(name, value, least=-np.inf)
    return problem.varied(**settings)


def _can_trace(solving: SolverOptions, name: str, members: list[Member]) -> bool:
    """Whether an argument may differ within one program: a number that is only computed with."""
    values = (member.get(name) for member in members)
    if not all(isinstance(x, Real) and not isinstance(x, bool) for x in values):
        return False
    if name == "learning_rate":
        return True
    from jaxlogit.solvers.optax_solver import try_factory  # Optax is slow to import

    factory = solving.solver
    given: Member = {"learning_rate": solving.learning_rate} | members[0]
    example = {key: given[key] for key in solver_arguments(factory) if key in given}
    try:
        jax.jit(lambda x: try_factory(factory, example | {name: x})).lower(float(example[name]))
    except TypeError:  # it sets a shape, picks a branch or is a key
        return False
    return True


def _tasks(problems: list[Problem], members: list[Member], keys: tuple[str, ...]) -> list[_Task]:
    """Return the tasks. Those with the same rows and unpenalised columns share one proof."""
    known: dict[tuple[object, ...], tuple[Problem, Objective, Estimate | None]] = {}
    regular: set[tuple[int, bytes]] = set()

    def examined(
        shared: Problem, settings: dict[str, float]
    ) -> tuple[Problem, Objective, Estimate | None]:
        problem = with_model_settings(shared, settings)
        objective = problem.objective()
        proof = id(shared), objective.penalty.unpenalised.tobytes()
        if problem.is_classical and (proof in regular or not needs_proof(objective.penalty)):
            return problem, objective, None
        best = fit_one(problem)
        is_plain = best.source is problem.source and not best.aliased.any()
        if best.status == Status.CONVERGED and is_plain:
            regular.add(proof)
        return problem, objective.with_free(objective.penalty.free & ~best.aliased), best

    tasks = []
    for shared, member in zip(problems, members, strict=True):
        settings = {key: member[key] for key in keys if key in member}
        if (key := (id(shared), *settings.items())) not in known:
            known[key] = examined(shared, settings)
        tasks.append(_Task(member, *known[key]))
    return tasks


def _with_settings(solving: SolverOptions, settings: Member) -> SolverOptions:
    keywords = {key: settings.pop(key) for key in SOLVER_KEYS if key in settings}
    if settings:
        keywords["solver"] = _with_arguments(solving.solver, **settings)
    return replace(solving, **keywords)


@lru_cache(maxsize=256)
def _with_arguments(factory: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    """The same object each time, so that what was compiled for it is found again."""
    return partial(factory, **arguments)


def _fit_group(
    tasks: list[_Task],
    options: SolverOptions,
    traced: list[str],
    report: Callable[..., None],
    measuring: Measurements,
) -> list[MemberFit]:
    member, problem, objective, _ = tasks[0]
    if "learning_rate" in traced:
        options = replace(options, learning_rate=float(member["learning_rate"]))
    has_lasso, is_concave = (
        objective.penalty.lasso is not None,
        all(t.problem.is_concave for t in tasks),
    )
    method = Method.of(
        options, problem.source.n_rows, problem.layout.size, np.float64, has_lasso, is_concave
    )
    if len(tasks) * (method.trace_steps or 0) > _MOST_TRACE_ENTRIES:
        raise ValueError(
            f"The traces would hold over {_MOST_TRACE_ENTRIES:,} steps. Lower max_steps, "
            "shrink the grid, or pass trace=False."
        )
    sources = [t.problem.uncentred() if method.is_first_order else t.problem.source for t in tasks]
    kept = measuring.iterate_steps and measuring.iterate_steps(method.stopping.max_steps)
    own = [
        replace(options, init=t.member["init"]) if "init" in t.member else options for t in tasks
    ]

    def member_of(task: _Task, source: Source, options: SolverOptions) -> Members:
        penalty, frame = task.objective.penalty, source.frame
        return Members(
            frame.from_data(problem.layout, initial_theta(task.problem, penalty, options)),
            penalty.ridge,
            penalty.lasso,
            free=penalty.free,
            unpenalised=penalty.unpenalised,
            hyper=task.objective.model.hyper,
            rows=source.whole() if measuring.has_own_rows else None,
            moments=task.problem.moments_in(frame),
            arguments={name: float(task.member[name]) for name in traced},
            seed=task.member["seed"],
            iterate_steps=kept,
        )

    each, shared = (
        list(map(member_of, tasks, sources, own)),
        objective.with_rows(sources[0].whole()),
    )
    members = jax.tree.map(lambda *parts: np.stack(parts), *each)
    runs = unstacked(fit_many(shared, members, method, method.stopping, report, measuring.width))
    found = []
    for task, source, solving, run, alone in zip(tasks, sources, own, runs, each, strict=True):
        iterates = run.iterates and run.iterates._replace(
            theta=source.frame.to_data(problem.layout, run.iterates.theta)
        )
        seconds = seconds_alone(shared, alone, method) if measuring.is_timed else np.nan
        found.append(
            _with_verdict(task, source, solving, run)._replace(iterates=iterates, seconds=seconds)
        )
    return found


def _with_verdict(task: _Task, source: Source, options: SolverOptions, run: Run) -> MemberFit:
    """Return a member's fit, with any separation that the default fit found."""
    _, problem, objective, best = task
    if (
        best is not None
        and best.source.frame.basis is not None
        and options.solver in ("auto", "newton")
        and run.iterates is None
    ):
        return MemberFit.of(
            fit_one(problem, options), options.solver == "auto"
        )  # in a better frame
    run = run._replace(point=run.point._replace(theta=objective.penalty.canonical(run.point.theta)))
    own = Estimate.regular(problem, objective.with_rows(source), run)
    if best is not None:
        reported = as_reported(run, best.run, bool(best.diverging.any()), options)
        own = best if reported.point is best.run.point else own
        separation = best.separation if own.source.frame is best.source.frame else None
        own = replace(own, run=reported, diverging=best.diverging, separation=separation)
    return MemberFit.of(own, options.solver == "auto")
