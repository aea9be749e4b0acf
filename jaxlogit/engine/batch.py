"""Many runs on the same rows, under `vmap`: their passes become one matrix product."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.core.rows import block_rows
from jaxlogit.engine.runs import Run
from jaxlogit.engine.threads import WORKERS, check_abandoned, in_shares
from jaxlogit.solvers.loop import Code, Solver, State, Trace, run_compiled, start
from jaxlogit.solvers.method import Method

_CHUNK_BYTES = 2**27
_MOST_MEMBERS = 128  # more would push a block's scores out of the cache
_SEGMENT_SECONDS = 0.5  # between chances to report progress and to notice Ctrl-C
_AXIS = "members"


class Members(NamedTuple):
    """What differs between runs, stacked on a first axis. None is the same for all."""

    theta: Array
    penalty: Penalty | None = None
    arguments: dict[str, Array] | None = None  # of an Optax factory
    seed: Array | None = None


class Batch(NamedTuple):
    """Results, stacked like the members."""

    point: Point
    code: np.ndarray
    steps: np.ndarray
    trace: Trace | None

    def run(self, index: int) -> Run:
        point, code, steps, trace = jax.tree.map(lambda stacked: stacked[index], tuple(self))
        trace = jax.tree.map(lambda column: column[: steps + 1], trace)
        return Run(point, Code(int(code)), int(steps), trace)


def run_batch(
    objective: Objective,
    method: Method,
    moments: Moments | None,
    members: Members,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Batch:
    """Run every member to its end, in chunks of one size, so that they compile once.

    The objective's rows must be `Rows`. Newton's method needs no moments.
    """
    count = len(members.theta)
    size, done = _chunk_size(objective, method, members), np.zeros(count)

    def begin(indices: np.ndarray) -> tuple[Members, Solver, State, Trace | None]:
        these = jax.tree.map(lambda stacked: stacked[indices], members)
        return these, *_begin(objective, method, moments, these)

    def finish(indices: np.ndarray) -> tuple[Point, Array, Array, Trace | None]:
        (these, solver, state, trace), turns = begin(indices), 1.0
        while (running := np.asarray(state.status) == Code.RUNNING).any():
            check_abandoned()
            shares = np.asarray(state.steps) / max(method.stopping.max_steps, 1)
            done[indices] = np.where(running, shares, 1)
            on_progress(float(done.mean()))
            began = time.perf_counter()
            state, trace = _advance(objective, method, these, solver, state, trace, turns)
            state.status.block_until_ready()
            turns *= min(_SEGMENT_SECONDS / (time.perf_counter() - began), 30)
        done[indices] = 1
        return state.point, state.status, state.steps, trace

    # Compile here, and not in each thread.
    jax.block_until_ready(_advance(objective, method, *begin(np.zeros(size, int)), 0.0))
    point, code, steps, trace = in_chunks(finish, count, size)
    on_progress(1.0)
    return Batch(point, code, steps, trace)


def in_chunks(work: Callable[[np.ndarray], Any], count: int, size: int) -> Any:
    """`work(indices)` for all `count` members, on every core, stacked in NumPy.

    The last member is repeated to fill its chunk, so that one size compiles.
    """
    firsts, results = range(0, count, size), {}

    def share(firsts: Iterable[int]) -> None:
        for first in firsts:
            check_abandoned()
            indices = np.minimum(np.arange(first, first + size), count - 1)
            results[first] = jax.device_get(work(indices))

    in_shares(share, firsts)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *map(results.get, firsts))


def _chunk_size(objective: Objective, method: Method, members: Members) -> int:
    count, n_scores, p = members.theta.shape
    n_rows = len(jax.tree.leaves(objective.rows)[0])
    scratch = n_scores * (n_scores * p if method.solver == "newton" else 8)
    cells = min(block_rows(p - 1), max(n_rows, 1024)) * scratch + 40 * n_scores * p
    cells += 6 * (n_scores * p) ** 2 if method.solver == "newton" else 0
    cells += 6 * (method.trace_steps or 0) + (method.batch_size or 0) * p
    most = int(np.clip(_CHUNK_BYTES // (8 * cells), 1, _MOST_MEMBERS))
    return math.ceil(count / (WORKERS * math.ceil(count / most / WORKERS)))


def _own(objective: Objective, member: Members) -> Objective:
    return replace(objective, penalty=member.penalty or objective.penalty)


@jax.jit
def _begin(
    objective: Objective, method: Method, moments: Moments, members: Members
) -> tuple[Solver, State, Trace | None]:
    def begin(member: Members) -> tuple[Solver, State, Trace | None]:
        own = _own(objective, member)
        arguments = method.arguments | (member.arguments or {})
        seed = method.seed if member.seed is None else member.seed
        solver = replace(method, arguments=arguments, seed=seed).build(own, lambda: moments)
        return solver, start(solver, own, member.theta), method.blank_trace(member.theta.dtype)

    return jax.vmap(begin)(members)


@partial(jax.jit, donate_argnames="trace")
def _advance(
    objective: Objective,
    method: Method,
    members: Members,
    solver: Solver,
    state: State,
    trace: Trace | None,
    turns: Array,
) -> tuple[State, Trace | None]:
    def advance(member: Members, solver: Solver, state: State, trace: Trace | None) -> Any:
        own = _own(objective, member)
        return run_compiled(solver, own, method.stopping, state, trace, turns, _AXIS)

    return jax.vmap(advance, axis_name=_AXIS)(members, solver, state, trace)
