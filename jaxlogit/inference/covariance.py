"""Covariances of the coefficients: model-based, sandwiches (HC0 to HC3), and by cluster."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.core.derivatives import gradient_products, terms_at
from jaxlogit.core.layout import Layout
from jaxlogit.core.row_derivatives import GRADIENT_ALONE, Request, RowTerms
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import DesignBlock, times
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import RowValues
from jaxlogit.inference import rows
from jaxlogit.inference.clusters import clusterings, intersections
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
_SPARSE = 64  # cells for each one that is not zero, past which a sparse product is the quicker
MOST_KEPT = 500  # coefficients, up to which a fit keeps its default covariance, and saves it
_FEW_CLUSTERS = 20
_INDEFINITE = (
    "The two-way covariance is not positive definite, so an error is blank where its variance is "
    "negative. Cluster on the column with fewer clusters alone."
)
_LEAST_SLACK = 1e-8  # of 1 - leverage
_LOW_LEVERAGE, _SERIES_TERMS = 0.02, 7  # so that the next term is below 1e-13


class Covariance(NamedTuple):
    """The covariance of theta, in the rows' frame, where quadratic forms keep their digits."""

    matrix: np.ndarray  # 0 for entries that are not free
    frame: Frame
    layout: Layout

    def in_data(self) -> np.ndarray:
        """Return the matrix in the data's units."""
        matrix = self.frame.to_data(self.layout, self.frame.to_data(self.layout, self.matrix).T)
        return (matrix + matrix.T) / 2

    def in_frame(self, jacobian: np.ndarray) -> np.ndarray:
        """Return derivatives in the data's theta, (..., size), as derivatives in the frame's."""
        return jacobian @ self.frame.to_data(self.layout, np.eye(self.layout.size)).T

    def std_errors(self, jacobian: np.ndarray) -> np.ndarray:
        """Return the delta method's errors, from derivatives in the frame's theta."""
        return np.sqrt(np.vecdot(times(jacobian, self.matrix), jacobian))

    def of_inputs(self, design: np.ndarray) -> np.ndarray:
        """Return the covariance of each row's scores and parameters, (n, S, S)."""
        (n, p), K = design.shape, self.layout.n_scores
        S, split = K + self.layout.n_params, self.layout.n_coefficients
        half = np.empty((n, S, self.layout.size))
        left, head = design, design[:16]
        if _SPARSE * np.count_nonzero(head) < head.size:  # as with a large factor
            from scipy.sparse import csr_array

            left = csr_array(design)
        for k, block in enumerate(self.matrix[:split].reshape(K, p, -1)):
            half[:, k] = left @ block
        half[:, K:] = self.matrix[split:]
        scores = np.vecdot(half[..., :split].reshape(n, S, K, p), design[:, None, None])
        return np.concatenate([scores, half[..., split:]], axis=-1)

    def to_json(self) -> dict[str, object]:
        """Only one triangle is kept, over the entries that vary."""
        places = np.flatnonzero(self.matrix.diagonal())
        triangle = self.matrix[np.ix_(places, places)][np.tril_indices(len(places))]
        layout = {"n_params": self.layout.n_params, "has_cuts": self.layout.has_cuts}
        return {"places": places, "triangle": triangle, **self.frame._asdict(), **layout}

    @classmethod
    def from_json(cls, saved: dict[str, Any], shape: tuple[int, ...]) -> "Covariance":
        """`shape` is that of the coefficients."""
        layout = Layout(shape[0], shape[1], saved["n_params"], saved["has_cuts"])
        places = np.array(saved["places"], int)
        if max(len(places), layout.size) > 4 * MOST_KEPT or len(saved["centre"]) != shape[1] - 1:
            raise ValueError("the covariance does not match the terms")
        matrix, (i, j) = np.zeros((layout.size,) * 2), np.tril_indices(len(places))
        matrix[places[i], places[j]] = matrix[places[j], places[i]] = saved["triangle"]
        basis = None if saved["basis"] is None else np.array(saved["basis"], float)
        return cls(matrix, Frame(np.array(saved["centre"], float), basis), layout)


