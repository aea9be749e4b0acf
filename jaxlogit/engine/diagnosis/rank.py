"""Null spaces to near rounding error, and the columns that they alias.

A Gram matrix squares the condition number, so it cannot tell 1e7 from collinear. It only
nominates the doubtful directions; a second pass measures the rows along those alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlogit.core.rows import Rows
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.metric import Factored

_DOUBTFUL = 1e-3  # singular values, with every column scaled to length 1
_NULL = 1e-10
_ILL_CONDITIONED = 1e-7  # a pivot of the Gram matrix


class NullSpace(NamedTuple):
    vectors: np.ndarray  # (q, k), orthonormal once each coordinate is multiplied by its length
    lengths: np.ndarray  # (q,)
    tolerance: float  # the error in an entry of the orthonormal vectors

    @property
    def orthonormal(self) -> np.ndarray:
        return self.vectors * self.lengths[:, None]

    def project(self, vector: np.ndarray) -> np.ndarray:
        return self.vectors @ (self.orthonormal.T @ (vector * self.lengths))


def null_space(
    gram: np.ndarray,
    gram_along: Callable[[np.ndarray], np.ndarray],
    among: np.ndarray,
    fallback_lengths: np.ndarray,
    rounding: np.ndarray | None = None,
) -> NullSpace:
    """The v, zero outside `among`, with Av = 0.

    `gram` is AᵀA, and `gram_along(V)` is (AV)ᵀ(AV). `rounding` is the length of the error that
    each column of A carries from the way it was stored.
    """
    lengths = np.where(np.diagonal(gram) > 0, np.sqrt(np.diagonal(gram)), fallback_lengths)
    values, vectors = np.linalg.eigh((gram / np.outer(lengths, lengths))[np.ix_(among, among)])
    doubtful = np.zeros((len(gram), (values < _DOUBTFUL**2).sum()))
    doubtful[among] = vectors[:, : doubtful.shape[1]] / lengths[among, None]
    if doubtful.size == 0:
        return NullSpace(doubtful, lengths, 0.0)
    values, turn = np.linalg.eigh(gram_along(doubtful))
    vectors, singular = doubtful @ turn, np.sqrt(abs(values))
    noise = 0 if rounding is None else np.linalg.norm(vectors * rounding[:, None], axis=0)
    is_null = singular < np.maximum(_NULL, noise)
    gap = singular[~is_null].min(initial=_DOUBTFUL)
    tolerance = float(np.clip(10 * singular[is_null].max(initial=0) / gap, 1e-8, 1e-3))
    vectors = vectors[:, is_null]
    vectors[np.linalg.norm(vectors, axis=1) * lengths < tolerance] = 0
    return NullSpace(vectors, lengths, tolerance)


class Rank(NamedTuple):
    aliased: np.ndarray  # (p,)
    frame: Frame  # in which the other columns are well conditioned
    lengths: np.ndarray  # (p,): of the columns in that frame


def find_rank(source: Source, among: np.ndarray) -> Rank:
    """Which of the columns `among` depend on earlier ones, in the rows that have weight."""

    def gram_along(vectors: np.ndarray) -> np.ndarray:
        def part(batch: Rows) -> np.ndarray:
            scores = batch._replace(offset=None).scores(vectors.T)[:, batch.weight > 0]
            return scores @ scores.T

        return source.total(part, vectors.shape[1])

    gram, centre = source.total(_gram), np.append(0, source.frame.centre)
    stored = np.sqrt(abs(np.diagonal(gram) + 2 * centre * gram[0] + centre**2 * gram[0, 0]))
    dtype = np.float32 if source.dtype == np.float32 else np.float64
    rounding = stored * float(np.finfo(dtype).eps) / 2 * (np.arange(len(gram)) > 0)
    null = null_space(gram, gram_along, among, np.ones(len(gram)), rounding)
    aliased = _latest_columns(null)
    frame = _whitened(source.frame, gram, among & ~aliased)
    if frame is source.frame:
        return Rank(aliased, frame, null.lengths)
    return Rank(aliased, frame, np.where(among, null.lengths[0], null.lengths))


def _gram(batch: Rows) -> np.ndarray:
    rows = np.pad(batch.X[batch.weight > 0], ((0, 0), (1, 0)), constant_values=1)
    return rows.T @ rows


def _latest_columns(null: NullSpace) -> np.ndarray:
    """One column for each null vector, from the last backwards, as R chooses them."""
    vectors, aliased = null.orthonormal, np.zeros(len(null.vectors), bool)
    for column in np.flatnonzero(vectors.any(axis=1))[::-1]:
        size = np.linalg.norm(vectors[column])
        if size > null.tolerance and aliased.sum() < vectors.shape[1]:
            aliased[column], unit = True, vectors[column] / size
            vectors[:column] -= np.outer(vectors[:column] @ unit, unit)
    return aliased


def _whitened(frame: Frame, gram: np.ndarray, kept: np.ndarray) -> Frame:
    """The frame itself; or where its columns are nearly collinear, one with orthogonal columns."""
    if not kept[1:].any():
        return frame
    factored = Factored.of(gram[np.ix_(kept, kept)][None] / gram[0, 0])
    if factored.least_pivot > _ILL_CONDITIONED:
        return frame
    inverse = factored.scale[0][:, None] * np.linalg.inv(factored.lower[0]).T
    basis, first = np.eye(len(frame.centre)), int(kept[0])
    basis[np.ix_(kept[1:], kept[1:])] = inverse[first:, first:]
    return Frame(frame.centre + first * kept[1:] * gram[0, 1:] / gram[0, 0], basis)
