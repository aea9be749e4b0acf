"""Covariances of the coefficients: model-based, sandwiches (HC0 to HC3), and by cluster."""

from dataclasses import replace
from typing import Any, NamedTuple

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
from jaxlogit.inference.information import (
    Information,
    Withheld,
    confirmed,
    identified,
    require_maximum,
)
from jaxlogit.options import check_choice

_KINDS = ("model", "hc0", "hc1", "hc2", "hc3")
_LEVERAGE_POWERS = {"hc2": -0.5, "hc3": -1.0}
_FEW_CLUSTERS = 20
_LEAST_SLACK = 1e-8  # of 1 - leverage
_LOW_LEVERAGE, _SERIES_TERMS = 0.02, 7  # so that the next term is below 1e-13


class Errors(NamedTuple):
    """The standard errors that were asked for, or in `notes` why there are none."""

    covariance: np.ndarray | None  # (Kp, Kp), in the source's frame
    name: str
    notes: list[str]

    @classmethod
    def withheld(cls, reason: object) -> "Errors":
        return cls(None, "", [f"Errors, tests and intervals are withheld: {reason}."])

    @classmethod
    def of(cls, estimate: Estimate, cov: str | None, cluster: Any) -> "Errors":
        kind = kind_of(estimate, cov, cluster)
        clusters = None if cluster is None else cluster_codes(estimate, cluster)
        try:
            require_maximum(estimate)
            covariance = _covariance(estimate, kind, clusters)
        except Withheld as reason:
            confirmed(estimate)
            return cls.withheld(reason)
        if clusters is None:
            name = "model-based" if kind == "model" else kind.upper()
            return cls(covariance, f"{name} errors", [])
        count = clusters.max() + 1
        name = f"cluster-robust errors ({kind.upper()}, {count:,} clusters)"
        few = f"With only {count} clusters, these errors and p-values can be far too small."
        return cls(covariance, name, [few] if count < _FEW_CLUSTERS else [])


def kind_of(estimate: Estimate, cov: str | None, cluster: Any) -> str:
    """`cov`, checked, or its default."""
    if cov is None:
        return "model" if cluster is None and estimate.problem.dataset.weights is None else "hc0"
    cov = cov.lower() if isinstance(cov, str) else cov
    check_choice("cov", cov, _KINDS)
    if cluster is not None and cov not in ("hc0", "hc1"):
        raise ValueError(f'With cluster, cov must be "hc0" (the default) or "hc1", not {cov!r}.')
    return cov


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


def _covariance(estimate: Estimate, kind: str, clusters: np.ndarray | None) -> np.ndarray:
    information = Information.of(estimate)
    if kind == "model":
        return information.inverse
    if clusters is not None:
        meat = _cluster_meat(estimate, clusters)
    elif kind in _LEVERAGE_POWERS:
        meat = _leveraged_meat(estimate, information.inverse, kind)
    else:
        meat = _plain_meat(estimate)
    if kind == "hc1":
        n, rank = rows.observations(estimate), identified(estimate).sum()
        if n <= rank:
            raise Withheld("HC1 needs more rows than coefficients")
        meat = meat * (n - (clusters is not None)) / (n - rank)
    return information.inverse @ meat @ information.inverse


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


def _cluster_meat(estimate: Estimate, clusters: np.ndarray) -> np.ndarray:
    """The summed squares of each cluster's total score."""
    theta, count = estimate.run.point.theta, clusters.max() + 1
    if count < 2:
        raise Withheld("cluster-robust errors need at least two clusters")
    totals = np.zeros((count, theta.size))

    def add(batch: Rows, span: slice) -> int:
        scores = _row_derivatives(estimate, batch)[0][:, :, None] * rows.design(batch)[:, None]
        cells = clusters[span, None] * theta.size + np.arange(theta.size)
        np.add.at(totals.ravel(), cells.ravel(), scores.ravel())  # far quicker on one axis
        return 0

    rows.total(estimate.source, add, 8 * theta.size)
    return totals.T @ totals * count / (count - 1)


def _leveraged_meat(estimate: Estimate, bread: np.ndarray, kind: str) -> np.ndarray:
    """The summed squares of the scores, each inflated by its own observation's leverage."""
    n_scores, p = estimate.problem.shape

    def part(batch: Rows, span: slice) -> np.ndarray:
        copies = rows.copies(estimate.problem.dataset, batch.weight, span)
        X, single = rows.design(batch), batch.weight / np.where(copies > 0, copies, 1)
        slopes, bends = _row_derivatives(estimate, batch._replace(weight=single))
        spread = (X @ bread.reshape(n_scores, p, -1)).reshape(n_scores, len(X), n_scores, p)
        slopes = _inflated(slopes, bends @ np.einsum("knlp,np->nkl", spread, X), kind)
        scores = (slopes * np.sqrt(copies)[:, None])[:, :, None] * X[:, None]
        scores = scores.reshape(len(X), -1)
        return scores.T @ scores

    return rows.total(estimate.source, part, 8 * n_scores * p)


def _row_derivatives(estimate: Estimate, batch: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The weighted slopes (n, K) and curvatures (n, K, K)."""
    scores = np.where(batch.weight > 0, batch.scores(estimate.run.point.theta), 0).T
    return rows.each_row(_derivatives, estimate.problem.likelihood, scores, batch.y, batch.weight)


def _derivatives(likelihood: Likelihood, scores: Array, label: Array, weight: Array) -> Any:
    slopes, bends = jax.grad(likelihood)(scores, label), jax.hessian(likelihood)(scores, label)
    return weight * slopes, -weight * bends


def _inflated(slopes: np.ndarray, leverage: np.ndarray, kind: str) -> np.ndarray:
    """Each row's slopes times a power of 1 - leverage, which is a K x K matrix for K scores."""
    power, term, result = _LEVERAGE_POWERS[kind], slopes, slopes.copy()
    for k in range(_SERIES_TERMS):  # the binomial series, which spares most rows an eigensolver
        term = np.einsum("nkl,nl->nk", leverage, term) * ((k - power) / (k + 1))
        result += term
    high = np.einsum("nkl,nkl->n", leverage, leverage) > _LOW_LEVERAGE**2
    values, vectors = np.linalg.eig(leverage[high])
    if (1 - values.real < _LEAST_SLACK).any():
        raise Withheld(f"a row has a leverage of 1, so {kind.upper()} is undefined")
    along = np.linalg.solve(vectors, slopes[high, :, None])[..., 0]
    result[high] = np.einsum("nkl,nl->nk", vectors, (1 - values) ** power * along).real
    return result
