"""Finding a direction that widens some margins and narrows none, along which no maximum exists.

A margin is a row's score for its own class less that for another. Near the optimum, pairs with a
small margin overlap, so a separating direction must lie in their null space. That is nearly always
empty or tiny, and theta's own part in it usually separates; otherwise a linear programme decides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogit.core.derivatives import assemble
from jaxlogit.core.rows import Rows
from jaxlogit.engine.diagnosis.rank import NullSpace, null_space
from jaxlogit.engine.existence import pair_sums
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
    source: Source
    among: np.ndarray  # (K, p): the coefficients that may diverge
    lengths: np.ndarray  # (p,): of the columns

    def find(self, theta: np.ndarray, thorough: bool) -> Separation | None:
        """The largest separation among the pairs that theta has saturated."""

        def overlapping(batch: Rows) -> np.ndarray:
            return _margins(batch, batch.scores(theta)[..., None])[..., 0] < _SATURATED

        space = self._null_space(overlapping)
        if space.vectors.size == 0:
            return None
        found = self._confirm(theta, space, theta)
        if found is not None or not thorough:
            return found
        if (direction := self._programme(space)) is None:
            return None
        space = self._null_space(lambda batch: ~self._widened(batch, direction))
        return self._confirm(theta, space, direction) if space.vectors.size else None

    def _null_space(self, is_tied: Callable[[Rows], np.ndarray]) -> NullSpace:
        def tied(batch: Rows) -> np.ndarray:
            has_both_outcomes = (batch.y > 0) & (batch.y < 1)
            return (is_tied(batch) | has_both_outcomes) & (batch.weight > 0)

        def gram_along(vectors: np.ndarray) -> np.ndarray:
            def part(batch: Rows) -> np.ndarray:
                margins = self._along(batch, vectors)[tied(batch)]
                return margins.T @ margins

            return self.source.total(part, vectors.shape[1] * len(self.among))

        n_scores, p = self.among.shape
        gram = self.source.total(lambda batch: pair_sums(batch, 1.0 * tied(batch)), n_scores**2 * p)
        lengths = np.tile(self.lengths, n_scores)
        return null_space(assemble(gram), gram_along, self.among.ravel(), lengths)

    def _confirm(self, theta: np.ndarray, space: NullSpace, hint: np.ndarray) -> Separation | None:
        """Check on every row that the hint's part in the space widens all that the space moves."""
        direction = space.project(hint.ravel())

        def distance(batch: Rows) -> float:
            moved = self._moved(batch, space).any(axis=-1)
            gains = self._along(batch, direction[:, None])[..., 0][moved]
            if not self._widened(batch, direction)[moved].all():
                return np.inf
            margins = _margins(batch, batch.scores(theta)[..., None])[..., 0][moved]
            return ((_LIMIT - margins) / gains).max(initial=0)

        far = max(self.source.collect(distance, space.vectors.shape[1] * len(theta)))
        direction = direction.reshape(theta.shape)
        return Separation(theta + far * direction, direction, space) if far < np.inf else None

    def _programme(self, space: NullSpace) -> np.ndarray | None:
        """The direction that widens the most margins, found by adding violated rows in rounds."""
        from scipy import sparse
        from scipy.optimize import linprog

        k = space.vectors.shape[1]
        rows, weights = np.empty((0, k)), np.zeros(k)

        def unsettled(batch: Rows) -> np.ndarray:
            margins = self._moved(batch, space).reshape(-1, k)
            margins = margins[margins.any(axis=1)]
            margins /= np.linalg.norm(margins, axis=1, keepdims=True)
            return _lowest(margins[margins @ weights < 1e-6], weights)

        for _ in range(_PROGRAMME_ROUNDS):
            found = np.concatenate(self.source.collect(unsettled, k * len(self.among)))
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

    def _along(self, batch: Rows, vectors: np.ndarray) -> np.ndarray:
        """(K, n, k): how each margin changes along each of k flat vectors."""
        return _margins(batch, self._scores(batch, vectors))

    def _scores(self, batch: Rows, vectors: np.ndarray) -> np.ndarray:
        thetas = vectors.reshape(*self.among.shape, -1)
        return batch.X @ thetas[:, 1:] + thetas[:, :1]

    def _noise(self, batch: Rows, vectors: np.ndarray) -> np.ndarray:
        """(n, k): the size of the terms that cancel in those changes."""
        return self._scores(batch._replace(X=abs(batch.X)), abs(vectors)).max(axis=0)

    def _moved(self, batch: Rows, space: NullSpace) -> np.ndarray:
        """`_along` the space, with zeros for pairs that it moves by no more than its own error."""
        changes = self._along(batch, space.vectors)
        noise = space.tolerance * self._noise(batch, space.vectors).max(axis=-1)
        return changes * ((abs(changes).max(axis=-1) > noise) & (batch.weight > 0))[..., None]

    def _widened(self, batch: Rows, direction: np.ndarray) -> np.ndarray:
        vector = direction.reshape(-1, 1)
        return (self._along(batch, vector) > 1e-10 * self._noise(batch, vector))[..., 0]


def _margins(batch: Rows, scores: np.ndarray) -> np.ndarray:
    """From scores (K, n, k). A row's pair with its own class has margin 0."""
    if len(scores) == 1:
        return np.where(batch.y > 0, 1, -1)[:, None] * scores
    return scores[batch.y, np.arange(len(batch.y))] - scores


def _lowest(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = np.unique(rows, axis=0)
    return rows[np.argsort(rows @ weights)[:_PROGRAMME_ROWS]]
