"""The coordinates that a fit is computed in, chosen so that rounding does no harm."""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.objective import Point


class Frame(NamedTuple):
    """Rows become (x - centre) @ basis, inside each block and before any other product."""

    centre: Array  # (d,)
    basis: Array | None = None  # (d, d), for columns that are nearly collinear

    def apply(self, X: Array) -> Array:
        centred = X.astype(np.float64) - self.centre[None]
        return centred if self.basis is None else centred @ self.basis

    def to_data(self, theta: Array) -> Array:
        """Coefficients (..., p) in the data's own units. The map is linear."""
        coef = theta[..., 1:] if self.basis is None else theta[..., 1:] @ self.basis.T
        return np.concatenate([theta[..., :1] - (coef @ self.centre)[..., None], coef], axis=-1)

    def from_data(self, theta: Array) -> Array:
        coef = theta[..., 1:]
        intercept = theta[..., :1] + (coef @ self.centre)[..., None]
        if self.basis is not None:
            coef = coef @ np.linalg.inv(self.basis).T
        return np.concatenate([intercept, coef], axis=-1)

    def adopt(self, point: Point, other: "Frame") -> Point:
        """A point of another frame, which has no basis, in this one."""
        with np.errstate(all="ignore"):  # a run that diverged holds infinities
            first = point.gradient[:, :1]
            slopes = point.gradient[:, 1:] + first * (other.centre - self.centre)
            slopes = slopes if self.basis is None else slopes @ self.basis
            theta = self.from_data(other.to_data(point.theta))
        return point._replace(theta=theta, gradient=np.concatenate([first, slopes], axis=1))
