"""`solver="auto"` on many rows: exact gradients, steered by the cheapest Hessian that works.

Only the gradient decides where the optimum is. So start from a fit of a sample, precondition
L-BFGS with the sample's Hessian, and buy a better Hessian only when progress says it would pay.
A sample that misleads (sorted rows, rare dummies, heavy tails) costs time, never accuracy.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.core.derivatives import Curvature, derivatives
from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.solvers.loop import Code, State, Stopping
from jaxlogit.solvers.metric import Factored, Metric, PerClass, metric_of
from jaxlogit.solvers.quasi_newton import QuasiNewton

_MOST_COEFFICIENTS = 1500  # for the full multinomial Hessian
_MOST_CELLS = 2**24  # in any Hessian
_STRIDE = 8
_LEAST_SAMPLED_CELLS = 2**21  # below this, a pass costs little more than starting one
_LEAST_SAMPLE_ROWS = 4096
_ROWS_PER_COEFFICIENT = 16  # in a sample that is to give a Hessian
_AMPLE_ROWS_PER_COEFFICIENT = 48  # and in one that is also to give a start, and a second Hessian
_SAMPLE_STEPS = 25
_SINGLE_PIVOT = 1e-5  # float32 cannot resolve a smaller one
_SINGLE_HESSIANS = 8  # after which float32 is suspected of being the trouble
_LONG = 20_000  # coefficients, past which a deep L-BFGS history costs more than a pass
_DEAR = 100  # passes
_NEAR = 0.1  # an error below which the Hessian has all but stopped changing


@dataclass(frozen=True)
class _Plan:
    """Where the next Hessian comes from."""

    curvature: Curvature
    stride: int

    def finer(self) -> "_Plan":
        if self.stride > 1:
            return replace(self, stride=self.stride // _STRIDE or 1)
        return replace(self, curvature=replace(self.curvature, single=False))


_DIAGONAL = _Plan(Curvature("diagonal"), 1)


class _Centred(NamedTuple):
    """Steps that keep a column's coefficients summing to zero over classes, as the optimum's do."""

    metric: Metric
    shared: np.ndarray  # (p,): the columns that are free in every class

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = self.metric.solve(gradient)
        return step - self.shared * step.mean(0)


def descend(
    objective: Objective, stopping: Stopping, theta: np.ndarray | None, max_hessians: float
) -> Run:
    """Minimise from theta, or from a start of our own. Past `max_hessians`, leave it RUNNING."""
    plan, penalty = _first_plan(objective), objective.penalty
    if _rows(objective).n_rows * penalty.free.size < _LEAST_SAMPLED_CELLS:
        plan = replace(plan, stride=1)
    cost = _cost_in_passes(objective, plan)
    if cost < _DEAR or penalty.unpenalised[1:].any():
        return _anchored(objective, stopping, theta, plan, max_hessians)
    # A ridge may well make a dear Hessian needless, so spend its price on going without it first.
    trial = stopping._replace(max_steps=min(stopping.max_steps, int(cost)))
    run = _descend(objective, trial, theta, _DIAGONAL)
    if run.code == Code.CONVERGED and stopping.early:
        return run
    left = stopping._replace(max_steps=stopping.max_steps - run.steps)
    return run.then(_descend(objective, left, run.point.theta, plan))


def ample_rows(n_coefficients: int) -> int:
    return max(_AMPLE_ROWS_PER_COEFFICIENT * n_coefficients, 2048)


def sample_stopping(n_coefficients: int, n_rows: int) -> Stopping:
    """A sample's fit need only be well within its own sampling error."""
    return Stopping(0.3 * math.sqrt(n_coefficients / n_rows), _SAMPLE_STEPS)


def _anchored(
    objective: Objective,
    stopping: Stopping,
    theta: np.ndarray | None,
    plan: _Plan,
    max_hessians: float,
) -> Run:
    free = objective.penalty.free
    rows = _rows(objective).for_grams()
    rows.prepare(derivatives, objective.likelihood, plan.curvature, np.zeros(free.shape))
    anchored = free.any(0) & ~free.all(0)
    if plan.curvature.part == "full" or not anchored.any():
        return _descend(objective, stopping, theta, plan, max_hessians)
    # Blocks per class fit the model with all K classes free far better; re-anchor it after.
    penalty = objective.penalty._replace(free=free | anchored)
    run = _descend(replace(objective, penalty=penalty), stopping, theta, plan, max_hessians)
    theta = run.point.theta - np.where(free, 0, run.point.theta).sum(0)
    point = run.point._replace(theta=theta, gradient=run.point.gradient * free)
    return Run(point, run.code, run.steps)


def _descend(
    objective: Objective,
    stopping: Stopping,
    theta: np.ndarray | None,
    plan: _Plan,
    max_hessians: float = math.inf,
) -> Run:
    is_full = plan.curvature.part == "full"
    shared = objective.penalty.free.all(0) & (not objective.likelihood.is_binary)
    if theta is not None:
        theta = theta - shared * theta.mean(0)
    point, plan = _opening(objective, plan) if theta is None else (objective.evaluate(theta), plan)
    if not np.isfinite(point.gradient).all():
        return Run(point, Code.DIVERGED, 0)
    depth = 10 if is_full or point.theta.size > _LONG else 30
    run, ahead, hessians = Run(point, Code.RUNNING, 0), point.theta, 0
    while run.code == Code.RUNNING and hessians < max_hessians:
        metric, plan, point = _measure(objective, ahead, plan, stopping.tol < _SINGLE_PIVOT)
        if plan.stride == 1 and hessians and point.value < run.point.value:
            run = Run(point, Code.RUNNING, run.steps + 1)  # the Hessian's pass was a step as well
        left = stopping._replace(max_steps=stopping.max_steps - run.steps)
        watch = _Watch(stopping.tol, _cost_in_passes(objective, plan), is_full)
        solver = QuasiNewton(_Centred(metric, shared), depth)
        run = run.then(run_on_host(solver, objective, left, run.point, watch))
        hessians += 1
        del solver, metric  # the next Hessian needs their room
        ahead = run.point.theta if watch.ahead is None else watch.ahead
        if is_full and (plan.stride > 1 or hessians > _SINGLE_HESSIANS):
            is_stale = bool(watch.errors) and watch.errors[0] > _NEAR
            plan = plan if is_stale and _is_ample(objective, plan) else plan.finer()
    return run


