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
