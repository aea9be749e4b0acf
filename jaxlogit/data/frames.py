"""Tables of every kind as batches of pandas rows, with tidy column names."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data.checks import refuse_other_order, without_int128
from jaxlogit.data.names import UNNAMED, refuse_duplicates, tidy_text
from jaxlogit.errors import DataError


@dataclass
class Batch:
    """Some rows. The frame's index holds their row numbers, or in a CSV file their lines."""

    frame: pd.DataFrame
    path: str | None = None
    is_csv: bool = False
    start: int = 0  # how many rows came before, in all batches
    index_names: tuple[str, ...] = ()  # columns that were a pandas index, and so are no predictors
    # Categoricals whose order the file lost, in lower case, and whether each was called ordered.
    lost_orders: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any, path: str | None = None) -> "Batch":
        """Any table, safe from later edits to it, and without its unnamed columns."""
        if isinstance(data, dict | np.ndarray):
            data = from_columns(data)
        elif not isinstance(data, pd.DataFrame):
            data = from_arrow(data)
        names = [tidy_text(name) for name in data.columns.tolist()]
        frame = data.reset_index(drop=True)
        frame.columns = pd.Index(names, object)  # pandas' own type for text is slower to look up
        unnamed = [j for j, name in enumerate(names) if UNNAMED.fullmatch(name)]
        if idle := {j for j in unnamed if j == 0 or frame.iloc[:, j].isna().all()}:
            frame = frame.iloc[:, [j for j in range(len(names)) if j not in idle]]
        refuse_duplicates(frame.columns.tolist(), path or "The table")
        index_names = []
        for level, name in enumerate(data.index.names):
            if name is not None and tidy_text(name) not in frame:
                index_names.append(tidy_text(name))
                frame[index_names[-1]] = data.index.get_level_values(level)
        return cls(frame, path, index_names=tuple(index_names))

    def place(self, row: int | np.integer) -> str:
        number = self.frame.index[row]
        place = f"line {number}" if self.is_csv else f"row {number} (counting from 0)"
        return place if self.path is None else f"{place} of {self.path}"


def from_arrow(data: Any) -> pd.DataFrame:
    import pyarrow as pa

    data = data.collect() if hasattr(data, "collect") else data
    if hasattr(data, "get_columns"):  # Polars
        data = data.with_columns(map(without_int128, data.get_columns()))
    table = data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data)
    # As floats, which is how pandas takes integers with gaps, long identifiers would lose digits.
    gappy = [column for column in table.columns if column.null_count and column.type == pa.int64()]
    is_long = any((np.abs(column.drop_null().to_numpy()) > 2**53).any() for column in gappy)
    types = {pa.int64(): pd.Int64Dtype()}.get if is_long else None
    frame = table.to_pandas(split_blocks=True, types_mapper=types)
    # Outside pandas, unordered categories come in order of appearance.
    if table.schema.pandas_metadata is None:
        for name, column in frame.select_dtypes("category").items():
            if not column.cat.ordered:
                frame[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return frame


def from_columns(columns: Any) -> pd.DataFrame:
    if isinstance(columns, np.ndarray):
        return pd.DataFrame(columns)
    if columns and all(map(pd.api.types.is_scalar, columns.values())):
        return pd.DataFrame([columns])
    series = {f"column {name!r}": x for name, x in columns.items() if isinstance(x, pd.Series)}
    refuse_other_order(next(iter(series.values()), None), series)
    # A Series keeps its dtype but not its index: rows pair up by position, as with arrays.
    plain = {
        name: values.array if isinstance(values, pd.Series) else values
        for name, values in columns.items()
    }
    try:
        return pd.DataFrame(plain)
    except ValueError as error:
        shapes = {name: np.shape(values) for name, values in list(plain.items())[:20]}
        raise DataError(
            f"The columns must be sequences of equal length, but their shapes are {shapes}."
        ) from error
