"""From a batch of a table to its complete rows, with each column in its proper kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import cells, labels
from jaxlogit.data.checks import RowError, check_row_columns, refuse_cell, refuse_non_finite
from jaxlogit.data.expressions import Factor
from jaxlogit.data.frames import Batch
from jaxlogit.errors import DataError


@dataclass
class Rows:
    """Indexed by a column's name, it gives that column's values."""

    batch: Batch
    used: Any  # the positions of these rows in the batch
    numbers: np.ndarray  # the numeric predictors
    position: Mapping[str, int]  # of each in `numbers`
    others: dict[str, Any]
    roles: dict[str, Any]  # "target", "counts", "weights", "trials", "offset"

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, name: str) -> Any:
        return self.numbers[:, self.position[name]] if name in self.position else self.others[name]

    def take(self, rows: Any) -> "Rows":
        others, roles = (
            {k: v[rows] for k, v in each.items()} for each in (self.others, self.roles)
        )
        used = self.used[rows] if isinstance(rows, slice) else np.asarray(self.used)[rows]
        return replace(self, used=used, numbers=self.numbers[rows], others=others, roles=roles)

    def pieces(self, size: int) -> Iterator["Rows"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {role: values for role, values in self.roles.items() if role != "target"}

    def tally(self) -> tuple[labels.Tally, np.ndarray]:
        y = self.roles["target"]
        if not isinstance(y, pd.Categorical):
            return labels.tally(y, self.columns)
        # Tally the integer codes, which is quicker than hashing each row's text.
        found, codes = labels.tally(y.codes, self.columns)
        names, order = labels.factorize(y.categories.to_numpy()[found.labels])
        live = None if found.live is None else found.live[np.argsort(order)]
        return labels.Tally(names, live, found.size), order[codes]

    @contextmanager
    def located(self) -> Iterator[None]:
        """Restate a fault in one of these rows with its place in the input."""
        try:
            yield
        except RowError as error:
            number = self.batch.frame.index[self.used[error.row]]
            raise error.at(self.batch.place(number)) from None


@dataclass
class Reader:
    """Which columns to take from each batch, and as what."""

    predictors: Mapping[str, str]  # each variable's kind: "number", or the type of its levels
    reading: Mapping[str, Any]
    missing: str
    roles: Mapping[str, Any] = field(default_factory=dict)  # a Factor or an array for each
    kinds: Mapping[str, str] = field(default_factory=dict)  # of the variables that roles use

    @cached_property
    def position(self) -> dict[str, int]:
        numeric = (name for name, kind in self.predictors.items() if kind == "number")
        return {name: j for j, name in enumerate(numeric)}

    def read(self, batch: Batch) -> Rows:
        n_rows = len(batch.frame)
        rows = Rows(batch, range(n_rows), np.empty((n_rows, 0)), self.position, {}, {})
        with rows.located():
            rows.numbers = self._numbers(batch)
            for name, kind in {**self.kinds, **self.predictors}.items():
                if name not in self.position:
                    rows.others[name] = self._column(
                        batch.frame[name], kind, name in self.predictors
                    )
            for role, values in self.roles.items():
                if not isinstance(values, Factor):
                    rows.roles[role] = values[batch.start : batch.start + n_rows]
                    if len(rows.roles[role]) < n_rows:
                        raise wrong_length(role, values, "more")
            suspect = rows.numbers.dtype.kind == "f" and not all_finite(rows.numbers)
            complete = self._complete(rows, suspect)
        rows = rows if complete.all() else rows.take(complete)
        with rows.located():
            if suspect:
                refuse_non_finite(rows.numbers, list(self.position))
            for role, values in self.roles.items():
                if isinstance(values, Factor):
                    value = values.evaluate(rows, {})
                    rows.roles[role] = value if role == "target" else np.asarray(value, float)
            check_row_columns(rows.columns)
        return rows

    def _numbers(self, batch: Batch) -> np.ndarray:
        """The numeric predictors: a view where pandas holds them in one block, else one copy."""
        frame = batch.frame[list(self.position)]
        dtypes = frame.dtypes.tolist()
        for name, dtype in zip(self.position, dtypes, strict=True):
            if not cells.is_numeric(dtype):
                frame[name] = batch.frame[name] = cells.to_numbers(frame[name], self.reading)
        if not all(isinstance(dtype, np.dtype) for dtype in set(dtypes)):
            return frame.to_numpy(np.float64, na_value=np.nan)
        return frame.to_numpy(None if len(set(dtypes)) == 1 and dtypes[0].kind != "O" else float)

    def _column(self, column: pd.Series, kind: str, is_predictor: bool) -> Any:
        if kind == "number":
            return cells.to_numbers(column, self.reading)
        is_array = isinstance(column.dtype, np.dtype) and cells.is_numeric(column.dtype)
        if is_array and kind != "str" and not is_predictor:
            return column.to_numpy()
        return cells.to_levels(column, kind, self.reading)

    def _complete(self, rows: Rows, suspect: bool) -> np.ndarray:
        """The one mask of rows to use. Under missing="error", only wholly empty rows fail it."""
        gaps = {f"Column {name!r}": pd.isna(values) for name, values in rows.others.items()}
        gaps |= {role: pd.isna(values) for role, values in rows.roles.items()}
        incomplete = np.isnan(rows.numbers).any(axis=1) if suspect else np.zeros(len(rows), bool)
        for gap in gaps.values():
            incomplete |= gap
        if self.missing == "error" and incomplete.any():
            faulty, frame = incomplete, rows.batch.frame
            has_target = isinstance(self.roles.get("target"), Factor) and frame.shape[1] > 1
            if has_target or (rows.batch.is_csv and "target" not in self.roles):
                faulty = incomplete & frame.notna().any(axis=1).to_numpy()
            if faulty[row := faulty.argmax()]:
                gaps = {f"Column {name!r}": np.isnan(rows[name]) for name in self.position} | gaps
                refuse_gap(gaps, int(row))
        return ~incomplete

    def check_lengths(self, n_rows: int) -> None:
        for role, values in self.roles.items():
            if not isinstance(values, Factor) and len(values) != n_rows:
                raise wrong_length(role, values, n_rows)


def refuse_gap(gaps: Mapping[str, np.ndarray], row: int) -> None:
    for what, gap in gaps.items():
        if gap.all() and len(gap) > 1:
            remedy = "Fill it in, or fit without it: a formula can leave it out."
            raise RowError(f"{what} is empty, with {len(gap):,} missing values starting", 0, remedy)
    refuse_cell(next(what for what, gap in gaps.items() if gap[row]), row)


def all_finite(numbers: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(numbers.sum()))


def wrong_length(role: str, values: np.ndarray, n_rows: object) -> DataError:
    return DataError(
        f"The data have {n_rows} rows, but {role} has {len(values)}. Their lengths must be equal."
    )
