"""The nonparametric bootstrap. A resample is only row weights, drawn a chunk of fits at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.engine.estimate import Estimate
from jaxlogit.errors import warn
from jaxlogit.inference import layout
from jaxlogit.inference.information import to_data
from jaxlogit.inference.resampling import Sampler, refitted, remedy, require_estimate
from jaxlogit.inference.table import Table, critical_value, wald
from jaxlogit.options import check_number

_MOST_CELLS = 2**28  # of all replicates' coefficients


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Table):
    """What `Fit.bootstrap` returns: a `Table` with the summary's columns, and the replicates.

    Attributes
    ----------
    coef, intercept : ndarray
        The estimates, with the replicates on the first axis.
    params : dict of ndarray
        The likelihood's own parameters, likewise.
    usable : ndarray of bool
        Which replicates the table is made from. The others hold NaN.
    n_separated : int
        How many were not shown to have one finite maximum: separated, or short of a level.
    n_failed : int
        How many did not converge.
    """

    coef: np.ndarray
    intercept: np.ndarray
    usable: np.ndarray
    n_separated: int
    n_failed: int
    params: dict[str, np.ndarray]


def bootstrap(
    estimate: Estimate, replicates: int, seed: int, level: float, cluster: Any
) -> Bootstrap:
    """Call under `host_settings`."""
    theta = estimate.run.point.theta
    check_number("replicates", replicates, least=2, most=_MOST_CELLS // theta.size, whole=True)
    check_number("seed", seed, whole=True)
    critical_value(level)
    require_estimate(estimate, "bootstrap")
    if estimate.objective.penalty.lasso is not None:
        raise ValueError(
            "The bootstrap is not valid for coefficients that a lasso sets to zero. Use l1_ratio=0."
        )
    sampler = Sampler(estimate, cluster)

    def draw(fits: np.ndarray) -> np.ndarray:
        return sampler.draw(np.random.default_rng([seed, fits[0]]), len(fits))

    thetas, converged, regular = refitted(
        estimate, draw, replicates, "bootstrap", whole_chunks=True
    )
    usable = converged & regular
    thetas = np.where(usable[:, None], to_data(estimate, thetas), np.nan)
    n_separated, n_failed = int((~regular).sum()), int((regular & ~converged).sum())
    notes = layout.irregular_terms(estimate)
    if not usable.all():
        notes.append(
            f"Of {replicates:,} replicates, {n_separated:,} were separated or collinear and "
            f"{n_failed:,} did not converge. They are left out, so the errors and intervals "
            f"understate the uncertainty. For finite replicates, fit with {remedy(estimate)}."
        )
        warn(notes[-1])
    if estimate.problem.options.penalty > 0:
        notes.append(
            "The fit is penalised, so these figures show how it varies and not its bias; tests "
            "are withheld. The penalty keeps the scales of the original columns."
        )
    elif _least_p_value(usable.sum()) >= 1 - level:
        notes.append(
            "There are too few replicates for a test at this level, so p-values are blank."
        )
    numbers = _numbers(estimate, thetas[usable][:, layout.listed(estimate)], level)
    methods = f"Bootstrap errors, percentile intervals and tests; {usable.sum():,} resamples of "
    return Bootstrap(
        layout.heading(estimate, f"{methods}{sampler}"),
        {**layout.labels(estimate), **numbers},
        level,
        tuple(notes),
        *estimate.layout.for_users(thetas),
        usable,
        n_separated,
        n_failed,
        estimate.objective.model.named_params(estimate.layout.params(thetas)),
    )


def _numbers(estimate: Estimate, draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    values = layout.estimates(estimate)
    if len(draws) < 2:
        return wald(values, values * np.nan, level)
    draws = np.where(np.isnan(values), np.nan, draws)
    numbers = wald(values, draws.std(axis=0, ddof=1), level)
    numbers["lower"], numbers["upper"] = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0)
    is_testable = _least_p_value(len(draws)) < 1 - level
    numbers["p_value"] = _p_values(draws) if is_testable else values * np.nan
    if estimate.problem.options.penalty > 0:
        numbers["statistic"] = numbers["p_value"] = values * np.nan
    return numbers


def _p_values(draws: np.ndarray) -> np.ndarray:
    """Return 1 - level for the percentile interval that ends at zero, so that the two agree."""
    ranks = np.linspace(0, 1, len(draws))
    below = np.array([np.interp(0, column, ranks) for column in np.sort(draws, axis=0).T])
    p_values = np.maximum(2 * np.minimum(below, 1 - below), _least_p_value(len(draws)))
    return np.where(np.isnan(draws[0]), np.nan, p_values)


def _least_p_value(replicates: int) -> float:
    return 1 / (replicates + 1)
