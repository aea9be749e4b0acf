"""One fit, start to finish: run the solver, prove the result regular, or else diagnose it."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.engine import progress
from jaxlogit.engine.batch import Members, run_batch
from jaxlogit.engine.diagnosis import Diagnosis, diagnose
from jaxlogit.engine.existence import is_regular, unpenalised
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.routes import run_auto, run_newton
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.source import Source
from jaxlogit.errors import DataError
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.loop import Code
from jaxlogit.solvers.method import Method, starting_point, stopping_rule

_MOST_UNPENALISED = 10_000  # coefficients: checking their rank takes a matrix of that order
_MOST_HALVINGS = 60


class Status(StrEnum):
    CONVERGED = "converged"
    SEPARATED = "separated"
    MAX_STEPS = "max_steps"
    STALLED = "stalled"
    DIVERGED = "diverged"

    @classmethod
    def of(cls, code: int) -> "Status":
        return cls[Code(int(code)).name]


@dataclass(frozen=True)
class Estimate:
    """A finished fit. `run.point.theta` is in the frame of `source`, which `objective` sums over.

    The objective's free coefficients leave out those that are aliased, and under separation one
    for each diverging direction, so its Hessian can be inverted.
    """

    problem: Problem
    objective: Objective
    source: Source
    run: Run
    aliased: np.ndarray  # (p,)
    diverging: np.ndarray  # (K, p): +1, -1 or 0, in the data's units

    @property
    def status(self) -> Status:
        return Status.SEPARATED if self.diverging.any() else Status.of(self.run.code)

    @property
    def theta(self) -> np.ndarray:
        """In the data's units."""
        with np.errstate(all="ignore"):
            return self.source.frame.to_data(self.run.point.theta)

    @property
    def loglik(self) -> float:
        """Without the binomial coefficients of grouped rows."""
        point = self.run.point
        with np.errstate(all="ignore"):
            return float((self.objective.penalty.value(point.theta) - point.value) * point.weight)


def estimate(problem: Problem, options: SolverOptions) -> Estimate:
    """Call under `host_settings`."""
    objective, source = problem.objective(), problem.source
    has_lasso = objective.penalty.lasso is not None
    method = Method.of(options, source.n_rows, objective.penalty.free.size, np.float64, has_lasso)
    at_risk = needs_proof(objective.penalty)
    is_default = options.solver == "auto" and not options.trace and options.stop_early
    is_default &= options.max_steps is None
    cautious = at_risk and is_default and source.n_columns <= _MOST_UNPENALISED
    run, proved = _run(problem, objective, source, options, method, cautious)
    proved &= run.code != Code.RUNNING
    if not np.isfinite(run.point.value + run.point.gradient.sum()):
        problem.refuse_non_finite()
    if at_risk and not proved and run.code not in (Code.RUNNING, Code.DIVERGED):
        proved = is_regular(objective, source, run.point) or _is_regular_further_on(
            objective, source, run, method
        )
    is_too_wide = at_risk and not proved and source.n_columns > _MOST_UNPENALISED
    if is_too_wide and run.code == Code.CONVERGED:
        raise DataError(
            "The terms with a penalty_factor of 0 seem collinear or separated, and among more than "
            f"{_MOST_UNPENALISED:,} terms that cannot be diagnosed. Fit them alone to see which, "
            "or give them a small penalty_factor."
        )
    if proved or not at_risk or is_too_wide or run.code == Code.DIVERGED:
        none = np.zeros(problem.shape, int)
        return Estimate(problem, objective, source, run, none[0] != 0, none)

    can_continue = is_default and objective.likelihood.is_logistic
    found = diagnose(objective, source, run.point.theta if can_continue else None)
    objective = replace(
        objective, rows=found.source, penalty=objective.penalty._replace(free=found.free)
    )
    if found.diverging.any():
        run = _limit(objective, found, run, method)
    elif can_continue:
        run = found.run._replace(steps=run.steps + found.run.steps)
    else:
        run, _ = _run(problem, objective, found.source, options, method, False)
        is_short = objective.likelihood.is_logistic and _gap(run, found.run) > method.stopping.tol
        if run.code == Code.CONVERGED and is_short:
            run = run._replace(code=Code.STALLED)
    return Estimate(problem, objective, found.source, run, found.aliased, found.diverging)


