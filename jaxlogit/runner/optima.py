"""The default fits of an experiment, against which its solvers are measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.firth import estimate_model
from jaxlogit.engine.problem import Problem
from jaxlogit.models.members import Outcome
from jaxlogit.options import SolverOptions
from jaxlogit.runner.plan import Case
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.stacked import can_stack, solve_stacked
from jaxlogit.solvers.method import MOST_FOR_NEWTON, split_theta

# On separated data Newton gains one digit in two steps, and needs forty to look converged.
_BRIEF_NEWTON = SolverOptions("newton", max_steps=15)


@dataclass(frozen=True, eq=False)
class Task:
    """One objective to minimise, and where a default fit ends."""

    case: Case
    sample: Sample
    optimum: Outcome

    @cached_property
    def problem(self) -> Problem:
        return Problem.of(self.sample.train.dataset, self.case.model)

    @cached_property
    def curvatures(self) -> tuple[float, float]:
        """The Hessian's largest eigenvalue at the optimum, and the textbook's bound L on it."""
        objective = replace(self.problem.objective(), rows=self.problem.uncentred().whole())
        largest, bound = _curvatures(objective, self.problem.moments, self.optimum.theta)
        return float(largest), float(bound)

    def near_optimum(self, distance: float) -> tuple[np.ndarray, np.ndarray]:
        free = self.problem.objective().penalty.free
        away = np.random.default_rng([self.sample.seed, 2]).normal(size=free.shape) * free
        return split_theta(self.optimum.theta + distance * away / np.linalg.norm(away))


def find_optima(case: Case, samples: list[Sample]) -> list[Task]:
    """What Newton's method does not settle at once under `vmap` is fitted alone, and diagnosed."""
    settled: list[Any] = [None] * len(samples)
    if can_stack(samples, case.model) and case.data.shape[1] <= MOST_FOR_NEWTON:
        settled = solve_stacked(samples, case.model, _BRIEF_NEWTON)
    tasks = []
    for sample, optimum in zip(samples, settled, strict=True):
        if optimum is None or optimum.status != Status.CONVERGED:
            problem = Problem.of(sample.train.dataset, case.model)
            optimum = Outcome.of(estimate_model(problem, SolverOptions()))
        tasks.append(Task(case, sample, optimum))
    return tasks


@jax.jit
def _curvatures(objective: Objective, moments: Any, theta: jax.Array) -> tuple[Any, Any]:
    from jaxlogit.solvers.first_order import safe_learning_rate  # Optax is slow to import

    times_hessian = jax.linearize(lambda at: objective.evaluate(at).gradient, theta)[1]
    directions = jnp.eye(theta.size).reshape(-1, *theta.shape) * objective.penalty.free
    hessian = jax.lax.map(times_hessian, directions).reshape(theta.size, -1)
    return jnp.linalg.eigvalsh(hessian)[-1], 1 / safe_learning_rate(objective, moments)
