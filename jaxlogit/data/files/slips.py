"""Slips in a CSV file that pandas reads in silence. Each frame's index holds its lines."""

import pandas as pd

from jaxlogit.data.files.header import SAMPLE_ROWS, CsvLayout
from jaxlogit.errors import DataError

TOTALS = ("total", "totals", "grand total", "sum")


def refuse_swallowed_rows(frame: pd.DataFrame, layout: CsvLayout, path: str) -> None:
    """A stray quote makes one cell of the lines after it, which still read as rows."""
    separator, last = layout.separator, max(layout.names, default=0)
    for j, column in frame.select_dtypes("str").items():
        for line, cell in column[column.str.contains("\n", regex=False, na=False)].items():
            lines = (separator * j + cell + separator * (last - j)).split("\n")
            if sum(map(layout.is_like_a_row, lines[:SAMPLE_ROWS])) > 1:
                raise DataError(
                    f"Line {line} of {path} has an unclosed quote in column {j + 1}, which takes "
                    "the next rows into that cell. Remove it, or put the cell in quotes and double "
                    "the quote inside."
                )


def refuse_unnamed_cells(frame: pd.DataFrame, layout: CsvLayout, path: str) -> None:
    """Only the first column may lack a name, as an index does."""
    for j in frame.columns[1:]:
        if j not in layout.names and (line := frame[j].first_valid_index()) is not None:
            raise DataError(
                f"Line {line} of {path} has a cell ({str(frame[j][line])!r}) in column {j + 1}, "
                f"which has no name. Name the column, or quote cells that hold "
                f"{layout.separator!r}. If a title stands above the header, pass it with skip."
            )


def refuse_second_header(frame: pd.DataFrame, layout: CsvLayout, path: str) -> None:
    """Files that were joined end to end keep their headers, which would make levels or classes."""
    for j, name in layout.names.items():
        if frame[j].dtype != "str" or (frame := frame[frame[j] == name]).empty:
            return
    if len(layout.names) > 1:
        raise DataError(f"Line {frame.index[0]} of {path} repeats the header. Remove it.")


def refuse_totals(first_column: pd.Series, path: str) -> None:
    """A spreadsheet's closing row of totals would pass for one more observation."""
    cell, line = first_column.iloc[-1], first_column.index[-1]
    if str(cell).strip(" :").lower() in TOTALS and (first_column == cell).sum() == 1:
        raise DataError(
            f"Line {line} of {path} starts with {cell!r}, like a row of totals. "
            "Remove it. If it is an observation, move it up from the end."
        )
