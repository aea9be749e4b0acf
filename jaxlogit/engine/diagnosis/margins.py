"""Margins, and how they change along directions of theta.

A margin is a row's score for its own class less that for another; or its distance from a cut that
bounds its class; or in a group, a positive row's score less a negative one's. Arrays of them are
(pairs, n). A pair that does not exist, such as a row with its own class, has a margin of 0.
"""

from dataclasses import dataclass

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.core.rows import scores
from jaxlogit.engine.diagnosis.existence import sides_of_cuts
from jaxlogit.engine.directions import NullSpace
from jaxlogit.engine.sources.blocks import StoredBlock

_ROUNDING = 1e-10  # of the terms that cancel in a margin
_FEW = 0.05  # pairs for each row, that are quicker to test one by one
_CACHE_LINE = 8  # columns, which take as long to read as one does alone


@dataclass(frozen=True)
class RowMargins:
    """Those of one model. Directions are the columns of `vectors`, (size, k)."""

    layout: Layout
    bounds: np.ndarray  # shaped like theta: on the size of any entry of its column

    @property
    def n_pairs(self) -> int:
        return self.layout.n_params if self.layout.has_cuts else self.layout.n_scores

    def at(self, block: StoredBlock, theta: np.ndarray) -> np.ndarray:
        """Return the margins at theta, with any offset."""
        linear = scores(block, self.layout.coefficients(theta))
        return self._of_scores(block, linear[None], theta[:, None])[0]

    def along(self, block: StoredBlock, vectors: np.ndarray) -> np.ndarray:
        """Return how each margin changes along each direction, as (k, pairs, n)."""
        return self._of_scores(block, self._scores(block, vectors), vectors)

    def moved(self, block: StoredBlock, space: NullSpace) -> np.ndarray:
        """Return which margins the space changes by more than its own error."""
        return self._exceed(block, space.sketch(), space.tolerance, np.abs)[0]

    def gains(self, block: StoredBlock, direction: np.ndarray) -> np.ndarray:
        """Return `along` a direction, but 0 for a gain by rounding or in a row of both outcomes."""
        is_real, (gains,) = self._exceed(block, direction[:, None], _ROUNDING, np.positive)
        return gains * ((is_real & ~has_both_outcomes(block)) | (gains < 0))

    def gains_and_moved(
        self, block: StoredBlock, direction: np.ndarray, space: NullSpace
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return both, for a direction in the space, which may itself move nearly every pair."""
        gains, exists = self.gains(block, direction), self._exists(block)
        moved = exists & (abs(gains) > space.tolerance * (self.bounds @ abs(direction)))
        if np.count_nonzero(is_open := exists & ~moved) > _FEW * len(block.y):
            return gains, self.moved(block, space)
        if is_open.any():
            moved[is_open] = self._exactly(block, is_open, space.sketch(), space.tolerance, np.abs)
        return gains, moved

    def of_pairs(
        self, block: StoredBlock, pairs: np.ndarray, rows: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """Return `along` for some pairs of some rows, as (m, k), from their centred values."""
        layout, y = self.layout, block.y[rows]
        design, slopes = self._used(block, rows, vectors)
        if layout.has_cuts:
            cuts = vectors[layout.n_coefficients + pairs]
            return sides_of_cuts(block, layout)[pairs, rows, None] * (cuts - design @ slopes[0])
        if layout.n_scores == 1:
            return np.where(y > 0, 1, -1)[:, None] * (design @ slopes[0])
        changes = np.zeros((len(rows), vectors.shape[1]))
        for label, own in enumerate(slopes):
            changes[y == label] += design[y == label] @ own
            changes[pairs == label] -= design[pairs == label] @ own
        return changes

    def _exists(self, block: StoredBlock) -> np.ndarray:
        layout, has_weight = self.layout, block.weight[None] > 0
        if layout.has_cuts:
            return (sides_of_cuts(block, layout) != 0) & has_weight
        labels = np.arange(layout.n_scores)[:, None]
        return has_weight if layout.n_scores == 1 else (labels != block.y) & has_weight

    def _exceed(
        self, block: StoredBlock, vectors: np.ndarray, share: float, size: np.ufunc
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `_exactly` for all pairs, and `along`.

        The terms that cancel lie between the scores and a bound, which settle nearly every pair.
        """
        linear = self._scores(block, vectors)
        changes = self._of_scores(block, linear, vectors)
        largest = size(changes).max(axis=0) * (block.weight > 0)
        found = largest > share * (self.bounds @ abs(vectors)).max()
        if (is_open := (largest > 0) & ~found).any():
            is_open &= largest > share * abs(linear).max(axis=(0, 1))
            found[is_open] = self._exactly(block, is_open, vectors, share, size)
        return found, changes

    def _exactly(
        self,
        block: StoredBlock,
        mask: np.ndarray,
        vectors: np.ndarray,
        share: float,
        size: np.ufunc,
    ) -> np.ndarray:
        """Return which of some pairs change by over a share of the terms that cancel in them."""
        pairs, rows = np.nonzero(mask)
        design, slopes = self._used(block, rows, vectors)
        cuts = self.layout.params(abs(vectors.T)).max(axis=-1, initial=0)
        terms = (abs(design) @ abs(slopes).max(axis=0) + cuts).max(axis=1)
        return size(self.of_pairs(block, pairs, rows, vectors)).max(axis=1) > share * terms

    def _scores(self, block: StoredBlock, vectors: np.ndarray) -> np.ndarray:
        coefficients, columns = self.layout.coefficients(vectors.T), self._columns(vectors)
        if len(columns) < self.layout.width / _CACHE_LINE:
            return block.on_columns(columns).product(coefficients[..., columns])
        return block.product(np.ascontiguousarray(coefficients))

    def _columns(self, vectors: np.ndarray) -> np.ndarray:
        """Return the intercept's column, and those that the vectors move."""
        is_moved = self.layout.coefficients(vectors.T)[..., 1:].any(axis=(0, 1))
        return np.flatnonzero(np.append(True, is_moved))

    def _of_scores(self, block: StoredBlock, linear: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        layout = self.layout
        if layout.has_cuts:
            return sides_of_cuts(block, layout) * (layout.params(vectors.T)[..., None] - linear)
        if layout.n_scores == 1:
            return (2.0 * (block.y > 0) - 1) * linear
        return np.take_along_axis(linear, block.y[None, None], axis=1) - linear

    def _used(
        self, block: StoredBlock, rows: np.ndarray, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' design and the coefficients, (K, p, k), in the columns that move."""
        slopes = self.layout.coefficients(vectors.T).transpose(1, 2, 0)
        columns = self._columns(vectors)
        return block.design_at(rows, columns), slopes[:, columns]


def has_both_outcomes(block: StoredBlock) -> np.ndarray:
    return (block.y > 0) & (block.y < 1)
