"""Which figures a report has, and the numbers in them."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.plots.experiment import Line, plot_lines
from jaxlogit.runner.aggregate import mean_and_error, select
from jaxlogit.runner.claims import describe, show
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


def draw_figures(experiment: Experiment) -> Iterator[tuple[Any, str]]:
    """Each figure and its caption: first the config's own, then the usual ones."""
    asked = experiment.plan.config.figure
    drawn = {(each.x, each.y) for each in asked}
    usual = [each for each in _usual(experiment) if (each.x, each.y) not in drawn]
    for wanted in [*asked, *usual]:
        runs = select(experiment.runs, wanted.where)
        is_trace = wanted.x in ("step", "passes")
        lines = [
            line
            for place, (value, own) in enumerate(runs.groupby(wanted.by, sort=False))
            if (line := _line(experiment, wanted, own, _name(wanted, value), place)) is not None
        ]
        if not lines:
            continue
        figure = plot_lines(
            lines,
            wanted.marks,
            title=wanted.title,
            x_label=wanted.x_label or _label(wanted.x),
            y_label=wanted.y_label or _label(wanted.y),
            log_y=wanted.y in _LOGARITHMIC,
            is_trace=is_trace,
        )
        yield figure, _caption(wanted, is_trace, len(experiment.plan.seeds))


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


def _line(
    experiment: Experiment, wanted: Figure, runs: pd.DataFrame, name: str, place: int
) -> Line | None:
    if wanted.x in ("step", "passes"):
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
        varied = {key for each in experiment.plan.entrants for key in each.grid} - {wanted.by}
        fixed = {k: runs[k].iloc[0] for k in sorted(varied) if runs[k].nunique() == 1}
        name += "".join(f", {_label(k)} {v:.3g}" for k, v in fixed.items())
        return Line(name, place, x, *_median_and_range(np.array(curves)))
    groups = dict(list(runs.groupby(wanted.x)))
    if not groups:
        return None
    x = np.array([show(k) if isinstance(k, bool | np.bool_ | str) else k for k in groups])
    if wanted.y in _LOGARITHMIC:
        summed = [_median_and_range(_floored(own, wanted.y)) for own in groups.values()]
        return Line(name, place, x, *np.transpose(summed))
    mean, error = np.transpose([mean_and_error(own, wanted.y) for own in groups.values()])
    with np.errstate(invalid="ignore"):
        return Line(name, place, x, mean, mean - 2 * error, mean + 2 * error)


def _floored(table: pd.DataFrame, metric: str) -> np.ndarray:
    return table[metric].to_numpy(float).clip(_LEAST_GAP if metric in _LOGARITHMIC else -np.inf)


def _median_and_range(values: np.ndarray) -> tuple[Any, Any, Any]:
    """Over the runs, which are the first axis. NaN is left out."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where all are NaN
        return np.nanmedian(values, axis=0), np.nanmin(values, axis=0), np.nanmax(values, axis=0)


def _name(wanted: Figure, value: Any) -> str:
    if wanted.by == "solver":
        return "measured" if value == "auto" else value
    return f"{_label(wanted.by)} = {show(value)}"


def _label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def _caption(wanted: Figure, is_trace: bool, n_seeds: int) -> str:
    if is_trace or wanted.y in _LOGARITHMIC:
        text = "Lines are medians, and bands the range, over seeds and any other settings."
        if wanted.y == "gap":
            text += f" Gaps are floored at {_LEAST_GAP:g}."
    else:
        text = "Means of the runs that have a value"
        text += ", with bands of two Monte Carlo errors." if n_seeds > 1 else "."
    where = {key: value for key, value in wanted.where.items() if key not in ("best", wanted.by)}
    return f"With {describe(where)}. {text}" if where else text
