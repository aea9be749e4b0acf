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

from jaxlogit.products import product

_NORMAL_TAIL = -8.0
_FREQUENCIES = 32  # of a group's characteristic function; any further ones are below e^-45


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
    return jnp.minimum(z, 0) - _log1p(jnp.exp(-jnp.abs(z)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    return log_sigmoid(z), sigmoid(-z) * dz


def plus_minus_row(score: Array, label: ArrayLike) -> Array:
    """log sigmoid(y z), for y in {-1, +1}."""
    return log_sigmoid(_signed(score, jnp.asarray(label, score.dtype)))


def zero_one_row(score: Array, label: ArrayLike) -> Array:
    """y z - log(1 + e^z), for y in {0, 1}, in the equal form that does not cancel."""
    return plus_minus_row(score, 2 * jnp.asarray(label, score.dtype) - 1)


def probit_row(score: Array, label: ArrayLike) -> Array:
    """log Φ(z) for y = 1 and log Φ(-z) for y = 0, where Φ is the normal distribution function."""
    return _log_normal_cdf(_signed(score, 2 * jnp.asarray(label, score.dtype) - 1))


def cloglog_row(score: Array, label: ArrayLike) -> Array:
    """log(1 - exp(-e^z)) for y = 1 and -e^z for y = 0: the complementary log-log model."""
    sign = 2 * jnp.asarray(label, score.dtype) - 1
    z = sign * _signed(score, sign)
    hazard = jnp.exp(jnp.where((sign > 0) & (z > 7), 7, z))  # by then exp(-e^z) is 0
    is_small = hazard < 0.1
    u, large = jnp.where(is_small, hazard, 0), jnp.where(is_small, 1, hazard)
    series = z - u / 2 + u**2 / 24 - u**4 / 2880 + u**6 / 181440 - u**8 / 9676800
    return jnp.where(sign > 0, jnp.where(is_small, series, jnp.log1p(-jnp.exp(-large))), -hazard)


def multinomial_row(scores: Array, label: ArrayLike) -> Array:
    """z_y - log sum_k e^(z_k), for K scores and y in 0..K-1."""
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


def ordinal_row(score: Array, label: ArrayLike, cuts: Array) -> Array:
    """log P(y) for y in 0..K-1, where P(y <= k) = sigmoid(c_k - z) for K - 1 rising cuts.

    These are the proportional odds of McCullagh (1980). The difference sigmoid(a) - sigmoid(b)
    would cancel, so it is taken as the equal product sigmoid(a) sigmoid(-b) (1 - e^(b - a)).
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
    """The cuts that fit these class counts when every score is 0: their cumulative log odds."""
    below, above = counts.cumsum()[:-1], counts[::-1].cumsum()[-2::-1]
    return {"cuts": counts.__array_namespace__().log(below / above)}


def choice_row(scores: Array, labels: Array, mask: Array) -> Array:
    """`conditional_row` for a group with just one positive row: McFadden's (1974) choice model."""
    return multinomial_row(jnp.where(mask, scores, -jnp.inf), jnp.where(mask, labels, 0).argmax())


def conditional_row(scores: Array, labels: Array, mask: Array) -> Array:
    """log P(labels | their sum) for a group of rows: those in `mask`, with labels in {0, 1}.

    It is P(labels) / P(sum) for independent rows with any common intercept, which cancels (Cox,
    1970). The intercept that makes the sum its own expectation keeps P(sum) large. So that can be
    had to rounding error from the sum's characteristic function (Fernández and Williams, 2010),
    in a time that is linear in the rows.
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


def ordinal(theta: tuple[ArrayLike, ArrayLike], X: ArrayLike, y: ArrayLike) -> Array:
    """The summed log-likelihood for ordered labels in 0..K-1. Theta is the pair (w, cuts)."""
    w, cuts = theta
    scores = _scores(w, X)
    rows = jax.vmap(ordinal_row, (0, 0, None))
    return rows(scores, jnp.asarray(y), jnp.asarray(cuts, scores.dtype)).sum()


def conditional(w: ArrayLike, X: ArrayLike, y: ArrayLike, mask: ArrayLike = True) -> Array:
    """The summed log-likelihood of groups, given their sums. X is (groups, rows, d).

    y and `mask` are (groups, rows). Groups of unequal size are padded with rows outside the mask.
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
