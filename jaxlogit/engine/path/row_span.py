"""A ridge fit of wide rows, in as many coordinates as there are rows (Hastie and Tibshirani, 2004).

Let Z be the penalised columns, scaled to have equal ridges. Their optimal coefficients are a
combination of Z's rows. So with Z Zᵀ = L Lᵀ, a ridge on the columns of L gives the same scores.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import jax
import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.rows import typical_deviation
from jaxlogit.data.checks import dense, is_sparse
from jaxlogit.engine import tuning
from jaxlogit.engine.plan import span_columns
from jaxlogit.engine.sources.frame import centred
from jaxlogit.engine.sources.source import RowValues, Source, add
from jaxlogit.engine.threads import in_shares


class RowSpan:
    """`objective` has the columns outside the span first, and then those of L."""

    def __init__(self, whole: Objective[Source]) -> None:
        from scipy.linalg.lapack import dpstrf

        self.source, self.layout = source, layout = whole.rows, whole.layout
        self.X = X = cast(np.ndarray, source.X)  # or sparse, which is indexed alike
        in_span, values = span_columns(whole), source.values(0, source.n_rows)
        self.kept, self.rows = np.flatnonzero(~in_span), np.flatnonzero(values.filled()[1])
        self.scale = np.where(in_span, whole.penalty.ridge[: layout.width] ** -0.5, 0)
        step = X.shape[1] if is_sparse(X) else max(tuning.CACHE_CELLS // len(self.rows), 512)
        self.parts = [slice(a, a + step) for a in range(0, source.n_columns, step)]

        def products(parts: Iterable[slice]) -> np.ndarray:
            return add(dense(Z @ Z.T) for Z in map(self._scaled, parts))

        gram = add(in_shares(products, self.parts))
        # With a unit diagonal, a huge row cannot make the others look like rounding error.
        sizes = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
        factor, order, rank, _ = dpstrf(np.nan_to_num(gram / sizes / sizes[:, None]), lower=True)
        lower = np.tril(factor[:, :rank]) * sizes[order - 1, None]
        self.triangle, rows = lower[:rank], self.rows[order - 1]

        design = np.ones((len(rows), len(self.kept) + rank))
        others, self.rows = self.kept[1:] - 1, rows[:rank]
        design[:, 1 : len(self.kept)] = dense(X[:, others][rows]) - source.frame.centre[others]
        design[:, len(self.kept) :] = lower
        values = RowValues(*jax.tree.map(lambda each: each[..., rows], values))
        penalty = whole.penalty.on_columns(np.append(self.kept, np.flatnonzero(in_span)[:rank]))
        is_new = penalty.layout.by_column(np.arange(design.shape[1]) >= len(self.kept))
        self.objective = replace(
            whole,
            rows=Source.of_design(design, values, typical_deviation(design)),
            penalty=penalty._replace(ridge=np.where(is_new, 1, penalty.ridge)),
        )

    def reduced(self, theta: np.ndarray) -> np.ndarray:
        """Return the theta of `objective` that gives the same scores."""
        from scipy.linalg import solve_triangular

        coef = self.layout.coefficients(theta)
        unit = (coef / np.where(self.scale > 0, self.scale, np.inf))[:, 1:]
        scores = np.zeros((len(self.rows), len(coef)))
        for part in self.parts if unit.any() else ():
            scores += self._scaled(part) @ unit[:, part].T
        own = solve_triangular(self.triangle, scores, lower=True, check_finite=False).T
        both = np.hstack([coef[:, self.kept], own])
        return self.objective.layout.join(both, self.layout.params(theta))

    def expanded(self, thetas: np.ndarray) -> np.ndarray:
        """Return the whole thetas for those of `objective`, (fits, size)."""
        from scipy.linalg import solve_triangular

        layout, count = self.objective.layout, len(self.kept)
        own = layout.coefficients(thetas).reshape(-1, layout.width)
        duals = solve_triangular(self.triangle.T, own[:, count:].T, check_finite=False).T
        coef = np.zeros((len(own), self.layout.width))

        def fill(parts: Iterable[slice]) -> None:
            for part in parts:
                coef[:, 1:][:, part] = duals @ self._scaled(part) * self.scale[1:][part]

        in_shares(fill, self.parts)
        coef[:, self.kept] = own[:, :count]
        return self.layout.join(
            coef.reshape(len(thetas), layout.n_scores, -1), layout.params(thetas)
        )

    def _scaled(self, part: slice) -> np.ndarray:
        """Return some columns of Z."""
        Z = centred(self.X[self.rows, part], self.source.frame.centre[part])
        Z *= self.scale[1:][part]
        return Z
