"""Covariances of the coefficients: model-based, sandwiches (HC0 to HC3), and by cluster."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.core.derivatives import gradient_products, terms_at
from jaxlogit.core.row_derivatives import GRADIENT_ALONE, Request, RowTerms
from jaxlogit.data.labels import factorize
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.grouping import group_values
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.source import RowValues
from jaxlogit.inference import rows
from jaxlogit.inference.information import (
    Information,
    Withheld,
    confirmed,
    identified,
    require_maximum,
)
from jaxlogit.inference.statistics import why_no_likelihood
from jaxlogit.options import check_choice

_KINDS = ("model", "hc0", "hc1", "hc2", "hc3")
_LEVERAGE_POWERS = {"hc2": -0.5, "hc3": -1.0}
_FEW_CLUSTERS = 20
_LEAST_SLACK = 1e-8  # of 1 - leverage
_LOW_LEVERAGE, _SERIES_TERMS = 0.02, 7  # so that the next term is below 1e-13


class Errors(NamedTuple):
    """The standard errors that were asked for, or in `notes` why there are none."""

    covariance: np.ndarray | None  # over theta, in the source's frame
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
            if kind == "model" and estimate.problem.prior is not None:
                return cls(covariance, "Laplace approximation to the posterior", [])
            if kind == "model" or not estimate.objective.model.is_grouped:
                return cls(covariance, f"{name} errors", [])
            return cls(
                covariance, f"{name} errors, by group", _if_few(estimate.source.n_units, "groups")
            )
        count = clusters.max() + 1
        name = f"cluster-robust errors ({kind.upper()}, {count:,} clusters)"
        return cls(covariance, name, _if_few(count, "clusters"))


def _if_few(count: int, units: str) -> list[str]:
    few = f"With only {count} {units}, these errors and p-values can be far too small."
    return [few] if count < _FEW_CLUSTERS else []


def kind_of(estimate: Estimate, cov: str | None, cluster: Any) -> str:
    """`cov`, checked, or its default."""
    if cov is None:
        return "hc0" if cluster is not None or why_no_likelihood(estimate.problem) else "model"
    cov = cov.lower() if isinstance(cov, str) else cov
    check_choice("cov", cov, _KINDS)
    if estimate.objective.model.is_grouped and cov in _LEVERAGE_POWERS:
        raise ValueError(f'With groups, cov must be "model", "hc0" or "hc1", not {cov!r}.')
    if cluster is not None and cov not in ("hc0", "hc1"):
        raise ValueError(f'With cluster, cov must be "hc0" (the default) or "hc1", not {cov!r}.')
    return cov


def cluster_codes(estimate: Estimate, cluster: Any) -> np.ndarray:
    """0 to G - 1 for each row, over the clusters that have weight; -1 for a row without any."""
    if isinstance(cluster, list | tuple) and len(cluster) == 2 < len(estimate.problem.dataset.y):
        raise ValueError("cluster is one column's name or one array. Two-way errors are not given.")
    values = group_values(estimate.problem.dataset, cluster, "cluster")
    weight = estimate.source.values(0, len(values)).weight
    used = slice(None) if weight is None else weight > 0
    codes = np.full(len(values), -1)
    codes[used] = factorize(values[used])[1]
    return codes


def _covariance(estimate: Estimate, kind: str, clusters: np.ndarray | None) -> np.ndarray:
    information = Information.of(estimate)
    if kind == "model":
        if not estimate.problem.family.properties.is_normalised:
            raise Withheld(
                'model-based errors need a likelihood, and this is a loss (use cov="hc0")'
            )
        return information.inverse
    if clusters is not None:
        meat = _cluster_meat(estimate, clusters)
    elif kind in _LEVERAGE_POWERS:
        meat = _leveraged_meat(estimate, information.inverse, kind)
    elif estimate.source.n_units < 2:
        raise Withheld("robust errors need at least two groups")
    else:
        meat = _plain_meat(estimate)
    if kind == "hc1":
        n, rank = rows.observations(estimate), identified(estimate).sum()
        if n <= rank:
            raise Withheld("HC1 needs more rows than coefficients")
        meat = meat * (n - (clusters is not None)) / (n - rank)
    return information.inverse @ meat @ information.inverse


def _plain_meat(estimate: Estimate) -> np.ndarray:
    """The summed outer products of the rows' gradients, in one pass."""
    source, counts, layout = estimate.source, estimate.problem.dataset.counts, estimate.layout

    def values(start: int, stop: int) -> RowValues:
        """c copies of a row, each of weight w / c, have the squares of one row of weight w / √c."""
        own = estimate.source.values(start, stop)
        return own._replace(weight=own.weight / np.sqrt(np.maximum(counts[start:stop], 1)))

    source = source if counts is None else replace(source, values=values)
    model, theta = estimate.objective.model, estimate.run.point.theta
    return source.sum(gradient_products, model, layout, theta, width=model.n_inputs**2).matrix()


def _cluster_meat(estimate: Estimate, clusters: np.ndarray) -> np.ndarray:
    """The summed outer products of each cluster's total gradient."""
    size, count = estimate.layout.size, clusters.max() + 1
    if count < 2:
        raise Withheld("cluster-robust errors need at least two clusters")
    totals = np.zeros((size, count + 1))  # the last for rows of no cluster

    def add(block: DesignBlock, span: slice) -> int:
        gradients = _in_theta(estimate, block, _terms(estimate, block, GRADIENT_ALONE).gradient)
        for total, each in zip(totals, gradients, strict=True):
            np.add.at(total, clusters[span], each)
        return 0

    rows.total(estimate.source, add, 2 * size)
    return totals[:, :-1] @ totals[:, :-1].T * count / (count - 1)


def _leveraged_meat(estimate: Estimate, bread: np.ndarray, kind: str) -> np.ndarray:
    """As the plain meat, with each gradient inflated by its own observation's leverage."""
    layout, S = estimate.layout, estimate.objective.model.n_inputs
    p, padded = layout.width, np.zeros((S * layout.width,) * 2)
    padded[np.ix_(*[layout.among_inputs()] * 2)] = bread

    def part(block: DesignBlock, span: slice) -> np.ndarray:
        copies, X = rows.copies(estimate.problem.dataset, block.weight, span), block.design
        single = replace(block, weight=block.weight / np.where(copies > 0, copies, 1))
        _, slopes, curvatures = _terms(estimate, single, Request("full", value=False))
        assert curvatures is not None
        spread = np.einsum(
            "knlp,np->nkl", (X @ padded.reshape(S, p, -1)).reshape(S, len(X), S, p), X
        )
        leverage = np.nan_to_num(curvatures.transpose(2, 0, 1) @ spread)
        gradients = _in_theta(
            estimate, block, _inflated(slopes.T, leverage, kind).T * np.sqrt(copies)
        )
        return gradients @ gradients.T

    return rows.total(estimate.source, part, 8 * S * p)


def _terms(estimate: Estimate, block: DesignBlock, request: Request) -> RowTerms:
    model, theta = estimate.objective.model, estimate.run.point.theta
    return terms_at(block, model, estimate.layout, request, theta)


def _in_theta(estimate: Estimate, block: DesignBlock, slopes: np.ndarray) -> np.ndarray:
    """Each row's gradient in theta, (size, n), from that in its inputs, (S, n)."""
    K = estimate.layout.n_scores
    gradients = (slopes[:K, None] * block.design.T).reshape(-1, len(block.y))
    return np.concatenate([gradients, slopes[K:]]) if len(slopes) > K else gradients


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
