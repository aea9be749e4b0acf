"""The transforms that learn from the data: center, scale, poly, bs and ns.

Each pair is `learn(sample, options)` and `apply(x, state)`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlogit.data.formulas.sample import ColumnValues
from jaxlogit.data.formulas.splines import MAX_DEGREE, apply_bs, apply_ns, learn_bs, learn_ns, whole


def learn_center(sample: ColumnValues) -> dict[str, Any]:
    return learn_scale(sample, scale=False)


def learn_scale(sample: ColumnValues, center: Any = True, scale: Any = True, ddof: Any = 1) -> dict:
    mean, size = sample.mean()
    center = mean if center is True else float(center)
    if scale is True:
        scale = np.sqrt(sample.total(lambda x, counts: counts @ (x - center) ** 2) / (size - ddof))
        if not scale > 4 * np.finfo(float).eps * abs(center):
            raise ValueError("its values are all the same")
    return {"center": center, "scale": float(scale or 1)}


def apply_scale(x: np.ndarray, center: float, scale: float) -> np.ndarray:
    return (x - center) / scale


def learn_poly(sample: ColumnValues, degree: Any = 1, raw: Any = False) -> dict[str, Any]:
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


TRANSFORMS: dict[str, tuple[Callable[..., dict], Callable[..., np.ndarray]]] = {
    "center": (learn_center, apply_scale),
    "scale": (learn_scale, apply_scale),
    "poly": (learn_poly, apply_poly),
    "bs": (learn_bs, apply_bs),
    "ns": (learn_ns, apply_ns),
}
SPLINES = ("bs", "ns")
BASES = ("poly", *SPLINES)  # which give several columns
