"""One fit, start to finish: run the solver, prove the result regular, or else diagnose it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.engine import progress
from jaxlogit.engine.batch import Members, run_batch
from jaxlogit.engine.diagnosis.diagnose import Diagnosis, diagnose
from jaxlogit.engine.existence import is_regular, unpenalised
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.routes import run_auto, run_newton
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.sources.source import Source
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
    at_risk, can_diagnose = needs_proof(objective.penalty), source.n_columns <= _MOST_UNPENALISED
    cautious = at_risk and can_diagnose and _is_default(options)
    run = _run(problem, objective, options, method, cautious)
    if not (run.proved or np.isfinite(run.point.value + run.point.gradient.sum())):
        problem.refuse_non_finite()
    if at_risk and run.code != Code.DIVERGED and not _is_proved(objective, source, run, method):
        if can_diagnose:
            return _diagnosed(problem, objective, options, method, run)
        if run.code == Code.CONVERGED:
            raise DataError(
                "The terms with a penalty_factor of 0 seem collinear or separated, and among more "
                f"than {_MOST_UNPENALISED:,} terms that cannot be diagnosed. Fit them alone to see "
                "which, or give them a small penalty_factor."
            )
    none = np.zeros(problem.shape, int)
    if _is_default(options) and options.tol is None:
        run = _finished(objective, source, run, method)
    return Estimate(problem, objective, source, run, none[0] != 0, none)


def _is_default(options: SolverOptions) -> bool:
    """Whether the user wants the optimum, and has no interest in the steps that lead there."""
    is_auto = options.solver == "auto" and options.max_steps is None
    return is_auto and options.stop_early and not options.trace


def _finished(objective: Objective, source: Source, run: Run, method: Method) -> Run:
    """The step after the last is known. It adds digits if slight, or else hints at a plateau."""
    if run.code != Code.CONVERGED or run.ahead is None:
        return run
    if (abs(run.ahead - run.point.theta) <= 1e-3 * abs(run.ahead)).all():
        return run._replace(point=run.point._replace(theta=run.ahead))
    if run.proved or _turns_upwards(objective, run):
        return run
    probe = run_auto(objective, source, method.stopping._replace(max_steps=50), run.leap)
    return run.then(probe) if probe.is_below(run) else run


def _turns_upwards(objective: Objective, run: Run) -> bool:
    """Whether the slope at the leap has reversed and grown, as it does near a true optimum."""
    move = run.leap - run.point.theta
    with np.errstate(all="ignore"):
        here, there = (
            np.vdot(objective.penalty.least_subgradient(at.theta, at.gradient), move)
            for at in (run.point, objective.evaluate(run.leap))
        )
    return not there < 10 * abs(here)


def _is_proved(objective: Objective, source: Source, run: Run, method: Method) -> bool:
    if run.code == Code.RUNNING:
        return False
    if run.proved or is_regular(objective, source, run.point):
        return True
    # A run that was asked to stop short is too far from the optimum to prove that it exists.
    tight = stopping_rule(SolverOptions())
    if run.code == Code.CONVERGED and method.stopping.tol <= tight.tol:
        return False
    further = run_auto(objective, source, tight, run.point.theta, cautious=True)
    is_close = run.code != Code.CONVERGED or _gap(run, further) <= method.stopping.tol
    if further.code != Code.CONVERGED or not is_close:
        return False
    return further.proved or is_regular(objective, source, further.point)


def _diagnosed(
    problem: Problem, objective: Objective, options: SolverOptions, method: Method, run: Run
) -> Estimate:
    is_logistic = objective.likelihood.is_logistic
    can_continue = _is_default(options) and is_logistic
    found = diagnose(objective, problem.source, run.point.theta if can_continue else None)
    penalty = objective.penalty._replace(free=found.free)
    objective = replace(objective, rows=found.source, penalty=penalty)
    if found.diverging.any():
        run = _limit(objective, found, run, method)
    elif can_continue:
        run = found.run._replace(steps=run.steps + found.run.steps)
    else:
        if found.source is not problem.source or run.code == Code.RUNNING:
            run = _run(problem, objective, options, method, cautious=False)
        is_short = is_logistic and _gap(run, found.run) > method.stopping.tol
        run = run._replace(code=Code.STALLED) if run.code == Code.CONVERGED and is_short else run
    return Estimate(problem, objective, found.source, run, found.aliased, found.diverging)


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
    problem: Problem, objective: Objective, options: SolverOptions, method: Method, cautious: bool
) -> Run:
    """The solver that was asked for. Its result is in the frame of the objective's rows."""
    source: Any = objective.rows
    theta, stopping = None, method.stopping
    if options.init is not None or options.solver != "auto" or options.trace:
        theta = source.frame.from_data(initial_theta(problem, objective.penalty, options))
    if options.solver == "auto" and not options.trace:
        return run_auto(objective, source, stopping, theta, cautious)
    assert theta is not None
    if method.solver == "newton":
        return run_newton(objective, source, stopping, theta, options.trace)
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
    return run._replace(point=source.frame.adopt(run.point, own.frame), ahead=None)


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
