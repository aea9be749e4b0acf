"""What `Fit.evaluate` and `Fit.threshold` return."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from jaxlogit.inference.metrics import Curve
from jaxlogit.text import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxlogit.inference.threshold import Choices

_MOST_PRINTED_CLASSES = 10


class KeyedResult(Mapping[str, Any]):
    """A result whose attributes can also be read by key."""

    _keys: ClassVar[tuple[str, ...]]
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(KeyedResult):
    """What `Fit.evaluate` returns: how well a model predicts some labelled rows.

    It prints as a report, and its numbers can also be read by key.

    Attributes
    ----------
    log_loss, brier : float
        The mean negative log-likelihood, and the mean squared error of the probabilities.
    accuracy : float
        The share of rows whose label is predicted rightly.
    auc : float
        The area under the ROC curve. For three or more classes, the mean of each against the rest.
    auc_interval : (float, float)
        DeLong's interval for it, which is NaN if the rows show no variation.
    level : float
        The coverage of that interval.
    n_rows, n_dropped : int
        How many rows were used, and how many were left out.
    curves : dict of Curve
        What the plots are drawn from: for the positive class, or for each of three or more.
    bins : int
        How many bins the calibration uses.
    classes : list
        The labels of the classes.
    weighted_by : str or None
        The column of sampling weights, or "weights" for an array.
    """

    log_loss: float
    accuracy: float
    auc: float
    brier: float
    n_rows: int
    n_dropped: int
    curves: dict[Any, Curve]
    bins: int
    auc_interval: tuple[float, float]
    level: float
    classes: list[object]
    _confusion: np.ndarray
    weighted_by: str | None = None

    _keys = (
        *("log_loss", "accuracy", "auc", "auc_interval", "brier", "confusion_matrix"),
        *("calibration_error", "calibration", "n_rows", "n_dropped", "weighted_by"),
    )

    @property
    def confusion_matrix(self) -> "pd.DataFrame":
        """How often each class, by row, got each predicted label, by column."""
        import pandas as pd

        counts = self._confusion.round(9)
        actual, predicted = (pd.Index(self.classes, name=name) for name in ("actual", "predicted"))
        return pd.DataFrame(counts if (counts % 1).any() else counts.astype(int), actual, predicted)

    @property
    def calibration_error(self) -> float:
        """The mean distance between predicted and observed rates, over the bins and classes."""
        return float(np.mean([each.calibration(self.bins).error for each in self.curves.values()]))

    @property
    def calibration(self) -> "pd.DataFrame":
        """A row for each bin: class, predicted, observed, share."""
        import pandas as pd

        tables = [
            pd.DataFrame({"class": name, **curve.calibration(self.bins)._asdict()})
            for name, curve in self.curves.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def plot(self) -> "Figure":
        """The ROC, precision-recall and calibration curves, side by side."""
        return self._plot("roc", "precision_recall", "calibration")

    def plot_roc(self) -> "Figure":
        """The ROC curve alone."""
        return self._plot("roc")

    def plot_precision_recall(self) -> "Figure":
        """The precision-recall curve alone."""
        return self._plot("precision_recall")

    def plot_calibration(self) -> "Figure":
        """The calibration curve alone."""
        return self._plot("calibration")

    def _plot(self, *panels: str) -> "Figure":
        from jaxlogit.plots.decisions import plot_curves

        return plot_curves(self.curves, panels, self.bins)

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} dropped)" if self.n_dropped else ""
        about = f"{len(self.curves)} classes, each against the rest for AUC and calibration"
        if len(self.curves) == 1:
            about = f"positive class {printable(next(iter(self.curves)))}"
        shown = {
            "log loss": f"{self.log_loss:.4f}",
            "accuracy": f"{self.accuracy:.4f}",
            "AUC": "undefined: one class only" if math.isnan(self.auc) else f"{self.auc:.4f}",
            "Brier score": f"{self.brier:.4f}",
            "calibration error": f"{self.calibration_error:.4f}",
        }
        if not math.isnan(self.auc_interval[0]):
            shown["AUC"] += f"  ({_interval(self.level, *self.auc_interval)})"
        lines = [f"  {name:<19}{value}" for name, value in shown.items()]
        if len(self.classes) <= _MOST_PRINTED_CLASSES:
            matrix = self.confusion_matrix.rename(index=printable, columns=printable)
            lines += ["", *(f"  {line}".rstrip() for line in matrix.to_string().splitlines())]
        title = f"Evaluation on {self.n_rows:,} rows{dropped}, {about}"
        return "\n".join([title, *lines, *_weighting(self.weighted_by)])


@dataclass(frozen=True, eq=False, repr=False)
class Threshold(KeyedResult):
    """What `Fit.threshold` returns: a threshold for `predict`, and what it achieves.

    It prints as a report, and its numbers can also be read by key.

    Attributes
    ----------
    threshold : float or None
        The threshold, or None if none attains the requirement.
    goal : {"precision", "recall", "costs"}
        What was asked for.
    required, confidence
        The value that was asked for, and with what probability it must hold.
    positive : label
        The class that is predicted above the threshold.
    precision, recall, cost : float or None
        As observed on the held-out rows. The cost is per row.
    precision_interval, recall_interval : (float, float) or None
        That of the required one is its guarantee, from the requirement to 1.
    weighted_by : str or None
        The column of sampling weights, or "weights" for an array.
    """

    goal: str
    required: Any
    confidence: float | None
    positive: Any
    _choices: "Choices"
    threshold: float | None = None
    precision: float | None = None
    recall: float | None = None
    precision_interval: tuple[float, float] | None = None
    recall_interval: tuple[float, float] | None = None
    cost: float | None = None
    weighted_by: str | None = None

    _keys = (
        *("threshold", "attained", "goal", "required", "confidence"),
        *("precision", "precision_interval", "recall", "recall_interval", "cost", "weighted_by"),
    )

    @classmethod
    def choose(
        cls, choices: "Choices", goal: str, required: Any, confidence: float | None, positive: Any
    ) -> "Threshold":
        found: dict[str, Any] = {}
        index: int | None
        if goal == "costs":
            index = choices.for_costs(*required)
            found["cost"] = float(choices.mean_cost(*required)[index])
        else:
            search = choices.for_precision if goal == "precision" else choices.for_recall
            index = search(required, confidence)
        if index is not None:
            found["threshold"] = float(choices.thresholds[index])
            for name, shares in {"precision": choices.precision, "recall": choices.recall}.items():
                share = shares.at(index)
                found[name] = float(share.observed)
                if confidence is not None:
                    interval = (required, 1.0) if name == goal else share.interval(confidence)
                    found[f"{name}_interval"] = interval
        return cls(goal, required, confidence, positive, choices, **found)

    @property
    def attained(self) -> bool:
        """Whether any threshold meets the requirement."""
        return self.threshold is not None

    def __bool__(self) -> bool:
        return self.attained

    def plot(self) -> "Figure":
        """Precision and recall against the threshold, with the chosen one marked."""
        from jaxlogit.plots.decisions import plot_threshold

        required = None if self.goal == "costs" else self.required
        return plot_threshold(self._choices, self.threshold, required)

    def __repr__(self) -> str:
        sure = f"with {100 * self.confidence:g}% confidence" if self.confidence else "on these rows"
        if self.goal == "costs":
            aim = "the least cost, at {:g} a false positive and {:g} a false negative"
            aim = aim.format(*self.required)
        else:
            aim = f"a {self.goal} of at least {self.required:g} {sure}"
        if not self.attained:
            lines = [f"No threshold attains {aim}.", self._remedy()]
            return "\n".join([*lines, *_weighting(self.weighted_by)])
        # Every digit: a rounded threshold could fall on the other side of many tied rows.
        lines = [
            f"Predict {printable(self.positive)} where its probability exceeds {self.threshold!r}",
            f"for {aim}",
        ]
        for name in ("precision", "recall"):
            line = f"  {name:<11}{self[name]:.4f}".replace("nan", "undefined: no row is flagged")
            if self.confidence and name != self.goal and not math.isnan(self[name]):
                line += f"  ({_interval(self.confidence, *self[f'{name}_interval'])})"
            lines.append(line)
        if self.cost is not None:
            lines.append(f"  {'mean cost':<11}{self.cost:.4g}")
        return "\n".join([*lines, *_weighting(self.weighted_by)])

    def _remedy(self) -> str:
        from jaxlogit.inference.threshold import rows_needed

        if self.confidence is None:
            return "Ask for less, or improve the model."
        needed = rows_needed(self.required, 1 - self.confidence)
        rows = "flagged" if self.goal == "precision" else "positive"
        return (
            "Ask for less, improve the model, or hold out more rows: even with no mistake, it "
            f"takes at least {needed:,} {rows} rows."
        )


def _interval(level: float, lower: float, upper: float) -> str:
    return f"{100 * level:g}% interval {lower:.4f} to {upper:.4f}"


def _weighting(name: str | None) -> list[str]:
    """Return the line of a report that says how its rows were weighted, if they were."""
    if name is None:
        return []
    return [f"Weighted by {printable(name)!r}: these figures hold for the weighted population."]
