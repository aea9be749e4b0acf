"""The exact information matrix of a finished fit, and whether its rows are still the same."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlogit.core.derivatives import EXACT
from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.errors import DataError
from jaxlogit.solvers.metric import Factored, hessian

_MOST_COEFFICIENTS = 10_000
_SAME_VALUE = 1e-10
_SAME_GRADIENT = 1e-6  # in the units of the solvers' tolerance


class Withheld(Exception):
    """A statistic is undefined. The message is the reason, as a clause."""


class Information(NamedTuple):
    """In the source's frame, over flat coefficients. Those that are not free have zeros."""

    weight: float  # of all rows
    root: np.ndarray  # (Kp, Kp): root @ root.T is the inverse of the objective's Hessian
    least_pivot: float  # the smallest share of a column that the others do not explain

    @property
    def inverse(self) -> np.ndarray:
        """Of the summed information: the model-based covariance."""
        return self.root @ self.root.T / self.weight

    @classmethod
    def at(cls, objective: Objective, point: Point) -> "Information":
        with np.errstate(all="ignore"):
            factored = Factored.of(hessian(point.curvature, objective.penalty)[None])
        if factored.damping != 0:
            raise Withheld("the information matrix is not positive definite at the estimate")
        scale = factored.scale[0] * objective.penalty.free.ravel()
        root = scale[:, None] * np.linalg.inv(factored.lower[0]).T
        return cls(point.weight, root, factored.least_pivot)

    @classmethod
    def of(cls, estimate: Estimate) -> "Information":
        """One float64 pass, which also confirms the fit's value and gradient."""
        point = confirmed(estimate, with_curvature=True)
        information = cls.at(estimate.objective, point)
        shift = (point.gradient - estimate.run.point.gradient).ravel() @ information.root
        if not shift @ shift <= _SAME_GRADIENT**2 * max(point.residual, 1e-6):
            raise changed()
        return information


def confirmed(estimate: Estimate, with_curvature: bool = False) -> Point:
    """The fit's point, evaluated again. It is refused if the rows now give another value."""
    before = estimate.run.point
    with np.errstate(all="ignore"):
        rows = estimate.source.for_grams() if with_curvature else estimate.source
        objective = replace(estimate.objective, rows=rows)
        point = objective.evaluate(before.theta, EXACT if with_curvature else None)
    now, then = [point.value, point.weight], [before.value, before.weight]
    if estimate.status != Status.DIVERGED and not np.allclose(now, then, _SAME_VALUE, 1e-15):
        raise changed()
    return point


def changed() -> DataError:
    return DataError(
        "The training arrays have changed since the fit, which refers to them and holds no copy. "
        "Fit again, or pass a copy to fit."
    )


def require_maximum(estimate: Estimate) -> None:
    """Withhold what only holds at a maximum of the likelihood, or in the limit towards one."""
    if estimate.problem.model.penalty > 0:
        raise Withheld("the fit is penalised, which biases its estimates")
    if not is_settled(estimate):
        raise Withheld(f"the fit did not converge ({Status.of(estimate.run.code).value})")


def is_settled(estimate: Estimate) -> bool:
    return estimate.status in (Status.CONVERGED, Status.SEPARATED)


def refuse_wide(estimate: Estimate, purpose: str) -> None:
    """Only a penalised fit can be this wide."""
    if (size := estimate.run.point.theta[:, 1:].size) > _MOST_COEFFICIENTS:
        raise ValueError(
            f"{purpose} needs a square matrix over all {size:,} coefficients, and the limit is "
            f"{_MOST_COEFFICIENTS:,}. Fit fewer terms."
        )


def to_data(estimate: Estimate, flat: np.ndarray) -> np.ndarray:
    """Flat coefficients (..., Kp) of the source's frame, in the data's units."""
    theta = flat.reshape(*flat.shape[:-1], *estimate.problem.shape)
    return estimate.source.frame.to_data(theta).reshape(flat.shape)


def identified(estimate: Estimate) -> np.ndarray:
    """(K, p): the coefficients that the rank counts, those that diverge included."""
    return estimate.problem.penalty(0).free & ~estimate.aliased
