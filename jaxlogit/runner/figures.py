"""Which figures a report has, and the numbers in them."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.plots.experiment import Line, plot_lines
from jaxlogit.runner.aggregate import describe, mean_and_error, select, show
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.schema import Figure

_LEAST_GAP = 1e-16  # below this, a gap is rounding error
_MOST_CASES = 4
_LOGARITHMIC = ("gap", "gradient_norm", "distance", "passes", "passes_to_goal")
_LABELS = {
    "gap": "gap to the optimum",
    "passes": "passes over the data",
    "separated": "share separated",
    "ratio": "columns per row, d / n",
    "n": "rows, n",
    "d": "columns, d",
}

_Points = tuple[np.ndarray, ...]  # x, y, and the band's low and high


def draw_figures(experiment: Experiment) -> Iterator[tuple[Any, str]]:
    """Each figure and its caption: first the config's own, then the usual ones."""
    asked = experiment.plan.config.figure
    drawn = {(each.x, each.y) for each in asked}
    usual = [each for each in _usual(experiment) if (each.x, each.y) not in drawn]
    for wanted in [*asked, *usual]:
        groups = select(experiment.runs, wanted.where).groupby(wanted.by, sort=False)
        line = partial(_along_trace, experiment) if wanted.is_trace else _along_setting
        lines = [
            Line(_name(experiment, wanted, value, runs), place, *points)
            for place, (value, runs) in enumerate(groups)
            if (points := line(wanted, runs))
        ]
        if lines:
            figure = plot_lines(
                lines,
                wanted.marks,
                title=wanted.title,
                x_label=wanted.x_label or _label(wanted.x),
                y_label=wanted.y_label or _label(wanted.y),
                log_y=wanted.y in _LOGARITHMIC,
                is_trace=wanted.is_trace,
            )
            yield figure, _caption(wanted, lines)


def _usual(experiment: Experiment) -> Iterator[Figure]:
    plan = experiment.plan
    swept = [key for key, values in plan.config.grid.items() if len(values) > 1]
    if not plan.entrants:
        known = [name for name in ("log_loss", "error", "objective") if name in experiment.runs]
        if not plan.config.figure:
            yield from (Figure(x=key, y=known[0]) for key in swept)
        return
    for case in plan.cases[:_MOST_CASES]:
        where = {**case.settings, "best": True}
        yield Figure(x="passes", y="gap", where=where, title="Each solver at its best setting")
    for key in swept:
        where = {"best": True} if key in plan.cases[0].settings else {}
        yield Figure(x=key, y="gap", where=where, title=f"Final gap by {_label(key)}")


def _along_trace(experiment: Experiment, wanted: Figure, runs: pd.DataFrame) -> _Points | None:
    traces = experiment.traces[experiment.traces.run.isin(runs.run)]
    if traces.empty:
        return None
    x = np.unique(traces[wanted.x])
    x = x[np.unique(np.geomspace(1, len(x), 1000).round().astype(int) - 1)]
    # A run that has stopped stays where it ended.
    curves = [
        _floored(own, wanted.y)[np.maximum(own[wanted.x].searchsorted(x, "right") - 1, 0)]
        for _, own in traces.groupby("run")
    ]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where all are NaN
        return x, np.nanmedian(curves, 0), np.nanmin(curves, 0), np.nanmax(curves, 0)


def _along_setting(wanted: Figure, runs: pd.DataFrame) -> _Points | None:
    groups = runs.groupby(wanted.x)
    if not len(groups):
        return None
    x = np.array([show(k) if isinstance(k, bool | np.bool_ | str) else k for k in groups.groups])
    if wanted.y in _LOGARITHMIC:
        floored = pd.Series(_floored(runs, wanted.y), runs.index).groupby(runs[wanted.x])
        return x, *floored.agg(["median", "min", "max"]).to_numpy().T
    mean, error = np.transpose([mean_and_error(own, wanted.y) for _, own in groups])
    with np.errstate(invalid="ignore"):
        return x, mean, mean - 2 * error, mean + 2 * error


def _floored(table: pd.DataFrame, metric: str) -> np.ndarray:
    return table[metric].to_numpy(float).clip(_LEAST_GAP if metric in _LOGARITHMIC else -np.inf)


def _name(experiment: Experiment, wanted: Figure, value: Any, runs: pd.DataFrame) -> str:
    """A trace also names the solver's settings that all its runs share."""
    name = f"{_label(wanted.by)} = {show(value)}"
    if wanted.by == "solver":
        name = value if experiment.plan.entrants else "measured"
    varied = {key for each in experiment.plan.entrants for key in each.grid} - {wanted.by}
    for key in sorted(varied) if wanted.is_trace else ():
        if len(shared := runs[key].dropna().unique()) == 1:
            name += f", {_label(key)} {show(shared[0], digits=3)}"
    return name


def _label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def _caption(wanted: Figure, lines: list[Line]) -> str:
    where = {key: value for key, value in wanted.where.items() if key not in ("best", wanted.by)}
    parts = [f"With {describe(where)}."] if where else []
    has_bands = any((line.high > line.low).any() for line in lines)
    if not (wanted.is_trace or wanted.y in _LOGARITHMIC):
        bands = ", with bands of two Monte Carlo errors" if has_bands else ""
        parts.append(f"Means of the runs that have a value{bands}.")
    elif has_bands:
        parts.append("Lines are medians, and bands the range, over seeds and any other settings.")
    if wanted.y == "gap":
        parts.append(f"Gaps are floored at {_LEAST_GAP:g}.")
    return " ".join(parts)
