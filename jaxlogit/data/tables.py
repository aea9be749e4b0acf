"""Tables as input. One in memory, a stream of files and a cluster's shares take the same passes.

The input is parsed once into a Store, which spills to disk past the memory limit. Every later
pass reads the Store, and whatever it learns is merged across batches and then across processes.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import labels
from jaxlogit.data.checks import ROW_COLUMNS, as_numbers, as_vector
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.expressions import Factor
from jaxlogit.data.frames import Batch, tidy_text
from jaxlogit.data.peers import Peers
from jaxlogit.data.rows import Reader, Rows
from jaxlogit.data.source import Source, with_progress
from jaxlogit.data.spill import DiskArray, Store, available_memory, batch_rows
from jaxlogit.data.survey import Survey
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

SMALL_DESIGN = 1 << 26  # bytes; not worth asking the system how much memory is free


def row_roles(options: DataOptions) -> dict[str, Any]:
    """Counts, weights, trials and offset: a Factor for a column's name, or else an array."""
    return {
        role: Factor(tidy_text(given)) if isinstance(given, str) else as_numbers(given, role, None)
        for role in ROW_COLUMNS
        if (given := getattr(options, role)) is not None
    }


def target_role(target: Any, response: Factor | None) -> Any:
    if response is None:
        if target is None:
            raise DataError("The target is missing. Give labels, a column's name or a formula.")
        return as_vector(target, "the target", None)
    if response.calls:
        raise DataError(f"The target cannot use center, scale, poly or bs: {response.name!r}.")
    return response


def role_variables(roles: Mapping[str, Any]) -> list[str]:
    factors = [each for each in roles.values() if isinstance(each, Factor)]
    return list(dict.fromkeys(name for factor in factors for name in factor.variables))


