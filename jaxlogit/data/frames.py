"""Tables of every kind as batches of pandas rows, with tidy column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.errors import DataError, suggest

INVISIBLE = {0xA0: " ", 0x200B: "", 0xFEFF: ""}  # no-break and zero-width spaces, byte-order mark
UNNAMED = re.compile(r"|Unnamed: \d+")


@dataclass
class Batch:
    """Some rows. The frame's index holds their row numbers, or in a CSV file their lines."""

    frame: pd.DataFrame
    path: str | None = None
    is_csv: bool = False
    start: int = 0  # how many rows came before, in all batches

    def place(self, row: int) -> str:
        number = self.frame.index[row]
        place = f"line {number}" if self.is_csv else f"row {number} (counting from 0)"
        return place if self.path is None else f"{place} of {self.path}"


def tidy_text(text: object) -> str:
    return unicodedata.normalize("NFC", str(text).translate(INVISIBLE)).strip()


def to_frame(data: Any) -> pd.DataFrame:
    """A pandas frame that later edits to `data` do not change, without its unnamed columns."""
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
    refuse_duplicates(frame.columns.tolist(), "The table")
    return frame


def from_arrow(data: Any) -> pd.DataFrame:
    import pyarrow as pa

    data = data.collect() if hasattr(data, "collect") else data
    if type(data).__module__.startswith("polars"):  # whose 128-bit integers Arrow lacks
        for column in data:
            if str(column.dtype).endswith("Int128"):
                narrow = column.cast(int, strict=False)
                fits = narrow.null_count() == column.null_count()
                data = data.with_columns(narrow if fits else column.cast(str))
    table = data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data)
    frame = table.to_pandas(split_blocks=True)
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


def refuse_duplicates(names: Sequence[str], source: str) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(f"{source} has duplicate columns named {name!r}. Rename or remove one.")


def respell(header: Sequence[str], wanted: Collection[str]) -> list[str]:
    """The header, with each wanted name in place of the one column that differs only in case."""
    names, exact = list(header), set(wanted)
    if absent := exact.difference(names):
        folded = Counter(name.casefold() for name in names)
        spelling = {name.casefold(): name for name in sorted(absent)}
        for j, name in enumerate(names):
            if name not in exact and folded[name.casefold()] == 1:
                names[j] = spelling.get(name.casefold(), name)
    return names


def require(
    header: Sequence[str], wanted: Iterable[str], path: str | None = None, skip: int = 0
) -> None:
    present = set(header)
    if (name := next((name for name in wanted if name not in present), None)) is None:
        return
    hint = suggest(name, header) if header else "It has no columns."
    if any(re.match(rf"{re.escape(name)}\W", each) for each in header):
        hint += " In a formula, put a name with spaces or signs in backticks."
    if len(header) == 1 and path:
        hint += " Cells must be separated by commas, semicolons, tabs or |."
    if skip and path:
        hint += f" The header was taken from below line {skip}, because of skip={skip}."
    elif header and all(re.fullmatch(r"[-+.,\d]+", each) for each in header):
        hint += " The first row must hold the column names."
    raise DataError(f"{path or 'The table'} has no column {name!r}. {hint}")
