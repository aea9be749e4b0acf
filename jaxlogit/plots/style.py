"""The look that every figure shares, with no pyplot and no change to matplotlib's settings."""

import io
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxlogit.text import printable

# Okabe and Ito's palette, which stays distinct under colour blindness; yellow, the faintest, last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
GREY = "#666666"


class _NotebookFigure(Figure):
    """A notebook shows a plain Figure only after pyplot has started a backend."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", dpi=100)


def rendered(figure: Figure, kind: str, dpi: int = 150) -> bytes:
    """Return a figure's file. A PDF embeds TrueType fonts, since journals refuse Type 3."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(image := io.BytesIO(), format=kind, dpi=dpi)
    return image.getvalue()


def new_figure(columns: int = 1, rows: int = 1, shared: bool = False) -> tuple[Figure, Any]:
    """A figure and its axes: one, or an array of them, which may have `shared` scales."""
    figure = _NotebookFigure(
        figsize=(6.4 if columns == 1 else 4.2 * columns, 4), layout="constrained"
    )
    axes = figure.subplots(rows, columns, sharex=shared, sharey=shared)
    for each in figure.axes:
        each.set_prop_cycle(color=COLOURS)
        each.spines[["top", "right"]].set_visible(False)
        each.spines[["left", "bottom"]].set_color(GREY)
        each.tick_params(which="both", color=GREY, labelsize=9)
        each.grid(color="#EAEAEA")
        each.set_axisbelow(True)
    return figure, axes


def ratio_scale(axes: Axes, which: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, with plain numbers at its ticks."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    if high < 5 * low:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def literal(text: object) -> str:
    """Users' text as a label that shows as written: dollar signs would start mathtext."""
    return printable(text).replace("$", r"\$")
