"""The fit statistics, by R's conventions."""

import math
from dataclasses import replace

import numpy as np

from jaxlogit.core.derivatives import EXACT
from jaxlogit.core.objective import Penalty
from jaxlogit.core.rows import Rows
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.runs import run_on_host
from jaxlogit.inference import rows
from jaxlogit.inference.information import identified, is_settled
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.newton import Newton

NAMES = ("loglik", "null_loglik", "deviance", "aic", "bic", "pseudo_r2", "df_model", "n_rows")


def log_likelihood(estimate: Estimate) -> float:
    """With the binomial coefficients of grouped rows."""
    return estimate.loglik + _grouped_terms(estimate)[0]


def statistics(estimate: Estimate) -> tuple[dict[str, float], list[str]]:
    """The statistics, and why any of them are NaN."""
    problem, free = estimate.problem, identified(estimate)
    dataset, n = problem.dataset, rows.observations(estimate)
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
            "df_model": int(free[:, 1:].sum()),
            "n_rows": estimate.source.n_rows,
        }
    notes = []
    for applies, names, reason in [
        (
            dataset.weights is not None,
            NAMES[1:6],
            "under sampling weights loglik is only a weighted sum, with weights that average 1",
        ),
        (
            problem.model.penalty > 0,
            ("aic", "bic", "df_model"),
            "the rank does not count a penalised fit's degrees of freedom",
        ),
        (not is_settled(estimate), NAMES[2:6], "the fit did not converge"),
        (math.isnan(null), ("null_loglik", "pseudo_r2"), "the null model did not converge"),
    ]:
        if applies:
            stats |= dict.fromkeys(names, math.nan)
            notes.append(f"{', '.join(names[:-1])} and {names[-1]} are withheld: {reason}.")
    return stats, notes


def _grouped_terms(estimate: Estimate) -> tuple[float, float]:
    """The log binomial coefficients, and without them the saturated model's log-likelihood."""
    trials = estimate.problem.dataset.trials
    if trials is None:
        return 0.0, 0.0
    from scipy.special import betaln, xlogy

    def part(batch: Rows, span: slice) -> np.ndarray:
        used = batch.weight > 0
        n, share, weight = trials[span][used], batch.y[used], batch.weight[used]
        ways = -np.log1p(n) - betaln(n * share + 1, n * (1 - share) + 1)
        best = xlogy(share, share) + xlogy(1 - share, 1 - share)
        return np.array([weight @ (ways / n), weight @ best])

    constant, saturated = rows.total(rows.without_columns(estimate.source), part)
    return float(constant), float(saturated)


def _null_loglik(estimate: Estimate) -> float:
    """Of the model with only the offset, and the intercept if it has one."""
    problem, likelihood = estimate.problem, estimate.problem.likelihood
    intercept, source = problem.dataset.encoding.intercept, rows.without_columns(estimate.source)

    def class_sizes(batch: Rows) -> np.ndarray:
        if not likelihood.is_binary:
            return np.bincount(batch.y, batch.weight, likelihood.n_scores)
        share = np.maximum(batch.y, 0)
        return np.array([batch.weight @ (1 - share), batch.weight @ share])

    if likelihood.is_logistic and problem.dataset.offset is None:
        sizes = source.total(class_sizes)
        return float(np.sum(sizes * np.log(sizes / sizes.sum() if intercept else 1 / len(sizes))))
    penalty = Penalty(np.zeros(1), None, np.full((1, 1), intercept))
    objective = replace(estimate.objective, rows=source, penalty=penalty)
    first = objective.evaluate(np.zeros((1, 1)), EXACT)
    run = run_on_host(Newton(), objective, Stopping(1e-8, 200), first)
    return float(-run.point.value * run.point.weight) if run.code == Code.CONVERGED else math.nan
