"""B-splines and natural cubic splines (de Boor, 1978), with the knots and columns of R's."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.data.formulas.sample import ColumnValues

MAX_DEGREE = 20
MAX_KNOTS = 1000


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return value


def bounds(
    sample: ColumnValues, df: object, knots: object, lower: float | None, upper: float | None
) -> tuple[float, float]:
    """A spline's boundary knots, which by default are the least and the greatest value."""
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    low, high = sample.range()
    return low if lower is None else float(lower), high if upper is None else float(upper)


def learn_bs(
    sample: ColumnValues,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> dict[str, Any]:
    whole("degree", degree, 1, MAX_DEGREE)
    low, high = bounds(sample, df, knots, lower_bound, upper_bound)
    inner = 0 if df is None else whole("df", df, degree, MAX_KNOTS) - degree
    knots = sample.quantiles(np.linspace(0, 1, inner + 2))[1:-1] if knots is None else knots
    middle = sorted(map(float, knots))
    if not all(low <= knot < high for knot in [low, *middle]):
        raise ValueError(f"its knots must lie from {low:g} to below {high:g}: give other knots")
    return {"knots": [low] * (degree + 1) + middle + [high] * (degree + 1), "degree": degree}


def apply_bs(x: np.ndarray, knots: list[float], degree: int) -> np.ndarray:
    """B-splines without the first. Past the bounds their end pieces continue, as in R."""
    return b_splines(x, knots, degree)[:, 1:]


def learn_ns(
    sample: ColumnValues,
    df: int | None = None,
    knots: list[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> dict[str, Any]:
    """The knots of R's `splines::ns`: by default at quantiles of the values within the bounds."""
    low, high = bounds(sample, df, knots, lower_bound, upper_bound)
    if knots is None:
        shares = np.linspace(0, 1, whole("df", 1 if df is None else df, 1, MAX_KNOTS) + 1)
        inner = replace(sample, bounds=(low, high)).quantiles(shares)[1:-1]
        if (inside := inner[(low < inner) & (inner < high)]).size:  # ties can put some on a bound
            inner = inner.clip(low + (inside[0] - low) / 8, high - (high - inside[-1]) / 8)
        knots = inner.tolist()
    middle = sorted(map(float, knots))
    if not (low < high and all(low < knot < high for knot in middle)):
        raise ValueError(f"its knots must lie between {low:g} and {high:g}: give other knots")
    return {"knots": [low] * 4 + middle + [high] * 4}


def apply_ns(x: np.ndarray, knots: list[float]) -> np.ndarray:
    """Natural cubic splines: those with no curvature at the bounds, and linear past them."""
    ends = np.array([knots[0], knots[-1]])
    inside = x.clip(*ends)
    slopes = b_splines(ends, knots, 3, derivative=1)[(x > ends[1]).astype(int)]
    basis = b_splines(inside, knots, 3) + (x - inside)[:, None] * slopes
    curvatures = b_splines(ends, knots, 3, derivative=2)[:, 1:]
    return basis[:, 1:] @ np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]


def b_splines(x: np.ndarray, knots: list[float], degree: int, derivative: int = 0) -> np.ndarray:
    """Every B-spline or its derivative at x, by the Cox-de Boor recursion on the nonzero ones."""
    t, width = np.asarray(knots), whole("df", len(knots) - degree - 1, 2, MAX_KNOTS + 3)
    span = np.searchsorted(t, x.clip(t[0]), "right").clip(max=width)[:, None] - 1
    values = np.ones((len(x), 1))
    for k in range(1, degree + 1):
        left, right = t[span + np.arange(1 - k, 1)], t[span + np.arange(1, k + 1)]
        down, up = (-k, k) if k > degree - derivative else (right - x[:, None], x[:, None] - left)
        scaled, values = values / (right - left), np.zeros((len(x), k + 1))
        values[:, :-1] = down * scaled
        values[:, 1:] += up * scaled
    basis = np.zeros((len(x), width))
    np.put_along_axis(basis, span + np.arange(-degree, 1), values, axis=1)
    return basis
