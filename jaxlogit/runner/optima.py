"""The default fits of an experiment, against which its solvers are measured."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxlogit.core.penalty import restrict
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.problem import Problem
from jaxlogit.models.members import MemberFit
from jaxlogit.options import ModelOptions
from jaxlogit.runner.samples import Sample


@dataclass
class Problems:
    """Makes problems. It traces a likelihood once, and reads a sample once for all penalties."""

    _traced: dict[Hashable, Problem] = field(default_factory=dict)
    _read: dict[Hashable, Problem] = field(default_factory=dict)

    def of(self, sample: Sample, options: ModelOptions) -> Problem:
        dataset, model = sample.train.dataset, (options.likelihood, options.prior)
        if (sample, model) not in self._read:
            kind = model, dataset.X.shape[1], len(dataset.encoding.classes), dataset.trials is None
            problem = self._read[sample, model] = Problem.of(
                dataset, options, like=self._traced.get(kind)
            )
            if not callable(problem.family.likelihood.params):  # those depend on the class counts
                self._traced[kind] = problem
        problem = self._read[sample, model]
        return problem if problem.options is options else replace(problem, options=options)

    def forget_samples(self) -> None:
        self._read.clear()


@dataclass(frozen=True, eq=False)
class Optimum:
    """One objective to minimise, and where a default fit ends."""

    sample: Sample
    fit: MemberFit
    intervals: np.ndarray  # see `default_intervals`
    truth: np.ndarray  # shaped like theta; NaN where it is not known

    @property
    def problem(self) -> Problem:
        return self.fit.estimate.problem

    @property
    def objective(self) -> float:
        """NaN if the default fit did not get there."""
        is_known = self.fit.status in (Status.CONVERGED, Status.SEPARATED)
        return self.fit.objective if is_known else np.nan

    @cached_property
    def curvatures(self) -> tuple[float, float]:
        """The Hessian's largest eigenvalue at the optimum, and the textbook's bound L on it."""
        from jaxlogit.solvers.optax_solver import safe_learning_rate  # Optax is slow to import

        objective = replace(self.problem.objective(), rows=self.problem.uncentred())
        penalty, theta = objective.penalty, self.fit.estimate.theta
        hessian = restrict(
            objective.evaluate(theta, HESSIAN).known_hessian, penalty.ridge, penalty.free
        )
        largest = np.linalg.eigvalsh(hessian[np.ix_(penalty.free, penalty.free)])[-1]
        return float(largest), 1 / float(safe_learning_rate(objective, self.problem.moments, theta))

    def nearby(self, distance: float) -> tuple[object, ...]:
        """Return an `init` this far from the optimum, in a direction that the seed picks."""
        free = self.problem.objective().penalty.free
        away = np.random.default_rng([self.sample.seed, 2]).normal(size=free.shape) * free
        return self.problem.as_init(
            self.fit.estimate.theta + distance * away / np.linalg.norm(away)
        )
