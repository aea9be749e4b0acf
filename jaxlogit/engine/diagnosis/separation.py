"""Finding a direction that widens some margins and narrows none, along which no maximum exists.

Near the optimum, pairs with a small margin overlap, so a separating direction must lie in their
null space. That is nearly always empty or tiny, and theta's own part in it usually separates;
otherwise a linear programme decides (Albert and Anderson, 1984; Konis, 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.engine import tuning
from jaxlogit.engine.diagnosis.existence import pair_sums
from jaxlogit.engine.diagnosis.margins import RowMargins, has_both_outcomes
from jaxlogit.engine.diagnosis.rank import null_space
from jaxlogit.engine.directions import SKETCH, NullSpace, Separation
from jaxlogit.engine.elimination import assembled
from jaxlogit.engine.sources.blocks import StoredBlock
from jaxlogit.engine.sources.groups import GroupSource
from jaxlogit.engine.sources.source import Source

_SATURATED = 6.0  # a margin
_LIMIT = 40.0  # a margin at which a probability rounds to 1
_NEAR_LIMIT = 30.0
_PROGRAMME_ROWS = 2000  # added in each round of the linear programme
_PROGRAMME_ROUNDS = 20


@dataclass(frozen=True)
class Search:
    """A search of these rows, among the coefficients that may diverge."""

    source: Source
    layout: Layout
    among: np.ndarray  # shaped like theta
    lengths: np.ndarray  # (p,): of the columns

    @classmethod
    def after(cls, found: Separation, layout: Layout) -> "Search":
        """Return a search of the rows that a separation concerns."""
        return cls(found.rows, layout, found.direction != 0, found.lengths)

    @cached_property
    def margins(self) -> RowMargins:
        bounds = 2 * self.lengths + np.append(0, abs(self.source.frame.centre))
        return RowMargins(self.layout, self.layout.by_column(bounds, 1))

    def find(self, theta: np.ndarray, thorough: bool) -> Separation | None:
        """Return the largest separation among the pairs that theta has saturated."""
        margins = self.margins

        def overlapping(block: StoredBlock) -> np.ndarray:
            return margins.at(block, theta) < _SATURATED

        space = self._null_space(self._pairs(theta, with_offset=True), overlapping)
        if space.vectors.size == 0:
            return None
        found = self.confirm(theta, space, theta)
        if found is not None or not thorough:
            return found
        if (direction := self._programme(space)) is None:
            return None
        space = self._null_space(
            self._pairs(direction), lambda block: margins.gains(block, direction) <= 0
        )
        return self.confirm(theta, space, direction) if space.vectors.size else None

    def confirm(self, theta: np.ndarray, space: NullSpace, hint: np.ndarray) -> Separation | None:
        """Check on every row that the hint's part in the space widens all that the space moves."""
        direction, is_ranked, margins = space.project(hint), False, self.margins

        def distance(block: StoredBlock) -> float:
            gains, moved = margins.gains_and_moved(block, direction, space)
            if (moved & (gains <= 0)).any():
                return np.inf
            return ((_LIMIT - margins.at(block, theta)) / gains).max(initial=0, where=moved)

        source = self._pairs(direction)
        while (far := max(source.collect_in_place(distance, self._width))) < np.inf:
            theta = theta + far * direction
            if source is self.source or (
                is_ranked and far * abs(direction).max() <= 1e-9 * abs(theta).max()
            ):
                return Separation(theta, direction, space, self.source, self.lengths)
            source, is_ranked = self._pairs(theta, with_offset=True), True
        return None

    def is_at_limit(self, found: Separation, theta: np.ndarray) -> bool:
        """Whether the margins that the separation widens are still too large to matter."""

        def least(block: StoredBlock) -> float:
            moved = self.margins.moved(block, found.undetermined)
            return self.margins.at(block, theta).min(initial=np.inf, where=moved)

        source = self._pairs(theta, with_offset=True)
        return min(source.collect_in_place(least, self._width)) > _NEAR_LIMIT

    def least_gains(self, found: Separation) -> np.ndarray:
        """Return for each row the least that a margin gains, among those that the space moves.

        It is at most 0 just in the rows that contradict the separation.
        """

        def part(block: StoredBlock) -> np.ndarray:
            gains, moved = self.margins.gains_and_moved(block, found.direction, found.undetermined)
            return np.where(moved, gains, np.inf).min(axis=0)

        return np.concatenate(self.source.collect_in_place(part, self._width))

    def outermost(self, found: Separation, most: int) -> np.ndarray:
        """Return the changes along the space, (m, k), of about `most` pairs that it moves.

        They are those at the widest angles to the direction, as a few projections judge it.
        """
        space, margins, source = found.undetermined, self.margins, self._pairs(found.direction)

        def part(block: StoredBlock) -> np.ndarray:
            gains, moved = margins.gains_and_moved(block, found.direction, space)
            places, changes = np.flatnonzero(moved), margins.along(block, space.sketch())
            angles = np.square(changes / gains).sum(axis=0)[moved]
            count = max(most * len(block.y) // source.n_rows, 2 * space.vectors.shape[1])
            is_wide = angles >= np.unique(angles)[-count:].min(initial=np.inf)
            places = places[is_wide][np.unique(angles[is_wide], return_index=True)[1]]
            pairs, rows = np.divmod(places, len(block.y))
            return margins.of_pairs(block, pairs, rows, space.vectors)

        return np.concatenate(source.collect_in_place(part, self._width))

    @property
    def _width(self) -> int:
        return SKETCH * self.margins.n_pairs

    @property
    def _lengths(self) -> np.ndarray:
        return self.layout.by_column(np.where(self.lengths > 0, self.lengths, 1), self.lengths[0])

    def _pairs(self, theta: np.ndarray, with_offset: bool = False) -> Source:
        """Return the rows; or for groups, as rows, the pairs whose margins are least at theta."""
        if isinstance(self.source, GroupSource):
            return self.source.differences(theta, with_offset)
        return self.source

    def complete(self, theta: np.ndarray) -> Separation | None:
        """Return the separation of all pairs, if theta itself classifies every row."""

        def least(block: StoredBlock) -> float:
            return self.margins.along(block, theta[:, None]).min(initial=0, where=block.weight > 0)

        if not theta.any() or min(self._pairs(theta).collect_in_place(least, self._width)) < 0:
            return None
        return self.confirm(theta, NullSpace.of_coordinates(self.among, self._lengths), theta)

    def _null_space(
        self, source: Source, is_tied: Callable[[StoredBlock], np.ndarray]
    ) -> NullSpace:
        def tied(block: StoredBlock) -> np.ndarray:
            return (is_tied(block) | has_both_outcomes(block)) & (block.weight > 0)

        def gram_along(vectors: np.ndarray) -> np.ndarray:
            def part(block: StoredBlock) -> np.ndarray:
                places, total = np.array(np.nonzero(tied(block))), np.zeros((k, k))
                for some in np.array_split(places, places.size * k // tuning.COPIED_CELLS + 1, 1):
                    changes = self.margins.of_pairs(block, some[0], some[1], vectors)
                    total += changes.T @ changes
                return total

            k = vectors.shape[1]
            return source.total_in_place(part, self._width)

        gram = source.with_sparse_grams().total_in_place(
            lambda block: pair_sums(block, self.layout, 1.0 * tied(block)), self.margins.n_pairs**2
        )
        return null_space(assembled(gram), gram_along, self.among, self._lengths)

    def _programme(self, space: NullSpace) -> np.ndarray | None:
        """Return the direction that widens the most margins, adding violated rows in rounds."""
        from scipy import sparse
        from scipy.optimize import linprog

        k = space.vectors.shape[1]
        rows, weights = np.empty((0, k)), np.zeros(k)

        def unsettled(block: StoredBlock) -> np.ndarray:
            pairs, places = np.nonzero(self.margins.moved(block, space))
            margins = self.margins.of_pairs(block, pairs, places, space.vectors)
            margins /= np.linalg.norm(margins, axis=1, keepdims=True)
            return _lowest(margins[margins @ weights < 1e-6], weights)

        for _ in range(_PROGRAMME_ROUNDS):
            source = self._pairs(space.vectors @ weights)
            found = np.concatenate(source.collect_in_place(unsettled, k * self.margins.n_pairs))
            grown = np.unique(np.concatenate([rows, _lowest(found, weights)]), axis=0)
            if len(grown) == len(rows):
                break
            rows, m = grown, len(grown)
            # Maximise Σ t, with 0 <= t <= 1 and t <= rows @ weights.
            result = linprog(
                np.append(np.zeros(k), -np.ones(m)),
                A_ub=sparse.hstack([sparse.csr_array(-rows), sparse.eye_array(m)]),
                b_ub=np.zeros(m),
                bounds=[(None, None)] * k + [(0, 1)] * m,
            )
            if not result.success:
                return None
            weights = result.x[:k]
        return space.vectors @ weights if (rows @ weights > 0.5).any() else None


def _lowest(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = np.unique(rows, axis=0)
    return rows[np.argsort(rows @ weights)[:_PROGRAMME_ROWS]]
