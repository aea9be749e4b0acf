"""The minimum of a quadratic plus a lasso term, from products with a Hessian that is never formed.

Each round runs conjugate gradients on the coefficients that are non-zero or should be, with their
signs held, and then stops at zero any that crossed it (after Moré and Toraldo, 1991).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MOST_ROUNDS, _MOST_PRODUCTS = 30, 200  # the latter in one round
_ROUND_GAIN = 0.1  # of the squared residual, after which a round ends if a sign has changed
STAT=[0,0,0,0]

class ImplicitQuadratic(NamedTuple):
    """gᵀd + dᵀ(H + diag(ridge))d / 2 + Σ lasso |theta + d|, over arrays of shape (K, p)."""

    times: Callable[[np.ndarray], np.ndarray]  # by H
    diagonal: np.ndarray  # of H
    ridge: np.ndarray  # with enough damping to make the sum positive definite
    gradient: np.ndarray
    theta: np.ndarray
    lasso: np.ndarray
    free: np.ndarray

    def minimum(self, share: float, enough: float) -> np.ndarray:
        """Return theta + d, once the squared residual has fallen to this `share`, or to `enough`.

        The residual is the least subgradient, over the root of the diagonal.
        """
        x, slope, goal = self.theta, self.gradient, None
        for _ in range(_MOST_ROUNDS):
            is_zero = x == 0
            sign = np.sign(np.where(is_zero, -slope, x))
            mask = self.free & (~is_zero | (abs(slope) >= self.lasso))
            residual, solve = -(slope + self.lasso * sign) * mask, self._preconditioner(mask)
            size = np.vdot(residual, solve(residual))
            if not size > (goal or 0):
                break
            goal = goal or max(share * size, enough)
            STAT[1]+=1
            sign *= self.lasso > 0
            step, product = self._conjugate_gradients(x, sign, residual, solve, goal)
            move, product = self._projected(x, sign, residual, step, product)
            if not move.any():
                break
            x, slope = x + move, slope + product
        return x

    def _product(self, move: np.ndarray) -> np.ndarray:
        STAT[0]+=1
        return self.times(move) + self.ridge * move

    def _preconditioner(self, mask: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Invert the diagonal; with several scores, less the part that a common shift cancels.

        That is a matrix of rank one for each column, so Sherman and Morrison's formula applies.
        """
        inverse = mask / (self.diagonal + self.ridge)
        if len(mask) == 1:
            return lambda residual: inverse * residual
        shares, total = inverse * self.diagonal, self.diagonal.sum(0)
        rest = (self.diagonal * (1 - shares)).sum(0)
        gain = 1 / (rest + total * (0.1 / len(mask)) + np.finfo(float).tiny)
        return lambda residual: inverse * residual + shares * (gain * (shares * residual).sum(0))

    def _conjugate_gradients(
        self,
        x: np.ndarray,
        sign: np.ndarray,
        residual: np.ndarray,
        solve: Callable[[np.ndarray], np.ndarray],
        goal: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a step towards the minimum with these signs, and the matrix times that step."""
        step, left, direction = np.zeros_like(x), residual.copy(), solve(residual)
        size = np.vdot(left, direction)
        checked, gained = size, 0.0
        for count in range(_MOST_PRODUCTS):
            product = self._product(direction)
            if not (curvature := np.vdot(direction, product)) > 0:
                break
            step += size / curvature * direction
            left -= size / curvature * product
            solved, last = solve(left), size
            if (size := np.vdot(left, solved)) <= goal:
                break
            if count % 2:  # would stopping at zero undo more than is left to gain?
                crossed = np.minimum((x + step) * sign, 0)
                if np.vdot(crossed * self.diagonal, crossed) > CROSS * size:
                    break
            direction = solved + size / last * direction
        return step, residual - left

    def _projected(
        self,
        x: np.ndarray,
        sign: np.ndarray,
        residual: np.ndarray,
        step: np.ndarray,
        product: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a share of the step, stopped at zero, that descends; and the matrix times it."""
        for length in 0.25 ** np.arange(12):
            if not (crosses := (x + length * step) * sign < 0).any():
                return length * step, length * product
            move = np.where(crosses, -x, length * step)
            moved = self._product(move)
            STAT[2]+=1
            if np.vdot(move, residual - moved / 2) > 0:
                return move, moved
        return 0 * step, 0 * product
import os
CROSS=float(os.environ.get('CROSS',.3))
