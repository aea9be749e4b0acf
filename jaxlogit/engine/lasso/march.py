"""Down a path of penalties, a few at a time.

For each group: predict which columns it needs, polish its fits on those from guesses by the fits
before, and check all other columns in one product. A fit that missed one joins the next group.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.engine import progress
from jaxlogit.engine.lasso.polish import polish
from jaxlogit.engine.lasso.screen import Screen
from jaxlogit.engine.lasso.working_set import ALL_COLUMNS, WorkingSet, most_columns, working_set
from jaxlogit.engine.runs import Run
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.solvers.loop import Code, Stopping

Careful = Callable[[Objective, Stopping, np.ndarray], Run]

ROUGH = Stopping(0.05, 15)  # an error this small makes a theta worth going on from
_REACH = 16  # the ratio of penalties that one group may span without a guide
_TRIES = 4  # Hessians, before the careful solver takes over a fit
_MOST_RIDGE = 600  # coefficients: past this, L-BFGS beats a factorisation for each penalty


class Track:
    """A path's fits as they stand, by falling penalty and in the source's frame."""

    def __init__(
        self, strengths: np.ndarray, start: np.ndarray, spread: Any = 1, guide: Any = None
    ) -> None:
        """`guide` is a like path's thetas, and `spread` each column's standard deviation."""
        count, self.spread = len(strengths), np.broadcast_to(spread, start.shape[1:])
        self.strengths, self.start, self.guide = strengths, start, guide
        self.thetas = np.zeros((count, *start.shape))
        self.codes, self.steps = np.full(count, Code.RUNNING), np.zeros(count, int)
        self.is_near = np.zeros(count, bool)  # finished or not, its theta is worth starting from

    def before(self, index: int) -> np.ndarray:
        """The nearest sound fit with a larger penalty."""
        sound = np.flatnonzero(self.is_near[:index])
        return self.thetas[sound[-1]] if len(sound) else self.start

    def guesses(self, group: np.ndarray, working: WorkingSet) -> np.ndarray:
        """The last move, continued. It fades if it has been fading, as it does near λ = 0."""
        columns, lasso, is_near = working.columns, working.penalty.lasso, self.is_near[group]

        def taken(thetas: Any, fits: np.ndarray) -> Any:
            return 0 if thetas is None else np.stack([thetas[i].take(columns, 1) for i in fits])

        known = np.flatnonzero(self.is_near[: group[is_near.argmin()]])[-3:]
        if len(known) == 0:
            fresh = self.start[:, columns] if self.guide is None else taken(self.guide, group)
            return np.where(is_near[:, None, None], taken(self.thetas, group), fresh)
        own = taken(self.thetas, known) - taken(self.guide, known)
        fresh = own[-1] + taken(self.guide, group)
        if len(known) == 3:
            gaps = -np.diff(np.log(self.strengths[known]))
            speeds = np.diff(own, axis=0) / gaps[:, None, None]
            earlier, later = np.linalg.norm(speeds * self.spread[columns], axis=(1, 2)) + 1e-300
            fade = np.clip(np.log(earlier / later) / gaps.mean(), 1e-6, 1)
            ahead = np.log(self.strengths[known[-1]] / self.strengths[group])
            lengths = -np.expm1(-fade * ahead) / np.expm1(fade * gaps[-1]) * gaps[-1]
            fresh = fresh + np.minimum(lengths, np.log(_REACH))[:, None, None] * speeds[-1]
        if lasso is not None:  # a coefficient stops at zero, and only a guide moves it on
            signs = fresh * self.thetas[known[-1]][:, columns]
            fresh = fresh * ((signs > 0 if self.guide is None else signs >= 0) | (lasso == 0))
        return np.where(is_near[:, None, None], taken(self.thetas, group), fresh)


def march(objective: Objective, stopping: Stopping, track: Track, careful: Careful) -> None:
    """Finish the track's fits. The objective's penalty has a strength of 1.

    `careful` is a solver with a line search, for the fits that `polish` cannot finish.
    """
    unit, strengths, codes = objective.penalty, track.strengths, track.codes
    with single_threaded_blas(), np.errstate(all="ignore"):
        working, screen = working_set(objective, len(strengths)), None
        if unit.lasso is not None and unit.free.size > ALL_COLUMNS:
            screen = Screen(working, track.start)
        else:
            working.choose(np.arange(len(unit.ridge)))
        while len(group := np.flatnonzero(codes == Code.RUNNING)[: working.width]):
            progress.note(f"penalty {strengths[group[0]]:.2g}")
            if track.guide is None:
                group = group[strengths[group] * _REACH >= strengths[group[0]]]
            if screen is None or len(working.columns) == len(unit.ridge):
                _fit(working, stopping, track, group, careful)
                continue
            guide = [] if track.guide is None else track.guide[group]
            starts = np.stack([track.before(int(group[0])), *track.thetas[group], *guide])
            count = screen.choose(strengths[group], starts)
            is_rough, group = count == 0, group[: max(count, 1)]
            _fit(working, ROUGH if is_rough else stopping, track, group, careful)
            group = group[codes[group] != Code.RUNNING]
            is_open = screen.misses(strengths[group], track.thetas[group]) | is_rough
            codes[group[is_open]] = Code.RUNNING


def _fit(
    working: WorkingSet, stopping: Stopping, track: Track, group: np.ndarray, careful: Careful
) -> None:
    """Finish the group's first fit, and any others that close in, on the working set."""
    leader, unit, thetas = int(group[0]), working.penalty, track.guesses(group, working)
    is_wide_ridge = unit.lasso is None and unit.free.size > _MOST_RIDGE
    theta = working.widened(thetas[0])
    for tries in range(_TRIES):
        if is_wide_ridge or thetas[0].any(0).sum() > most_columns(unit):
            break
        found = polish(working, track.strengths[group], thetas, stopping.tol, is_retry=tries > 0)
        track.thetas[group] = working.widened(found.thetas)
        track.is_near[group] = found.errors <= max(ROUGH.tol, stopping.tol)
        track.steps[group] += found.steps
        track.codes[group[found.errors <= stopping.tol]] = Code.CONVERGED
        if track.codes[leader] != Code.RUNNING:
            return
        is_open = track.codes[group] == Code.RUNNING
        group, thetas, theta = group[is_open], found.thetas[is_open], track.before(leader + 1)
    (ridge, lasso, free), strength = working.objective.penalty, track.strengths[leader]
    penalty = Penalty(strength * ridge, None if lasso is None else strength * lasso, free)
    run = careful(replace(working.objective, penalty=penalty), stopping, theta[:, working.scope])
    track.thetas[leader] = 0
    track.thetas[leader][:, working.scope], track.codes[leader] = run.point.theta, run.code
    track.is_near[leader] = run.code != Code.DIVERGED
    track.steps[leader] += run.steps
