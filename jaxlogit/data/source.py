"""One way to read a table in memory, a file, or many files."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from jaxlogit.data.cells import NUMBER
from jaxlogit.data.files import expand, read_file
from jaxlogit.data.frames import Batch, require, respell, to_frame
from jaxlogit.data.spill import memory_limit


class Source:
    def __init__(self, data: Any, reading: Mapping[str, Any], limit: Any = None) -> None:
        self.is_files = isinstance(data, str | list | tuple) or hasattr(data, "__fspath__")
        self.paths = expand(data) if self.is_files else []
        self.frame: Any = None if self.is_files else to_frame(data)
        self.reading = reading
        self.missing_numbers = [float(x) for x in reading["na_values"] if re.fullmatch(NUMBER, x)]
        self.limit = memory_limit(limit) if self.is_files else sys.maxsize
        self.name = self.paths[0] if self.paths else None

    def header(self) -> list[str] | None:
        """The column names, or None for an empty list of files."""
        if not self.is_files:
            return self.frame.columns.tolist()
        for path in self.paths:
            return next(read_file(path, self.reading, 0, (), ())).frame.columns.tolist()
        return None

    def batches(
        self, wanted: Collection[str], text: Collection[str], keep_gaps: bool = False
    ) -> Iterator[Batch]:
        """All the rows, with the wanted columns spelt as asked, and `text` ones as written."""
        start = 0
        for batch in self._read(wanted, text, keep_gaps):
            header = batch.frame.columns.tolist()
            if len(batch.frame) == 0 and not header:
                continue
            if (names := respell(header, wanted)) != header:
                batch.frame = batch.frame.set_axis(names, axis=1)
            require(names, wanted, batch.path)
            if self.missing_numbers and not batch.is_csv:
                batch.frame = batch.frame.mask(batch.frame.isin(self.missing_numbers))
            if self.is_files:  # a copy joins columns into blocks, which makes every pass quicker
                batch.frame = batch.frame.copy()
            batch.start, start = start, start + len(batch.frame)
            yield batch

    def _read(
        self, wanted: Collection[str], text: Collection[str], keep_gaps: bool
    ) -> Iterator[Batch]:
        if not self.is_files:
            yield Batch(self.frame.copy(deep=False))
        for path in self.paths:
            yield from read_file(path, self.reading, self.limit, wanted, text, keep_gaps)


def with_progress(batches: Iterable[Batch], task: str, total: int | None = None) -> Iterator[Batch]:
    """Count the rows on a terminal, once there proves to be more than one batch."""
    batches = iter(batches)
    for batch in batches:
        yield batch
        if batch.start and sys.stderr is not None and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = task, progress.BarColumn(), "{task.completed:,} rows"
            console = Console(stderr=True)
            with progress.Progress(
                *columns, console=console, transient=True, redirect_stdout=False
            ) as bar:
                rows = bar.add_task(task, total=total)
                for later in batches:
                    bar.update(rows, completed=later.start)
                    yield later
