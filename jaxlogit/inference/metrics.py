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
        return cls.with_places(p, share, weights)[0]

    @classmethod
    def with_places(
        cls, p: np.ndarray, share: np.ndarray, weights: np.ndarray
    ) -> tuple["Curve", np.ndarray]:
        """The curve, and for each row the index of the first threshold that it exceeds."""
        order, places = np.argsort(p)[::-1], np.zeros(len(p), int)
        order = order[weights[order] > 0]
        p, share, weights = p[order], share[order], weights[order]
        last = np.flatnonzero(p[:-1] - p[1:] > _TIED * p[:-1] * (1 - p[:-1]))
        middle = (p[last] + p[last + 1]) / 2
        thresholds = np.where(middle < p[last], middle, p[last + 1])
        totals = (
            np.cumsum(weights * each)[np.append(last, -1)] for each in (share, 1.0 - share, p)
        )
        places[order] = np.arange(len(last) + 1).repeat(
            np.diff(last, prepend=-1, append=len(p) - 1)
        )
        return cls(np.append(thresholds, 0.0), *totals), places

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
    is_chosen = _chosen(proba, threshold)[:, None] == np.arange(proba.shape[1])
    return mean_over_outcomes(is_chosen, y, weights)


def confusion(
    proba: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float = 0.5
) -> np.ndarray:
    """The weight of each class that happened, by row, and that was predicted, by column."""
    K, chosen = proba.shape[1], _chosen(proba, threshold)
    if K == 2:
        return np.array([np.bincount(chosen, weights * share, 2) for share in (1.0 - y, y)])
    return np.bincount(K * y.astype(int) + chosen, weights, K * K).reshape(K, K)


def _chosen(proba: np.ndarray, threshold: float) -> np.ndarray:
    return proba[:, 1] > threshold if proba.shape[1] == 2 else proba.argmax(axis=1)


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


def curves_with_error(
    proba: np.ndarray, y: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> tuple[list[Curve], float]:
    """The `curves`, and the standard error of their mean AUC (DeLong and others, 1988).

    Each of a row's `counts` is an observation, whose influence the sampling `weights` scale.
    """
    is_binary, found, n_areas = proba.shape[1] == 2, [], 0
    # What a row adds to the AUCs as a member of its class, and as one of the rest.
    inside, outside = np.zeros((2, len(y)))
    for k in [1] if is_binary else range(proba.shape[1]):
        share = y if is_binary else y == k
        curve, places = Curve.with_places(proba[:, k].copy(), share, counts * weights)
        found.append(curve)
        if np.isnan(area := curve.auc):
            continue
        n_areas += 1
        below = 1 - _midpoints(curve.false_positive_rate) - area
        above = _midpoints(curve.recall) - area
        for total, part, placements, weight in [
            (inside, share, below, curve.hits[-1]),
            (outside, 1.0 - share, above, curve.false_alarms[-1]),
        ]:
            n = (counts * (weights > 0)) @ part
            scale = np.sqrt(n / (n - 1)) / weight if n > 1 else np.nan
            total += (placements * scale)[places] * (part > 0)
    squares = y * inside**2 + (1.0 - y) * outside**2 if is_binary else (inside + outside) ** 2
    return found, float(ratio(np.sqrt(counts * weights**2 @ squares), n_areas))


def _midpoints(rates: np.ndarray) -> np.ndarray:
    """A tie counts as a half."""
    return rates - np.diff(rates, prepend=0) / 2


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
