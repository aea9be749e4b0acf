"""The likelihood-ratio test between nested fits of the same rows."""

import operator
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit.core.penalty import restrict
from jaxlogit.core.rows import scores
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.family import Family
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.inference import rows
from jaxlogit.inference.information import Withheld, confirmed, identified, require_maximum
from jaxlogit.inference.statistics import why_no_likelihood
from jaxlogit.solvers.preconditioners import Cholesky

_OUTSIDE = 1e-5  # the share of a column that may lie outside the larger model, as rounding


class LRTest(NamedTuple):
    """What `lr_test` returns.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    df : int
        How many more parameters the larger model identifies.
    p_value : float
        From the chi-square distribution.
    """

    statistic: float
    df: int
    p_value: float


def likelihood_ratio(small: Estimate, large: Estimate) -> LRTest:
    """Call under `host_settings`."""
    from scipy.special import chdtrc

    try:
        for estimate in (small, large):
            require_likelihood(estimate)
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


def require_likelihood(estimate: Estimate) -> None:
    require_maximum(estimate)
    if estimate.problem.options.firth:
        raise Withheld('Firth fits have different penalties. Use summary(method="profile")')
    if estimate.problem.prior is not None:
        raise Withheld("a fit with a prior is not at the likelihood's maximum")
    if obstacle := why_no_likelihood(estimate.problem):
        raise Withheld(f"{obstacle}. Use the Wald tests of summary()")
    confirmed(estimate)


def _require_same_rows(small: Estimate, large: Estimate) -> None:
    if not _is_same_likelihood(small.problem.family, large.problem.family):
        raise Withheld("the fits have different likelihoods")
    first, second = small.problem.dataset, large.problem.dataset
    both_dropped = first.n_dropped == second.n_dropped > 0
    if len(first.y) != len(second.y) or (both_dropped and np.any(first.kept != second.kept)):
        raise Withheld(
            f"the fits use different rows ({len(first.y):,} and {len(second.y):,}). Drop the rows "
            "that are incomplete for either model first"
        )
    if first.grouping and second.grouping and not first.grouping.is_like(second.grouping):
        raise Withheld("the fits have different groups")
    for name, what in [("y", "labels"), ("counts", "counts"), ("trials", "trials")]:
        a, b = (1 if (x := getattr(each, name)) is None else x for each in (first, second))
        if not np.all(a == b):
            raise Withheld(f"the fits use different rows: their {what} differ")


def _is_same_likelihood(one: Family, other: Family) -> bool:
    """By what they compute, since one function can change between two fits."""
    if one.is_softmax and other.is_softmax:
        return True
    if one.properties.is_logistic and other.properties.is_logistic:
        return one.model.signature.outcome == other.model.signature.outcome
    (mine, form), (theirs, other_form) = (jax.tree.flatten(each.model) for each in (one, other))
    return operator.eq(form, other_form) and all(map(np.array_equal, mine, theirs))


def _is_nested(small: Estimate, large: Estimate) -> bool:
    """Whether the larger design can give the scores of a smaller model chosen at random."""
    used, kept = (each.layout.columns_in(identified(each)) for each in (small, large))
    kept[0] |= large.layout.has_cuts
    squares = small.source.total(lambda block: block.weighted_squares(block.weight))
    sizes = np.sqrt(np.where(used, squares / squares[0], np.inf))
    coefficients = np.random.default_rng(0).uniform(1, 2, len(used)) / sizes
    target = np.concatenate(small.source.collect(lambda block: scores(block, coefficients)))
    if (grouping := large.problem.dataset.grouping) and grouping.references is not None:
        target -= target[grouping.references].repeat(grouping.sizes)

    def normal_equations(block: DesignBlock, span: slice) -> tuple[np.ndarray, np.ndarray]:
        gap = target[span] - scores(block, np.zeros(len(kept)))
        return block.gram(block.weight), block.weighted_sum(block.weight * gap)

    def unexplained(block: DesignBlock, span: slice) -> float:
        return block.weight @ (target[span] - scores(block, best)) ** 2

    gram, moments = rows.total(large.source, normal_equations)
    best = Cholesky.of(restrict(gram, 0.0, kept)).solve(moments * kept)
    return rows.total(large.source, unexplained) <= _OUTSIDE**2 * len(used) * squares[0]
