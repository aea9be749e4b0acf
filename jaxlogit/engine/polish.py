"""Finish several fits that start near their optima, on one Hessian and shared passes.

Only the gradient must be exact, so the Hessian may be a neighbour's, sampled and in float32; BFGS
corrects it for each member. There is no line search: a member that does not close in is given back
unconverged, for a solver that has one.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import Curvature, over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.core.rows import Rows
from jaxlogit.solvers.loop import stopping_error
from jaxlogit.solvers.proximal import narrowed
from jaxlogit.solvers.quadratic import Face, Quadratic, damping

SINGLE = Curvature(single=True)
NEAR = 0.05  # an error small enough for its theta to be worth going on from
ROWS_PER_COEFFICIENT = 48  # in a sample for the Hessian
_MOST_STEPS = 30
_PATIENCE = 3
_SINGLE_DAMPING = 1e-6


class Anchor(NamedTuple):
    """The Hessian of the mean loss at one point, on some columns."""

    theta: np.ndarray
    columns: np.ndarray
    hessian: np.ndarray

    def distance(self, theta: np.ndarray) -> float:
        """How far a typical row's score is from its value here."""
        move = (theta - self.theta)[:, self.columns].ravel().astype(self.hessian.dtype)
        return float(np.sqrt(abs(move @ self.hessian @ move / self.hessian[0, 0])))


