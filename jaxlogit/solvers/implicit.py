"""Derivatives of a fit, from the condition that holds at its optimum and not from its steps.

The gradient g(θ, a) is zero on the active coefficients for every value of the arguments a. So
dθ = -H⁻¹ (∂g/∂a) da there, and dθ = 0 for a coefficient that the lasso holds at zero.
"""

from functools import partial

import jax
import jax.numpy as jnp

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import EXACT, Curvature
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty, whole_objective
from jaxlogit.core.rows import Rows
from jaxlogit.products import full_precision
from jaxlogit.solvers.metric import Factored, hessian, metric_of

_MOST_FACTORED = 2000  # coefficients; past this, conjugate gradients spare the Hessian


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def at_optimum(
    likelihood: Likelihood, rows: Rows, penalty: Penalty, found: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    """Of `found`, which is (theta, value, converged), the first two, with their derivatives."""
    return found[:2]


@at_optimum.defjvp
def _at_optimum_jvp(likelihood: Likelihood, primals: tuple, tangents: tuple) -> tuple:
    rows, penalty, (_, _, converged) = primals
    theta, value = at_optimum(likelihood, *primals)  # so that higher derivatives are right too

    def value_and_gradient(rows: Rows, penalty: Penalty) -> tuple[Array, Array]:
        return jax.value_and_grad(partial(whole_objective, likelihood, rows, penalty))(theta)

    _, (value_dot, gradient_dot) = jax.jvp(value_and_gradient, primals[:2], tangents[:2])
    active = penalty.free
    if penalty.lasso is not None:
        active &= (theta != 0) | (penalty.lasso == 0)[None]
    objective = Objective(likelihood, rows, Penalty(penalty.ridge, None, active))
    with jax.default_matmul_precision(full_precision()):
        theta_dot = -_solve(objective, theta, jnp.where(active, gradient_dot, 0))
    trust = jnp.where(converged, 1, jnp.nan).astype(theta.dtype)
    return (theta, value), (trust * theta_dot, trust * value_dot)


def _solve(objective: Objective, theta: Array, vector: Array) -> Array:
    """H⁻¹v on the free coefficients; NaN if conjugate gradients do not find it."""
    penalty, (still, at) = objective.penalty, jax.lax.stop_gradient((objective, theta))
    rows: Array = objective.rows
    gradient = jax.grad(partial(whole_objective, objective.likelihood, rows, penalty))
    _, bend = jax.linearize(gradient, theta)
    # Adding one number to every class of these columns changes nothing, so no tangent does that.
    is_flat = (penalty.unpenalised & penalty.free.all(0) & (len(theta) > 1))[None]

    def inside(move: Array) -> Array:
        move = jnp.where(penalty.free, move, 0)
        return move - jnp.where(is_flat, move.mean(0, keepdims=True), 0)

    def times(move: Array) -> Array:
        return inside(bend(inside(move)))

    if theta.size <= _MOST_FACTORED:
        sums = still.evaluate(at, EXACT).curvature
        factored = Factored.of(hessian(sums, still.penalty)[None])
        return jax.lax.custom_linear_solve(
            times, vector, lambda _, v: inside(factored.solve(inside(v))), symmetric=True
        )
    part = Curvature("diagonal")
    metric = metric_of(part, still.evaluate(at, part).curvature, still.penalty)
    tol = float(jnp.finfo(theta.dtype).eps) ** 0.75

    def iterate(times: Array, v: Array) -> Array:
        v = inside(v)
        move, _ = jax.scipy.sparse.linalg.cg(times, v, tol=tol, M=lambda r: inside(metric.solve(r)))
        is_solved = jnp.linalg.norm(times(move) - v) <= tol**0.5 * jnp.linalg.norm(v)
        return jnp.where(is_solved, move, jnp.nan)

    return jax.lax.custom_linear_solve(times, vector, iterate, symmetric=True)
