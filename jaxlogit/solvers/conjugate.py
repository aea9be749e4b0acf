"""The minimum of a quadratic plus a lasso term, from products with a Hessian that is never formed.

Each round runs conjugate gradients on the coefficients that are non-zero or should be, with their
signs held, and then stops at zero any that crossed it. That may raise the value, and then none
joins until it has fallen again. This is a primal-dual active set method (Hintermüller, Ito and
Kunisch, 2002).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MOST_ROUNDS, _MOST_PRODUCTS = 30, 200  # the latter in one round
_CROSSING = 0.3  # of the squared residual: a round ends once as much has crossed zero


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
        x, slope, goal, has_lasso = self.theta, self.gradient, 0.0, self.lasso > 0
        best, least, may_join = x, 0.0, True
        for _ in range(_MOST_ROUNDS):
            sign = np.sign(np.where(x == 0, -slope, x)) * has_lasso
            mask = self.free & ((x != 0) | ~has_lasso | (may_join & (abs(slope) > self.lasso)))
            residual, solve = -(slope + self.lasso * sign) * mask, self._preconditioner(mask)
            if not (size := np.vdot(residual, solve(residual))) > goal:
                if may_join:
                    break
                may_join = True
                continue
            goal = goal or max(share * size, enough)
            step, product = self._conjugate_gradients(x, sign, residual, solve, goal)
            if (crosses := (x + step) * sign < 0).any():
                product = self._product(step := np.where(crosses, -x, step))
            x, slope = x + step, slope + product
            change = np.vdot(x - self.theta, slope + self.gradient) / 2
            change += np.vdot(self.lasso, abs(x) - abs(self.theta))
            if may_join := bool(change < least):
                best, least = x, change
        if least < 0 or not goal or not (self.ridge < self.diagonal).any():
            return best
        # The nearer the matrix is to a diagonal one, the less harm stopping at zero can do.
        damped = self._replace(ridge=np.maximum(10 * self.ridge, 0.01 * self.diagonal))
        return damped.minimum(share, enough)

    def _product(self, move: np.ndarray) -> np.ndarray:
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
        # A column with all its scores in the set has no curvature along the shift.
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
        for count in range(_MOST_PRODUCTS):
            product = self._product(direction)
            if not (curvature := np.vdot(direction, product)) > 0:
                break
            step += size / curvature * direction
            left -= size / curvature * product
            solved, last = solve(left), size
            if (size := np.vdot(left, solved)) <= goal:
                break
            if count % 2:
                crossed = np.minimum((x + step) * sign, 0)
                if np.vdot(crossed * self.diagonal, crossed) > _CROSSING * size:
                    break
            direction = solved + size / last * direction
        return step, residual - left
