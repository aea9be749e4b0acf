"""Null spaces to near rounding error, and the columns that they alias.

A Gram matrix squares the condition number, so it cannot tell 1e7 from collinear. It only
nominates the doubtful directions; a second pass measures the rows along those alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlogit.core.arrays import cholesky, plus_diagonal
from jaxlogit.core.derivatives import SymmetricBlocks, gradient_products
from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import restrict
from jaxlogit.data.checks import dense
from jaxlogit.engine import tuning
from jaxlogit.engine.directions import LEAST_TOLERANCE, NullSpace
from jaxlogit.engine.elimination import Eliminated, Symmetric, assembled
from jaxlogit.engine.sources.blocks import StoredBlock
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.preconditioners import Cholesky

_DOUBTFUL = 1e-3  # singular values, with every column scaled to length 1
_NULL = 1e-10


def null_space(
    gram: Symmetric,
    gram_along: Callable[[np.ndarray], np.ndarray],
    among: np.ndarray,
    fallback_lengths: np.ndarray,
    rounding: np.ndarray | None = None,
) -> NullSpace:
    """Return the v, zero outside `among`, with Av = 0.

    `gram` is AᵀA, and `gram_along(V)` is (AV)ᵀ(AV). `rounding` is the length of the error that
    each column of A carries from the way it was stored.
    """
    is_used = gram.diagonal() > 0
    lengths = np.where(is_used, np.sqrt(gram.diagonal()), fallback_lengths)
    unused = NullSpace.of_coordinates(among & ~is_used, lengths)
    doubtful = _doubtful(gram, among & is_used, lengths)
    if doubtful.size == 0:
        return unused
    values, turn = np.linalg.eigh(gram_along(doubtful))
    vectors, singular = doubtful @ turn, np.sqrt(abs(values))
    noise = 0 if rounding is None else np.linalg.norm(vectors * rounding[:, None], axis=0)
    is_null = singular < np.maximum(_NULL, noise)
    gap = singular[~is_null].min(initial=_DOUBTFUL)
    tolerance = float(np.clip(10 * singular[is_null].max(initial=0) / gap, LEAST_TOLERANCE, 1e-3))
    return NullSpace.of(np.hstack([unused.vectors, vectors[:, is_null]]), lengths, tolerance)


def _doubtful(gram: Symmetric, among: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the directions that the Gram matrix cannot tell from null, as a NullSpace's."""
    scale = 1 / lengths[among]
    rest, _, lift, _ = Eliminated.of(gram[among][:, among] * scale * scale[:, None])
    if np.isfinite(cholesky(plus_diagonal(rest, np.array(-(_DOUBTFUL**2))))).all():
        return np.zeros((len(among), 0))  # at a tenth of the eigenvalues' cost
    values, vectors = np.linalg.eigh(rest)
    vectors = vectors[:, values < _DOUBTFUL**2]
    doubtful = np.zeros((len(among), vectors.shape[1]))
    doubtful[among] = scale[:, None] * (vectors if lift is None else np.linalg.qr(lift @ vectors).Q)
    return doubtful


class Rank(NamedTuple):
    aliased: np.ndarray  # (p,)
    gram: Symmetric  # (p, p): of the rows that have weight, each counted once


def find_rank(source: Source, among: np.ndarray) -> Rank:
    """Find which of the columns `among` depend on earlier ones, in the rows that have weight."""

    def gram_along(vectors: np.ndarray) -> np.ndarray:
        def part(block: StoredBlock) -> np.ndarray:
            rows = block.design_at(np.flatnonzero(block.weight > 0), np.arange(len(vectors)))
            return (scores := rows @ vectors).T @ scores

        return source.total_in_place(part, vectors.shape[1])

    gram, centre = _gram(source), np.append(0, source.frame.centre)
    sums, ones = dense(gram[:1])[0], np.ones(len(centre))
    stored = np.sqrt(abs(gram.diagonal() + 2 * centre * sums + centre**2 * sums[0]))
    dtype = np.float32 if source.dtype == np.float32 else np.float64
    rounding = stored * float(np.finfo(dtype).eps) / 2 * (np.arange(len(centre)) > 0)
    null = null_space(gram, gram_along, among, ones, rounding)
    return Rank(_latest_columns(null), gram)


def is_clearly_full(source: Source, among: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether a sample alone shows these columns, of these lengths, to be far from collinear."""
    stride = source.n_rows // max(tuning.SAMPLE_ROWS, tuning.HESSIAN_ROWS * len(among))
    if stride < 2 or not lengths[among].all() or not source.can_take or source.has_sparse_gram:
        return False
    sample = source.take(np.arange(0, source.n_rows, stride | 1))
    return _doubtful(_gram(sample), among, lengths).size == 0


def column_lengths(source: Source) -> np.ndarray:
    """Return them, in the rows that have weight."""
    squares = source.total_in_place(lambda block: block.weighted_squares(1.0 * (block.weight > 0)))
    return np.sqrt(squares)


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


def well_conditioned(frame: Frame, gram: Symmetric, kept: np.ndarray, least_pivot: float) -> Frame:
    """Return the frame itself, unless one of these columns has a pivot below `least_pivot`.

    Then each column that earlier ones nearly determine is replaced by its residual on them. The
    others stay as they are, since a residual's rounding error would blur their exact zeros.
    """
    if not kept[1:].any():
        return frame
    if not isinstance(gram, np.ndarray):
        rest, diagonal, *_ = Eliminated.of(gram[kept][:, kept])
        if (cholesky(rest).diagonal() ** 2 > least_pivot * diagonal).all():
            return frame
    gram = dense(gram)
    factored = Cholesky.of(gram[np.ix_(kept, kept)] / gram[0, 0])
    if factored.least_pivot > least_pivot:
        return frame
    from scipy.linalg import solve_triangular

    is_weak = factored.lower.diagonal() ** 2 < _DOUBTFUL * factored.diagonal
    units = np.arange(len(is_weak))[:, None] == np.flatnonzero(is_weak)
    residuals = np.zeros((len(kept), is_weak.sum()))
    residuals[kept] = solve_triangular(factored.lower, 1.0 * units, trans="T", lower=True)
    weak, basis = np.flatnonzero(kept)[is_weak] - 1, np.eye(len(frame.centre))
    basis[:, weak], centre = residuals[1:], frame.centre.copy()
    # Only these columns' centres make up the residuals' constants, so sparse ones stay sparse.
    centre[weak] -= solve_triangular(residuals[1 + weak], residuals[0], trans="T")
    return Frame(centre, basis)


def _gram(source: Source) -> Symmetric:
    def part(block: StoredBlock) -> SymmetricBlocks:
        return SymmetricBlocks(block.gram(1.0 * (block.weight > 0)[None]), None)

    return assembled(source.with_sparse_grams().total_in_place(part))


def _latest_columns(null: NullSpace) -> np.ndarray:
    """Return one column for each null vector, from the last backwards, as R chooses them."""
    vectors, aliased = null.orthonormal, np.zeros(len(null.vectors), bool)
    for column in np.flatnonzero(vectors.any(axis=1))[::-1]:
        size = np.linalg.norm(vectors[column])
        if size > null.tolerance and aliased.sum() < vectors.shape[1]:
            aliased[column], unit = True, vectors[column] / size
            vectors[:column] -= np.outer(vectors[:column] @ unit, unit)
    return aliased
