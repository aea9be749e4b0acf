"""Which figures a report has, and the numbers in them."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxlogit.errors import warn
from jaxlogit.plots.experiment import Axis, Line, plot_panels
from jaxlogit.runner.aggregate import describe, label, mean_and_error, run_keys, select, show
from jaxlogit.runner.names import CLOCKS, is_trace
from jaxlogit.runner.overview import own_columns
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.schema import FigureSection, Mark

_LEAST_GAP = 1e-16  # below this, a gap is rounding error
_MOST_CASES, _MOST_PANELS, _MOST_DEFAULT_PANELS, _MOST_OWN_METRICS = 4, 36, 6, 4
_LOGARITHMIC = ("gap", "gradient_norm", "distance", "passes", "passes_to_goal", "seconds_to_goal")
_IDEALS = {"bias": 0.0, "coverage": 0.95, "calibration_slope": 1.0}
_LABELS = {
    "gap": "gap to the optimum",
    "passes": "passes over the data",
    "separated": "share separated",
    "error": "root mean squared error",
    "bias": "bias away from zero",
    "coverage": "coverage of 95% intervals",
}
_OF_GAUSSIAN = {"ratio": "columns per row, d / n", "n": "rows, n", "d": "columns, d"}

_Points = tuple[np.ndarray, ...]  # x, y, and the band's low and high


def draw_figures(experiment: Experiment) -> Iterator[tuple[Figure, str]]:
    """Yield each figure and its caption: first the config's own, then the usual ones."""
    asked = experiment.config.figure
    drawn = {(each.x, each.y) for each in asked}
    usual = [each for each in _usual(experiment) if (each.x, each.y) not in drawn]
    for number, wanted in enumerate([*asked, *usual] if len(experiment.runs) else [], 1):
        table = experiment.traces if is_trace(wanted, experiment.config) else experiment.runs
        if {wanted.x, wanted.y} <= set(table) and (panels := _panels(experiment, wanted)):
            names = _LABELS | (
                _OF_GAUSSIAN if experiment.config.data.generator == "gaussian" else {}
            )
            x, y = (names.get(name, name.replace("_", " ")) for name in (wanted.x, wanted.y))
            scale = wanted.y_scale or ("log" if wanted.y in _LOGARITHMIC else "linear")
            drawing = plot_panels(
                panels,
                wanted.marks,
                title=wanted.title,
                x=Axis(wanted.x_label or x, wanted.x_scale, _categories(experiment, wanted.x)),
                y=Axis(wanted.y_label or y, scale),
                is_trace=table is experiment.traces,
            )
            yield drawing, _caption(experiment, wanted, panels)
        elif number <= len(asked) and experiment.complete:
            among = f" with {describe(wanted.where)}" * bool(wanted.where)
            warn(f"figure[{number}] is not drawn: no run{among} has a value of {wanted.y!r}.")


def _usual(experiment: Experiment) -> Iterator[FigureSection]:
    config, runs, roles = experiment.config, experiment.runs, experiment.roles
    swept = [key for key, values in config.axes.items() if len(values) > 1 and key != "seed"]
    of_data = [key for key in swept if key in roles["data"]]
    if not config.solvers:
        if swept and not config.figure:
            yield from _of_default_fits(experiment, swept, of_data)
        return
    keys = [key for key in swept if key in ("model", *roles["data"], *roles["model"])]
    clocks = [name for name in CLOCKS[1:] if name in experiment.traces]
    traced = runs[runs.run.isin(experiment.traces.run)]
    for case in list(dict.fromkeys(run_keys(traced[keys].to_dict("records"), keys)))[:_MOST_CASES]:
        where: dict[str, Any] = {k: x for k, x in zip(keys, case, strict=False) if x is not None}
        where["best"] = True
        for x in clocks:
            yield FigureSection(x=x, y="gap", where=where, title="Each solver at its best setting")
    for key in swept:
        if key not in ("solver", "model"):
            where = {"best": True} if key in keys else {}
            yield FigureSection(
                x=key, y="gap", where=where, title=f"Final gap by {key.replace('_', ' ')}"
            )


