"""The true derivatives at each probe: autodiff, wherever finite differences allow it."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np

from jaxlogit.verification.function import FlatFunction
from jaxlogit.verification.probes import MODERATE_SCORE, Probe, ScoreScale, choose_probes

ORDER_NAMES = ("value", "gradient", "Hessian")
EPS = float(np.finfo(float).eps)
_DIFFERENCE_RTOL = 1e-7
_STEPS = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)

Verdict = Literal["right", "wrong", "unclear"]


class Reference:
    """What every candidate for one function and its arguments is held against."""

    def __init__(self, function: FlatFunction, large_scores: bool = True) -> None:
        self.function = function
        self.scores = ScoreScale(self.function)
        self.direction = self.scores.random_direction(np.random.default_rng(1))
        self.all_probes = choose_probes(self.function, self.scores, self.direction, large_scores)
        self.probes = [p for p in self.all_probes if np.isfinite(p.autodiff[0])]
        if not self.probes:
            raise ValueError(
                f"{self.function.name} is not finite at any probe. Check args for NaN, for labels "
                "outside the encoding, and for a point outside the function's domain. "
                f"{self.function.conventions}".strip()
            )
        self.truth = cache(self._truth)
        self._typical = [self.typical(lambda p, k=k: p.autodiff[k]) for k in range(3)]
        self.verdicts = {probe: self._finite_differences(probe) for probe in self.probes}

    def trusted(self, order: int) -> list[Probe]:
        """The probes at which autodiff can judge a candidate of this order."""

        def trust(probe: Probe) -> bool:
            verdicts = set(self.verdicts[probe][: max(order, 1)])
            if probe.extreme:
                return verdicts == {"right"}
            return order == 0 or "wrong" not in verdicts

        return [p for p in self.probes if trust(p) and np.isfinite(self.truth(p, order)).all()]

    def typical(self, quantity: Callable[..., np.ndarray]) -> np.ndarray:
        """The median size at moderate scores: the size of the terms, even where they cancel."""
        sizes = [np.abs(quantity(p)) for p in self.probes if p.score <= MODERATE_SCORE]
        finite = [size for size in sizes if np.isfinite(size).all()]
        return np.median(finite, axis=0) if finite else np.zeros(np.shape(quantity(self.probes[0])))

    def _truth(self, probe: Probe, order: int) -> np.ndarray:
        return probe.autodiff[order] if order < 2 else self.function.derivative(probe.x, 2)

    def _finite_differences(self, probe: Probe) -> tuple[Verdict, Verdict]:
        """Whether autodiff's gradient and Hessian are the slopes of the value and the gradient."""
        direction, units = self.direction, self.scores.units
        at = cache(lambda h: self.function.value_grad_hvp(probe.x + h * direction, direction))
        steps = [step * max(1.0, probe.score / MODERATE_SCORE) for step in _STEPS]
        value, gradient, curvature = (
            np.abs(part) + typical
            for part, typical in zip(probe.autodiff, self._typical, strict=True)
        )
        reach = np.abs(probe.x) + np.abs(direction)  # rounding the point itself moves the result
        first = _compare_slopes(
            lambda h: at(h)[0],
            probe.autodiff[1] @ direction,
            steps,
            size=float(value + np.nan_to_num(gradient) @ reach),
            slope_size=float(gradient @ np.abs(direction)),
        )
        if first == "wrong":
            return first, "unclear"
        return first, _compare_slopes(
            lambda h: at(h)[1] * units,
            probe.autodiff[2] * units,
            steps,
            size=np.max((gradient + np.nan_to_num(curvature) * probe.score) * units),
            slope_size=np.max(curvature * units),
        )


def _compare_slopes(
    f: Callable[[float], np.ndarray],
    slope: np.ndarray,
    steps: list[float],
    size: float,
    slope_size: float,
) -> Verdict:
    """Is `slope` the derivative of `f` at 0? At a true kink, or in noise, that stays unclear."""
    previous = np.inf
    for h in steps:
        rounding = 16 * EPS * size / h
        central = (f(h) - f(-h)) / (2 * h)
        error = np.max(np.abs(central - slope))
        if np.isfinite(error) and error <= _DIFFERENCE_RTOL * slope_size + rounding:
            return "right"
        sides = [(4 * f(s) - f(2 * s) - 3 * f(0.0)) / (2 * s) for s in (h, -h)]
        uncertainty = np.max([np.abs(side - central) for side in sides]) + rounding
        if not np.isfinite(slope).all():  # autodiff's NaN is a fault only where a slope exists
            error = np.max(np.abs(f(0.1) - f(0.0))) + np.max(np.abs(central))
        if uncertainty < error / 100:
            return "wrong"
        if uncertainty > 2 * previous:  # rounding has taken over, and shorter steps only add to it
            break
        previous = uncertainty
    return "unclear"
