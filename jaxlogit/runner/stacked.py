"""One fit on each of a simulation's data sets, by `solve` under `vmap`."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogit.engine.estimate import Status
from jaxlogit.models.members import Outcome
from jaxlogit.options import ModelOptions, SolverOptions
from jaxlogit.runner.samples import Sample
from jaxlogit.solvers.loop import Trace
from jaxlogit.solvers.solve import solve


def can_stack(samples: list[Sample], model: ModelOptions) -> bool:
    is_pure = replace(model, likelihood=None, penalty=0.0, standardize=True) == ModelOptions()
    return len(samples) > 1 and is_pure and len({s.train.dataset.X.shape for s in samples}) == 1


def solve_stacked(
    samples: list[Sample], model: ModelOptions, options: SolverOptions, **varied: Any
) -> list[Outcome]:
    """`varied` are keywords of `solve` that have a value for each sample. Nothing is diagnosed."""
    datasets = [sample.train.dataset for sample in samples]
    X, y = np.stack([each.X for each in datasets]), np.stack([each.y for each in datasets])
    y = 2.0 * y - 1 if model.likelihood == "plus_minus" else y
    varied["penalty"] = np.full(len(X), float(model.penalty))
    varied["penalty_factor"] = X.var(axis=1) if model.standardize else None
    likelihood = "zero_one" if model.likelihood in (None, "multinomial") else model.likelihood
    fixed = vars(options) | {"likelihood": likelihood, "intercept": datasets[0].encoding.intercept}
    found = jax.device_get(_solve_each(X, y, varied, tuple(fixed.items())))
    thetas = np.column_stack([found.intercept, found.coef])[:, None]
    outcomes = []
    for i, steps in enumerate(found.steps.tolist()):
        trace = found.trace and Trace(*(column[i, : steps + 1] for column in found.trace))
        status = Status.of(found.status[i])
        outcomes.append(Outcome(thetas[i], status, float(found.objective[i]), steps, trace))
    return outcomes


@partial(jax.jit, static_argnames="fixed")
def _solve_each(X: Any, y: Any, varied: dict[str, Any], fixed: tuple[Any, ...]) -> Any:
    return jax.vmap(lambda X, y, own: solve(X, y, **dict(fixed) | own))(X, y, varied)
