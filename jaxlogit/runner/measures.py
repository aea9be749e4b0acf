"""What is measured on each run."""

from collections.abc import Mapping

import numpy as np

from jaxlogit.data.dataset import Dataset
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.folds import mean_losses
from jaxlogit.engine.predict import probabilities, scores_of
from jaxlogit.engine.problem import Problem
from jaxlogit.errors import DataError
from jaxlogit.inference import metrics
from jaxlogit.inference.calibration import Predicted, calibration_slopes
from jaxlogit.inference.intervals import INTERVAL_COLUMNS
from jaxlogit.models.result import Fit
from jaxlogit.options import ModelOptions
from jaxlogit.runner.names import HELD_OUT
from jaxlogit.runner.plan import Instruments
from jaxlogit.runner.racing import FinishedRun
from jaxlogit.runner.samples import row_weights
from jaxlogit.runner.traces import gap, one_number
from jaxlogit.runner.truth import coefficient_names, reference_score

STATUS_SHARES = ("converged", "separated", "diverged", "failed")


def of_fit(run: FinishedRun) -> dict[str, float]:
    """Return the metrics of where a run ended."""
    fit = run.fit
    found = {
        "steps": fit.steps,
        "objective": fit.objective,
        "seconds": fit.seconds,
        "rate_times_bound": run.rate_times_bound,
    }
    if not fit.is_limit:  # which is no finite estimate
        found["norm"] = np.linalg.norm(fit.theta[:, 1:]).item()
        found |= _against_truth(run)
    if run.planned.solver is not None:
        found["gap"] = np.nan if fit.is_limit else float(gap(run, fit.objective))
        if fit.status != Status.SEPARATED:
            found["distance"] = np.abs(fit.theta - run.optimum.fit.theta).max()
    return found


def of_trace(trace: dict[str, np.ndarray], goal: float) -> dict[str, float]:
    """Return a trace's last values, and its cost until the gap stays below the goal."""
    is_there = np.maximum.accumulate(trace["gap"][::-1])[::-1] < goal
    found = {name: trace[name][-1] for name in ("objective", "gap", "gradient_norm", "passes")}
    for cost in trace.keys() & {"passes", "seconds"}:
        found[f"{cost}_to_goal"] = np.min(trace[cost][is_there], initial=np.inf)
    return found


def of_own_metrics(run: FinishedRun, instruments: Instruments) -> dict[str, float]:
    """Return what a researcher's metrics give. A mapping's keys become columns."""
    found: dict[str, float] = {}
    fit = Fit.of(run.fit.estimate, keep_trace=True) if instruments.own else None
    for name, function in instruments.own.items():
        value = function(fit, run.optimum.sample)
        for key, each in value.items() if isinstance(value, Mapping) else [(name, value)]:
            if key in found or (key != name and key in instruments.taken):
                raise ValueError(f"metrics.{name}: The runs have a column {key!r}. Rename yours.")
            found[str(key)] = one_number(np.nan if each is None else each, f"The metric {key!r}")
    return found


def on_held_out(runs: list[FinishedRun]) -> list[dict[str, float]]:
    """Return each run's metrics on its held-out rows."""
    found: list[dict[str, float]] = [{} for _ in runs]
    samples: dict[int, Predicted] = {}
    for index, run in enumerate(runs):
        family, test = run.optimum.problem.family, run.optimum.sample.test
        if test is not None and family.model.is_grouped:
            found[index] = {"log_loss": _loss_of_groups(run, test.dataset)}
            continue
        if test is None or not family.properties.has_probabilities:
            continue
        rows, weights = test.dataset, row_weights(test.dataset)
        if not np.isfinite(scores := scores_of(rows.X, run.fit.theta, rows.offset)).all():
            continue
        proba = probabilities(family, scores, run.fit.params)
        found[index] = {name: getattr(metrics, name)(proba, rows.y, weights) for name in HELD_OUT}
        if proba.shape[1] == 2 and not run.fit.is_limit:
            samples[index] = proba, rows.y, weights
    for index, slope in zip(samples, calibration_slopes(list(samples.values())), strict=True):
        found[index]["calibration_slope"] = slope
    return found


def coefficient_columns(run: FinishedRun) -> dict[str, np.ndarray]:
    classes, terms = coefficient_names(problem := run.optimum.problem)
    columns = {
        "class": np.array(classes, object),
        "term": np.array(terms, object),
        "estimate": np.append(run.fit.theta, run.fit.params),
        **dict(zip(INTERVAL_COLUMNS, _intervals(run), strict=True)),
        "truth": run.optimum.truth,
    }
    if problem.has_intercept:
        return columns
    intercepts = np.arange(0, problem.layout.n_coefficients, problem.layout.width)
    return {name: np.delete(column, intercepts) for name, column in columns.items()}


def _loss_of_groups(run: FinishedRun, rows: Dataset) -> float:
    """Return the held-out loss for each row, as cross-validation scores it."""
    try:
        problem = Problem.of(rows, ModelOptions(), like=run.optimum.problem)
    except DataError:  # such as that no group has both outcomes
        return np.nan
    theta = np.append(run.fit.theta, run.fit.params)
    return mean_losses(problem, row_weights(problem.dataset), theta[None]).item()


def _intervals(run: FinishedRun) -> np.ndarray:
    """A solver has the default summary's only if it reached the optimum."""
    is_there = run.planned.solver is None or run.fit.status == Status.CONVERGED
    return run.optimum.intervals if is_there else np.nan * run.optimum.intervals


def _against_truth(run: FinishedRun) -> dict[str, float]:
    """Return means over the slopes whose truth is known. An aliased one makes them NaN."""
    problem, theta, truth = run.optimum.problem, run.fit.theta, run.optimum.truth
    truth = truth[: theta.size].reshape(theta.shape)
    is_compared = np.isfinite(truth)
    is_compared[:, 0] = False
    if (reference := reference_score(problem)) is not None:  # so that all models are comparable
        theta, truth = theta - theta[reference], truth - truth[reference]
        is_compared[reference] = False
    places = np.flatnonzero(is_compared)
    if not len(places) or run.optimum.fit.estimate.aliased[places].any():
        return {}
    theta, truth = theta[is_compared], truth[is_compared]
    _, lower, upper = _intervals(run)[:, places]
    error, width = theta - truth, (upper - lower).mean()
    return {
        "inflation": theta @ truth / (truth @ truth),
        "bias": np.where(truth < 0, -error, error).mean(),
        "error": np.sqrt(error @ error / len(error)),
        "coverage": np.nan if np.isnan(width) else ((lower <= truth) & (truth <= upper)).mean(),
        "interval_width": width,
    }
