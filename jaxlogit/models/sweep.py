"""`sweep`: one model under every combination of some settings."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.core.layout import split_intercept
from jaxlogit.core.model import Likelihood
from jaxlogit.data.load import load
from jaxlogit.engine import progress
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.problem import Problem
from jaxlogit.errors import suggest
from jaxlogit.models.members import MODEL_KEYS, SOLVER_KEYS, Member, fit_members, solver_arguments
from jaxlogit.models.stopwatch import Stopwatch
from jaxlogit.models.sweep_paths import fit_as_paths
from jaxlogit.options import GROUPS, SolverOptions, check_number, split_keywords, takes
from jaxlogit.solvers.loop import Trace

if TYPE_CHECKING:
    import pandas as pd

MOST_MEMBERS = 100_000


@dataclass(frozen=True, eq=False)
class Sweep:
    """What `sweep` returns. Each array has an entry for each row of `table`, in its order.

    Attributes
    ----------
    table : DataFrame
        Each fit's settings, seed, status, steps and objective.
    coef, intercept : ndarray
        The estimates, in the data's units.
    params : dict of ndarray
        The likelihood's own parameters.
    trace : Trace or None
        Arrays of shape (fits, most steps + 1), which are NaN past a fit's last step.
    compile_seconds, run_seconds : float
        The time spent compiling, and on the rest.
    """

    table: "pd.DataFrame"
    coef: np.ndarray
    intercept: np.ndarray
    params: dict[str, np.ndarray]
    trace: Trace | None
    compile_seconds: float
    run_seconds: float

    def __repr__(self) -> str:
        """The table, beside each of the likelihood's parameters that is one number."""
        shown = self.table.copy()
        for name, values in self.params.items():
            if values.ndim == 1:
                shown.insert(shown.shape[1], name, values, allow_duplicates=True)
        return f"Sweep of {len(shown)} fits\n{shown!r}"


@takes(*GROUPS, without=("firth", "distributed"), trace=True)
def sweep(
    data: Any,
    target: Any,
    *,
    grid: Mapping[str, Any] | None = None,
    seeds: Any = 1,
    **keywords: Any,
) -> Sweep:
    """Fit one model under every combination of some settings, and with several seeds.

    Each result equals that of `fit` with the same settings. The default solver fits a grid of
    penalties as a path, whose fits are then the steps in each trace.

    Parameters
    ----------
    grid : mapping from setting to list
        The values to try: of `penalty`, `l1_ratio`, `learning_rate`, `batch_size`, `max_steps`,
        `tol`, any of the likelihood's `hyper`, or any argument of an Optax factory.
    seeds : int or list of int
        The seeds of the minibatches, or how many to take from `seed` upwards.

    Returns
    -------
    Sweep
        A table of the fits, with their estimates and traces.

    Examples
    --------
    >>> runs = jl.sweep(X, y, solver="gradient", grid={"learning_rate": [1, 4]})
    >>> runs.table[["learning_rate", "status"]]
       learning_rate     status
    0              1  converged
    1              4  converged
    """
    import pandas as pd

    keywords = {"trace": True} | keywords
    reading, model, solving = split_keywords(keywords, *GROUPS)
    if model.firth:
        raise ValueError("sweep does not take firth. Call fit for each setting.")
    hyper = list(Likelihood.of(model.likelihood or "zero_one").hyper or {})
    settings = combinations(_axes(grid or {}, seeds, solving, hyper))
    members = [_member(each, solving) for each in settings]
    distinct = {tuple(each.items()): each for each in members}  # equal fits run once
    with (
        (watch := Stopwatch()).running(),
        host_settings(),
        load(data, target, reading, stream=False) as dataset,
        progress.showing("Sweeping"),
    ):
        problem, own = Problem.of(dataset, model), list(distinct.values())
        found = fit_as_paths(problem, solving, own)
        if rest := {index: each for index, each in enumerate(own) if index not in found}:
            fits = fit_members(
                [problem] * len(rest),
                solving,
                list(rest.values()),
                lambda share: progress.note(f"{share:.0%}"),
            )
            found |= zip(rest, fits, strict=True)
    outcomes = {key: found[index] for index, key in enumerate(distinct)}
    ordered = [outcomes[tuple(each.items())] for each in members]
    table = pd.DataFrame(settings).assign(
        status=[each.status.value for each in ordered],
        steps=[each.steps for each in ordered],
        objective=[each.objective for each in ordered],
    )
    trace = (
        _padded([each.trace for each in ordered], table.steps.max() + 1) if solving.trace else None
    )
    coef, intercept = split_intercept(np.stack([each.theta for each in ordered]))
    params = problem.family.model.named_params(np.stack([each.params for each in ordered]))
    return Sweep(table, coef, intercept, params, trace, **vars(watch))


def combinations(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """The last key varies fastest."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _axes(
    grid: Mapping[str, Any], seeds: Any, solving: SolverOptions, hyper: list[str]
) -> dict[str, list[Any]]:
    valid = [*MODEL_KEYS, *SOLVER_KEYS, *solver_arguments(solving.solver)]
    if both := [
        name for name in hyper if name in ("seed", "init") or (name in grid and name in valid)
    ]:
        raise ValueError(
            f"{both[0]!r} names both a hyperparameter and a setting of the sweep. "
            "Rename it in hyper."
        )
    valid += hyper
    remedies = {
        "learning_rate": 'It needs solver="gradient", or an Optax factory such as optax.adam.',
        "solver": "Call sweep for each solver, or race them in one experiment with jl.run.",
    }
    for name in grid:
        if name not in valid:
            remedy = remedies.get(name) or suggest(name, valid)
            raise ValueError(f"The grid cannot vary {name!r} here. {remedy}")
    if np.ndim(seeds) == 0:
        check_number("seeds", seeds, least=1, most=MOST_MEMBERS, whole=True)
        seeds = range(solving.seed, solving.seed + seeds)
    axes = {name: _values(name, values) for name, values in {**grid, "seed": seeds}.items()}
    if (count := math.prod(map(len, axes.values()))) > MOST_MEMBERS:
        raise ValueError(f"The grid has {count:,} members, and the limit is {MOST_MEMBERS:,}.")
    return axes


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"The grid needs a list of values for {name!r}, not {values!r}.")
    values = values.tolist() if hasattr(values, "tolist") else values
    values = list(itertools.islice(values, MOST_MEMBERS + 1))
    if not values:
        raise ValueError(f"The grid has no values for {name!r}.")
    if not all(isinstance(value, Hashable) for value in values):
        raise ValueError(f"Each of the grid's values for {name!r} must be one value, not several.")
    return values


def _member(setting: dict[str, Any], solving: SolverOptions) -> Member:
    """A seed matters only to minibatches."""
    check_number("seed", setting["seed"], whole=True)
    rate = setting.get("learning_rate", 0)
    if isinstance(rate, Real | str) or solving.solver == "gradient":  # Optax also takes schedules
        check_number("learning_rate", rate)
    is_random = setting.get("batch_size", solving.batch_size) is not None
    return setting if is_random else setting | {"seed": 0}


def _padded(traces: list[Any], length: int) -> Trace:
    padded = np.full((len(Trace._fields), len(traces), length), np.nan)
    for index, trace in enumerate(traces):
        padded[:, index, : len(trace.passes)] = trace
    return Trace(*padded)
