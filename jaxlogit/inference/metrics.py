"""How good probabilities are: pure NumPy functions of probabilities, labels and weights.

`proba` is (n, K), and for two classes (negative, positive). `y` is each row's class index, or
for two classes its share of successes. `weights` is the product of counts, weights and trials.
"""

from typing import Any, NamedTuple

import numpy as np

Weights = np.ndarray | None

_TIED = 1e-12  # in log-odds: a matrix product can round equal rows differently


class Curve(NamedTuple):
    """One class against the rest: the weight of the rows above each threshold."""

    thresholds: np.ndarray  # every way to split the rows, from the fewest to all
    hits: np.ndarray
    false_alarms: np.ndarray
    expected_hits: np.ndarray

    @classmethod
    def of(cls, p: np.ndarray, share: np.ndarray, weights: np.ndarray) -> "Curve":
        """`share` is how much of each row belongs to the class."""
        order = np.argsort(p)[::-1]
        order = order[weights[order] > 0]
        p, share, weights = p[order], share[order], weights[order]
        last = np.flatnonzero(p[:-1] - p[1:] > _TIED * p[:-1] * (1 - p[:-1]))
        middle = (p[last] + p[last + 1]) / 2
        thresholds = np.where(middle < p[last], middle, p[last + 1])
        totals = (
            np.cumsum(weights * each)[np.append(last, -1)] for each in (share, 1.0 - share, p)
        )
        return cls(np.append(thresholds, 0.0), *totals)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.hits, self.hits[-1])

    @property
    def precision(self) -> np.ndarray:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def false_positive_rate(self) -> np.ndarray:
        return ratio(self.false_alarms, self.false_alarms[-1])

    @property
    def auc(self) -> float:
        """The area under the ROC curve, with a tie as a half. NaN if either side has no rows."""
        recall, alarms = np.append(0, self.recall), np.append(0, self.false_positive_rate)
        return float(np.trapezoid(recall, alarms))

    def calibration(self, bins: int = 10) -> "Calibration":
        """Bins of about equal weight, from low probabilities to high. Ties share a bin."""
        weight = self.hits + self.false_alarms
        middle = weight - np.diff(weight, prepend=0) / 2
        # The nudge keeps a row on an edge in the same bin whatever the scale of the weights.
        index = np.minimum(np.floor(bins * middle / weight[-1] + 1e-9), bins - 1)
        ends = np.flatnonzero(np.diff(index, append=bins))
        size, expected, hits = (
            np.diff(total[ends], prepend=0)[::-1]
            for total in (weight, self.expected_hits, self.hits)
        )
        return Calibration(expected / size, hits / size, size / weight[-1])


class Calibration(NamedTuple):
    """For each bin: the mean probability, the observed rate, and its share of the rows."""

    predicted: np.ndarray
    observed: np.ndarray
    share: np.ndarray

    @property
    def error(self) -> float:
        return float(self.share @ np.abs(self.predicted - self.observed))


def log_loss(proba: np.ndarray, y: np.ndarray, weights: Weights = None) -> float:
    """The mean negative log-probability of what happened, per trial. Nothing is clipped."""
    with np.errstate(divide="ignore"):
        return mean_over_outcomes(-np.log(proba), y, weights)


def accuracy(
    proba: np.ndarray, y: np.ndarray, weights: Weights = None, threshold: float = 0.5
) -> float:
    """The share predicted right: positive above `threshold`, or else the likeliest class."""
    chosen = proba[:, 1] > threshold if proba.shape[1] == 2 else proba.argmax(axis=1)
    return mean_over_outcomes(chosen[:, None] == np.arange(proba.shape[1]), y, weights)


def brier(proba: np.ndarray, y: np.ndarray, weights: Weights = None) -> float:
    """The mean squared error of the positive's probability, or its sum over three or more."""
    if proba.shape[1] == 2:
        return mean_over_outcomes(proba[:, ::-1] ** 2, y, weights)
    squares = np.einsum("nk,nk->n", proba, proba)[:, None]
    return mean_over_outcomes(squares + 1 - 2 * proba, y, weights)


def auc(proba: np.ndarray, y: np.ndarray, weights: Weights = None) -> float:
    """The area under the ROC curve; with more classes, the mean of each against the rest."""
    return mean_auc(curves(proba, y, weights))


def mean_auc(of: list[Curve]) -> float:
    """Classes that do not occur have no AUC, and are left out."""
    areas = np.array([curve.auc for curve in of])
    return float(ratio(np.nansum(areas), np.isfinite(areas).sum()))


def curves(proba: np.ndarray, y: np.ndarray, weights: Weights = None) -> list[Curve]:
    """The positive class's curve, or with three or more classes, one for each."""
    weights = np.ones(len(y)) if weights is None else weights
    if proba.shape[1] == 2:
        return [Curve.of(proba[:, 1], y, weights)]
    return [Curve.of(p.copy(), y == k, weights) for k, p in enumerate(proba.T)]


def ratio(part: Any, whole: Any) -> np.ndarray:
    """A quotient in which 0/0 is quietly NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.divide(part, whole)


def mean_over_outcomes(values: np.ndarray, y: np.ndarray, weights: Weights) -> float:
    """The mean of `values[row, what happened]`. What did not happen may be infinite."""
    weights = np.ones(len(y)) if weights is None else weights
    if values.shape[1] == 2:
        mass = np.column_stack([weights * (1.0 - y), weights * y])
    else:
        mass, values = weights, values[np.arange(len(y)), y]
    return float(np.vdot(mass, np.where(mass > 0, values, 0)) / weights.sum())