def _of_default_fits(
    experiment: Experiment, swept: list[str], of_data: list[str]
) -> Iterator[FigureSection]:
    """Yield a figure for each main metric. Every setting has its own line or panel."""
    config, runs = experiment.config, experiment.runs

    def suits_an_axis(key: str) -> tuple[int, ...]:
        count = len(config.axes[key])
        return not _categories(experiment, key), count > _MOST_DEFAULT_PANELS, key in of_data, count

    x = max(swept, key=suits_an_axis)
    few = (key for key in of_data if key != x and len(config.axes[key]) <= _MOST_DEFAULT_PANELS)
    panels = next(few, None)
    lines = [key for key in swept if key not in (x, panels)]
    names = own_columns(runs, config)[:_MOST_OWN_METRICS]
    names += ["bias", "error", "coverage", "calibration_slope", "log_loss"]
    for y in [name for name in names if name in runs and runs[name].notna().any()] or ["objective"]:
        marks = [Mark(y=_IDEALS[y])] if y in _IDEALS else []
        yield FigureSection(x=x, y=y, by=lines, panels=panels, marks=marks)


def _line_keys(experiment: Experiment, wanted: FigureSection) -> list[str]:
    """Return what has a line for each value. Different estimators are never averaged."""
    config = experiment.config
    estimators = ["solver", "model", *experiment.roles["model"]] if wanted.by is None else ["model"]
    fixed = [key for key, value in wanted.where.items() if not isinstance(value, list)]
    keys = [
        key
        for key in estimators
        if (config.solvers if key == "solver" else len(config.axes[key]) > 1 and key not in fixed)
        and key not in (wanted.x, wanted.panels)
    ]
    return list(dict.fromkeys([*keys, *wanted.line_keys]))


def _panels(experiment: Experiment, wanted: FigureSection) -> dict[str, list[Line]]:
    axes, keys = experiment.config.axes, _line_keys(experiment, wanted)
    chosen = select(experiment.runs, wanted.where)
    # A line has one colour in every panel, and in every figure with the same lines.
    every = experiment.runs if set(keys) <= {"solver", "model"} else chosen
    places = list(dict.fromkeys(run_keys(every[keys].to_dict("records") or [{}], keys)))
    along = _along_trace if is_trace(wanted, experiment.config) else _along_setting
    found: dict[str, list[Line]] = {}
    for value in axes[wanted.panels][:_MOST_PANELS] if wanted.panels else [None]:
        runs, title = chosen, ""
        if wanted.panels is not None:
            runs = chosen[(chosen[wanted.panels] == value) | chosen[wanted.panels].isna()]
            title = _named(wanted.panels, value, axes[wanted.panels])
        for _, own in runs.groupby(keys or (lambda _: 0), dropna=False, sort=False):
            (values,) = run_keys([own.iloc[0].to_dict()], keys)
            if points := along(experiment, wanted, own):
                name = _line_name(experiment, wanted, dict(zip(keys, values, strict=True)), own)
                found.setdefault(title, []).append(Line(name, places.index(values), *points))
    return found


