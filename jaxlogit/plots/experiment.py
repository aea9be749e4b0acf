"""Lines with bands: how an experiment's runs converge, and how a metric moves with a setting."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ruler
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxlogit.plots.style import COLOURS, GREY, literal, new_figure

_HIGHEST = 1e4  # on a logarithmic axis, runs that blow up would squash the rest
_DASHES = ("-", "--", ":", "-.")
_MOST_IN_LEGEND = 16


class Line(NamedTuple):
    name: str
    place: int  # in the cycle of colours, so that a solver looks the same in every figure
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Axis(NamedTuple):
    label: str
    scale: str | None = None  # None suits it to the values
    categories: Sequence[str] = ()  # the labels of 0, 1, 2 and so on


class Marked(Protocol):
    """With both coordinates a point, and with one a line across."""

    x: float | None
    y: float | None
    label: str


def plot_panels(
    panels: Mapping[str, Sequence[Line]],
    marks: Sequence[Marked],
    *,
    title: str,
    x: Axis,
    y: Axis,
    is_trace: bool,
) -> Figure:
    """Return a figure with a panel for each title, on shared scales and with one legend."""
    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    figure, _ = new_figure(columns, rows, shared=True)
    figure.set_size_inches(
        (6.4, 4.4) if len(panels) == 1 else (0.6 + 3.2 * columns, 1.3 + 2.6 * rows)
    )
    every = [line for lines in panels.values() for line in lines]
    legend: dict[tuple[int, str], Line2D | None] = {}
    top = _set_y_scale(figure.axes[0], every, y.scale or "linear")
    places = sorted({line.place for line in every})
    for index, (axes, (name, lines)) in enumerate(zip(figure.axes, panels.items(), strict=False)):
        for line in lines:
            if x.categories:  # side by side, within each category
                shift = (places.index(line.place) - (len(places) - 1) / 2) * 0.5 / len(places)
                line = line._replace(x=line.x + shift)
            legend[line.place, line.name] = _draw(axes, line, top, is_trace, bool(x.categories))
        for mark in marks:
            legend[len(every) + max(places), mark.label] = _mark(axes, mark)
        axes.set_title(literal(name), fontsize=10)
        axes.set_ylabel(literal(y.label) if index % columns == 0 else "")
        if index + columns >= len(panels):
            axes.set_xlabel(literal(x.label))
            axes.tick_params(labelbottom=True)
    for axes in figure.axes[len(panels) :]:
        axes.remove()
    _set_x_scale(figure, np.concatenate([line.x for line in every]), x, is_trace)
    entries = {
        name: drawn for place, name in sorted(legend) if name and (drawn := legend[place, name])
    }
    if 0 < len(entries) <= _MOST_IN_LEGEND:
        labels, longest = list(map(literal, entries)), max(map(len, entries))
        across = 2 if longest > 24 else 3 if longest > 14 else 4
        style: dict[str, Any] = {"ncols": across + (columns > 2), "frameon": False, "fontsize": 9}
        figure.legend(entries.values(), labels, loc="outside lower center", **style)
    if title:
        figure.suptitle(literal(title), x=0.01, ha="left", fontsize=11, fontweight="bold")
    return figure


def _draw(axes: Axes, line: Line, top: float, is_trace: bool, is_category: bool) -> Line2D:
    dashes, colour = divmod(line.place, len(COLOURS) - 1)
    y, low, high = (np.minimum(each, top) for each in line[-3:])
    if is_category:
        axes.vlines(line.x, low, high, color=COLOURS[colour])
        return axes.plot(line.x, y, "os^D"[dashes % 4], color=COLOURS[colour], markersize=5)[0]
    if any(_coincide(y, np.asarray(earlier.get_ydata())) for earlier in axes.lines):
        dashes += 1  # so that the line beneath still shows
    axes.fill_between(line.x, low, high, color=COLOURS[colour], alpha=0.18, linewidth=0)
    marker, style = "o" if len(y) == 1 or not is_trace else "", _DASHES[dashes % len(_DASHES)]
    drawn = axes.plot(line.x, y, style + marker, color=COLOURS[colour], markersize=4, linewidth=1.7)
    return drawn[0]


def _set_x_scale(figure: Figure, values: np.ndarray, axis: Axis, is_trace: bool) -> None:
    axes, values = figure.axes[0], values[np.isfinite(values)].astype(float)
    if axis.categories:
        axes.set_xticks(range(len(axis.categories)), list(map(literal, axis.categories)))
        axes.set_xlim(-0.5, len(axis.categories) - 0.5)
        if len(axis.categories) * max(map(len, axis.categories)) * len(figure.axes) ** 0.5 > 50:
            for each in figure.axes:
                each.tick_params("x", labelrotation=40)
                for text in each.get_xticklabels():
                    text.set_horizontalalignment("right")
        return
    least = values[values > 0].min(initial=np.inf)
    is_long = is_trace and values.min(initial=0) == 0 and values.max(initial=0) > 50 * least
    scale = axis.scale or ("symlog" if is_long else "log" if _is_geometric(values) else "linear")
    if scale == "symlog":
        most = values.max(initial=0)
        linear = 1 if most > 50 or most == 0 else 10 ** np.floor(np.log10(max(least, most / 300)))
        axes.set_xscale(scale, linthresh=linear, linscale=0.4, subs=range(2, 10))
        axes.xaxis.set_major_formatter("{x:,.10g}")
        if values.min(initial=0) == 0 < most:
            axes.set_xlim(0, 1.2 * most)
    elif scale == "log":
        axes.set_xscale(scale, nonpositive="mask")
        _number_plainly(axes.xaxis, values[values > 0])


def _number_plainly(ruler: Ruler, values: np.ndarray) -> None:
    """Write 60 and 200 on a short logarithmic axis, which has too few powers of ten to read."""
    if len(values) and (span := values.max() / values.min()) < 30:
        even = MaxNLocator(6, steps=[1, 2, 5, 10])
        ruler.set_major_locator(LogLocator(subs=(1, 2, 5)) if span > 5 else even)
        ruler.set_minor_locator(NullLocator())
        ruler.set_major_formatter("{x:,.10g}")


def _coincide(y: np.ndarray, other: np.ndarray) -> bool:
    return y.shape == other.shape and np.allclose(y, other, rtol=1e-3, atol=1e-15)


def _set_y_scale(axes: Axes, lines: Sequence[Line], scale: str) -> float:
    """Return a height that is off the top, for values that blew up."""
    axes.set_yscale(scale)
    if scale != "log":
        return np.inf
    values = np.concatenate([each for line in lines for each in line[-3:]])
    values = values[np.isfinite(values) & (values > 0)]
    if len(values) == 0:
        values = np.ones(1)
    _number_plainly(axes.yaxis, values)
    top = min(values.max(), _HIGHEST * max(values.min(), 1)) * 3
    if values.max() > 100 * values.min():
        axes.set_ylim(values.min() / 3, top)
    return float(top * 1e6)


def _is_geometric(x: np.ndarray) -> bool:
    """Whether these values read better on a logarithmic axis."""
    if not len(x) or x.min() <= 0 or x.max() < 30 * x.min():
        return False
    distinct = np.unique(x)
    return bool(len(distinct) < 3 or np.median(distinct) < 0.3 * x.max())


def _mark(axes: Axes, mark: Marked) -> Line2D | None:
    if mark.x is not None and mark.y is not None:
        style: dict[str, Any] = {"markerfacecolor": "none", "markersize": 9, "markeredgewidth": 1.4}
        return axes.plot(mark.x, mark.y, "D", color=COLOURS[1], **style)[0]
    if mark.x is not None:
        return axes.axvline(mark.x, color=GREY, linestyle="--", linewidth=1.1)
    if mark.y is not None:
        return axes.axhline(mark.y, color=GREY, linestyle=":", linewidth=1.1)
    return None
