"""A nearly free proof that a fit is regular: of full rank, and not separated.

Pair each row with each class that it does not have, or with each cut that bounds its class. Let a
be the direction of theta that widens that pair's margin. The gradient of the log-likelihood is
g = Σ q a, with every q > 0. Take B = Σ q² a aᵀ over any subset of the pairs. If B is non-singular
and gᵀB⁻¹g < 1, then lowering each of those q by q² aᵀB⁻¹g leaves all positive and makes the sum
zero. By Stiemke's lemma (1915) no direction then widens some margins and narrows none, so the
maximum exists.

In a group, a pair is a positive row and a negative one. Their residuals r sum to zero over the
group, so q is |r r'| over the sum of the positive ones.
"""

from dataclasses import replace

import numpy as np

from jaxlogit.core.arrays import Array, cholesky, namespace
from jaxlogit.core.derivatives import SymmetricBlocks, terms_at
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT_ALONE
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Block
from jaxlogit.engine import tuning
from jaxlogit.engine.elimination import Eliminated, assembled, bordered
from jaxlogit.engine.plan import has_sparse_hessian
from jaxlogit.engine.sources.groups import GroupBlock
from jaxlogit.engine.sources.source import Source

_SAFE_PIVOT = 1e-9
_LEAST_SLOPE = 1e-10  # of a pair in a group, below which the gradient's rounding may hide it
_ROWS_PER_COEFFICIENT = 8  # in a sample


def is_regular(objective: Objective[Source], point: Point) -> Array:
    """Whether the proof holds, on a sample or else on all rows; for each fit, if there are many."""
    fits, source = point.theta[..., 0].size, objective.rows
    size = objective.penalty.at_risk.sum()
    stride = source.n_rows // max(tuning.SAMPLE_ROWS // fits, _ROWS_PER_COEFFICIENT * size, 1)
    proved = np.array(False)
    if stride > 1:
        proved = proves_regular(
            replace(objective, rows=source.sample(stride | 1, single=False)), point
        )
    return proved if proved.all() else proved | proves_regular(objective, point)


def pair_sums(block: Block, layout: Layout, values: Array) -> SymmetricBlocks:
    """Return Σ value a aᵀ over a block's pairs, for values (..., K, n), or (..., Q, n) by cut."""
    xp, K = namespace(values), layout.n_scores
    if layout.has_cuts:
        values = values * abs(sides_of_cuts(block, layout))
        cuts = values.sum(-1)[..., None] * np.eye(layout.n_params)
        border = xp.concatenate([-block.weighted_sum(values), cuts], axis=-1)
        return SymmetricBlocks(block.gram(values.sum(-2, keepdims=True)), border)
    if K == 1:
        return SymmetricBlocks.of(block, layout, values[..., None, :])
    own = (xp.arange(K)[:, None] == block.y).astype(values.dtype)
    values = values * (1 - own)
    diagonal = (values + own * values.sum(-2, keepdims=True))[..., None, :] * xp.eye(K)[..., None]
    across = own[:, None] * values[..., None, :, :]
    return SymmetricBlocks.of(block, layout, diagonal - across - across.swapaxes(-2, -3))


def sides_of_cuts(block: Block, layout: Layout) -> Array:
    """Return, as (Q, n), +1 for the cut above each row's class, -1 for that below, and else 0."""
    cuts = np.arange(layout.n_params)[:, None]
    return 1.0 * (block.y == cuts) - 1.0 * (block.y == cuts + 1)


def proves_regular(objective: Objective, point: Point) -> Array:
    """Whether these rows prove it, given the gradient of all rows in `point`."""
    theta, gradient, layout = point.theta, point.gradient, objective.layout
    is_wide = layout.width > tuning.ALL_COLUMNS and not objective.model.is_grouped
    if theta.ndim == 1 and has_sparse_hessian(objective):
        assert isinstance(objective.rows, Source)
        objective = objective.with_rows(objective.rows.with_sparse_grams())
    if is_wide and theta.ndim == 1:  # penalised columns take no part
        columns = np.flatnonzero(objective.penalty.unpenalised[: layout.width])
        objective, indices = objective.on_columns(columns, theta), layout.indices(columns)
        theta, gradient, layout = theta[indices], gradient[indices], objective.layout
    width = theta[..., 0].size * (layout.n_scores**2 + layout.n_params)
    B = assembled(objective.rows.sum(_squared_slopes, objective.model, layout, theta, width=width))
    # B with a border of g and a corner of 1/4 is positive definite just when gᵀB⁻¹g < 1/4.
    border = np.full((*B.shape[:-2], 1, layout.size + 1), 0.25)
    border[..., 0, :-1] = gradient * point.weight[..., None]
    matrix = bordered(B, border)
    if not (asked := objective.penalty.at_risk).all():
        asked = np.append(asked, True)
        matrix = matrix[..., asked, :][..., asked]
    rest, diagonal, *_ = Eliminated.of(matrix)
    pivots = cholesky(rest).diagonal(0, -2, -1) ** 2 / diagonal
    is_normal = diagonal > 1e-304  # it has not underflowed
    return ((pivots > _SAFE_PIVOT) & is_normal).all(-1)


def _squared_slopes(block: Block, model: RowModel, layout: Layout, theta: Array) -> SymmetricBlocks:
    slopes = terms_at(block, model, layout, GRADIENT_ALONE, theta).gradient
    if isinstance(block, GroupBlock):
        positive, negative = block.pairs(slopes.reshape(-1, len(block.y)).sum(0))
        total = block.totals(abs(slopes))[..., positive] / 2
        q = abs(slopes[..., positive] * slopes[..., negative]) / np.where(total > 0, total, 1)
        block = block.differences(positive, negative)
        slopes = np.where(q > _LEAST_SLOPE * block.weight[..., None, :], q, 0)
    if model.signature.shares:  # a row with both outcomes lets its slope change either way
        has_both = (block.y > 0) & (block.y < 1)
        slopes = namespace(slopes).where(has_both, block.weight[..., None, :], slopes)
    return pair_sums(block, layout, (slopes[..., 1:, :] if layout.has_cuts else slopes) ** 2)
