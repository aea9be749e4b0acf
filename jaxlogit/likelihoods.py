"""Log-likelihoods: of one row, given its score, and summed over a data set.

Everything that jaxlogit computes is derived from a row function, `(score, label) -> log P(label)`.
A label outside its encoding gives NaN, in the value and in every derivative.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlogit.docstrings import documented
from jaxlogit.products import product

_NORMAL_TAIL = -8.0
_FREQUENCIES = 32  # of a group's characteristic function; any further ones are below e^-45


@jax.custom_jvp
def sigmoid(z: Array) -> Array:
    """Return 1 / (1 + e^-z), with a derivative that keeps its digits in both tails.

    Parameters
    ----------
    z : array
        The log odds.

    Returns
    -------
    Array shaped like z

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.sigmoid)(0.0):.4f}")
    0.5000
    """
    small = jnp.exp(-jnp.abs(z))
    return jnp.where(z >= 0, 1, small) / (1 + small)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    p = sigmoid(z)
    return p, p * sigmoid(-z) * dz  # 1 - p would round to 0 above z = 37


@jax.custom_jvp
def log_sigmoid(z: Array) -> Array:
    """Return -log(1 + e^-z), without overflow, and with the right derivatives at z = 0.

    Parameters
    ----------
    z : array
        The log odds.

    Returns
    -------
    Array shaped like z

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.log_sigmoid)(-1000.0):.4f}")
    -1000.0000
    """
    return jnp.minimum(z, 0) - _log1p(jnp.exp(-jnp.abs(z)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    return log_sigmoid(z), sigmoid(-z) * dz


@documented
def plus_minus_row(score: Array, label: ArrayLike) -> Array:
    """Return one row's logistic log-likelihood, log sigmoid(y z).

    Parameters
    ----------
    label : int
        y, which is -1 or +1.

    Returns
    -------
    scalar Array
        log P(label).

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.plus_minus_row)(0.0, -1):.4f}")
    -0.6931
    """
    return log_sigmoid(_signed(score, jnp.asarray(label, score.dtype)))


@documented
def zero_one_row(score: Array, label: ArrayLike) -> Array:
    """Return one row's logistic log-likelihood, y z - log(1 + e^z), in a form that does not cancel.

    Parameters
    ----------
    label : int
        y, which is 0 or 1.

    Returns
    -------
    scalar Array
        log P(label).

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.zero_one_row)(0.0, 1):.4f}")
    -0.6931
    """
    return plus_minus_row(score, 2 * jnp.asarray(label, score.dtype) - 1)


@documented
def probit_row(score: Array, label: ArrayLike) -> Array:
    """Return one row's probit log-likelihood, where P(y = 1) is the normal distribution's Φ(z).

    Parameters
    ----------
    label : int
        y, which is 0 or 1.

    Returns
    -------
    scalar Array
        log P(label).

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.probit_row)(1.0, 1):.4f}")
    -0.1728
    """
    return _log_normal_cdf(_signed(score, 2 * jnp.asarray(label, score.dtype) - 1))


@documented
def cloglog_row(score: Array, label: ArrayLike) -> Array:
    """Return one row's complementary log-log likelihood, where P(y = 1) = 1 - exp(-e^z).

    Parameters
    ----------
    label : int
        y, which is 0 or 1.

    Returns
    -------
    scalar Array
        log P(label).

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.cloglog_row)(0.0, 0):.4f}")
    -1.0000
    """
    sign = 2 * jnp.asarray(label, score.dtype) - 1
    z = sign * _signed(score, sign)
    hazard = jnp.exp(jnp.where((sign > 0) & (z > 7), 7, z))  # by then exp(-e^z) is 0
    is_small = hazard < 0.1
    u, large = jnp.where(is_small, hazard, 0), jnp.where(is_small, 1, hazard)
    series = z - u / 2 + u**2 / 24 - u**4 / 2880 + u**6 / 181440 - u**8 / 9676800
    return jnp.where(sign > 0, jnp.where(is_small, series, jnp.log1p(-jnp.exp(-large))), -hazard)


def multinomial_row(scores: Array, label: ArrayLike) -> Array:
    """Return one row's softmax log-likelihood, z_y - log sum_k e^(z_k).

    Parameters
    ----------
    scores : array of shape (K,)
        z, a linear predictor for each class.
    label : int
        y, from 0 to K - 1.

    Returns
    -------
    scalar Array
        log P(label).

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.multinomial_row)(jnp.zeros(3), 2):.4f}")
    -1.0986
    """
    label = jnp.asarray(label, scores.dtype)
    is_known = (label >= 0) & (label < len(scores)) & (label == jnp.floor(label))
    # The label against all its rivals is a binary model, whose tails log_sigmoid keeps exact.
    return log_sigmoid(
        _log_odds(scores, label) * jnp.where(is_known, 1, jnp.nan).astype(label.dtype)
    )


@jax.custom_jvp
def _log_odds(scores: Array, label: Array) -> Array:
    """z_y - log sum_k e^(z_k), over the classes k other than y."""
    return _log_odds_and_slopes(scores, label)[0]


@_log_odds.defjvp
def _log_odds_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    log_odds, slopes = _log_odds_and_slopes(*primals)
    return log_odds, (slopes * tangents[0]).sum()


def _log_odds_and_slopes(scores: Array, label: Array) -> tuple[Array, Array]:
    is_label = jnp.arange(len(scores), dtype=scores.dtype) == label
    rivals = jnp.where(is_label, -jnp.inf, scores)
    top = rivals.max()  # differentiating through it keeps the Hessian's tails as well
    odds = jnp.exp(rivals - top)
    own, total = jnp.where(is_label, scores, 0).sum(), odds.sum()
    return own - top - jnp.log(total), jnp.where(is_label, 1, odds * (-1 / total))


@documented
def ordinal_row(score: Array, label: ArrayLike, cuts: Array) -> Array:
    """Return one row's proportional-odds log-likelihood: P(y <= k) = sigmoid(c_k - z) [1]_.

    The difference sigmoid(a) - sigmoid(b) would cancel, so it is taken as the equal product
    sigmoid(a) sigmoid(-b) (1 - e^(b - a)).

    Parameters
    ----------
    label : int
        y, from 0 to K - 1.
    cuts : array of shape (K - 1,)
        c, in rising order.

    Returns
    -------
    scalar Array
        log P(label).

    References
    ----------
    .. [1] McCullagh (1980), Regression models for ordinal data.

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.ordinal_row)(0.0, 1, jnp.array([-1.0, 1.0])):.4f}")
    -0.7719
    """
    label, places = jnp.asarray(label, score.dtype), jnp.arange(len(cuts), dtype=score.dtype)
    is_upper, is_lower = places == label, places == label - 1
    has_upper, has_lower = is_upper.any(), is_lower.any()
    known = jnp.where(has_upper | has_lower, 1, jnp.nan).astype(score.dtype)
    score, cuts = known * score, known * cuts
    upper, lower = jnp.where(is_upper, cuts, 0).sum(), jnp.where(is_lower, cuts, 0).sum()
    is_inner = has_upper & has_lower
    return known * (
        jnp.where(has_upper, log_sigmoid(upper - score), 0)
        + jnp.where(has_lower, log_sigmoid(score - lower), 0)
        + jnp.where(is_inner, _log1mexp(jnp.where(is_inner, upper - lower, 1)), 0)
    )


def ordinal_cuts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the cuts that fit the classes when every score is 0: their cumulative log odds.

    Parameters
    ----------
    counts : array of shape (K,)
        How many rows each class has.

    Returns
    -------
    dict
        The K - 1 "cuts", as starting `params` for a `Likelihood`.

    Examples
    --------
    >>> jl.likelihoods.ordinal_cuts(np.array([10, 10]))
    {'cuts': array([0.])}
    """
    below, above = counts.cumsum()[:-1], counts[::-1].cumsum()[-2::-1]
    return {"cuts": counts.__array_namespace__().log(below / above)}


