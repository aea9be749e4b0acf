"""Many fits of one problem, grouped so that each group is one program under `vmap`.

A member is a dict: a seed, and any of `init`, MODEL_KEYS, SOLVER_KEYS and the solver's arguments.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.engine.batch import Members, run_batch
from jaxlogit.engine.estimate import Estimate, Status, estimate, initial_theta, needs_proof
from jaxlogit.engine.problem import Problem
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.loop import Trace
from jaxlogit.solvers.method import Method
from jaxlogit.solvers.proximal import canonical

MODEL_KEYS = ("penalty", "l1_ratio")
SOLVER_KEYS = ("batch_size", "max_steps", "tol")
_MOST_TRACE_ENTRIES = 10**8

Member = dict[str, Any]
_Diagnosed = tuple[Penalty, "Outcome | None"]


class Outcome(NamedTuple):
    theta: np.ndarray
    status: Status
    objective: float
    steps: int
    trace: Trace | None = None

    @classmethod
    def of(cls, found: Estimate) -> "Outcome":
        return cls(found.theta, found.status, float(found.run.point.value), found.run.steps)

    def or_limit(self, default: "Outcome | None") -> "Outcome":
        """On separated data every solver reports the default fit's limit, as `fit` does."""
        if default and default.status == Status.SEPARATED and self.status != Status.DIVERGED:
            return default._replace(steps=self.steps, trace=self.trace)
        return self


def solver_arguments(solver: Any) -> list[str]:
    if callable(solver):  # a member's seed is for its minibatches
        return [name for name in inspect.signature(solver).parameters if name != "seed"]
    return ["learning_rate"] if solver == "gradient" else []


def stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)


def fit_members(
    problem: Problem, solving: SolverOptions, members: list[Member], report: Callable[[float], None]
) -> list[Outcome]:
    """Each equals its single fit. `report` is told the share that is done."""
    traced = [key for key in solver_arguments(solving.solver) if _can_trace(solving, key, members)]
    penalties = _penalties(problem, members)
    groups = defaultdict(list)
    for index, member in enumerate(members):
        fixed = [key for key in member if key not in (*traced, *MODEL_KEYS, "seed", "init")]
        has_lasso = penalties[index][0].lasso is not None
        groups[tuple((key, member[key]) for key in fixed), has_lasso].append(index)

    outcomes: dict[int, Outcome] = {}
    for (settings, _), indices in groups.items():
        found = _fit_group(
            problem,
            with_settings(solving, dict(settings)),
            [members[index] for index in indices],
            [penalties[index] for index in indices],
            traced,
            lambda share, own=indices: report((len(outcomes) + share * len(own)) / len(members)),
        )
        outcomes.update(zip(indices, found, strict=True))
    return [outcomes[index] for index in range(len(members))]


def _can_trace(solving: SolverOptions, name: str, members: list[Member]) -> bool:
    """Whether an argument may differ within one program: a number that is only computed with."""
    values = (member.get(name) for member in members)
    if not all(isinstance(x, Real) and not isinstance(x, bool) for x in values):
        return False
    if name == "learning_rate":
        return True
    from jaxlogit.solvers.first_order import try_factory  # Optax is slow to import

    factory = solving.solver
    given: Member = {"learning_rate": solving.learning_rate} | members[0]
    example = {key: given[key] for key in solver_arguments(factory) if key in given}
    try:
        jax.jit(lambda x: try_factory(factory, example | {name: x})).lower(float(example[name]))
    except TypeError:  # it sets a shape, picks a branch or is a key
        return False
    return True


def _penalties(problem: Problem, members: list[Member]) -> list[_Diagnosed]:
    """Each member's penalty; and if it leaves columns unpenalised, what a default fit finds."""
    diagnoses: dict[bytes, Estimate] = {}

    @cache
    def diagnosed(**changes: float) -> _Diagnosed:
        model = replace(problem.model, **changes)  # type: ignore[arg-type]
        penalty = problem.penalty(model.penalty, model.l1_ratio)
        if not needs_proof(penalty):
            return penalty, None
        if (key := penalty.unpenalised.tobytes()) not in diagnoses:
            diagnoses[key] = estimate(replace(problem, model=model), SolverOptions())
        found = diagnoses[key]
        return penalty._replace(free=penalty.free & ~found.aliased), Outcome.of(found)

    return [diagnosed(**{key: each[key] for key in MODEL_KEYS if key in each}) for each in members]


def with_settings(solving: SolverOptions, settings: Member) -> SolverOptions:
    keywords = {key: settings.pop(key) for key in SOLVER_KEYS if key in settings}
    if settings:
        keywords["solver"] = _with_arguments(solving.solver, **settings)
    return replace(solving, **keywords)


@lru_cache(maxsize=256)
def _with_arguments(factory: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    """The same object each time, so that what was compiled for it is found again."""
    return partial(factory, **arguments)


def _fit_group(
    problem: Problem,
    options: SolverOptions,
    members: list[Member],
    diagnosed: list[_Diagnosed],
    traced: list[str],
    report: Callable[..., None],
) -> list[Outcome]:
    penalties = [penalty for penalty, _ in diagnosed]
    if "learning_rate" in traced:
        options = replace(options, learning_rate=float(members[0]["learning_rate"]))
    size, has_lasso = math.prod(problem.shape), penalties[0].lasso is not None
    method = Method.of(options, problem.source.n_rows, size, np.float64, has_lasso)
    if len(members) * (method.trace_steps or 0) > _MOST_TRACE_ENTRIES:
        raise ValueError(
            f"The traces would hold over {_MOST_TRACE_ENTRIES:,} steps. Lower max_steps, "
            "shrink the grid, or pass trace=False."
        )
    source = problem.uncentred() if method.is_first_order else problem.source
    own = [replace(options, init=each["init"]) if "init" in each else options for each in members]
    starts = np.stack(list(map(partial(initial_theta, problem), penalties, own)))
    batch = run_batch(
        Objective(problem.likelihood, source.whole(), penalties[0]),
        method,
        problem.moments_in(source.frame),
        Members(
            source.frame.from_data(starts),
            stack(penalties),
            {name: np.array([each[name] for each in members], float) for name in traced},
            np.array([each["seed"] for each in members]),
        ),
        report,
    )
    outcomes = []
    for index, (penalty, default) in enumerate(diagnosed):
        run = batch.run(index)
        with np.errstate(all="ignore"):
            theta = source.frame.to_data(canonical(run.point.theta, penalty))
        outcome = Outcome(theta, Status.of(run.code), float(run.point.value), run.steps, run.trace)
        outcomes.append(outcome.or_limit(default))
    return outcomes
