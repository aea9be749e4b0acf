"""Choosing among an experiment's runs, and summing them up with Monte Carlo errors."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxlogit.runner.schema import Config

_MOST_GROUPS = 200  # of seeds, each left out in turn
# A function's file; a file's folders; and all of those but the last.
_FILE = r"[^/\\]*\.\w+(:\w+)?$"
_NEEDLESS_STARTS = (
    r".*\.py:|<python>:",
    rf".*[/\\](?={_FILE})",
    rf".*[/\\](?=[^/\\]+[/\\]{_FILE})",
)
_NEVER = 1e100  # stands for infinity, so that a mean still counts the seeds that fail


def select(runs: pd.DataFrame, where: Mapping[str, object]) -> pd.DataFrame:
    for key, wanted in where.items():
        column, keep = runs[key], np.zeros(len(runs), bool)
        for value in wanted if isinstance(wanted, list) else [wanted]:
            if isinstance(value, float) and column.dtype.kind == "f":
                keep |= np.isclose(column, value, rtol=1e-5, atol=0)  # six digits, as printed
            else:
                keep |= (column == value).to_numpy(bool)
        runs = runs[keep]
    return runs


def describe(where: Mapping[str, object]) -> str:
    return ", ".join(f"{key} = {show(value)}" for key, value in where.items())


def show(value: object, digits: int = 6) -> str:
    """A setting, as a config would spell it."""
    if isinstance(value, list):
        return " or ".join(map(show, value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def label(value: object, among: Sequence[object]) -> str:
    """Return a setting for a table or a figure, without as much of a path as its fellows allow."""
    texts = {each for each in among if isinstance(each, str)} if isinstance(value, str) else set()
    for start in _NEEDLESS_STARTS if value in texts else ():
        short = {each: re.sub(f"^(?:{start})", "", each) for each in texts}
        if short[str(value)] != value and len(set(short.values())) == len(short):
            return short[str(value)]
    return show(value)


def run_keys(rows: Iterable[Mapping[str, object]], axes: Iterable[str]) -> list[tuple[object, ...]]:
    """Return what tells each run from the others, with None for a setting that it does not take."""
    names = list(axes)
    return [tuple(x if x == x else None for x in map(row.get, names)) for row in rows]


def summed_timing(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if not (parts := [each for each in tables if len(each)]):
        return pd.DataFrame(columns=["task", "compile_seconds", "run_seconds"])
    return pd.concat(parts).groupby("task", sort=False, as_index=False).sum()


def is_best(runs: pd.DataFrame, config: Config, case_keys: list[str]) -> pd.Series:
    """Marks each solver's best setting in each case, judged over all of its seeds.

    The best gets closest to the optimum, and among those that reach the goal, takes fewest passes.
    """
    if not config.solvers or runs.empty:
        return pd.Series(True, runs.index)
    scores = pd.DataFrame(
        {
            "setting": _groups(runs, list(config.axes)[:-1]),
            "case": _groups(runs, ["solver", "model", *case_keys]),
            "gap": np.log(runs.gap.clip(config.goal, _NEVER).fillna(_NEVER)),
            "passes": runs.passes_to_goal.fillna(np.inf).clip(upper=_NEVER),
        }
    )
    ranked = scores.groupby("setting").mean().round(9).sort_values(["gap", "passes"], kind="stable")
    return scores.setting.isin(ranked.drop_duplicates("case").index)


def _groups(runs: pd.DataFrame, keys: list[str]) -> pd.Series:
    return runs.groupby(list(dict.fromkeys(keys)), dropna=False, sort=False).ngroup()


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