@documented
def choice_row(scores: Array, labels: Array, mask: Array) -> Array:
    """Return the log-likelihood of a group with just one positive row: a choice among them [1]_.

    It equals `conditional_row` there, and is far quicker.

    Parameters
    ----------
    scores, labels : array of shape (rows,)
        The linear predictors of the group's rows, and their labels of 0 or 1.

    Returns
    -------
    scalar Array
        log P(labels | their sum).

    References
    ----------
    .. [1] McFadden (1974), Conditional logit analysis of qualitative choice behavior.

    Examples
    --------
    >>> group = jnp.zeros(2), jnp.array([1, 0]), jnp.array([True, True])
    >>> print(f"{jax.jit(jl.likelihoods.choice_row)(*group):.4f}")
    -0.6931
    """
    return multinomial_row(jnp.where(mask, scores, -jnp.inf), jnp.where(mask, labels, 0).argmax())


@documented
def conditional_row(scores: Array, labels: Array, mask: Array) -> Array:
    """Return the log-likelihood of a group of rows, given how many of them are positive [1]_.

    It is P(labels) / P(sum) for independent rows with any common intercept, which cancels. The
    intercept that makes the sum its own expectation keeps P(sum) large. So that can be had to
    rounding error from the sum's characteristic function [2]_, in a time linear in the rows.

    Parameters
    ----------
    scores, labels : array of shape (rows,)
        The linear predictors of the group's rows, and their labels of 0 or 1.

    Returns
    -------
    scalar Array
        log P(labels | their sum).

    References
    ----------
    .. [1] Cox (1970), The Analysis of Binary Data.
    .. [2] Fernández and Williams (2010), Closed-form expression for the Poisson-binomial
       probability density function.

    Examples
    --------
    >>> group = jnp.zeros(2), jnp.array([1, 0]), jnp.array([True, True])
    >>> print(f"{jax.jit(jl.likelihoods.conditional_row)(*group):.4f}")
    -0.6931
    """
    labels = jnp.where(mask, labels, 0).astype(scores.dtype)
    signs, total = jnp.where(mask, 2 * labels - 1, 0), labels.sum()
    scores = _signed(jnp.where(mask, scores, 0), 2 * labels - 1) * signs
    z = scores + _group_intercept(jax.lax.stop_gradient(scores), signs)
    p, q = jnp.where(mask, sigmoid(z), 0), jnp.where(mask, sigmoid(-z), 1)
    k = jnp.arange(1, min(len(z) // 2, _FREQUENCIES) + 1, dtype=z.dtype)
    # Sums a period apart are confounded, so it must exceed the rows, or ten standard deviations.
    period = jnp.asarray(2 * len(k) + 1, z.dtype)
    if len(k) < len(z) // 2:
        period = jnp.maximum(
            period, jnp.ceil(16 + 10 * jnp.sqrt(jax.lax.stop_gradient(p * q).sum()))
        )
    roots, first = _turned(k / period), _turned(-(k * total % period) / period)

    def times_row(terms: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        return terms * jax.lax.complex(row[1] + row[0] * roots.real, row[0] * roots.imag), None

    of_sum = (1 + 2 * jax.lax.scan(times_row, first, (p, q))[0].real.sum()) / period
    has_both = (signs > 0).any() & (signs < 0).any()
    of_labels = jnp.where(mask, log_sigmoid(signs * z), 0).sum()
    return has_both.astype(z.dtype) * (of_labels - jnp.log(jnp.where(has_both, of_sum, 1)))


@documented
def zero_one(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the logistic log-likelihood, sum_i y_i w.x_i - log(1 + e^(w.x_i)).

    Parameters
    ----------
    y : array of shape (n,)
        The labels, 0 or 1.

    Returns
    -------
    scalar Array
        The log-likelihood, summed over the rows.

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.zero_one)(np.zeros(2), X, y):.1f}")
    -277.3
    """
    return jax.vmap(zero_one_row)(_scores(w, X), jnp.asarray(y)).sum()


@documented
def plus_minus(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the logistic log-likelihood for signed labels, -sum_i log(1 + e^(-y_i w.x_i)).

    Parameters
    ----------
    y : array of shape (n,)
        The labels, -1 or +1.

    Returns
    -------
    scalar Array
        The log-likelihood, summed over the rows.

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.plus_minus)(np.zeros(2), X, 2 * y - 1):.1f}")
    -277.3
    """
    return jax.vmap(plus_minus_row)(_scores(w, X), jnp.asarray(y)).sum()


@documented
def multinomial(W: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the softmax log-likelihood: the sum of `multinomial_row`.

    Parameters
    ----------
    y : array of shape (n,)
        The classes, from 0 to K - 1.

    Returns
    -------
    scalar Array
        The log-likelihood, summed over the rows.

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.multinomial)(np.zeros((2, 2)), X, y):.1f}")
    -439.4
    """
    scores = jnp.pad(_scores(W, X), ((0, 0), (0, 1)))
    return jax.vmap(multinomial_row)(scores, jnp.asarray(y)).sum()


@documented
def ordinal(theta: tuple[ArrayLike, ArrayLike], X: ArrayLike, y: ArrayLike) -> Array:
    """Return the proportional-odds log-likelihood: the sum of `ordinal_row`.

    Parameters
    ----------
    y : array of shape (n,)
        The ordered classes, from 0 to K - 1.

    Returns
    -------
    scalar Array
        The log-likelihood, summed over the rows.

    Examples
    --------
    >>> print(f"{jax.jit(jl.likelihoods.ordinal)((np.zeros(2), np.zeros(1)), X, y):.1f}")
    -277.3
    """
    w, cuts = theta
    scores = _scores(w, X)
    rows = jax.vmap(ordinal_row, (0, 0, None))
    return rows(scores, jnp.asarray(y), jnp.asarray(cuts, scores.dtype)).sum()


@documented
def conditional(w: ArrayLike, X: ArrayLike, y: ArrayLike, mask: ArrayLike = True) -> Array:
    """Return the log-likelihood of groups, given their sums: the sum of `conditional_row`.

    Parameters
    ----------
    X : array of shape (groups, rows, d)
        The rows of each group. Groups of unequal size are padded.
    y : array of shape (groups, rows)
        The labels, 0 or 1.

    Returns
    -------
    scalar Array
        The log-likelihood, summed over the groups.

    Examples
    --------
    >>> pairs = X.reshape(200, 2, 2), y.reshape(200, 2)
    >>> print(f"{jax.jit(jl.likelihoods.conditional)(np.zeros(2), *pairs):.1f}")
    -68.6
    """
    y = jnp.asarray(y)
    scores = _scores(w, jnp.reshape(X, (y.size, -1))).reshape(y.shape)
    return jax.vmap(conditional_row)(scores, y, jnp.broadcast_to(mask, y.shape)).sum()


def _group_intercept(scores: Array, signs: Array) -> Array:
    """The intercept at which a group's residuals sum to zero, by bisection, to within 1 / √rows."""

    def is_wide(bracket: tuple[Array, Array]) -> Array:
        (low, high), middle = bracket, (bracket[0] + bracket[1]) / 2
        return (high - low > len(scores) ** -0.5) & (low < middle) & (middle < high)

    def halved(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        (low, high), middle = bracket, (bracket[0] + bracket[1]) / 2
        is_low = (signs * sigmoid(-signs * (scores + middle))).sum() > 0
        return jnp.where(is_low, middle, low), jnp.where(is_low, high, middle)

    reach = math.log(len(scores))
    low, high = jax.lax.while_loop(is_wide, halved, (-scores.max() - reach, reach - scores.min()))
    return (low + high) / 2


def _turned(turns: Array) -> Array:
    return jax.lax.complex(jnp.cos(2 * math.pi * turns), jnp.sin(2 * math.pi * turns))


def _scores(w: ArrayLike, X: ArrayLike) -> Array:
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(w, X, float)
    return product(jnp.asarray(X, dtype), jnp.asarray(w, dtype).T)


def _signed(score: Array, sign: Array) -> Array:
    return jnp.where(jnp.abs(sign) == 1, sign, jnp.nan) * score


def _log1p(x: Array) -> Array:
    """log(1 + x) on [0, 1], as the series of 2 artanh(x / (2 + x)): `log1p` does not vectorise."""
    u = x / (2 + x)
    even, odd, fourth = 0 * u, 0 * u, u**4
    for k in range(29, 0, -4):
        even, odd = even * fourth + 2 / k, odd * fourth + 2 / (k + 2)
    return u * (even + u**2 * odd)


@jax.custom_jvp
def _log1mexp(x: Array) -> Array:
    """log(1 - e^-x) for x > 0, by whichever form keeps its digits (Mächler, 2012)."""
    return jnp.where(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x)))


