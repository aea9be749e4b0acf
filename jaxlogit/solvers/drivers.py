"""Two ways to run the loop: inside `jit`, and from Python, where only the passes are compiled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array, Scalar, T, as_array, where
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.loop import Code, Memory, Solver, State, Stopping, Trace, iterate, start


class Iterates(NamedTuple):
    """Theta after some of the steps. The first of them past a run's end holds its last theta."""

    steps: Array  # (m,), rising
    theta: Array  # (m, size)


class Run(NamedTuple):
    """Where a solver ended. For several fits, each array has them on its first axis."""

    point: Point
    code: Array | Code
    steps: Array | int
    target: Array  # where the next step would have led
    error: Scalar = np.inf  # by the stopping rule
    trace: Trace | None = None
    iterates: Iterates | None = None

    @classmethod
    def of(cls, state: State, trace: Trace | None = None) -> "Run":
        return cls(state.point, state.status, state.steps, state.trial, state.error, trace)

    def then(self, later: "Run") -> "Run":
        """Return this run, continued by one that started where it ended."""
        return later._replace(steps=self.steps + later.steps)


class Progress(NamedTuple):
    """A compiled run so far, with whatever it records."""

    state: State
    trace: Trace | None = None
    iterates: Iterates | None = None


def run_on_host(
    solver: Solver[Memory],
    objective: Objective,
    stopping: Stopping,
    first: Point,
    interrupt: Callable[[State], bool] = lambda state: False,
    trace: bool = False,
) -> Run:
    """Run one fit from a point already evaluated, or until `interrupt` leaves it RUNNING."""
    state, point, entries = start(solver, objective, first.theta), first, []
    while True:
        state = iterate(solver, objective, stopping, state, point)
        if trace and state.rejections == 0:
            entries.append(_trace_entry(objective, state))
        if state.status is not Code.RUNNING or (state.rejections == 0 and interrupt(state)):
            return Run.of(state, Trace(*np.array(entries, np.float64).T) if trace else None)
        point = objective.evaluate(state.trial, solver.request)


def run_compiled(
    solver: Solver[Memory],
    objective: Objective,
    stopping: Stopping,
    progress: Progress,
    max_iterations: Scalar = np.inf,
    batch_axis: str | None = None,
) -> Progress:
    """Run one fit inside `jit`. Under `vmap`, naming the axis spares copying the trace."""

    def unfinished(carry: tuple[Progress, Scalar]) -> Array:
        running = (carry[0].state.status == Code.RUNNING).astype(jnp.int32)
        if batch_axis is not None:
            running = jax.lax.pmax(running, batch_axis)
        return (running > 0) & (carry[1] < max_iterations)

    def body(carry: tuple[Progress, Scalar]) -> tuple[Progress, Scalar]:
        (before, trace, iterates), count = carry
        point = objective.evaluate(before.trial, solver.request)
        state = with_types_of(before, iterate(solver, objective, stopping, before, point))
        if batch_axis is not None:
            state = where(before.status == Code.RUNNING, state, before)
        if trace is not None:
            entry = _trace_entry(objective, state)
            place = jnp.where(state.rejections == 0, state.steps, len(trace.passes))
            trace = jax.tree.map(lambda old, new: old.at[place].set(new, mode="drop"), trace, entry)
        if iterates is not None:
            place = (iterates.steps < state.steps).sum()
            theta = jnp.asarray(iterates.theta).at[place].set(state.point.theta, mode="drop")
            iterates = iterates._replace(theta=as_array(theta))
        return Progress(state, trace, iterates), count + 1

    first: tuple[Progress, Scalar] = progress, 0.0
    return jax.lax.while_loop(unfinished, body, first)[0]


def with_types_of(old: T, new: T) -> T:
    """Cast a loop's new state to the types of the old, as a compiled loop demands."""
    return jax.tree.map(lambda a, b: jnp.asarray(b, jnp.result_type(a)), old, new)


def _trace_entry(objective: Objective, state: State) -> Trace:
    gradient = objective.penalty.least_subgradient(state.point.theta, state.point.gradient)
    return Trace(state.point.value, (gradient**2).sum() ** 0.5, state.passes)
