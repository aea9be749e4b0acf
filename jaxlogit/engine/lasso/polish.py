"""Finish several fits that start near their optima, on one Hessian and shared passes.

Only the gradient must be exact, so the Hessian may be a neighbour's, sampled and in float32; BFGS
corrects it for each member. There is no line search: a member that does not close in is given back
unconverged, for a solver that has one.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.objective import Penalty
from jaxlogit.engine.lasso.working_set import Anchor, WorkingSet
from jaxlogit.solvers.loop import stopping_error
from jaxlogit.solvers.quadratic import Face, Quadratic, damping

_MOST_STEPS = 30
_PATIENCE = 3
_SINGLE_DAMPING = 1e-6


class Polished(NamedTuple):
    thetas: np.ndarray
    errors: np.ndarray  # by the stopping rule, before the last step
    steps: np.ndarray


def polish(
    working: WorkingSet, strengths: np.ndarray, thetas: np.ndarray, tol: float, is_retry: bool
) -> Polished:
    """Each member's penalty is a multiple of the working set's. A retry favours the first."""
    anchor = working.anchor_near(thetas[0 if is_retry else len(thetas) // 2], exact=is_retry)
    count, (gradients, residuals) = len(thetas), working.gradients(thetas)
    # Curvature fades with the residuals, so scale each objective to suit the anchor.
    scales = np.clip(np.nan_to_num(anchor.residual / residuals, nan=1), 0.5, 2)
    stepper = _Stepper(working.penalty, strengths * scales, anchor)
    best = Polished(thetas.copy(), np.full(count, np.inf), np.zeros(count, int))
    going, idle = np.ones(count, bool), np.zeros(count, int)
    for _ in range(_MOST_STEPS):
        x, slope = thetas.reshape(count, -1), gradients.reshape(count, -1) * scales[:, None]
        targets, decrements = stepper.step(x, slope, going)
        thetas = targets.reshape(thetas.shape)
        errors = stopping_error(decrements / scales, residuals)
        idle = np.where(errors < 0.7 * best.errors, 0, idle + 1)
        better = going & (errors < best.errors)
        best.thetas[better], best.errors[better] = thetas[better], errors[better]
        best.steps[going] += 1
        going &= (errors > tol) & (idle < _PATIENCE) & (errors < 4 * best.errors)
        if not going.any():
            break
        gradients, residuals = working.gradients(thetas)
    return best


class _Stepper:
    """L-BFGS on each member's face, and a proximal Newton step where the face must change."""

    def __init__(self, unit: Penalty, strengths: np.ndarray, anchor: Anchor) -> None:
        n_scores, self.anchor, self.free = len(unit.free), anchor, unit.free.ravel()
        ridge, lasso = unit.ridge, 0 * unit.ridge if unit.lasso is None else unit.lasso
        self.lasso = np.outer(strengths, np.tile(lasso, n_scores))
        self.ridge = np.outer(strengths, np.tile(ridge, n_scores))
        self.diagonal = self.ridge + damping(anchor.hessian, _SINGLE_DAMPING)
        self.has_lasso = unit.lasso is not None
        self.faces: dict[int, Face] = {}
        self.masks = np.zeros(self.lasso.shape, bool)
        self.last: tuple[np.ndarray, np.ndarray] | None = None
        self.pairs: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def step(
        self, x: np.ndarray, slope: np.ndarray, going: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each member's target and decrement, from the loss's slope. One not `going` stays."""
        gradient, hessian = (slope + self.ridge * x) * self.free, self.anchor.hessian
        if self.last is None:
            self.masks = self.free & ((x != 0) | (self.lasso == 0))
            enters = (~self.masks & (abs(gradient) > self.lasso)).any(1)
            for m in np.flatnonzero(~enters).tolist():
                face = Face.of(self._model(m, x, gradient), self.masks[m].copy(), self.anchor.face)
                self.faces[m] = self.anchor.face = face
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
            slope = abs(gradient - step.astype(hessian.dtype) @ hessian)
            changes = np.where(self.masks, targets * x <= 0, slope > self.lasso) & (self.lasso > 0)
            for m in np.flatnonzero(going & (enters | (changes & self.free).any(1))).tolist():
                targets[m], decrements[m] = self._change_face(m, self._model(m, x, gradient))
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

    def _model(self, m: int, x: np.ndarray, gradient: np.ndarray) -> Quadratic:
        hessian = self.anchor.hessian
        return Quadratic(hessian, self.diagonal[m], gradient[m], x[m], self.lasso[m], self.free)

    def _change_face(self, m: int, model: Quadratic) -> tuple[np.ndarray, float]:
        target, face = model.minimum(self.faces.get(m, self.anchor.face))
        self.faces[m], self.masks[m], self.anchor.face = face, face.mask, face
        for move, _, weight in self.pairs:
            weight[m] *= not move[m, ~face.mask].any()
        x = model.theta
        return target, -(model.gradient @ (target - x) + model.lasso @ (abs(target) - abs(x)))
