"""The transforms that learn from the data: center, scale, poly, bs and ns.

Each pair is `learn(sample, options)` and `apply(x, state)`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.data.formulas.sample import Sample

MAX_DEGREE = 20
MAX_KNOTS = 1000


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return value


def learn_center(sample: Sample) -> dict[str, Any]:
    return learn_scale(sample, scale=False)


def learn_scale(sample: Sample, center: Any = True, scale: Any = True, ddof: Any = 1) -> dict:
    mean, size = sample.mean()
    center = mean if center is True else float(center)
    if scale is True:
        scale = np.sqrt(sample.total(lambda x, counts: counts @ (x - center) ** 2) / (size - ddof))
        if not scale > 4 * np.finfo(float).eps * abs(center):
            raise ValueError("its values are all the same")
    return {"center": center, "scale": float(scale or 1)}


def apply_scale(x: np.ndarray, center: float, scale: float) -> np.ndarray:
    return (x - center) / scale


def learn_poly(sample: Sample, degree: Any = 1, raw: Any = False) -> dict[str, Any]:
    """The three-term recurrence of the polynomials that are orthonormal on the sample."""
    whole("degree", degree, 1, MAX_DEGREE)
    if raw:
        return {"center": 0.0, "shifts": [0.0] * degree, "norms": None}
    center, size = sample.mean()
    # The first shift takes up the rounding of the mean.
    shifts = [float(sample.total(lambda x, counts: counts @ (x - center))) / size]
    norms = [size**0.5]

    def moments(x: np.ndarray, counts: np.ndarray) -> list[float]:
        square = apply_poly(x, center, shifts, [*norms, 1.0])[:, -1] ** 2 * counts
        return [square.sum(), square @ (x - center)]

    for _ in range(degree):
        square, moment = sample.total(moments)
        floor = 1e-10 * norms[-1] if len(norms) > 1 else 1e-15 * abs(center)
        if not square**0.5 > floor:
            raise ValueError("degree must be less than the number of distinct values")
        norms.append(float(square**0.5))
        shifts.append(float(moment / square))
    return {"center": center, "shifts": shifts[:-1], "norms": norms}


def apply_poly(x: np.ndarray, center: float, shifts: list, norms: list | None) -> np.ndarray:
    if norms is None:
        return x[:, None] ** np.arange(1, len(shifts) + 1)
    basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k, shift in enumerate(shifts):
        basis.append(((x - center - shift) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
    return np.stack(basis[2:], axis=1)


def learn_bs(
    sample: Sample,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> dict[str, Any]:
    whole("degree", degree, 1, MAX_DEGREE)
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    inner = 0 if df is None else whole("df", df, degree, MAX_KNOTS) - degree
    low, *middle, high = sample.quantiles(np.linspace(0, 1, inner + 2)).tolist()
    middle = middle if knots is None else sorted(map(float, knots))
    low = low if lower_bound is None else float(lower_bound)
    high = high if upper_bound is None else float(upper_bound)
    if not all(low <= knot < high for knot in [low, *middle]):
        raise ValueError(f"its knots must lie from {low:g} to below {high:g}: give other knots")
    return {"knots": [low] * (degree + 1) + middle + [high] * (degree + 1), "degree": degree}


def apply_bs(x: np.ndarray, knots: list[float], degree: int) -> np.ndarray:
    """B-splines without the first. Past the bounds their end pieces continue, as in R."""
    return b_splines(x, knots, degree)[:, 1:]


def learn_ns(
    sample: Sample,
    df: int | None = None,
    knots: list[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> dict[str, Any]:
    """The knots of R's `splines::ns`: by default at quantiles of the values within the bounds."""
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    low, high = sample.range()
    low = low if lower_bound is None else float(lower_bound)
    high = high if upper_bound is None else float(upper_bound)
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
    bounds = np.array([knots[0], knots[-1]])
    inside = x.clip(*bounds)
    slopes = b_splines(bounds, knots, 3, derivative=1)[(x > bounds[1]).astype(int)]
    basis = b_splines(inside, knots, 3) + (x - inside)[:, None] * slopes
    curvatures = b_splines(bounds, knots, 3, derivative=2)[:, 1:]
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


TRANSFORMS: dict[str, tuple[Callable[..., dict], Callable[..., np.ndarray]]] = {
    "center": (learn_center, apply_scale),
    "scale": (learn_scale, apply_scale),
    "poly": (learn_poly, apply_poly),
    "bs": (learn_bs, apply_bs),
    "ns": (learn_ns, apply_ns),
}
SPLINES = ("bs", "ns")
BASES = ("poly", *SPLINES)  # which give several columns
