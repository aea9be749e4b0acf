"""Residuals and influence, row by row (Pregibon, 1981).

Leverage and Cook's distance use the expected information, as R's `glm` does. With several scores or
parameters the leverage is a matrix, whose trace is reported (Lesaffre and Albert, 1989).
"""

from dataclasses import replace

import numpy as np

from jaxlogit.core.derivatives import SymmetricBlocks, terms_at
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.core.rows import scores
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.errors import warn
from jaxlogit.inference import rows
from jaxlogit.inference.covariance import Covariance
from jaxlogit.inference.information import (
    Information,
    Withheld,
    confirmed,
    identified,
    is_settled,
    refuse_wide,
)
from jaxlogit.inference.response import Response

COLUMNS = ("fitted", "pearson", "deviance", "leverage", "cooks_distance")
_LEAST_SLACK = 1e-8  # of 1 - leverage


def diagnostics(estimate: Estimate) -> dict[str, np.ndarray]:
    """Return the COLUMNS, each for one of a row's `counts`. Call under `host_settings`."""
    refuse_wide(estimate, "diagnostics")
    confirmed(estimate)
    each, covariance, parts = _EachRow(estimate), None, []
    width = estimate.layout.width * estimate.objective.model.n_inputs**2
    try:
        covariance = _covariance(estimate, each, width)
    except Withheld as reason:
        warn(f"Leverage and Cook's distance are withheld: {reason}.")

    def part(block: DesignBlock, span: slice) -> int:
        copies = rows.copies(estimate.problem.dataset, block.weight, span)
        single = replace(block, weight=block.weight / np.maximum(copies, 1))
        found = np.full((len(COLUMNS), len(copies)), np.nan)
        found[:3] = each.residuals(single)
        if covariance is not None:
            found[3:] = _influence(*each.derivatives(single), covariance.of_inputs(block.design))
        parts.append(np.where(copies > 0, found, np.nan))
        return 0

    rows.total(estimate.source, part, width)
    found = np.concatenate(parts, axis=1)
    found[-1] /= identified(estimate).sum()
    return dict(zip(COLUMNS, found, strict=True))


class _EachRow:
    """What a block's rows have at the estimate."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self.theta = estimate, estimate.run.point.theta
        self.response = Response(estimate.problem.family, every_class=True)

    def residuals(self, block: DesignBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fitted values, and Pearson's and the deviance residuals."""
        from scipy.special import rel_entr

        proba, y = self._response(block)[0], block.y
        if len(proba) == 2:
            observed, fitted = np.stack([1.0 - y, y]), proba[1]
            sign = np.sign(y * proba[0] - (1.0 - y) * proba[1])
        else:
            observed, sign = 1.0 * (y == np.arange(len(proba))[:, None]), 1
            fitted = (observed * proba).sum(0)
        pearson = np.where(observed > 0, (observed - proba) ** 2 / proba, proba).sum(0)
        deviance = 2 * rel_entr(observed, proba).sum(0).clip(0)
        return (
            fitted,
            sign * np.sqrt(block.weight * pearson),
            sign * np.sqrt(block.weight * deviance),
        )

    def derivatives(self, block: DesignBlock) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted gradients (S, n) and information (S, S, n), in the rows' inputs."""
        estimate, properties = self.estimate, self.estimate.problem.family.properties
        terms = terms_at(block, estimate.objective.model, estimate.layout, HESSIAN, self.theta)
        gradient, information = terms.gradient.copy(), terms.known_hessian.copy()
        if properties.is_normalised and not estimate.problem.family.is_softmax:
            proba, slopes = self._response(block)
            scaled = slopes * np.where(proba > 0, block.weight / proba, 0)[:, None]
            information = np.einsum("csn,ctn->stn", np.nan_to_num(scaled), slopes)
        return gradient, information

    def _response(self, block: DesignBlock) -> list[np.ndarray]:
        layout = self.estimate.layout
        linear = np.where(block.weight > 0, scores(block, layout.coefficients(self.theta)), 0)
        return self.response(linear, layout.params(self.theta))


def _covariance(estimate: Estimate, each: _EachRow, width: int) -> Covariance:
    """Return the inverse of the rows' summed information, with that of any ridge or prior."""
    objective, point, prior = estimate.objective, estimate.run.point, estimate.problem.prior
    if objective.penalty.lasso is not None:
        raise Withheld("a lasso's estimates are not smooth in the rows")
    if not is_settled(estimate):
        raise Withheld("the fit did not converge")

    def information(block: DesignBlock) -> np.ndarray:
        return SymmetricBlocks.of(block, estimate.layout, each.derivatives(block)[1]).matrix()

    total = estimate.source.total(information, width)
    total += 0 if prior is None else prior.derivatives(point.theta, HESSIAN)[2]
    inverse = Information.at(objective, point._replace(hessian=total / point.weight)).inverse
    return Covariance(inverse, estimate.source.frame, estimate.layout)


def _influence(
    gradient: np.ndarray, information: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leverages, and the squared length of a Newton step to the fit without each row."""
    leverage = np.nan_to_num(information.transpose(2, 0, 1) @ spread)
    slack = np.eye(len(gradient)) - leverage
    is_regular = abs(np.linalg.det(slack)) > _LEAST_SLACK
    steps = np.full(gradient.T.shape, np.nan)
    steps[is_regular] = np.linalg.solve(slack[is_regular], gradient.T[is_regular, :, None])[..., 0]
    return leverage.trace(axis1=1, axis2=2), np.einsum("ns,nst,nt->n", steps, spread, steps)
