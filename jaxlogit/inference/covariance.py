"""Covariances of the coefficients: model-based, sandwiches (HC0 to HC3), and by cluster."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import EXACT, assemble, curvature_sums, over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows
from jaxlogit.data.dataset import row_column
from jaxlogit.data.labels import factorize
from jaxlogit.engine.estimate import Estimate
from jaxlogit.inference import rows
from jaxlogit.inference.information import Information, Withheld, identified
from jaxlogit.options import check_choice

KINDS = ("model", "hc0", "hc1", "hc2", "hc3")
_LEVERAGE_POWERS = {"hc2": -0.5, "hc3": -1.0}
_FEW_CLUSTERS = 20
_LEAST_SLACK = 1e-8  # of 1 - leverage


@dataclass(frozen=True)
class Errors:
    """The kind of standard errors that was asked for."""

    kind: str
    clusters: np.ndarray | None = None  # a code for each row

    @classmethod
    def of(cls, estimate: Estimate, cov: str | None, cluster: Any) -> "Errors":
        if cov is not None:
            cov = cov.lower() if isinstance(cov, str) else cov
            check_choice("cov", cov, KINDS)
        if cluster is None:
            return cls(cov or ("model" if estimate.problem.dataset.weights is None else "hc0"))
        if cov not in (None, "hc0", "hc1"):
            raise ValueError(
                f'With cluster, cov must be "hc0" (the default) or "hc1", not {cov!r}.'
            )
        return cls(cov or "hc0", cluster_codes(estimate, cluster))

    def __str__(self) -> str:
        if self.clusters is not None:
            return (
                f"cluster-robust errors ({self.kind.upper()}, {self.clusters.max() + 1:,} clusters)"
            )
        return "model-based errors" if self.kind == "model" else f"{self.kind.upper()} errors"

    @property
    def notes(self) -> list[str]:
        if self.clusters is None or (count := self.clusters.max() + 1) >= _FEW_CLUSTERS:
            return []
        return [f"With only {count} clusters, these errors and p-values can be far too small."]

    def covariance(self, estimate: Estimate) -> np.ndarray:
        """(Kp, Kp), in the source's frame."""
        bread = Information.of(estimate).inverse
        if self.kind == "model":
            return bread
        is_plain = self.clusters is None and self.kind not in _LEVERAGE_POWERS
        meat = _plain_meat(estimate) if is_plain else self._meat(estimate, bread)
        if self.kind == "hc1":
            n = _observations(estimate)
            if n <= (rank := identified(estimate).sum()):
                raise Withheld("HC1 needs more rows than coefficients")
            meat = meat * (n - (self.clusters is not None)) / (n - rank)
        return bread @ meat @ bread

    def _meat(self, estimate: Estimate, bread: np.ndarray) -> np.ndarray:
        """The summed squares of the scores, inflated by leverage or added up by cluster."""
        theta, clusters = estimate.run.point.theta, self.clusters
        count = 0 if clusters is None else clusters.max() + 1
        if clusters is not None and count < 2:
            raise Withheld("cluster-robust errors need at least two clusters")
        by_cluster = np.zeros((count, theta.size))

        def part(batch: Rows, span: slice) -> Any:
            copies = rows.copies(estimate.problem.dataset, batch.weight, span)
            batch, used = batch.take(copies > 0), copies > 0
            if not used.any():
                return 0.0
            X, copies = rows.design(batch), copies[used]
            slopes, bends = rows.each_row(
                _derivatives, estimate.problem.likelihood, batch.scores(theta).T, batch.y
            )
            weight = batch.weight / copies  # of one observation
            if self.kind in _LEVERAGE_POWERS:
                slopes = _inflated(slopes, weight[:, None, None] * bends, X, bread, self.kind)
            weight = weight * (np.sqrt(copies) if clusters is None else copies)
            scores = ((weight[:, None] * slopes)[:, :, None] * X[:, None]).reshape(len(X), -1)
            if clusters is None:
                return scores.T @ scores
            np.add.at(by_cluster, clusters[span][used], scores)
            return 0.0

        meat = rows.total(estimate.source, part, 2 * theta.size)
        return meat if clusters is None else by_cluster.T @ by_cluster * count / (count - 1)


def _plain_meat(estimate: Estimate) -> np.ndarray:
    """The summed squares of the scores, in one compiled pass."""
    source, counts = estimate.source, estimate.problem.dataset.counts

    def columns(start: int, stop: int) -> Any:
        """c copies of a row, each of weight w / c, have the squares of one row of weight w / √c."""
        y, weight, offset = estimate.source.columns(start, stop)
        return y, weight / np.sqrt(np.maximum(counts[start:stop], 1)), offset

    source = source if counts is None else replace(source.afresh(), columns=columns)
    return assemble(source.sum(_squares, estimate.problem.likelihood, estimate.run.point.theta))


def _squares(block: Rows, likelihood: Likelihood, theta: Array) -> Array:
    products = block.per_row(_products, likelihood, block.scores(theta), block.y, block.weight)
    return curvature_sums(block, products, EXACT)


def _products(likelihood: Likelihood, scores: Array, y: Array, weight: Array) -> Array:
    slopes = over_rows(jax.grad(likelihood), scores, y, weight)
    return jax.lax.optimization_barrier(slopes[:, None] * slopes[None])


def _observations(estimate: Estimate) -> float:
    def part(batch: Rows, span: slice) -> float:
        return rows.copies(estimate.problem.dataset, batch.weight, span).sum()

    return rows.total(rows.without_columns(estimate.source), part)


def cluster_codes(estimate: Estimate, cluster: Any) -> np.ndarray:
    """0 to G - 1 for each row, over the clusters that have weight; -1 for a row without any."""
    if isinstance(cluster, list | tuple) and len(cluster) == 2 < len(estimate.problem.dataset.y):
        raise ValueError("cluster is one column's name or one array. Two-way errors are not given.")
    values = row_column(estimate.problem.dataset, cluster, "cluster")
    weight = estimate.source.columns(0, len(values))[1]
    used = slice(None) if weight is None else weight > 0
    codes = np.full(len(values), -1)
    codes[used] = factorize(values[used])[1]
    return codes


def _derivatives(likelihood: Likelihood, scores: jax.Array, label: jax.Array) -> Any:
    return jax.grad(likelihood)(scores, label), -jax.hessian(likelihood)(scores, label)


def _inflated(
    slopes: np.ndarray, bends: np.ndarray, X: np.ndarray, bread: np.ndarray, kind: str
) -> np.ndarray:
    """Each row's slopes times a power of 1 - leverage, which is a K x K matrix for K scores."""
    (n, n_scores), p = slopes.shape, X.shape[1]
    spread = (X @ bread.reshape(n_scores, p, -1)).reshape(n_scores, n, n_scores, p)
    spread = np.einsum("knlp,np->nkl", spread, X)
    slack = np.eye(n_scores) - bends @ spread
    values, vectors = np.linalg.eig(slack) if n_scores > 1 else (slack[:, 0], None)
    if values.real.min() < _LEAST_SLACK:
        raise Withheld(f"a row has a leverage of 1, so {kind.upper()} is undefined")
    factors = values ** _LEVERAGE_POWERS[kind]
    if vectors is None:
        return factors * slopes
    return (vectors @ (factors[..., None] * np.linalg.solve(vectors, slopes[..., None]))).real[
        ..., 0
    ]
