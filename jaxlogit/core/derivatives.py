"""Derivatives of a block of rows: autodiff on the row function, between two products with X.

With scores z = Xw, the gradient is Xᵀ grad(row) and the Hessian is Xᵀ diag(hessian(row)) X.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows, Summable


@jax.tree_util.register_static
@dataclass(frozen=True)
class Curvature:
    """How much of the Hessian to compute, and whether float32 will do."""

    part: Literal["full", "per_class", "diagonal"] = "full"
    single: bool = False


EXACT = Curvature()


class Sums(NamedTuple):
    """Weighted sums over rows, of the loss (minus the log-likelihood) and its derivatives."""

    weight: Array
    loss: Array
    residual: Array  # the size of the row gradients, which gives the stopping rule its scale
    gradient: Array  # (K, p), with p = 1 + d
    curvature: Array | None  # see `curvature_sums`


def derivatives(
    block: Rows, likelihood: Likelihood, curvature: Curvature | None, theta: Array
) -> Sums:
    totals, slopes, bends = block.per_row(
        _row_terms, likelihood, curvature, block.scores(theta), block.y, block.weight
    )
    second = None if curvature is None else curvature_sums(block, bends, curvature)
    return Sums(totals[0], totals[1], totals[2], block.pull(slopes), second)


def curvature_sums(block: Rows, bends: Array, curvature: Curvature) -> Array:
    """Row curvatures (K, K, n), pulled through X.

    "full" gives (K(K+1)/2, p, p), the upper class blocks, for `assemble`; "per_class" gives the
    (K, p, p) diagonal blocks; "diagonal" gives (2, K, p), the intercept's row and the diagonal.
    """
    if curvature.part == "full":
        return block.gram(upper_blocks(bends), curvature.single)
    own = namespace(bends).stack([bends[k, k] for k in range(len(bends))])
    if curvature.part == "per_class":
        return block.gram(own, curvature.single)
    return namespace(own).stack([block.pull(own), block.pull_squares(own)])


def upper_blocks(bends: Array) -> Array:
    return namespace(bends).concatenate([bends[k, k:] for k in range(len(bends))])


def assemble(upper: Array) -> Array:
    """The symmetric (Kp, Kp) matrix with these upper class blocks."""
    n_scores, p = int(np.sqrt(2 * len(upper))), upper.shape[1]
    if n_scores == 1:
        return upper[0]
    first, second = np.triu_indices(n_scores)
    place = np.empty((n_scores, n_scores), int)
    place[first, second] = place[second, first] = np.arange(len(upper))
    return upper[place].transpose(0, 2, 1, 3).reshape(n_scores * p, n_scores * p)


def over_rows(function: Callable[..., Any], scores: Array, y: Array, weight: Array) -> Any:
    """`weight * function(scores, label)` for each row, with the rows on the last axis."""

    def weighted(values: Array) -> Array:
        # A row without weight may hold anything, and zero times NaN is NaN.
        weights = jnp.broadcast_to(weight, values.shape)
        return jnp.where((weights != 0) | jnp.isfinite(values), values, 0) * weights

    return jax.tree.map(weighted, jax.vmap(function, (1, 0), -1)(scores, y.astype(scores.dtype)))


def row_derivatives(
    likelihood: Likelihood, with_bends: bool, scores: Array, y: Array, weight: Array
) -> tuple[Array, Array, Array]:
    """Each row's weighted loss (n,), with its slopes (K, n) and bends (K, K, n) in the scores."""

    def loss(scores: Array, label: Array) -> Array:
        return -likelihood(scores, label)

    losses, slopes = over_rows(jax.value_and_grad(loss), scores, y, weight)
    bends = over_rows(jax.hessian(loss), scores, y, weight) if with_bends else None
    # Without the barrier, XLA would compute these anew for each column of the products to come.
    return losses, *jax.lax.optimization_barrier((slopes, bends))


def _row_terms(
    likelihood: Likelihood, curvature: Curvature | None, scores: Array, y: Array, weight: Array
) -> tuple[Array, Array, Array | None]:
    losses, slopes, bends = row_derivatives(likelihood, curvature is not None, scores, y, weight)
    return (weight.sum(), losses.sum(), jnp.abs(slopes).sum()), slopes, bends


class Moments(NamedTuple):
    """The weighted mean and population variance of each column, the intercept's included."""

    mean: Array  # (p,)
    variance: Array  # (p,); exactly 0 for a constant column

    @classmethod
    def of(cls, rows: Summable, about: Array = 0) -> "Moments":
        """One pass. Rows far from the origin need a point among them as `about`."""
        sums = rows.sum(_moment_sums, about)
        xp = namespace(sums)
        mean, square = sums / sums[0, 0]
        variance = square - mean**2
        variance = xp.where(variance > 256 * float(np.finfo(sums.dtype).eps) * square, variance, 0)
        return cls(xp.concatenate([mean[:1], mean[1:] + about]), variance)


def _moment_sums(block: Rows, about: Array) -> Array:
    if np.ndim(about):
        block = block._replace(X=block.X - about[None])
    return curvature_sums(block, block.weight[None, None], Curvature("diagonal"))[:, 0]
