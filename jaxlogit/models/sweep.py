"""`sweep`: one model under many settings, run together under `vmap`."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.data.load import load
from jaxlogit.engine import progress
from jaxlogit.engine.batch import Members, run_batch
from jaxlogit.engine.estimate import Estimate, Status, estimate, initial_theta, needs_proof
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.problem import Problem
from jaxlogit.models import grid as grids
from jaxlogit.options import DataOptions, ModelOptions, SolverOptions, check_number, split_keywords
from jaxlogit.solvers.loop import Code, Trace
from jaxlogit.solvers.method import Method, split_theta
from jaxlogit.solvers.proximal import canonical

if TYPE_CHECKING:
    import pandas as pd

_MOST_TRACE_ENTRIES = 10**8


@dataclass(frozen=True, eq=False)
class Sweep:
    """Each array has one entry for each row of `table`, in its order."""

    table: "pd.DataFrame"  # the settings, seed, status, steps and objective
    coef: np.ndarray
    intercept: np.ndarray
    trace: Trace | None  # arrays of (members, most steps + 1), NaN past a member's last step
    compile_seconds: float
    run_seconds: float

    def __repr__(self) -> str:
        return f"Sweep of {len(self.table)} fits\n{self.table!r}"


class _Outcome(NamedTuple):
    theta: np.ndarray
    status: Status
    steps: int
    objective: float
    trace: Trace | None


def sweep(
    data: Any,
    target: Any,
    *,
    grid: Mapping[str, Any] | None = None,
    seeds: Any = 1,
    on_progress: Callable[[float], None] | None = None,
    **keywords: Any,
) -> Sweep:
    """Fit every combination of the grid's values, times `seeds` (a count or the seeds).

    It takes the keywords of `fit`, with `trace` on by default. `solver` may be an Optax factory,
    and the grid may vary any of its arguments, or penalty, l1_ratio, batch_size, max_steps or tol.
    Each member equals its single fit. `on_progress` is called with the share that is done.

    >>> runs = jl.sweep(X, y, solver=optax.adam, grid={"learning_rate": [0.01, 0.1]})
    >>> runs.table
    """
    keywords = {"trace": True} | keywords
    reading, model, solving = split_keywords(keywords, DataOptions, ModelOptions, SolverOptions)
    if model.firth:
        raise ValueError("sweep does not take firth. Call fit for each setting.")
    settings = grids.combinations(grid or {}, seeds, solving.seed, solving.solver)
    began = time.perf_counter()
    report = on_progress or (lambda share: progress.note(f"{share:.0%}"))
    with (
        host_settings(),
        load(data, target, reading, stream=False) as dataset,
        progress.showing("Sweeping"),
    ):
        runner = _Runner(Problem.of(dataset, model), solving)
        outcomes = runner.run(settings, report)
    seconds = time.perf_counter() - began
    return _collect(settings, outcomes, runner.compile_seconds, seconds - runner.compile_seconds)


class _Runner:
    def __init__(self, problem: Problem, solving: SolverOptions) -> None:
        self.problem, self.solving = problem, solving
        self.compile_seconds = 0.0
        self.diagnoses: dict[bytes, Estimate] = {}

    def run(
        self, settings: list[dict[str, Any]], report: Callable[[float], None]
    ) -> list[_Outcome]:
        solver = self.solving.solver
        if self.solving.learning_rate is not None:
            settings = [{"learning_rate": self.solving.learning_rate} | each for each in settings]
        if callable(solver):
            traced = grids.traced_arguments(solver, settings)
        else:
            traced = [name for name in grids.solver_arguments(solver) if name in settings[0]]
        # Members that share a program form a group, and those that are the same fit run once.
        groups: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, each in enumerate(settings):
            varied = {k: v for k, v in each.items() if k in (*traced, *grids.MODEL_KEYS, "seed")}
            fixed = tuple((k, v) for k, v in each.items() if k not in varied)
            check_number("seed", each["seed"], whole=True)
            check_number("learning_rate", varied.get("learning_rate", 0))
            if each.get("batch_size", self.solving.batch_size) is None:
                varied["seed"] = 0
            model = {k: each.get(k, getattr(self.problem.model, k)) for k in grids.MODEL_KEYS}
            has_lasso = all(model.values())
            groups[fixed, has_lasso][tuple(varied.items())].append(index)
        outcomes: dict[int, _Outcome] = {}
        for place, ((fixed, _), group) in enumerate(groups.items()):
            members = [dict(varied) for varied in group]

            def share_done(share: float, place: int = place) -> None:
                report((place + share) / len(groups))

            results = self._run_group(dict(fixed), members, traced, share_done)
            for indices, outcome in zip(group.values(), results, strict=True):
                outcomes |= dict.fromkeys(indices, outcome)
        return [outcomes[index] for index in range(len(settings))]

    def _run_group(
        self,
        fixed: dict[str, Any],
        members: list[dict[str, Any]],
        traced: list[str],
        report: Callable[[float], None],
    ) -> list[_Outcome]:
        problem = self.problem
        options = replace(
            self.solving, **{k: fixed.pop(k) for k in grids.SOLVER_KEYS if k in fixed}
        )
        if fixed:
            options = replace(options, solver=_with_arguments(options.solver, *fixed.items()))
        if "learning_rate" in traced:
            options = replace(options, learning_rate=float(members[0]["learning_rate"]))
        penalties, diagnoses = zip(*map(self._penalty, members), strict=True)
        size, has_lasso = math.prod(problem.shape), penalties[0].lasso is not None
        method = Method.of(options, problem.source.n_rows, size, np.float64, has_lasso)
        if len(members) * (method.trace_steps or 0) > _MOST_TRACE_ENTRIES:
            raise ValueError(
                f"The traces would hold over {_MOST_TRACE_ENTRIES:,} steps. Lower max_steps, "
                "shrink the grid, or pass trace=False."
            )
        source = problem.uncentred() if method.is_first_order else problem.source
        starts = [source.frame.from_data(initial_theta(problem, p, options)) for p in penalties]
        batch = run_batch(
            Objective(problem.likelihood, source.whole(), penalties[0]),
            method,
            problem.moments_in(source.frame),
            Members(
                np.stack(starts),
                jax.tree.map(lambda *parts: np.stack(parts), *penalties),
                {name: np.array([each[name] for each in members], float) for name in traced},
                np.array([each["seed"] for each in members]),
            ),
            report,
        )
        self.compile_seconds += batch.compile_seconds
        outcomes = []
        for index, diagnosis in enumerate(diagnoses):
            run = batch.run(index)
            with np.errstate(all="ignore"):
                theta = source.frame.to_data(canonical(run.point.theta, penalties[index]))
            value = run.point.value
            status = Status.of(run.code)
            if diagnosis and diagnosis.status == Status.SEPARATED and run.code != Code.DIVERGED:
                theta, value, status = diagnosis.theta, diagnosis.run.point.value, diagnosis.status
            outcomes.append(_Outcome(theta, status, run.steps, float(value), run.trace))
        return outcomes

    def _penalty(self, member: dict[str, Any]) -> tuple[Penalty, Estimate | None]:
        """A member's penalty; and if it leaves columns unpenalised, what a default fit finds."""
        problem = self.problem
        model = replace(problem.model, **{k: member[k] for k in grids.MODEL_KEYS if k in member})
        penalty = problem.penalty(model.penalty, model.l1_ratio)
        if not needs_proof(penalty):
            return penalty, None
        if (key := penalty.unpenalised.tobytes()) not in self.diagnoses:
            self.diagnoses[key] = estimate(replace(problem, model=model), SolverOptions())
        diagnosis = self.diagnoses[key]
        return penalty._replace(free=penalty.free & ~diagnosis.aliased), diagnosis


@lru_cache(maxsize=256)
def _with_arguments(factory: Callable[..., Any], *arguments: tuple[str, Any]) -> Callable[..., Any]:
    """The same object each time, so that what was compiled for it is found again."""
    return partial(factory, **dict(arguments))


def _collect(
    settings: list[dict[str, Any]], outcomes: list[_Outcome], compile_seconds: float, seconds: float
) -> Sweep:
    import pandas as pd

    thetas, statuses, steps, objectives, traces = zip(*outcomes, strict=True)
    table = pd.DataFrame(settings).assign(
        status=[status.value for status in statuses], steps=steps, objective=objectives
    )
    trace = None
    if traces[0] is not None:
        trace = Trace(*np.full((len(Trace._fields), len(traces), max(steps) + 1), np.nan))
        for index, own in enumerate(traces):
            for column, values in zip(trace, own, strict=True):
                column[index, : len(values)] = values
    return Sweep(table, *split_theta(np.stack(thetas)), trace, compile_seconds, seconds)
