"""CSV text in batches. pandas parses it, once the layout is known."""

import csv
import gzip
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice, takewhile
from typing import TextIO

import numpy as np
import pandas as pd

from jaxlogit.data.files import slips
from jaxlogit.data.files.header import find_layout
from jaxlogit.data.frames import Batch
from jaxlogit.data.memory import batch_rows
from jaxlogit.data.names import respell, tidy_text
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def open_text(path: str, encoding: str) -> TextIO:
    if path.lower().endswith(".gz"):
        return gzip.open(path, "rt", encoding=encoding)
    return open(path, encoding=encoding)


class CsvFile:
    """`opened()` gives the text from its start. The rows of each frame are indexed by line."""

    def __init__(
        self, opened: Callable[[], TextIO], path: str, options: DataOptions, separators: str
    ) -> None:
        self.opened, self.path, self.options = opened, path, options
        with opened() as file:
            self.layout = find_layout(file, path, options, separators)

    def batches(self, limit: int, kinds: Mapping[str, str], predicting: bool) -> Iterator[Batch]:
        """Columns of a kind other than "number" stay as they are written, which is slower.

        In prediction, a row of empty cells between others is a row.
        """
        layout, last = self.layout, None
        names = dict(zip(layout.names, respell(list(layout.names.values()), kinds), strict=True))
        text = [j for j, name in names.items() if kinds.get(name, "number") != "number"]
        for j, cell in layout.grouped.items():
            if kinds.get(names.get(j, "")) == "number":
                raise DataError(
                    f"Column {names[j]!r} of {self.path} has {cell!r}, whose point may mark "
                    'thousands or decimals. For thousands, pass decimal="," and thousands=".". '
                    'For decimals, pass thousands=",".'
                )
        for frame in self._frames(text, batch_rows(limit, layout.width)):
            frame = frame[list(names)].set_axis(pd.Index(names.values(), object), axis=1)
            if names and frame.iloc[:, 0].hasnans and (empty := frame.isna().all(axis=1)).any():
                frame = frame[~(frame.index.isin(self._padding) if predicting else empty)]
            yield Batch(frame, self.path, is_csv=True)
            last = frame.iloc[:, 0].copy() if frame.size else last
        if last is not None:
            slips.refuse_totals(last, self.path)

    def skipped_rows(self) -> dict[int, dict[str, str]]:
        """The lines that `skip` leaves out and that could be rows, with their cells by name."""
        listed, names = set(self.options.lines_listed), self.layout.names
        return {
            line - 1: {name: tidy_text(row[j]) for j, name in names.items() if j < len(row)}
            for line, row in takewhile(lambda record: record[0] <= max(listed) + 1, self._records())
            if line - 1 in listed
        }

    def _frames(self, text: list[int], n_rows: int) -> Iterator[pd.DataFrame]:
        separator, _, header, width, *_ = self.layout
        skipped = np.array([k - header.number for k in self.options.lines_listed], int)
        skipped = skipped[skipped >= 0]
        with self.opened() as file, self._parser_errors():
            for _ in range(header.end):
                file.readline()
            body = Body(separator * width + "\n", file)
            # Not given `thousands`, since it would drop that mark from anywhere in a number.
            for frame in pd.read_csv(
                body,
                sep=separator,
                header=0,
                names=range(width + 1),  # one to spare: it cuts a long row that starts a batch
                index_col=False,
                dtype=dict.fromkeys(text, "str"),
                chunksize=n_rows,
                skiprows=(skipped + 1).tolist(),
                keep_default_na=False,
                na_values=["", *(self.options.na_values or ())],
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                decimal=self.options.decimal,
            ):
                passed = np.searchsorted(skipped - np.arange(len(skipped)), frame.index, "right")
                frame.index += passed + header.number + 1
                if body.has_quotes:
                    slips.refuse_swallowed_rows(frame, self.layout, self.path)
                slips.refuse_unnamed_cells(frame, self.layout, self.path)
                if self.options.header is not False:
                    slips.refuse_second_header(frame, self.layout, self.path)
                yield frame

    @contextmanager
    def _parser_errors(self) -> Iterator[None]:
        """Restate pandas' errors, which count lines from 1 and rows from 0, both at the header."""

        def place(found: re.Match[str]) -> str:
            return f"line {int(found[2]) + self.layout.header.number - (found[1] == 'line')}"

        try:
            yield
        except pd.errors.ParserError as error:
            cause = re.sub(r"(line|row) (\d+)", place, str(error).split("C error: ")[-1].strip())
            raise DataError(
                f"Cannot read {self.path}: {cause}. Look for an unclosed quote, or a cell that "
                "holds the separator and is not in quotes."
            ) from error

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each line below the header, with its number."""
        separator, _, header, *_ = self.layout
        with self.opened() as file:
            body = islice(file, header.end, None)
            rows = csv.reader(body, delimiter=separator, skipinitialspace=True)
            yield from enumerate(rows, header.number + 1)

    @cached_property
    def _padding(self) -> list[int]:
        """Empty lines that are not rows: those at the end, and blank ones among several columns."""
        width = self.layout.width
        blank: list[int] = []
        closing: list[int] = []
        for number, row in self._records():
            if any(row) or len(row) == width == 1:
                closing.clear()
            else:
                closing.append(number)
                blank += [number] if len(row) <= 1 < width else []
        return blank + closing


class Body:
    """A file's rows with one more line before them, which tells pandas how wide they are."""

    def __init__(self, line: str, file: TextIO) -> None:
        self.line, self.file, self.has_quotes = line, file, False

    def read(self, size: int = -1) -> str:
        text, self.line = self.line + self.file.read(size), ""
        self.has_quotes |= '"' in text
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self.read, "")
