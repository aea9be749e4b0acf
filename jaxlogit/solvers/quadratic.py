"""The minimum of a quadratic plus a lasso term, by Cholesky solves on an active set.

Coordinate descent crawls on correlated columns. Here each round jumps to the minimum on a *face*,
the coefficients that may be non-zero, or as near as their signs allow. Coefficients that reach zero
leave the face; once none does, those that break the KKT conditions join. The value never rises.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.arrays import Array, namespace, repeat_while, select
from jaxlogit.solvers.metric import Factored, restrict

_MOST_ROUNDS = 100
_LEAST_ENTRANTS = 32


class Face(NamedTuple):
    """Some coefficients, and the Hessian on them, factored."""

    mask: Array
    factor: Array

    @classmethod
    def of(cls, hessian: Array, diagonal: Array, mask: Array) -> "Face":
        """For `hessian + diag(diagonal)`. The host leaves out what compiled code must mask."""
        if namespace(hessian, mask) is not np:
            return cls(mask, Factored.of(restrict(hessian[None], diagonal[None], mask[None])))
        from scipy.linalg import lapack

        factor = lapack.spotrf if hessian.dtype == np.float32 else lapack.dpotrf
        inside = mask.nonzero()[0]
        for damping in (0, 1e-5, 1e-3, 1, 1e3):
            matrix = hessian.take(inside, 0).take(inside, 1)
            own = matrix.ravel()[:: len(inside) + 1]
            own += diagonal[inside] + damping * abs(own)
            lower, failed = factor(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                return cls(mask, lower)
        return cls(mask, lower * np.nan)

    def solve(self, vector: Array) -> Array:
        """H⁻¹v on the face, and zero off it."""
        if isinstance(self.factor, Factored):
            return self.factor.solve(namespace(vector).where(self.mask, vector, 0))
        from scipy.linalg import blas

        solve = blas.strsv if self.factor.dtype == np.float32 else blas.dtrsv
        result = np.zeros(len(vector))
        if len(self.factor):
            half = solve(self.factor, vector[self.mask], lower=True)
            result[self.mask] = solve(self.factor, half, lower=True, trans=True)
        return result


class _Round(NamedTuple):
    x: Array
    slope: Array  # of the quadratic at x
    mask: Array  # the face to try next
    face: Face  # the one tried last
    finished: Array
    count: Array


class Quadratic(NamedTuple):
    """gᵀd + dᵀ(H + diag(diagonal))d / 2 + Σ lasso |theta + d|, over flat vectors."""

    hessian: Array
    diagonal: Array  # a ridge, and enough damping to make every face invertible
    gradient: Array
    theta: Array
    lasso: Array
    free: Array

    def minimum(self, known: Face | None = None) -> tuple[Array, Face]:
        """theta + d, with exact zeros, and its face. `known` is a face to try first."""
        xp = namespace(self.gradient)
        mask = self._widened(self.theta, self.gradient) if known is None else known.mask
        # Compiled code needs a Face of the right shape to start from; the compiler drops its work.
        zero = xp.zeros_like(self.gradient[0])
        blank = None if xp is np else Factored(0 * self.hessian[None], 0 * self.theta[None], zero)
        first = _Round(self.theta, self.gradient, mask, known or Face(mask, blank), zero > 0, zero)
        last = repeat_while(lambda r: ~r.finished & (r.count < _MOST_ROUNDS), self._advance, first)
        return last.x, last.face

    def _widened(self, x: Array, slope: Array) -> Array:
        """The face of x, and the worst violators: too many at once would make it singular."""
        xp = namespace(x, slope)
        mask = self.free & ((x != 0) | (self.lasso == 0))
        outside = self.free & ~mask
        excess = xp.where(outside, abs(slope), 0) / xp.where(outside, self.lasso, 1)
        violates = excess > 1 + 64 * float(np.finfo(x.dtype).eps)
        room = xp.maximum(mask.sum() // 2, _LEAST_ENTRANTS)
        return mask | (violates & (excess >= xp.sort(excess)[xp.maximum(len(x) - room, 0)]))

    def _advance(self, state: _Round) -> _Round:
        xp, x = namespace(state.slope), state.x
        is_known = xp is np and state.count == 0 and state.face.factor is not None
        face = state.face if is_known else Face.of(self.hessian, self.diagonal, state.mask)
        sign = xp.where(x != 0, xp.sign(x), -xp.sign(state.slope))
        pull = state.slope + self.lasso * sign
        step = -face.solve(pull)
        inward = (step * sign < 0) & (self.lasso > 0)
        reach = xp.where(inward, -x / xp.where(inward, step, 1), np.inf)  # where each one hits zero

        def whole() -> _Round:
            slope = state.slope + self._times(step[None])[0]
            mask = self._widened(x + step, slope)
            return _Round(x + step, slope, mask, face, ~(mask & ~face.mask).any(), state.count + 1)

        def projected() -> _Round:
            first = xp.where(reach > 0, xp.minimum(reach, 1), 1).min()
            powers = first ** xp.asarray([0, 0.25, 0.5, 0.75], x.dtype)
            lengths = xp.concatenate([powers, xp.stack([(1 + first) / 2, first, 0 * first])])
            moves = xp.where(
                reach[None] <= lengths[:, None], -x[None], lengths[:, None] * step[None]
            )
            bends = self._times(moves)
            values = (moves * (pull[None] + bends / 2)).sum(1)
            # Standing still is progress only if an entrant that points the wrong way leaves.
            best = xp.where((lengths > 0) | (reach == 0).any(), values, np.inf).argmin()
            mask = face.mask & (reach > lengths[best])
            slope = state.slope + bends[best]
            return _Round(x + moves[best], slope, mask, face, state.finished, state.count + 1)

        return select((reach <= 1).any(), projected, whole)

    def _times(self, moves: Array) -> Array:
        return moves.astype(self.hessian.dtype) @ self.hessian + moves * self.diagonal[None]


def damping(hessian: Array, share: float | None = None) -> Array:
    """A little of the diagonal. It shortens steps along flat directions, and moves no optimum."""
    xp, limits = namespace(hessian), np.finfo(hessian.dtype)
    share = float(limits.eps) ** 0.75 if share is None else share
    return share * abs(xp.diagonal(hessian)) + float(limits.tiny) ** 0.5
