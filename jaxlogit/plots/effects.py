"""Predictions or effects against a variable: curves with bands, or points with intervals."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxlogit.inference.table import Table, spelt
from jaxlogit.plots.coefficients import with_interval
from jaxlogit.plots.style import COLOURS, GREY, literal, new_figure, ratio_scale

_MOST_PANELS, _MOST_LINES, _MOST_POINTS = 12, 24, 100
_FEWEST_ON_A_CURVE = 3


def plot_effects(
    table: Table,
    variables: Mapping[str, Sequence[object]],
    quantity: str,
    panels: Sequence[object] | None = None,
    no_effect: float | None = None,
) -> Figure:
    """Draw each row against the first number that varies, or else the first category.

    The other `variables` tell lines apart, but a few classes get panels if there are lines besides.
    Where `no_effect` is 1, the scale is logarithmic.
    """
    n = len(table.columns["estimate"])
    sizes = {name: len(set(values)) for name, values in variables.items()}
    names = sorted((name for name in sizes if sizes[name] > 1), key=lambda name: name == "class")
    numbers = [name for name in names if name != "class" and _is_continuous(variables[name])]
    across = next(iter([*numbers, *names, *variables]))
    others = [name for name in names if name != across]
    by_class = panels is None and "class" in others[1:] and sizes["class"] <= _MOST_PANELS
    if by_class:
        panels = [spelt(each) for each in variables[others.pop()]]
    lines = [", ".join(spelt(variables[name][j]) for name in others) for j in range(n)]
    panels = [""] * n if panels is None else panels
    titles, legend = list(dict.fromkeys(panels)), list(dict.fromkeys(lines))
    points = 0 if across in numbers else sizes[across]
    for count, most, what in [
        (len(titles), _MOST_PANELS, "panels"),
        (len(legend), _MOST_LINES, "lines"),
        (points, _MOST_POINTS, "categories"),
    ]:
        if count > most:
            raise ValueError(f"The plot would have {count:,} {what}, and the limit is {most}.")

    width = 2 if len(titles) == 4 else min(len(titles), 3)
    figure, _ = new_figure(width, math.ceil(len(titles) / width))
    figure.set_figheight(0.8 + 3.2 * math.ceil(len(titles) / width))
    places = {level: place for place, level in enumerate(dict.fromkeys(variables[across]))}
    x = np.array([places[each] for each in variables[across]] if points else variables[across])
    handles: dict[str, Artist] = {}
    for axes, title in zip(figure.axes, titles, strict=False):
        for index, line in enumerate(legend):
            rows = np.flatnonzero(
                [(a, b) == (title, line) for a, b in zip(panels, lines, strict=True)]
            )
            rows = rows[np.argsort(x[rows], kind="stable")]
            shift = 0.4 * ((index + 0.5) / len(legend) - 0.5) * bool(points)
            own = [table.columns[name][rows] for name in ("estimate", "lower", "upper")]
            handles[line] = _draw(axes, x[rows] + shift, own, index, is_curve=not points)
        if points:
            labels = [literal(spelt(level)) for level in places]
            axes.set_xticks(range(points), labels, rotation=90 * (len("".join(labels)) > 50))
            axes.set_xlim(-0.5, points - 0.5)
        if by_class and axes is not figure.axes[0]:
            axes.sharey(figure.axes[0])
            axes.autoscale(axis="y")
        if no_effect is not None:
            axes.axhline(no_effect, color=GREY, linewidth=1)
        if no_effect == 1:
            ratio_scale(axes, "y")
        axes.set_title(literal(title), fontsize=10)
        axes.set_xlabel(literal(across))
    for axes in figure.axes[len(titles) :]:
        axes.remove()
    for axes in figure.axes[::width]:
        axes.set_ylabel(literal(with_interval(quantity, table)).replace(", with", ",\nwith"))
    if others:
        figure.legend(
            handles.values(),
            map(literal, handles),
            title=literal(", ".join(others)),
            frameon=False,
            loc="outside right center",
        )
    return figure


def _draw(
    axes: Axes, x: np.ndarray, numbers: list[np.ndarray], index: int, is_curve: bool
) -> Artist:
    (estimate, lower, upper), (turn, place) = numbers, divmod(index, len(COLOURS))
    colour = COLOURS[place]
    if is_curve:
        axes.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
        return axes.plot(x, estimate, ("-", "--", ":")[turn], color=colour)[0]
    axes.vlines(x, lower, upper, color=colour)
    return axes.plot(x, estimate, "os^"[turn], color=colour, markersize=5)[0]


def _is_continuous(values: Sequence[object]) -> bool:
    distinct = set(values)
    return len(distinct) >= _FEWEST_ON_A_CURVE and all(isinstance(x, Real) for x in distinct)
