"""The one form that every input takes before it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlogit.data.checks import RowError, as_vector, refuse_other_order
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.labels import Order, missing_labels
from jaxlogit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Dataset:
    """Checked rows, and the encoding that made them.

    `X` is (n, d) with no intercept column. An array is kept as it was given (any real dtype, any
    memory order; NumPy, JAX or SciPy CSR), neither copied nor scanned: a NaN in it shows in the
    first gradient, and `refuse_non_finite` then names the cell.

    `y` is 1 for the positive class and 0 for the other, or the index of a class among three or
    more, or with `trials` the share of successes. The other columns are float64, or None.
    Soft labels are shares of one trial each. `y` and `weights` include any `class_weight`.

    In a streamed Dataset, `X` and the columns are on disk, and offer only `shape`, `dtype`, `len`
    and `[start:stop]`.
    """

    X: Any
    y: Any
    encoding: Encoding
    counts: Any = None
    weights: Any = None
    trials: Any = None
    offset: Any = None
    table: Any = None  # the rows used, as a pandas frame, where the input was a table
    identifiers: Callable[[str, np.ndarray | None], np.ndarray] | None = None  # see `row_column`
    kept: Any = None  # under missing="drop", which of the input's rows were used
    n_dropped: int = 0
    streamed: bool = False
    index: "pd.Index | None" = (
        None  # the input's pandas index, against which a later Series is checked
    )
    soft: bool = False  # whether the labels are shares of no stated trials, with no known variance
    plain_y: Any = None  # under `class_weight`, `y` and `weights` without it
    plain_weights: Any = None
    order: Order | None = None  # how the target declared the order of three or more classes
    groups: Any = None  # each row's label, as `groups` gave it
    grouping: "Grouping | None" = None  # once the rows are arranged by those labels

    @property
    def used_index(self) -> "pd.Index | np.ndarray | None":
        """The input's labels or positions for the rows that were used; None for 0 to n - 1."""
        if self.kept is None:
            return self.index
        return np.flatnonzero(self.kept) if self.index is None else self.index[self.kept]

    def without_class_weight(self) -> "Dataset":
        """The same rows as an evaluation weights them."""
        if self.plain_y is None:
            return self
        plain = {"y": self.plain_y, "weights": self.plain_weights}
        return replace(self, **plain, plain_y=None, plain_weights=None)


class Grouping(NamedTuple):
    """How rows that lie group by group were taken from those that were given."""

    given: Dataset
    rows: np.ndarray  # their indices there
    starts: np.ndarray  # each group's first row
    n_left_out: int  # groups
    references: np.ndarray | None = None  # the row of each group that was subtracted from it

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.rows))

    def is_like(self, other: "Grouping") -> bool:
        return np.array_equal(self.rows, other.rows) and np.array_equal(self.starts, other.starts)


def row_column(dataset: Dataset, value: Any, name: str, may_lack: bool = False) -> np.ndarray:
    """An array or a column name, such as `cluster`, as one value for each of the Dataset's rows."""
    if dataset.grouping is not None:
        return row_column(dataset.grouping.given, value, name)[dataset.grouping.rows]
    if dataset.streamed:
        raise DataError(
            f"{name} needs the rows in memory, and these are streamed. Raise memory_limit."
        )
    if isinstance(value, str) and dataset.identifiers is not None:
        values = dataset.identifiers(value, dataset.kept)
    else:
        if dataset.index is not None:
            refuse_other_order(dataset.index.to_series(), {name: value})
        values = as_vector(value, name, len(dataset.y) + dataset.n_dropped)
        values = values if dataset.kept is None else values[dataset.kept]
    if not may_lack and (missing := missing_labels(values)).any():
        rows = np.arange(len(values)) if dataset.kept is None else np.flatnonzero(dataset.kept)
        row = int(rows[missing.argmax()])
        raise RowError(f"{name} has a missing value", row, "Fill it in, or remove that row.")
    return values
