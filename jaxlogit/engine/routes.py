"""Which code runs a solver: one compiled call for few rows, a host loop for many."""

import math
from dataclasses import replace

import numpy as np

from jaxlogit.core.derivatives import EXACT
from jaxlogit.core.objective import Objective
from jaxlogit.engine.descent import ample_rows, descend, sample_stopping
from jaxlogit.engine.existence import overlap
from jaxlogit.engine.lasso.single import run_lasso, run_lasso_quickly
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.sources.devices import DeviceSource
from jaxlogit.engine.sources.packed import Packed, most_rows
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.sprint import sprint
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.newton import Newton

# The most cells of X, and the most rows times coefficients squared.
_TINY = 2**18, 1e6  # float32 would save next to nothing
_SMALL = 2**18, 2e7  # for an exact sprint
_MEDIUM = 2**21, 1e8  # for a rough one
_CAUTIOUS_HESSIANS = 8  # a regular fit needs fewer; a separated one would never stop asking
_CAUTIOUS_STEPS = 16
_SPRINT_STEPS = 30


def run_auto(
    objective: Objective,
    source: Source,
    stopping: Stopping,
    theta: np.ndarray | None,
    cautious: bool = False,
) -> Run:
    """The fastest route. A `cautious` run stops, as RUNNING, once it looks to have no end."""
    if objective.penalty.lasso is not None:
        return run_lasso_quickly(objective, source, stopping, theta)
    shape, most = objective.penalty.free.shape, _CAUTIOUS_STEPS if cautious else math.inf
    limited, run = stopping._replace(max_steps=min(stopping.max_steps, most)), None
    if not _is_within(_TINY, objective, source) and _is_within(_MEDIUM, objective, source):
        run = _sprint(objective, source, limited, theta, rough=True)
    if run is None and _is_within(_SMALL, objective, source):
        run = run_newton(objective, source, limited, np.zeros(shape) if theta is None else theta)
    if run is not None:
        return run._replace(code=Code.RUNNING) if _was_cut_short(run, stopping) else run
    if cautious:
        source.for_grams().prepare(overlap, objective.likelihood, np.zeros(shape))
    with single_threaded_blas():
        return descend(objective, stopping, theta, _CAUTIOUS_HESSIANS if cautious else math.inf)


def run_newton(
    objective: Objective, source: Source, stopping: Stopping, theta: np.ndarray, trace: bool = False
) -> Run:
    if objective.penalty.lasso is not None:
        return run_lasso(objective, stopping, theta)
    is_small = _is_within(_SMALL, objective, source) and not trace
    if is_small and (run := _sprint(objective, source, stopping, theta)):
        return run
    objective = replace(objective, rows=source.for_grams())
    return run_on_host(Newton(), objective, stopping, objective.evaluate(theta, EXACT))


def _is_within(limits: tuple[int, float], objective: Objective, source: Source) -> bool:
    n, (cells, work) = source.n_rows, limits
    return n <= most_rows(cells, source.n_columns) and n * objective.penalty.free.size**2 <= work


def _sprint(
    objective: Objective,
    source: Source,
    stopping: Stopping,
    theta: np.ndarray | None,
    rough: bool = False,
) -> Run | None:
    if source.streamed or not stopping.early or (rough and isinstance(source, DeviceSource)):
        return None
    rows = Packed.of(source, (_MEDIUM if rough else _SMALL)[0])
    if theta is None:
        theta = np.zeros(objective.penalty.free.shape)
        if (stride := source.n_rows // ample_rows(theta.size)) > 2:
            roughly = sample_stopping(theta.size, source.n_rows // stride)
            opening = sprint(objective, rows.sample(stride), roughly, theta, rough)
            theta = theta if opening is None or opening.ahead is None else opening.ahead
    brief = stopping._replace(max_steps=min(stopping.max_steps, _SPRINT_STEPS))
    run = sprint(objective, rows, brief, theta, rough)
    return None if run is None or _was_cut_short(run, stopping) else run


def _was_cut_short(run: Run, stopping: Stopping) -> bool:
    return run.code == Code.MAX_STEPS and run.steps < stopping.max_steps
