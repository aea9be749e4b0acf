"""The default fits of an experiment, against which its solvers are measured."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.engine.estimate import Status, estimate
from jaxlogit.engine.firth import estimate_firth
from jaxlogit.engine.problem import Problem
from jaxlogit.models.members import Outcome
from jaxlogit.options import ModelOptions, SolverOptions
from jaxlogit.runner.plan import Case
from jaxlogit.runner.samples import Sample
from jaxlogit.solvers.method import split_theta
from jaxlogit.solvers.solve import solve

# On separated data Newton gains one digit in two steps, and needs forty to look converged.
_MOST_REGULAR_STEPS = 15
_MOST_FOR_NEWTON = 1000  # columns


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
    settled = _settle_together(samples, case.model)
    return [
        Task(case, sample, settled.get(index) or _fit_alone(sample, case.model))
        for index, sample in enumerate(samples)
    ]


def _fit_alone(sample: Sample, model: ModelOptions) -> Outcome:
    find = estimate_firth if model.firth else estimate
    return Outcome.of(find(Problem.of(sample.train.dataset, model), SolverOptions()))


def _settle_together(samples: list[Sample], model: ModelOptions) -> dict[int, Outcome]:
    datasets = [sample.train.dataset for sample in samples]
    is_pure = replace(model, likelihood=None, penalty=0.0, standardize=True) == ModelOptions()
    (_, d), *other_shapes = {each.X.shape for each in datasets}
    if len(samples) == 1 or other_shapes or not is_pure or d > _MOST_FOR_NEWTON:
        return {}
    X, y = np.stack([each.X for each in datasets]), np.stack([each.y for each in datasets])
    found = _newton(
        X,
        2.0 * y - 1 if model.likelihood == "plus_minus" else y,
        float(model.penalty),
        X.var(axis=1) if model.standardize else None,
        likelihood="zero_one" if model.likelihood in (None, "multinomial") else model.likelihood,
        intercept=datasets[0].encoding.intercept,
    )
    coef, intercept, codes, steps, values, _ = jax.device_get(found)
    thetas = np.column_stack([intercept, coef])[:, None]
    return {
        index: Outcome(thetas[index], Status.CONVERGED, float(values[index]), int(steps[index]))
        for index, code in enumerate(codes)
        if Status.of(code) == Status.CONVERGED
    }


@partial(jax.jit, static_argnames=("likelihood", "intercept"))
def _newton(X: Any, y: Any, penalty: float, factors: Any, likelihood: Any, intercept: bool) -> Any:
    model: dict[str, Any] = {"likelihood": likelihood, "intercept": intercept, "penalty": penalty}
    one: Any = partial(solve, **model, solver="newton", max_steps=_MOST_REGULAR_STEPS)
    return jax.vmap(one)(X, y, penalty_factor=factors)


@jax.jit
def _curvatures(objective: Objective, moments: Any, theta: jax.Array) -> tuple[Any, Any]:
    from jaxlogit.solvers.first_order import safe_learning_rate  # Optax is slow to import

    times_hessian = jax.linearize(lambda at: objective.evaluate(at).gradient, theta)[1]
    directions = jnp.eye(theta.size).reshape(-1, *theta.shape) * objective.penalty.free
    hessian = jax.lax.map(times_hessian, directions).reshape(theta.size, -1)
    return jnp.linalg.eigvalsh(hessian)[-1], 1 / safe_learning_rate(objective, moments)
