"""Arrays as input. X is neither copied nor read, and pandas is not imported."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxlogit.core.arrays import namespace
from jaxlogit.data import labels
from jaxlogit.data.checks import (
    ROW_COLUMNS,
    as_numbers,
    as_real,
    as_vector,
    blanked,
    checked_row_columns,
    is_sparse,
    one_number,
    refuse_cell,
    to_numpy,
)
from jaxlogit.data.design import Design, Learnt, RowFields
from jaxlogit.data.names import tidy_text
from jaxlogit.data.outcome import Outcome, learn_form, learn_labels
from jaxlogit.data.peers import Peers
from jaxlogit.data.shards import as_local
from jaxlogit.data.targets import Targets
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


@dataclass(frozen=True)
class NamedMatrix:
    """An array whose columns have names. It is fitted as an array is, without a copy."""

    X: np.ndarray
    names: Sequence[str]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.X, dtype, copy=copy)

    def naming(self, learnt: Learnt) -> Learnt:
        """Return what was learnt with these names as its terms, unless two are alike."""
        from jaxlogit.data.recipe import Recipe

        terms = tuple(map(tidy_text, self.names))
        if len(set(terms)) < len(terms):
            return learnt
        return learnt._replace(terms=terms, recipe=Recipe.of_numbers(terms))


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
    elif labels.declared_order(data):
        raise DataError(
            'The data are one column of categories. Pass it in a table, such as {"x": column}.'
        )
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


def blanked_matrix(X: Any, na_values: Sequence[str] | None) -> Any:
    if not na_values:
        return X
    if is_sparse(X):
        return type(X)((blanked(X.data, na_values), X.indices, X.indptr), shape=X.shape)
    return blanked(np.asarray(X), na_values)


def read_arrays(X: Any, target: object, options: DataOptions) -> tuple[Any, Targets]:
    """X, with its target and row columns: checked, and under missing="drop" complete."""
    if target is None:
        raise DataError("A fit requires y to be passed, but the target y is None. Give the labels.")
    n_rows, X = X.shape[0], blanked_matrix(X, options.na_values)
    roles = {"target": blanked(as_vector(target, "the target", n_rows), options.na_values)}
    given = {role: getattr(options, role) for role in ROW_COLUMNS}
    if (trials := one_number(options.trials)) is not None:
        given["trials"] = np.full(n_rows, trials)
    roles |= {role: as_numbers(x, role, n_rows) for role, x in given.items() if x is not None}
    complete = np.broadcast_to(True, n_rows)
    if options.missing == "drop":
        gaps = np.any([labels.missing_labels(values) for values in roles.values()], axis=0)
        if not (complete := complete_rows(X) & ~gaps).all():
            X, roles = X[complete], {role: values[complete] for role, values in roles.items()}
    rows = Targets(roles, complete)
    with rows.located():
        rows.roles |= checked_row_columns(rows.columns)
    return X, rows


def array_fields(X: Any, rows: Targets, outcome: Outcome) -> RowFields:
    n_dropped = len(rows.complete) - X.shape[0]
    facts = {"kept": rows.complete if n_dropped else None, "n_dropped": n_dropped}
    soft = outcome.form == "shares" and "trials" not in rows.roles
    return {"X": X, "soft": soft, **outcome.encode(rows), **facts}


def learn_arrays(X: Any, target: object, options: DataOptions, peers: Peers) -> Learnt:
    """Learn the classes from the labels of every process, and code this one's."""
    orders, shapes = zip(*peers.share([labels.declared_order(target), X.shape]), strict=True)
    widths = sorted({width for n_rows, width in shapes if n_rows}) or [X.shape[1]]
    if len(widths) > 1:
        raise DataError(f"The processes have different numbers of columns: {widths}.")
    X = X if X.shape[1] == widths[0] else np.zeros((0, widths[0]), X.dtype)
    (X, rows), order = read_arrays(X, target, options), max(orders, key=len)
    form = learn_form([rows], bool(order), options, peers)
    outcome = Outcome.learn(learn_labels([rows], form, options, peers), form, options, order)
    return Learnt(
        array_terms(widths[0]), outcome, array_fields(X, rows, outcome), options.intercept
    )


def labelled_arrays(X: Any, target: object, outcome: Outcome, options: DataOptions) -> RowFields:
    """Held-out rows, coded with the classes of a fit."""
    X, rows = read_arrays(X, target, options)
    return array_fields(X, rows, outcome.for_held_out([rows], "trials" in rows.roles))


@lru_cache(maxsize=8)
def array_terms(width: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(width))


def array_design(X: Any, offset: Any, missing: str, na_values: Sequence[str] | None) -> Design:
    X, complete = blanked_matrix(X, na_values), None
    if offset is not None:
        offset = as_numbers(offset, "offset", X.shape[0])
    if missing == "drop":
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
