"""Null spaces to near rounding error, and the columns that they alias.

A Gram matrix squares the condition number, so it cannot tell 1e7 from collinear. It only
nominates the doubtful directions; a second pass measures the rows along those alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlogit.core.derivatives import gradient_products
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import restrict
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.preconditioners import Cholesky

_DOUBTFUL = 1e-3  # singular values, with every column scaled to length 1
_NULL = 1e-10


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

    @property
    def orthonormal(self) -> np.ndarray:
        return self.vectors * self.lengths[:, None]

    def project(self, vector: np.ndarray) -> np.ndarray:
        return self.vectors @ (self.orthonormal.T @ (vector * self.lengths))

    def pivots(self) -> np.ndarray:
        """Return a mask of one coordinate for each direction, such that holding them fixes all."""
        from scipy.linalg import qr

        vectors = self.orthonormal
        held = np.zeros(len(vectors), bool)
        held[qr(vectors.T, mode="r", pivoting=True)[1][: vectors.shape[1]]] = True
        return held

    def signs(self, layout: Layout, frame: Frame, direction: np.ndarray) -> np.ndarray:
        """Return the direction's signs in the data's units; 0 where the space moves nothing."""
        adding = abs(frame.centre) if layout.has_cuts else -abs(frame.centre)
        magnitudes = Frame(adding, None if frame.basis is None else abs(frame.basis))
        noise = 10 * self.tolerance * magnitudes.to_data(layout, abs(self.vectors.T)).max(axis=0)
        is_open = abs(frame.to_data(layout, self.vectors.T)).max(axis=0) > noise
        return np.where(frame.to_data(layout, direction) < 0, -1, 1) * is_open


def null_space(
    gram: np.ndarray,
    gram_along: Callable[[np.ndarray], np.ndarray],
    among: np.ndarray,
    fallback_lengths: np.ndarray,
    rounding: np.ndarray | None = None,
) -> NullSpace:
    """Return the v, zero outside `among`, with Av = 0.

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
    return NullSpace.of(vectors[:, is_null], lengths, tolerance)


class Rank(NamedTuple):
    aliased: np.ndarray  # (p,)
    gram: np.ndarray  # (p, p): of the rows that have weight, each counted once


def find_rank(source: Source, among: np.ndarray) -> Rank:
    """Find which of the columns `among` depend on earlier ones, in the rows that have weight."""

    def gram_along(vectors: np.ndarray) -> np.ndarray:
        def part(block: DesignBlock) -> np.ndarray:
            scores = block.product(vectors.T)[:, block.weight > 0]
            return scores @ scores.T

        return source.total(part, vectors.shape[1])

    gram, centre = source.total(_gram), np.append(0, source.frame.centre)
    stored = np.sqrt(abs(np.diagonal(gram) + 2 * centre * gram[0] + centre**2 * gram[0, 0]))
    dtype = np.float32 if source.dtype == np.float32 else np.float64
    rounding = stored * float(np.finfo(dtype).eps) / 2 * (np.arange(len(gram)) > 0)
    null = null_space(gram, gram_along, among, np.ones(len(gram)), rounding)
    return Rank(_latest_columns(null), gram)


def redundant_params(objective: Objective[Source], start: np.ndarray) -> np.ndarray:
    """Return a mask of theta: the parameters that earlier entries stand in for, such as a scale.

    At a random point, the rows' gradients are then collinear (Catchpole and Morgan, 1997).
    """
    layout, among, spread = objective.layout, objective.penalty.at_risk, objective.rows.spread()
    sizes = layout.by_column(np.where(spread > 0, spread, np.inf) * np.sqrt(layout.width), 10)
    theta = start + among * np.random.default_rng(0).uniform(1, 2, layout.size) / sizes
    width = objective.model.n_inputs**2
    gram = objective.rows.sum(
        gradient_products, objective.model, layout, theta, width=width
    ).matrix()
    redundant = np.zeros(layout.size, bool)
    if np.isfinite(gram).all():
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        values, vectors = np.linalg.eigh(restrict(gram / np.outer(lengths, lengths), 0.0, among))
        redundant = _latest_columns(
            NullSpace(vectors[:, values < 1e-13], np.ones(layout.size), 1e-4)
        )
    return redundant & (np.arange(layout.size) >= layout.n_coefficients)


def well_conditioned(frame: Frame, gram: np.ndarray, kept: np.ndarray, least_pivot: float) -> Frame:
    """Return the frame itself, unless one of these columns has a pivot below `least_pivot`.

    Then each column that earlier ones nearly determine is replaced by its residual on them. The
    others stay as they are, since a residual's rounding error would blur their exact zeros.
    """
    if not kept[1:].any():
        return frame
    factored = Cholesky.of(gram[np.ix_(kept, kept)] / gram[0, 0])
    if factored.least_pivot > least_pivot:
        return frame
    is_weak = factored.lower.diagonal() ** 2 < _DOUBTFUL * factored.diagonal
    mixed = np.where(is_weak, factored.inverse_root(), np.eye(len(is_weak)))
    basis, first = np.eye(len(frame.centre)), int(kept[0])
    basis[np.ix_(kept[1:], kept[1:])] = mixed[first:, first:]
    return Frame(frame.centre + first * kept[1:] * gram[0, 1:] / gram[0, 0], basis)


def _gram(block: DesignBlock) -> np.ndarray:
    rows = block.design if (block.weight > 0).all() else block.design[block.weight > 0]
    return rows.T @ rows


def _latest_columns(null: NullSpace) -> np.ndarray:
    """Return one column for each null vector, from the last backwards, as R chooses them."""
    vectors, aliased = null.orthonormal, np.zeros(len(null.vectors), bool)
    for column in np.flatnonzero(vectors.any(axis=1))[::-1]:
        size = np.linalg.norm(vectors[column])
        if size > null.tolerance and aliased.sum() < vectors.shape[1]:
            aliased[column], unit = True, vectors[column] / size
            vectors[:column] -= np.outer(vectors[:column] @ unit, unit)
    return aliased
