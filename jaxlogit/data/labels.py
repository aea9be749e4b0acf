"""From labels of any type to classes and codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.data.checks import RowError, as_real, is_missing, refuse_cell, refuse_where
from jaxlogit.errors import DataError, suggest
from jaxlogit.options import DataOptions

MAX_CLASSES = 2000
ALL_ZERO = "All weights, counts or trials are zero. Some rows must have positive ones."
CONTINUOUS = (
    "Logistic regression needs class labels. For successes out of several attempts, "
    "pass the number of successes as the target, with trials."
)


class Tally(NamedTuple):
    """The distinct labels of some rows, sorted. Tallies of different rows merge."""

    labels: np.ndarray
    live: np.ndarray | None  # whether each label has a row of positive weight; None if all do
    size: float  # rows, with counts applied

    def to_json(self) -> list[Any]:
        live = None if self.live is None else self.live.tolist()
        return [labels_to_json(self.labels), live, self.size]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Tally":
        live = None if saved[1] is None else np.array(saved[1], dtype=bool)
        return cls(labels_from_json(saved[0]), live, saved[2])


def tally(y: np.ndarray, columns: Mapping[str, np.ndarray]) -> tuple[Tally, np.ndarray]:
    """Tally the labels. Also returns each row's index among them, or its share of successes."""
    counted = None
    for name in ("counts", "weights", "trials"):
        if name in columns:
            counted = columns[name] > 0 if counted is None else counted & (columns[name] > 0)
    size = float(columns["counts"].sum()) if "counts" in columns else len(y)
    if "trials" in columns:
        share = success_share(y, columns["trials"])
        live = np.array([(share[counted] < 1).any(), (share[counted] > 0).any()])
        return Tally(np.array([0, 1]), live, size), share
    labels, codes = factorize(y)
    if counted is None or counted.all():
        return Tally(labels, None, size), codes
    return Tally(labels, np.bincount(codes[counted], minlength=len(labels)) > 0, size), codes


def merge(tallies: Sequence[Tally]) -> Tally:
    tallies = [each for each in tallies if len(each.labels)] or tallies[:1]
    if len(tallies) == 1:
        return tallies[0]
    same_sort = len({each.labels.dtype.kind in "fiub" for each in tallies}) == 1
    parts = [each.labels if same_sort else each.labels.astype(object) for each in tallies]
    labels, codes = factorize(np.concatenate(parts))
    live = [np.ones(len(each.labels), bool) if each.live is None else each.live for each in tallies]
    counted = np.bincount(codes[np.concatenate(live)], minlength=len(labels)) > 0
    return Tally(labels, counted, sum(each.size for each in tallies))


