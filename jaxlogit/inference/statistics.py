"""The fit statistics, by R's conventions."""

import math
from dataclasses import replace

import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.rows import scores
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.minimise import newton
from jaxlogit.engine.problem import Problem, class_sizes
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.inference import rows
from jaxlogit.inference.information import identified, is_settled
from jaxlogit.inference.response import Response
from jaxlogit.solvers.loop import Stopping

NAMES = ("loglik", "null_loglik", "deviance", "aic", "bic", "pseudo_r2", "df_model", "n_rows")


def why_no_likelihood(problem: Problem) -> str | None:
    """Return, as a clause, why the fit's `loglik` is not that of a model of its rows, or None."""
    dataset = problem.dataset
    if not problem.family.properties.is_normalised:
        return "the row function is a loss, whose probabilities do not sum to one"
    if dataset.soft:
        return "soft labels have no known variance, so loglik is only a quasi-likelihood"
    if dataset.weights is not None:
        kind = "sampling" if dataset.encoding.has_weights else "class"
        return f"under {kind} weights loglik is only a weighted sum, with weights that average 1"
    return None


def log_likelihood(estimate: Estimate) -> float:
    """With the binomial coefficients of grouped rows."""
    return estimate.loglik + _grouped_terms(estimate)[0]


def statistics(estimate: Estimate) -> tuple[dict[str, float], list[str]]:
    """The statistics, and why any of them are NaN."""
    problem, free = estimate.problem, identified(estimate)
    n, counts = _counts(estimate)
    constant, saturated = _grouped_terms(estimate)
    loglik, null = estimate.loglik + constant, _null_loglik(estimate) + constant
    rank = int(free.sum())
    with np.errstate(all="ignore"):
        stats = {
            "loglik": loglik,
            "null_loglik": null,
            "deviance": 2 * (saturated - estimate.loglik),
            "aic": 2 * rank - 2 * loglik,
            "bic": float(rank * np.log(n) - 2 * loglik),
            "pseudo_r2": float(1 - np.divide(loglik, null)),
            "df_model": int(estimate.layout.coefficients(free)[:, 1:].sum()),
            "n_rows": estimate.source.n_rows,
        }
    if (grouping := problem.dataset.grouping) is not None:
        stats |= {"n_groups": len(grouping.starts), "n_groups_left_out": grouping.n_left_out}
    stats |= counts
    if not problem.family.model.is_grouped:
        stats["df_resid"] = n - rank
    notes = []
    for applies, names, reason in [
        (obstacle := why_no_likelihood(problem), NAMES[1:6], obstacle),
        (
            problem.options.penalty > 0 or problem.prior is not None,
            ("aic", "bic", "df_model"),
            "the rank does not count the degrees of freedom under a penalty or a prior",
        ),
        (not is_settled(estimate), NAMES[2:6], "the fit did not converge"),
        (math.isnan(null), ("null_loglik", "pseudo_r2"), "the null model did not converge"),
    ]:
        if applies:
            stats |= dict.fromkeys(names, math.nan)
            notes.append(f"{', '.join(names[:-1])} and {names[-1]} are withheld: {reason}.")
    if problem.options.penalty > 0 or problem.prior is not None:
        stats.pop("df_resid", None)
    has_trials = problem.dataset.trials is not None and not problem.dataset.soft
    if has_trials and not obstacle and is_settled(estimate) and stats.get("df_resid", 0) > 0:
        stats["dispersion"] = _pearson(estimate) / stats["df_resid"]
    return stats, notes


def _counts(estimate: Estimate) -> tuple[float, dict[str, float]]:
    """Return `rows.observations`; and the outcomes, and of two classes the events, unweighted."""
    dataset = estimate.problem.dataset.without_class_weight()

    def part(block: DesignBlock, span: slice) -> np.ndarray:
        copies = rows.copies(dataset, block.weight, span)
        outcomes = copies if dataset.trials is None else copies * dataset.trials[span]
        return np.array([copies.sum(), outcomes.sum(), (outcomes * dataset.y[span]).sum()])

    n, n_outcomes, n_events = rows.total(estimate.source.without_columns(), part).round(6).tolist()
    n = n if dataset.grouping is None else rows.observations(estimate)
    if len(dataset.encoding.classes) > 2 or dataset.soft:
        return n, {"n_outcomes": n_outcomes}
    return n, {"n_outcomes": n_outcomes, "n_events": n_events}


def _pearson(estimate: Estimate) -> float:
    """Return Pearson's chi-square of rows with trials."""
    layout, theta = estimate.layout, estimate.run.point.theta
    response = Response(estimate.problem.family, every_class=True)

    def part(block: DesignBlock) -> float:
        q, p = response(scores(block, layout.coefficients(theta)), layout.params(theta))[0]
        gap = block.y * q - (1 - block.y) * p
        return np.where((block.weight > 0) & (gap != 0), block.weight * gap**2 / (p * q), 0).sum()

    return float(estimate.source.total(part))


def _grouped_terms(estimate: Estimate) -> tuple[float, float]:
    """The log binomial coefficients, and without them the saturated model's log-likelihood."""
    trials = estimate.problem.dataset.trials
    if trials is None or estimate.problem.dataset.soft:
        return 0.0, 0.0
    from scipy.special import betaln, xlogy

    def part(block: DesignBlock, span: slice) -> np.ndarray:
        used = block.weight > 0
        n, share, weight = trials[span][used], block.y[used], block.weight[used]
        ways = -np.log1p(n) - betaln(n * share + 1, n * (1 - share) + 1)
        best = xlogy(share, share) + xlogy(1 - share, 1 - share)
        return np.array([weight @ (ways / n), weight @ best])

    constant, saturated = rows.total(estimate.source.without_columns(), part)
    return float(constant), float(saturated)


def _null_loglik(estimate: Estimate) -> float:
    """Of the model with only the offset, its own parameters, and the intercept if it has one."""
    problem, family = estimate.problem, estimate.problem.family
    has_closed_form = family.properties.is_logistic and not family.model.is_grouped
    if has_closed_form and problem.dataset.offset is None:
        sizes = class_sizes(estimate.source, family.model.n_classes)
        fits_shares = problem.has_intercept or problem.layout.has_cuts
        shares = sizes / sizes.sum() if fits_shares else 1 / len(sizes)
        return float(np.sum(sizes * np.log(shares)))
    first = np.arange(1)
    penalty, start = (
        problem.penalty(0).on_columns(first),
        problem.start[problem.layout.indices(first)],
    )
    run = newton(
        Objective(family.model, estimate.source.without_columns(), penalty),
        Stopping(1e-8, 200),
        start,
    )
    null = replace(estimate, run=run)
    return null.loglik if is_settled(null) else math.nan
