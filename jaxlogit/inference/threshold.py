"""Thresholds for a required precision or recall that hold on new data, or for given costs."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from jaxlogit.inference.metrics import Cuts, ratio

_START_SPACING = math.sqrt(2)


class Sums(NamedTuple):
    """Some rows' total weight and total squared weight, at each threshold."""

    weight: np.ndarray
    squares: np.ndarray

    def rest(self) -> "Sums":
        return Sums(self.weight[-1] - self.weight, self.squares[-1] - self.squares)

    def at(self, index: Any) -> "Sums":
        return Sums(self.weight[index], self.squares[index])


class Share(NamedTuple):
    """The share of good rows among good and bad ones, such as a precision or a recall.

    Its bounds are Clopper and Pearson's exact ones. Under unequal sampling weights each side is
    matched to a gamma variable, and the row that those bounds add is the heaviest possible.
    """

    good: Sums
    bad: Sums
    heaviest_good: float
    heaviest_bad: float

    @property
    def observed(self) -> np.ndarray:
        return ratio(self.good.weight, self.good.weight + self.bad.weight)

    def at(self, index: Any) -> "Share":
        return self._replace(good=self.good.at(index), bad=self.bad.at(index))

    def p_values(self, required: float) -> np.ndarray:
        """For the hypothesis that the true share is below `required`."""
        p_values, hopeful = np.ones(len(self.good.weight)), self.observed >= required
        good, bad, odds = self.at(hopeful)._beta()
        p_values[hopeful] = betainc(good, bad, required / (required + (1 - required) * odds))
        return p_values

    def interval(self, confidence: float) -> tuple[float, float]:
        opposite = Share(self.bad, self.good, self.heaviest_bad, self.heaviest_good)
        tail = (1 - confidence) / 2
        return self._lower(tail), 1 - opposite._lower(tail)

    def _lower(self, tail: float) -> float:
        if self.good.weight <= 0:
            return 0.0
        good, bad, odds = self._beta()
        share = betaincinv(good, bad, tail)
        return float(odds * share / (odds * share + 1 - share))

    def _beta(self) -> tuple[Any, Any, Any]:
        """The effective numbers of good and bad rows, and the ratio of their typical weights."""
        bad = Sums(self.bad.weight + self.heaviest_bad, self.bad.squares + self.heaviest_bad**2)
        good_unit, bad_unit = self.good.squares / self.good.weight, bad.squares / bad.weight
        return self.good.weight / good_unit, bad.weight / bad_unit, good_unit / bad_unit


@dataclass(frozen=True)
class Choices:
    """What each threshold does on held-out rows, from one that flags no row downwards."""

    thresholds: np.ndarray
    precision: Share
    recall: Share
    reachable: int  # how many are of use: no threshold flags a probability of exactly 0
    expected_positives: float

    @classmethod
    def of(
        cls,
        p: np.ndarray,
        y: np.ndarray,
        counts: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Choices":
        """`y` is the share of positives in a row, and `counts` how many observations it holds."""
        counts = np.ones(len(p)) if counts is None else counts
        weights = np.ones(len(p)) if weights is None else weights
        used = counts * weights > 0
        p, y, counts, weights = p[used], y[used], counts[used], weights[used] / weights[used].max()
        cuts = Cuts.of(p)

        def side(share: np.ndarray) -> tuple[Sums, float]:
            totals = (cuts.total(counts * share * weights**power) for power in (1, 2))
            heaviest = float(weights[share > 0].max(initial=0)) or 1.0
            return Sums(*(np.append(0, total) for total in totals)), heaviest

        (hits, heaviest_positive), (alarms, heaviest_negative) = side(y), side(1.0 - y)
        return cls(
            thresholds=np.append(1, cuts.thresholds),
            precision=Share(hits, alarms, heaviest_positive, heaviest_negative),
            recall=Share(hits, hits.rest(), heaviest_positive, heaviest_positive),
            reachable=len(cuts.thresholds) + int(p.min() > 0),
            expected_positives=float(np.sum(counts * weights * p)),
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
        return int((passed * self.recall.good.weight)[: self.reachable].argmax())

    def for_costs(self, false_positive: float, false_negative: float) -> int:
        """The cheapest threshold. A tie goes to the one that calibration would suggest."""
        cost = self.mean_cost(false_positive, false_negative)[: self.reachable]
        cheapest = np.flatnonzero(cost <= cost.min() * (1 + 1e-12))
        calibrated = false_positive / (false_positive + false_negative)
        return int(cheapest[np.abs(self.thresholds[cheapest] - calibrated).argmin()])

    def mean_cost(self, false_positive: float, false_negative: float) -> np.ndarray:
        alarms, misses = self.precision.bad.weight, self.recall.bad.weight
        return (false_positive * alarms + false_negative * misses) / (alarms[-1] + misses[0])

    def _certify_precision(self, required: float, risk: float) -> np.ndarray:
        """Test thresholds from high to low, with a total chance `risk` of passing a bad one.

        A sequence of tests that stops at its first failure needs no correction, but one false
        alarm near the top would end it. So the risk is shared among several starts, and a
        sequence that reaches the next start hands its share on (the fallback procedure).
        """
        p_values = self.precision.p_values(required)
        flagged = self.precision.good.weight + self.precision.bad.weight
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
