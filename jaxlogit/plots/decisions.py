"""ROC, precision-recall and calibration curves, and what each threshold does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxlogit.inference.metrics import Curve
from jaxlogit.inference.threshold import Choices
from jaxlogit.plots.style import GREY, literal, new_figure

_GUIDE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}
_UNIT = (-0.02, 1.02)
_NAMED_CLASSES = 8  # beyond this the colours repeat
_RESOLUTION = 2000


def plot_curves(curves: Mapping[Any, Curve], panels: Sequence[str], bins: int = 10) -> Figure:
    """A panel for each of "roc", "precision_recall" and "calibration", with a line per class."""
    figure, _ = new_figure(len(panels))
    draw = {"roc": _roc, "precision_recall": _precision_recall, "calibration": _calibration}
    for axes, panel in zip(figure.axes, panels, strict=True):
        lines, notes = zip(
            *(draw[panel](axes, each, bins) for each in curves.values()), strict=True
        )
        if panel != "precision_recall":
            axes.axline((0, 0), slope=1, **_GUIDE)
        if len(curves) <= _NAMED_CLASSES:
            labels = [f"{literal(name)} ({note})" for name, note in zip(curves, notes, strict=True)]
            corner: Any = "lower left" if panel == "precision_recall" else "lower right"
            axes.legend(lines, labels, loc=corner, frameon=False, fontsize=9)
    return figure


def plot_threshold(choices: Choices, chosen: float | None, required: float | None) -> Figure:
    figure, axes = new_figure()
    for name, share in {"precision": choices.precision, "recall": choices.recall}.items():
        axes.plot(*_thinned(choices.thresholds, share.observed), label=name)
    if required is not None:
        axes.axhline(required, label="required", **_GUIDE)
    if chosen is not None:
        axes.axvline(chosen, color="black", linewidth=1, label=f"threshold {chosen:.3g}")
    axes.set(xlabel="threshold", ylabel="on the held-out rows", xlim=_UNIT, ylim=_UNIT)
    axes.legend(loc="lower left", frameon=False, fontsize=9)
    return figure


def _roc(axes: Any, curve: Curve, bins: int) -> tuple[Any, str]:
    axes.set(title="ROC", xlabel="false positive rate", ylabel="recall", xlim=_UNIT, ylim=_UNIT)
    points = _thinned(np.append(0, curve.false_positive_rate), np.append(0, curve.recall))
    return axes.plot(*points)[0], f"AUC {curve.auc:.3f}"


def _precision_recall(axes: Any, curve: Curve, bins: int) -> tuple[Any, str]:
    axes.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    axes.set(xlim=_UNIT, ylim=_UNIT)
    recall, precision = np.append(0, curve.recall), curve.precision
    average = np.diff(recall) @ precision
    # Steps, because precision does not change linearly between two thresholds.
    (line,) = axes.step(*_thinned(recall, np.append(precision[0], precision)), where="pre")
    return line, f"average precision {average:.3f}"


def _calibration(axes: Any, curve: Curve, bins: int) -> tuple[Any, str]:
    axes.set(title="Calibration", xlabel="predicted probability", ylabel="observed rate")
    found = curve.calibration(bins)
    (line,) = axes.plot(found.predicted, found.observed, marker="o", markersize=4)
    return line, f"error {found.error:.3f}"


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that differ visibly from the one before, so that large data draw quickly."""
    cells = np.nan_to_num(np.rint(np.stack([x, y]) * _RESOLUTION), nan=-1)
    keep = np.append(True, np.diff(cells).any(axis=0))
    keep[-1] = True
    return x[keep], y[keep]
