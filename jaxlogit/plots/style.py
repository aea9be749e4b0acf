"""The look that every figure shares, with no pyplot and no change to matplotlib's settings."""

import io
from typing import Any

from matplotlib.figure import Figure

from jaxlogit.text import printable

# Okabe and Ito's palette, which stays distinct under colour blindness; yellow, the faintest, last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
GREY = "#666666"


class _Figure(Figure):
    """A notebook shows a plain Figure only after pyplot has started a backend."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(columns: int = 1) -> tuple[Figure, Any]:
    """A figure and its axes: one, or an array of `columns` side by side."""
    figure = _Figure(figsize=(6.4 if columns == 1 else 4.2 * columns, 4), layout="constrained")
    axes = figure.subplots(1, columns)
    for each in figure.axes:
        each.set_prop_cycle(color=COLOURS)
        each.spines[["top", "right"]].set_visible(False)
        each.spines[["left", "bottom"]].set_color(GREY)
        each.tick_params(which="both", color=GREY, labelsize=9)
        each.grid(color="#EAEAEA")
        each.set_axisbelow(True)
    return figure, axes


def literal(text: object) -> str:
    """Users' text as a label that shows as written: dollar signs would start mathtext."""
    return printable(text).replace("$", r"\$")
