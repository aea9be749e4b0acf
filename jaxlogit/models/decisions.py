"""`Fit.evaluate` and `Fit.threshold`: judging a model, and acting on it, with held-out rows."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.data.dataset import Dataset, Design
from jaxlogit.data.encoding import Encoding
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.predict import scores_of
from jaxlogit.errors import DataError
from jaxlogit.inference import metrics
from jaxlogit.models.judged import Evaluation, Threshold
from jaxlogit.options import check_number

Costs = Sequence[float] | Mapping[str, float]


class Decisions:
    """The methods of a Fit that need held-out rows."""

    if TYPE_CHECKING:
        encoding: Encoding
        likelihood: Likelihood
        theta: np.ndarray

        def design_proba(self, design: Design) -> np.ndarray: ...

    def evaluate(
        self,
        data: Any,
        target: Any = None,
        *,
        threshold: float = 0.5,
        bins: int = 10,
        **row_columns: Any,
    ) -> Evaluation:
        """Log loss, accuracy, AUC, Brier score and calibration on labelled rows.

        A table brings its own labels; an array takes them as `target`. `counts`, `weights`,
        `trials` and `offset` default to the columns that the fit used. `threshold` is for the
        accuracy, and `bins` for the calibration.

        >>> print(fit.evaluate(X_test, y_test))
        """
        check_number("threshold", threshold, most=1)
        check_number("bins", bins, least=1, whole=True)
        if threshold != 0.5:
            self._require_two_classes()
        rows, proba = self._held_out(data, target, row_columns)
        weights = _product(rows.counts, rows.weights, rows.trials)
        log_loss = metrics.log_loss(proba, rows.y, weights)
        if math.isinf(log_loss):  # a probability underflowed, but its logarithm need not
            scores = scores_of(rows.X, self.theta, rows.offset)
            with host_settings():
                log_proba = np.asarray(jax.vmap(self.likelihood.log_probabilities)(scores))
            log_loss = metrics.cross_entropy(log_proba, rows.y, weights)
        encoding = self.encoding
        names = encoding.classes.tolist() if encoding.positive is None else [encoding.positive]
        curves = list(metrics.curves(proba, rows.y, weights))
        return Evaluation(
            log_loss=log_loss,
            accuracy=metrics.accuracy(proba, rows.y, weights, threshold),
            auc=metrics.mean_auc(curves),
            brier=metrics.brier(proba, rows.y, weights),
            n_rows=len(rows.y) if rows.counts is None else int(rows.counts.sum()),
            n_dropped=rows.n_dropped,
            curves=dict(zip(names, curves, strict=True)),
            bins=bins,
        )

    def threshold(
        self,
        data: Any,
        target: Any = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
        costs: Costs | None = None,
        confidence: float | None = 0.95,
        **row_columns: Any,
    ) -> Threshold:
        """A threshold for `predict`, chosen on labelled rows that the fit has not seen.

        Give one of `precision`, `recall` and `costs`. A precision or recall is met on new data
        with probability `confidence`, or the result says that no threshold attains it; with
        `confidence=None` it is only met on these rows. `costs` are those of a false positive
        and of a false negative.

        >>> chosen = fit.threshold(X_held, y_held, precision=0.9)
        >>> if chosen.attained:
        ...     fit.predict(X_new, chosen.threshold)
        """
        from jaxlogit.inference.threshold import Choices

        goal, required = check_goal(precision, recall, costs, confidence)
        self._require_two_classes()
        rows, proba = self._held_out(data, target, row_columns)
        choices = Choices.of(proba[:, 1], rows.y, _product(rows.counts, rows.trials), rows.weights)
        if not (choices.precision.good.weight[-1] and choices.precision.bad.weight[-1]):
            raise DataError("These rows have only one class. A threshold needs rows of both.")
        return Threshold.choose(choices, goal, required, confidence, self.encoding.positive)

    def _held_out(self, data: Any, target: Any, row_columns: Any) -> tuple[Dataset, np.ndarray]:
        """The rows and their probabilities, with a binary model's positive class last."""
        rows = self.encoding.labelled(data, target, **row_columns)
        proba = self.design_proba(Design(rows.X, rows.offset))
        positive = self.encoding.positive
        is_first = positive is not None and positive == self.encoding.classes[0]
        return rows, proba[:, ::-1] if is_first else proba

    def _require_two_classes(self) -> None:
        if len(classes := self.encoding.classes) > 2:
            raise ValueError(
                f"A threshold is for two classes, and this model has {len(classes)}. "
                "Fit one class against the rest."
            )


def check_goal(precision: Any, recall: Any, costs: Any, confidence: Any) -> tuple[str, Any]:
    """Which one requirement was given, and its value."""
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


def _product(*columns: np.ndarray | None) -> np.ndarray | None:
    given = [column for column in columns if column is not None]
    return np.prod(given, axis=0) if given else None
