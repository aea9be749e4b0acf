"""`Fit.evaluate` and `Fit.threshold`: judging a model, and acting on it, with held-out rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.data.checks import ROW_COLUMNS
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.design import Design
from jaxlogit.data.labels import as_list
from jaxlogit.data.load import load_held_out
from jaxlogit.docstrings import documented
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.predict import row_values, scores_of
from jaxlogit.errors import DataError
from jaxlogit.inference import metrics
from jaxlogit.inference.table import LEVEL, critical_value
from jaxlogit.models.evaluation import Evaluation, Threshold
from jaxlogit.models.fitted import FittedModel
from jaxlogit.options import check_number


@documented
def evaluate(
    fit: FittedModel,
    data: Any,
    target: Any = None,
    *,
    threshold: float | None = None,
    bins: int = 10,
    level: float = LEVEL,
    **rows: Any,
) -> Evaluation:
    """Measure how well the model predicts labelled rows.

    Parameters
    ----------
    data : array, sparse matrix, table or path
        Labelled rows that the fit has not seen.
    target : array or column name
        Their labels. By default, a table has them where the training data did.
    threshold : float
        For the predicted labels, as in `predict`.
    bins : int
        How many bins to use for the calibration.
    level : float
        The coverage of the AUC's interval [1]_.
    **rows : array or column name
        `counts`, `weights`, `trials` and `offset`. They default to the columns that the fit used,
        and `weights=None` turns the weights off.

    Returns
    -------
    Evaluation
        The log loss, accuracy, AUC, Brier score, calibration and confusion matrix.

    References
    ----------
    .. [1] DeLong, DeLong and Clarke-Pearson (1988), Comparing the areas under two or more
       correlated receiver operating characteristic curves.

    Examples
    --------
    >>> round(fit.evaluate(held_out).auc, 2)
    0.86
    """
    threshold = fit._checked_threshold(threshold)
    check_number("bins", bins, least=1, whole=True)
    z = critical_value(level)
    held, proba = _held_out(fit, data, target, rows)
    weights = _row_weights(held, "counts", "weights", "trials")
    log_loss = metrics.log_loss(proba, held.y, weights)
    # A probability that underflowed may still have a logarithm.
    if math.isinf(log_loss) and fit.family.properties.is_normalised:
        with host_settings():
            log_proba = row_values(
                fit.family, scores_of(held.X, fit.theta, held.offset), fit._params
            )
        log_loss = metrics.mean_over_outcomes(-log_proba, held.y, weights)
    names = [fit.positive] if len(fit.classes) == 2 else fit.classes.tolist()
    counts = _row_weights(held, "counts", "trials")
    curves, error = metrics.curves_with_error(proba, held.y, counts, _row_weights(held, "weights"))
    auc = metrics.mean_auc(curves)
    lower, upper = np.clip(auc + np.array([-z, z]) * (error or np.nan), 0, 1).tolist()
    confusion = metrics.confusion(proba, held.y, weights, threshold)
    return Evaluation(
        log_loss=log_loss,
        accuracy=metrics.accuracy(proba, held.y, weights, threshold),
        auc=auc,
        brier=metrics.brier(proba, held.y, weights),
        n_rows=int(_row_weights(held, "counts").sum()),
        n_dropped=held.n_dropped,
        curves=dict(zip(names, curves, strict=True)),
        bins=bins,
        auc_interval=(lower, upper),
        level=level,
        classes=as_list(fit.classes),
        _confusion=confusion[::-1, ::-1] if fit.positive == fit.classes[0] else confusion,
        weighted_by=_weighted_by(held, rows),
    )


@documented
def threshold(
    fit: FittedModel,
    data: Any,
    target: Any = None,
    *,
    precision: float | None = None,
    recall: float | None = None,
    costs: Sequence[float] | Mapping[str, float] | None = None,
    confidence: float | None = 0.95,
    **rows: Any,
) -> Threshold:
    """Choose a threshold for `predict`, given one of `precision`, `recall` and `costs`.

    A precision or a recall is guaranteed by exact binomial bounds [1]_.

    Parameters
    ----------
    data, target, **rows
        Labelled rows that the fit has not seen, as in `evaluate`.

    Returns
    -------
    Threshold
        The threshold and what it achieves. It is false if none attains the requirement.

    References
    ----------
    .. [1] Clopper and Pearson (1934), The use of confidence or fiducial limits illustrated in the
       case of the binomial.

    Examples
    --------
    >>> chosen = fit.threshold(held_out, recall=0.8)
    >>> chosen.attained, round(chosen.threshold, 2)
    (True, 0.38)
    """
    from jaxlogit.inference.threshold import Choices

    goal, required = check_goal(precision, recall, costs, confidence)
    fit._require_two_classes()
    held, proba = _held_out(fit, data, target, rows)
    counts, weights = _row_weights(held, "counts", "trials"), _row_weights(held, "weights")
    choices = Choices.of(proba[:, 1], held.y, counts, weights)
    if not 0 < choices.precision.observed[-1] < 1:
        raise DataError("These rows have only one class. A threshold needs rows of both.")
    chosen = Threshold.choose(choices, goal, required, confidence, fit.positive)
    return replace(chosen, weighted_by=_weighted_by(held, rows))


def check_goal(precision: Any, recall: Any, costs: Any, confidence: Any) -> tuple[str, Any]:
    """Check that one requirement of a threshold was given, and return its name and value."""
    goals = {"precision": precision, "recall": recall, "costs": costs}
    if len(given := [name for name in goals if goals[name] is not None]) != 1:
        raise ValueError("A threshold needs exactly one of precision, recall and costs.")
    for name, value in {"precision": precision, "recall": recall, "confidence": confidence}.items():
        if value is not None:
            check_number(name, value, most=1)
            if value == 0 or (value == 1 and confidence is not None):
                raise ValueError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r}.")
    if costs is None:
        return given[0], float(goals[given[0]])
    if isinstance(costs, Mapping) and set(costs) == {"false_positive", "false_negative"}:
        costs = costs["false_positive"], costs["false_negative"]
    if np.shape(costs) != (2,):
        raise ValueError(
            "costs must be a pair (false positive, false negative), or a mapping with the keys "
            f"'false_positive' and 'false_negative', not {costs!r}."
        )
    for cost in costs:
        check_number("Each of the costs", cost)
    if not any(costs):
        raise ValueError("Both costs are 0. At least one must be positive.")
    return "costs", tuple(map(float, costs))


def _held_out(fit: FittedModel, data: Any, target: Any, rows: Any) -> tuple[Dataset, np.ndarray]:
    """The rows and their probabilities, with a binary model's positive class last."""
    if fit.family.model.is_grouped:
        raise ValueError(
            "evaluate and threshold judge single rows, and this is a model of groups. Use "
            "cross_validate for its held-out loss, or predict_proba for each row's share."
        )
    held = load_held_out(fit.encoding, data, target, **rows)
    proba = fit.design_proba(Design(held.X, held.offset))
    if (fit.aliased or fit.separated) and (blank := np.isnan(proba[:, 0])).any():
        counted = _row_weights(held, "counts", "weights", "trials") > 0
        if not (counted & ~blank).any():
            raise DataError(
                "The training data determine the prediction for none of these rows, as the model "
                "has aliased or diverging terms. Drop or merge terms, or use a penalty."
            )
        fit.warn_of_inestimable(n_left_out := int((counted & blank).sum()), "are left out")
        columns = {name: getattr(held, name) for name in ("X", "y", *ROW_COLUMNS)}
        rest = {name: x[~blank] for name, x in columns.items() if x is not None}
        held, proba = replace(held, **rest, n_dropped=held.n_dropped + n_left_out), proba[~blank]
    return held, proba[:, ::-1] if fit.positive == fit.classes[0] else proba


def _weighted_by(held: Dataset, rows: Mapping[str, object]) -> str | None:
    """Return the name of the column of sampling weights, "weights" for an array, or None."""
    if held.weights is None:
        return None
    given = rows.get("weights", held.encoding.weights)
    return given if isinstance(given, str) else "weights"


def _row_weights(held: Dataset, *roles: str) -> np.ndarray:
    """Return the product of those of these columns that the rows have, such as "counts"."""
    given = (column for role in roles if (column := getattr(held, role)) is not None)
    return math.prod(given, start=np.ones(len(held.y)))
