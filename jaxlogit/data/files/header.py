"""The layout of a CSV file, from its first rows: the separator, the header and the columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from jaxlogit.data.cells import MISSING
from jaxlogit.data.names import UNNAMED, refuse_duplicates, tidy_text
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 30
FIGURES = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")
GROUPED = re.compile(r"0|-?[1-9]\d{0,2}(\.\d{3})*")


class CsvRecord(NamedTuple):
    cells: list[str]
    number: int  # from 1, counting a quoted cell with line breaks as one line
    end: int  # how many lines of the file end with or before it

    @property
    def start(self) -> int:
        """How many lines of the file stand above it."""
        return self.end - 1 - sum(cell.count("\n") for cell in self.cells)


class CsvLayout(NamedTuple):
    separator: str
    names: dict[int, str]  # by position; an unnamed column is left out
    header: CsvRecord  # without one, an empty record just above the rows
    width: int  # of the widest row
    numeric: list[int]  # the columns that hold numbers
    grouped: dict[int, str]  # those whose points may mark thousands, each with such a cell
    is_spaced: bool  # whether a space follows each separator, as it otherwise does only in prose

    def is_like_a_row(self, line: str) -> bool:
        """Whether a line of text has a row's cells, with numbers where the columns have them."""
        cells = re.split(re.escape(self.separator) + (" ?" if self.is_spaced else "(?! )"), line)
        figures = [cells[j] for j in self.numeric if j < len(cells)]
        is_wide = len(cells) > max([1, *self.names]) or sum(map(bool, figures)) > 1
        return is_wide and all(map(is_figure, figures))


def sample_size(options: DataOptions) -> int:
    """How many of a file's lines settle its layout."""
    return options.lines_above + SAMPLE_ROWS + len(options.lines_listed)


def find_layout(file: Iterable[str], path: str, options: DataOptions, separators: str) -> CsvLayout:
    lines = list(islice(file, options.lines_above, sample_size(options)))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator, records = split_records(lines, path, options, separators)
    rows = [[tidy_text(cell) for cell in record.cells] for record in records]
    if options.header is False:
        header = CsvRecord([], options.lines_above, options.lines_above)
        width = max(j + 1 for row in rows for j, cell in enumerate(row) if cell)
        names = [f"x{j}" for j in range(width)]
    else:
        refuse_title(rows, records, path, options)
        header, names, rows = records[0], rows[0], rows[1:]
        if has_row_names(names, rows):
            names = ["", *names]
    columns = list(zip_longest(*rows, fillvalue=""))
    numeric = number_columns(rows)
    if options.header is None and looks_like_data(names, columns, numeric):
        raise DataError(
            f"Line {header.number} of {path} looks like data, but the first row must hold the "
            "column names. Pass header=False to name the columns x0, x1, ..., or header=True if "
            "these are their names."
        )
    named = {j: name for j, name in enumerate(names) if not UNNAMED.fullmatch(name)}
    refuse_duplicates(list(named.values()), path)
    may_group = (separator, options.decimal, options.thousands) == (";", ".", None)
    grouped = {j: cell for j in numeric if may_group and (cell := grouped_number(columns[j]))}
    body = "".join(lines[header.end - options.lines_above :])
    is_spaced = body.count(separator + " ") > 0.9 * body.count(separator)
    width = max(len(names), len(columns))
    return CsvLayout(separator, named, header, width, numeric, grouped, is_spaced)


def split_records(
    lines: list[str], path: str, options: DataOptions, separators: str
) -> tuple[str, list[CsvRecord]]:
    """The separator, and under it the records that have content and are not skipped."""
    tables, above, skipped = {}, options.lines_above, set(options.lines_listed)
    for separator in separators:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
            tables[separator] = [
                CsvRecord(cells, number + 1, above + reader.line_num)
                for number, cells in enumerate(reader, above)
                if number not in skipped and any(map(tidy_text, cells))
            ]
    if not tables:
        raise DataError(f"{path} has a cell of over {csv.field_size_limit():,} characters.")
    if not all(tables.values()):
        raise DataError(f"{path} is empty. It needs a header and rows.")

    def merit(separator: str) -> tuple[int, ...]:
        """Does it split the header and the rows alike? A comma is likeliest to be mere text."""
        rows = [record.cells for record in tables[separator]]
        (width, count), first = usual_width(rows), len(rows[0])
        splits = first > 1 and width > 1
        return splits, first == width > 1, count * (width > 1), splits and separator != ",", first

    best = max(tables, key=merit)
    return best, tables[best]


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells below the first row, and how many rows have it."""
    return Counter(map(len, rows[1:] or rows)).most_common(1)[0]


def is_figure(cell: str) -> bool:
    """Whether a column of numbers could hold it."""
    return not cell or cell.lower() in MISSING or bool(FIGURES.fullmatch(cell))


def number_columns(rows: list[list[str]]) -> list[int]:
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    return [j for j, cells in columns if any(cells) and all(map(is_figure, cells))]


def grouped_number(cells: Iterable[str]) -> str | None:
    """A cell such as 1.250, if the others are like it or like 900, and both kinds occur."""
    numbers = sorted(set(filter(FIGURES.fullmatch, cells)), key=lambda cell: ("." in cell, cell))
    is_mixed = bool(numbers) and "." not in numbers[0] and "." in numbers[-1]
    return numbers[-1] if is_mixed and all(map(GROUPED.fullmatch, numbers)) else None


def refuse_title(
    rows: list[list[str]], records: list[CsvRecord], path: str, options: DataOptions
) -> None:
    """A header is a full row of words; a shorter row above such a row is a title."""
    width, filled = usual_width(rows)[0], [sum(map(bool, row)) for row in rows]
    if (len(rows[0]) >= width and filled[0] > width // 2) or not (top := filled.index(max(filled))):
        return
    is_like_the_rest = set(number_columns(rows[top + 1 :])) <= set(number_columns(rows[top:]))
    if is_like_the_rest and has_row_names(rows[0], rows[1:]):
        return
    if not any(cell[:1].isdigit() for cell in rows[top]):
        listed = sorted({*range(records[top].number - 1), *options.lines_listed})
        skip = listed if options.lines_listed else records[top].start
        raise DataError(
            f"{path} seems to have a title above its header, which is on line "
            f"{records[top].number}. Remove the lines above it, or pass skip={skip}."
        )


def has_row_names(names: list[str], rows: list[list[str]]) -> bool:
    """R's write.table starts each row with a unique name, and has no header cell above those."""
    is_one_short = all(len(row) == len(names) + 1 for row in rows) and any(row[-1] for row in rows)
    return is_one_short and len({row[0] for row in rows}) == len(rows)


def looks_like_data(names: list[str], columns: list[tuple[str, ...]], numeric: list[int]) -> bool:
    """Whether a header has numbers and names no column of them, or all recurs in its columns."""
    given = [name for name in names if name]
    if len(given) > 2 and given == [str(j) for j in range(len(given))]:
        return False  # as pandas names the columns of an array
    if any(FIGURES.fullmatch(name) for name in given):
        return all(is_figure(names[j]) for j in numeric if j < len(names))
    return bool(columns) and all(name in cells for name, cells in zip(names, columns, strict=False))
