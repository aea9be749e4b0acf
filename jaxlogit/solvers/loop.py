"""The one loop: a line search, a stopping rule and status codes.

A solver only proposes. Given the objective at its last point, it names a target, and the loop
evaluates that. A step that fails the Armijo condition is shortened and tried in the next
iteration, so each iteration is one pass over the data and `vmap` meets no nested loop (Nocedal and
Wright, Numerical Optimization, 2006, section 3.1). Theta may have a first axis of fits.
"""

from enum import IntEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxlogit.core.arrays import Array, Scalar, is_decided, namespace, where
from jaxlogit.core.objective import NOT_COMPUTED, Objective, Point
from jaxlogit.core.row_derivatives import Request

Memory = TypeVar("Memory")

_ARMIJO = 1e-4
_MOST_REJECTIONS = 50
_ROUNDING = 64  # units in the last place of the objective
_LEAST_RESIDUAL = 1e-6  # separable data have residuals that shrink as fast as the gradient
_GRADIENT_SLACK = 100  # times tol, for the gradient in the columns' typical units


class Code(IntEnum):
    """How `solve` ended, as an integer that compiled code can hold.

    CONVERGED, MAX_STEPS, STALLED and DIVERGED mean what they do in `Status`. RUNNING is seen only
    inside the loop.

    Examples
    --------
    >>> jl.Code(0).name
    'CONVERGED'
    """

    RUNNING = -1
    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    DIVERGED = 3


class Stopping(NamedTuple):
    """Stop at an error of `tol` if `early`, and in any case after `max_steps`."""

    tol: float
    max_steps: int
    early: bool = True


class Trace(NamedTuple):
    """The course of a fit. Entry i is after i steps, and those past the last step are NaN.

    Attributes
    ----------
    objective, gradient_norm : array
        The objective's value, and the norm of its gradient.
    passes : array
        The passes over the data so far.
    """

    objective: Array
    gradient_norm: Array
    passes: Array


class Proposal(NamedTuple):
    """A solver's next point."""

    target: Array
    decrement: Array  # the squared Newton decrement gᵀH⁻¹g, for the solver's best idea of H
    steps: Array | int = 1  # updates that reaching the target stands for
    passes: Scalar = 1.0  # and what they cost


class Solver(Protocol[Memory]):
    """A method that proposes steps. Its memory is a pytree that the loop carries for it."""

    @property
    def request(self) -> Request:
        """What each evaluation must include."""

    @property
    def patience(self) -> int | None:
        """Steps without progress that count as a stall. None takes every step unchecked."""

    @property
    def is_exact(self) -> bool:
        """Whether it takes the true Hessian at every point."""

    def init(self, objective: Objective, theta: Array) -> Memory: ...

    def propose(
        self, objective: Objective, point: Point, memory: Memory, steps_left: Array
    ) -> tuple[Proposal, Memory]: ...


class State(NamedTuple, Generic[Memory]):
    """All that the loop knows between two passes."""

    point: Point  # the last one accepted, without its Hessian
    proposal: Proposal
    memory: Memory
    per_unit: Array  # one over each coefficient's typical unit: see `_errors`
    error: Array  # what the stopping rule compares with tol
    slope: Array  # the change in the objective that the whole proposal promises
    length: Array  # the share of the proposal that is on trial
    rejections: Array
    first_value: Array
    least_error: Array
    idle: Array  # steps since the last progress
    steps: Array
    passes: Array
    status: Array

    @property
    def trial(self) -> Array:
        """The theta to evaluate next."""
        theta, target, length = self.point.theta, self.proposal.target, self.length
        if is_decided(whole := length == 1) and whole:
            return target
        return where(whole, target, theta + length[..., None] * (target - theta))


def start(solver: Solver[Memory], objective: Objective, theta: Array) -> State[Memory]:
    """Return the state whose first trial is theta."""
    xp = namespace(theta)
    zero, count = (xp.zeros(theta.shape[:-1], kind)[()] for kind in (theta.dtype, xp.int32))
    one, infinity = zero + 1, zero + np.inf
    return State(
        point=Point(theta, one, xp.zeros_like(theta), None, one, one, one),
        proposal=Proposal(theta, infinity, count, zero),
        memory=solver.init(objective, theta),
        per_unit=_per_unit(objective) + 0 * theta,
        error=infinity,
        slope=zero,
        length=one,
        rejections=count,
        first_value=infinity,
        least_error=infinity,
        idle=count,
        steps=count,
        passes=zero,
        status=count + int(Code.RUNNING),
    )


def iterate(
    solver: Solver[Memory],
    objective: Objective,
    stopping: Stopping,
    state: State[Memory],
    point: Point,
) -> State[Memory]:
    """Take in the evaluation at `state.trial`, and choose the next trial or a final status."""
    if point.value is NOT_COMPUTED:
        point = point._replace(value=_by_trapezoid(objective, state, point), loss=state.point.loss)
    if solver.patience is None:
        return _accept(solver, objective, stopping, state, point)
    accepted: Array | bool = (state.proposal.steps == 0) | _descends(objective, state, point)
    if isinstance(accepted, np.ndarray) and accepted.all():
        accepted = True
    if is_decided(accepted):
        if accepted:
            return _accept(solver, objective, stopping, state, point)
        return _backtrack(state, point)
    # Some fits may move and others not. For those, the solver is shown their last point again.
    kept = where(accepted, point._replace(hessian=None), state.point)
    moved = _accept(solver, objective, stopping, state, kept._replace(hessian=point.hessian))
    if namespace(accepted) is np:  # where a memory may grow, and so cannot be merged
        state = state._replace(memory=moved.memory)
    return where(accepted, moved, _backtrack(state, point))


