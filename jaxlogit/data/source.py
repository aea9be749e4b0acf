"""One way to read a table in memory, a file, or many files: as batches of pandas rows."""

import csv
import glob
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from jaxlogit.data.cells import NUMBER
from jaxlogit.data.csv_file import read_csv
from jaxlogit.data.frames import Batch, to_frame
from jaxlogit.data.names import require, respell
from jaxlogit.data.spill import memory_limit
from jaxlogit.errors import DataError


def expand(data: Any) -> list[str]:
    """The files that a path, a glob or a list of them names. Each glob's are sorted."""
    files = []
    for each in data if isinstance(data, list | tuple) else [data]:
        pattern = os.path.expanduser(os.fspath(each))
        if os.path.isdir(pattern):
            example = os.path.join(pattern, "*.csv")
            raise DataError(f"{pattern} is a folder. Name its files with a glob, like {example!r}.")
        if os.path.exists(pattern) and not os.path.isfile(pattern):
            raise DataError(f"{pattern} is not a regular file. Save the data to a file first.")
        matches = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
        if not (matches := sorted(filter(os.path.isfile, matches))):
            raise DataError(f"No file matches {pattern!r}. Check the path.")
        files += matches
    return files


class Source:
    def __init__(self, data: Any, reading: Mapping[str, Any], limit: Any) -> None:
        self.is_files = isinstance(data, str | os.PathLike | list | tuple)
        self.paths = expand(data) if self.is_files else []
        self.frame: Any = None if self.is_files else to_frame(data)
        self.limit = memory_limit(limit) if self.is_files else sys.maxsize
        self.name, self.reading = self.paths[0] if self.paths else None, reading

    @cached_property
    def header(self) -> list[str]:
        """The column names of the table, or of the first file."""
        return next((batch.frame.columns.tolist() for batch in self._read({}, limit=0)), [])

    def require(self, header: list[str], wanted: Iterable[str], path: str | None = None) -> None:
        require(header, wanted, path or self.name, self.reading["skip"])

    def batches(self, kinds: Mapping[str, str], keep_gaps: bool = False) -> Iterator[Batch]:
        """All the rows, with the columns of `kinds` spelt as they are there.

        In a CSV file, those of any kind but "number" stay as they are written, and with
        `keep_gaps` a row of empty cells between others is a row.
        """
        missing = [float(text) for text in self.reading["na_values"] if re.fullmatch(NUMBER, text)]
        start = 0
        for batch in self._read(kinds, self.limit, keep_gaps):
            if batch.frame.shape == (0, 0):
                continue
            header = batch.frame.columns.tolist()
            if (names := respell(header, kinds)) != header:
                batch.frame = batch.frame.set_axis(names, axis=1)
            self.require(names, kinds, batch.path)
            if missing and not batch.is_csv:
                batch.frame = batch.frame.mask(batch.frame.isin(missing))
            if self.is_files:  # a copy joins columns into blocks, which makes every pass quicker
                batch.frame = batch.frame.copy()
            batch.start, start = start, start + len(batch.frame)
            yield batch

    def _read(
        self, kinds: Mapping[str, str], limit: int, keep_gaps: bool = False
    ) -> Iterator[Batch]:
        """At least one batch a file, each well within `limit` bytes. With 0, only names count."""
        if not self.is_files:
            yield Batch(self.frame)
        for path in self.paths:
            try:
                if is_parquet(path):
                    from jaxlogit.data.parquet import read_parquet

                    yield from read_parquet(path, limit)
                else:
                    yield from read_csv(path, self.reading, limit, kinds, keep_gaps)
            except DataError:
                raise
            except (OSError, ValueError, LookupError, EOFError, csv.Error, zlib.error) as error:
                raise DataError(f"Cannot read {path}: {error}") from error


def is_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1" or path.lower().endswith((".parquet", ".pq"))