class Members(NamedTuple):
    """Fits whose penalties are multiples of the objective's."""

    objective: Objective
    strengths: np.ndarray  # (M,)
    width: int  # passes are padded to this many members, so that they compile once

    def gradients(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As in a Point: each member's gradient and residual."""
        objective, (count, n_scores, p) = self.objective, thetas.shape
        stacked = np.zeros((self.width * n_scores, p))
        stacked[: count * n_scores] = thetas.reshape(-1, p)
        sums, sizes, weight = objective.rows.sum(_gradient_sums, objective.likelihood, stacked)
        ridge = self.strengths[:, None, None] * objective.penalty.ridge
        gradients = sums.reshape(-1, n_scores, p)[:count] / weight + ridge * thetas
        return np.where(objective.penalty.free, gradients, 0), sizes[:count] / weight

    def violations(self, gradients: np.ndarray) -> np.ndarray:
        """(M, p): the columns that the lasso could not hold at zero."""
        lasso = self.objective.penalty.lasso
        return abs(gradients).max(1) > (0 if lasso is None else self.strengths[:, None] * lasso)


class Polished(NamedTuple):
    thetas: np.ndarray
    errors: np.ndarray  # by the stopping rule, before the last step
    steps: np.ndarray


def polish(
    members: Members,
    thetas: np.ndarray,
    first: tuple[np.ndarray, np.ndarray],
    anchor: Anchor,
    tol: float,
) -> Polished:
    """`first` is `members.gradients(thetas)`. Only the anchor's columns may be non-zero."""
    count, columns = len(thetas), anchor.columns
    stepper = _Stepper(narrowed(members.objective.penalty, columns), members.strengths, anchor)
    outside = np.ones(thetas.shape[2], bool)
    outside[columns] = False
    best = Polished(thetas.copy(), np.full(count, np.inf), np.zeros(count, int))
    thetas, going, idle = thetas.copy(), np.ones(count, bool), np.zeros(count, int)
    gradients, residuals = first
    for _ in range(_MOST_STEPS):
        x, slope = (each.take(columns, 2).reshape(count, -1) for each in (thetas, gradients))
        targets, decrements = stepper.step(x, slope, going)
        errors = stopping_error(decrements, residuals)
        thetas[:, :, columns] = targets.reshape(count, -1, len(columns))
        if outside.any():  # another column must join, which takes another anchor
            escapes = (members.violations(gradients) & outside).any(1)
            going &= ~(escapes & (errors < 1e-3) & (best.errors < np.inf))
            errors = np.where(escapes, np.maximum(errors, max(2 * tol, 1e-4)), errors)
        idle = np.where(errors < 0.7 * best.errors, 0, idle + 1)
        better = going & (errors < best.errors)
        best.thetas[better], best.errors[better] = thetas[better], errors[better]
        best.steps[going] += 1
        going &= (errors > tol) & (idle < _PATIENCE) & (errors < 4 * best.errors)
        if not going.any():
            break
        gradients, residuals = members.gradients(thetas)
    return best


class _Stepper:
    """L-BFGS on each member's face, and a proximal Newton step where the face must change."""

    def __init__(self, unit: Penalty, strengths: np.ndarray, anchor: Anchor) -> None:
        n_scores, self.hessian, self.free = len(unit.free), anchor.hessian, unit.free.ravel()
        ridge, lasso = unit.ridge, 0 * unit.ridge if unit.lasso is None else unit.lasso
        self.lasso = np.outer(strengths, np.tile(lasso, n_scores))
        self.diagonal = np.outer(strengths, np.tile(ridge, n_scores))
        self.diagonal += damping(self.hessian, _SINGLE_DAMPING)
        self.has_lasso = unit.lasso is not None
        self.faces: dict[int, Face] = {}
        self.masks = np.zeros(self.lasso.shape, bool)
        self.last: tuple[np.ndarray, np.ndarray] | None = None
        self.pairs: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def step(
        self, x: np.ndarray, gradient: np.ndarray, going: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each member's target and decrement. One that is not `going` stays."""
        if self.last is None:
            self.masks = self.free & ((x != 0) | (self.lasso == 0))
            enters = (~self.masks & (abs(gradient) > self.lasso)).any(1)
            for m in np.flatnonzero(~enters).tolist():
                self.faces[m] = Face.of(self.hessian, self.diagonal[m], self.masks[m])
        else:
            move, bend = x - self.last[0], gradient - self.last[1]
            product = np.vecdot(move, bend)
            # A move off the face says nothing of the bend on it.
            is_sound = (product > 0) & ~((move != 0) & ~self.masks).any(1)
            self.pairs.append((move, bend, np.where(is_sound, 1 / product, 0)))
            enters = np.zeros_like(going)
        self.last = x, gradient
        pull = gradient + self.lasso * np.sign(x) if self.has_lasso else gradient
        step = self._two_loops(pull, going & ~enters)
        targets, decrements = x - step, np.vecdot(step, pull)
        if self.has_lasso:
            slope = abs(gradient - step.astype(self.hessian.dtype) @ self.hessian)
            changes = np.where(self.masks, targets * x <= 0, slope > self.lasso) & (self.lasso > 0)
            for m in np.flatnonzero(going & (enters | (changes & self.free).any(1))).tolist():
                targets[m], decrements[m] = self._change_face(m, x[m], gradient[m])
        return targets, decrements

    def _two_loops(self, pull: np.ndarray, going: np.ndarray) -> np.ndarray:
        alphas = []
        for move, bend, weight in reversed(self.pairs):
            alphas.append(weight * np.vecdot(move, pull))
            pull = pull - alphas[-1][:, None] * bend
        step = np.zeros_like(pull)
        for m in going.nonzero()[0]:
            step[m] = self.faces[int(m)].solve(pull[m])
        for (move, bend, weight), alpha in zip(self.pairs, reversed(alphas), strict=True):
            step += (alpha - weight * np.vecdot(bend, step))[:, None] * move
        return np.where(self.masks & going[:, None], step, 0)

    def _change_face(self, m: int, x: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        lasso = self.lasso[m]
        model = Quadratic(self.hessian, self.diagonal[m], gradient, x, lasso, self.free)
        target, face = model.minimum(self.faces.get(m))
        self.faces[m], self.masks[m] = face, face.mask
        for move, _, weight in self.pairs:
            weight[m] *= not move[m, ~face.mask].any()
        return target, -(gradient @ (target - x) + lasso @ (abs(target) - abs(x)))


def _gradient_sums(block: Rows, likelihood: Likelihood, thetas: Array) -> tuple[Array, ...]:
    """The members' coefficients are stacked, so that they share both products with X."""
    scores = block.scores(thetas)
    slopes, sizes, weight = block.per_row(row_slopes, likelihood, scores, block.y, block.weight)
    return block.pull(slopes), sizes, weight


def row_slopes(likelihood: Likelihood, scores: Array, y: Array, weight: Array) -> tuple[Array, ...]:
    # Without the barriers, XLA would redo these for each member, and the slopes for each column.
    y, weight = jax.lax.optimization_barrier((y.astype(scores.dtype), weight))

    def member(scores: Array) -> Array:
        return -over_rows(jax.grad(likelihood), scores, y, weight)

    slopes = jax.vmap(member)(scores.reshape(-1, likelihood.n_scores, len(y)))
    slopes = jax.lax.optimization_barrier(slopes)
    return slopes.reshape(scores.shape), abs(slopes).sum((1, 2)), weight.sum()
