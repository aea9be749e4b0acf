"""The calibration slope: that of a logistic regression on the predicted log odds (Cox, 1958)."""

from collections.abc import Sequence

import numpy as np

from jaxlogit.data.load import load
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.replicates import fit_replicates
from jaxlogit.options import DataOptions, ModelOptions

Predicted = tuple[np.ndarray, np.ndarray, np.ndarray]  # proba, y and weights, as in `metrics`


def calibration_slopes(samples: Sequence[Predicted]) -> list[float]:
    """Return each sample's slope, or NaN. Call under `host_settings`.

    With three or more classes it is the mean of each against the rest.
    """
    problems: list[Problem] = []
    owners, like = [], dict[bool, Problem]()
    for index, (proba, y, weights) in enumerate(samples):
        is_binary = proba.shape[1] == 2
        for k in [1] if is_binary else range(proba.shape[1]):
            share, rest = y if is_binary else 1 * (y == k), np.delete(proba, k, axis=1).sum(1)
            log_odds = np.where(weights > 0, np.log(proba[:, k]) - np.log(rest), 0)
            if np.isfinite(log_odds).all() and np.ptp(share[weights > 0]) > 0:
                with load(log_odds[:, None], share, DataOptions(weights=weights)) as dataset:
                    problems.append(
                        Problem.of(dataset, ModelOptions(), like=like.get(dataset.soft))
                    )
                like.setdefault(dataset.soft, problems[-1])
                owners.append(index)
    slopes = [
        fit.theta[1] if isinstance(fit, Estimate) and _is_regular(fit) else np.nan
        for fit in fit_replicates(problems)
    ]
    places = np.array(owners, int)
    totals, counts = (np.bincount(places, each, len(samples)) for each in (slopes, None))
    return list((totals / counts).tolist())


def _is_regular(estimate: Estimate) -> bool:
    return estimate.status == Status.CONVERGED and not estimate.aliased.any()
