"""The one objective: the weighted mean loss, plus a penalty."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.core.derivatives import Curvature, derivatives, over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows, Summable


class Penalty(NamedTuple):
    """Σ ridge θ²/2 + lasso |θ|, and which coefficients may move at all."""

    ridge: Array  # (p,)
    lasso: Array | None  # (p,); None where it is known to be absent
    free: Array  # (K, p)

    @classmethod
    def of(
        cls,
        strength: Array,
        l1_ratio: Array | None,
        factor: Array,
        scale: Array,
        n_scores: int,
        intercept: bool,
        reference: int = -1,
    ) -> "Penalty":
        """The elastic net on coefficients times `scale`. `factor` is (p,), and 0 at first."""
        xp = namespace(strength, l1_ratio, factor, scale)
        lasso = None if l1_ratio is None else strength * l1_ratio * factor * scale
        ridge = strength * (1 if l1_ratio is None else 1 - l1_ratio) * factor * scale**2
        columns, classes = xp.arange(len(factor))[None], xp.arange(n_scores)[:, None]
        # Without a penalty to choose among equal models, the reference class stays at zero.
        anchored = (classes == reference % n_scores) & (n_scores > 1) & (strength == 0)
        return cls(ridge, lasso, ((columns > 0) | intercept) & ~anchored)

    @property
    def unpenalised(self) -> Array:
        """(p,)."""
        return (self.ridge == 0) & (True if self.lasso is None else self.lasso == 0)

    def l1_norm(self, theta: Array) -> Array:
        return 0 if self.lasso is None else (self.lasso[None] * abs(theta)).sum()

    def value(self, theta: Array) -> Array:
        return (self.ridge[None] * theta**2).sum() / 2 + self.l1_norm(theta)

    def least_subgradient(self, theta: Array, gradient: Array) -> Array:
        """The gradient with the lasso term: zero exactly where the KKT conditions hold."""
        if self.lasso is None:
            return gradient
        xp, lasso = namespace(gradient), self.lasso[None]
        at_zero = gradient - xp.clip(gradient, -lasso, lasso)
        return xp.where(theta == 0, at_zero, gradient + lasso * xp.sign(theta))


class Point(NamedTuple):
    """The objective, evaluated."""

    theta: Array
    value: Array
    gradient: Array  # of all but the lasso term; 0 where a coefficient is not free
    curvature: Array | None  # of the mean loss alone, as `curvature_sums` lays it out
    residual: Array  # the mean size of the row gradients
    weight: Array  # of all rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    likelihood: Likelihood
    rows: Summable
    penalty: Penalty
    total_weight: Array | None = None  # what the mean divides by, if not the rows' own weight

    def evaluate(self, theta: Array, curvature: Curvature | None = None) -> Point:
        """One pass over the rows."""
        sums = self.rows.sum(derivatives, self.likelihood, curvature, theta)
        weight = sums.weight if self.total_weight is None else self.total_weight
        gradient = sums.gradient / weight + self.penalty.ridge[None] * theta
        second = sums.curvature
        return Point(
            theta,
            sums.loss / weight + self.penalty.value(theta),
            namespace(gradient).where(self.penalty.free, gradient, 0),
            None if second is None else second / weight.astype(second.dtype),
            sums.residual / weight,
            weight,
        )


def whole_objective(likelihood: Likelihood, rows: Rows, penalty: Penalty, theta: Array) -> Array:
    """The objective's value in one piece, which JAX can differentiate in every argument."""
    scores = rows.scores(theta)
    unweighted = over_rows(likelihood, scores, rows.y, jnp.ones_like(rows.weight))
    # Masking a result would leave its NaN in the gradient, so mask the scores too.
    usable = (rows.weight != 0) | jnp.isfinite(unweighted)
    terms = over_rows(likelihood, jnp.where(usable[None], scores, 0), rows.y, rows.weight)
    return -terms.sum() / rows.weight.sum() + penalty.value(theta)