@_log1mexp.defjvp
def _log1mexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return _log1mexp(x), jnp.exp(-x) / -jnp.expm1(-x) * dx


@jax.custom_jvp
def _log_normal_cdf(z: Array) -> Array:
    smaller = jax.lax.erfc(jnp.abs(z) / math.sqrt(2)) / 2
    left = jnp.log(jnp.where(z < _NORMAL_TAIL, 1 / _inverse_mills(z), smaller))
    left += jnp.where(z < _NORMAL_TAIL, -(z**2 + math.log(2 * math.pi)) / 2, 0)
    return jnp.where(z < 0, left, -_log1p(smaller / (1 - smaller)))


@_log_normal_cdf.defjvp
def _log_normal_cdf_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    return _log_normal_cdf(z), _inverse_mills(z) * dz


@jax.custom_jvp
def _inverse_mills(z: Array) -> Array:
    """φ(z) / Φ(z), the derivative of log Φ(z)."""
    ratio = math.sqrt(2 / math.pi) * jnp.exp(-(z**2) / 2) / jax.lax.erfc(-z / math.sqrt(2))
    return jnp.where(z < _NORMAL_TAIL, _mills_remainder(z) - z, ratio)


@_inverse_mills.defjvp
def _inverse_mills_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    ratio = _inverse_mills(z)
    return ratio, -ratio * jnp.where(z < _NORMAL_TAIL, _mills_remainder(z), z + ratio) * dz


def _mills_remainder(z: Array) -> Array:
    """z + φ(z) / Φ(z) in the left tail, where that sum cancels, by Laplace's continued fraction."""
    t = jnp.where(z < _NORMAL_TAIL, -z, -_NORMAL_TAIL)
    numerator = denominator = jnp.ones_like(t)
    for k in range(20, 1, -1):
        numerator, denominator = numerator + k * t**-2 * denominator, numerator
    return denominator / (numerator * t)
