"""Log-likelihoods: of one row, given its score, and summed over a data set.

Everything that jaxlogit computes is derived from a row function, `(score, label) -> log P(label)`.
A label outside its encoding gives NaN, in the value and in every derivative.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlogit.products import product


@jax.custom_jvp
def sigmoid(z: Array) -> Array:
    """1 / (1 + e^-z), with a derivative that keeps its digits in both tails."""
    small = jnp.exp(-jnp.abs(z))
    return jnp.where(z >= 0, 1, small) / (1 + small)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    p = sigmoid(z)
    return p, p * sigmoid(-z) * dz  # 1 - p would round to 0 above z = 37


@jax.custom_jvp
def log_sigmoid(z: Array) -> Array:
    """-log(1 + e^-z), without overflow, and with the right derivative at the kinks of z = 0."""
    return jnp.minimum(z, 0) - jnp.log1p(jnp.exp(-jnp.abs(z)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    return log_sigmoid(z), sigmoid(-z) * dz


def plus_minus_row(score: Array, label: ArrayLike) -> Array:
    """log sigmoid(y z), for y in {-1, +1}."""
    sign = jnp.asarray(label, score.dtype)
    return log_sigmoid(jnp.where(jnp.abs(sign) == 1, sign, jnp.nan) * score)


def zero_one_row(score: Array, label: ArrayLike) -> Array:
    """y z - log(1 + e^z), for y in {0, 1}, in the equal form that does not cancel."""
    return plus_minus_row(score, 2 * jnp.asarray(label, score.dtype) - 1)


def multinomial_row(scores: Array, label: ArrayLike) -> Array:
    """z_y - log sum_k e^(z_k), for K scores and y in 0..K-1."""
    classes = jnp.arange(len(scores), dtype=scores.dtype)
    is_label = classes == jnp.asarray(label, scores.dtype)
    scores = scores * jnp.where(is_label.any(), 1, jnp.nan).astype(scores.dtype)
    # The label against all its rivals is a binary model, whose tails log_sigmoid keeps exact.
    rivals = jnp.where(is_label, -jnp.inf, scores)
    top = rivals.max()  # differentiating through it keeps the Hessian's tails as well
    own = jnp.where(is_label, scores, 0).sum()
    return log_sigmoid(own - top - jnp.log(jnp.exp(rivals - top).sum()))


def zero_one(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """The summed log-likelihood for labels in {0, 1}: sum_i y_i w.x_i - log(1 + e^(w.x_i))."""
    return jax.vmap(zero_one_row)(_scores(w, X), jnp.asarray(y)).sum()


def plus_minus(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """The summed log-likelihood for labels in {-1, +1}: -sum_i log(1 + e^(-y_i w.x_i))."""
    return jax.vmap(plus_minus_row)(_scores(w, X), jnp.asarray(y)).sum()


def multinomial(W: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """The summed log-likelihood for labels in 0..K-1. W is (K-1, d): class K-1 scores 0."""
    scores = jnp.pad(_scores(W, X), ((0, 0), (0, 1)))
    return jax.vmap(multinomial_row)(scores, jnp.asarray(y)).sum()


def _scores(w: ArrayLike, X: ArrayLike) -> Array:
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(w, X, float)
    return product(jnp.asarray(X, dtype), jnp.asarray(w, dtype).T)
