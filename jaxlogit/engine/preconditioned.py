"""L-BFGS on exact gradients, preconditioned by the cheapest Hessian that works.

Only the gradient decides where the optimum is. So the Hessian may be a sample's, in float32, and a
better one is taken only when the progress so far says that it would pay (after Byrd, Chin, Neveitt
and Nocedal, 2011). A sample that misleads costs time, never accuracy.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine import progress, tuning
from jaxlogit.engine.plan import DIAGONAL, Plan, hessian_cost, is_ample
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.lbfgs import LBFGS
from jaxlogit.solvers.loop import Code, State, Stopping
from jaxlogit.solvers.preconditioners import Cholesky, PerClass, Preconditioner, preconditioner_of

GivesUp: TypeAlias = Callable[[int, Run], bool]  # after so many Hessians

_SINGLE_PIVOT = 1e-5  # float32 cannot resolve a smaller one
_SINGLE_HESSIANS = 8  # after which float32 is suspected of being the trouble
_NEAR = 0.1  # an error below which the Hessian has all but stopped changing


def preconditioned(
    objective: Objective[Source],
    passes: Objective,
    sample: Source,
    plan: Plan,
    stopping: Stopping,
    first: Point,
    gives_up: GivesUp,
) -> Run:
    """Minimise from a point already evaluated. If it `gives_up`, leave the run RUNNING.

    `passes` is the objective for gradients, and `sample` holds the plan's share of its rows.
    """
    run, penalty, layout = (
        Run(first, Code.RUNNING, 0, first.theta),
        objective.penalty,
        objective.layout,
    )
    cost = hessian_cost(objective, plan)
    if cost >= tuning.COSTLY_HESSIAN and penalty.covers_all_slopes:
        # A ridge may well make a costly Hessian needless, so first try without it, at that cost.
        briefly = stopping._replace(max_steps=min(stopping.max_steps, int(cost)))
        run = _Descent(objective, passes, sample, replace(plan, hessian=DIAGONAL, stride=1)).run(
            briefly, run
        )
        if run.code == Code.CONVERGED and stopping.early:
            return run
    is_held = layout.by_column(layout.columns_in(penalty.free)) & ~penalty.free
    if plan.hessian.hessian == "full" or not is_held.any():
        return _Descent(objective, passes, sample, plan).run(stopping, run, gives_up)

    # Blocks for each class suit the model far better with no class held as the reference.
    free = penalty.free | is_held
    objective, passes = objective.with_free(free), passes.with_free(free)
    run = run._replace(point=passes.evaluate(run.point.theta))
    run = _Descent(objective, passes, sample, plan).run(stopping, run, gives_up)
    point = run.point._replace(
        theta=layout.relative_to(run.point.theta, is_held),
        gradient=run.point.gradient * penalty.free,
    )
    return run._replace(point=point, target=layout.relative_to(run.target, is_held))


class _Centred(NamedTuple):
    """Steps that keep each column's coefficients summing to zero over classes, as a ridge's do."""

    preconditioner: Preconditioner
    columns: np.ndarray  # (p,): those for which that holds
    layout: Layout

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return _centre(self.preconditioner.solve(gradient), self.columns, self.layout)


def _centre(theta: np.ndarray, columns: np.ndarray, layout: Layout) -> np.ndarray:
    """Return theta with these columns' coefficients summing to zero over the classes."""
    return theta - layout.by_column(columns * layout.coefficients(theta).mean(0))


