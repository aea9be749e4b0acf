"""Probabilities of new rows, in bounded memory and without compiling for each row count."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.tracing import jit
from jaxlogit.data.shards import device_blocks, is_on_devices
from jaxlogit.engine import tuning
from jaxlogit.engine.family import Family
from jaxlogit.engine.sources.compiled_row import aligned
from jaxlogit.engine.threads import in_shares
from jaxlogit.errors import warn
from jaxlogit.likelihoods import sigmoid
from jaxlogit.products import product

if TYPE_CHECKING:
    from scipy import sparse

_FEW_ROWS, _MANY_ROWS = 2**10, 2**15  # in a call


def scores_of(
    X: "np.ndarray | jax.Array | sparse.csr_array",
    coefficients: np.ndarray,
    offset: np.ndarray | None,
) -> np.ndarray:
    """Return the scores of coefficients (K, p), as (n, K) in float64."""
    coef = coefficients[:, 1:].T
    scores: np.ndarray
    if isinstance(X, jax.Array) and is_on_devices(X) and len(X):
        blocks = device_blocks(X, 0, len(X))
        scores = np.concatenate([np.asarray(product(rows, coef)) for rows in blocks])
    elif not isinstance(X, np.ndarray):
        scores = np.array(X @ coef)
    else:
        scores = np.empty((len(X), len(coefficients)))
        step = 4 * tuning.BLOCK_CELLS // coefficients.shape[1] + 1

        def fill(starts: Iterable[int]) -> None:
            for rows in (slice(start, start + step) for start in starts):
                np.dot(X[rows], coef, out=scores[rows])

        in_shares(fill, range(0, len(X), step))
    scores += coefficients[:, 0] if offset is None else coefficients[:, 0] + offset[:, None]
    return scores


def probabilities(family: Family, scores: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return each label's probability, as (n, classes); of two, the positive one is last."""
    properties = family.properties
    require_probabilities(family)
    if family.is_softmax:  # one exponential for each class, where the row takes more
        return _each_row(_softmax, family.model, scores, params)
    if properties.is_normalised:
        proba = np.exp(row_values(family, scores, params))
        if family.model.is_binary and np.isnan(proba).any():  # as from 0 log 0, far in a tail
            proba = np.where(np.isnan(proba), 1 - proba[:, ::-1], proba)
        return proba
    proba = _each_row(implied_probabilities, family.model, scores, params)
    if outside := int((proba < -1e-9).any(1).sum()):
        warn(
            f"For {outside:,} of {len(proba):,} rows, the probability that the loss "
            f"{family.likelihood.name!r} implies lies outside [0, 1], and was clipped."
        )
    proba = np.maximum(proba, 0)
    return proba / proba.sum(1, keepdims=True)


def row_values(family: Family, scores: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return the row function at each label, as (n, classes)."""
    return _each_row(RowModel.for_each_class, family.model, scores, params)


def require_probabilities(family: Family) -> None:
    """Refuse a loss, such as the hinge, whose optimal score says nothing of the probability."""
    if not family.properties.has_probabilities:
        raise ValueError(
            f"The loss {family.likelihood.name!r} implies no probabilities: its best score does "
            "not change smoothly with the risk. Use predict for labels, or fit a smooth loss."
        )


def implied_probabilities(model: RowModel, inputs: Array) -> jax.Array:
    """Return the probabilities under which these inputs minimise the expected loss.

    They solve Σ p_k g_k = 0 and Σ p_k = 1, for the row's gradient g_k at label k (Reid and
    Williamson, Composite Binary Losses, 2010). They may lie outside [0, 1].
    """
    slopes = jax.jacrev(model.for_each_class)(inputs)
    if model.is_binary:
        negative, positive = slopes[:, 0]
        # Where both slopes have underflowed or overflowed, only the score's sign is left.
        is_lost = (negative == positive) | ~jnp.isfinite(negative - positive)
        found = jnp.stack([-positive, negative]) / jnp.where(is_lost, 1, negative - positive)
        return jnp.where(is_lost, (1 + jnp.sign(inputs[0]) * jnp.array([-1, 1])) / 2, found)
    size = jax.lax.stop_gradient(
        abs(slopes).max(1, keepdims=True)
    )  # keeps small probabilities' digits
    size = jnp.maximum(size, 1e-150)
    unit, total = slopes / size, size.min() / size
    found = jnp.linalg.solve(unit @ unit.T + total @ total.T, total[:, 0]) * total[:, 0]
    return found / found.sum()


def _softmax(model: RowModel, inputs: Array) -> jax.Array:
    return (
        sigmoid(jnp.stack([-inputs[0], inputs[0]])) if model.is_binary else jax.nn.softmax(inputs)
    )


def _each_row(
    function: Callable[[RowModel, Array], Array | jax.Array],
    model: RowModel,
    scores: np.ndarray,
    params: np.ndarray,
) -> np.ndarray:
    n, K = scores.shape
    size = _FEW_ROWS if n <= 8 * _FEW_ROWS or K > 16 else _MANY_ROWS
    result = np.empty((n, model.n_classes))
    chunk = aligned(size * model.n_inputs, np.float64).reshape(size, -1)
    chunk[n:], chunk[:, K:] = 0, params
    for start in range(0, n, size):
        part = result[start : start + size]
        chunk[: len(part), :K] = scores[start : start + size]
        for k, column in enumerate(
            np.asarray(_mapped(jax.tree_util.Partial(function), model, chunk))
        ):
            part[:, k] = column[: len(part)]
    return result


@jit
def _mapped(
    function: Callable[[RowModel, Array], Array | jax.Array], model: RowModel, chunk: Array
) -> Array | jax.Array:
    """Return the function of each row, with the rows on the last axis, where they vectorise."""
    return jax.vmap(partial(function, model), out_axes=1)(chunk)