def _by_trapezoid(objective: Objective, state: State[Memory], point: Point) -> Array:
    """Estimate the value from the slopes at both ends of the step (Hager and Zhang, 2005)."""
    last = state.point
    middle = (last.gradient + point.gradient) / 2
    return last.value + objective.penalty.predicted_change(last.theta, point.theta, middle)


def _descends(objective: Objective, state: State[Memory], point: Point) -> Array:
    """Whether the trial meets the Armijo condition, up to the objective's rounding error."""
    # Scores round too, and far out on separated classes their terms are large and cancel.
    terms = abs(state.point.theta) / namespace(point.value).where(
        state.per_unit > 0, state.per_unit, np.inf
    )
    size = abs(state.point.value) + state.point.residual * terms.max(-1) / _ROUNDING
    change, noise = point.value - state.point.value, _rounding(size)
    slope = objective.penalty.predicted_change(
        state.point.theta, state.proposal.target, point.gradient
    )
    # Where the change is lost in rounding, only the slope there can show an overshoot.
    overshot = (abs(change) <= noise) & (slope > -0.9 * state.slope) & (state.rejections < 3)
    is_finite = abs(slope) < np.inf
    return (change <= _ARMIJO * state.length * state.slope + noise) & ~overshot & is_finite


def _accept(
    solver: Solver[Memory],
    objective: Objective,
    stopping: Stopping,
    state: State[Memory],
    point: Point,
) -> State[Memory]:
    steps = state.steps + state.proposal.steps
    proposal, memory = solver.propose(objective, point, state.memory, stopping.max_steps - steps)
    newton_error, error = _errors(objective, state, point, proposal)
    first_value = where(state.proposal.steps == 0, point.value, state.first_value)
    progress = (error < 0.99 * state.least_error) | (
        point.value < state.point.value - _rounding(point.value)
    )
    idle = where(progress, 0 * state.idle, state.idle + 1)

    stalled = solver.patience is not None and (idle >= solver.patience) & stopping.early
    converged = error <= stopping.tol
    if solver.is_exact:  # Newton's method leaves any plateau, so its stall is rounding error
        converged |= stalled & (newton_error <= stopping.tol)
    broken = ~(abs(point.value + abs(point.gradient).sum(-1)) < np.inf)
    worse = broken
    if solver.patience is None:  # a line search lets the value rise only by rounding
        worse = broken | (point.value > first_value + _rounding(first_value))
    over = broken | stalled | (converged & stopping.early) | (steps >= stopping.max_steps)
    status = where(converged, Code.CONVERGED, where(stalled, Code.STALLED, Code.MAX_STEPS))
    return State(
        point=point._replace(hessian=None),
        proposal=proposal,
        memory=memory,
        per_unit=state.per_unit,
        error=error,
        slope=objective.penalty.predicted_change(point.theta, proposal.target, point.gradient),
        length=0 * state.length + 1,
        rejections=0 * state.rejections,
        first_value=first_value,
        least_error=where(error < state.least_error, error, state.least_error),
        idle=idle,
        steps=steps,
        passes=state.passes + state.proposal.passes,
        status=where(over, where(worse, Code.DIVERGED, status), Code.RUNNING),
    )


def _errors(
    objective: Objective, state: State[Memory], point: Point, proposal: Proposal
) -> tuple[Array, Array]:
    """Return the Newton decrement over the mean residual, and the stopping rule's error.

    The first is the distance to the optimum as the scores feel it, free of units and of an event's
    rarity. But one huge outlier can swell the Hessian until it hides all other rows' gradient. So
    the second also demands a small gradient in each column's typical unit.
    """
    newton = (abs(proposal.decrement) / mean_residual(point)) ** 0.5
    plateau = gradient_error(objective, point, state.per_unit)
    return newton, where(plateau > newton, plateau, newton)


def gradient_error(objective: Objective, point: Point, per_unit: Array | None = None) -> Array:
    """Return the part of the stopping rule's error that needs no Hessian."""
    per_unit = _per_unit(objective) if per_unit is None else per_unit
    gradient = objective.penalty.least_subgradient(point.theta, point.gradient)
    return abs(gradient * per_unit).max(-1) / (_GRADIENT_SLACK * mean_residual(point))


def mean_residual(point: Point) -> Array:
    """Return the scale of the stopping rule's error."""
    return where(point.residual > _LEAST_RESIDUAL, point.residual, _LEAST_RESIDUAL)


def _per_unit(objective: Objective) -> Array:
    penalty, unit = objective.penalty, objective.layout.by_column(objective.rows.spread())
    extra = penalty.ridge**0.5 if penalty.lasso is None else penalty.ridge**0.5 + penalty.lasso
    return 1 / namespace(unit, extra).where(unit > 0, unit + extra, np.inf)


def _backtrack(state: State[Memory], point: Point) -> State[Memory]:
    """Shorten the step to the low point of the parabola through what is known."""
    xp = namespace(point.value)
    promised = -state.length * state.slope
    shrink = xp.nan_to_num(promised / (2 * (point.value - state.point.value + promised)))
    # A flat Hessian can promise any descent, but a loss cannot fall by more than its size.
    credible = (1 + abs(state.point.value)) / abs(promised)
    return state._replace(
        length=state.length * xp.fmin(xp.clip(shrink, 0.1, 0.5), credible),
        rejections=state.rejections + 1,
        passes=state.passes + state.proposal.passes,
        status=where(state.rejections >= _MOST_REJECTIONS, Code.STALLED, Code.RUNNING),
    )


def _rounding(value: Array) -> Array:
    return _ROUNDING * 2.0 ** (-52 if value.dtype.itemsize == 8 else -23) * abs(value)
