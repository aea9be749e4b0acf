"""Stand-ins for the Hessian H that are easy to invert."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from jaxlogit.core.arrays import (
    Array,
    Scalar,
    cholesky,
    cholesky_solve,
    namespace,
    plus_diagonal,
    repeat_while,
)
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.layout import Layout
from jaxlogit.core.penalty import Penalty, restrict
from jaxlogit.core.row_derivatives import Request

# By the size of a float: the least pivot that is safe, and the least diagonal that is not zero.
_LIMITS = {8: (16 * 2.0**-52, 1e-304), 4: (16 * 2.0**-23, 1e-34)}
_SMALL_BLOCK = 128


class Preconditioner(Protocol):
    def solve(self, gradient: Array) -> Array:
        """Return H⁻¹g, for each gradient on the last axis."""


class Cholesky(NamedTuple):
    """A matrix as L Lᵀ, after adding the least multiple of its diagonal that makes that safe.

    That is Marquardt's damping, found as in Nocedal and Wright (2006), algorithm 3.3.
    """

    lower: Array
    damping: Scalar  # the multiple
    diagonal: Array  # that the damping multiplies: the matrix's own, if that is positive

    @classmethod
    def of(cls, matrix: Array) -> "Cholesky":
        xp, (least, tiny) = namespace(matrix), _LIMITS[matrix.dtype.itemsize]
        diagonal = abs(matrix.diagonal())
        diagonal = xp.where(diagonal > tiny, diagonal, 1)

        def is_unsafe(attempt: Cholesky) -> Array:
            return (attempt.damping < 1e12) & ~(attempt.least_pivot > least)

        def damped(attempt: Cholesky) -> Cholesky:
            damping = xp.maximum(30 * attempt.damping, 4 * least)
            # An indefinite matrix may have next to no diagonal beside large entries.
            unit = xp.maximum(diagonal, (xp.tril(matrix, -1) / diagonal * matrix).max(1))
            return cls(cholesky(plus_diagonal(matrix, damping * unit)), damping, unit)

        first = cls(cholesky(matrix), 0 * diagonal[0], diagonal)
        return repeat_while(xp, is_unsafe, damped, first)

    @property
    def least_pivot(self) -> Array:
        """The smallest share of a column that the columns before it do not explain."""
        return (self.lower.diagonal() ** 2 / self.diagonal).min()

    def inverse_root(self) -> np.ndarray:
        """Return the upper triangle R with R Rᵀ = H⁻¹."""
        scale = self.diagonal**-0.5
        return scale[:, None] * np.linalg.inv(scale[:, None] * self.lower).T

    def solve(self, gradient: Array) -> Array:
        return cholesky_solve(self.lower, gradient)


class PerClass(NamedTuple):
    """A matrix for each class, with nothing between classes."""

    blocks: list[Cholesky]
    roots: Array | None  # their `inverse_root`s, if they are small enough for one product to win

    @classmethod
    def of(cls, matrices: Iterable[Array]) -> "PerClass":
        blocks = list(map(Cholesky.of, matrices))
        is_small = len(blocks[0].lower) <= _SMALL_BLOCK
        return cls(blocks, np.array([each.inverse_root() for each in blocks]) if is_small else None)

    def solve(self, gradient: Array) -> Array:
        if self.roots is not None:
            columns = gradient.reshape(*gradient.shape[:-1], len(self.roots), -1, 1)
            return (self.roots @ (self.roots.mT @ columns)).reshape(gradient.shape)
        parts = np.split(gradient, len(self.blocks), axis=-1)
        return np.concatenate(list(map(Cholesky.solve, self.blocks, parts)), axis=-1)


class Diagonal(NamedTuple):
    """A matrix that is diagonal once the columns are centred."""

    centre: Array  # (K, p); 0 for the intercept, and everywhere if that is not free
    inverse: Array  # of the centred diagonal, shaped like theta
    layout: Layout

    @classmethod
    def of(cls, moments: Moments, curvature: Scalar, penalty: Penalty) -> "Diagonal":
        """Return the Hessian of uncorrelated columns, if all rows have this curvature."""
        xp, layout = namespace(moments.mean, curvature, penalty.ridge), penalty.layout
        free, (mean, variance) = layout.coefficients(penalty.free), moments
        centred = free[:, :1] & (xp.arange(layout.width) > 0)
        squares = xp.where(centred, variance, variance + mean**2)
        diagonal = layout.join(curvature * squares, xp.mean(curvature)) + penalty.ridge
        usable = penalty.free & (diagonal > 0)
        inverse = xp.where(usable, 1 / xp.where(usable, diagonal, 1), 0)
        return cls(xp.where(centred & layout.coefficients(usable), mean, 0), inverse, layout)

    @property
    def uncentred_inverse(self) -> Array:
        """One over the matrix's own diagonal."""
        inverse = self.layout.coefficients(self.inverse)
        first = namespace(inverse).where(inverse[:, :1] > 0, inverse[:, :1], 1)
        return self.inverse / (1 + self.layout.join(inverse * self.centre**2 / first))

    def centred_gradient(self, gradient: Array) -> Array:
        """Return the gradient in the coefficients of the centred columns."""
        return gradient - self.layout.join(
            self.centre * self.layout.coefficients(gradient)[..., :1]
        )

    def intercept_shift(self, theta: Array) -> Array:
        """Return what centring the columns adds to theta."""
        shift = (self.centre * self.layout.coefficients(theta)).sum(-1, keepdims=True)
        return self.layout.join(shift * (np.arange(self.layout.width) == 0))

    def solve(self, gradient: Array) -> Array:
        step = self.inverse * self.centred_gradient(gradient)
        return step - self.intercept_shift(step)


def preconditioner_of(
    request: Request, hessian: Array, penalty: Penalty, centred: Array | bool = False
) -> Preconditioner:
    """Return the preconditioner for a Point's Hessian. See `without_shifts` for `centred`."""
    if request.hessian == "full":
        return Cholesky.of(penalty.regularised(hessian, centred))
    if request.hessian == "per_class":
        ridge, free = map(penalty.layout.coefficients, (penalty.ridge, penalty.free))
        return PerClass.of(map(restrict, hessian, ridge, free))
    curvature = namespace(hessian).maximum(hessian[0, :, :1], np.finfo(hessian.dtype).eps)
    mean, square = hessian / curvature
    return Diagonal.of(Moments(mean, abs(square - mean**2)), curvature, penalty)
