"""One model at many penalties: which penalties, and whether their fits can share passes."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.engine.minimise import minimise_from
from jaxlogit.engine.path.follow import follow
from jaxlogit.engine.path.track import Track
from jaxlogit.engine.path.working_set import is_worth_copying
from jaxlogit.engine.problem import Problem, class_sizes
from jaxlogit.engine.verdict import needs_proof
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.method import stopping_rule

TOL = 1e-7
_ENORMOUS = 1e100  # a lasso that leaves only the unpenalised terms
_LEAST_L1_RATIO = 1e-3  # below this, the grid is a ridge's


class PathFits(NamedTuple):
    """One entry for each penalty."""

    thetas: np.ndarray  # in the data's units
    statuses: list[Status]
    steps: np.ndarray


class PathFinder:
    """Fits one problem at any penalties. Call it under `host_settings`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.layout, self.variance = problem, problem.layout, problem.moments.variance
        self.objective = replace(problem.objective(), penalty=problem.penalty(1.0))

    def grid(self, count: int) -> np.ndarray:
        """Return log-spaced penalties, from a null model to a nearly unpenalised one."""
        problem, p = self.problem, self.layout.width
        lasso, ridge = (
            problem.penalty(1.0, 1.0).known_lasso[:p],
            problem.penalty(1.0, 0.0).ridge[:p],
        )
        if not (is_open := (lasso > 0) & (self.variance > 0)).any():
            raise ValueError("No term that varies is penalised, so there is no penalty to choose.")
        null = self.objective.evaluate(self._null)  # where the penalty has no gradient
        slopes = abs(self.layout.coefficients(null.gradient)).max(0)[is_open]
        # Where no column has any slope, chance sets the scale.
        chance = null.residual * np.sqrt(self.variance[is_open] / null.weight)
        slopes = slopes if (slopes > 1e-6 * chance).any() else chance
        if (l1_ratio := problem.options.l1_ratio) >= _LEAST_L1_RATIO:
            top = (slopes / lasso[is_open]).max() * (1 + 1e-8)
            bottom = top * (1e-4 if null.weight > is_open.sum() else 1e-2)
            return np.geomspace(top / l1_ratio, bottom, count)
        # From a ridge that leaves a thousandth of the loss to gain, to one that weighs as much as
        # a hundredth of a row.
        top = 1e3 * (np.maximum(slopes, chance) ** 2 / ridge[is_open]).sum() / null.residual
        bottom = 1e-2 * (self.variance[is_open] / ridge[is_open]).min() / null.weight
        return np.geomspace(top, bottom, count)

    def solve(
        self, penalties: np.ndarray, options: SolverOptions, guide: PathFits | None = None
    ) -> PathFits:
        """Return the fits in the order given. `guide` is the path of much the same rows."""
        strengths, firsts, places = np.unique(-penalties, return_index=True, return_inverse=True)
        strengths, count = -strengths, 0
        thetas, steps = np.zeros((len(firsts), self.layout.size)), np.zeros(len(firsts), int)
        statuses: list[Status] = []
        if self.can_share_passes(options) and (count := int((strengths > 0).sum())):
            is_sound = guide is not None and all(
                guide.statuses[i] == Status.CONVERGED for i in firsts[:count]
            )
            known = guide.thetas[firsts[:count]] if guide is not None and is_sound else None
            track = self._follow(strengths[:count], options, known)
            found = self.objective.penalty.canonical(track.thetas)
            thetas[:count] = self.problem.source.frame.to_data(self.layout, found)
            steps[:count], statuses = track.steps, list(map(Status.of, track.codes))
        for index in range(count, len(strengths)):
            is_warm = index and statuses[-1] == Status.CONVERGED and strengths[index] > 0
            one = self.estimate(strengths[index], options, thetas[index - 1] if is_warm else None)
            thetas[index], steps[index] = one.theta, one.run.steps
            statuses.append(one.status)
        return PathFits(thetas[places], [statuses[i] for i in places], steps[places])

    def estimate(
        self, strength: float, options: SolverOptions, start: np.ndarray | None
    ) -> Estimate:
        """Return one fully diagnosed fit, perhaps started from a theta in the data's units."""
        if start is not None:
            options = replace(options, init=self.problem.as_init(start))
        return fit_one(self.problem.varied(penalty=float(strength)), options)

    def can_share_passes(self, options: SolverOptions) -> bool:
        """Under a prior, or with parameters other than cuts, each fit needs its own verdict."""
        is_default = (
            options.solver == "auto"
            and replace(options, tol=None, seed=0, init=None) == SolverOptions()
        )
        may_diverge = self.layout.n_params and not self.layout.has_cuts
        if not is_default or may_diverge or self.problem.prior is not None:
            return False
        found = self._unpenalised_fit
        return found is None or (
            found.status == Status.CONVERGED and found.source.frame is self.problem.source.frame
        )

    def _follow(
        self, strengths: np.ndarray, options: SolverOptions, guide: np.ndarray | None
    ) -> Track:
        objective, frame = self.objective, self.problem.source.frame
        if self._unpenalised_fit is not None:
            objective = objective.with_free(self._unpenalised_fit.objective.penalty.free)
        stopping = stopping_rule(replace(options, tol=TOL if options.tol is None else options.tol))
        if guide is not None:  # on wide data, other rows make a poor guide
            guide = (
                None
                if is_worth_copying(objective)
                else frame.from_data(self.layout, guide) * objective.penalty.free
            )
        start = self._null if guide is None else guide[0]
        track = Track(strengths, start, self.layout.by_column(np.sqrt(self.variance)), guide)
        follow(objective, self.problem.is_concave, stopping, track, minimise_from)
        return track

    @cached_property
    def _unpenalised_fit(self) -> Estimate | None:
        """The fit of the unpenalised terms alone, unless that is a plain logistic intercept.

        Whether they are aliased or separated does not depend on the penalty of the others.
        """
        is_plain = self.problem.family.is_softmax and self.problem.dataset.offset is None
        if is_plain and not needs_proof(self.objective.penalty):
            return None
        return fit_one(self.problem.varied(penalty=_ENORMOUS, l1_ratio=1.0))

    @cached_property
    def _null(self) -> np.ndarray:
        """The fit with every penalised coefficient at zero."""
        problem, layout = self.problem, self.layout
        if self._unpenalised_fit is not None:
            return problem.source.frame.from_data(layout, self._unpenalised_fit.theta)
        coefficients = np.zeros((layout.n_scores, layout.width))
        if problem.has_intercept:
            sizes = class_sizes(problem.source, problem.family.model.n_classes)
            logs = np.log(np.maximum(sizes / sizes.sum(), 1e-15))
            coefficients[:, 0] = logs[1] - logs[0] if layout.n_scores == 1 else logs - logs.mean()
        return layout.join(coefficients)
