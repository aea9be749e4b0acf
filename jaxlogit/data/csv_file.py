"""CSV files in batches. pandas parses them, once the separator and the header are known."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any

import pandas as pd

from jaxlogit.data.frames import Batch
from jaxlogit.data.names import UNNAMED, refuse_duplicates, respell, tidy_text
from jaxlogit.data.spill import batch_rows
from jaxlogit.errors import DataError

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 30
TOTALS = ("total", "totals", "grand total", "sum")


def read_csv(
    path: str, reading: Mapping[str, Any], limit: int, kinds: Mapping[str, str], keep_gaps: bool
) -> Iterator[Batch]:
    try:
        for frame in frames(path, reading, limit, kinds, keep_gaps):
            yield Batch(frame, path, is_csv=True)
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {reading['encoding'].removesuffix('-sig')} text. Give its encoding, "
            'such as encoding="cp1252" or encoding="utf-16". Save a workbook as CSV or Parquet.'
        ) from error
    except pd.errors.ParserError as error:
        raise DataError(
            f"Cannot read {path}: {str(error).split('C error: ')[-1].strip()}. Look for an "
            "unclosed quote, or a cell that holds the separator and is not in quotes."
        ) from error


def frames(
    path: str, reading: Mapping[str, Any], limit: int, kinds: Mapping[str, str], keep_gaps: bool
) -> Iterator[pd.DataFrame]:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    opened = partial(opener, path, "rt", encoding=reading["encoding"])
    with opened() as file:
        lines = list(islice(file, reading["skip"], reading["skip"] + SAMPLE_ROWS))
        if any("\0" in line for line in lines):
            raise UnicodeError
        separator, header, line, width = find_header(lines, path, reading["skip"])
        names = {j: x for j, x in enumerate(respell(header, kinds)) if not UNNAMED.fullmatch(x)}
        refuse_duplicates(list(names.values()), path)
        padding = cache(lambda: padding_lines(opened, separator, line, width))
        file.seek(0)
        for _ in range(line):
            file.readline()
        # Not given `thousands`, since it would drop that mark from anywhere in a number.
        chunks = pd.read_csv(
            Preceded(separator * width + "\n", file),
            sep=separator,
            header=0,
            names=range(width + 1),  # one to spare: it cuts a long row that starts a batch
            index_col=False,
            dtype={j: "str" for j, name in names.items() if kinds.get(name, "number") != "number"},
            chunksize=batch_rows(limit, width),
            keep_default_na=False,
            na_values=["", *reading["na_values"]],
            skipinitialspace=True,
            skip_blank_lines=width == 1 and not keep_gaps,
            low_memory=False,
            decimal=reading["decimal"],
        )
        last = None
        for frame in chunks:
            frame.index += line + 1
            for j in range(1, width + 1):
                if j not in names and (filled := frame[j].first_valid_index()) is not None:
                    raise DataError(
                        f"Line {filled} of {path} has a cell ({str(frame[j][filled])!r}) in column "
                        f"{j + 1}, which has no name. Name the column, or quote cells that hold "
                        f"{separator!r}. If a title stands above the header, pass it with skip."
                    )
            frame = frame[list(names)].set_axis(pd.Index(names.values(), object), axis=1)
            if names and frame.iloc[:, 0].hasnans and (empty := frame.isna().all(axis=1)).any():
                if keep_gaps:
                    frame = frame[~frame.index.isin(padding())]
                elif width > 1:
                    frame = frame[~empty]
            yield frame
            last = frame.iloc[:, 0].copy() if frame.size else last
        if last is not None:
            refuse_totals(last, path)


def padding_lines(opened: Any, separator: str, line: int, width: int) -> list[int]:
    """Empty lines that are not rows: those at the end, and blank ones among several columns."""
    blank: list[int] = []
    closing: list[int] = []
    with opened() as file:
        rows = csv.reader(islice(file, line, None), delimiter=separator, skipinitialspace=True)
        for number, row in enumerate(rows, line + 1):
            if any(row) or len(row) == width == 1:
                closing.clear()
            else:
                closing.append(number)
                blank += [number] if len(row) <= 1 < width else []
    return blank + closing


def refuse_totals(first_column: pd.Series, path: str) -> None:
    """A spreadsheet's closing row of totals would pass for one more observation."""
    cell = first_column.iloc[-1]
    if str(cell).strip(" :").lower() in TOTALS and (first_column == cell).sum() == 1:
        raise DataError(
            f"Line {first_column.index[-1]} of {path} starts with {cell!r}, like a row of totals. "
            "Remove it. If it is an observation, move it up from the end."
        )


class Preceded:
    """A text file with one more line before it, which tells pandas how wide the rows are."""

    def __init__(self, line: str, file: Any) -> None:
        self.line, self.file = line, file

    def read(self, size: int = -1) -> str:
        line, self.line = self.line, ""
        return line + self.file.read(size)

    def __iter__(self) -> Iterator[str]:
        return iter(self.read, "")


def find_header(lines: list[str], path: str, skip: int) -> tuple[str, list[str], int, int]:
    """The separator, the column names, the line on which they end, and the widest row."""
    tables = {}
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
            tables[separator] = [
                (row, skip + reader.line_num) for row in reader if any(map(str.strip, row))
            ]
    if not tables:
        raise DataError(f"{path} has a cell of over {csv.field_size_limit():,} characters.")
    if not all(tables.values()):
        raise DataError(f"{path} is empty. It needs a header and rows.")

    def usual_width(separator: str) -> tuple[int, int]:
        rows = tables[separator]
        return Counter(len(row) for row, _ in rows[1:] or rows).most_common(1)[0]

    def merit(separator: str) -> tuple[int, ...]:
        """Does it split the header and the rows alike? A comma is likeliest to be mere text."""
        (width, count), first = usual_width(separator), len(tables[separator][0][0])
        splits = first > 1 and width > 1
        return splits, first == width > 1, count * (width > 1), splits and separator != ",", first

    separator = max(tables, key=merit)
    rows, (width, _) = tables[separator], usual_width(separator)
    filled = [sum(bool(cell.strip()) for cell in row) for row, _ in rows]
    if len(rows[0][0]) < width or filled[0] <= width // 2:
        # A header is a full row of words; a shorter row above such a row is a title.
        top = filled.index(max(filled))
        if top and not any(cell.strip()[:1].isdigit() for cell in rows[top][0]):
            raise DataError(
                f"{path} seems to have a title above its header, which is on line "
                f"{rows[top][1]}. Remove the lines above it, or pass skip={rows[top][1] - 1}."
            )
    header = [tidy_text(name) for name in rows[0][0]]
    return separator, header, rows[0][1], max(len(row) for row, _ in rows)
