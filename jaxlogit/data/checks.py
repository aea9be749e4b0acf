"""Checks on numbers, each of which names the place and the remedy."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from jaxlogit.core.arrays import namespace
from jaxlogit.data.memory import exceeds_memory
from jaxlogit.data.shards import device_blocks, is_on_devices
from jaxlogit.errors import DataError
from jaxlogit.options import check_number

ROW_COLUMNS = ("counts", "weights", "trials", "offset")
DROP_REMEDY = 'Fill it in, or fit with missing="drop" to leave out incomplete rows.'
SCAN_CELLS = 1 << 20


class RowError(DataError):
    """A fault in one row. Whoever knows where that row came from can restate it with `at`."""

    def __init__(self, fault: str, row: int | np.integer, remedy: str) -> None:
        super().__init__(fault, row, remedy)
        self.fault, self.row, self.remedy = fault, int(row), remedy

    def __str__(self) -> str:
        return str(self.at(f"row {self.row} (counting from 0)"))

    def at(self, place: str) -> DataError:
        return DataError(f"{self.fault} in {place}. {self.remedy}")


def is_sparse(X: Any) -> bool:
    """Without importing SciPy, which another thread may be halfway through."""
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(X)


def stacked(parts: Sequence[Any]) -> Any:
    """The rows of dense matrices, or of sparse ones, as one."""
    if not is_sparse(parts[0]):
        return np.concatenate(parts)
    from scipy import sparse

    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


def refuse_non_finite(X: Any, terms: Sequence[str]) -> None:
    """Raise a DataError that names the first NaN or infinity in X, if there is one."""
    step = max(1, SCAN_CELLS // max(1, X.shape[1]))
    if is_sparse(X):
        for start in range(0, X.nnz, SCAN_CELLS):
            if (bad := np.flatnonzero(~np.isfinite(X.data[start : start + SCAN_CELLS]))).size:
                cell = start + bad[0]
                row = np.searchsorted(X.indptr, cell, side="right") - 1
                refuse_cell(f"Column {terms[X.indices[cell]]!r}", row, X.data[cell])
        return
    blocks: Any = (dense(X[at : at + step]) for at in range(0, X.shape[0], step))
    start = 0
    for block in device_blocks(X, 0, len(X)) if is_on_devices(X) else blocks:
        if not (finite := namespace(block).isfinite(block)).all():
            row, column = divmod(int(finite.argmin()), X.shape[1])
            refuse_cell(f"Column {terms[column]!r}", start + row, float(block[row, column]))
        start += len(block)


def refuse_cell(what: str, row: int | np.integer, value: float = np.nan) -> NoReturn:
    if np.isnan(value):
        raise RowError(f"{what} has a missing value (NaN)", row, DROP_REMEDY)
    raise RowError(f"{what} is infinite ({value})", row, "Correct or remove that row.")


def dense(X: Any) -> np.ndarray:
    """Return a matrix of any storage as a NumPy array, if there is room for that and a copy."""
    if is_sparse(X) and exceeds_memory(16 * X.shape[0] * X.shape[1]):
        raise DataError(
            f"This operation needs the design dense, and {X.shape[0]:,} rows of {X.shape[1]:,} "
            "columns are too large for memory. Use fewer rows, levels or terms."
        )
    return np.asarray(X.toarray() if is_sparse(X) else X)


def as_vector(values: Any, name: str, n_rows: int | None) -> np.ndarray:
    """One value per row, as a NumPy array. A masked entry becomes a missing value."""
    if isinstance(values, str):
        raise DataError(
            f"{name} names a column ({values!r}), but an array has no column names. "
            "Pass the values themselves, or pass the data as a table."
        )
    if type(values) is not np.ndarray:
        values = to_numpy(values, name)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        hint = " The data come first, and then the target." if name == "the target" else ""
        raise DataError(f"{name} must hold one value per row, but has shape {values.shape}.{hint}")
    if n_rows is not None:
        check_length(values, name, n_rows)
    return values


def check_length(values: np.ndarray, name: str, n_rows: int | str) -> None:
    if len(values) != n_rows:
        raise DataError(
            f"The data have {n_rows} rows, but {name} has {len(values)}. "
            "Their lengths must be equal."
        )


def to_numpy(values: Any, name: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        wide = values.astype(float if values.dtype.kind == "f" else object)
        return np.where(values.mask, np.nan, wide.data)
    try:
        array = np.asarray(without_int128(values))
    except ValueError as error:
        raise DataError(f"The rows of {name} differ in length. Make them equal.") from error
    # NumPy turns ["a", nan] into two strings, which would hide the missing value.
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        cells = np.array(values, dtype=object)
        return array if all(isinstance(cell, str) for cell in cells.flat) else cells
    return array


def without_int128(values: Any) -> Any:
    """NumPy and Arrow lack Polars' 128-bit integers. Those past 64 bits become text, and exact."""
    if type(getattr(values, "dtype", None)).__name__ not in ("Int128", "UInt128"):
        return values
    narrow = values.cast(int, strict=False)
    return narrow if narrow.null_count() == values.null_count() else values.cast(str)


