"""From a batch of a table to its complete rows, with each column in its proper kind."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import cells
from jaxlogit.data.checks import (
    ROW_COLUMNS,
    RowError,
    as_numbers,
    as_vector,
    blanked,
    check_length,
    checked_row_columns,
    one_number,
    refuse_cell,
    refuse_non_finite,
)
from jaxlogit.data.expressions import Factor
from jaxlogit.data.frames import Batch
from jaxlogit.data.names import tidy_text
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.targets import Targets
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


class Roles:
    """The target, counts, weights, trials and offset: each in the table, or an array beside it."""

    def __init__(self, options: DataOptions) -> None:
        self.factors: dict[str, Factor] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.trials, self.na_values = one_number(options.trials), options.na_values
        for role in ROW_COLUMNS:
            if isinstance(given := getattr(options, role), str):
                self.factors[role] = Factor(tidy_text(given))
            elif given is not None and (role != "trials" or self.trials is None):
                self.arrays[role] = as_numbers(given, role, None)

    def add_target(self, target: Any, response: Factor | None) -> None:
        if response is None and target is None:
            raise DataError("The target is missing. Give labels, a column's name or a formula.")
        if response is None:
            self.arrays["target"] = blanked(as_vector(target, "the target", None), self.na_values)
        elif response.calls:
            raise DataError(f"The target cannot use a transform that learns: {response.name!r}.")
        else:
            self.factors["target"] = response

    @property
    def variables(self) -> list[str]:
        return [name for factor in self.factors.values() for name in factor.variables]

    @property
    def beside_target(self) -> list[str]:
        given = {*self.factors, *self.arrays, *(["trials"] if self.trials else [])}
        return [role for role in ROW_COLUMNS if role in given]

    def check_lengths(self, n_rows: int) -> None:
        for role, values in self.arrays.items():
            check_length(values, role, n_rows)


@dataclass
class CompleteRows(Targets):
    """A batch's complete rows. Indexed by a column's name, it gives that column's values."""

    batch: Batch
    numbers: np.ndarray  # the numeric predictors
    position: Mapping[str, int]  # of each in `numbers`
    others: dict[str, Any]
    first: int = 0  # how many of the complete rows come before these

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, name: str) -> Any:
        return self.numbers[:, self.position[name]] if name in self.position else self.others[name]

    def take(self, rows: Any, **changes: Any) -> "CompleteRows":
        others = {name: values[rows] for name, values in self.others.items()}
        roles = {role: values[rows] for role, values in self.roles.items()}
        return replace(self, numbers=self.numbers[rows], others=others, roles=roles, **changes)

    def subset(self, wanted: np.ndarray) -> "CompleteRows":
        """Without the rows where `wanted` is false, which then count as incomplete."""
        complete = self.complete.copy()
        complete[self.complete] = wanted
        return self.take(wanted, complete=complete)

    def pieces(self, size: int) -> Iterator["CompleteRows"]:
        return (self.take(slice(at, at + size), first=at) for at in range(0, len(self), size))

    def place(self, row: int) -> str:
        return self.batch.place(np.flatnonzero(self.complete)[self.first + row])


