"""The one loop: a step-length safeguard, a stopping rule, status codes and traces.

A solver only proposes. Given the objective at its last point, it names the next, and the loop
evaluates that. A rejected trial is just another turn, so each turn is one pass over the data.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array, namespace, select
from jaxlogit.core.derivatives import Curvature
from jaxlogit.core.objective import Objective, Penalty, Point

_SUFFICIENT_DESCENT = 1e-4
_MAX_REJECTIONS = 50
_ROUNDING_ULPS = 64
_LEAST_RESIDUAL = 1e-6  # separable data have residuals that shrink as fast as the gradient


class Code(IntEnum):
    """The integer status of a solution."""

    RUNNING = -1
    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    DIVERGED = 3


class Stopping(NamedTuple):
    tol: Array
    max_steps: Array
    early: Array = True


class Trace(NamedTuple):
    """Entry i describes the point after i steps. Entries past the last step are NaN."""

    objective: Array
    gradient_norm: Array
    passes: Array


class Proposal(NamedTuple):
    target: Array
    decrement: Array  # gᵀH⁻¹g, for the solver's best idea of the Hessian
    memory: Any
    steps: Array = 1  # updates that reaching the target stands for
    passes: Array = 1.0  # and what they cost


class Solver(Protocol):
    @property
    def curvature(self) -> Curvature | None:
        """What each evaluation must include beyond the gradient."""

    @property
    def patience(self) -> int | None:
        """Steps without progress that count as a stall. None takes every step unchecked."""

    def init(self, objective: Objective, theta: Array) -> Any: ...

    def propose(self, objective: Objective, point: Point, memory: Any, room: Array) -> Proposal:
        """The next point, at most `room` steps on."""


class State(NamedTuple):
    point: Point  # the last one accepted, without its curvature
    error: Array  # what the stopping rule compares with tol
    proposal: Proposal
    slope: Array  # the descent that the whole proposal promises
    length: Array  # the share of it that is on trial
    rejections: Array
    first_value: Array
    least_error: Array
    idle: Array
    steps: Array
    passes: Array
    status: Array

    @property
    def trial(self) -> Array:
        theta, target = self.point.theta, self.proposal.target
        shortened = theta + self.length * (target - theta)
        return namespace(shortened).where(self.length == 1, target, shortened)


def start(solver: Solver, objective: Objective, theta: Array) -> State:
    xp = namespace(theta)
    zero, one, infinity = (xp.asarray(number, theta.dtype) for number in (0, 1, np.inf))
    count = xp.asarray(0, xp.int32)
    stay = Proposal(theta, infinity, solver.init(objective, theta), count, zero)
    return State(
        point=Point(theta, infinity, xp.zeros_like(theta), None, one, one),
        error=infinity,
        proposal=stay,
        slope=zero,
        length=one,
        rejections=count,
        first_value=infinity,
        least_error=infinity,
        idle=count,
        steps=count,
        passes=zero,
        status=xp.asarray(int(Code.RUNNING), xp.int32),
    )


def turn(
    solver: Solver, objective: Objective, stopping: Stopping, state: State, point: Point
) -> State:
    """Take in the evaluation at `state.trial`, and choose the next trial or a final status."""
    state = state._replace(passes=state.passes + state.proposal.passes)
    if solver.patience is None:
        return _accept(solver, objective, stopping, state, point)
    return select(
        (state.proposal.steps == 0) | _descends(objective, state, point),
        lambda: _accept(solver, objective, stopping, state, point),
        lambda: _shorten(state, point),
    )


def _descends(objective: Objective, state: State, point: Point) -> Array:
    change, noise = point.value - state.point.value, _rounding(state.point.value)
    enough = is_enough_descent(state.point.value, point.value, state.length * state.slope)
    # Where the change is lost in rounding, only the slope can show an overshoot.
    overshot = _slope(objective, state, point.gradient) > -0.9 * state.slope
    doubted = (abs(change) <= noise) & overshot & (state.rejections < 3)
    return enough & ~doubted & namespace(change).isfinite(point.gradient).all()


def is_enough_descent(before: Array, after: Array, promised: Array) -> Array:
    return after - before <= _SUFFICIENT_DESCENT * promised + _rounding(before)


def _accept(
    solver: Solver, objective: Objective, stopping: Stopping, state: State, point: Point
) -> State:
    xp, dtype = namespace(point.value), point.theta.dtype
    is_first = state.proposal.steps == 0
    steps = state.steps + state.proposal.steps
    proposal = solver.propose(objective, point, state.proposal.memory, stopping.max_steps - steps)
    proposal = proposal._replace(
        steps=xp.asarray(proposal.steps, xp.int32), passes=xp.asarray(proposal.passes, dtype)
    )
    error = stopping_error(proposal.decrement, point.residual)
    progress = (error < 0.99 * state.least_error) | (
        point.value < state.point.value - _rounding(point.value)
    )
    state = state._replace(
        point=point._replace(curvature=None),
        error=error,
        proposal=proposal,
        length=xp.ones_like(state.length),
        rejections=xp.zeros_like(state.rejections),
        first_value=xp.where(is_first, point.value, state.first_value),
        least_error=xp.minimum(error, state.least_error),
        idle=xp.where(progress, 0, state.idle + 1),
        steps=steps,
    )
    stalled = solver.patience is not None and stopping.early & (state.idle >= solver.patience)
    broken = ~xp.isfinite(point.value + abs(point.gradient).sum())
    converged = error <= stopping.tol
    over = broken | stalled | (converged & stopping.early) | (steps >= stopping.max_steps)
    status = xp.where(converged, Code.CONVERGED, xp.where(stalled, Code.STALLED, Code.MAX_STEPS))
    worse = broken | (point.value > state.first_value + _rounding(state.first_value))
    status = xp.where(over, xp.where(worse, Code.DIVERGED, status), Code.RUNNING)
    slope = _slope(objective, state, point.gradient)
    return state._replace(slope=slope, status=status.astype(xp.int32))


def stopping_error(decrement: Array, residual: Array) -> Array:
    """The distance to the optimum as scores feel it: free of units, and of an event's rarity."""
    xp = namespace(decrement, residual)
    return xp.sqrt(abs(decrement) / xp.maximum(residual, _LEAST_RESIDUAL))


