"""Finding a direction that widens some margins and narrows none, along which no maximum exists.

A margin is a row's score for its own class less that for another; or its distance from a cut that
bounds its class; or in a group, a positive row's score less a negative one's. Near the optimum,
pairs with a small margin overlap, so a separating direction must lie in their null space. That is
nearly always empty or tiny, and theta's own part in it usually separates; otherwise a linear
programme decides (Albert and Anderson, 1984; Konis, 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.core.rows import scores
from jaxlogit.engine.diagnosis.existence import pair_sums, sides_of_cuts
from jaxlogit.engine.diagnosis.rank import NullSpace, null_space
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.groups import GroupSource
from jaxlogit.engine.sources.source import Source

_SATURATED = 6.0  # a margin
_LIMIT = 40.0  # a margin at which a probability rounds to 1
_PROGRAMME_ROWS = 2000  # added in each round of the linear programme
_PROGRAMME_ROUNDS = 20


class Separation(NamedTuple):
    theta: np.ndarray  # far enough out to give the limiting predictions
    direction: np.ndarray
    undetermined: NullSpace  # all that the overlapping rows leave open


@dataclass(frozen=True)
class Search:
    """A search of these rows, among the coefficients that may diverge."""

    source: Source
    layout: Layout
    among: np.ndarray  # shaped like theta
    lengths: np.ndarray  # likewise: of the columns

    @classmethod
    def of(cls, source: Source, layout: Layout, among: np.ndarray) -> "Search":
        squares = source.total(lambda block: block.weighted_squares(1.0 * (block.weight > 0)))
        lengths = np.where(squares > 0, squares**0.5, 1)
        return cls(source, layout, among, layout.by_column(lengths, lengths[0]))

    @property
    def n_pairs(self) -> int:
        """For each row. Those that do not exist, such as with its own class, have a margin of 0."""
        return self.layout.n_params if self.layout.has_cuts else self.layout.n_scores

    def find(self, theta: np.ndarray, thorough: bool) -> Separation | None:
        """Return the largest separation among the pairs that theta has saturated."""

        def overlapping(block: DesignBlock) -> np.ndarray:
            return self._margins_at(block, theta) < _SATURATED

        space = self._null_space(self.pairs(theta, with_offset=True), overlapping)
        if space.vectors.size == 0:
            return None
        found = self._confirm(theta, space, theta)
        if found is not None or not thorough:
            return found
        if (direction := self._programme(space)) is None:
            return None
        space = self._null_space(
            self.pairs(direction), lambda block: ~self._widened(block, direction)
        )
        return self._confirm(theta, space, direction) if space.vectors.size else None

    def pairs(self, theta: np.ndarray, with_offset: bool = False) -> Source:
        """Return the rows; or for groups, as rows, the pairs whose margins are least at theta."""
        if isinstance(self.source, GroupSource):
            return self.source.differences(theta, with_offset)
        return self.source

    def _null_space(
        self, source: Source, is_tied: Callable[[DesignBlock], np.ndarray]
    ) -> NullSpace:
        def tied(block: DesignBlock) -> np.ndarray:
            has_both_outcomes = (block.y > 0) & (block.y < 1)
            return (is_tied(block) | has_both_outcomes) & (block.weight > 0)

        def gram_along(vectors: np.ndarray) -> np.ndarray:
            def part(block: DesignBlock) -> np.ndarray:
                margins = self._along(block, vectors)[tied(block)]
                return margins.T @ margins

            return source.total(part, vectors.shape[1] * self.n_pairs)

        layout = self.layout
        width = self.n_pairs * layout.size
        gram = source.total(lambda block: pair_sums(block, layout, 1.0 * tied(block)), width)
        return null_space(gram.matrix(), gram_along, self.among, self.lengths)

    def _confirm(self, theta: np.ndarray, space: NullSpace, hint: np.ndarray) -> Separation | None:
        """Check on every row that the hint's part in the space widens all that the space moves."""
        direction, is_ranked = space.project(hint), False

        def distance(block: DesignBlock) -> float:
            moved = self._moved(block, space).any(axis=-1)
            gains = self._along(block, direction[:, None])[..., 0][moved]
            if not self._widened(block, direction)[moved].all():
                return np.inf
            margins = self._margins_at(block, theta)[moved]
            return ((_LIMIT - margins) / gains).max(initial=0)

        source, width = self.pairs(direction), space.vectors.shape[1] * self.n_pairs
        while (far := max(source.collect(distance, width))) < np.inf:
            theta = theta + far * direction
            if source is self.source or (
                is_ranked and far * abs(direction).max() <= 1e-9 * abs(theta).max()
            ):
                return Separation(theta, direction, space)
            source, is_ranked = self.pairs(theta, with_offset=True), True
        return None

    def _programme(self, space: NullSpace) -> np.ndarray | None:
        """Return the direction that widens the most margins, adding violated rows in rounds."""
        from scipy import sparse
        from scipy.optimize import linprog

        k = space.vectors.shape[1]
        rows, weights = np.empty((0, k)), np.zeros(k)

        def unsettled(block: DesignBlock) -> np.ndarray:
            margins = self._moved(block, space).reshape(-1, k)
            margins = margins[margins.any(axis=1)]
            margins /= np.linalg.norm(margins, axis=1, keepdims=True)
            return _lowest(margins[margins @ weights < 1e-6], weights)

        for _ in range(_PROGRAMME_ROUNDS):
            source = self.pairs(space.vectors @ weights)
            found = np.concatenate(source.collect(unsettled, k * self.n_pairs))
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

    def _along(self, block: DesignBlock, vectors: np.ndarray) -> np.ndarray:
        """Return how each margin changes along each of k vectors, as (pairs, n, k)."""
        return self._margins(block, self._scores(block.design, vectors), vectors)

    def _margins_at(self, block: DesignBlock, theta: np.ndarray) -> np.ndarray:
        """Return each pair's margin, as (pairs, n)."""
        linear = scores(block, self.layout.coefficients(theta))
        return self._margins(block, linear[..., None], theta[:, None])[..., 0]

    def _margins(self, block: DesignBlock, scores: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """Return the margins of k thetas, (size, k), from their scores (K, n, k)."""
        layout = self.layout
        if layout.has_cuts:
            cuts = thetas[layout.n_coefficients :, None]
            return sides_of_cuts(block, layout)[..., None] * (cuts - scores)
        if layout.n_scores == 1:
            return np.where(block.y > 0, 1, -1)[:, None] * scores
        return scores[block.y, np.arange(len(block.y))] - scores

    def _scores(self, design: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return design @ self.layout.coefficients(vectors.T).transpose(1, 2, 0)

    def _noise(self, block: DesignBlock, vectors: np.ndarray) -> np.ndarray:
        """Return the size of the terms that cancel in those changes, as (n, k)."""
        cuts = self.layout.params(abs(vectors.T)).max(axis=-1, initial=0)
        return self._scores(abs(block.design), abs(vectors)).max(axis=0) + cuts

    def _moved(self, block: DesignBlock, space: NullSpace) -> np.ndarray:
        """Return `_along` the space, with zeros for changes within the space's own error."""
        changes = self._along(block, space.vectors)
        noise = space.tolerance * self._noise(block, space.vectors).max(axis=-1)
        return changes * ((abs(changes).max(axis=-1) > noise) & (block.weight > 0))[..., None]

    def _widened(self, block: DesignBlock, direction: np.ndarray) -> np.ndarray:
        vector = direction.reshape(-1, 1)
        return (self._along(block, vector) > 1e-10 * self._noise(block, vector))[..., 0]


def _lowest(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = np.unique(rows, axis=0)
    return rows[np.argsort(rows @ weights)[:_PROGRAMME_ROWS]]
