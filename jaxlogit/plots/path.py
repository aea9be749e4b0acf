"""Coefficients and held-out scores along a path of penalties."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxlogit.plots.style import COLOURS, GREY, literal, new_figure

_NAMED, _MOST_DRAWN = 7, 500
_LONGEST_LABEL = 36


def plot_path(
    penalties: np.ndarray,
    coef: np.ndarray,
    terms: tuple[str, ...],
    classes: np.ndarray,
    mark: float | None = None,
) -> Figure:
    """The coefficients that are largest over the path are named, and the rest are grey."""
    order = np.argsort(penalties)
    lines = coef[order].reshape(len(order), -1)
    sizes = np.nan_to_num(abs(lines) / abs(lines).max(axis=1, keepdims=True, initial=1e-300)).sum(0)
    ranked = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_DRAWN)]
    figure, axes = _against_penalty(penalties, "Coefficient per standard deviation")
    x, marker = penalties[order], "o" if len(order) < 10 else ""
    if len(ranked) > _NAMED:
        axes.plot(x, lines[:, ranked[_NAMED:]], color="#C8C8C8", linewidth=0.7)
    handles, labels = [], []
    for colour, index in zip(COLOURS, ranked[:_NAMED], strict=False):
        k, j = divmod(index, len(terms))
        label = terms[j] if coef.ndim == 2 else f"{classes[k]}: {terms[j]}"
        labels.append(literal(textwrap.wrap(label, _LONGEST_LABEL)[0]))
        handles += axes.plot(x, lines[:, index], color=colour, marker=marker, markersize=3)
    if mark is not None:
        axes.axvline(mark, color=GREY, linestyle="--", linewidth=1)
    if handles:
        figure.legend(handles, labels, frameon=False, fontsize=8, loc="outside right center")
    return figure


def plot_scores(
    penalties: np.ndarray, means: np.ndarray, errors: np.ndarray, best: float, one_se: float
) -> Figure:
    order = np.argsort(penalties)
    x, means, errors = penalties[order], means[order], errors[order]
    figure, axes = _against_penalty(penalties, "Held-out log loss, ± one standard error")
    axes.fill_between(x, means - errors, means + errors, color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(x, means, color=COLOURS[0], marker="o", markersize=3)
    axes.axvline(best, color=COLOURS[1], linestyle="--", label=f"best: {best:.3g}")
    axes.axvline(one_se, color=GREY, linestyle=":", label=f"one standard error: {one_se:.3g}")
    figure.legend(frameon=False, fontsize=9, loc="outside upper center", ncols=2)
    return figure


def _against_penalty(penalties: np.ndarray, label: str) -> tuple[Figure, Any]:
    figure, axes = new_figure()
    if penalties.all():
        axes.set_xscale("log")
    elif penalties.any():
        axes.set_xscale("symlog", linthresh=penalties[penalties > 0].min())
    axes.set(xlabel="Penalty", ylabel=label)
    return figure, axes
