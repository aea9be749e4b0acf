"""Labels of any type: their distinct values, their order, and their spelling as text or JSON."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxlogit.data.checks import RowError, as_real, is_missing, refuse_cell
from jaxlogit.data.names import spell
from jaxlogit.errors import DataError, suggest

if TYPE_CHECKING:
    import pandas as pd

# As in C(y, levels=[...]); by a categorical; or by one that is marked as ordered.
Order = Literal["listed", "categorical", "ranked"]


def declared_order(values: Any) -> list[str]:
    """The categories of a pandas categorical, a Polars Enum or an ordered Arrow dictionary."""
    is_frame = hasattr(values, "iloc") and values.shape[1:] == (1,)
    column = values.iloc[:, 0] if is_frame else values
    if type(getattr(column, "dtype", None)).__name__ in ("CategoricalDtype", "Enum"):
        return [spell(level) for level in column.dtype.categories]
    if getattr(getattr(column, "type", None), "ordered", False):
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        return [spell(level) for level in whole.dictionary.to_pylist()]
    return []


def kind_of_order(values: Any) -> Order:
    """How a target whose order is declared declares it."""
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    if type(dtype).__name__ == "Enum" or getattr(dtype, "ordered", False):
        return "ranked"
    return "categorical" if type(dtype).__name__ == "CategoricalDtype" else "listed"


def argsort_by(order: Sequence[object], labels: Sequence[object]) -> list[int]:
    """The labels' indices in a declared order. Any that it omits keep their order, at the end."""
    if not len(order):
        return list(range(len(labels)))
    rank = {spell(level): j for j, level in enumerate(order)}
    return sorted(range(len(labels)), key=lambda j: rank.get(spell(labels[j]), len(rank)))


def missing_labels(y: np.ndarray) -> np.ndarray:
    return np.array([is_missing(label) for label in y], bool) if y.dtype == object else y != y


def factorize(y: np.ndarray, name: str = "The target") -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels and each row's index among them."""
    if hasattr(y, "categories"):
        return factorize_categorical(y, name)
    kind = y.dtype.kind
    if kind in "cV":
        as_real(y, name)
    if kind == "O":
        return factorize_objects(y, name)
    if len(y) == 0:
        return y, np.zeros(0, np.int8)
    is_first = y == y[0]
    other = is_first.argmin()
    is_other = y == y[other]
    if other and np.count_nonzero(is_first) + np.count_nonzero(is_other) == len(y):
        order, is_last = ([0, other], is_other) if y[0] < y[other] else ([other, 0], is_first)
        if kind != "f" or np.isfinite(y[order]).all():  # two classes, which need no sorting
            return y.take(order), is_last.view(np.int8)
    if kind == "i" and 0 <= y.min() <= y.max() < 1 << 16:
        is_used = np.bincount(y) > 0
        labels = np.flatnonzero(is_used).astype(y.dtype)
        return labels, (is_used.cumsum() - 1).astype(code_dtype(len(labels)))[y]
    if kind in "fmM" and not (finite := np.isfinite(y)).all():
        refuse_cell(name, row := finite.argmin(), y[row] if kind == "f" else np.nan)
    labels = np.unique(y)
    return labels, np.searchsorted(labels, y).astype(code_dtype(len(labels)))


def factorize_categorical(y: "pd.Categorical", name: str) -> tuple[np.ndarray, np.ndarray]:
    """By way of its integer codes, which is quicker than hashing each row's text."""
    used, codes = factorize(y.codes)
    try:
        labels, order = factorize(y.categories.to_numpy()[used], name)
    except RowError as error:
        raise RowError(error.fault, (codes == error.row).argmax(), error.remedy) from None
    return labels, order[codes]


def factorize_objects(y: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        distinct = set(y)
        if any(is_missing(label) for label in distinct):
            refuse_cell(name, missing_labels(y).argmax())
        ordered = sorted(distinct)
    except TypeError as error:
        kinds = " and ".join(sorted({type(label).__name__ for label in y}))
        raise DataError(
            f"{name} has labels ({kinds}) that cannot be sorted. Make them all numbers or all text."
        ) from error
    index = {label: code for code, label in enumerate(ordered)}
    codes = np.fromiter(map(index.__getitem__, y), code_dtype(len(ordered)), len(y))
    if all(isinstance(label, int | float | np.number | np.bool_) for label in ordered):
        numbers = np.array(ordered)
        return (numbers, codes) if numbers.dtype == object else factorize(numbers[codes], name)
    return np.fromiter(ordered, object, len(ordered)), codes


def code_dtype(n_classes: int) -> type[np.integer]:
    return np.int8 if n_classes < 128 else np.int32


def as_list(labels: np.ndarray) -> list[Any]:
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def preview(labels: Sequence[Any]) -> str:
    return ", ".join(map(repr, labels[:5])) + (", ..." if len(labels) > 5 else "")


def find_label(source: str, wanted: object, labels: list[Any]) -> int:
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
    raise DataError(f"{source}{wanted!r} is not one of the classes. {suggest(wanted, labels)}")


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
