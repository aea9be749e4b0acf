"""Thresholds for a required precision or recall that hold on new data, or for given costs."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from jaxlogit.inference.metrics import Curve, ratio

_START_SPACING = math.sqrt(2)
_LEAST_WEIGHT = 1e-150  # whose square is not yet 0


class Share(NamedTuple):
    """The share of good rows among good and bad ones, such as a precision or a recall.

    Its bounds are Clopper and Pearson's exact ones. Under unequal sampling weights each side is
    matched to a gamma variable, and the row that those bounds add is the heaviest possible.
    """

    good: np.ndarray  # (2, thresholds): the total weight, and the total squared weight
    bad: np.ndarray
    heaviest_good: float
    heaviest_bad: float

    @property
    def observed(self) -> np.ndarray:
        return ratio(self.good[0], self.good[0] + self.bad[0])

    def at(self, index: Any) -> "Share":
        return self._replace(good=self.good[:, index], bad=self.bad[:, index])

    def p_values(self, required: float) -> np.ndarray:
        """For the hypothesis that the true share is below `required`."""
        p_values, hopeful = np.ones(len(self.good[0])), self.observed >= required
        good, bad, odds = self.at(hopeful)._beta()
        p_values[hopeful] = betainc(good, bad, required / (required + (1 - required) * odds))
        return p_values

    def interval(self, confidence: float) -> tuple[float, float]:
        opposite = Share(self.bad, self.good, self.heaviest_bad, self.heaviest_good)
        tail = (1 - confidence) / 2
        return self._lower(tail), 1 - opposite._lower(tail)

    def _lower(self, tail: float) -> float:
        if self.good[0] <= 0:
            return 0.0
        good, bad, odds = self._beta()
        share = betaincinv(good, bad, tail)
        return float(odds * share / (odds * share + 1 - share))

    def _beta(self) -> tuple[Any, Any, Any]:
        """The effective numbers of good and bad rows, and the ratio of their typical weights."""
        good, bad = self.good[0], self.bad[0] + self.heaviest_bad
        good_unit, bad_unit = self.good[1] / good, (self.bad[1] + self.heaviest_bad**2) / bad
        return good / good_unit, bad / bad_unit, good_unit / bad_unit


class Choices(NamedTuple):
    """What each threshold does on held-out rows, from one that flags no row downwards."""

    thresholds: np.ndarray
    precision: Share
    recall: Share
    reachable: int  # how many are of use: no threshold flags a probability of exactly 0
    expected_positives: float

    @classmethod
    def of(cls, p: np.ndarray, y: np.ndarray, counts: Any = 1, weights: Any = 1) -> "Choices":
        """`y` is the share of positives in a row, and `counts` how many observations it holds."""
        weights = np.broadcast_to((counts > 0) * weights, p.shape)
        weights = np.where(weights > 0, np.maximum(weights / weights.max(), _LEAST_WEIGHT), 0)
        curve = squared = Curve.of(p, y, counts * weights)
        if ((weights > 0) & (weights < 1)).any():
            squared = Curve.of(p, y, counts * weights**2)
        hits = np.pad([curve.hits, squared.hits], ((0, 0), (1, 0)))
        alarms = np.pad([curve.false_alarms, squared.false_alarms], ((0, 0), (1, 0)))
        positive, negative = (float((weights * side).max()) or 1.0 for side in (y > 0, y < 1))
        return cls(
            thresholds=np.append(1, curve.thresholds),
            precision=Share(hits, alarms, positive, negative),
            recall=Share(hits, hits[:, -1:] - hits, positive, positive),
            reachable=len(curve.thresholds) + int(p[weights > 0].min() > 0),
            expected_positives=float(curve.expected_hits[-1]),
        )

    def for_recall(self, required: float, confidence: float | None) -> int | None:
        """The highest threshold that passes. Recall only grows, so the search costs nothing."""
        if confidence is None:
            passed = self.recall.observed >= required
        else:
            passed = self.recall.p_values(required) <= 1 - confidence
        return int(passed.argmax()) if passed[: self.reachable].any() else None

    def for_precision(self, required: float, confidence: float | None) -> int | None:
        """Of the thresholds that pass, the highest one that has the greatest recall."""
        if confidence is None:
            passed = self.precision.observed >= required
        else:
            passed = self._certify_precision(required, 1 - confidence)
        if not passed[: self.reachable].any():
            return None
        return int((passed * self.recall.good[0])[: self.reachable].argmax())

    def for_costs(self, false_positive: float, false_negative: float) -> int:
        """The cheapest threshold. A tie goes to the one that calibration would suggest."""
        cost = self.mean_cost(false_positive, false_negative)[: self.reachable]
        cheapest = np.flatnonzero(cost <= cost.min() * (1 + 1e-12))
        calibrated = false_positive / (false_positive + false_negative)
        return int(cheapest[np.abs(self.thresholds[cheapest] - calibrated).argmin()])

    def mean_cost(self, false_positive: float, false_negative: float) -> np.ndarray:
        alarms, misses = self.precision.bad[0], self.recall.bad[0]
        return (false_positive * alarms + false_negative * misses) / (alarms[-1] + misses[0])

    def _certify_precision(self, required: float, risk: float) -> np.ndarray:
        """Test thresholds from high to low, with a total chance `risk` of passing a bad one.

        A sequence of tests that stops at its first failure needs no correction, but one false
        alarm near the top would end it. So the risk is shared among several starts, and a
        sequence that reaches the next start hands its share on (the fallback procedure).
        """
        p_values = self.precision.p_values(required)
        flagged = self.precision.good[0] + self.precision.bad[0]
        most = min(flagged[-1], self.expected_positives / required)  # a later start has no hope
        starts = np.searchsorted(flagged, _start_sizes(required, risk, most))
        passed, level = np.zeros(len(flagged), bool), 0.0
        for start, stop in zip(starts, [*starts[1:], len(flagged)], strict=True):
            level += risk / len(starts)
            passed[start:stop] = np.logical_and.accumulate(p_values[start:stop] <= level)
            level *= passed[start:stop].all()
        return passed


def rows_needed(required: float, risk: float) -> int:
    """The shortest run without a mistake that shows a share of `required`."""
    return math.ceil(math.log(risk) / math.log(required))


def _start_sizes(required: float, risk: float, most: float) -> np.ndarray:
    """How many rows each start flags: from the fewest that could pass, up to `most`."""
    count = 1
    while rows_needed(required, risk / (count + 1)) * _START_SPACING**count <= most:
        count += 1
    return np.floor(rows_needed(required, risk / count) * _START_SPACING ** np.arange(count))
