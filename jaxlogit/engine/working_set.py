"""A lasso path on wide data: fit a few likely columns, then check all the others in one pass."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.rows import Rows
from jaxlogit.engine.march import Track, march
from jaxlogit.engine.polish import row_slopes
from jaxlogit.engine.source import Source, add
from jaxlogit.engine.sparse import compiled_rows
from jaxlogit.engine.threads import WORKERS, in_shares
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.proximal import most_urgent, narrowed

_GROUP = 4  # penalties that share a working set and a check
_MARGIN = 0.9  # of the lasso's threshold: a column that is predicted to come this near is kept
_LEAST_COLUMNS = 512
_LEAST_ROWS = 2**10
_CONVERTED_CELLS = 2**20


def suits(source: Source, objective: Objective) -> bool:
    """Whether most columns will stay at zero, and the rest can be copied."""
    is_at_hand = isinstance(source.X, np.ndarray) and type(source) is Source
    is_wide = source.n_columns > max(source.n_rows, _LEAST_COLUMNS)
    return objective.penalty.lasso is not None and is_at_hand and is_wide


def march_by_working_sets(objective: Objective, stopping: Stopping, track: Track) -> None:
    """As `march`."""
    source: Any = objective.rows
    unit, store, count = objective.penalty, _Store(source), len(track.strengths)
    assert unit.lasso is not None
    # The strength at which each column would join.
    pulls = store.pulls(objective, np.flatnonzero(unit.lasso == 0), track.start[None]) / unit.lasso
    for first in range(0, count, _GROUP):
        group = np.arange(first, min(first + _GROUP, count))
        strengths = track.strengths[group, None]
        used = track.before(first).any(0) | (unit.lasso == 0)
        ahead = pulls[-1] * (pulls[-1] / pulls[0]) ** (len(group) / max(len(pulls) - 1, 1))
        urgencies = np.where(used, np.inf, np.nan_to_num(ahead) / strengths[-1])
        chosen = np.zeros(len(used), bool)
        wanted = urgencies > _MARGIN
        while True:
            room = 2 * max(chosen.sum(), used.sum()) + _LEAST_COLUMNS // 2
            chosen[most_urgent(urgencies, int(min((wanted | chosen).sum(), room)))] = True
            columns = np.flatnonzero(chosen)
            _march_on(store, columns, objective, stopping, track, group)
            pulls = store.pulls(objective, columns, track.thetas[group]) / unit.lasso
            broken = ((pulls > strengths) & ~chosen).any(1)
            if not broken.any():
                break
            track.codes[group[broken]], track.is_near[group] = Code.RUNNING, True
            urgencies = np.where(chosen, np.inf, (pulls / strengths).max(0))
            wanted = urgencies > _MARGIN


def _march_on(
    store: "_Store",
    columns: np.ndarray,
    objective: Objective,
    stopping: Stopping,
    track: Track,
    group: np.ndarray,
) -> None:
    """Finish the group's fits as if these were the only columns."""
    span = slice(max(group[0] - 3, 0), group[-1] + 1)  # with those that guesses start from
    part = copy(track)
    part.strengths, part.codes = track.strengths[span], track.codes[span]
    part.steps, part.is_near = track.steps[span], track.is_near[span]
    part.start, part.spread = track.start[:, columns], track.spread[columns]
    part.thetas = track.thetas[span][..., columns]
    penalty = narrowed(objective.penalty, columns)
    march(Objective(objective.likelihood, _Narrow(store.rows(columns)), penalty), stopping, part, 1)
    track.thetas[group[0] : span.stop, :, columns] = part.thetas[-len(group) :]


class _HostRows(Rows):
    """A block that NumPy multiplies, so any width will do. All but X is padded to a few lengths."""

    def scores(self, theta: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(theta), len(self.y)))
        scores[:, : len(self.X)] = theta[:, 1:] @ self.X.T + theta[:, :1]
        return scores if self.offset is None else scores + self.offset.T

    def pull(self, values: np.ndarray) -> np.ndarray:
        return super().pull(values[:, : len(self.X)])

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        values = values[:, : len(self.X)]
        if len(values) > 1 or values.min() < 0:
            return super().gram(values, single)
        root = np.empty((1 + self.X.shape[1], len(self.X)), np.float32 if single else float)
        root[0] = np.sqrt(values[0])
        np.multiply(self.X.T, root[0], out=root[1:], dtype=root.dtype, casting="same_kind")
        return (root @ root.T)[None]  # BLAS computes half of a product of this form

    def per_row(self, function: Callable[..., Any], *args: Any) -> Any:
        return compiled_rows(function, *args)


@dataclass(frozen=True)
class _Narrow:
    """What `march` needs of a Source."""

    block: _HostRows
    n_rows: int = 0  # too few to sample

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self.block, *args)


class _Store:
    """Columns of a row-major array are slow to gather, so keep those that were asked for last."""

    def __init__(self, source: Source) -> None:
        self.source, n = source, source.n_rows
        y, weight, offset = source.columns(0, n)
        padding = (0, max(1 << (n - 1).bit_length(), _LEAST_ROWS) - n)
        self.y, self.weight = (
            np.pad(c, padding) for c in (y, np.ones(n) if weight is None else weight)
        )
        self.offset = None if offset is None else np.pad(offset, padding)[:, None]
        self.columns, self.kept = np.zeros(0, int), np.zeros((0, n))

    def rows(self, columns: np.ndarray) -> _HostRows:
        if not np.array_equal(wanted := columns[1:] - 1, self.columns):
            X, is_new = np.empty((len(wanted), self.source.n_rows)), ~np.isin(wanted, self.columns)
            X[~is_new] = self.kept[np.isin(self.columns, wanted)]
            new = wanted[is_new]
            X[is_new] = (self.source.X[:, new] - self.source.frame.centre[new]).T
            self.columns, self.kept = wanted, X
        return _HostRows(self.kept.T, self.y, self.weight, self.offset)

    def pulls(self, objective: Objective, columns: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """(M, p): the size of the loss's gradient, for thetas that are zero in other columns."""
        block, (n, d) = self.rows(columns), self.source.X.shape
        scores = block.scores(thetas[..., columns].reshape(-1, len(columns)))
        slopes, _, weight = block.per_row(
            row_slopes, objective.likelihood, scores, block.y, block.weight
        )
        step = max(min(-(-n // WORKERS), _CONVERTED_CELLS // d), 1)

        def total(starts: Iterable[int]) -> np.ndarray:
            spans = (slice(start, min(start + step, n)) for start in starts)
            return add(slopes[:, span] @ self.source.X[span] for span in spans)

        sums = add(in_shares(total, range(0, n, step))) - np.outer(
            slopes.sum(1), self.source.frame.centre
        )
        return np.pad(abs(sums).reshape(len(thetas), -1, d).max(1), ((0, 0), (1, 0))) / weight
