"""Stand-ins for the Hessian that are easy to invert. `solve(g)` gives H⁻¹g, shaped like theta."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxlogit.core.arrays import (
    Array,
    cholesky,
    namespace,
    plus_diagonal,
    repeat_while,
    solve_triangular,
)
from jaxlogit.core.derivatives import Curvature, Moments, assemble
from jaxlogit.core.objective import Penalty


class Factored(NamedTuple):
    """A block-diagonal matrix, as Cholesky factors after scaling to a unit diagonal."""

    lower: Array  # (blocks, q, q)
    scale: Array  # (blocks, q)
    damping: Array  # what the diagonal needed to make the matrix safely positive definite

    @classmethod
    def of(cls, matrices: Array) -> "Factored":
        xp, limits = namespace(matrices), np.finfo(matrices.dtype)
        diagonal = abs(xp.diagonal(matrices, axis1=1, axis2=2))
        scale = xp.where(diagonal > 1e4 * float(limits.tiny), diagonal, 1) ** -0.5
        scaled = matrices * scale[:, :, None] * scale[:, None, :]
        least = 16 * float(limits.eps)

        def unsafe(attempt: Factored) -> Array:
            return ~(attempt.least_pivot > least) & (attempt.damping < 1e12)

        def damp(attempt: Factored) -> Factored:
            damping = xp.where(attempt.damping < 0, 0, xp.maximum(30 * attempt.damping, 4 * least))
            return cls(cholesky(plus_diagonal(scaled, damping)), scale, damping)

        zeros = xp.broadcast_to(xp.zeros((), scaled.dtype), scaled.shape)
        untried = cls(zeros, scale, -xp.ones_like(scale[0, 0]))
        return repeat_while(unsafe, damp, untried)

    @property
    def least_pivot(self) -> Array:
        """The smallest share of a column that the columns before it do not explain."""
        xp = namespace(self.lower)
        return xp.diagonal(self.lower, axis1=1, axis2=2).min() ** 2

    def solve(self, gradient: Array) -> Array:
        half = solve_triangular(self.lower, self.scale * gradient.reshape(self.scale.shape))
        whole = solve_triangular(self.lower, half, transposed=True)
        return (self.scale * whole).reshape(gradient.shape)


class PerClass(NamedTuple):
    """A matrix for each class, with nothing between classes."""

    blocks: list[Factored]

    def solve(self, gradient: Array) -> Array:
        steps = [block.solve(own) for block, own in zip(self.blocks, gradient, strict=True)]
        return namespace(gradient).stack(steps)


class Diagonal(NamedTuple):
    """A matrix that is diagonal once the columns are centred."""

    centre: Array  # (K, p); 0 for the intercept, and everywhere if that is not free
    inverse: Array  # (K, p)

    @classmethod
    def of(cls, moments: Moments, bend: Array, penalty: Penalty) -> "Diagonal":
        """For rows that all have the curvature `bend`, and columns that are uncorrelated."""
        xp = namespace(moments.mean, bend, penalty.ridge)
        mean, variance = (xp.broadcast_to(each, penalty.free.shape) for each in moments)
        centred = penalty.free[:, :1] & (xp.arange(mean.shape[1])[None] > 0)
        diagonal = bend * xp.where(centred, variance, variance + mean**2) + penalty.ridge[None]
        usable = penalty.free & (diagonal > 0)
        inverse = xp.where(usable, 1 / xp.where(usable, diagonal, 1), 0)
        return cls(xp.where(centred & usable, mean, 0), inverse)

    @property
    def uncentred_inverse(self) -> Array:
        """One over the matrix's own diagonal."""
        xp, first = namespace(self.inverse), self.inverse[:, :1]
        return self.inverse / (1 + self.inverse * self.centre**2 / xp.where(first > 0, first, 1))

    def solve(self, gradient: Array) -> Array:
        xp = namespace(gradient, self.inverse)
        step = self.inverse * (gradient - self.centre * gradient[:, :1])
        intercept = step[:, :1] - (self.centre * step).sum(1, keepdims=True)
        return xp.concatenate([intercept, step[:, 1:]], axis=1)


class Metric(Protocol):
    def solve(self, gradient: Array) -> Array: ...


def metric_of(curvature: Curvature, sums: Array, penalty: Penalty, centred: bool = False) -> Metric:
    """The metric for a Point's curvature. See `hessian` for `centred`."""
    if curvature.part == "full":
        return Factored.of(hessian(sums, penalty, centred)[None])
    if curvature.part == "per_class":
        pairs = zip(sums[:, None], penalty.free[:, None], strict=True)
        return PerClass(
            [Factored.of(restrict(own, penalty.ridge[None], free)) for own, free in pairs]
        )
    bend = namespace(sums).maximum(sums[0, :, :1], np.finfo(sums.dtype).eps)
    mean, square = sums / bend[None]
    return Diagonal.of(Moments(mean, abs(square - mean**2)), bend, penalty)


def hessian(sums: Array, penalty: Penalty, centred: bool = False) -> Array:
    """The objective's (Kp, Kp) Hessian on the free coefficients, from the full curvature.

    `centred` promises that each column's coefficients sum to zero over the classes.
    """
    xp, (n_scores, p) = namespace(sums), penalty.free.shape
    matrix = assemble(sums)
    if n_scores > 1:
        # Adding one number to every class of a column leaves the loss as it is. Where the gradient
        # has no part along that line, giving it some curvature changes no step.
        typical = xp.diagonal(matrix).reshape(n_scores, p).mean(0) / n_scores
        flat = xp.where((penalty.unpenalised | centred) & penalty.free.all(0), typical, 0)
        matrix = matrix + xp.tile(xp.diag(flat), (n_scores, n_scores))
    ridge = xp.tile(penalty.ridge, n_scores)
    return restrict(matrix[None], ridge[None], penalty.free.reshape(1, -1))[0]


def restrict(matrices: Array, ridge: Array, free: Array) -> Array:
    """Add a ridge to a stack of matrices, and put the identity where a coefficient is not free."""
    xp = namespace(matrices, free)
    inside = xp.where(free[:, :, None] & free[:, None, :], matrices, 0)
    return plus_diagonal(inside, xp.where(free, ridge, 1))
