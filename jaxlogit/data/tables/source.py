"""One way to read a table in memory, a file, or many files: as batches of pandas rows."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from jaxlogit.data.cells import without_missing_numbers
from jaxlogit.data.files.formats import read_file
from jaxlogit.data.files.paths import expand
from jaxlogit.data.frames import Batch
from jaxlogit.data.memory import memory_limit
from jaxlogit.data.names import require, respell
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.tables.notes import skipping_notes
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


class TableSource:
    """`fitted` is the recipe of the model that `options.skip` is remembered from, if it is."""

    def __init__(self, data: Any, options: DataOptions, fitted: Recipe | None = None) -> None:
        self.fitted, self.takes_all = fitted, False  # if so, files must have the same columns
        self.is_files = isinstance(data, str | os.PathLike | list | tuple)
        self.paths = expand(data) if self.is_files else []
        self.table = None if self.is_files else Batch.of(data)
        self.limit = memory_limit(options.memory_limit) if self.is_files else sys.maxsize
        self.name, self.options = self.paths[0] if self.paths else None, options

    @cached_property
    def first(self) -> Batch:
        """The table, or the start of the first file."""
        return next(self._read({}, limit=0), None) or Batch.of({})

    @cached_property
    def header(self) -> list[str]:
        return self.first.frame.columns.tolist()

    def require(self, header: list[str], wanted: Iterable[str], path: str | None = None) -> None:
        require(header, wanted, path or self.name, self.options.skip)

    def batches(self, kinds: Mapping[str, str], predicting: bool = False) -> Iterator[Batch]:
        """All the rows, with the columns of `kinds` spelt as they are there."""
        start = 0
        for batch in self._read(kinds, self.limit, predicting):
            if batch.frame.shape == (0, 0):
                continue
            header = batch.frame.columns.tolist()
            if (names := respell(header, kinds)) != header:
                batch.frame = batch.frame.set_axis(names, axis=1)
            self.require(names, kinds, batch.path)
            if self.takes_all and (extra := set(names).difference(respell(self.header, kinds))):
                raise DataError(
                    f"{batch.path} has a column that the first file lacks ({min(extra)!r}). "
                    "Give all files the same columns, or name the predictors in a formula."
                )
            if self.options.na_values and not batch.is_csv:
                batch.frame = without_missing_numbers(batch.frame, self.options)
            if self.is_files:  # a copy joins columns into blocks, which makes every pass quicker
                batch.frame = batch.frame.copy()
            batch.start, start = start, start + len(batch.frame)
            yield batch

    def _read(
        self, kinds: Mapping[str, str], limit: int, predicting: bool = False
    ) -> Iterator[Batch]:
        if self.table is not None:
            yield replace(self.table)
        for path in self.paths:
            options = self.options
            if self.fitted is not None and self.fitted.notes is not None:
                options = skipping_notes(path, options, self.fitted.variables, self.fitted.notes)
            yield from read_file(path, options, limit, kinds, predicting)