def _is_ample(objective: Objective, plan: _Plan) -> bool:
    return _rows(objective).n_rows / plan.stride >= ample_rows(objective.penalty.free.size)


def _opening(objective: Objective, plan: _Plan) -> tuple[Point, _Plan]:
    """The fit of a sample, unless that is worse than no fit at all; and the plan to go on with."""
    penalty, zeros = objective.penalty, np.zeros(objective.penalty.free.shape)
    if plan.stride > 1 and (plan.curvature.part != "full" or _is_ample(objective, plan)):
        rows = _rows(objective).sample(plan.stride)
        rare = penalty.unpenalised & penalty.free.any(0)
        rare &= np.append(False, rows.rare_columns()) if rare[1:].any() else False
        sample = replace(objective, rows=rows, penalty=penalty._replace(free=penalty.free & ~rare))
        rough = sample_stopping(zeros.size, rows.n_rows)
        with np.errstate(all="ignore"):  # the sample may have no weight at all
            start = _descend(sample, rough, None, _first_plan(sample)).point.theta
        point = objective.evaluate(start)
        plan = replace(plan, stride=1) if rare.any() else plan
        if point.value < math.log(max(len(zeros), 2)):
            return point, plan
    return objective.evaluate(zeros), plan


def _measure(
    objective: Objective, theta: np.ndarray, plan: _Plan, precise: bool
) -> tuple[Metric, _Plan, Point]:
    """The plan's metric; or where that is nearly singular, the next plan's."""
    while True:
        rows = _rows(objective) if plan.stride == 1 else _rows(objective).sample(plan.stride)
        rows = rows if plan.curvature.part == "diagonal" else rows.for_grams()
        with np.errstate(all="ignore"):
            point = replace(objective, rows=rows).evaluate(theta, plan.curvature)
            metric = metric_of(plan.curvature, point.curvature, objective.penalty, centred=True)
        is_sound = all(
            block.damping == 0 and block.least_pivot > _SINGLE_PIVOT
            for block in (metric.blocks if isinstance(metric, PerClass) else [metric])
            if isinstance(block, Factored)
        )
        if is_sound or plan.finer() == plan or _will_do(point, plan, precise):
            return metric, plan, point._replace(curvature=None)
        plan = plan.finer()
        del metric, point  # the next Hessian needs their room


def _will_do(point: Point, plan: _Plan, precise: bool) -> bool:
    """A rough fit can bear a nearly singular Hessian of all rows, but not one that overflowed."""
    return not precise and plan.stride == 1 and bool(np.isfinite(np.asarray(point.curvature)).all())


class _Watch:
    """Says when the passes still to come would cost more than a new Hessian."""

    def __init__(self, tol: float, cost: float, is_full: bool) -> None:
        self.tol, self.cost, self.is_full = max(tol, 1e-15), cost, is_full
        self.errors: list[float] = []
        self.ahead: np.ndarray | None = None  # the next trial, where it can be trusted

    def __call__(self, state: State) -> bool:
        self.errors.append(float(state.error))
        steps = len(self.errors) - 1
        self.ahead = state.trial if state.passes == steps and state.error < 1 else None
        if steps == 0 or state.passes < self.cost / 2 or state.error <= self.tol:
            return False
        if not self.is_full:  # a part of the Hessian is slow anyway: renew it only if it is stale
            return self.errors[0] > _NEAR and state.error < self.errors[0] / 10
        recent = (steps + 1) // 2
        gain = math.log(self.errors[-1 - recent] / state.error + 1e-300) / recent
        return gain * (self.cost + 5) < math.log(state.error / self.tol)


def _first_plan(objective: Objective) -> _Plan:
    n_scores, p = objective.penalty.free.shape
    if n_scores * p**2 > _MOST_CELLS:
        return _DIAGONAL
    is_full = n_scores == 1 or n_scores * p <= _MOST_COEFFICIENTS
    plan = _Plan(Curvature("full" if is_full else "per_class", single=True), 1)
    least = max(_LEAST_SAMPLE_ROWS, _ROWS_PER_COEFFICIENT * p * (n_scores if is_full else 1))
    return replace(plan, stride=max(min(_STRIDE, _rows(objective).n_rows // least), 1))


def _cost_in_passes(objective: Objective, plan: _Plan) -> float:
    """A rough model, from nanoseconds per row on a CPU. It steers only the order of work."""
    (n_scores, p), n = objective.penalty.free.shape, _rows(objective).n_rows
    if plan.curvature.part == "diagonal":
        return 5
    is_full = plan.curvature.part == "full"
    blocks = n_scores * (n_scores + 1) / 2 if is_full else n_scores
    pass_cost, gram_cost = _rows(objective).costs
    one_pass = n * (pass_cost * (1 + n_scores / 6) + 6 * n_scores) + 100 * n_scores * p + 2e5
    products = n / plan.stride * blocks * gram_cost * (1 if plan.curvature.single else 1.8)
    factors = 0.03 * ((n_scores * p) ** 3 if is_full else n_scores * p**3)
    return 1 / plan.stride + (products + factors) / one_pass


def _rows(objective: Objective) -> Any:
    return objective.rows
