"""A small fit as one compiled call, of full Newton steps on a copy of the rows.

Few fits need the loop's safeguards, and compiling them takes as long as a thousand small fits. So
a sprint has none: where one is needed it gives up, and the loop starts afresh.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import row_derivatives, upper_blocks
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.core.rows import sum_terms
from jaxlogit.engine.existence import step_proves_regular
from jaxlogit.engine.runs import Run
from jaxlogit.engine.sources.packed import Packed
from jaxlogit.products import product
from jaxlogit.solvers.loop import Code, Stopping, is_enough_descent, stopping_error
from jaxlogit.solvers.metric import hessian

_BRISK = 15  # while each step divides the error by this, a new Hessian would not pay
# Without and with `rough`: the usual error in a scaled Hessian's eigenvalues, and how many times
# that the least must be to show that no columns are collinear.
_ROUNDING, _MARGIN = (1e-15, 1e-6), (1e5, 300)


class _Lap(NamedTuple):
    numbers: Array  # value, residual, steps, the decrement (NaN: give up) and the one before
    theta: Array
    gradient: Array
    step: Array
    measured_at: Array  # the theta of the last Hessian
    lower: Array  # and its Cholesky factor


def sprint(
    objective: Objective, rows: Packed, stopping: Stopping, theta: Array, rough: bool = False
) -> Run | None:
    """None where it gave up. A `rough` one takes Hessians in float32, and only while they pay."""
    likelihood, penalty, size = objective.likelihood, objective.penalty, theta.size
    # One array in and one out, since each transfer costs as much as a step.
    settings = (rows.n_blocks, rows.stride, stopping.tol, stopping.max_steps)
    given = np.concatenate([settings, theta, penalty.free, penalty.ridge / rows.stride], axis=None)
    found = np.asarray(_sprint(likelihood, theta.shape[1], rough, rows.cells, given))
    value, residual, steps, decrement = found[:4]
    if not 0 <= decrement < math.inf:
        return None
    theta, gradient, step, measured_at = found[5 : 5 + 4 * size].reshape(4, *theta.shape)
    least = _least_eigenvalue(found[5 + 4 * size :].reshape(size, size)) / _ROUNDING[rough]
    if not least > 1:
        return None
    point = Point(theta, value, gradient, None, residual, rows.weight)
    if stopping_error(decrement, residual) > stopping.tol:
        return Run(point, Code.MAX_STEPS, int(steps))
    proved = (
        likelihood.is_logistic
        and least > _MARGIN[rough]
        and step_proves_regular(rows.reach(step), rows.reach(theta - measured_at) if rough else 0)
    )
    return Run(point, Code.CONVERGED, int(steps), ahead=theta - step, proved=proved)


def _least_eigenvalue(lower: np.ndarray) -> float:
    """Of L Lᵀ scaled to a unit diagonal, roughly. A pivot can be far larger, so proves less."""
    from scipy.linalg.lapack import dpocon

    with np.errstate(all="ignore"):  # float32 may have overflowed, and NaN means giving up
        return dpocon(lower.T / np.sqrt((lower * lower).sum(1)), 1.0)[0]


@partial(jax.jit, static_argnums=(0, 1, 2))
def _sprint(likelihood: Likelihood, p: int, rough: bool, cells: Array, given: Array) -> Array:
    n_scores = likelihood.n_scores
    n_blocks, stride = given[0].astype(int), given[1].astype(int)
    tol, max_steps = given[2], given[3]
    theta, free, ridge = jnp.split(given[4:].reshape(-1, p), [n_scores, 2 * n_scores])
    penalty = Penalty(ridge[0], None, free > 0)

    def lap(last: _Lap) -> _Lap:
        last_value, _, steps, last_decrement, earlier_decrement = last.numbers
        theta, is_due = last.theta - last.step, last_decrement * _BRISK**2 > earlier_decrement

        def term(index: Array) -> Array:
            block = lax.dynamic_index_in_dim(
                cells, index * stride, keepdims=False, allow_negative_indices=False
            )
            return _block_sums(likelihood, block, theta, is_due if rough else None)

        sums = sum_terms(term, n_blocks)
        bends, slopes = sums[: -n_scores - 2], sums[-n_scores - 2 : -2]
        loss, residual = sums[-2:, 0]
        value, gradient = loss + penalty.value(theta), (slopes + ridge * theta) * free
        matrix = hessian(bends.reshape(-1, p, p), penalty)
        measured_at, lower = theta, lax.linalg.cholesky(matrix, symmetrize_input=False)
        if rough:
            measured_at = lax.select(is_due, theta, last.measured_at)
            lower = lax.select(is_due, lower, last.lower)
        step = jax.scipy.linalg.cho_solve((lower, True), gradient.ravel()).reshape(theta.shape)
        descends = is_enough_descent(last_value, value, -last_decrement)
        decrement = jnp.where(descends, (step * gradient).sum(), jnp.nan)
        numbers = jnp.stack([value, residual, steps + 1, decrement, last_decrement])
        return _Lap(numbers, theta, gradient, step, measured_at, lower)

    def unfinished(last: _Lap) -> Array:
        _, residual, steps, decrement, _ = last.numbers
        return (steps < 0) | (stopping_error(decrement, residual) > tol) & (steps < max_steps)

    zeros = np.zeros(theta.shape)
    first = _Lap(np.array([1e300, 1, -1, 1e-3, 0]), theta, zeros, zeros, zeros, np.eye(theta.size))
    return jnp.concatenate(lax.while_loop(unfinished, lap, first), axis=None)


def _block_sums(likelihood: Likelihood, block: Array, theta: Array, is_due: Array | None) -> Array:
    """Rows of the Hessian's blocks, then of the gradient; then the loss and the residual.

    With `is_due`, the Hessian is in float32, and zero unless it is due.
    """
    p = theta.shape[1]
    X, y, weight, offset = block[:p], block[p], block[p + 1], block[p + 2 :]
    scores = product(theta, X) + offset if len(offset) else product(theta, X)
    losses, slopes, bends = row_derivatives(likelihood, True, scores, y, weight)
    totals = jnp.stack([losses, abs(slopes).sum(0)])

    def weighted(X: Array) -> Array:
        return (upper_blocks(bends).astype(X.dtype)[:, None] * X[None]).reshape(-1, len(y))

    if is_due is None:  # X's first row is ones, so one product gives every sum
        return product(jnp.concatenate([weighted(X), slopes, totals]), X.T)
    gram = lax.cond(
        is_due,
        lambda: product(weighted(X.astype(jnp.float32)), X.astype(jnp.float32).T),
        lambda: jnp.zeros((math.comb(len(theta) + 1, 2) * p, p), jnp.float32),
    )
    totals = jnp.broadcast_to(totals.sum(1, keepdims=True), (2, p))
    return jnp.concatenate([gram, product(X, slopes.T).T, totals])
