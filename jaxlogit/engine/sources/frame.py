"""The coordinates that a fit is computed in, chosen so that rounding does no harm."""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Point


class Frame(NamedTuple):
    """Rows become (x - centre) @ basis. The intercepts, or the cuts, make up for the centre."""

    centre: Array  # (d,)
    basis: Array | None = None  # (d, d), for columns that are nearly collinear

    def apply(self, X: Array) -> Array:
        """Return rows (n, d) in this frame."""
        rows = X.astype(np.float64) - self.centre
        return rows if self.basis is None else rows @ self.basis

    def to_data(self, layout: Layout, theta: np.ndarray) -> np.ndarray:
        """Return theta in the data's own units. The map is linear."""
        result = np.array(layout.coefficients(theta))
        if self.basis is not None:
            result[..., 1:] = result[..., 1:] @ self.basis.T
        return _shifted(layout, result, layout.params(theta), -(result[..., 1:] @ self.centre))

    def from_data(self, layout: Layout, theta: np.ndarray) -> np.ndarray:
        """Return theta in this frame: the inverse of `to_data`."""
        result = np.array(layout.coefficients(theta))
        shift = result[..., 1:] @ self.centre
        if self.basis is not None:
            result[..., 1:] = result[..., 1:] @ np.linalg.inv(self.basis).T
        return _shifted(layout, result, layout.params(theta), shift)

    def adopt(self, layout: Layout, point: Point, other: "Frame") -> Point:
        """Return a point of another frame, which has no basis, in this one."""
        gradient = np.array(layout.coefficients(point.gradient))
        in_shift = -layout.params(point.gradient).sum() if layout.has_cuts else gradient[:, :1]
        gradient[:, 1:] += in_shift * (other.centre - self.centre)
        if self.basis is not None:
            gradient[:, 1:] = gradient[:, 1:] @ self.basis
        theta = self.from_data(layout, other.to_data(layout, point.theta))
        return point._replace(
            theta=theta, gradient=layout.join(gradient, layout.params(point.gradient))
        )


def centred(X: Array, centre: np.ndarray) -> Array:
    """Return X less its centre, in float64. A sparse X stays sparse where the centre is zero."""
    if isinstance(X, np.ndarray):
        return X - centre
    from scipy import sparse

    X = sparse.csr_array(X, dtype=np.float64)
    if not centre.any():
        return X
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(centre[None])


def _shifted(
    layout: Layout, coefficients: np.ndarray, params: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """Return a theta that acts as if `shift`, (..., K), were added to the scores."""
    if layout.has_cuts:
        return layout.join(coefficients, params - shift)
    coefficients[..., 0] += shift
    return layout.join(coefficients, params)