def is_missing(value: Any) -> bool:
    """True for None, NaN, NaT and pandas' NA, whose comparisons give no bool."""
    same = value == value
    return value is None or not isinstance(same, bool | np.bool_) or not same


def as_real(values: np.ndarray, name: str) -> np.ndarray:
    """Real numbers as they are. Objects and text become float64, with NaN where missing."""
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind not in "OUST" and not np.can_cast(values.dtype, np.float64):
        kind = "Complex data not supported: " if values.dtype.kind == "c" else ""
        raise DataError(f"{kind}{name} has dtype {values.dtype}. Convert it to real numbers.")
    try:
        return values.astype(np.float64)
    except (ValueError, TypeError):
        numbers = np.empty(values.shape)
    for index, cell in np.ndenumerate(values):
        try:
            numbers[index] = np.nan if is_missing(cell) else float(cell)
        except (ValueError, TypeError):
            column = f", column {index[1]}," if values.ndim == 2 else ""
            raise RowError(
                f"{name}{column} holds {str(cell)!r}, which is not a number,",
                index[0],
                "Correct it. For predictors that are categories, pass a table.",
            ) from None
    return numbers


def as_numbers(values: Any, name: str, n_rows: int | None) -> np.ndarray:
    return as_real(as_vector(values, name, n_rows), name).astype(np.float64, copy=False)


def is_listed(values: np.ndarray, na_values: Sequence[str]) -> np.ndarray:
    """Which cells `na_values` lists. A number is compared in the cells' own precision."""
    numbers = []
    for text in na_values:
        with suppress(ValueError):
            numbers.append(float(text))
    if values.dtype.kind in "OUT":
        wanted = {*na_values, *numbers}
        return np.vectorize(wanted.__contains__, [bool])(values)
    if values.dtype.kind not in "fiu":
        return np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        return np.isin(
            values, np.array(numbers, values.dtype if values.dtype.kind == "f" else float)
        )


def blanked(values: np.ndarray, na_values: Sequence[str] | None) -> np.ndarray:
    """The values, with NaN for those that `na_values` lists."""
    if not na_values or not (listed := is_listed(values, na_values)).any():
        return values
    return np.where(listed, np.nan, values if values.dtype.kind in "fiu" else values.astype(object))


def snapped(values: np.ndarray) -> np.ndarray:
    """With numbers that only rounding keeps from being whole, such as 44 / 69 * 69, made whole."""
    whole = np.rint(values)
    with np.errstate(invalid="ignore"):
        return np.where(abs(values - whole) <= 1e-12 + 2e-7 * abs(whole), whole, values)


def checked_row_columns(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Counts, weights, trials and an offset. Values that one of them cannot take are refused."""
    checked = {}
    for name, values in columns.items():
        if not (finite := np.isfinite(values)).all():
            refuse_cell(name, finite.argmin(), values[finite.argmin()])
        if name != "offset":
            refuse_where(values < 0, values, f"{name} is negative", "It must be 0 or more.")
        if name in ("counts", "trials") and (values != np.rint(values)).any():
            values, remedy = snapped(values), "Use weights for fractional importance."
            refuse_where(values != np.rint(values), values, f"{name} is not whole", remedy)
        checked[name] = values
    return checked


def refuse_where(bad: np.ndarray, values: np.ndarray, fault: str, remedy: str) -> None:
    if bad.any():
        raise RowError(f"{fault} ({values[bad.argmax()]:.15g})", bad.argmax(), remedy)


def one_number(trials: object) -> float | None:
    """`trials` as a number, if it is the same for every row and not a column or an array."""
    if not (isinstance(trials, Real) or getattr(trials, "shape", None) == ()):
        return None
    check_number("trials", trials, least=1)
    return float(np.asarray(trials))


def refuse_other_order(data: Any, columns: dict[str, Any]) -> None:
    """Rows pair by position. A pandas Series whose index says otherwise leaves that in doubt."""
    own = data.index if hasattr(type(data), "iloc") else None
    for name, values in columns.items():
        if own is None or not hasattr(type(values), "iloc") or own.equals(values.index):
            continue
        if len(own) == len(values) and own.isin(values.index).all():
            raise DataError(
                f"The data and {name} have the same pandas index in different orders. Pair them by "
                "label with .loc[data.index], or by position with .to_numpy()."
            )
