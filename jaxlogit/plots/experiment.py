"""Lines with bands: how an experiment's runs converge, and how a metric moves with a setting."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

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


def plot_lines(
    lines: Sequence[Line],
    marks: Sequence[Any],
    *,
    title: str,
    x_label: str,
    y_label: str,
    log_y: bool,
    is_trace: bool,
) -> Figure:
    """`marks` have x, y and label: with both, a point, and with one, a line across."""
    figure, axes = new_figure()
    figure.set_size_inches(6.4, 4.4)
    top = _set_y_axis(axes, lines) if log_y else np.inf
    handles: list[Any] = []
    names = [line.name for line in lines]
    for line in lines:
        dashes, colour = divmod(line.place, len(COLOURS) - 1)
        y, low, high = (np.minimum(each, top) for each in line[-3:])
        if any(_coincide(y, earlier.get_ydata()) for earlier in handles):
            dashes += 1  # so that the line beneath still shows
        style = {"color": COLOURS[colour], "linestyle": _DASHES[dashes % len(_DASHES)]}
        marker = "o" if len(y) == 1 or not is_trace else None
        handles += axes.plot(line.x, y, marker=marker, markersize=4, linewidth=1.7, **style)
        axes.fill_between(line.x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    x = np.concatenate([line.x for line in lines])
    if is_trace and x.max() > 50:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4, subs=range(2, 10))
        axes.set_xlim(0, 1.2 * x.max())
        axes.xaxis.set_major_formatter("{x:,g}")
    elif not is_trace and _is_geometric(x):
        axes.set_xscale("log")
    for mark in marks:
        if (handle := _mark(axes, mark)) and mark.label:
            handles, names = [*handles, handle], [*names, mark.label]
    if len(handles) <= _MOST_IN_LEGEND and names != ["measured"]:
        labels, columns = list(map(literal, names)), 2 if max(map(len, names)) > 24 else 3
        figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )
    axes.set_title(literal(title), loc="left", fontsize=11, fontweight="bold")
    axes.set(xlabel=literal(x_label), ylabel=literal(y_label))
    return figure


def _coincide(y: np.ndarray, other: np.ndarray) -> bool:
    return y.shape == other.shape and np.allclose(y, other, rtol=1e-3, atol=1e-15)


def _set_y_axis(axes: Any, lines: Sequence[Line]) -> float:
    """Returns a height that is off the top, for values that blew up."""
    axes.set_yscale("log")
    values = np.concatenate([each for line in lines for each in line[-3:]])
    values = values[np.isfinite(values) & (values > 0)]
    if len(values) == 0:
        values = np.ones(1)
    top = min(values.max(), _HIGHEST * max(values.min(), 1)) * 3
    axes.set_ylim(values.min() / 3, top)
    return float(top * 1e6)


def _is_geometric(x: np.ndarray) -> bool:
    """Whether these values read better on a logarithmic axis."""
    if x.dtype.kind not in "fi" or x.min() <= 0 or x.max() < 30 * x.min():
        return False
    distinct = np.unique(x)
    return bool(len(distinct) < 3 or np.median(distinct) < 0.3 * x.max())


def _mark(axes: Any, mark: Any) -> Any:
    if mark.x is not None and mark.y is not None:
        style = {"markerfacecolor": "none", "markersize": 9, "markeredgewidth": 1.4}
        return axes.plot(mark.x, mark.y, "D", color=COLOURS[1], **style)[0]
    if mark.x is not None:
        return axes.axvline(mark.x, color=GREY, linestyle="--", linewidth=1.1)
    return mark.y is not None and axes.axhline(mark.y, color=GREY, linestyle=":", linewidth=1.1)
