"""One model at many penalties: which penalties, and which route each takes."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.objective import Objective
from jaxlogit.core.rows import Rows
from jaxlogit.engine.estimate import Estimate, Status, estimate, needs_proof
from jaxlogit.engine.lasso.march import Track, march
from jaxlogit.engine.lasso.single import run_lasso
from jaxlogit.engine.lasso.working_set import is_worth_copying, working_set
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.routes import run_auto
from jaxlogit.engine.runs import Run
from jaxlogit.engine.threads import single_threaded_blas
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.loop import Stopping
from jaxlogit.solvers.method import split_theta, stopping_rule
from jaxlogit.solvers.proximal import canonical

TOL = 1e-7
_CRUSHING = 1e100  # a lasso that leaves only the unpenalised terms
_LEAST_L1_RATIO = 1e-3  # below this, the grid is a ridge's


class Solutions(NamedTuple):
    """One for each penalty."""

    thetas: np.ndarray  # in the data's units
    statuses: list[Status]
    steps: np.ndarray


class PathFinder:
    """Call under `host_settings`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.unit = problem, problem.penalty(1.0)
        self.variance = problem.moments.variance
        self.objective = Objective(problem.likelihood, problem.source, self.unit)

    def grid(self, count: int) -> np.ndarray:
        """Penalties evenly spaced in their logarithm, from a null model to a nearly free one."""
        lasso, ridge = self.problem.penalty(1.0, 1.0).lasso, self.problem.penalty(1.0, 0.0).ridge
        if lasso is None or not (is_open := (lasso > 0) & (self.variance > 0)).any():
            raise ValueError("No term that varies is penalised, so there is no penalty to choose.")
        working = working_set(self.objective, count)
        working.choose(np.flatnonzero(lasso == 0))
        with single_threaded_blas():
            gradients, residuals = working.all_gradients(self._null[None])
        pulls, l1_ratio = abs(gradients[0]).max(0)[is_open], self.problem.model.l1_ratio
        weight = self.problem.source.sum(_weight)
        # Where no column pulls at all, chance sets the scale.
        chance = residuals[0] * np.sqrt(self.variance[is_open] / weight)
        pulls = pulls if (pulls > 1e-6 * chance).any() else chance
        if l1_ratio >= _LEAST_L1_RATIO:
            top = (pulls / lasso[is_open]).max() * (1 + 1e-8)
            bottom = top * (1e-4 if weight > is_open.sum() else 1e-2)
            return np.geomspace(top / l1_ratio, bottom, count)
        # From a ridge that leaves a thousandth of the loss to gain, to one that weighs as much as
        # a hundredth of a row.
        top = 1e3 * (np.maximum(pulls, chance) ** 2 / ridge[is_open]).sum() / residuals[0]
        return np.geomspace(
            top, 1e-2 * (self.variance[is_open] / ridge[is_open]).min() / weight, count
        )

    def solve(
        self, penalties: np.ndarray, options: SolverOptions, guide: Solutions | None = None
    ) -> Solutions:
        """In the order given. `guide` is the path of much the same rows."""
        strengths, firsts, places = np.unique(-penalties, return_index=True, return_inverse=True)
        strengths, count = -strengths, 0
        thetas, steps = np.zeros((len(firsts), *self.problem.shape)), np.zeros(len(firsts), int)
        statuses: list[Status] = []
        if self._can_march(options) and (count := int((strengths > 0).sum())):
            is_sound = guide is not None and all(
                guide.statuses[i] == Status.CONVERGED for i in firsts[:count]
            )
            known = guide.thetas[firsts[:count]] if guide is not None and is_sound else None
            track = self._march(strengths[:count], options, known)
            thetas[:count] = self.problem.source.frame.to_data(canonical(track.thetas, self.unit))
            steps[:count], statuses = track.steps, list(map(Status.of, track.codes))
        for index in range(count, len(strengths)):
            is_warm = index and statuses[-1] == Status.CONVERGED and strengths[index] > 0
            own = replace(options, init=split_theta(thetas[index - 1])) if is_warm else options
            found = self.estimate(strengths[index], own)
            thetas[index], steps[index] = found.theta, found.run.steps
            statuses.append(found.status)
        return Solutions(thetas[places], [statuses[i] for i in places], steps[places])

    def estimate(self, strength: float, options: SolverOptions, **model: float) -> Estimate:
        """One fit on its own, with every diagnosis."""
        changed = replace(self.problem.model, penalty=float(strength), **model)  # type: ignore[arg-type]
        problem = replace(self.problem, model=changed)
        vars(problem)["moments"] = self.problem.moments
        return estimate(problem, options)

    def _can_march(self, options: SolverOptions) -> bool:
        if (
            options.solver != "auto"
            or replace(options, tol=None, seed=0, init=None) != SolverOptions()
        ):
            return False
        found = self._diagnosis
        return found is None or (
            found.status == Status.CONVERGED and found.source.frame is self.problem.source.frame
        )

    def _march(
        self, strengths: np.ndarray, options: SolverOptions, guide: np.ndarray | None
    ) -> Track:
        source, objective = self.problem.source, self.objective
        if self._diagnosis is not None:
            free = self._diagnosis.objective.penalty.free
            objective = replace(objective, penalty=self.unit._replace(free=free))
        stopping = stopping_rule(replace(options, tol=TOL if options.tol is None else options.tol))
        is_wide = is_worth_copying(objective)  # other rows then make a poor guide
        if guide is not None:
            guide = None if is_wide else source.frame.from_data(guide) * objective.penalty.free
        start = self._null if guide is None else guide[0]
        track = Track(strengths, start, np.sqrt(self.variance), guide)
        march(objective, stopping, track, _carefully)
        return track

    @cached_property
    def _diagnosis(self) -> Estimate | None:
        """The fit of the unpenalised terms alone, unless that is a plain logistic intercept.

        Whether they are aliased or separated does not depend on the penalty of the others.
        """
        is_plain = self.problem.likelihood.is_logistic and self.problem.dataset.offset is None
        if is_plain and not needs_proof(self.unit):
            return None
        return self.estimate(_CRUSHING, SolverOptions(), l1_ratio=1.0)

    @cached_property
    def _null(self) -> np.ndarray:
        """The fit with every penalised coefficient at zero."""
        if self._diagnosis is not None:
            return self.problem.source.frame.from_data(self._diagnosis.theta)
        theta = np.zeros(self.problem.shape)
        if self.unit.free[0, 0]:
            gradients, _ = working_set(self.objective, 2).gradients(theta[None, :, :1])
            shares = 1 / max(len(theta), 2) - gradients[0, :, 0]
            logs = np.log(np.maximum(np.append(shares, 1 - shares[0]), 1e-15))
            theta[:, 0] = logs[:-1] - (logs[-1] if len(theta) == 1 else logs[:-1].mean())
        return theta


def _carefully(objective: Objective, stopping: Stopping, theta: np.ndarray) -> Run:
    if objective.penalty.lasso is not None:
        return run_lasso(objective, stopping, theta)
    return run_auto(objective, objective.rows, stopping, theta)  # type: ignore[arg-type]


def _weight(block: Rows) -> Array:
    return block.weight.sum()
