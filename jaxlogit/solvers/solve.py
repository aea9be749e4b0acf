"""`solve` and `objective`: the pure interface, for use under jit, vmap and grad."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty, whole_objective
from jaxlogit.core.rows import Rows
from jaxlogit.errors import DataError
from jaxlogit.options import ModelOptions, SolverOptions, check_choice, check_number, takes
from jaxlogit.products import full_precision
from jaxlogit.solvers.implicit import at_optimum
from jaxlogit.solvers.loop import Code, Trace, run_compiled, start
from jaxlogit.solvers.method import Method, split_theta, starting_point
from jaxlogit.solvers.proximal import canonical


class Solution(NamedTuple):
    """A pytree. `status` is an integer `jaxlogit.Code`, and 0 means converged."""

    coef: Array  # (d,), or (K, d)
    intercept: Array  # (), or (K,)
    status: Array
    steps: Array
    objective: Array
    trace: Trace | None


def objective(
    X: ArrayLike,
    y: ArrayLike,
    *,
    likelihood: str | Callable[..., Any] = "zero_one",
    n_classes: int | None = None,
    penalty: ArrayLike = 0.0,
    l1_ratio: ArrayLike = 0.0,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> jax.tree_util.Partial:
    """What `solve` minimises, as a function `f(coef, intercept=0)` or `f((coef, intercept))`.

    >>> f = objective(X, y, penalty=0.01)
    >>> value, (coef_gradient, intercept_gradient) = jax.value_and_grad(f)((coef, 0.0))
    """
    ModelOptions(likelihood, penalty, l1_ratio)  # type: ignore[arg-type]
    if n_classes is not None:
        check_number("n_classes", n_classes, least=2, whole=True)
        if n_classes > 2 and likelihood != "multinomial":
            raise ValueError(f'n_classes={n_classes} needs likelihood="multinomial".')
    model = Likelihood.named(likelihood, n_classes)
    X, y = jnp.asarray(X), jnp.asarray(y)
    weights, offset, penalty_factor = (
        None if array is None else jnp.asarray(array) for array in (weights, offset, penalty_factor)
    )
    if X.ndim != 2 or len(X) == 0:
        raise DataError(f"X must have shape (rows, columns), with rows, not {X.shape}.")
    n, d = X.shape
    for name, array, shape in [
        ("y", y, (n,)),
        ("weights", weights, (n,)),
        ("offset", offset, (n,) if model.is_binary else (n, model.n_scores)),
        ("penalty_factor", penalty_factor, (d,)),
    ]:
        if array is not None and array.shape != shape:
            raise DataError(f"{name} has shape {array.shape}, but X {X.shape} needs {shape}.")
    has_lasso = all(isinstance(each, jax.core.Tracer) or each != 0 for each in (l1_ratio, penalty))
    ratio = l1_ratio if has_lasso else None
    problem = _Problem(model, X, y, weights, offset, penalty, ratio, penalty_factor, intercept)
    return jax.tree_util.Partial(_value, problem)


@takes(objective, SolverOptions)
def solve(X: ArrayLike, y: ArrayLike, **keywords: Any) -> Solution:
    """Minimise -(weighted mean log-likelihood) + penalty, on the arrays as given.

    It computes in the dtype of X, standardises nothing and diagnoses nothing: `fit` does those.
    The keywords of `objective` are likelihood, n_classes, penalty, l1_ratio, penalty_factor,
    intercept, weights and offset. Those of the solver are solver, learning_rate, init, tol,
    max_steps, batch_size, seed, trace and stop_early.

    `coef`, `intercept` and `objective` are differentiable in X, the weights, the offset and the
    penalty's arguments. Derivatives are those of the optimum, and NaN unless the fit converged.

    >>> solution = solve(X, y, solver="gradient", learning_rate=0.1, max_steps=100, trace=True)
    >>> solution.coef, solution.trace.objective
    """
    posing, solving = objective.__kwdefaults__ or {}, SolverOptions.__dataclass_fields__
    for name in keywords:
        check_choice("keyword", name, (*posing, *solving))
    options = SolverOptions(**{name: keywords.pop(name) for name in solving if name in keywords})
    (problem,) = objective(X, y, **keywords).args
    (n, d), n_scores, dtype = problem.X.shape, problem.likelihood.n_scores, problem.dtype
    method = Method.of(options, n, n_scores * (d + 1), dtype, problem.l1_ratio is not None)
    init = None if options.init is None else problem.theta(options.init)
    return _solve(problem, method, init)


class _Problem(NamedTuple):
    """The arguments, checked for shape. They become an Objective inside `jit`, where it is free."""

    likelihood: Likelihood
    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    penalty: Array
    l1_ratio: Array | None
    penalty_factor: Array | None
    intercept: Array

    @property
    def dtype(self) -> Any:
        is_wide_float = jnp.issubdtype(self.X.dtype, jnp.floating) and self.X.dtype.itemsize >= 4
        return self.X.dtype if is_wide_float else jnp.result_type(float)

    def theta(self, coefficients: Any) -> Array:
        n_scores, d = self.likelihood.n_scores, self.X.shape[1]
        return starting_point(coefficients, n_scores, d, jnp.zeros((n_scores, d + 1), self.dtype))

    def parts(self) -> tuple[Rows, Penalty]:
        def cast(value: Array | None, default: Array = None) -> Array:
            return default if value is None else jnp.asarray(value, self.dtype)

        X, (n, d) = cast(self.X), self.X.shape
        offset = None if self.offset is None else cast(self.offset).reshape(n, -1)
        if self.weights is not None:
            # Move any NaN from X to the score, where a weight of zero can mask it.
            finite = jnp.isfinite(X)
            spoilt = jnp.where(finite.all(1, keepdims=True), 0, jnp.nan).astype(self.dtype)
            X, offset = jnp.where(finite, X, 0), spoilt if offset is None else offset + spoilt
        weights = cast(self.weights, jnp.ones(n, self.dtype))
        factor = jnp.pad(cast(self.penalty_factor, jnp.ones(d, self.dtype)), (1, 0))
        strength, ratio = cast(self.penalty), cast(self.l1_ratio)
        penalty = Penalty.of(strength, ratio, factor, 1, self.likelihood.n_scores, self.intercept)
        return Rows(X, self.y, jnp.where(weights < 0, jnp.nan, weights), offset), penalty


@jax.jit
def _solve(problem: _Problem, method: Method, init: Array | None) -> Solution:
    given = problem.parts()
    # The optimum does not depend on these, but a run that stops short does: it must give NaN.
    settings = jax.tree.leaves((method.arguments, init))
    link = 0 * sum(jnp.sum(leaf).astype(problem.dtype) for leaf in settings)
    given = given[0], given[1]._replace(ridge=given[1].ridge + link)
    (rows, penalty), method, init = jax.lax.stop_gradient((given, method, init))
    goal = Objective(problem.likelihood, rows, penalty)
    theta = jnp.where(penalty.free, problem.theta(None) if init is None else init, 0)
    with jax.default_matmul_precision(full_precision()):
        solver = method.build(goal, lambda: Moments.of(rows, Moments.of(rows).mean[1:]))
        state, trace = start(solver, goal, theta), method.blank_trace(theta.dtype)
        state, trace = run_compiled(solver, goal, method.stopping, state, trace)
    theta = canonical(jnp.where(jnp.isnan(state.point.value), jnp.nan, state.point.theta), penalty)
    found = (theta, state.point.value, state.status == Code.CONVERGED)
    theta, value = at_optimum(problem.likelihood, *given, found)
    theta = canonical(theta, penalty)  # once more, for its tangent
    return Solution(*split_theta(theta), state.status, state.steps, value, trace)


@jax.jit
def _value(problem: _Problem, coef: Any, intercept: Array | None = None) -> Array:
    theta = problem.theta(coef if intercept is None else (coef, intercept))
    theta = theta.at[:, 0].multiply(jnp.asarray(problem.intercept, theta.dtype))
    return whole_objective(problem.likelihood, *problem.parts(), theta)
