"""`fit_many`: fits that differ in their starts, penalties, weights or data, and share each pass.

Theta has a first axis of fits, so the products with X are matrix products. Refits near a known
optimum run on the host and compile nothing. A solver that a user named runs under `vmap`.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxlogit.core.arrays import Array, Scalar, jnp, take
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.penalty import Penalty
from jaxlogit.core.row_derivatives import GRADIENT, Request
from jaxlogit.core.rows import Rows, block_rows
from jaxlogit.core.tracing import jit
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.sources.stack import Stack
from jaxlogit.engine.threads import check_abandoned, in_shares, workers
from jaxlogit.solvers.drivers import Iterates, Progress, Run, run_compiled, with_types_of
from jaxlogit.solvers.loop import Code, Solver, State, Stopping, Trace, iterate, start
from jaxlogit.solvers.method import Method

T = TypeVar("T")

_SEGMENT_SECONDS = 0.5  # between chances to report progress and to notice Ctrl-C
_AXIS = "fits"
_TIMINGS = 5  # at most, of a fit that is quick


class Constraint(NamedTuple):
    """Hold `normal @ theta` at `level`, as a profile does."""

    normal: Array
    level: Array
    direction: Array  # H⁻¹ normal, scaled so that its product with `normal` is 1


class Members(NamedTuple):
    """What differs between fits, stacked on a first axis. None is the same for all."""

    theta: Array  # to start from
    ridge: Array | None = None
    lasso: Array | None = None
    rows: Rows | Stack | None = None  # under `vmap`, and on the host
    # On the host:
    weights: Array | None = None
    constraint: Constraint | None = None
    # Under `vmap`:
    free: Array | None = None
    unpenalised: Array | None = None
    hyper: tuple[Array, ...] | None = None
    moments: Moments | None = None
    arguments: dict[str, Scalar] | None = None  # of an Optax factory
    seed: Array | None = None
    iterate_steps: Array | None = None  # after which theta is kept

    def objective(self, shared: Objective) -> Objective:
        """Return the objective of these fits."""
        own = {name: getattr(self, name) for name in Penalty._fields[:4]}
        penalty = shared.penalty._replace(**{k: v for k, v in own.items() if v is not None})
        model = shared.model if self.hyper is None else replace(shared.model, hyper=self.hyper)
        rows = shared.rows if self.rows is None else self.rows
        if self.weights is not None:
            assert isinstance(rows, Source)
            rows = rows.reweighted(self.weights)
        if self.constraint is None:
            return Objective(model, rows, penalty, shared.prior)
        return _Constrained(model, rows, penalty, shared.prior, constraint=self.constraint)


def fit_many(
    objective: Objective,
    members: Members,
    solver: Solver | Method,
    stopping: Stopping,
    on_progress: Callable[[float], None] = lambda share: None,
    width: int | None = None,
) -> Run:
    """Run every member to its end. A Method runs under `vmap`, and needs `Rows` and `moments`.

    Rounding there depends on how many fits share a program, unless `width` fixes their number.
    """
    if isinstance(solver, Method):
        method = replace(solver, stopping=stopping)
        return _under_vmap(objective, members, method, on_progress, width)
    own, fits = members.objective(objective), np.arange(len(members.theta))
    state, is_open = start(solver, own, members.theta), np.ones(len(fits), bool)
    ended: list[tuple[np.ndarray, Run]] = []
    while True:
        check_abandoned()
        state = iterate(solver, own, stopping, state, own.evaluate(state.trial, solver.request))
        if (is_new := is_open & (state.status != Code.RUNNING)).any():
            ended.append((fits[is_new], take(Run.of(state), is_new)))
            is_open &= ~is_new
            if not is_open.any():
                break
            if is_open.mean() <= 0.75:  # not for each one, since a device compiles each size
                fits, members, state = take((fits, members, state), is_open)
                own, is_open = members.objective(objective), is_open[is_open]
    places, runs = zip(*ended, strict=True)
    order = np.argsort(np.concatenate(places))

    def joined(*parts: Array) -> Array:
        each = (
            np.broadcast_to(x, len(at)) if np.ndim(x) == 0 else x
            for x, at in zip(parts, places, strict=True)
        )
        return np.concatenate(list(each))[order]

    return jax.tree.map(joined, *runs)


def in_chunks(work: Callable[[np.ndarray], T], count: int, size: int) -> T:
    """Return `work(indices)` for `count` fits, `size` at a time on every core, stacked in NumPy."""
    firsts, results = range(0, count, size), {}

    def share(firsts: Iterable[int]) -> None:
        for first in firsts:
            check_abandoned()
            results[first] = jax.device_get(work(np.arange(first, min(first + size, count))))

    in_shares(share, firsts)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(results.get, firsts))


def unstacked(runs: Run) -> list[Run]:
    """Return the run of each of many fits."""

    def trimmed(run: Run) -> Run:
        trace = run.trace and Trace(*(column[: run.steps + 1] for column in run.trace))
        return run._replace(code=Code(int(run.code)), steps=int(run.steps), trace=trace)

    leaves, structure = jax.tree.flatten(runs)
    return [trimmed(jax.tree.unflatten(structure, each)) for each in zip(*leaves, strict=True)]


@dataclass(frozen=True, kw_only=True)
class _Constrained(Objective):
    """Its gradients lack the part by which a preconditioned step would break the constraint."""

    constraint: Constraint

    def evaluate(self, theta: Array, request: Request = GRADIENT) -> Point:
        normal, level, direction = self.constraint
        # Theta is put back as well, since long steps on a flat objective magnify rounding.
        theta = theta - direction * (np.vecdot(normal, theta) - level)[:, None]
        point = super().evaluate(theta, request)
        multiplier = np.vecdot(direction, point.gradient)[:, None]
        return point._replace(gradient=point.gradient - multiplier * normal)


def seconds_alone(objective: Objective, member: Members, method: Method) -> float:
    """Return the least time that one fit takes, compiled on its own and recording nothing."""
    member = jax.device_put(member._replace(iterate_steps=None))
    method, times = replace(method, trace_steps=None), [np.inf]
    jax.block_until_ready(_alone(objective, method, member, 0.0))
    while len(times) <= _TIMINGS and sum(times[1:]) < _SEGMENT_SECONDS:
        began = time.perf_counter()
        jax.block_until_ready(_alone(objective, method, member, np.inf))
        times.append(time.perf_counter() - began)
    return min(times)


def _under_vmap(
    objective: Objective,
    members: Members,
    method: Method,
    on_progress: Callable[[float], None],
    width: int | None,
) -> Run:
    count, most = len(members.theta), _most_fits(objective, method, members)
    even = math.ceil(count / (workers() * math.ceil(count / most / workers())))
    size, done = min(width, most) if width else even, np.zeros(count)

    def begin(indices: np.ndarray) -> tuple[Members, Solver, Progress]:
        """The last member is repeated to fill its chunk, so that one size compiles."""
        these = take(members, np.pad(indices, (0, size - len(indices)), "edge"))
        return these, *_begin(objective, method, these)

    def finish(indices: np.ndarray) -> Run:
        (these, solver, progress), iterations = begin(indices), 1.0
        while (running := np.asarray(progress.state.status) == Code.RUNNING).any():
            check_abandoned()
            shares = np.asarray(progress.state.steps) / max(method.stopping.max_steps, 1)
            done[indices] = np.where(running, shares, 1)[: len(indices)]
            on_progress(float(done.mean()))
            began = time.perf_counter()
            progress = _advance(
                objective, method, these, solver, progress[0], progress[1:], iterations
            )
            jax.block_until_ready(progress.state.status)
            iterations *= min(_SEGMENT_SECONDS / (time.perf_counter() - began), 30)
        done[indices] = 1
        state, records = progress[0], progress[1:]
        run = Run(state.point, state.status, state.steps, state.point.theta, state.error, *records)
        return take(jax.device_get(run), slice(len(indices)))

    # Compile here, and not in each thread.
    these, solver, begun = begin(np.zeros(1, int))
    jax.block_until_ready(_advance(objective, method, these, solver, begun[0], begun[1:], 0.0))
    runs = in_chunks(finish, count, size)
    on_progress(1.0)
    return runs


def _most_fits(objective: Objective, method: Method, members: Members) -> int:
    """Return how many fits have room in one program."""
    size, layout = objective.layout.size, objective.layout
    rows = members.rows or objective.rows
    assert isinstance(rows, Rows)
    n_rows = rows.y.shape[-1]
    scratch = layout.n_scores * (size if method.solver == "newton" else 8)
    cells = min(block_rows(layout.width - 1), max(n_rows, 1024)) * scratch + 40 * size
    cells += 6 * size**2 if method.solver == "newton" else 0
    cells += 6 * (method.trace_steps or 0) + (method.batch_size or 0) * layout.width
    return int(np.clip(2 * tuning.BATCH_CELLS // cells, 1, tuning.MOST_FITS))


def _begin_one(objective: Objective, method: Method, member: Members) -> tuple[Solver, Progress]:
    own, moments, theta = member.objective(objective), member.moments, member.theta
    assert moments is not None
    arguments = method.arguments | (member.arguments or {})
    seed = method.seed if member.seed is None else member.seed
    solver = replace(method, arguments=arguments, seed=seed).build(own, lambda: moments, theta)
    state, steps = start(solver, own, theta), member.iterate_steps
    iterates = None if steps is None else Iterates(steps, jnp.tile(theta, (len(steps), 1)))
    return solver, Progress(with_types_of(state, state), method.blank_trace(theta.dtype), iterates)


@jit
def _begin(objective: Objective, method: Method, members: Members) -> tuple[Solver, Progress]:
    return jax.vmap(partial(_begin_one, objective, method))(members)


def _advance_each(
    objective: Objective,
    method: Method,
    members: Members,
    solver: Solver,
    state: State,
    records: tuple[Trace | None, Iterates | None],
    iterations: float,
) -> Progress:
    def advance(member: Members, solver: Solver, progress: Progress) -> Progress:
        own = member.objective(objective)
        return run_compiled(solver, own, method.stopping, progress, iterations, _AXIS)

    return jax.vmap(advance, axis_name=_AXIS)(members, solver, Progress(state, *records))


_advance = jit(_advance_each, donate=(5,))


@jit
def _alone(objective: Objective, method: Method, member: Members, iterations: float) -> Array:
    solver, begun = _begin_one(objective, method, member)
    own = member.objective(objective)
    return run_compiled(solver, own, method.stopping, begun, iterations).state.point.theta