class Errors(NamedTuple):
    """The standard errors that were asked for, or in `notes` why there are none."""

    covariance: Covariance | None
    name: str
    notes: list[str]

    @classmethod
    def withheld(cls, reason: object) -> "Errors":
        return cls(None, "", [f"Errors, tests and intervals are withheld: {reason}."])

    @classmethod
    def of(cls, estimate: Estimate, cov: str | None, cluster: object) -> "Errors":
        kind, clusters = kind_of(estimate, cov, cluster), clusterings(estimate, cluster)
        try:
            require_maximum(estimate)
            matrix = _covariance(estimate, kind, clusters)
        except Withheld as reason:
            confirmed(estimate)
            return cls.withheld(reason)
        covariance = Covariance((matrix + matrix.T) / 2, estimate.source.frame, estimate.layout)
        if clusters:
            counts = [codes.max() + 1 for codes in clusters]
            sizes = " and ".join(f"{count:,}" for count in counts)
            name = f"cluster-robust errors ({kind.upper()}, {sizes} clusters)"
            notes = _if_few(min(counts), "clusters")
            if len(clusters) == 2:
                name, notes = f"two-way {name}", notes + [_INDEFINITE] * _is_indefinite(matrix)
            return cls(covariance, name, notes)
        if kind == "model":
            is_laplace = estimate.problem.prior is not None
            name = "Laplace approximation to the posterior" if is_laplace else "model-based errors"
            return cls(covariance, name, [])
        if estimate.objective.model.is_grouped:
            notes = _if_few(estimate.source.n_units, "groups")
            return cls(covariance, f"{kind.upper()} errors, by group", notes)
        return cls(covariance, f"{kind.upper()} errors", [])

    def described(self, quantities: str) -> str:
        """Return a heading's line for quantities whose errors come from these."""
        return f"{quantities}; delta method on {self.name}" if self.name else quantities

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"covariance": self.covariance and self.covariance.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any], shape: tuple[int, ...]) -> "Errors":
        covariance = saved["covariance"] and Covariance.from_json(saved["covariance"], shape)
        return cls(covariance, saved["name"], list(saved["notes"]))


def _is_indefinite(matrix: np.ndarray) -> bool:
    scales = np.sqrt(abs(matrix.diagonal())).clip(1e-150)
    return bool(np.linalg.eigvalsh(matrix / scales / scales[:, None])[0] < -1e-10)


def _if_few(count: int, units: str) -> list[str]:
    few = f"With only {count} {units}, these errors and p-values can be far too small."
    return [few] if count < _FEW_CLUSTERS else []


def kind_of(estimate: Estimate, cov: str | None, cluster: object) -> str:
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


def _covariance(estimate: Estimate, kind: str, clusters: list[np.ndarray]) -> np.ndarray:
    information = Information.of(estimate)
    if kind == "model":
        if not estimate.problem.family.properties.is_normalised:
            raise Withheld(
                'model-based errors need a likelihood, and this is a loss (use cov="hc0")'
            )
        return information.inverse
    if clusters:
        meat = np.sum([_cluster_meat(estimate, codes) for codes in clusters], axis=0)
        if len(clusters) == 2:  # Cameron, Gelbach and Miller (2011)
            meat -= _cluster_meat(estimate, intersections(*clusters))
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
        meat = meat * (n - bool(clusters)) / (n - rank)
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
    covariance = Covariance(bread, estimate.source.frame, estimate.layout)

    def part(block: DesignBlock, span: slice) -> np.ndarray:
        copies = rows.copies(estimate.problem.dataset, block.weight, span)
        single = replace(block, weight=block.weight / np.where(copies > 0, copies, 1))
        _, slopes, curvatures = _terms(estimate, single, Request("full", value=False))
        assert curvatures is not None
        spread = covariance.of_inputs(block.design)
        leverage = np.nan_to_num(curvatures.transpose(2, 0, 1) @ spread)
        gradients = _in_theta(
            estimate, block, _inflated(slopes.T, leverage, kind).T * np.sqrt(copies)
        )
        return gradients @ gradients.T

    return rows.total(
        estimate.source, part, 8 * estimate.objective.model.n_inputs * estimate.layout.width
    )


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
