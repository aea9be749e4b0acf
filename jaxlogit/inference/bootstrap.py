"""The nonparametric bootstrap. A resample is only row weights, drawn a chunk of fits at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.refits import refit_reweighted
from jaxlogit.errors import warn
from jaxlogit.inference import layout, rows
from jaxlogit.inference.clusters import cluster_codes
from jaxlogit.inference.information import Information, Withheld, refuse_wide, to_data
from jaxlogit.inference.table import Table, critical_value, wald
from jaxlogit.options import check_number

_MOST_CELLS = 2**28  # of all replicates' coefficients
_MOST_MEAN_COUNT = 8  # up to which drawing observations one by one is the quicker way


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Table):
    """Replicates that are not `usable` hold NaN, and are left out of the table."""

    coef: np.ndarray  # (replicates, d), or (replicates, K, d)
    intercept: np.ndarray
    usable: np.ndarray  # (replicates,)
    n_separated: int  # not shown to have one finite maximum: separated, or short of a level
    n_failed: int  # did not converge
    params: dict[str, np.ndarray]  # the likelihood's own, each with the replicates first


def bootstrap(
    estimate: Estimate, replicates: int, seed: int, level: float, cluster: Any
) -> Bootstrap:
    """Call under `host_settings`."""
    theta = estimate.run.point.theta
    check_number("replicates", replicates, least=2, most=_MOST_CELLS // theta.size, whole=True)
    check_number("seed", seed, whole=True)
    critical_value(level)
    _check(estimate)
    try:
        information = Information.of(estimate)
    except Withheld as reason:
        raise ValueError(f"The fit cannot be bootstrapped: {reason}.") from None
    sampler = _Sampler(estimate, cluster)

    def draw(fits: np.ndarray) -> np.ndarray:
        return sampler.draw(np.random.default_rng([seed, fits[0]]), len(fits))

    thetas, converged, regular = refit_reweighted(estimate, information, draw, replicates)
    usable = converged & regular
    thetas = np.where(usable[:, None], to_data(estimate, thetas), np.nan)
    n_separated, n_failed = int((~regular).sum()), int((regular & ~converged).sum())
    notes = layout.irregular_terms(estimate)
    if not usable.all():
        notes.append(
            f"Of {replicates:,} replicates, {n_separated:,} were separated or collinear and "
            f"{n_failed:,} did not converge. They are left out, so the errors and intervals "
            f"understate the uncertainty. For finite replicates, fit with {_remedy(estimate)}."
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


def _remedy(estimate: Estimate) -> str:
    return "firth=True or " * estimate.problem.family.takes_firth + "a penalty"


def _check(estimate: Estimate) -> None:
    refuse_wide(estimate, "bootstrap")
    if estimate.status != Status.CONVERGED:
        remedy = _remedy(estimate) if estimate.diverging.any() else 'solver="auto"'
        raise ValueError(
            f"The fit's status is {estimate.status.value!r}, so it has no estimate to bootstrap. "
            f"Fit with {remedy}."
        )
    if estimate.objective.penalty.lasso is not None:
        raise ValueError(
            "The bootstrap is not valid for coefficients that a lasso sets to zero. Use l1_ratio=0."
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


class _Sampler:
    """Draws observations or clusters with replacement, and gives the row weights that result."""

    def __init__(self, estimate: Estimate, cluster: Any) -> None:
        dataset = estimate.problem.dataset
        self.weight = estimate.source.values(0, len(dataset.y)).weight
        self.clusters = None if cluster is None else cluster_codes(estimate, cluster, "Resampling")
        self.units = "rows" if cluster is None else "clusters"
        if cluster is None and dataset.grouping is not None:
            sizes = dataset.grouping.sizes
            self.clusters, self.units = np.arange(len(sizes)).repeat(sizes), "groups"
        self.sizes = np.ones(len(dataset.y) if self.clusters is None else self.clusters.max() + 1)
        if self.clusters is None and self.weight is not None:
            self.sizes = rows.copies(dataset, self.weight)
            self.weight = self.weight / np.where(self.sizes > 0, self.sizes, 1)
        self.count = round(self.sizes.sum())
        if self.count < 2:
            raise ValueError(f"A bootstrap needs at least two {self.units}.")
        self.owners = None
        if self.count <= _MOST_MEAN_COUNT * len(self.sizes) and not (self.sizes % 1).any():
            self.owners = np.repeat(np.arange(len(self.sizes)), self.sizes.astype(int))

    def __str__(self) -> str:
        return f"{self.count:,} {self.units}"

    def draw(self, generator: np.random.Generator, members: int) -> np.ndarray:
        times = np.empty((members, len(self.sizes)))
        if self.owners is None:
            times[:] = generator.multinomial(self.count, self.sizes / self.sizes.sum(), members)
        else:
            picks = generator.integers(self.count, size=(members, self.count))
            picks = picks if (self.sizes == 1).all() else self.owners[picks]
            picks += len(self.sizes) * np.arange(members)[:, None]
            times[:] = np.bincount(picks.ravel(), minlength=times.size).reshape(members, -1)
        times = times if self.clusters is None else times[:, self.clusters]
        return times if self.weight is None else times * self.weight
