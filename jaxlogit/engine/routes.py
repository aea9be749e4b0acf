"""Which code runs a solver: one compiled call for few rows, a host loop for many."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.derivatives import EXACT
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.engine.descent import descend
from jaxlogit.engine.existence import overlap, proves_regular
from jaxlogit.engine.lasso import run_lasso, run_lasso_quickly
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.source import Source
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.engine.window import Window
from jaxlogit.solvers.loop import Code, Stopping, run_compiled, start
from jaxlogit.solvers.newton import Newton

_SMALL_CELLS = 2**18
_SMALL_WORK = 2e7  # rows times coefficients squared
_CAUTIOUS_HESSIANS = 8  # a regular fit needs fewer; a separated one would never stop asking
_CAUTIOUS_STEPS = 16


def run_auto(
    objective: Objective,
    source: Source,
    stopping: Stopping,
    theta: np.ndarray | None,
    cautious: bool = False,
) -> tuple[Run, bool]:
    """The fastest route, and whether it also proved the fit regular.

    A `cautious` run gives up, as RUNNING, once it looks as if no maximum exists.
    """
    if objective.penalty.lasso is not None:
        return run_lasso_quickly(objective, source, stopping, theta), False
    if _is_small(objective, source):
        if cautious and stopping.max_steps > _CAUTIOUS_STEPS:
            run, proved = _run_small(
                objective, source, stopping._replace(max_steps=_CAUTIOUS_STEPS), theta
            )
            return run._replace(code=Code.RUNNING) if run.code == Code.MAX_STEPS else run, proved
        return _run_small(objective, source, stopping, theta)
    if cautious:
        source.prepare(overlap, objective.likelihood, np.zeros(objective.penalty.free.shape))
    with single_threaded_blas():
        run = descend(objective, stopping, theta, _CAUTIOUS_HESSIANS if cautious else math.inf)
    return run, False


def run_newton(
    objective: Objective, source: Source, stopping: Stopping, theta: np.ndarray, trace: bool = False
) -> Run:
    if objective.penalty.lasso is not None:
        return run_lasso(objective, stopping, theta)
    if _is_small(objective, source) and not trace:
        return _run_small(objective, source, stopping, theta)[0]
    return run_on_host(Newton(), objective, stopping, objective.evaluate(theta, EXACT))


def _is_small(objective: Objective, source: Source) -> bool:
    n, d = source.n_rows, source.n_columns
    is_cheap = n * objective.penalty.free.size**2 <= _SMALL_WORK
    return is_cheap and n * max(d, 1) <= _SMALL_CELLS


def _run_small(
    objective: Objective, source: Source, stopping: Stopping, theta: np.ndarray | None
) -> tuple[Run, bool]:
    shape = objective.penalty.free.shape
    theta = np.zeros(shape) if theta is None else theta
    if source.streamed:  # the same steps from the host, so that the result is the same
        return run_on_host(Newton(), objective, stopping, objective.evaluate(theta, EXACT)), False
    packed = np.asarray(
        _newton_and_proof(
            objective.likelihood,
            source.single_window(_SMALL_CELLS),
            objective.penalty,
            np.array(stopping, np.float64),
            theta,
        )
    )
    value, residual, weight, code, steps, proved = packed[:6]
    theta, gradient = packed[6:].reshape(2, *shape)
    point = Point(theta, value, gradient, None, residual, weight)
    return Run(point, Code(int(code)), int(steps)), bool(proved)


@jax.jit
def _newton_and_proof(
    likelihood: Likelihood, window: Window, penalty: Penalty, limits: jax.Array, theta: jax.Array
) -> jax.Array:
    """Results come back as one array, since each transfer costs as much as a Newton step."""
    objective, solver = Objective(likelihood, window, penalty), Newton()
    stopping = Stopping(limits[0], limits[1], limits[2] > 0)
    state, _ = run_compiled(solver, objective, stopping, start(solver, objective, theta))
    point = state.point
    numbers = (point.value, point.residual, point.weight, state.status, state.steps)
    scalars = jnp.array([*numbers, proves_regular(objective, point)], theta.dtype)
    return jnp.concatenate([scalars, point.theta.ravel(), point.gradient.ravel()])
