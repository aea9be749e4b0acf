"""Arrays as input. X is neither copied nor read, and pandas is not imported."""

import os
from typing import Any

import jax
import numpy as np

from jaxlogit.core.arrays import namespace
from jaxlogit.data import labels
from jaxlogit.data.checks import (
    ROW_COLUMNS,
    RowError,
    as_numbers,
    as_real,
    as_vector,
    check_row_columns,
    is_sparse,
    refuse_cell,
    to_numpy,
)
from jaxlogit.data.dataset import Dataset, Design
from jaxlogit.data.encoding import Encoding, array_terms
from jaxlogit.data.peers import Peers
from jaxlogit.data.shards import as_local
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def is_files(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 0 and all(isinstance(each, str | os.PathLike) for each in data)
    return isinstance(data, str | os.PathLike)


def is_table(data: Any) -> bool:
    """Whether the data have named columns: files, a frame, a dict or a structured array."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    framed = hasattr(type(data), "columns") or hasattr(type(data), "collect_schema")
    return framed or isinstance(data, dict) or is_files(data)


def as_matrix(data: Any) -> Any:
    """A real (n, d) array: NumPy, JAX or CSR. One dimension means one column."""
    X: Any
    if type(data) is np.ndarray:
        X = as_real(data, "X")
    elif is_sparse(data) or isinstance(data, jax.Array):
        X = data if is_sparse(data) else as_local(data)
        if X.dtype.kind == "c":
            as_real(np.zeros(0, X.dtype), "X")
    else:
        X = to_numpy(data, "X")
        X = as_real(X, "X") if X.ndim else X
    if X.ndim == 1:
        X = X.reshape(X.shape[0], 1)
    if X.ndim != 2:
        got = f"has shape {X.shape}" if X.ndim else f"is of type {type(data).__name__}"
        raise DataError(
            f"The data must be a table, a file or an array of rows by columns, but {got}."
        )
    return X.tocsr() if is_sparse(X) else X


def complete_rows(X: Any) -> np.ndarray:
    if not is_sparse(X):
        return np.array(~(X != X).any(axis=1))
    complete = np.ones(X.shape[0], bool)
    complete[np.searchsorted(X.indptr, np.flatnonzero(np.isnan(X.data)), side="right") - 1] = False
    return complete


def load_arrays(
    X: Any, target: Any, options: DataOptions, peers: Peers, encoding: Encoding | None = None
) -> Dataset:
    """Check the labels and row columns beside X. Without an encoding, learn one from them."""
    n_rows, kept = X.shape[0], None
    if target is None:
        raise DataError("A fit requires y to be passed, but the target y is None. Give the labels.")
    y = as_vector(target, "the target", n_rows)
    columns = {
        name: as_numbers(values, name, n_rows)
        for name in ROW_COLUMNS
        if (values := getattr(options, name)) is not None
    }
    if options.missing == "drop":
        complete = complete_rows(X) & ~labels.missing_labels(y)
        for values in columns.values():
            complete &= ~np.isnan(values)
        if not complete.all():
            kept, X, y = complete, X[complete], y[complete]
            columns = {name: values[kept] for name, values in columns.items()}
    try:
        check_row_columns(columns)
        found, codes = labels.tally(y, columns)
        if encoding is None:
            merged, width = merge_shares(found, X, peers)
            X = X if X.shape[1] == width else np.zeros((0, width), X.dtype)
            encoding = Encoding.learn(array_terms(width), merged, options)
        y = labels.recode(found, codes, encoding.classes, encoding.positive)
    except RowError as error:
        row = error.row if kept is None else int(np.flatnonzero(kept)[error.row])
        raise RowError(error.fault, row, error.remedy) from None
    return Dataset(X, y, encoding, kept=kept, n_dropped=n_rows - len(y), **columns)  # type: ignore[arg-type]


def merge_shares(found: labels.Tally, X: Any, peers: Peers) -> tuple[labels.Tally, int]:
    """The labels and the number of columns of all processes together."""
    if peers.gather is None:
        return found, X.shape[1]
    shares = peers.share([found.to_json(), X.shape])
    widths = sorted({width for _, (n_rows, width) in shares if n_rows}) or [X.shape[1]]
    if len(widths) > 1:
        raise DataError(f"The processes have different numbers of columns: {widths}.")
    return labels.merge([labels.Tally.from_json(saved) for saved, _ in shares]), widths[0]


def matrix_for(encoding: Encoding, data: Any) -> Any:
    """An array whose columns are the model's terms, by position."""
    if encoding.recipe is not None and not encoding.recipe.is_plain:
        raise DataError(
            "The model has categories or transforms, so it needs a table with the columns "
            f"{labels.preview(list(encoding.variables))}, not an array."
        )
    X, width = as_matrix(data), len(encoding.terms)
    if X.shape[1] != width:
        raise DataError(
            f"X has {X.shape[1]} features, but the model is expecting {width} features as input. "
            f"Reshape your data to (rows, {width}); a single row is (1, {width})."
        )
    return X


def array_design(encoding: Encoding, data: Any, offset: Any) -> Design:
    X, complete = matrix_for(encoding, data), None
    if offset is not None:
        offset = as_numbers(offset, "offset", X.shape[0])
    if encoding.missing == "drop":
        usable = complete_rows(X) & (True if offset is None else ~np.isnan(offset))
        if not usable.all():
            complete, X = usable, zero_missing(X)
            offset = None if offset is None else zero_missing(offset)
    if offset is not None and not (finite := np.isfinite(offset)).all():
        refuse_cell("offset", finite.argmin(), offset[finite.argmin()])
    return Design(X, offset, complete)


def zero_missing(X: Any) -> Any:
    if not is_sparse(X):
        return namespace(X).where(X != X, 0, X)
    return type(X)((zero_missing(X.data), X.indices, X.indptr), shape=X.shape)
