"""Derivatives of a block's loss in theta: the row's derivatives, between two products with X.

With scores z = Xb, the gradient is Xᵀ grad(row) and the Hessian is Xᵀ diag(hessian(row)) X. The
likelihood's own parameters act like scores that have only an intercept, as in Yee's vector
generalised linear models, and so add a border to the Hessian.
"""

from typing import NamedTuple, Protocol, cast

import numpy as np

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.core.layout import Layout
from jaxlogit.core.row_derivatives import GRADIENT_ALONE, Request, RowTerms
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Block, Summable, scores


class SymmetricBlocks(NamedTuple):
    """The distinct parts of a symmetric matrix over theta, in which form it is summed."""

    upper: Array  # (..., K(K+1)/2, p, p): the blocks for pairs of scores
    border: Array | None  # (..., Q, size): the rows of the parameters

    @classmethod
    def of(
        cls, block: Block, layout: Layout, values: Array, single: bool = False
    ) -> "SymmetricBlocks":
        """Sum matrices over each row's inputs, (..., S, S, n), through the design."""
        K = layout.n_scores
        first, second = np.triu_indices(K) if K > 1 else (0, slice(1))
        upper = block.gram(values[..., first, second, :], single)
        border = in_theta(block, layout, values[..., K:, :, :]) if layout.n_params else None
        return cls(upper, border)

    def matrix(self) -> Array:
        """Return the whole matrix, as (..., size, size)."""
        *fits, count, p, _ = self.upper.shape
        xp, matrix = namespace(self.upper), self.upper[..., 0, :, :]
        if count > 1:
            K = int(np.sqrt(2 * count))
            first, second = np.triu_indices(K)
            place = np.empty((K, K), int)
            place[first, second] = place[second, first] = np.arange(count)
            matrix = self.upper[..., place, :, :].swapaxes(-3, -2).reshape(*fits, K * p, K * p)
        if self.border is None:
            return matrix
        border = self.border.astype(matrix.dtype)
        top = xp.concatenate([matrix, border[..., : matrix.shape[-1]].swapaxes(-1, -2)], axis=-1)
        return xp.concatenate([top, border], axis=-2)


class Groups(Protocol):
    """What a Block of groups adds, since its Hessian is not a sum over single rows."""

    def hessian(self, model: RowModel, scores: Array, params: Array) -> SymmetricBlocks: ...

    def outer_products(self, slopes: Array) -> SymmetricBlocks: ...


class PassSums(NamedTuple):
    """Weighted sums over rows. The loss is minus the log-likelihood."""

    weight: Array
    loss: Array | None
    residual: Array  # of the absolute derivatives in the scores, which scales the stopping rule
    gradient: Array
    # "per_class" gives the diagonal blocks (K, p, p); "diagonal" gives (2, K, p), which holds
    # those blocks' first rows and their diagonals.
    hessian: SymmetricBlocks | Array | None


def derivatives(
    block: Block, model: RowModel, layout: Layout, request: Request, theta: Array
) -> PassSums:
    """Return a block's loss and derivatives at theta."""
    loss, first, second = terms_at(block, model, layout, request, theta)
    hessian: SymmetricBlocks | Array | None = None
    if request.hessian == "full" and model.is_grouped:
        groups = cast(Groups, block.on_columns(np.arange(layout.width)))
        linear = scores(block, layout.coefficients(theta))
        hessian = groups.hessian(model, linear, layout.params(theta))
    elif second is not None and request.hessian == "full":
        hessian = SymmetricBlocks.of(block, layout, second, request.single)
    elif second is not None:
        own = second[: layout.n_scores]
        if request.hessian == "per_class":
            hessian = block.gram(own, request.single)
        else:
            hessian = namespace(own).stack([block.weighted_sum(own), block.weighted_squares(own)])
    return PassSums(
        block.weight.sum(-1),
        None if loss is None else loss.sum(-1),
        abs(first[..., : layout.n_scores, :]).sum((-2, -1)),
        in_theta(block, layout, first),
        hessian,
    )


def gradient_products(
    block: Block, model: RowModel, layout: Layout, theta: Array
) -> SymmetricBlocks:
    """Return the summed outer products of the weighted gradients of the rows, or of the groups."""
    slopes = terms_at(block, model, layout, GRADIENT_ALONE, theta).gradient
    if model.is_grouped:
        return cast(Groups, block).outer_products(slopes)
    return SymmetricBlocks.of(block, layout, slopes[:, None] * slopes)


def terms_at(
    block: Block, model: RowModel, layout: Layout, request: Request, theta: Array
) -> RowTerms:
    """Return each row's loss and its derivatives in the row's inputs, at theta."""
    linear = scores(block, layout.coefficients(theta))
    return block.row_terms(model, request, linear, layout.params(theta))


def in_theta(block: Block, layout: Layout, values: Array) -> Array:
    """Sum derivatives in each row's inputs, (..., S, n), into derivatives in theta."""
    if not layout.n_params:
        return layout.join(block.weighted_sum(values))
    of_scores, of_params = values[..., : layout.n_scores, :], values[..., layout.n_scores :, :]
    return layout.join(block.weighted_sum(of_scores), of_params.sum(-1))


class Moments(NamedTuple):
    """The weighted mean and population variance of each column, the intercept's included."""

    mean: Array  # (p,)
    variance: Array  # (p,); exactly 0 for a constant column

    @classmethod
    def of(cls, rows: Summable) -> "Moments":
        """Take one pass. The rows must lie near the origin, or the variance cancels."""
        return cls.of_sums(rows.sum(cls.sums))

    @classmethod
    def of_sums(cls, sums: Array) -> "Moments":
        mean, square = sums / sums[0, 0]
        variance, noise = square - mean**2, 256 * float(np.finfo(sums.dtype).eps) * square
        return cls(mean, namespace(sums).where(variance > noise, variance, 0))

    @staticmethod
    def sums(block: Block) -> Array:
        """Return a block's weighted sums of each column and of its squares, as (2, p)."""
        sums = block.weighted_sum(block.weight), block.weighted_squares(block.weight)
        return namespace(*sums).stack(sums)
