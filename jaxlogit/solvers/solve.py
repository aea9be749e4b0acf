"""`solve` and `objective`: the pure interface, for use under jit, vmap and grad."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlogit.core.arrays import Array, Scalar, as_array, jnp
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.layout import Layout
from jaxlogit.core.model import BUILT_IN, Likelihood, RowFunction, Values
from jaxlogit.core.objective import Objective, differentiable_value
from jaxlogit.core.penalty import Penalty
from jaxlogit.core.prior import TracedPrior
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Rows
from jaxlogit.core.tracing import jit
from jaxlogit.docstrings import documented
from jaxlogit.errors import DataError
from jaxlogit.options import ModelOptions, SolverOptions, check_choice, check_number, takes
from jaxlogit.products import solver_settings
from jaxlogit.solvers.drivers import Progress, run_compiled
from jaxlogit.solvers.implicit import at_optimum
from jaxlogit.solvers.loop import Code, Trace, start
from jaxlogit.solvers.method import Method, starting_point


class Solution(NamedTuple):
    """What `solve` returns: a pytree of JAX arrays.

    Attributes
    ----------
    coef : Array of shape (d,) or (K, d)
        The coefficients.
    intercept : Array of shape () or (K,)
        The intercept, which is 0 if none was fitted.
    status : Array
        An integer `Code`. 0 means converged.
    steps : Array
        How many steps were taken.
    objective : Array
        The objective's value at the solution.
    trace : Trace or None
        The record of each step, if it was asked for.
    params : dict of Array
        The likelihood's own parameters.
    """

    coef: jax.Array
    intercept: jax.Array
    status: jax.Array
    steps: jax.Array
    objective: jax.Array
    trace: Trace | None
    params: dict[str, jax.Array]


@documented
def objective(
    X: ArrayLike,
    y: ArrayLike,
    *,
    likelihood: str | Likelihood | RowFunction = "zero_one",
    n_classes: int | None = None,
    prior: Callable[[jax.Array], jax.Array] | None = None,
    penalty: ArrayLike = 0.0,
    l1_ratio: ArrayLike = 0.0,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> jax.tree_util.Partial:
    """Return the function that `solve` minimises, for an optimiser or a sampler of your own.

    It is minus the weighted mean log-likelihood, plus the elastic net [1]_
    penalty * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) / 2 * sum(coef ** 2)), less any prior's
    log density over the total weight.

    Parameters
    ----------
    y : array of shape (n,)
        The labels, as the likelihood takes them: by default 0 or 1.
    likelihood : str, function or Likelihood
        As in `fit`, but the labels do not choose it: by default it is "zero_one".
    penalty_factor : array of shape (d,)
        A multiplier of the penalty for each column.
    weights : array of shape (n,)
        The weight of each row in the mean.
    offset : array of shape (n,), or (n, K) for a score for each class
        Added to the scores.

    Returns
    -------
    function
        `f(coef, intercept=0, params=None)`, or `f((coef, intercept))`. It is a pytree, and pure
        JAX. `params` defaults to the likelihood's starting values.

    References
    ----------
    .. [1] Zou and Hastie (2005), Regularization and variable selection via the elastic net.

    Examples
    --------
    >>> f = jl.objective(X, y, penalty=0.01)
    >>> print(f"{f(np.zeros(2)):.4f}")  # log 2
    0.6931
    """
    ModelOptions(likelihood, penalty, l1_ratio, prior=prior)  # type: ignore[arg-type]
    likelihood = Likelihood.of(likelihood)
    n_classes = _class_count(likelihood, n_classes)
    X, y = as_array(jnp.asarray(X)), as_array(jnp.asarray(y))
    weights = None if weights is None else as_array(jnp.asarray(weights))
    offset = None if offset is None else as_array(jnp.asarray(offset))
    penalty_factor = None if penalty_factor is None else as_array(jnp.asarray(penalty_factor))
    if X.ndim != 2 or len(X) == 0:
        raise DataError(f"X must have shape (rows, columns), with rows, not {X.shape}.")
    n, d = X.shape
    for name, array, shape in [
        ("y", y, (n,)),
        ("weights", weights, (n,)),
        ("offset", offset, (n, n_classes) if likelihood.outcome == "classes" else (n,)),
        ("penalty_factor", penalty_factor, (d,)),
    ]:
        if array is not None and array.shape != shape:
            raise DataError(f"{name} has shape {array.shape}, but X {X.shape} needs {shape}.")

    is_wide_float = jnp.issubdtype(X.dtype, jnp.floating) and X.dtype.itemsize >= 4
    dtype = X.dtype if is_wide_float else jnp.result_type(float)
    params = likelihood.starting_params(lambda: _class_sizes(likelihood, y, weights, n_classes))
    model = RowModel.of(likelihood, n_classes, params, dtype)
    layout = Layout(model.n_scores, d + 1, model.n_params)
    has_lasso = all(isinstance(each, jax.core.Tracer) or each != 0 for each in (l1_ratio, penalty))
    arguments = _Arguments(
        model,
        layout,
        dict(params),
        None if prior is None else TracedPrior.of(prior, layout, dtype),
        X if is_wide_float else X.astype(dtype),
        y,
        weights,
        offset,
        penalty,
        l1_ratio if has_lasso else None,
        penalty_factor,
        likelihood.outcome != "ordered" and intercept,
    )
    return jax.tree_util.Partial(_value, arguments)


@takes(objective, SolverOptions)
def solve(X: ArrayLike, y: ArrayLike, **keywords: Any) -> Solution:
    """Minimise `objective` on arrays, as a pure function for `jit`, `vmap` and `grad`.

    It computes in the dtype of X, standardises nothing and diagnoses nothing: `fit` does those.

    `coef`, `intercept`, `params` and `objective` are differentiable in X, the weights, the offset,
    the penalty's arguments, `hyper`, and any value that the likelihood or the prior captures.
    Derivatives are those of the optimum [1]_, and NaN unless the fit converged.

    Returns
    -------
    Solution
        The estimates and a status code. It raises nothing if the solver fails.

    References
    ----------
    .. [1] Blondel and others (2022), Efficient and modular implicit differentiation.

    Examples
    --------
    >>> solution = jl.solve(X, y, penalty=0.01)
    >>> jl.Code(int(solution.status)).name, np.asarray(solution.coef).round(2)
    ('CONVERGED', array([ 1.64, -0.66], dtype=float32))
    """
    posing, solving = objective.__kwdefaults__ or {}, SolverOptions.__dataclass_fields__
    for name in keywords:
        check_choice("keyword", name, (*posing, *solving))
    options = SolverOptions(**{name: keywords.pop(name) for name in solving if name in keywords})
    (given,) = objective(X, y, **keywords).args
    is_built_in = Likelihood.of(keywords.get("likelihood", "zero_one")) in BUILT_IN.values()
    method = Method.of(
        options,
        len(given.X),
        given.layout.size,
        given.X.dtype,
        has_lasso=given.l1_ratio is not None,
        is_concave=is_built_in and given.prior is None,
    )
    return _solve(given, method, None if options.init is None else given.theta(options.init))


def _class_count(likelihood: Likelihood, n_classes: int | None) -> int:
    has_classes = likelihood.outcome in ("classes", "ordered")
    if n_classes is None and has_classes:
        raise ValueError(f'likelihood="{likelihood.name}" needs n_classes, of at least 2.')
    if n_classes is not None:
        check_number("n_classes", n_classes, least=2, whole=True)
        if n_classes > 2 and not has_classes:
            raise ValueError(
                f'n_classes={n_classes} needs likelihood="multinomial", or a jl.Likelihood whose '
                'outcome is "classes" or "ordered".'
            )
    return 2 if n_classes is None else int(n_classes)


def _class_sizes(likelihood: Likelihood, y: Array, weights: Array | None, count: int) -> Array:
    indices = y > 0 if likelihood.outcome == "plus_minus" else y
    return jnp.bincount(indices.astype(int), weights, length=count).astype(float)


class _Arguments(NamedTuple):
    """The arguments, checked for shape. They become an Objective inside `jit`, where it is free."""

    model: RowModel
    layout: Layout
    params: Values  # to start from
    prior: TracedPrior | None
    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    penalty: ArrayLike
    l1_ratio: ArrayLike | None
    penalty_factor: Array | None
    intercept: Array | bool

    def theta(self, init: object = None) -> Array:
        layout, dtype = self.layout, self.X.dtype
        zeros = jnp.zeros((layout.n_scores, layout.width), dtype)
        default = layout.join(zeros, self.model.flat_params(self.params, dtype))
        return starting_point(init, self.model, layout, default)

    def objective(self) -> Objective[Rows]:
        def cast(value: ArrayLike) -> Array:
            return jnp.asarray(value, X.dtype)

        X, (n, d), model = self.X, self.X.shape, self.model
        offset = None if self.offset is None else cast(self.offset).T
        if self.weights is not None:
            # Move any NaN from X to the score, where a weight of zero can mask it.
            finite = jnp.isfinite(X)
            spoilt = jnp.where(finite.all(1), 0, jnp.nan).astype(X.dtype)
            X, offset = jnp.where(finite, X, 0), spoilt if offset is None else offset + spoilt
        weights = jnp.ones(n, X.dtype) if self.weights is None else cast(self.weights)
        y = (cast(self.y) + 1) / 2 if model.signature.outcome == "plus_minus" else self.y
        params = jax.lax.stop_gradient(self.layout.params(self.theta()))
        factor = cast(np.ones(d) if self.penalty_factor is None else self.penalty_factor)
        penalty = Penalty.of(
            self.layout,
            cast(self.penalty),
            None if self.l1_ratio is None else cast(self.l1_ratio),
            jnp.pad(factor, (1, 0)),
            intercept=self.intercept,
            shift_invariant=jax.lax.stop_gradient(model).is_shift_invariant(params),
            has_prior=None if self.prior is None else np.arange(d + 1) > 0,
        )
        rows = Rows(X, y, jnp.where(weights < 0, jnp.nan, weights), offset)
        return Objective(model, rows, penalty, self.prior)


@jit
@solver_settings()
def _solve(arguments: _Arguments, method: Method, init: Array | None) -> Solution:
    given, layout, dtype = arguments.objective(), arguments.layout, arguments.X.dtype
    theta = arguments.theta() if init is None else init
    # The optimum does not depend on these, but a run that stops short does: it must give NaN.
    link = 0 * sum(
        jnp.sum(leaf).astype(dtype) for leaf in jax.tree.leaves((method.arguments, theta))
    )
    given = replace(given, penalty=given.penalty._replace(ridge=given.penalty.ridge + link))
    goal, method, theta = jax.lax.stop_gradient((given, method, theta))
    theta = jnp.where(goal.penalty.free, theta, 0)
    solver = method.build(goal, lambda: _moments(goal.rows), theta)
    begun = Progress(start(solver, goal, theta), method.blank_trace(dtype))
    state, trace, _ = run_compiled(solver, goal, method.stopping, begun)
    theta = jnp.where(jnp.isnan(state.point.value), jnp.nan, state.point.theta)
    theta, converged = goal.penalty.canonical(theta), state.status == Code.CONVERGED
    theta, value = at_optimum(given, theta, state.point.value, converged)
    theta = goal.penalty.canonical(theta)  # once more, for its tangent
    params = arguments.model.named_params(layout.params(theta))
    return Solution._make(
        (*layout.for_users(theta), state.status, state.steps, value, trace, params)
    )


def _moments(rows: Rows) -> Moments:
    """Take two passes, since the columns may lie far from the origin."""
    mean = Moments.of(rows).mean
    return Moments(mean, Moments.of(rows._replace(X=rows.X - mean[1:])).variance)


@jit
@solver_settings()
def _evaluate(arguments: _Arguments, point: object) -> Array:
    layout = arguments.layout
    is_used = layout.by_column((jnp.arange(layout.width) > 0) | arguments.intercept, True)
    return differentiable_value(
        arguments.objective(), jnp.where(is_used, arguments.theta(point), 0)
    )


def _value(
    arguments: _Arguments,
    coef: object,
    intercept: Scalar | None = None,
    params: Values | None = None,
) -> Array:
    if params is not None:
        return _evaluate(arguments, (coef, 0 if intercept is None else intercept, dict(params)))
    return _evaluate(arguments, coef if intercept is None else (coef, intercept))
