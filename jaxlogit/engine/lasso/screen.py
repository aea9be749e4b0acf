"""Which columns a lasso will need next, and whether the fits that were made missed any.

A coefficient's *pull* is its gradient over its lasso term: the strength at which it leaves zero.
Pulls change almost linearly with the strength, so the last two checks forecast them.
"""

import numpy as np

from jaxlogit.engine.lasso.working_set import WorkingSet, most_columns, padded_count
from jaxlogit.solvers.proximal import most_urgent

_MOST_MARGIN = 0.15  # of the lasso's threshold: a column that may come this near is chosen
_ENTRANTS = 128  # columns that may join, beyond doubling those in use
_VISITS = 8  # working sets for one fit, after which they only grow, so that the search ends


class Screen:
    def __init__(self, working: WorkingSet, start: np.ndarray) -> None:
        self.working, self.unit = working, working.whole.penalty
        self.margin = _MOST_MARGIN  # it narrows as forecasts prove good
        self.needs = np.zeros(start.shape[1])  # the worst pull over strength that was left out
        self.visits: list[float] = []  # the first strength of each group so far
        working.choose(np.flatnonzero(self._in_use(start[None])))
        self.seen = [(np.inf, self._pulls(start[None])[0])]

    def choose(self, strengths: np.ndarray, thetas: np.ndarray) -> int:
        """Give the working set the columns of `thetas`, and those that these fits may need.

        Returns how many of the fits it has room for. With none, a rough fit will show the way.
        """
        working, in_use, most = self.working, self._in_use(thetas), most_columns(self.unit)
        self.visits.append(strengths[0])
        in_use[working.columns] |= self.visits[-_VISITS:] == [strengths[0]] * _VISITS
        used = int(in_use.sum())
        room = used + min(used + _ENTRANTS, most)
        for count in range(len(strengths), -1, -1):
            ahead = np.fmax(self._forecast(strengths[max(count - 1, 0)]), self.needs)
            urgencies = np.where(in_use, np.inf, ahead)
            if (urgencies > 1).sum() <= room:
                break
        wanted = urgencies > 1 - self.margin
        if not np.isin(np.flatnonzero(wanted), working.columns).all():
            size = min(int(wanted.sum()), room)
            size = (
                len(wanted) if size > 0.7 * len(wanted) else padded_count(working.objective, size)
            )
            working.choose(most_urgent(urgencies, size))
        return count

    def misses(self, strengths: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """Whether each fit breaks the KKT conditions in a column outside the working set."""
        pulls, is_idle = self._pulls(thetas), ~self._in_use(thetas)
        needs = abs(pulls).max(1) * is_idle / strengths[:, None]
        if strengths[-1] < self.seen[-1][0] and (is_close := needs[-1] > 0.7).any():
            errors = (needs[-1] - self._forecast(strengths[-1]))[is_close]
            self.margin = min(2.5 * np.sqrt(np.mean(errors**2)), _MOST_MARGIN)
        earlier = [each for each in self.seen if each[0] > strengths[0]]
        self.seen = [*earlier, *zip(strengths, pulls, strict=True)][-2:]
        needs[:, self.working.columns] = 0
        self.needs = needs.max(0)
        return needs.max(1) > 1

    def _in_use(self, thetas: np.ndarray) -> np.ndarray:
        return np.logical_or(thetas.any((0, 1)), self.unit.lasso == 0)

    def _pulls(self, thetas: np.ndarray) -> np.ndarray:
        pulls = self.working.all_gradients(thetas)[0] * self.unit.free / self.unit.lasso
        return np.nan_to_num(pulls, posinf=0, neginf=0)

    def _forecast(self, strength: float) -> np.ndarray:
        """Each column's pull over the strength: above 1, it is needed."""
        (first, earlier), (last, later) = self.seen[0], self.seen[-1]
        reach = (strength - last) / (last - first) if last < first else 0
        return abs(later + reach * (later - earlier)).max(0) / strength