def _along_trace(
    experiment: Experiment, wanted: FigureSection, runs: pd.DataFrame
) -> _Points | None:
    clock = wanted.x if wanted.x in CLOCKS else "step"
    traces = experiment.traces[experiment.traces.run.isin(runs.run)].dropna(subset=clock)
    if traces.empty or traces[wanted.y].isna().all():
        return None
    times = np.unique(traces[clock])
    times = times[np.unique(np.geomspace(1, len(times), 1000).round().astype(int) - 1)]
    curves = []
    for _, own in traces.groupby("run"):  # a run that has stopped stays where it ended
        latest = np.maximum(own[clock].searchsorted(times, "right") - 1, 0)
        curves.append([_floored(own, name, wanted)[latest] for name in (wanted.x, wanted.y)])
    x, y = np.swapaxes(curves, 0, 1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where all are NaN
        middle = np.nanmedian(y, 0)
        if wanted.x not in CLOCKS:
            return np.nanmedian(x, 0), middle, middle, middle
        return times, middle, np.nanmin(y, 0), np.nanmax(y, 0)


def _along_setting(
    experiment: Experiment, wanted: FigureSection, runs: pd.DataFrame
) -> _Points | None:
    values = experiment.config.axes[wanted.x]
    is_category = bool(_categories(experiment, wanted.x))
    points = []
    for place, value in enumerate(values if is_category else sorted(values)):
        # A model or a solver that does not take the setting is the same all along it.
        own = runs[
            (runs[wanted.x] == value) | (runs[wanted.x].isna() & (not experiment.config.solvers))
        ]
        if own[wanted.y].isna().all():
            continue
        if wanted.y in _LOGARITHMIC:
            heights = list(pd.Series(_floored(own, wanted.y, wanted)).agg(["median", "min", "max"]))
        else:
            mean, error = mean_and_error(own, wanted.y)
            heights = [mean, mean - 2 * error, mean + 2 * error]
        points.append([place if is_category else value, *heights])
    return tuple(np.array(points, float).T) if points else None


def _categories(experiment: Experiment, key: str) -> list[str]:
    """Return the labels of a setting's values, unless they are all numbers."""
    values = experiment.config.axes.get(key, [])
    is_text = any(isinstance(each, bool | str) for each in values)
    return [label(each, values) for each in values] if is_text else []


def _floored(table: pd.DataFrame, name: str, wanted: FigureSection) -> np.ndarray:
    is_floored = name == wanted.y and name in _LOGARITHMIC
    return table[name].to_numpy(float).clip(_LEAST_GAP if is_floored else -np.inf)


def _named(key: str, value: object, among: Sequence[object]) -> str:
    text = label(value, among)
    return (
        text if key in ("solver", "model", "file", "name") else f"{key.replace('_', ' ')} = {text}"
    )


def _line_name(
    experiment: Experiment, wanted: FigureSection, values: dict[str, object], runs: pd.DataFrame
) -> str:
    """A trace also names the solver's settings that all its runs share."""
    config, roles = experiment.config, experiment.roles
    parts = [_named(k, x, config.axes.get(k, [])) for k, x in values.items() if x is not None]
    for key in config.grid if is_trace(wanted, config) and not wanted.panels else ():
        is_solvers = key not in (*values, *roles["data"], *roles["model"])
        if is_solvers and len(shared := runs[key].dropna().unique()) == 1:
            parts.append(f"{key.replace('_', ' ')} {show(shared[0], digits=3)}")
    return ", ".join(parts)


def _caption(experiment: Experiment, wanted: FigureSection, panels: dict[str, list[Line]]) -> str:
    axes, hidden = experiment.config.axes, ("best", *wanted.line_keys)
    where = {
        key: label(value, axes.get(key, [])) if isinstance(value, str) else value
        for key, value in wanted.where.items()
        if key not in hidden
    }
    parts = [f"With {describe(where)}."] if where else []
    has_bands = any((line.high > line.low).any() for lines in panels.values() for line in lines)
    if not (is_trace(wanted, experiment.config) or wanted.y in _LOGARITHMIC):
        bands = ", plus and minus two Monte Carlo errors" if has_bands else ""
        apart = (wanted.x, wanted.panels, *_line_keys(experiment, wanted), *wanted.where, "seed")
        pooled = [key for key in axes if len(axes[key]) > 1 and key not in apart]
        over = f", over all values of {' and '.join(pooled)}" * bool(pooled)
        parts.append(f"Means of the runs that have a value{over}{bands}.")
    elif has_bands:
        parts.append("Lines are medians, and bands the range, over seeds and any other settings.")
    if wanted.y == "gap":
        parts.append(f"Gaps are floored at {_LEAST_GAP:g}.")
    if wanted.panels and len(axes[wanted.panels]) > _MOST_PANELS:
        parts.append(f"Only the first {_MOST_PANELS} panels are drawn.")
    return " ".join(parts)
