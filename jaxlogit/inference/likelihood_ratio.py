"""The likelihood-ratio test between nested fits of the same rows."""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.rows import Rows
from jaxlogit.engine.estimate import Estimate
from jaxlogit.inference import rows
from jaxlogit.inference.information import Withheld, confirmed, identified, require_maximum
from jaxlogit.solvers.metric import Factored, restrict

_OUTSIDE = 1e-5  # the share of a column that may lie outside the larger model, as rounding


class LRTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


def likelihood_ratio(small: Estimate, large: Estimate) -> LRTest:
    """Call under `host_settings`."""
    from scipy.special import chdtrc

    try:
        for estimate in (small, large):
            _require_likelihood(estimate)
        _require_same_rows(small, large)
        df = int(identified(large).sum() - identified(small).sum())
        if df <= 0:
            raise Withheld("the second model must have more coefficients: pass the smaller first")
        if not _is_nested(small, large):
            raise Withheld(
                "the first model is not nested in the second, or their rows differ. Each of its "
                "terms must be a combination of the second's, on the same rows in the same order"
            )
    except Withheld as reason:
        raise ValueError(f"There is no likelihood-ratio test: {reason}.") from None
    statistic = max(2 * (large.loglik - small.loglik), 0.0)
    return LRTest(statistic, df, float(chdtrc(df, statistic)))


def _require_likelihood(estimate: Estimate) -> None:
    require_maximum(estimate)
    if estimate.problem.model.firth:
        raise Withheld('Firth fits have different penalties. Use summary(method="profile")')
    if estimate.problem.dataset.weights is not None:
        raise Withheld("it does not hold under sampling weights. Use the Wald tests of summary()")
    confirmed(estimate)


def _require_same_rows(small: Estimate, large: Estimate) -> None:
    one, other = small.problem.likelihood, large.problem.likelihood
    if one.row is not other.row and not (one.is_logistic and other.is_logistic):
        raise Withheld("the fits have different likelihoods")
    first, second = small.problem.dataset, large.problem.dataset
    both_dropped = first.n_dropped == second.n_dropped > 0
    if len(first.y) != len(second.y) or (both_dropped and np.any(first.kept != second.kept)):
        raise Withheld(
            f"the fits use different rows ({len(first.y):,} and {len(second.y):,}). Drop the rows "
            "that are incomplete for either model first"
        )
    for name, what in [("y", "labels"), ("counts", "counts"), ("trials", "trials")]:
        a, b = (1 if (x := getattr(each, name)) is None else x for each in (first, second))
        if not np.all(a == b):
            raise Withheld(f"the fits use different rows: their {what} differ")


def _is_nested(small: Estimate, large: Estimate) -> bool:
    """Whether the larger design can give the scores of a smaller model chosen at random."""
    used, kept = identified(small).max(axis=0), identified(large).max(axis=0)
    squares = small.source.total(lambda batch: batch.pull_squares(batch.weight[None]))[0]
    sizes = np.sqrt(np.where(used, squares / squares[0], np.inf))
    theta = np.random.default_rng(0).uniform(1, 2, (1, len(used))) / sizes
    target = np.concatenate(small.source.collect(lambda batch: batch.scores(theta)[0]))

    def normal_equations(batch: Rows, span: slice) -> tuple[np.ndarray, np.ndarray]:
        gap = target[span] - batch.scores(np.zeros((1, len(kept))))
        return batch.gram(batch.weight[None]), batch.pull(batch.weight * gap)

    def unexplained(batch: Rows, span: slice) -> float:
        return batch.weight @ (target[span] - batch.scores(best)[0]) ** 2

    gram, pull = rows.total(large.source, normal_equations)
    best = Factored.of(restrict(gram, np.zeros(pull.shape), kept[None])).solve(pull * kept)
    return rows.total(large.source, unexplained) <= _OUTSIDE**2 * len(used) * squares[0]
