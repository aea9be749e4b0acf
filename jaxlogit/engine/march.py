"""Down a path of penalties, several at a time, each batch starting from a guess by those before."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.engine import progress
from jaxlogit.engine.lasso import most_coefficients, padded_count, run_lasso
from jaxlogit.engine.polish import NEAR, ROWS_PER_COEFFICIENT, SINGLE, Anchor, Members, polish
from jaxlogit.engine.routes import run_auto
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.proximal import loss_hessian, most_urgent

_TRIES = 4  # Hessians, before the careful solver takes over a fit
_REACH = 16  # the ratio of penalties that one batch may span without a guide
_STALE = 0.3  # a change in the scores that calls for a new Hessian
_ALL_COLUMNS = 256  # coefficients: up to here, choosing among them saves nothing
_MOST_RIDGE = 600  # coefficients: past this, L-BFGS beats a factorisation for each penalty
_CANDIDATE = 0.85  # of the lasso's threshold


class Track:
    """A path's fits as they stand, by falling penalty and in the source's frame."""

    def __init__(
        self, strengths: np.ndarray, start: np.ndarray, spread: np.ndarray, guide: Any = None
    ) -> None:
        """`guide` is a like path's thetas, and `spread` each column's standard deviation."""
        count = len(strengths)
        self.strengths, self.start, self.spread, self.guide = strengths, start, spread, guide
        self.thetas = np.zeros((count, *start.shape))
        self.codes, self.steps = np.full(count, Code.RUNNING), np.zeros(count, int)
        self.is_near = np.zeros(count, bool)  # unfinished, but with a theta worth starting from

    def before(self, index: int) -> np.ndarray:
        """The nearest sound fit with a larger penalty."""
        sound = np.flatnonzero(self.codes[:index] != Code.DIVERGED)
        return self.thetas[sound[-1]] if len(sound) else self.start

    def guesses(self, batch: np.ndarray) -> np.ndarray:
        """The last move, continued. It fades if it has been fading, as it does near λ = 0."""
        known = np.flatnonzero(self.codes[: batch[0]] == Code.CONVERGED)[-3:]
        if len(known) == 0:
            fresh = self.start[None] if self.guide is None else self.guide[batch]
        else:
            own = self.thetas[known] - (0 if self.guide is None else self.guide[known])
            fresh = own[-1] + (0 if self.guide is None else self.guide[batch])
            if len(known) == 3:
                gaps = -np.diff(np.log(self.strengths[known]))
                speeds = np.diff(own, axis=0) / gaps[:, None, None]
                earlier, later = np.linalg.norm(speeds * self.spread, axis=(1, 2)) + 1e-300
                fade = np.clip(np.log(earlier / later) / gaps.mean(), 1e-6, 1)
                ahead = np.log(self.strengths[known[-1]] / self.strengths[batch])
                lengths = -np.expm1(-fade * ahead) / np.expm1(fade * gaps[-1]) * gaps[-1]
                fresh = fresh + np.minimum(lengths, np.log(_REACH))[:, None, None] * speeds[-1]
        return np.where(self.is_near[batch, None, None], self.thetas[batch], fresh)


def march(objective: Objective, stopping: Stopping, track: Track, width: int) -> None:
    """Finish the track's running fits. The objective's penalty has a strength of 1."""
    unit, anchor, leader, tries = objective.penalty, None, -1, 0
    while len(pending := np.flatnonzero(track.codes == Code.RUNNING)):
        progress.note(f"penalty {track.strengths[pending[0]]:.2g}")
        tries, leader = tries + 1 if pending[0] == leader else 0, int(pending[0])
        batch, strengths = pending[:width], track.strengths[pending[:width]]
        if track.guide is None:
            batch = batch[strengths * _REACH >= strengths[0]]
        thetas, last = track.guesses(batch), track.before(leader)
        if unit.lasso is not None:
            crossed = (thetas * last < 0) & (unit.lasso > 0) & ~track.is_near[batch, None, None]
            thetas[crossed] = 0
        members = Members(objective, track.strengths[batch], width)
        is_wide = unit.lasso is None and unit.free.size > _MOST_RIDGE
        if tries >= _TRIES or is_wide or _in_use(unit, thetas[:1]).sum() > _most_columns(unit):
            _finish_carefully(objective, stopping, track, leader, thetas[0] if tries == 0 else last)
            continue
        first = members.gradients(thetas)
        urgencies = _urgencies(members, thetas, first[0])
        centre = thetas[0 if tries else len(batch) // 2]
        if tries or anchor is None or not _serves(anchor, centre, urgencies):
            anchor = _measure(objective, centre, urgencies, width, is_sampled=tries == 0)
        if np.isinf(urgencies).sum() > len(anchor.columns):  # the later members need too many
            width = 1
            continue
        polished = polish(members, thetas, first, anchor, stopping.tol)
        track.thetas[batch], track.is_near[batch] = polished.thetas, polished.errors < NEAR
        track.steps[batch] += polished.steps
        track.codes[batch[polished.errors <= stopping.tol]] = Code.CONVERGED


def scaled(unit: Penalty, strength: float) -> Penalty:
    lasso = None if unit.lasso is None else strength * unit.lasso
    return Penalty(strength * unit.ridge, lasso, unit.free)


def _finish_carefully(
    objective: Objective, stopping: Stopping, track: Track, index: int, theta: np.ndarray
) -> None:
    rows: Any = objective.rows
    own = replace(objective, penalty=scaled(objective.penalty, track.strengths[index]))
    if own.penalty.lasso is None:
        run = run_auto(own, rows, stopping, theta)
    else:
        run = run_lasso(own, stopping, theta)
    track.thetas[index], track.codes[index] = run.point.theta, run.code
    track.steps[index] += run.steps


def _most_columns(unit: Penalty) -> float:
    return 0.9 * most_coefficients(unit) / len(unit.free)


def _in_use(unit: Penalty, thetas: np.ndarray) -> np.ndarray:
    return np.logical_or(thetas.any((0, 1)), unit.lasso is None or unit.lasso == 0)


def _urgencies(members: Members, thetas: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    unit = members.objective.penalty
    pulls = (abs(gradients).max(1) / members.strengths[:, None]).max(0)
    return np.where(
        _in_use(unit, thetas), np.inf, pulls / (1 if unit.lasso is None else unit.lasso)
    )


def _serves(anchor: Anchor, theta: np.ndarray, urgencies: np.ndarray) -> bool:
    needed = urgencies > 1
    return needed[anchor.columns].sum() == needed.sum() and anchor.distance(theta) < _STALE


def _measure(
    objective: Objective, theta: np.ndarray, urgencies: np.ndarray, width: int, is_sampled: bool
) -> Anchor:
    rows: Any = objective.rows
    count = len(urgencies)
    if theta.size > _ALL_COLUMNS:
        count = int(min((urgencies > _CANDIDATE).sum(), 2 * np.isinf(urgencies).sum() + 64))
        count = padded_count(rows, count, objective.penalty)
    columns = most_urgent(urgencies, count)
    size = len(theta) * len(columns)
    worthwhile = size // (16 + 4 * width)  # a Hessian should cost about as much as a pass
    stride = min(worthwhile, rows.n_rows // (ROWS_PER_COEFFICIENT * size))
    if is_sampled and stride > 1:
        objective = replace(objective, rows=rows.sample(stride))
    return Anchor(theta, columns, loss_hessian(objective, theta, columns, SINGLE))