def _is_regular_further_on(objective: Objective, source: Source, run: Run, method: Method) -> bool:
    """A run that was asked to stop short is too far from the optimum to prove that it exists."""
    tight = stopping_rule(SolverOptions())
    if run.code == Code.CONVERGED and method.stopping.tol <= tight.tol:
        return False
    further, proved = run_auto(objective, source, tight, run.point.theta, cautious=True)
    is_close = run.code != Code.CONVERGED or _gap(run, further) <= method.stopping.tol
    if further.code != Code.CONVERGED or not is_close:
        return False
    return proved or is_regular(objective, source, further.point)


def _gap(run: Run, best: Run) -> float:
    return run.point.value - best.point.value - 1e-12  # less what rounding could explain


def needs_proof(penalty: Penalty) -> bool:
    """Whether any column is unpenalised. Intercepts alone are safe, as every class has rows."""
    count = unpenalised(penalty)[:, 1:].sum()
    if count > _MOST_UNPENALISED:
        raise DataError(
            f"The model has {count:,} unpenalised coefficients, and the limit is "
            f"{_MOST_UNPENALISED:,}. Give it a penalty, such as penalty=1e-4."
        )
    return bool(count)


def initial_theta(problem: Problem, penalty: Penalty, options: SolverOptions) -> np.ndarray:
    """In the data's units."""
    n_scores, p = problem.shape
    theta = starting_point(options.init, n_scores, p - 1, np.zeros(problem.shape))
    if not np.isfinite(theta).all():
        raise ValueError("init must be finite.")
    free = penalty.free
    return np.where(free, theta - np.where(free, 0, theta).sum(axis=0), 0)


def _run(
    problem: Problem,
    objective: Objective,
    source: Source,
    options: SolverOptions,
    method: Method,
    cautious: bool,
) -> tuple[Run, bool]:
    """The solver that was asked for. Its result is in the source's frame."""
    theta, stopping = None, method.stopping
    if options.init is not None or options.solver != "auto" or options.trace:
        theta = source.frame.from_data(initial_theta(problem, objective.penalty, options))
    if options.solver == "auto" and not options.trace:
        return run_auto(objective, source, stopping, theta, cautious)
    assert theta is not None
    if method.solver == "newton":
        return run_newton(objective, source, stopping, theta, options.trace), False
    # Gradient steps depend on the coordinates, so they get the data's own.
    own = problem.uncentred() if method.is_first_order else problem.source
    objective = replace(objective, rows=own)
    theta, moments = own.frame.from_data(source.frame.to_data(theta)), problem.moments_in(own.frame)
    if method.is_first_order and not source.streamed:
        run = run_batch(
            replace(objective, rows=own.whole()),
            method,
            moments,
            Members(theta[None]),
            lambda share: progress.note(f"{share:.0%} of max_steps"),
        ).run(0)
    elif method.batch_size is not None:
        raise ValueError("batch_size needs dense rows in the memory of one process.")
    else:
        solver = method.build(objective, lambda: moments)
        run = run_on_host(solver, objective, stopping, objective.evaluate(theta))
    return run._replace(point=source.frame.adopt(run.point, own.frame)), False


def _limit(objective: Objective, found: Diagnosis, asked: Run, method: Method) -> Run:
    """The limiting fit of separated data, with the steps and trace of the solver asked for."""
    point = found.run.point
    if not objective.likelihood.is_logistic:
        # A researcher's row function may overflow that far out, so come back in until it holds.
        for halvings in range(_MOST_HALVINGS):
            theta = found.run.point.theta / 2**halvings
            point = run_newton(objective, found.source, method.stopping, theta).point
            if np.isfinite(point.value + point.gradient.sum()):
                break
    return asked._replace(point=point, code=found.run.code)
