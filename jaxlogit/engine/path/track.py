"""The fits of a path so far, and the starts that they predict for the next ones."""

import numpy as np

from jaxlogit.engine import tuning
from jaxlogit.engine.path.working_set import WorkingSet
from jaxlogit.solvers.loop import Code


class Track:
    """A path's fits as they stand, by falling penalty and in the source's frame."""

    def __init__(
        self,
        strengths: np.ndarray,
        start: np.ndarray,
        deviations: np.ndarray | float = 1,
        guide: np.ndarray | None = None,
    ) -> None:
        """`guide` is the path of much the same rows; `deviations` are the columns', like theta."""
        count, self.deviations = len(strengths), np.broadcast_to(deviations, start.shape)
        self.strengths, self.start, self.guide = strengths, start, guide
        self.thetas = np.zeros((count, len(start)))
        self.codes, self.steps = np.full(count, Code.RUNNING), np.zeros(count, int)
        self.is_near = np.zeros(count, bool)  # finished or not, its theta is worth starting from

    def before(self, index: int) -> np.ndarray:
        """Return the nearest sound fit with a larger penalty."""
        sound = np.flatnonzero(self.is_near[:index])
        return self.thetas[sound[-1]] if len(sound) else self.start

    def warm_starts(self, group: np.ndarray, working: WorkingSet) -> np.ndarray:
        """Predict the solutions at these penalties, by extrapolating the path in log(penalty).

        With a guide, what is extrapolated is the difference from it. The step is damped where
        successive moves shrink, as they do when the penalty nears zero.
        """
        places, lasso, is_near = (
            working.indices,
            working.objective.penalty.lasso,
            self.is_near[group],
        )

        def taken(thetas: np.ndarray | None, fits: np.ndarray) -> np.ndarray:
            return np.zeros(1) if thetas is None else thetas[np.ix_(fits, places)]

        known = np.flatnonzero(self.is_near[: group[is_near.argmin()]])[-3:]
        if len(known) == 0:
            fresh = self.start[places] if self.guide is None else taken(self.guide, group)
            return np.where(is_near[:, None], taken(self.thetas, group), fresh)
        own = taken(self.thetas, known) - taken(self.guide, known)
        fresh = own[-1] + taken(self.guide, group)
        if len(known) == 3:
            gaps = -np.diff(np.log(self.strengths[known]))
            speeds = np.diff(own, axis=0) / gaps[:, None]
            earlier, later = np.linalg.norm(speeds * self.deviations[places], axis=1) + 1e-300
            decay = np.clip(np.log(earlier / later) / gaps.mean(), 1e-6, 1)
            ahead = np.log(self.strengths[known[-1]] / self.strengths[group])
            lengths = -np.expm1(-decay * ahead) / np.expm1(decay * gaps[-1]) * gaps[-1]
            fresh = fresh + np.minimum(lengths, np.log(tuning.PENALTY_RANGE))[:, None] * speeds[-1]
        if lasso is not None:  # a coefficient stops at zero, and only a guide moves it on
            signs = fresh * self.thetas[known[-1]][places]
            fresh = fresh * ((signs > 0 if self.guide is None else signs >= 0) | (lasso == 0))
        return np.where(is_near[:, None], taken(self.thetas, group), fresh)
