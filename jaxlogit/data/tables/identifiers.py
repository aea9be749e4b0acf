"""Columns that name groups of rows, such as clusters or folds, and so keep their spelling."""

import os
from contextlib import suppress
from copy import copy

import numpy as np
import pandas as pd

from jaxlogit.data import cells
from jaxlogit.data.files.paths import absolute
from jaxlogit.data.names import tidy_text
from jaxlogit.data.tables.source import TableSource
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


class Identifiers:
    """Reads such a column when it is first named: from the table, or from the files again."""

    def __init__(self, source: TableSource) -> None:
        self.source = copy(source)
        self.source.paths = list(map(absolute, source.paths))
        self.stamps = list(map(stamp, self.source.paths))
        self.known: dict[str, np.ndarray] = {}

    def __call__(self, name: str, kept: np.ndarray | None) -> np.ndarray:
        """Return the column's labels in the input's `kept` rows."""
        if (name := tidy_text(name)) not in self.known:
            for path, then in zip(self.source.paths, self.stamps, strict=True):
                if stamp(path) != then:
                    raise DataError(
                        f"Column {name!r} cannot be read, as {path} has changed or gone since the "
                        "fit. Fit again, or pass the column as an array."
                    )
            batches = self.source.batches({name: "str"})
            parts, is_csv = zip(*((b.frame[name].copy(), b.is_csv) for b in batches), strict=True)
            column = pd.concat(parts, ignore_index=True)
            column = column if kept is None else column[kept]
            self.known[name] = group_labels(column, any(is_csv), self.source.options)
        return self.known[name]


def stamp(path: str) -> tuple[int, int] | None:
    """Return a file's size and the time of its last change, or None if it is gone."""
    with suppress(OSError):
        return os.path.getsize(path), os.stat(path).st_mtime_ns
    return None


def group_labels(column: pd.Series, is_csv: bool, options: DataOptions) -> np.ndarray:
    """Return numbers as they are, and anything else as tidy text.

    A text file's cells are numbers only if all are, and no two spellings give the same number.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column))
    if cells.is_numeric(column.dtype):
        return column.to_numpy()
    if is_csv:
        _, text, numbers, is_word = cells.read_cells(column, options)
        is_number = ~np.isnan(numbers)
        if not is_word.any() and len(np.unique(numbers[is_number])) == text[is_number].nunique():
            return np.array(cells.to_levels(column, "int", options).tolist())
        if options.na_values is None and (words := cells.doubtful_words(text[~is_number].tolist())):
            raise cells.ambiguous_words(str(column.name), "some rows", words)
    return np.asarray(cells.to_levels(column, "str", options))
