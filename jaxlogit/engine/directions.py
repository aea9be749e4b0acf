"""The directions of theta that the data leave open."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source

LEAST_TOLERANCE = 1e-8
SKETCH = 3  # random directions, which stand for a whole space


class NullSpace(NamedTuple):
    """The directions along which some rows do not change."""

    vectors: np.ndarray  # (q, k), orthonormal once each coordinate is multiplied by its length
    lengths: np.ndarray  # (q,)
    tolerance: float  # the error in an entry of the orthonormal vectors

    @classmethod
    def of(cls, vectors: np.ndarray, lengths: np.ndarray, tolerance: float) -> "NullSpace":
        """Return the space with exact zeros in the coordinates that only its error moves."""
        is_moved = np.linalg.norm(vectors, axis=1) * lengths >= tolerance
        return cls(vectors * is_moved[:, None], lengths, tolerance)

    @classmethod
    def of_coordinates(cls, chosen: np.ndarray, lengths: np.ndarray) -> "NullSpace":
        """Return the space in which each entry of a mask moves freely."""
        vectors = np.zeros((len(chosen), chosen.sum()))
        vectors[chosen, np.arange(chosen.sum())] = 1 / lengths[chosen]
        return cls(vectors, lengths, LEAST_TOLERANCE)

    @property
    def orthonormal(self) -> np.ndarray:
        return self.vectors * self.lengths[:, None]

    def project(self, vector: np.ndarray) -> np.ndarray:
        return self.vectors @ (self.orthonormal.T @ (vector * self.lengths))

    def sketch(self) -> np.ndarray:
        """Return a few of its directions, (q, s), that all but surely move whatever it moves."""
        return self.vectors @ _random_mix(self.vectors.shape[1])

    def pivots(self) -> np.ndarray:
        """Return a mask of one coordinate for each direction, such that holding them fixes all."""
        is_alone = np.count_nonzero(self.vectors, axis=0) == 1
        held = np.asarray(self.vectors[:, is_alone].any(axis=1))
        vectors = self.orthonormal[:, ~is_alone]
        if vectors.size:
            from scipy.linalg import qr

            held[qr(vectors.T, mode="r", pivoting=True)[1][: vectors.shape[1]]] = True
        return held

    def signs(self, layout: Layout, frame: Frame, direction: np.ndarray) -> np.ndarray:
        """Return the direction's signs in the data's units; 0 where the space moves nothing."""
        adding = abs(frame.centre) if layout.has_cuts else -abs(frame.centre)
        magnitudes = Frame(adding, None if frame.basis is None else abs(frame.basis))
        noise = 10 * self.tolerance * magnitudes.to_data(layout, abs(self.vectors.T)).max(axis=0)
        is_open = abs(frame.to_data(layout, self.vectors.T)).max(axis=0) > noise
        return np.where(frame.to_data(layout, direction) < 0, -1, 1) * is_open


class Separation(NamedTuple):
    theta: np.ndarray  # far enough out to give the limiting predictions
    direction: np.ndarray
    undetermined: NullSpace  # all that the overlapping rows leave open
    rows: Source  # among which are all whose margins that space moves
    lengths: np.ndarray  # (p,): of the columns


@lru_cache(8)
def _random_mix(k: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(k, min(k, SKETCH)))
