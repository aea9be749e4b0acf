"""Estimates with their intervals, one line for each term."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxlogit.inference.layout import INTERCEPT
from jaxlogit.inference.table import Table, spelt
from jaxlogit.plots.style import COLOURS, GREY, literal, new_figure, ratio_scale

MOST_TERMS = 60
_LONGEST_LABEL = 50


def plot_coefficients(
    table: Table, intercept: bool = False, quantity: str = "Estimate", is_ratio: bool = False
) -> Figure:
    """The intercept is left out unless asked for, as it would set the scale."""
    columns = table.columns
    terms, values = np.array(columns["term"], object), columns["estimate"]
    others = {name: x for name, x in table.labels.items() if name != "term"}
    classes = np.array([", ".join(spelt(x[j]) for x in others.values()) for j in range(len(terms))])
    shown = np.flatnonzero((terms != INTERCEPT) | intercept | (terms == INTERCEPT).all())
    title, count = table.heading[0], len(set(terms[shown]))
    if count > MOST_TERMS:
        title += f" (the strongest {MOST_TERMS} of {count:,} terms)"
        sizes = abs(np.where(np.isnan(columns["statistic"]), values, columns["statistic"]))
        ranked = dict.fromkeys(terms[shown[np.argsort(-np.nan_to_num(sizes[shown]))]])
        shown = shown[np.isin(terms[shown], list(ranked)[:MOST_TERMS])]
    names = list(dict.fromkeys(terms[shown]))
    groups = list(dict.fromkeys(classes))
    figure, axes = new_figure()
    figure.set_figheight(min(1.6 + len(names) * (0.15 + 0.12 * len(groups)), 30))
    handles = []
    for index, group in enumerate(groups):
        own = shown[classes[shown] == group]
        shift = 0.7 * ((index + 0.5) / len(groups) - 0.5)
        places = np.array([names.index(terms[j]) for j in own]) + shift
        colour = COLOURS[index % len(COLOURS)]
        axes.hlines(places, columns["lower"][own], columns["upper"][own], color=colour)
        handles += axes.plot(values[own], places, "o", color=colour, markersize=4)
        for place, value in zip(places, values[own], strict=True):
            if not np.isfinite(value):
                _write_value(axes, place, value, colour)
    axes.axvline(float(is_ratio), color=GREY, linewidth=1)
    if is_ratio:
        ratio_scale(axes, "x")
    short = [n if len(n) <= _LONGEST_LABEL else n[: _LONGEST_LABEL - 3] + "..." for n in names]
    axes.set_yticks(range(len(names)), list(map(literal, short)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlabel(with_interval(quantity, table))
    figure.suptitle("\n".join(map(literal, textwrap.wrap(title, 70))), fontsize=10)
    if len(groups) > 1:
        labels, title = list(map(literal, groups)), literal(", ".join(others))
        figure.legend(handles, labels, title=title, frameon=False, loc="outside right center")
    return figure


def with_interval(quantity: str, table: Table) -> str:
    """Return an axis's label."""
    has_intervals = bool(np.isfinite(table.columns["lower"]).any())
    return quantity + has_intervals * f", with its {100 * table.level:g}% interval"


def _write_value(axes: Any, place: float, value: float, colour: str) -> None:
    """An infinite estimate goes at its edge, and a missing one in the middle."""
    side = 0.5 if np.isnan(value) else 0.96 if value > 0 else 0.04
    text = "not estimated" if np.isnan(value) else f"{value:+}"
    where = axes.get_yaxis_transform()
    axes.text(side, place, text, color=colour, transform=where, ha="center", va="center")
