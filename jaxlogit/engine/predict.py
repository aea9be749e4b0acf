"""Probabilities of new rows, in bounded memory and without compiling for each row count."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.data.shards import device_blocks, is_on_devices
from jaxlogit.engine.sources.window import aligned
from jaxlogit.likelihoods import sigmoid
from jaxlogit.products import product

_FEW_ROWS, _MANY_ROWS = 2**10, 2**15
_CONVERTED_CELLS = 2**18


def scores_of(X: Any, theta: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
    """(n, K), in float64."""
    coef = theta[:, 1:].T
    with np.errstate(all="ignore"):  # the caller traces a NaN back to its cell
        if is_on_devices(X) and len(X):
            scores = np.concatenate([product(rows, coef) for rows in device_blocks(X, 0, len(X))])
        elif X.dtype == np.float64 or not isinstance(X, np.ndarray):
            scores = np.array(X @ coef, copy=None if isinstance(X, np.ndarray) else True)
        else:
            scores, step = (
                np.empty((len(X), len(theta))),
                max(_CONVERTED_CELLS // theta.shape[1], 1),
            )
            for start in range(0, len(X), step):
                scores[start : start + step] = X[start : start + step].astype(np.float64) @ coef
        scores += theta[:, 0] if offset is None else theta[:, 0] + offset[:, None]
    return scores


def probabilities(likelihood: Likelihood, scores: np.ndarray) -> np.ndarray:
    """(n, 2) for (negative, positive), or (n, K)."""
    n, n_scores = scores.shape
    size = _FEW_ROWS if n <= 8 * _FEW_ROWS else _MANY_ROWS
    result = np.empty((n, max(n_scores, 2)))
    chunk = aligned(size * n_scores, np.float64).reshape(size, n_scores)
    chunk[n:] = 0
    for start in range(0, n, size):
        part = result[start : start + size]
        chunk[: len(part)] = scores[start : start + size]
        for k, column in enumerate(np.asarray(_probabilities(likelihood, chunk))):
            part[:, k] = column[: len(part)]
    return result


@jax.jit
def _probabilities(likelihood: Likelihood, scores: jax.Array) -> jax.Array:
    """With the rows on the last axis, where they vectorise."""
    if not likelihood.is_binary:
        return jnp.exp(jax.vmap(likelihood.log_probabilities, out_axes=1)(scores))
    if likelihood.is_logistic:  # one exponential where a row function takes four
        return sigmoid(jnp.stack([-scores[:, 0], scores[:, 0]]))
    log_positive = jax.vmap(likelihood.row)(scores[:, 0], jnp.ones(len(scores)))
    return jnp.stack([-jnp.expm1(log_positive), jnp.exp(log_positive)])
