"""A fit's log-likelihood with any prior, as a JAX function that a sampler can take."""

from collections.abc import Hashable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxlogit.core.arrays import Array, as_array
from jaxlogit.core.row_model import GroupModel, RowModel
from jaxlogit.data.checks import dense, is_sparse
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.groups import GroupBlock
from jaxlogit.engine.sources.source import Matrix
from jaxlogit.inference.estimates import Estimates, unknown_key


def log_density(
    estimate: Estimate, estimates: Estimates, constant: float, b: Mapping[Hashable, ArrayLike]
) -> jax.Array:
    """Return it at a dict of entries, in their dtype. Aliased ones are held at zero."""
    if not isinstance(b, Mapping):
        raise ValueError("log_density takes a dict with the keys of fit.estimates.")
    for key in b.keys() - estimates.keys:
        raise unknown_key(key, estimates.keys)
    is_used = ~np.isnan(estimates.values)
    keys = [key for key, used in zip(estimates.keys, is_used, strict=True) if used]
    if absent := [key for key in keys if key not in b]:
        raise ValueError(f"log_density needs every estimate, and {absent[0]!r} is missing.")
    function = partial(_of_entries, estimate, estimates.places[is_used], constant)

    # The row was traced in float64, so it is also differentiated there, whatever JAX's setting.
    @jax.custom_jvp
    def density(entries: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            return function(entries.astype(float)).astype(entries.dtype)

    @density.defjvp
    def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        (entries,), (tangent,) = primals, tangents
        with jax.enable_x64(True):
            both = jax.value_and_grad(function)(entries.astype(float))
            value, gradient = (each.astype(entries.dtype) for each in both)
        return value, (gradient * tangent).sum()

    return density(jnp.array([b[key] for key in keys], float))


def _of_entries(
    estimate: Estimate, places: np.ndarray, constant: float, entries: jax.Array
) -> jax.Array:
    problem, layout, model = estimate.problem, estimate.layout, estimate.objective.model
    theta = as_array(jnp.zeros(layout.size).at[places].set(entries))
    coefficients, params = jnp.asarray(layout.coefficients(theta)), layout.params(theta)
    X = problem.source.X
    y, weight, offset = problem.source.values(0, X.shape[0]).filled()
    if not (used := weight > 0).all():  # the other rows may hold anything
        X, y, weight = X[used], y[used], weight[used]  # type: ignore[index]
        offset = None if offset is None else offset[used]
    scores = _product(X, coefficients[:, 1:].T) + coefficients[:, 0]
    scores = scores if offset is None else scores + offset[:, None]
    if isinstance(model, GroupModel):
        assert problem.dataset.grouping is not None
        groups = GroupBlock(y, weight, None, np.zeros(0), problem.dataset.grouping.starts)
        total = sum(
            weight[rows[0]] @ _each(model.of_size(len(rows)), scores[rows.T, 0], params, labels.T)
            for rows, labels in groups.padded(model)
        )
    else:
        total = weight @ _each(model, scores, params, y)
    total += constant - weight.sum() * estimate.objective.penalty.value(theta)
    if problem.prior is not None:
        total += problem.prior.log_density(theta)
    if problem.options.firth:
        # Centring leaves the determinant as it is, and keeps its digits.
        design = np.insert(problem.source.frame.apply(dense(X)), 0, 1, axis=1)[:, places]
        variance = weight * jax.nn.sigmoid(scores[:, 0]) * jax.nn.sigmoid(-scores[:, 0])
        total += jnp.linalg.slogdet(design.T @ (variance[:, None] * design))[1] / 2
    return jnp.asarray(total)


def _each(model: RowModel, scores: jax.Array, params: Array, labels: np.ndarray) -> jax.Array:
    """Return the log-likelihood of each row or group."""
    inputs = jnp.hstack([scores, jnp.broadcast_to(params, (len(scores), len(params)))])
    return jnp.asarray(jax.vmap(model)(as_array(inputs), labels.astype(float)))


def _product(X: Matrix, slopes: jax.Array) -> jax.Array:
    if not is_sparse(X):
        return jnp.asarray(X, float) @ slopes
    cells = X.tocoo()  # type: ignore[attr-defined]
    return jax.ops.segment_sum(cells.data[:, None] * slopes[cells.col], cells.row, X.shape[0])
