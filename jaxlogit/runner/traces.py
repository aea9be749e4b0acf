"""The columns of a run's trace."""

import numpy as np

from jaxlogit.inference.layout import INTERCEPT
from jaxlogit.runner.own_code import parameters
from jaxlogit.runner.racing import FinishedRun, kept_steps
from jaxlogit.runner.truth import coefficient_names


def whole_trace(run: FinishedRun) -> dict[str, np.ndarray]:
    """Return what is known after every step."""
    trace = run.fit.trace
    assert trace is not None
    columns = {"step": np.arange(len(trace.passes)), **trace._asdict()}
    columns["gap"] = gap(run, trace.objective)
    if run.planned.solver is not None and run.planned.solver.is_timed:
        columns["seconds"] = run.fit.seconds * trace.passes / (trace.passes[-1] or 1)
    return columns


def kept_trace(run: FinishedRun, whole: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the steps that are kept, with any functions of their iterates."""
    steps, solver, iterates = kept_steps(run.fit.steps), run.planned.solver, run.fit.iterates
    columns = {name: column[steps] for name, column in whole.items()}
    if solver is None or iterates is None:
        return columns
    theta, problem = iterates.theta[np.searchsorted(iterates.steps, steps)], run.optimum.problem
    for name, function in solver.traced.items():
        more = {"sample": run.optimum.sample} if "sample" in parameters(function) else {}
        values = [function(*problem.layout.for_users(each), **more) for each in theta.copy()]
        columns[name] = np.array([one_number(value, name) for value in values])
    if "coef" in solver.section.traced:
        for label, term, values in zip(*coefficient_names(problem), theta.T, strict=True):
            keys = [] if problem.layout.n_scores == 1 or label is None else [str(label)]
            name, keys = ("intercept", keys) if term == INTERCEPT else ("coef", [*keys, term])
            if name == "coef" or problem.has_intercept:
                columns[f"{name}[{', '.join(keys)}]" if keys else name] = values
    return columns


def gap(run: FinishedRun, objective: np.ndarray | float) -> np.ndarray:
    """Infinite where a run blew up, and NaN where the optimum itself is unknown."""
    return np.where(np.isnan(objective), np.inf, objective) - run.optimum.objective


def one_number(value: object, name: str) -> float:
    """Return what a researcher's function gave, or refuse it."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be one number, not {value!r:.60}.")
    return float(array.item())