def success_share(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    remedy = "With trials, the target counts successes: a whole number from 0 to trials."
    try:
        y = as_real(successes, "The target").astype(np.float64, copy=False)
    except RowError as error:
        raise RowError(error.fault, error.row, remedy) from None
    if np.isnan(y).any():
        refuse_cell("The target", np.isnan(y).argmax())
    refuse_where((y < 0) | (y != np.rint(y)), y, "The target is not a count", remedy)
    refuse_where(y > trials, y, "The target has more successes than trials", remedy)
    return y / np.maximum(trials, 1)


def missing_labels(y: np.ndarray) -> np.ndarray:
    return np.array([is_missing(label) for label in y], bool) if y.dtype == object else y != y


def factorize(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels and each row's index among them, without sorting the rows."""
    kind = y.dtype.kind
    if kind in "cV":
        as_real(y, "The target")
    if kind == "O":
        return factorize_objects(y)
    if len(y) == 0:
        return y, np.zeros(0, np.int8)
    is_first = y == y[0]
    other = is_first.argmin()
    is_other = y == y[other]
    if other and np.count_nonzero(is_first) + np.count_nonzero(is_other) == len(y):
        order, is_last = ([0, other], is_other) if y[0] < y[other] else ([other, 0], is_first)
        if kind == "f" and np.isinf(y[order]).any():
            refuse_cell("The target", np.isinf(y).argmax(), np.inf)
        return y.take(order), is_last.view(np.int8)
    if kind in "fiu":
        low, high = y.min().item(), y.max().item()
        if not np.isfinite([float(low), float(high)]).all():
            refuse_cell("The target", row := np.isfinite(y).argmin(), y[row])
        if high - low < 1 << 16 and abs(low) < 1 << 52:
            whole = y.astype(np.int64, copy=False)
            if kind != "f" or np.array_equal(whole, y):
                steps = whole - int(low) if low else whole
                seen = np.bincount(steps) > 0
                labels = (np.flatnonzero(seen) + int(low)).astype(y.dtype)
                codes = steps if seen.all() else (seen.cumsum() - 1)[steps]
                return labels, codes.astype(code_dtype(len(labels)))
    elif kind in "mM" and np.isnat(y).any():
        refuse_cell("The target", np.isnat(y).argmax())
    labels = np.unique(y)
    return labels, np.searchsorted(labels, y).astype(code_dtype(len(labels)))


def factorize_objects(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        distinct = set(y)
        if any(is_missing(label) for label in distinct):
            refuse_cell("The target", missing_labels(y).argmax())
        ordered = sorted(distinct)
    except TypeError as error:
        kinds = " and ".join(sorted({type(label).__name__ for label in y}))
        raise DataError(
            f"The target's labels ({kinds}) cannot be sorted. Make them all numbers or all text."
        ) from error
    index = {label: code for code, label in enumerate(ordered)}
    codes = np.fromiter(map(index.__getitem__, y), code_dtype(len(ordered)), len(y))
    if all(isinstance(label, int | float | np.number | np.bool_) for label in ordered):
        labels = np.array(ordered)
        if labels.dtype.kind == "f" and np.isinf(labels).any():
            refuse_cell("The target", np.isinf(labels)[codes].argmax(), np.inf)
        return labels, codes
    return np.fromiter(ordered, object, len(ordered)), codes


def code_dtype(n_classes: int) -> Any:
    return np.int8 if n_classes < 128 else np.int32


def choose_classes(found: Tally, options: DataOptions) -> tuple[np.ndarray, Any, Any]:
    """Check the labels of all the rows, and return the classes, the positive and the reference."""
    classes = found.labels if found.live is None else found.labels[found.live]
    if len(classes) < 2:
        refuse_one_class(found, classes)
    labels = as_list(classes)
    positive, reference = options.positive, options.reference
    if positive is not None:
        positive = find_label("positive", positive, labels)
    if reference is not None:
        reference = find_label("reference", reference, labels)
    if len(labels) == 2:
        if positive is None:
            positive = 1 if reference is None else 1 - reference
        if positive == reference:
            raise DataError("positive and reference name the same class. Give only one of them.")
        return classes, labels[positive], labels[1 - positive]
    refuse_continuous(classes, found.size)
    for name in ("positive", "offset"):
        if getattr(options, name) is not None:
            raise DataError(
                f"{name} needs two classes, but the target has {len(labels)}: {preview(labels)}. "
                f"Leave out {name}, or recode the target. reference names a baseline class."
            )
    return classes, None, labels[-1 if reference is None else reference]


def as_list(labels: np.ndarray) -> list[Any]:
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def refuse_one_class(found: Tally, classes: np.ndarray) -> None:
    if len(found.labels) == 0:
        raise DataError("The data have no rows to fit (0 samples).")
    if len(classes) == 0:
        raise DataError(ALL_ZERO)
    among = " among rows of positive weight" if len(found.labels) > 1 else ""
    raise DataError(
        f"The target has only one class{among}: {preview(classes.tolist())}. "
        "A fit needs rows of at least two classes."
    )


def refuse_continuous(classes: np.ndarray, size: float) -> None:
    fractional = classes.dtype.kind == "f" and (classes != np.rint(classes)).any()
    if fractional or len(classes) > min(MAX_CLASSES, max(20, size / 3)):
        raise DataError(
            f"The target looks continuous, or like an identifier: it has {len(classes):,} distinct "
            f"values ({preview(classes[:6].tolist())}). {CONTINUOUS}"
        )


def preview(labels: Sequence[Any]) -> str:
    return ", ".join(map(repr, labels[:5])) + (", ..." if len(labels) > 5 else "")


def find_label(keyword: str, wanted: Any, labels: list[Any]) -> int:
    """The index of a label. Text, as from a command line, also matches a label spelt that way."""
    for index, label in enumerate(labels):
        if label == wanted:
            return index
    for index, label in enumerate(labels):
        spellings = {str(label)}
        if isinstance(label, int | float):
            spellings |= {str(label).lower(), str(label).upper(), f"{label:.15g}", f"{label:+.15g}"}
        if str(wanted) in spellings:
            return index
    raise DataError(f"{keyword}={wanted!r} is not one of the classes. {suggest(wanted, labels)}")


def recode(found: Tally, codes: np.ndarray, classes: np.ndarray, positive: Any) -> np.ndarray:
    """Turn what `tally` returned for each row into the model's y."""
    flip = positive is not None and positive == classes[0]
    if found.labels is not classes and codes.dtype.kind != "f":
        index = {label: code for code, label in enumerate(classes.tolist())}
        lookup = np.zeros(len(found.labels), code_dtype(len(classes)))
        for code, label in enumerate(found.labels.tolist()):
            if label in index:
                lookup[code] = index[label]
            elif found.live is None or found.live[code]:
                raise RowError(
                    f"The target has a label that the fit never saw ({label!r})",
                    int((codes == code).argmax()),
                    f"The classes are {preview(list(index))}.",
                )
        codes = lookup[codes]
    return 1 - codes if flip else codes


def labels_to_json(labels: np.ndarray) -> dict[str, Any]:
    if labels.dtype.kind in "mMS":
        values = [x.decode("latin-1") for x in labels] if labels.dtype.kind == "S" else None
        return {"dtype": labels.dtype.str, "values": values or labels.astype(np.int64).tolist()}
    values = [x.item() if isinstance(x, np.generic) else x for x in labels.tolist()]
    if not all(isinstance(value, str | int | float) for value in values):
        raise ValueError(
            f"Labels of type {type(values[0]).__name__} cannot be written as JSON. "
            "Convert them to text or numbers before fitting."
        )
    dtype = {"U": "str", "T": "object"}.get(labels.dtype.kind, labels.dtype.name)
    return {"dtype": dtype, "values": values}


def labels_from_json(saved: dict[str, Any]) -> np.ndarray:
    dtype, values = np.dtype(saved["dtype"]), saved["values"]
    if dtype.kind not in "fiubUOSmM" or not all(isinstance(x, str | int | float) for x in values):
        raise ValueError("the labels are not plain values")
    if dtype.kind == "S":
        return np.array([value.encode("latin-1") for value in values], dtype="S")
    return np.array(values, dtype="U" if dtype.kind == "U" else dtype)
