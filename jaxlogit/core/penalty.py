"""The elastic net (Zou and Hastie, 2005), and which entries of theta may move at all."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from jaxlogit.core.arrays import Array, Scalar, namespace, plus_diagonal
from jaxlogit.core.layout import Layout


class Penalty(NamedTuple):
    """Σ ridge θ²/2 + lasso |θ|. Arrays are shaped like theta; the first two may differ by fit."""

    ridge: Array
    lasso: Array | None  # None where it is known to be absent
    free: Array  # the other entries stay where they start
    unpenalised: Array  # neither this penalty nor a prior acts on them
    layout: Layout
    shift_invariant: Array | bool = False  # the loss ignores a number added to all K scores

    @classmethod
    def of(
        cls,
        layout: Layout,
        strength: Scalar,
        l1_ratio: Scalar | None,
        factor: Array,
        *,
        scale: Scalar = 1.0,
        intercept: Array | bool = True,
        shift_invariant: Array | bool = False,
        reference: int = -1,
        has_prior: Array | None = None,
    ) -> "Penalty":
        """Return the elastic net on each coefficient times its column's `scale`.

        `factor`, `scale` and `has_prior` have an entry for each column, the intercept's first.
        Without a penalty or a prior to choose among equal models, a shift-invariant likelihood
        has its `reference` class held at zero.
        """
        xp = namespace(strength, l1_ratio, factor, scale, intercept, shift_invariant)
        lasso = None if l1_ratio is None else strength * l1_ratio * factor * scale
        ridge = strength * (1 if l1_ratio is None else 1 - l1_ratio) * factor * scale**2
        unpenalised = ridge == 0 if lasso is None else (ridge == 0) & (lasso == 0)
        free = ((xp.arange(layout.width) > 0) | intercept)[None]
        if has_prior is not None:
            unpenalised &= ~has_prior
        if layout.n_scores > 1:
            is_reference = xp.arange(layout.n_scores)[:, None] == reference % layout.n_scores
            free = free & ~(is_reference & shift_invariant & (strength == 0) & (has_prior is None))
        return cls(
            layout.by_column(ridge),
            None if lasso is None else layout.by_column(lasso),
            layout.join(free, True),
            layout.by_column(unpenalised, True),
            layout,
            shift_invariant,
        )

    def scaled(self, strength: Scalar) -> "Penalty":
        """Return this penalty times a positive number, or times a column of them, (fits, 1)."""
        lasso = None if self.lasso is None else strength * self.lasso
        return self._replace(ridge=strength * self.ridge, lasso=lasso)

    def on_columns(self, columns: Array) -> "Penalty":
        """Return the penalty of a model that has only these columns."""
        layout, indices = self.layout, self.layout.indices(columns)
        return Penalty(
            self.ridge[..., indices],
            None if self.lasso is None else self.lasso[..., indices],
            self.free[indices],
            self.unpenalised[indices],
            replace(layout, width=len(columns)),
            self.shift_invariant,
        )

    @property
    def known_lasso(self) -> Array:
        """The lasso's weights, of a penalty that has them."""
        assert self.lasso is not None
        return self.lasso

    @property
    def covers_all_slopes(self) -> bool:
        """Whether a penalty or a prior acts on every coefficient but the intercepts."""
        return not self.layout.coefficients(self.unpenalised)[:, 1:].any()

    @property
    def shiftable(self) -> Array:
        """The columns, (p,), whose coefficients can all shift together at no cost in loss."""
        return cast(Array, self.layout.coefficients(self.free).all(0) & self.shift_invariant)

    @property
    def at_risk(self) -> Array:
        """The entries that can be aliased or separated, with one class held as the reference."""
        layout, risky = self.layout, self.free & self.unpenalised
        if layout.n_scores == 1:
            return risky
        is_last = np.arange(layout.n_scores)[:, None] == layout.n_scores - 1
        return risky & ~layout.join(is_last & self.shiftable, False)

    def value(self, theta: Array) -> Array:
        xp = namespace(theta, self.ridge)
        value = xp.vecdot(self.ridge * theta, theta) / 2
        return value if self.lasso is None else value + xp.vecdot(self.lasso, abs(theta))

    def least_subgradient(self, theta: Array, gradient: Array) -> Array:
        """Add the lasso term to a gradient, so that it is zero just where KKT conditions hold."""
        if self.lasso is None:
            return gradient
        xp = namespace(gradient)
        at_zero = gradient - xp.clip(gradient, -self.lasso, self.lasso)
        return xp.where(theta == 0, at_zero, gradient + self.lasso * xp.sign(theta))

    def predicted_change(self, theta: Array, target: Array, gradient: Array) -> Array:
        """Return the objective's change from theta to target: exact in the lasso, else linear."""
        xp = namespace(gradient, target)
        if self.lasso is None:
            return xp.vecdot(gradient, target - theta)
        # Term by term, since the two lasso norms would cancel to rounding error.
        return (gradient * (target - theta) + self.lasso * (abs(target) - abs(theta))).sum(-1)

    def regularised(self, hessian: Array, centred: Array | bool = False) -> Array:
        """Return the objective's Hessian from the loss's, with the identity where theta is fixed.

        See `without_shifts` for `centred`.
        """
        hessian = self.without_shifts(hessian, centred)
        return restrict(hessian, self.ridge, self.free)

    def without_shifts(self, hessian: Array, centred: Array | bool = False) -> Array:
        """Give a Hessian curvature along shifts of all classes, where it would be singular.

        That changes no step, provided that the gradient has no part along the shift: so in
        unpenalised columns, and in those that the caller keeps `centred` over the classes.
        """
        layout = self.layout
        if layout.n_scores == 1:
            return hessian
        xp = namespace(hessian)
        typical = layout.coefficients(hessian.diagonal()).mean(0) / layout.n_scores
        is_flat = (self.unpenalised[: layout.width] | centred) & self.shiftable
        block = xp.tile(xp.diag(xp.where(is_flat, typical, 0)), (layout.n_scores,) * 2)
        return hessian + (xp.pad(block, (0, layout.n_params)) if layout.n_params else block)

    def canonical(self, theta: Array) -> Array:
        """Shift all classes of each column to where its lasso and ridge terms are least.

        No probability changes, so a solver sees little or nothing of this direction. A lasso alone
        puts the median at zero (Friedman, Hastie and Tibshirani, 2010, section 4.1).
        """
        layout = self.layout
        if layout.n_scores == 1 or self.lasso is None:
            return theta
        xp, coef = namespace(theta), layout.coefficients(theta)
        ridge, lasso = self.ridge[: layout.width], self.lasso[: layout.width]
        # The minimum lies at a kink, or where the slope between two kinks is zero.
        balance = np.linspace(-1, 1, layout.n_scores + 1, dtype=theta.dtype)[:, None]
        levels = coef.mean(-2, keepdims=True) + balance * lasso / xp.where(ridge > 0, ridge, 1)
        mixed = xp.sort(xp.concatenate([coef, levels], axis=-2), axis=-2)[..., layout.n_scores, :]
        shift = xp.where(ridge > 0, mixed, xp.median(coef, axis=-2))
        return theta - layout.by_column(xp.where((lasso > 0) & self.shiftable, shift, 0))


def restrict(matrix: Array, diagonal: Scalar, free: Array) -> Array:
    """Add a diagonal to a matrix, and put the identity in the rows and columns not `free`."""
    xp = namespace(matrix, free)
    inside = xp.where(free[:, None] & free, matrix, 0)
    return plus_diagonal(
        inside, xp.where(free, diagonal, 1).astype(matrix.dtype if xp is not np else float)
    )
