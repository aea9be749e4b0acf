"""Which columns a lasso will need next, and whether the fits that were made missed any.

A coefficient's gradient over its lasso term is the penalty at which it would leave zero, here its
*threshold*. Thresholds change almost linearly with the penalty, so the last two checks forecast
them. That sharpens the sequential strong rule (Tibshirani and others, 2012), and as there, a check
of the KKT conditions follows.
"""

import numpy as np

from jaxlogit.engine.path.working_set import WorkingSet
from jaxlogit.solvers.proximal import highest

_MOST_MARGIN = 0.15  # of the penalty: a column whose threshold may come this near is chosen
_NEW_COLUMNS = 128  # that may join, beyond doubling those in use
_VISITS = 8  # working sets for one fit, after which they only grow, so that the search ends


class Screen:
    """Chooses the columns of a working set, for each group of penalties in turn."""

    def __init__(self, working: WorkingSet, start: np.ndarray, most: int) -> None:
        """No more than `most` columns join at once."""
        self.most = most
        self.working, self.unit, self.layout = working, working.whole.penalty, working.whole.layout
        self.margin = _MOST_MARGIN  # it narrows as forecasts prove good
        self.violations = np.zeros(self.layout.width)  # threshold over penalty, of those left out
        self.visits: list[float] = []  # the first penalty of each group so far
        working.choose(np.flatnonzero(self._in_use(start[None])))
        self.seen = [(np.inf, self._thresholds(start[None])[0])]

    def choose(self, strengths: np.ndarray, thetas: np.ndarray) -> int:
        """Give the working set the columns of `thetas`, and those that these fits may need.

        Return how many of the fits it has room for. With none, a rough fit will show the way.
        """
        working, in_use, most = self.working, self._in_use(thetas), self.most
        self.visits.append(strengths[0])
        in_use[working.columns] |= self.visits[-_VISITS:] == [strengths[0]] * _VISITS
        used = int(in_use.sum())
        room = used + min(used + _NEW_COLUMNS, most)
        for count in range(len(strengths), -1, -1):
            ahead = np.fmax(self._forecast(strengths[max(count - 1, 0)]), self.violations)
            priority = np.where(in_use, np.inf, ahead)
            if (priority > 1).sum() <= room:
                break
        wanted = priority > 1 - self.margin
        if not np.isin(np.flatnonzero(wanted), working.columns).all():
            size = min(int(wanted.sum()), room)
            if working.whole.rows.compiles_each_shape:
                size = max(min(1 << (size - 1).bit_length(), 2 * most), size)
            working.choose(highest(priority, len(wanted) if size > 0.7 * len(wanted) else size))
        return count

    def misses(self, strengths: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """Return whether each fit breaks the KKT conditions in a column outside the working set."""
        thresholds, is_idle = self._thresholds(thetas), ~self._in_use(thetas)
        ratios = abs(thresholds).max(1) * is_idle / strengths[:, None]
        if strengths[-1] < self.seen[-1][0] and (is_close := ratios[-1] > 0.7).any():
            errors = (ratios[-1] - self._forecast(strengths[-1]))[is_close]
            self.margin = min(2.5 * np.sqrt(np.mean(errors**2)), _MOST_MARGIN)
        earlier = [each for each in self.seen if each[0] > strengths[0]]
        self.seen = [*earlier, *zip(strengths, thresholds, strict=True)][-2:]
        ratios[:, self.working.columns] = 0
        self.violations = ratios.max(0)
        return ratios.max(1) > 1

    def _in_use(self, thetas: np.ndarray) -> np.ndarray:
        return self.layout.columns_in(np.logical_or(thetas.any(0), self.unit.lasso == 0))

    def _thresholds(self, thetas: np.ndarray) -> np.ndarray:
        """Return them with their gradients' signs, as (fits, K, p)."""
        signed = self.working.loss_gradients(thetas) / self.unit.lasso
        return self.layout.coefficients(np.nan_to_num(signed, posinf=0, neginf=0))

    def _forecast(self, strength: float) -> np.ndarray:
        """Return each column's threshold over this penalty: above 1, the column is needed."""
        (first, earlier), (last, later) = self.seen[0], self.seen[-1]
        reach = (strength - last) / (last - first) if last < first else 0
        return abs(later + reach * (later - earlier)).max(0) / strength
