"""The parsed input. A table in memory, a stream of files and a cluster take the same passes.

The input is parsed once into a Store, which spills to disk past the memory limit. Every later
pass reads the Store, and whatever it learns is merged across batches and then across processes.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data.cells import is_numeric
from jaxlogit.data.checks import stacked
from jaxlogit.data.design import RowFields
from jaxlogit.data.files.spill import DiskArray, SparseDiskArray, Store
from jaxlogit.data.frames import Batch
from jaxlogit.data.memory import batch_rows, exceeds_memory
from jaxlogit.data.outcome import Outcome
from jaxlogit.data.peers import Peers
from jaxlogit.data.tables.rows import CompleteRows, Reader
from jaxlogit.data.tables.source import TableSource
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.targets import Targets
from jaxlogit.errors import DataError


class InputTable:
    """To be parsed, given a `reader`, read in one pass or more, and at last encoded."""

    reader: Reader

    def __init__(self, source: TableSource, peers: Peers, stack: ExitStack, stream: bool) -> None:
        self.source, self.peers, self.stack, self.stream = source, peers, stack, stream
        self.store = Store(stack)
        self.only: CompleteRows | None = (
            None  # of a table that is one batch, which is read just once
        )

    def parse(self, kinds: Mapping[str, str], survey: Survey | None = None) -> None:
        """Read the input into the store, and show each batch to the survey."""
        self.store.clear()
        self.n_rows = n_bytes = 0
        for batch in self.peers.in_contact(counted(self.source.batches(kinds), "Reading")):
            if survey is not None:
                survey.add(batch, kinds)
            self.n_rows += len(batch.frame)
            if self.source.is_files:
                n_bytes += bytes_held(batch.frame)
            if 2 * n_bytes > self.source.limit:
                if not self.stream and 8 * self.n_rows * len(kinds) > self.source.limit:
                    raise self._too_large(f"The data, at {self.n_rows:,} rows so far, are")
                for each in [batch] if self.store.file else [*self.store, batch]:
                    each.frame = each.frame[list(kinds)]
                self.store.spill()
            self.store.append(batch)

    def __iter__(self) -> Iterator[CompleteRows]:
        """One pass over the complete rows. It notes what `encode` must know beforehand."""
        if self.only is None and len(self.store.items) == 1:
            self.only = self.reader.read(*self.store)
        batches = map(self.reader.read, counted(self.store, "Encoding"))
        self.n_used, self.is_float32 = 0, True
        for rows in self.peers.in_contact(batches if self.only is None else [self.only]):
            self.n_used += len(rows)
            self.is_float32 &= rows.numbers.dtype == np.float32 or len(rows) == 0
            yield rows

    def encode(self, outcome: Outcome) -> RowFields:
        """The last pass, which builds the design in memory or on disk."""
        recipe = self.reader.recipe
        n, d = self.n_used, len(recipe.terms)
        shares = self.peers.share([self._must_stream(n, d), self.is_float32 and recipe.is_plain])
        streamed = any(must for must, _ in shares)
        dtype = np.float32 if all(narrow for _, narrow in shares) else np.float64
        is_shared = recipe.is_plain and self.only is not None and n > 0 and not streamed

        def allocate(shape: tuple[int, ...], dtype: Any) -> Any:
            return DiskArray(shape, dtype, self.stack) if streamed else np.empty(shape, dtype, "F")

        # A process with no files has no batch to tell it which columns there are.
        nothing = dict.fromkeys(["target", *self.reader.roles.beside_target], np.zeros(0))
        blank = outcome.encode(Targets(nothing, np.zeros(0, bool)))
        out = {name: allocate((n,), values.dtype) for name, values in blank.items()}
        is_sparse = recipe.is_sparse and n > 0
        out["X"] = None if is_shared or is_sparse else allocate((n, d), dtype)
        if is_sparse and streamed:
            out["X"] = SparseDiskArray((n, d), recipe.n_entries, self.stack)
        used, parts, start = [], [], 0
        size = batch_rows(self.source.limit, recipe.n_cells)
        for rows in self:
            for piece in [rows] if is_shared else rows.pieces(size):
                with piece.located():
                    encoded = outcome.encode(piece) | {"X": recipe.build(piece)}
                if is_shared:  # X stays where pandas holds it, unless processes must agree on it
                    X = encoded.pop("X")
                    out["X"] = X if self.peers.is_alone else X.astype(dtype, copy=False)
                elif is_sparse and not streamed:
                    parts.append(encoded.pop("X"))
                for name, values in encoded.items():
                    out[name][start : start + len(piece)] = values
                start += len(piece)
            if not streamed:
                used.append((self._typed(rows), rows.complete))
        out |= {"X": stacked(parts)} if parts else {}
        soft = outcome.form == "shares" and "trials" not in nothing
        out |= {"n_dropped": self.n_rows - n, "streamed": streamed, "soft": soft}
        out |= self._joined(used) if used else {}
        self.store.clear()
        return out

    def _typed(self, rows: CompleteRows) -> Batch:
        """The complete rows, with numbers for a text file's labels and levels that are numbers."""
        frame = rows.batch.frame
        frame = frame.copy(deep=False) if len(rows) == len(frame) else frame[rows.complete]
        for name, values in rows.others.items():
            if rows.batch.is_csv and self.reader.kinds[name] != "str":
                frame[name] = pd.Series(np.asarray(values), frame.index).infer_objects()
        return replace(rows.batch, frame=frame)

    def _joined(self, used: list[tuple[Batch, np.ndarray]]) -> RowFields:
        """The complete rows as one table, for margins and for fits of some of them."""
        table, first = pd.concat([batch.frame for batch, _ in used], ignore_index=True), used[0][0]
        spare = [name for name in first.index_names if name not in self.reader.kinds]
        if index := [name for name in spare if name in table]:
            table = table.set_index(index)
        kept = np.concatenate([mask for _, mask in used]) if len(table) < self.n_rows else None
        return {"table": table, "kept": kept}

    def _must_stream(self, n: int, d: int) -> bool:
        size = 8 * n * self.reader.recipe.n_cells
        subject = f"A design of {n:,} rows and {d:,} columns ({size / 1e9:,.3g} GB) is"
        if self.source.is_files and self.stream:
            # In memory, the table stays beside the design, and is held twice while it is joined.
            held = 8 * n * (len(self.reader.kinds) + len(self.reader.roles.arrays))
            return size + 2 * held > self.source.limit
        if size > self.source.limit:
            raise self._too_large(subject)
        is_built = not self.source.is_files and not self.reader.recipe.is_plain
        if is_built and exceeds_memory(size):
            raise DataError(
                f"{subject} too large for memory. "
                "Use fewer levels or terms, or fit from CSV or Parquet files, which can stream."
            )
        return False

    def _too_large(self, subject: str) -> DataError:
        return DataError(
            f"{subject} too large for memory_limit ({self.source.limit / 1e6:,.3g} MB), and this "
            "operation cannot stream. Raise memory_limit, or use fewer rows or terms."
        )


def bytes_held(frame: pd.DataFrame) -> int:
    others = [j for j, dtype in enumerate(frame.dtypes.tolist()) if not is_numeric(dtype)]
    return 8 * frame.size + sum(frame.iloc[:, j].nbytes for j in others)


def counted(batches: Iterable[Batch], task: str) -> Iterator[Batch]:
    """Count the rows on a terminal, once there proves to be more than one batch."""
    line = ""
    try:
        for batch in batches:
            if batch.start and sys.stderr is not None and sys.stderr.isatty():
                print(line := f"{task}: {batch.start:,} rows", end="\r", file=sys.stderr)
            yield batch
    finally:
        if line:
            print(" " * len(line), end="\r", file=sys.stderr)
