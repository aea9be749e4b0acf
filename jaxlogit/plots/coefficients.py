"""Estimates with their intervals, one line for each term."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from jaxlogit.inference.layout import INTERCEPT
from jaxlogit.inference.table import Table
from jaxlogit.plots.style import COLOURS, GREY, literal, new_figure

_MOST_TERMS = 60
_LONGEST_LABEL = 50


def plot_coefficients(table: Table, intercept: bool = False) -> Figure:
    """The intercept is left out unless asked for, as it would set the scale."""
    columns = table.columns
    terms, values = np.array(columns["term"], object), columns["estimate"]
    classes = np.array(columns.get("class", [None] * len(terms)), object)
    names = list(dict.fromkeys(terms))
    names = [name for name in names if intercept or name != INTERCEPT] or names
    title = table.heading[0]
    if len(names) > _MOST_TERMS:
        sizes = np.nan_to_num(
            abs(np.where(np.isnan(columns["statistic"]), values, columns["statistic"]))
        )
        ranked = [name for name in dict.fromkeys(terms[np.argsort(-sizes)]) if name in names]
        title += f" (the strongest {_MOST_TERMS} of {len(names):,} terms)"
        names = [name for name in names if name in ranked[:_MOST_TERMS]]
    groups = list(dict.fromkeys(classes))
    figure, axes = new_figure()
    figure.set_figheight(min(1.6 + len(names) * (0.15 + 0.12 * len(groups)), 30))
    handles = []
    for index, group in enumerate(groups):
        own = [j for j in np.flatnonzero(classes == group) if terms[j] in names]
        shift = 0.7 * ((index + 0.5) / len(groups) - 0.5)
        places = np.array([names.index(terms[j]) for j in own]) + shift
        colour = COLOURS[index % len(COLOURS)]
        axes.hlines(places, columns["lower"][own], columns["upper"][own], color=colour)
        handles += axes.plot(values[own], places, "o", color=colour, markersize=4)
        for place, value in zip(places, values[own], strict=True):
            if not np.isfinite(value):
                side = 0.5 if np.isnan(value) else 0.96 if value > 0 else 0.04
                text = "not estimated" if np.isnan(value) else f"{value:+}"
                where = axes.get_yaxis_transform()
                axes.text(
                    side, place, text, color=colour, transform=where, ha="center", va="center"
                )
    axes.axvline(0, color=GREY, linewidth=1)
    short = [n if len(n) <= _LONGEST_LABEL else n[: _LONGEST_LABEL - 3] + "..." for n in names]
    axes.set_yticks(range(len(names)), list(map(literal, short)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    has_intervals = bool(np.isfinite(columns["lower"]).any())
    axes.set_xlabel("Estimate" + has_intervals * f", with its {100 * table.level:g}% interval")
    figure.suptitle("\n".join(map(literal, textwrap.wrap(title, 70))), fontsize=10)
    if len(groups) > 1:
        labels = list(map(literal, groups))
        figure.legend(handles, labels, title="class", frameon=False, loc="outside right center")
    return figure