class _Descent:
    """Runs of L-BFGS, each on a new Hessian."""

    def __init__(
        self, objective: Objective[Source], passes: Objective, sample: Source, plan: Plan
    ) -> None:
        self.objective, self.passes, self.sample, self.plan = objective, passes, sample, plan
        self.centred = objective.penalty.shiftable & (objective.prior is None)
        self.is_full = plan.hessian.hessian == "full"

    def run(self, stopping: Stopping, run: Run, gives_up: GivesUp = lambda *_: False) -> Run:
        layout, run = self.objective.layout, run._replace(code=Code.RUNNING)
        if not np.isfinite(run.point.gradient).all():
            return run._replace(code=Code.DIVERGED)
        if not np.allclose(
            theta := _centre(run.point.theta, self.centred, layout), run.point.theta, 0, 1e-12
        ):
            run = run._replace(point=self.passes.evaluate(theta))
        depth = 10 if self.is_full or layout.size > tuning.SHORT_HISTORY else 30
        ahead, hessians = run.point.theta, 0
        while run.code == Code.RUNNING and not gives_up(hessians, run):
            preconditioner, point = self._hessian_at(ahead, is_precise=stopping.tol < _SINGLE_PIVOT)
            if self.plan.stride == 1 and hessians and point.value < run.point.value:
                run = run._replace(point=point, steps=run.steps + 1)  # its pass was a step as well
            left = stopping._replace(max_steps=stopping.max_steps - int(run.steps))
            monitor = _Monitor(stopping.tol, hessian_cost(self.objective, self.plan), self.is_full)
            if self.centred.any():
                preconditioner = _Centred(preconditioner, self.centred, layout)
            run = run.then(
                run_on_host(LBFGS(preconditioner, depth), self.passes, left, run.point, monitor)
            )
            hessians += 1
            del preconditioner  # the next Hessian needs its room
            ahead = run.point.theta if monitor.ahead is None else monitor.ahead
            first_error = monitor.errors[0] if monitor.errors else 0
            if self.is_full and (self.plan.stride > 1 or hessians > _SINGLE_HESSIANS):
                was_stale = first_error > _NEAR and is_ample(self.objective, self.plan.stride)
                was_stale &= hessians < _SINGLE_HESSIANS  # or else the sample misleads
                self.plan = self.plan if was_stale else self.plan.finer()
            elif not self.is_full and run.code == Code.STALLED and run.error < first_error / 2:
                # No exact Hessian is in reach, but a new one is.
                run = run._replace(code=Code.RUNNING)
        return run

    def _hessian_at(self, theta: np.ndarray, is_precise: bool) -> tuple[Preconditioner, Point]:
        """Return the plan's preconditioner; or where that is nearly singular, a finer plan's."""
        while True:
            plan, objective = self.plan, self.objective
            rows = objective.rows if plan.stride == 1 else self.sample
            point = replace(objective, rows=rows).evaluate(theta, plan.hessian)
            found = preconditioner_of(
                plan.hessian, point.known_hessian, objective.penalty, self.centred
            )
            is_sound = all(
                block.damping == 0 and block.least_pivot > _SINGLE_PIVOT
                for block in (found.blocks if isinstance(found, PerClass) else [found])
                if isinstance(block, Cholesky)
            )
            # A rough fit can bear a nearly singular Hessian of all rows, but not an overflow.
            will_do = not is_precise and plan.stride == 1 and np.isfinite(point.known_hessian).all()
            if is_sound or will_do or plan.finer() == plan:
                return found, point._replace(hessian=None)
            self.plan = plan.finer()
            del found, point  # the next Hessian needs their room


class _Monitor:
    """Interrupts a run when the passes still to come would cost more than a new Hessian."""

    def __init__(self, tol: float, cost: float, is_full: bool) -> None:
        self.tol, self.cost, self.is_full = max(tol, 1e-15), cost, is_full
        self.errors: list[float] = []
        self.ahead: np.ndarray | None = None  # the next trial, where it can be trusted

    def __call__(self, state: State) -> bool:
        progress.report(state)
        self.errors.append(float(state.error))
        steps = len(self.errors) - 1
        self.ahead = state.trial if state.passes == steps and state.error < 1 else None
        if steps == 0 or state.passes < self.cost / 2 or state.error <= self.tol:
            return False
        if not self.is_full:  # a part of the Hessian is slow anyway: renew it only if it is stale
            return self.errors[0] > _NEAR and self.errors[-1] < self.errors[0] / 10
        recent = (steps + 1) // 2
        digits_per_step = math.log(self.errors[-1 - recent] / state.error + 1e-300) / recent
        return digits_per_step * (self.cost + 5) < math.log(state.error / self.tol)
