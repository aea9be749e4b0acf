"""The score test of proportional odds: whether each term has one slope at every cut.

The alternative gives each cut its own slopes (Peterson and Harrell, 1990). It is never fitted,
since its curves may cross. The test needs only its gradient and information at the fitted model.
Robust errors give the generalised score test of Boos (1992).
"""

from dataclasses import replace

import numpy as np

from jaxlogit.core.derivatives import SymmetricBlocks, terms_at
from jaxlogit.core.layout import Layout
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import DesignBlock, design_of
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.inference import layout, rows
from jaxlogit.inference.clusters import cluster_codes
from jaxlogit.inference.covariance import kind_of
from jaxlogit.inference.information import Withheld, confirmed, identified, require_maximum
from jaxlogit.inference.wald import ChiSquareTest, chi_square_columns

ALL_TERMS = "All terms"
_MOST_SLOPES = 2000  # of the alternative
_LEAST_INFORMATION = 1e-10  # that the fitted model leaves to a direction, as a share
_MEANING = (
    "A small p-value says that the slopes differ between cuts. In a large sample, even a "
    "difference that hardly matters gives one."
)


def proportional_odds_test(estimate: Estimate, cov: str | None, cluster: object) -> ChiSquareTest:
    """Return the test of all terms, and then that of each. Call under `host_settings`."""
    kind = kind_of(estimate, cov, cluster)
    columns = np.flatnonzero(estimate.layout.columns_in(identified(estimate)))
    try:
        _check(estimate, kind, len(columns))
    except Withheld as reason:
        raise ValueError(f"There is no test of proportional odds: {reason}.") from None
    gradient, information, variance = _sums(estimate, columns, kind, cluster)

    # The alternative's coefficients are (Q, 1 + d). The fitted model moves each cut, and each
    # term's slopes together. What is tested is their difference from the first cut's.
    Q, d = estimate.layout.n_params, len(columns)
    units = np.eye(Q * (1 + d)).reshape(Q, 1 + d, -1)
    fitted = np.concatenate([units[:, 0], units[:, 1:].sum(0)])
    tested = units[1:, 1:].swapaxes(0, 1).reshape(d * (Q - 1), -1)
    explained = np.linalg.solve(fitted @ information @ fitted.T, fitted @ information @ tested.T)
    efficient = (tested - explained.T @ fitted) / np.sqrt(tested @ variance.diagonal())[
        :, None
    ].clip(1e-150)
    score, spread = efficient @ gradient, efficient @ variance @ efficient.T

    parts = [slice(None), *(slice(j * (Q - 1), (j + 1) * (Q - 1)) for j in range(d))]
    tests = [_chi_square(score[at], spread[at, at]) for at in parts]
    terms = estimate.problem.dataset.encoding.terms
    names = (ALL_TERMS, *(terms[j - 1] for j in columns))
    errors = "model-based" if kind == "model" else "robust" if cluster is None else "cluster-robust"
    return ChiSquareTest(
        layout.heading(estimate, f"Score tests of proportional odds; {errors}"),
        chi_square_columns(names, tests),
        np.nan,
        (_MEANING,),
    )


def _check(estimate: Estimate, kind: str, n_terms: int) -> None:
    Q = estimate.layout.n_params
    if not estimate.layout.has_cuts:
        raise Withheld('the model has no cuts. Fit it with likelihood="ordinal"')
    if Q < 2 or not n_terms:
        raise Withheld("it takes three classes or more, and a term")
    require_maximum(estimate)
    if estimate.problem.prior is not None or estimate.diverging.any():
        raise Withheld("the fit is not at a maximum of the likelihood")
    if kind not in ("model", "hc0"):
        raise Withheld(f'cov must be "model" or "hc0", not {kind!r}')
    if Q * n_terms > _MOST_SLOPES:
        raise Withheld(f"it compares {Q * n_terms:,} slopes, and the limit is {_MOST_SLOPES:,}")
    confirmed(estimate)


def _sums(
    estimate: Estimate, columns: np.ndarray, kind: str, cluster: object
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the alternative's gradient, its information, and the gradient's variance."""
    dataset, source, theta = estimate.problem.dataset, estimate.source, estimate.run.point.theta
    wide = Layout(estimate.layout.n_params, 1 + len(columns))
    clusters = None if cluster is None else cluster_codes(estimate, cluster, "This test")
    totals = np.zeros((0 if clusters is None else clusters.max() + 2, wide.size))

    def part(block: DesignBlock, span: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        terms = terms_at(block, estimate.objective.model, estimate.layout, HESSIAN, theta)
        if source.frame.basis is not None:  # which mixes the terms
            centred = design_of(
                source.dense(span.start, span.stop), Frame(source.frame.centre), np.float64
            )
            block = replace(block, design=centred)
        block = block.on_columns(np.append(0, columns))
        each = (terms.gradient[1:, None] * block.design.T).reshape(wide.size, -1)
        information = SymmetricBlocks.of(block, wide, terms.known_hessian[1:, 1:]).matrix()
        if clusters is not None:
            np.add.at(totals, clusters[span], each.T)
        if kind == "model" or clusters is not None:
            return each.sum(1), information, information
        return (
            each.sum(1),
            information,
            each / rows.copies(dataset, block.weight, span).clip(1) @ each.T,
        )

    gradient, information, variance = rows.total(source, part, wide.size + wide.n_scores**2)
    return gradient, information, variance if clusters is None else totals.T @ totals


def _chi_square(score: np.ndarray, variance: np.ndarray) -> tuple[float, int]:
    """Return the statistic and its degrees of freedom, over the directions that the rows inform."""
    values, vectors = np.linalg.eigh(variance)
    known = values > _LEAST_INFORMATION
    return ((score @ vectors[:, known]) ** 2 / values[known]).sum(), known.sum()