class Reader:
    """Takes Rows from each batch. A column's kind is "number", or the type of its levels."""

    def __init__(
        self, options: DataOptions, recipe: Recipe, roles: Roles, kinds: Mapping[str, str]
    ) -> None:
        self.options, self.recipe, self.roles = options, recipe, roles
        self.kinds, self.missing = kinds, options.missing
        numeric = (name for name in recipe.variables if kinds[name] == "number")
        self.position = {name: j for j, name in enumerate(numeric)}

    def read(self, batch: Batch) -> CompleteRows:
        n_rows = len(batch.frame)
        rows = CompleteRows(
            {}, np.ones(n_rows, bool), batch, np.empty((n_rows, 0)), self.position, {}
        )
        for role, values in self.roles.arrays.items():
            rows.roles[role] = values[batch.start : batch.start + n_rows]
            if len(rows.roles[role]) < n_rows:
                check_length(values, role, "more")
        with rows.located():
            rows.numbers = self._numbers(batch.frame)
            for name in self.kinds:
                if name not in self.position:
                    rows.others[name] = self._column(batch.frame[name], name)
            gaps = {f"Column {name!r}": pd.isna(values) for name, values in rows.others.items()}
            gaps |= {role: pd.isna(values) for role, values in rows.roles.items()}
            # A table of plain numbers is not scanned, any more than an array: a NaN shows in the
            # first scores. One row is enough to show an empty column.
            scans = batch.path or self.missing == "drop" or not self.recipe.is_plain
            scanned = rows.numbers if scans else rows.numbers[:1]
            is_suspect = not all_finite(scanned) or any(gap.any() for gap in gaps.values())
            if is_suspect:
                rows = rows.subset(self._complete(rows, gaps))
        with rows.located():
            if is_suspect:
                refuse_non_finite(rows.numbers, list(self.position))
            for role, factor in self.roles.factors.items():
                value = factor.evaluate(rows, {})
                rows.roles[role] = value if role == "target" else np.asarray(value, float)
            if self.roles.trials is not None:
                rows.roles["trials"] = np.full(len(rows), self.roles.trials)
            rows.roles |= checked_row_columns(rows.columns)
        return rows

    def _numbers(self, table: pd.DataFrame) -> np.ndarray:
        """The numeric predictors: a view where pandas holds them in one block, else one copy."""
        frame = table.take(table.columns.get_indexer(pd.Index(self.position, object)), axis=1)
        dtypes = frame.dtypes.tolist()
        if all(isinstance(each, np.dtype) and cells.is_numeric(each) for each in set(dtypes)):
            return frame.to_numpy(None if len(set(dtypes)) == 1 else float)
        for name, dtype in zip(self.position, dtypes, strict=True):
            if not cells.is_numeric(dtype):  # in the table too, for later passes and for margins
                frame[name] = table[name] = cells.to_numbers(frame[name], self.options)
        return frame.to_numpy(np.float64, na_value=np.nan)

    def _column(self, column: pd.Series, name: str) -> Any:
        if self.kinds[name] == "number":
            return cells.to_numbers(column, self.options)
        is_array = isinstance(column.dtype, np.dtype) and cells.is_numeric(column.dtype)
        if name not in self.recipe.variables:  # so it is the target
            if self.kinds[name] == "float" and not (is_array and column.dtype.kind == "f"):
                return cells.to_numbers(column, self.options)
            if is_array and self.kinds[name] != "str":
                return column.to_numpy()
        return cells.to_levels(column, self.kinds[name], self.options)

    def _complete(self, rows: CompleteRows, gaps: dict[str, np.ndarray]) -> np.ndarray:
        """The one mask of rows to use. Under missing="error", only wholly empty rows fail it."""
        gaps = {f"Column {name!r}": np.isnan(rows[name]) for name in self.position} | gaps
        faulty = incomplete = np.any(list(gaps.values()), axis=0)
        if self.missing == "drop":
            return ~incomplete
        frame, has_target = rows.batch.frame, "target" in self.roles.factors
        is_prediction = not has_target and "target" not in self.roles.arrays
        if (has_target and frame.shape[1] > 1) or (is_prediction and rows.batch.is_csv):
            faulty = incomplete & frame.notna().any(axis=1).to_numpy()
        if faulty[row := faulty.argmax()]:
            refuse_gap(gaps, int(row))
        return ~incomplete


def refuse_gap(gaps: Mapping[str, np.ndarray], row: int) -> None:
    for what, gap in gaps.items():
        if gap.all() and len(gap) > 1:
            remedy = "Fill it in, or fit without it: a formula can leave it out."
            raise RowError(f"{what} is empty, with {len(gap):,} missing values starting", 0, remedy)
    refuse_cell(next(what for what, gap in gaps.items() if gap[row]), row)


def all_finite(numbers: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return numbers.dtype.kind != "f" or bool(np.isfinite(numbers.sum()))
