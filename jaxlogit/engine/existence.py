"""A nearly free proof that a fit is regular: of full rank, and not separated.

Pair each row with each class that it does not have, and let a be the direction of theta that
widens that pair's margin. The gradient of the log-likelihood is g = Σ q a, with every q > 0. Take
B = Σ q² a aᵀ over any subset of the pairs. If B is non-singular and gᵀB⁻¹g < 1, then lowering
each of those q by q² aᵀB⁻¹g leaves all positive and makes the sum zero. By Stiemke's lemma no
direction then widens some margins and narrows none, so the maximum exists.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array, cholesky, namespace, solve_triangular
from jaxlogit.core.derivatives import EXACT, assemble, curvature_sums, over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.core.rows import Rows
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.solvers.metric import restrict
from jaxlogit.solvers.proximal import Selected, narrowed

_WIDE = 256
_SAFE_PIVOT = 1e-9
_SAMPLE_ROWS_PER_COEFFICIENT = 8
_LEAST_SAMPLE_ROWS = 4096


def unpenalised(penalty: Penalty) -> Array:
    """(K, p): the coefficients that can be aliased or separated, with one class anchored."""
    xp = namespace(penalty.free)
    n_scores = len(penalty.free)
    anchor = (xp.arange(n_scores)[:, None] == n_scores - 1) & penalty.free.all(0, keepdims=True)
    return penalty.free & penalty.unpenalised[None] & ~(anchor & (n_scores > 1))


def is_regular(objective: Objective, source: Source, point: Point) -> bool:
    """Try the proof on a sample, and then on all rows."""
    penalty, theta = objective.penalty, point.theta
    columns = np.arange(theta.shape[1])
    if len(columns) > _WIDE:  # penalised columns take no part, and may be too many for a matrix
        columns = np.flatnonzero(penalty.unpenalised)
        point = point._replace(theta=theta[:, columns], gradient=point.gradient[:, columns])
        objective = replace(objective, penalty=narrowed(penalty, columns))

    def proves(rows: Source) -> bool:
        is_narrowed = len(columns) < theta.shape[1]
        used = Selected.of(rows, columns, theta) if is_narrowed else rows.for_grams()
        with np.errstate(all="ignore"), single_threaded_blas():
            return bool(proves_regular(replace(objective, rows=used), point))

    stride = source.n_rows // max(
        _LEAST_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COEFFICIENT * point.theta.size
    )
    return (stride > 1 and proves(source.sample(stride))) or proves(source)


def proves_regular(objective: Objective, point: Point) -> Array:
    """Whether these rows prove it, given the gradient of all rows in `point`."""
    B = assemble(objective.rows.sum(overlap, objective.likelihood, point.theta))
    xp, asked = namespace(B), unpenalised(objective.penalty).reshape(1, -1)
    B = restrict(B[None], xp.zeros(asked.shape), asked)
    scale = xp.diagonal(B, axis1=1, axis2=2) ** -0.5
    lower = cholesky(B * scale[:, :, None] * scale[:, None, :])
    gradient = xp.where(asked, point.gradient.reshape(1, -1), 0) * point.weight
    size = (solve_triangular(lower, gradient * scale) ** 2).sum()
    return (xp.diagonal(lower[0]).min() ** 2 > _SAFE_PIVOT) & (size < 0.25)


def step_proves_regular(reach: float, drift: float) -> bool:
    """The same argument with the logistic Hessian for B, which needs no further sum.

    Its weights are below the q of the point where it was taken, whose scores differ from these by
    at most `drift`. So a Newton step that changes no score by 1/2, its `reach`, keeps each q > 0.
    """
    return bool(reach < 0.1 * math.exp(-2 * drift))


def pair_sums(block: Rows, values: Array) -> Array:
    """Σ value a aᵀ over a block's pairs, for `assemble`. `values` is (K, n)."""
    xp, n_scores = namespace(values), len(values)
    if n_scores == 1:
        return curvature_sums(block, values[None], EXACT)
    own = (xp.arange(n_scores)[:, None] == block.y[None]).astype(values.dtype)
    values = values * (1 - own)
    diagonal = xp.eye(n_scores)[:, :, None] * (values + own * values.sum(0, keepdims=True))[None]
    across = own[:, None] * values[None]
    return curvature_sums(block, diagonal - across - across.transpose(1, 0, 2), EXACT)


def overlap(block: Rows, likelihood: Likelihood, theta: Array) -> Array:
    squares = block.per_row(_squared_pulls, likelihood, block.scores(theta), block.y, block.weight)
    return pair_sums(block, squares)


def _squared_pulls(likelihood: Likelihood, scores: Array, y: Array, weight: Array) -> Array:
    if not likelihood.grouped:
        return over_rows(jax.grad(likelihood), scores, y, weight) ** 2
    # A grouped row is two: its successes and its failures.
    pulls = [
        over_rows(jax.grad(likelihood), scores, jnp.full_like(y, label), weight * share)
        for label, share in [(1, y), (0, 1 - y)]
    ]
    return pulls[0] ** 2 + pulls[1] ** 2
