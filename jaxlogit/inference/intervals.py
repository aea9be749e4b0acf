"""The default summary's errors and limits for many fits, without the rest of the summary."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.core.arrays import inverse_factor, take
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.many import Members, in_chunks
from jaxlogit.engine.refits import profile_limits
from jaxlogit.engine.replicates import stack_size, stackable
from jaxlogit.engine.sources.stack import Stack
from jaxlogit.inference import layout
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.statistics import why_no_likelihood
from jaxlogit.inference.summary import LEVEL, summarise
from jaxlogit.inference.table import critical_value

INTERVAL_COLUMNS = ("std_error", "lower", "upper")


def default_intervals(estimates: Sequence[Estimate]) -> list[np.ndarray]:
    """Return the INTERVAL_COLUMNS of each fit, as (3, size), with NaN where a summary has none."""
    found = {index: np.full((3, each.layout.size), np.nan) for index, each in enumerate(estimates)}
    wanted = {index for index in found if estimates[index].problem.options.penalty == 0}
    plain = {
        index: (each.problem, each.objective)
        for index, each in enumerate(estimates)
        if index in wanted and _is_plain(each)
    }
    for group in stackable(plain):
        for index, numbers in zip(group, _stacked([estimates[i] for i in group]), strict=True):
            if np.isfinite(numbers[:, free := estimates[index].objective.penalty.free]).all():
                found[index][:, free] = numbers[:, free]
                wanted.remove(index)
    for index in wanted:
        columns = summarise(estimates[index], Errors.of(estimates[index], None, None)).columns
        found[index][:, layout.listed(estimates[index])] = [columns[k] for k in INTERVAL_COLUMNS]
    return list(found.values())


def _is_plain(estimate: Estimate) -> bool:
    """Whether the fit is regular, and its default errors are the model's."""
    is_regular = estimate.status == Status.CONVERGED and not estimate.aliased.any()
    is_centred = estimate.source.frame.basis is None
    return is_regular and is_centred and not why_no_likelihood(estimate.problem)


def _stacked(estimates: list[Estimate]) -> np.ndarray:
    """Return (fits, 3, p): Wald's limits, or after Firth's method the profile's."""
    objective, z = estimates[0].objective, critical_value(LEVEL)
    plain, p = replace(objective, prior=None), objective.layout.size

    def work(fits: np.ndarray) -> np.ndarray:
        own = [estimates[m] for m in fits]
        theta = np.array([each.run.point.theta for each in own])
        members = Members(theta, rows=Stack.of([each.source for each in own]))
        point = members.objective(plain).evaluate(theta, HESSIAN)
        root = inverse_factor(plain.penalty.regularised(point.known_hessian)) * plain.penalty.free
        # Row j of `terms`, times theta, is coefficient j in the data's units.
        terms = np.tile(np.eye(p), (len(own), 1, 1))
        terms[:, 0, 1:] = [-each.source.frame.centre for each in own]
        covariances = terms @ root.mT @ root / point.weight[:, None, None]
        errors = np.sqrt(np.vecdot(covariances, terms))
        sides = np.array([-1, 1])[:, None, None, None]
        ends = theta[:, None] + sides * z * covariances / errors[..., None]  # (2, fits, p, p)
        if objective.prior is not None:
            levels = np.array([each.run.point.value for each in own]) + z**2 / (2 * point.weight)
            for j in np.flatnonzero(objective.penalty.free):
                twice = take(members, np.tile(np.arange(len(own)), 2))
                starts, normals = ends[:, :, j].reshape(-1, p), sides[..., 0] * terms[:, j]
                ends[:, :, j] = profile_limits(
                    objective,
                    twice._replace(theta=starts),
                    normals.reshape(-1, p),
                    np.tile(levels, 2),
                ).reshape(2, -1, p)
        return np.stack([errors, *np.vecdot(ends, terms)], axis=1)

    return in_chunks(work, len(estimates), stack_size(estimates[0].source))
