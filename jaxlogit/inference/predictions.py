"""Predicted probabilities with errors and intervals: of new rows, or averaged over the old."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlogit.data.checks import dense
from jaxlogit.engine import tuning
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import design_of
from jaxlogit.engine.sources.source import Matrix
from jaxlogit.inference import layout
from jaxlogit.inference.averages import Averages, Means
from jaxlogit.inference.columns import Columns, Setting
from jaxlogit.inference.covariance import Covariance, Errors
from jaxlogit.inference.estimates import withholding
from jaxlogit.inference.response import Response
from jaxlogit.inference.scenarios import Scenario
from jaxlogit.inference.table import NUMBERS, Table, critical_value, spelt

UNDEFINED = "a term is undefined there"
INESTIMABLE = "the data do not determine it, as it needs rows that aliased terms cannot tell apart"
NO_LIMIT = "a term diverges, and the data give it no single finite limit"
AT_LIMIT = (
    "No finite maximum exists, so these are the limiting values. Their errors take each "
    "probability of 0 or 1 as exact, and so understate the uncertainty."
)
_SATURATED = 1e-6  # under separation, a probability this near to 0 or 1 is at its limit


def average_predictions(
    estimate: Estimate, errors: Errors, level: float, at: object, by: object
) -> Table:
    """Return the mean probabilities at each setting, in each subgroup. Needs `host_settings`."""
    columns = Columns(estimate)
    grid = columns.grid(at)
    subgroups = columns.subgroups(by, grid[0])
    averages, parts = Averages(estimate, columns, subgroups), []
    for batch in averages.batches(len(grid)):
        means = averages.probabilities([Scenario.of(setting) for setting in grid[batch]])
        parts.append(with_errors(at_limits(estimate, means), errors))
    value, std_error, undefined, inestimable, no_limit, _ = by_class(parts)
    settings = [setting | subgroup for setting in grid for subgroup in subgroups.labels]
    names = [", ".join(f"{k}={spelt(x)}" for k, x in each.items()) or "all" for each in settings]
    labels = label_columns(estimate, settings, {"term": names})
    obstacles = {UNDEFINED: undefined, INESTIMABLE: inestimable, NO_LIMIT: no_limit}
    withheld, notes = withholding(tuple(names) * averages.C, obstacles, "The prediction for")
    value[withheld] = std_error[withheld | (value == 0) | (value == 1)] = np.nan
    notes += [AT_LIMIT] * bool(estimate.diverging.any() and not withheld.all())
    heading = layout.heading(estimate, errors.described("Mean probabilities of the training rows"))
    numbers = _numbers(value, std_error, level)
    return Table(heading, labels | numbers, level, (*errors.notes, *notes))


def row_predictions(
    response: Response,
    covariance: Covariance | None,
    X: Matrix,
    scores: np.ndarray,
    params: np.ndarray,
    level: float,
    is_separated: bool,
) -> dict[str, np.ndarray]:
    """Return the NUMBERS, class by class, for rows with scores (n, K), which may be NaN."""
    n, S, C = len(scores), response.model.n_inputs, len(response.labels)
    (proba, std_error), limits = np.full((2, C, n), np.nan), np.full((2, n), np.nan)
    size = max(tuning.BLOCK_CELLS // (S * S * max(X.shape[1], C)), 256)
    for rows in (slice(start, start + size) for start in range(0, n, size)):
        proba[:, rows], slopes = response(own := np.nan_to_num(scores[rows].T), params)
        if covariance is not None:
            spread = covariance.of_inputs(design_of(dense(X[rows]), covariance.frame, np.float64))
            std_error[:, rows] = np.sqrt(np.einsum("csn,nst,ctn->cn", slopes, spread, slopes))
            if S == C == 1:
                reach = critical_value(level) * np.sqrt(spread[:, 0, 0])
                ends = [response(own + side * reach, params)[0][0] for side in (-1, 1)]
                limits[:, rows] = np.sort(ends, axis=0)
    proba[:, np.isnan(scores[:, 0])] = np.nan
    is_certain = is_separated & (np.minimum(proba, 1 - proba) < _SATURATED)
    std_error[np.isnan(proba) | is_certain] = np.nan
    numbers = _numbers(proba.ravel(), std_error.ravel(), level)
    if S == C == 1:
        numbers["lower"], numbers["upper"] = np.where(np.isnan(std_error), np.nan, limits)
    return numbers


def at_limits(estimate: Estimate, means: Means) -> Means:
    """Return mean probabilities that separation takes to 0 or 1 as exactly that."""
    if not estimate.diverging.any():
        return means
    is_there = np.minimum(means.value, 1 - means.value) < _SATURATED
    return means._replace(value=np.where(is_there, means.value.round(), means.value))


def with_errors(means: Means, errors: Errors) -> Means:
    """Return the means with standard errors in place of their Jacobian."""
    if errors.covariance is None:
        return means._replace(jacobian=means.value * np.nan)
    std_errors = errors.covariance.std_errors(means.jacobian)
    return means._replace(jacobian=np.where(means.uncertain, std_errors, np.nan))


def by_class(parts: Sequence[Means], order: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
    """Join batches `with_errors` into a table's columns: by class, then quantity, then subgroup."""
    joined = [np.concatenate(each)[order] for each in zip(*parts, strict=True)]
    return [np.moveaxis(x, 2, 0).flatten() for x in np.broadcast_arrays(*joined)]


def label_columns(
    estimate: Estimate, settings: Sequence[Setting], own: Mapping[str, Sequence[object]]
) -> dict[str, tuple[object, ...]]:
    """Return the columns that say what each row is. A name that is taken gains an underscore."""
    is_binary = estimate.objective.model.is_binary
    classes = [None] if is_binary else layout.outcome_labels(estimate.problem.dataset.encoding)
    labels = {} if is_binary else {"class": tuple(k for k in classes for _ in settings)}
    labels |= {name: tuple(values) * len(classes) for name, values in own.items()}
    for name in settings[0]:
        title = name
        while title in labels or title in NUMBERS:
            title += "_"
        labels[title] = tuple(each[name] for each in settings) * len(classes)
    return labels


def _numbers(p: np.ndarray, std_error: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Return the NUMBERS, with an interval from the log odds. No test of 0 makes sense."""
    reach = np.where((p > 0) & (p < 1), std_error / (p * (1 - p)), 0 * std_error)
    factor = np.exp(np.minimum(critical_value(level) * reach, 700))
    lower, upper = p / (p + (1 - p) * factor), p / (p + (1 - p) / factor)
    return dict(zip(NUMBERS, [p, std_error, p * np.nan, p * np.nan, lower, upper], strict=True))
