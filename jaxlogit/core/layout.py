"""Where each coefficient and parameter lies in theta, the flat vector that solvers work on."""

from dataclasses import dataclass
from typing import cast

import jax
import numpy as np

from jaxlogit.core.arrays import Array, namespace


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """Theta is K rows of p coefficients, each with its intercept first, and then Q parameters.

    Any leading axes of theta count fits.
    """

    n_scores: int  # K
    width: int  # p
    n_params: int = 0  # Q
    has_cuts: bool = False  # the parameters divide one score into classes, in place of an intercept

    @property
    def n_coefficients(self) -> int:
        return self.n_scores * self.width

    @property
    def size(self) -> int:
        return self.n_scores * self.width + self.n_params

    def coefficients(self, theta: Array) -> Array:
        """Return the coefficients, as (..., K, p)."""
        flat = theta[..., : -self.n_params] if self.n_params else theta
        return flat.reshape(*theta.shape[:-1], self.n_scores, self.width)

    def columns_in(self, mask: Array) -> Array:
        """Return the columns, (p,), that have a coefficient in a mask shaped like theta."""
        return cast(Array, self.coefficients(mask).any(0))

    def relative_to(self, theta: Array, held: Array) -> Array:
        """Subtract from each column's coefficients the one that is `held`, a mask of theta."""
        return theta - self.by_column(self.coefficients(theta * held).sum(0))

    def params(self, theta: Array) -> Array:
        """Return the likelihood's own parameters, as (..., Q)."""
        return theta[..., self.n_scores * self.width :]

    def join(self, coefficients: Array, params: Array | float = 0) -> Array:
        """Return theta from coefficients (..., K, p) and parameters that broadcast to (..., Q)."""
        flat = coefficients.reshape(*coefficients.shape[:-2], self.n_scores * self.width)
        if not self.n_params:
            return flat
        xp = namespace(flat, params)
        params = xp.broadcast_to(xp.asarray(params, flat.dtype), (*flat.shape[:-1], self.n_params))
        return xp.concatenate([flat, params], axis=-1)

    def by_column(self, values: Array, params: Array | float = 0) -> Array:
        """Return a theta that repeats one value for each column, (..., p), for every score."""
        repeated = values[..., None, :]
        if self.n_scores > 1:
            repeated = repeated.repeat(self.n_scores, axis=-2)
        return self.join(repeated, params)

    def indices(self, columns: Array) -> Array:
        """Return the places in theta of these columns' coefficients, and of the parameters."""
        if self.n_scores == 1 and not self.n_params:
            return columns
        xp, kind = namespace(columns), columns.dtype
        starts = self.width * np.arange(self.n_scores, dtype=kind)[:, None]
        params = np.arange(self.n_coefficients, self.size, dtype=kind)
        return xp.concatenate([(starts + columns).ravel(), params])

    def among_inputs(self) -> np.ndarray:
        """Return theta's places in a flat (K + Q, p), where a parameter is a score's intercept."""
        return np.append(
            np.arange(self.n_coefficients),
            self.width * np.arange(self.n_scores, self.n_scores + self.n_params),
        )

    def for_users(self, theta: Array) -> tuple[Array, Array]:
        """Return (coef, intercept) as users see them: a model of one score has no class axis."""
        return split_intercept(self.coefficients(theta))


def split_intercept(coefficients: Array) -> tuple[Array, Array]:
    """Split (..., K, p) into (coef, intercept), without the class axis if K is 1."""
    if coefficients.shape[-2] == 1:
        coefficients = coefficients[..., 0, :]
    return coefficients[..., 1:], coefficients[..., 0]