class Table:
    """The parsed input, to be read in passes."""

    reader: Reader

    def __init__(self, source: Source, peers: Peers, stack: ExitStack, stream: bool) -> None:
        self.source, self.peers, self.stack, self.stream = source, peers, stack, stream
        self.store = Store(stack)
        self.only: Rows | None = None

    def parse(
        self,
        wanted: Collection[str],
        text: Collection[str],
        survey: Survey | None = None,
        takes_all: bool = False,
    ) -> None:
        self.store.clear()
        self.n_rows = self.n_bytes = self.n_used = 0
        self.has_csv, self.is_float32 = False, True
        alone = not self.source.is_files and self.peers.gather is None
        batches = with_progress(self.source.batches(wanted, text), "Reading")
        for batch in self.peers.in_contact(batches):
            if takes_all and (extra := self._extra_columns(batch, wanted)):
                raise DataError(
                    f"{batch.path} has a column that the first file lacks ({min(extra)!r}). "
                    "Give all files the same columns, or name the predictors in a formula."
                )
            if survey is not None:
                survey.add(batch, wanted, alone)
            self.n_rows += len(batch.frame)
            self.has_csv |= batch.is_csv
            if self.source.is_files:
                self.n_bytes += bytes_held(batch.frame)
                if 2 * self.n_bytes > self.source.limit:
                    self._spill(wanted)
                    batch.frame = batch.frame[list(wanted)]
            self.store.append(batch)

    def _extra_columns(self, batch: Batch, wanted: Collection[str]) -> set[str]:
        if batch.start == 0:
            self.known = {*batch.frame.columns.tolist(), *wanted}
        return set(batch.frame.columns.tolist()) - self.known

    def _spill(self, wanted: Collection[str]) -> None:
        if not self.stream and 8 * self.n_rows * len(wanted) > self.source.limit:
            raise self._too_large(f"The data, at {self.n_rows:,} rows so far, are")
        if self.store.file is None:
            for batch in self.store:
                batch.frame = batch.frame[list(wanted)]
            self.store.spill()

    def _too_large(self, subject: str) -> DataError:
        if not self.source.is_files:
            remedy = (
                "Use fewer levels or terms, or fit from CSV or Parquet files, which can stream."
            )
            return DataError(f"{subject} too large for memory. {remedy}")
        return DataError(
            f"{subject} too large for memory_limit ({self.source.limit / 1e6:,.3g} MB), and this "
            "operation cannot stream. Raise memory_limit, or use fewer rows or terms."
        )

    def __iter__(self) -> Iterator[Rows]:
        """One pass over the complete rows."""
        return self.peers.in_contact(self._rows())

    def _rows(self) -> Iterator[Rows]:
        if len(self.store.items) == 1:
            if self.only is None:
                self.only = self.reader.read(next(iter(self.store)))
            yield self.only
        else:
            yield from map(self.reader.read, with_progress(self.store, "Encoding", self.n_rows))

    def measure(self, rows: Rows) -> None:
        """Note what `encode` must know beforehand. One pass must call this on every batch."""
        self.n_used += len(rows)
        self.is_float32 &= rows.numbers.dtype == np.float32 or len(rows) == 0

    def encode(self, encoding: Encoding, recipe: Any) -> Dataset:
        """The last pass, which builds the design in memory or on disk."""
        n, d = self.n_used, len(encoding.terms)
        dtype = np.float32 if self.is_float32 and recipe.is_plain else np.float64
        shares = self.peers.share([self._must_stream(n, d, recipe), dtype == np.float32])
        streamed = any(must for must, _ in shares)
        dtype = np.float32 if all(narrow for _, narrow in shares) else np.float64
        whole = self.only is not None and n > 0 and not streamed

        def allocate(shape: tuple[int, ...], dtype: Any) -> Any:
            return DiskArray(shape, dtype, self.stack) if streamed else np.empty(shape, dtype, "F")

        code = np.float64 if encoding.has_trials else labels.code_dtype(len(encoding.classes))
        columns = {role: allocate((n,), float) for role in self.reader.roles if role != "target"}
        out = {
            "y": allocate((n,), code),
            **columns,
            "X": None if whole else allocate((n, d), dtype),
        }
        frames, kept, start = [], [], 0
        for rows in self:
            for piece in rows.pieces(n if whole else batch_rows(self.source.limit, d)):
                with piece.located():
                    y = labels.recode(*piece.tally(), encoding.classes, encoding.positive)
                    values = {"y": y, **piece.columns, "X": recipe.build(piece)}
                if whole:
                    X = values.pop("X")
                    out["X"] = X if self.peers.gather is None else X.astype(dtype, copy=False)
                for name, value in values.items():
                    out[name][start : start + len(piece)] = value
                start += len(piece)
            if not streamed:
                kept.append(np.zeros(len(rows.batch.frame), bool))
                kept[-1][slice(None) if isinstance(rows.used, range) else rows.used] = True
                frames.append(rows.batch.frame if kept[-1].all() else rows.batch.frame[kept[-1]])
        is_pruned = self.store.file is not None
        self.store.clear()
        dataset = Dataset(**out, encoding=encoding, n_dropped=self.n_rows - n, streamed=streamed)
        if not frames:
            return dataset
        table = pd.concat(frames, ignore_index=True)
        mask = np.concatenate(kept) if n < self.n_rows else None
        return replace(dataset, table=table, is_pruned=is_pruned, kept=mask)

    def _must_stream(self, n: int, d: int, recipe: Any) -> bool:
        size = 8 * n * d
        subject = f"A design of {n:,} rows and {d:,} columns ({size / 1e9:,.3g} GB) is"
        if not self.source.is_files:
            if not recipe.is_plain and size > SMALL_DESIGN and size > available_memory():
                raise self._too_large(subject)
            return False
        if not self.stream and size > self.source.limit:
            raise self._too_large(subject)
        # In memory, the table stays beside the design, and is held twice while it is joined.
        held = 8 * n * (len(recipe.variables) + len(self.reader.roles))
        return self.stream and size + 2 * held > self.source.limit


def bytes_held(frame: pd.DataFrame) -> int:
    others = [j for j, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind not in "fiub"]
    return 8 * frame.size + sum(frame.iloc[:, j].nbytes for j in others)