def _shorten(state: State, point: Point) -> State:
    """Move to the low point of the parabola through what is known."""
    xp = namespace(point.value)
    promised = -state.length * state.slope
    shrink = xp.nan_to_num(promised / (2 * (point.value - state.point.value + promised)))
    # A flat Hessian can promise any descent, but a loss cannot fall by more than its size.
    credible = (1 + abs(state.point.value)) / abs(promised)
    stalled = state.rejections >= _MAX_REJECTIONS
    return state._replace(
        length=state.length * xp.minimum(xp.clip(shrink, 0.1, 0.5), credible),
        rejections=state.rejections + 1,
        status=xp.where(stalled, Code.STALLED, Code.RUNNING).astype(xp.int32),
    )


def _slope(objective: Objective, state: State, gradient: Array) -> Array:
    return promised_change(objective.penalty, state.point.theta, state.proposal.target, gradient)


def promised_change(penalty: Penalty, theta: Array, target: Array, gradient: Array) -> Array:
    """To first order. Term by term, since two whole lasso terms would cancel to rounding."""
    change = gradient * (target - theta)
    if penalty.lasso is not None:
        change = change + penalty.lasso[None] * (abs(target) - abs(theta))
    return change.sum()


def _rounding(value: Array) -> Array:
    return _ROUNDING_ULPS * float(np.finfo(value.dtype).eps) * abs(value)


def trace_entry(objective: Objective, state: State) -> Trace:
    gradient = objective.penalty.least_subgradient(state.point.theta, state.point.gradient)
    return Trace(state.point.value, (gradient**2).sum() ** 0.5, state.passes)


def blank_trace(max_steps: int, dtype: Any) -> Trace:
    return Trace(*(jnp.full(max_steps + 1, jnp.nan, dtype) for _ in Trace._fields))


def run_compiled(
    solver: Solver,
    objective: Objective,
    stopping: Stopping,
    state: State,
    trace: Trace | None = None,
    max_turns: Array = np.inf,
    batch_axis: str | None = None,
) -> tuple[State, Trace | None]:
    """Drive a solver inside `jit`. Under `vmap`, naming the axis spares copying the trace."""

    def unfinished(carry: tuple[State, Trace | None, Array]) -> Array:
        running = (carry[0].status == Code.RUNNING).astype(jnp.int32)
        if batch_axis is not None:
            running = jax.lax.pmax(running, batch_axis)
        return (running > 0) & (carry[2] < max_turns)

    def body(carry: tuple[State, Trace | None, Array]) -> tuple[State, Trace | None, Array]:
        before, trace, turns = carry
        point = objective.evaluate(before.trial, solver.curvature)
        state = turn(solver, objective, stopping, before, point)
        if batch_axis is not None:
            state = select(before.status == Code.RUNNING, lambda: state, lambda: before)
        if trace is not None:
            entry = trace_entry(objective, state)
            place = jnp.where(state.rejections == 0, state.steps, len(trace.passes))
            trace = jax.tree.map(lambda old, new: old.at[place].set(new, mode="drop"), trace, entry)
        return state, trace, turns + 1

    return jax.lax.while_loop(unfinished, body, (state, trace, 0.0))[:2]


def run_stepwise(
    solver: Solver, objective: Objective, stopping: Stopping, first: Point
) -> Iterator[State]:
    """Drive a solver from Python, from a point already evaluated, and yield each turn's state."""
    state, point = start(solver, objective, first.theta), first
    while True:
        with np.errstate(all="ignore"):  # a trial that overflows is simply rejected
            state = turn(solver, objective, stopping, state, point)
        yield state
        if state.status != Code.RUNNING:
            return
        with np.errstate(all="ignore"):
            point = objective.evaluate(state.trial, solver.curvature)
