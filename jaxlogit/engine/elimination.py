"""Sparse symmetric matrices, such as the Hessian of a factor with thousands of levels.

No row has two of a factor's levels, so their block is diagonal, and eliminating it leaves a small
dense Schur complement (George and Liu, 1981). Absorbing fixed effects does the same.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from jaxlogit.core.derivatives import SymmetricBlocks, derivatives
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT, HESSIAN
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.preconditioners import Cholesky

if TYPE_CHECKING:
    from scipy import sparse

Symmetric: TypeAlias = "np.ndarray | sparse.csr_array"

_LEAST_PIVOT = 1e-3  # of an entry's own diagonal; a smaller one is left to the dense part
_FEWEST = 32  # entries that repay a round of elimination
_DAMPING = 1e-12  # which keeps the step finite along an aliased column


class Eliminated(NamedTuple):
    """A matrix A, whose inverse is roots @ rootsᵀ + lift @ rest⁻¹ @ liftᵀ.

    `rest` is singular or indefinite just when A is, and `lift` takes its null vectors to A's.
    """

    rest: np.ndarray  # (r, r)
    diagonal: np.ndarray  # (r,): A's own, at the entries that are left
    lift: "sparse.csr_array | None" = None  # (q, r); None for a dense A, which is its own rest
    roots: "sparse.csr_array | None" = None  # (q, q - r)

    @classmethod
    def of(cls, matrix: Symmetric) -> "Eliminated":
        if isinstance(matrix, np.ndarray):
            return cls(matrix, matrix.diagonal(0, -2, -1))
        from scipy import sparse

        diagonal, lift = matrix.diagonal(), sparse.eye_array(matrix.shape[0], format="csr")
        roots, matrix = [lift[:, :0]], sparse.csr_array(matrix)
        while (gone := _unrelated(matrix, _LEAST_PIVOT * abs(diagonal))).sum() >= _FEWEST:
            scale = sparse.diags_array(matrix.diagonal()[gone] ** -0.5)
            across = scale @ matrix[gone][:, ~gone]
            roots.append(lift[:, gone] @ scale)
            lift = lift[:, ~gone] - roots[-1] @ across
            matrix, diagonal = matrix[~gone][:, ~gone] - across.T @ across, diagonal[~gone]
        return cls(matrix.toarray(), diagonal, lift, sparse.hstack(roots, format="csr"))

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Return A⁻¹v for a sparse A, damped if it is not positive definite."""
        assert self.lift is not None
        assert self.roots is not None
        solved = self.roots @ (vector @ self.roots)
        if len(self.rest):
            solved += self.lift @ Cholesky.of(self.rest).solve(vector @ self.lift)
        return np.asarray(solved)


def assembled(blocks: SymmetricBlocks) -> Symmetric:
    """Return `blocks.matrix()`, which stays sparse if they are."""
    if blocks.upper.dtype != object:
        return blocks.matrix()
    from scipy import sparse

    K = int(np.sqrt(2 * len(blocks.upper)))
    grid, (first, second) = np.empty((K, K), object), np.triu_indices(K)
    grid[first, second] = grid[second, first] = blocks.upper
    matrix = sparse.block_array(grid, format="csr")
    return matrix if blocks.border is None else bordered(matrix, blocks.border)


def bordered(matrix: Symmetric, border: np.ndarray) -> Symmetric:
    """Return a symmetric matrix with further rows, and so columns."""
    if isinstance(matrix, np.ndarray):
        top = np.concatenate([matrix, border[..., : matrix.shape[-1]].mT], axis=-1)
        return np.concatenate([top, border], axis=-2)
    from scipy import sparse

    side, corner = map(sparse.csr_array, np.hsplit(border, [matrix.shape[1]]))
    return sparse.block_array([[matrix, side.T], [side, corner]], format="csr")


@dataclass(frozen=True)
class SparseNewton:
    """Newton's method, as a `Solver` that takes its own Hessians, which stay sparse."""

    request = GRADIENT
    patience = 8
    is_exact = True

    def init(self, objective: Objective, theta: np.ndarray) -> None:
        return None

    def propose(
        self, objective: Objective, point: Point, memory: None, steps_left: np.ndarray
    ) -> tuple[Proposal, None]:
        from scipy import sparse

        rows, penalty, layout = objective.rows, objective.penalty, objective.layout
        assert isinstance(rows, Source)
        args, width = (objective.model, layout, HESSIAN, point.theta), objective.model.n_inputs**2
        sums = rows.with_sparse_grams().sum(derivatives, *args, width=width)
        assert isinstance(sums.hessian, SymmetricBlocks)
        hessian, step = assembled(sums.hessian) / point.weight, np.zeros(layout.size)
        diagonal = abs(hessian.diagonal()) + penalty.ridge
        added = penalty.ridge + np.where(diagonal > 1e-304, _DAMPING * diagonal, 1)
        hessian = (hessian + sparse.diags_array(added))[penalty.free][:, penalty.free]
        step[penalty.free] = Eliminated.of(hessian).solve(point.gradient[penalty.free])
        return Proposal(point.theta - step, step @ point.gradient), None


def _unrelated(matrix: "sparse.csr_array", least: np.ndarray) -> np.ndarray:
    """Return a mask of entries whose block is diagonal, and greater than `least`.

    Each comes before all its neighbours. Their own order keeps a factor together, but those with
    many neighbours go last.
    """
    counts, is_open = np.diff(matrix.indptr), matrix.diagonal() > np.maximum(least, 1e-304)
    if not is_open.any():
        return is_open
    crowding = counts * (counts > 2 * np.median(counts[is_open]))
    turns = np.where(is_open, crowding * float(len(counts)) + np.arange(len(counts)), np.inf)
    first = np.minimum.reduceat(np.append(turns[matrix.indices], np.inf), matrix.indptr[:-1])
    return is_open & (turns == first)
