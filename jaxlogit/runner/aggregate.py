"""Choosing among an experiment's runs, and summing them up with Monte Carlo errors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxlogit.runner.plan import Plan
from jaxlogit.runner.schema import Where

_MOST_GROUPS = 200  # of seeds, each left out in turn
_NEVER = 1e100  # stands for infinity, so that a mean still counts the seeds that fail


def select(runs: pd.DataFrame, where: Where) -> pd.DataFrame:
    for key, wanted in where.items():
        column, keep = runs[key], np.zeros(len(runs), bool)
        for value in wanted if isinstance(wanted, list) else [wanted]:
            if isinstance(value, float) and column.dtype.kind == "f":
                keep |= np.isclose(column, value, rtol=1e-5, atol=0)  # six digits, as printed
            else:
                keep |= (column == value).to_numpy(bool)
        runs = runs[keep]
    return runs


def describe(where: Where) -> str:
    return ", ".join(f"{key} = {show(value)}" for key, value in where.items())


def show(value: object, digits: int = 6) -> str:
    """A setting, as a config would spell it."""
    if isinstance(value, list):
        return " or ".join(map(show, value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def is_best(runs: pd.DataFrame, plan: Plan) -> pd.Series:
    """Marks each solver's best setting in each case, judged over all of its seeds.

    The best gets closest to the optimum, and among those that reach the goal, takes fewest passes.
    """
    if not plan.entrants or runs.empty:
        return pd.Series(True, runs.index)
    scores = pd.DataFrame(
        {
            "setting": runs.groupby(plan.settings[:-1], dropna=False, sort=False).ngroup(),
            "case": runs.groupby(["solver", *plan.cases[0].settings], sort=False).ngroup(),
            "gap": np.log(runs.gap.clip(plan.config.goal, _NEVER).fillna(_NEVER)),
            "passes": runs.passes_to_goal.fillna(np.inf).clip(upper=_NEVER),
        }
    )
    ranked = scores.groupby("setting").mean().round(9).sort_values(["gap", "passes"], kind="stable")
    return scores.setting.isin(ranked.drop_duplicates("case").index)


def monte_carlo_error(runs: pd.DataFrame, statistic: Callable[[pd.DataFrame], float]) -> float:
    """The jackknife over seeds, since runs that share a seed are not independent."""
    groups = pd.factorize(runs.seed)[0] % _MOST_GROUPS
    if (count := len(np.unique(groups))) < 2:
        return np.nan
    values = np.array([statistic(runs[groups != group]) for group in range(count)])
    return float(np.sqrt((count - 1) * values.var())) if np.isfinite(values).all() else np.nan


def mean_and_error(runs: pd.DataFrame, metric: str) -> tuple[float, float]:
    """Over the runs that have a value. The error is the jackknife's, in closed form."""
    values = runs[metric].to_numpy(float)
    known = ~np.isnan(values)
    seeds = pd.factorize(runs.seed.to_numpy()[known])[0]
    sums, counts = np.bincount(seeds, values[known]), np.bincount(seeds)
    with np.errstate(all="ignore"):
        left_out = (sums.sum() - sums) / (counts.sum() - counts)
        error = np.sqrt((len(sums) - 1) * left_out.var()) if len(sums) > 1 else np.nan
        return float(sums.sum() / counts.sum()), float(error)


def crossing(runs: pd.DataFrame, metric: str, along: str) -> float:
    """Where the metric's mean first passes one half, by linear interpolation."""
    means = runs.groupby(along)[metric].mean()
    x, y = means.index.to_numpy(float), means.to_numpy(float) - 0.5
    for i in np.flatnonzero((y[:-1] < 0) != (y[1:] < 0)):
        return float(x[i] + (x[i + 1] - x[i]) * y[i] / (y[i] - y[i + 1]))
    return np.nan
