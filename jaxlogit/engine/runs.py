"""One run of a solver from the host, and what it leaves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine import progress
from jaxlogit.solvers.loop import Code, Solver, State, Stopping, Trace, run_stepwise, trace_entry


class Run(NamedTuple):
    point: Point
    code: Code
    steps: int
    trace: Trace | None = None
    ahead: np.ndarray | None = None  # where the next step would have led
    proved: bool = False  # regular, on the way

    @property
    def leap(self) -> np.ndarray:
        """A start beyond any plateau.

        A huge outlier hides the other rows from the stopping rule, while each step adds only 1 to
        its score. A thousand such steps leave it no weight, and hardly move the others.
        """
        theta = self.point.theta
        return theta if self.ahead is None else theta + 1000 * (self.ahead - theta)

    def is_below(self, other: "Run") -> bool:
        return bool(self.point.value < other.point.value - 1e-12 * abs(other.point.value))

    def then(self, later: "Run") -> "Run":
        """This run, continued by one that started where it ended."""
        trace = None
        if self.trace is not None and later.trace is not None:
            shifted = later.trace._replace(passes=later.trace.passes + self.trace.passes[-1])
            trace = Trace(*(np.append(a, b[1:]) for a, b in zip(self.trace, shifted, strict=True)))
        return later._replace(steps=self.steps + later.steps, trace=trace)


def run_on_host(
    solver: Solver,
    objective: Objective,
    stopping: Stopping,
    first: Point,
    interrupt: Callable[[State], bool] = lambda state: False,
) -> Run:
    """Run to a final status, or leave it RUNNING at an accepted point where `interrupt` says so."""
    entries = []
    for state in run_stepwise(solver, objective, stopping, first):
        if state.rejections == 0:
            with np.errstate(all="ignore"):
                entries.append(trace_entry(objective, state))
            progress.note(f"objective {state.point.value:.8g}, error {state.error:.0e}")
            if state.status == Code.RUNNING and interrupt(state):
                break
    trace = Trace(*np.array(entries, np.float64).T)
    return Run(state.point, Code(int(state.status)), int(state.steps), trace, state.trial)
