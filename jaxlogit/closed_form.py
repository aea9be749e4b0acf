"""Gradients and Hessians of the log-likelihoods, derived by hand (see docs/derivations.md).

They share no code with `likelihoods`, so each checks the other. Fits never call them.
Shapes are those of `jax.grad` and `jax.hessian`, and a label outside its encoding gives NaN.
No formula subtracts a probability from 1, which would lose the tail.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid
from jax.typing import ArrayLike

from jaxlogit.docstrings import documented
from jaxlogit.products import full_precision


@documented
def zero_one_gradient(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the gradient of `likelihoods.zero_one`, sum_i x_i (y_i - p_i).

    Parameters
    ----------
    y : array of shape (n,)
        The labels, 0 or 1.

    Returns
    -------
    Array of shape (d,)

    Examples
    --------
    >>> np.asarray(jax.jit(jl.closed_form.zero_one_gradient)(np.zeros(2), X, y)).round(1)
    array([114.3, -43.8], dtype=float32)
    """
    w, X, y = _floats(w, X, y)
    z = _einsum("nd,d->n", X, w)
    residual = y * sigmoid(-z) - (1 - y) * sigmoid(z)
    return _einsum("n,nd->d", _nan_unless((y == 0) | (y == 1), residual), X)


@documented
def zero_one_hessian(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the Hessian of `likelihoods.zero_one`, -sum_i p_i (1 - p_i) x_i x_i'.

    Parameters
    ----------
    y : array of shape (n,)
        The labels, 0 or 1.

    Returns
    -------
    Array of shape (d, d)

    Examples
    --------
    >>> np.asarray(jax.jit(jl.closed_form.zero_one_hessian)(np.zeros(2), X, y)).round(1)
    array([[-101. ,   -0.6],
           [  -0.6,  -99.2]], dtype=float32)
    """
    w, X, y = _floats(w, X, y)
    return _nan_unless(((y == 0) | (y == 1)).all(), _binary_hessian(w, X))


@documented
def plus_minus_gradient(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the gradient of `likelihoods.plus_minus`, sum_i y_i x_i / (1 + e^(y_i w.x_i)).

    Parameters
    ----------
    y : array of shape (n,)
        The labels, -1 or +1.

    Returns
    -------
    Array of shape (d,)

    Examples
    --------
    >>> np.asarray(jax.jit(jl.closed_form.plus_minus_gradient)(np.zeros(2), X, 2 * y - 1)).round(1)
    array([114.3, -43.8], dtype=float32)
    """
    w, X, y = _floats(w, X, y)
    residual = y * sigmoid(-y * _einsum("nd,d->n", X, w))
    return _einsum("n,nd->d", _nan_unless(abs(y) == 1, residual), X)


@documented
def plus_minus_hessian(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the Hessian of `likelihoods.plus_minus`, -sum_i p_i (1 - p_i) x_i x_i'.

    Parameters
    ----------
    y : array of shape (n,)
        The labels, -1 or +1.

    Returns
    -------
    Array of shape (d, d)

    Examples
    --------
    >>> np.asarray(jax.jit(jl.closed_form.plus_minus_hessian)(np.zeros(2), X, 2 * y - 1)).round(1)
    array([[-101. ,   -0.6],
           [  -0.6,  -99.2]], dtype=float32)
    """
    w, X, y = _floats(w, X, y)
    return _nan_unless((abs(y) == 1).all(), _binary_hessian(w, X))


@documented
def multinomial_gradient(W: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the gradient of `likelihoods.multinomial`. Row k is sum_i x_i ([y_i = k] - p_ik).

    Parameters
    ----------
    y : array of shape (n,)
        The classes, from 0 to K - 1.

    Returns
    -------
    Array of shape (K - 1, d)

    Examples
    --------
    >>> np.asarray(jax.jit(jl.closed_form.multinomial_gradient)(np.zeros((2, 2)), X, y)).round(1)
    array([[-119.1,   45.1],
           [ 109.6,  -42.6]], dtype=float32)
    """
    W, X, y = _floats(W, X, y)
    p, rest = _class_probabilities(W, X)
    is_label = _one_hot(y, len(W) + 1)
    gradient = _einsum("nk,nd->kd", jnp.where(is_label[:, :-1], rest, -p), X)
    return _nan_unless(is_label.any(axis=1).all(), gradient)


@documented
def multinomial_hessian(W: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the Hessian of `likelihoods.multinomial`.

    Block [k, :, l, :] is -sum_i p_ik ([k = l] - p_il) x_i x_i'.

    Parameters
    ----------
    y : array of shape (n,)
        The classes, from 0 to K - 1.

    Returns
    -------
    Array of shape (K - 1, d, K - 1, d)

    Examples
    --------
    >>> jax.jit(jl.closed_form.multinomial_hessian)(np.zeros((2, 2)), X, y).shape
    (2, 2, 2, 2)
    """
    W, X, y = _floats(W, X, y)
    p, rest = _class_probabilities(W, X)
    weighted = p[:, :, None] * X[:, None, :]
    across = _einsum("nka,nlb->kalb", weighted, weighted)
    within = -_einsum("nka,nb->kab", weighted * rest[:, :, None], X)
    same_class = jnp.eye(len(W), dtype=bool)[:, None, :, None]
    hessian = jnp.where(same_class, within[:, :, None, :], across)
    return _nan_unless(_one_hot(y, len(W) + 1).any(axis=1).all(), hessian)


@documented
def ordinal_gradient(
    theta: tuple[ArrayLike, ArrayLike], X: ArrayLike, y: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradient of `likelihoods.ordinal`.

    With a = c_y - w.x and b = c_(y-1) - w.x, that in w is sum_i x_i (sigmoid(b_i) - sigmoid(-a_i)).
    With r = 1 / (e^(a - b) - 1), a row adds sigmoid(-a) + r to its upper cut's, and takes
    sigmoid(b) + r from its lower cut's.

    Parameters
    ----------
    y : array of shape (n,)
        The ordered classes, from 0 to K - 1.

    Returns
    -------
    (Array of shape (d,), Array of shape (K - 1,))
        The gradients in the coefficients and in the cuts.

    Examples
    --------
    >>> in_w, in_cuts = jax.jit(jl.closed_form.ordinal_gradient)((np.zeros(2), np.zeros(1)), X, y)
    >>> np.asarray(in_w).round(1)
    array([114.3, -43.8], dtype=float32)
    """
    w, X, y = _floats(theta[0], X, y)
    edges = jnp.pad(jnp.asarray(theta[1], w.dtype), 1, constant_values=(-jnp.inf, jnp.inf))
    is_label = _one_hot(y, len(edges) - 1)
    z, label = _einsum("nd,d->n", X, w), is_label.argmax(axis=1)
    above, below = sigmoid(z - edges[label + 1]), sigmoid(edges[label] - z)
    r = 1 / jnp.expm1(jnp.diff(edges))[label]
    in_upper, in_lower = (
        _einsum("n,nk->k", x + r, is_label.astype(w.dtype)) for x in (above, below)
    )
    is_valid = is_label.any(axis=1).all()
    in_w, in_cuts = _einsum("n,nd->d", below - above, X), in_upper[:-1] - in_lower[1:]
    return _nan_unless(is_valid, in_w), _nan_unless(is_valid, in_cuts)


@documented
def conditional_gradient(w: ArrayLike, X: ArrayLike, y: ArrayLike, mask: ArrayLike = True) -> Array:
    """Return the gradient of `likelihoods.conditional`, sum_i x_i (y_i - q_i).

    Here q_i is P(y_i = 1) given its group's sum m. With B(m) the sum of e^(w.x) products over all
    sets of m rows, q_i is e^(w.x_i) B(m - 1) / B(m) with row i left out of the numerator.

    Parameters
    ----------
    X : array of shape (groups, rows, d)
        The rows of each group. Groups of unequal size are padded.
    y : array of shape (groups, rows)
        The labels, 0 or 1.

    Returns
    -------
    Array of shape (d,)

    Examples
    --------
    >>> pairs = X.reshape(200, 2, 2), y.reshape(200, 2)
    >>> np.asarray(jax.jit(jl.closed_form.conditional_gradient)(np.zeros(2), *pairs)).round(1)
    array([ 58.4, -17.3], dtype=float32)
    """
    shape = jnp.shape(X)[:2]
    w, X, y = _floats(w, jnp.reshape(X, (math.prod(shape), -1)), jnp.ravel(y))
    mask = jnp.broadcast_to(mask, shape).ravel()
    z, y = jnp.where(mask, _einsum("nd,d->n", X, w), -jnp.inf), jnp.where(mask, y, 0)

    def residuals(z: Array, y: Array) -> Array:
        without = jax.vmap(_log_subset_sums)(
            jnp.where(jnp.eye(len(z), dtype=bool), -jnp.inf, z[None])
        )
        m = y.sum().astype(int)
        log_odds = z + jnp.where(m > 0, without[:, m - 1], -jnp.inf) - without[:, m]
        return jnp.where(y == 1, sigmoid(-log_odds), -sigmoid(log_odds))

    residual = jax.vmap(residuals)(z.reshape(shape), y.reshape(shape)).ravel()
    return _einsum("n,nd->d", _nan_unless((y == 0) | (y == 1), residual), X)


def _log_subset_sums(z: Array) -> Array:
    """log B(0), ..., log B(n), by B_j(m) = B_(j-1)(m) + e^(z_j) B_(j-1)(m - 1) (Howard, 1972)."""

    def with_row(logs: Array, score: Array) -> tuple[Array, None]:
        return logs.at[1:].set(jnp.logaddexp(logs[1:], score + logs[:-1])), None

    return jax.lax.scan(with_row, jnp.full(len(z) + 1, -jnp.inf, z.dtype).at[0].set(0), z)[0]


def _binary_hessian(w: Array, X: Array) -> Array:
    z = _einsum("nd,d->n", X, w)
    return -_einsum("na,nb->ab", (sigmoid(z) * sigmoid(-z))[:, None] * X, X)


def _class_probabilities(W: Array, X: Array) -> tuple[Array, Array]:
    """p and 1 - p for all classes but the reference. The second is the other classes' sum."""
    p = jax.nn.softmax(jnp.pad(_einsum("nd,kd->nk", X, W), ((0, 0), (0, 1))))
    rest = _einsum("nl,lk->nk", p, 1 - jnp.eye(len(W) + 1, len(W), dtype=p.dtype))
    return p[:, :-1], rest


def _einsum(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=full_precision())


def _one_hot(y: Array, n_classes: int) -> Array:
    return y[:, None] == jnp.arange(n_classes, dtype=y.dtype)[None, :]


def _nan_unless(valid: Array, result: Array) -> Array:
    return jnp.where(valid, result, jnp.nan)


def _floats(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array, Array]:
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(w, X, float)
    w, X, y = (jnp.asarray(each, dtype) for each in (w, X, y))
    if y.shape != X.shape[:1]:  # a column of labels would broadcast to a plausible number
        raise ValueError(f"y needs one label per row of X: shape {X.shape[:1]}, not {y.shape}.")
    return w, X, y
