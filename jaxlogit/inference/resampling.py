"""Resamples of a fit's rows, which are only row weights, and the refits on them."""

from collections.abc import Callable

import numpy as np

from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.refits import refit_lasso, refit_reweighted
from jaxlogit.inference import rows
from jaxlogit.inference.clusters import cluster_codes
from jaxlogit.inference.information import Information, Withheld, confirmed, refuse_wide

_MOST_MEAN_COUNT = 8  # up to which drawing observations one by one is the quicker way


def remedy(estimate: Estimate) -> str:
    """Return what keeps this model's estimates finite."""
    family, options = estimate.problem.family, estimate.problem.options
    if options.penalty > 0:
        return "a larger penalty"
    return "firth=True or " * (family.takes_firth and not options.firth) + "a penalty"


def require_estimate(estimate: Estimate, purpose: str) -> None:
    if estimate.status != Status.CONVERGED:
        advice = remedy(estimate) if estimate.diverging.any() else 'solver="auto"'
        raise ValueError(
            f"The fit's status is {estimate.status.value!r}, so it has no estimate to {purpose}. "
            f"Fit with {advice}."
        )


def refitted(
    estimate: Estimate,
    weights: Callable[[np.ndarray], np.ndarray],
    count: int,
    purpose: str,
    whole_chunks: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what `refit_reweighted` does, for any penalty."""
    if estimate.objective.penalty.lasso is not None:
        confirmed(estimate)
        return refit_lasso(estimate, weights, count)
    refuse_wide(estimate, purpose)
    try:
        information = Information.of(estimate)
    except Withheld as reason:
        raise ValueError(f"The fit cannot be resampled: {reason}.") from None
    return refit_reweighted(estimate, information, weights, count, whole_chunks)


class Sampler:
    """Draws observations or clusters with replacement, and gives the row weights that result."""

    def __init__(self, estimate: Estimate, cluster: object) -> None:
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
        """Return the rows' weights in each of some resamples."""
        times = self.times(generator, members)
        return times if self.weight is None else times * self.weight

    def times(self, generator: np.random.Generator, members: int) -> np.ndarray:
        """Return how often each row's observations, or its cluster, were drawn."""
        times = np.empty((members, len(self.sizes)))
        if self.owners is None:
            times[:] = generator.multinomial(self.count, self.sizes / self.sizes.sum(), members)
        else:
            picks = generator.integers(self.count, size=(members, self.count))
            picks = picks if (self.sizes == 1).all() else self.owners[picks]
            picks += len(self.sizes) * np.arange(members)[:, None]
            times[:] = np.bincount(picks.ravel(), minlength=times.size).reshape(members, -1)
        return times if self.clusters is None else times[:, self.clusters]
