"""What kind each column is, judged from all its cells in every batch and process."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxlogit.data import cells as text
from jaxlogit.data.expressions import Factor
from jaxlogit.data.frames import Batch
from jaxlogit.data.names import respell, spell
from jaxlogit.data.tables.source import Source
from jaxlogit.data.tables.text_rules import (
    as_category,
    count_order,
    limit_levels,
    refuse_numbers_as_text,
    too_many_levels,
)
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

MAX_TEXT_LEVELS = 10_000
NOTE_ROWS = 3  # how far under a header the notes of a survey export reach
NOT_REAL = ("complex", "date", "time", "period")  # how pandas' names for such types start


class Column:
    """Counts, which add up over batches and processes. Their keys keep the order they came in."""

    def __init__(self) -> None:
        # "str", "float", "int" and "bool" decide the type of the levels. "numbers" are those met
        # as text, and "parsed" those that arrived as numbers, their spelling gone.
        self.sorts: Counter[str] = Counter()
        self.words: Counter[str] = Counter()
        self.places: Counter[str] = Counter()  # of the first word in each batch
        self.notes: Counter[str] = Counter()  # lines just under a header that hold a word
        self.gaps: Counter[str] = Counter()  # words like NA or +, each with a place, as JSON
        self.fractions: Counter[str] = Counter()  # their spellings, which may tell 1.1 from 1.10
        self.codes: Counter[str] = Counter()  # some padded numbers, such as 007
        self.orders: Counter[str] = Counter()  # the categories of a categorical type, as JSON

    def order(self) -> list[str]:
        """The declared categories, if those of every batch are the longest list's, in its order."""
        orders = [json.loads(order) for order in self.orders]
        longest: list[str] = max(orders, key=len, default=[])
        for order in orders:
            if list(filter(set(order).__contains__, longest)) != order:
                return []
        return longest

    def has_codes(self, options: DataOptions) -> bool:
        """Whether reading its cells as numbers would change them, or merge some."""
        if self.codes or not self.fractions:
            return bool(self.codes)
        numbers = text.to_numbers(pd.Series(list(self.fractions)), options)
        return len(np.unique(numbers)) < len(numbers)


class Survey:
    """`labelled` columns are categories whatever they hold, and any other is numbers unless it has
    words. `declared` columns stand in C(), which waives the rules for text. If the formula
    `takes_all` columns, the files must have the same ones. `is_whole` says that there is one batch.
    """

    def __init__(
        self,
        source: Source,
        labelled: set[str],
        declared: set[str],
        takes_all: bool,
        is_whole: bool,
    ) -> None:
        self.source, self.options = source, source.options
        self.labelled, self.declared, self.takes_all = labelled, declared, takes_all
        self.is_whole = is_whole
        self.columns: defaultdict[str, Column] = defaultdict(Column)

    def add(self, batch: Batch, names: Collection[str]) -> None:
        frame = batch.frame
        dtypes = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
        must_match = self.takes_all and batch.path != self.source.name
        if must_match and (extra := dtypes.keys() - respell(self.source.header, names)):
            raise DataError(
                f"{batch.path} has a column that the first file lacks ({min(extra)!r}). "
                "Give all files the same columns, or name the predictors in a formula."
            )
        numeric = [name for name in names if text.is_numeric(dtypes[name])]
        if not self.is_whole:  # another batch may hold words
            for name, count in frame[numeric].count().to_dict().items():
                self.columns[name].sorts["parsed"] += count
        for name in names:
            if name in self.labelled or name in self.declared or not text.is_numeric(dtypes[name]):
                self._add_column(batch, name, self.columns[name])

    def _add_column(self, batch: Batch, name: str, seen: Column) -> None:
        column = values = batch.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.categories
            seen.orders[json.dumps([spell(level) for level in values])] += 1
        if values.dtype == object:
            values = pd.Series(values).dropna().infer_objects()
        if text.is_numeric(values.dtype):
            if count := int(column.count()):
                seen.sorts[{"f": "float", "b": "bool"}.get(values.dtype.kind, "int")] += 1
                seen.sorts["numbers"] += count if column.dtype == object else 0
        elif seen.orders or (name in self.declared and not batch.is_csv):
            seen.sorts["str"] += len(values)
        elif name not in self.labelled and (kind := infer_dtype(values)).startswith(NOT_REAL):
            raise DataError(
                f"Column {name!r} has dtype {kind}. Convert it to real numbers, leave "
                "it out, or write it in C() in a formula to make a level of each value."
            )
        else:
            self._add_text(batch, name, seen)

    def _add_text(self, batch: Batch, name: str, seen: Column) -> None:
        cells = text.read_cells(batch.frame[name], self.options)
        is_labelled, is_number = name in self.labelled, ~np.isnan(cells.numbers)
        if name in self.declared or (is_labelled and cells.is_word.any()):
            limit_levels(name, len(cells.text))
        if batch.is_csv and self.options.na_values is None:
            for code, word in cells.text[~is_number].items():
                if text.is_missing_word(word) or word == "+":
                    seen.gaps[json.dumps([word, batch.place((cells.codes == code).argmax())])] += 1
        counts = np.bincount(cells.codes + 1, minlength=len(cells.text) + 1)[1:]
        numbers, n_numbers = cells.text[is_number], int(counts[is_number].sum())
        if batch.is_csv and n_numbers and not is_labelled and not cells.is_word.any():
            batch.frame[name] = cells.row_numbers()  # which saves work in later passes
            seen.sorts["parsed"] += n_numbers
            return
        seen.sorts["numbers"] += n_numbers
        if is_labelled and not batch.is_csv:
            seen.sorts["str"] += len(cells.text)
        elif n_numbers and (is_labelled or not batch.is_csv):
            truths = numbers.str.lower().isin(list(text.TRUTHS))
            whole = numbers.str.fullmatch("[-+]?[0-9]+")
            seen.sorts.update(bool=int(truths.sum()), int=int(whole.sum()))
            seen.sorts["float"] += int((~truths & ~whole).sum())
            seen.codes.update(numbers[numbers.str.fullmatch("0[0-9]+|[0-9]{19,}")].head(1).tolist())
            if name in self.declared:
                seen.fractions.update(
                    numbers[(cells.numbers != np.rint(cells.numbers))[is_number]].tolist()
                )
        seen.sorts["str"] += int(cells.is_word.any())
        if cells.is_word.any() and name not in self.declared:
            self._add_words(batch, name, cells, counts)

    def _add_words(self, batch: Batch, name: str, cells: text.Cells, counts: np.ndarray) -> None:
        seen, words = self.columns[name], cells.text[cells.is_word].tolist()
        seen.words.update(dict(zip(words, counts[cells.is_word].tolist(), strict=True)))
        is_word = np.append(cells.is_word, False)[cells.codes]
        seen.places[batch.place(is_word.argmax())] += 1
        only_at_top = not is_word[NOTE_ROWS:].any() and len(is_word) > 2 * NOTE_ROWS
        if batch.is_csv and batch.start == 0 and only_at_top:
            seen.notes.update(map(str, batch.frame.index[is_word.cumprod() > 0]))
        if len(seen.words) > MAX_TEXT_LEVELS:
            self._refuse_numbers_as_text(name)
            raise too_many_levels(name, f"over {MAX_TEXT_LEVELS:,}", words[0])

    def to_json(self) -> dict[str, dict[str, Counter[str]]]:
        return {name: vars(seen) for name, seen in self.columns.items()}

    def merge(self, shares: Sequence[Mapping[str, Mapping[str, Mapping[str, int]]]]) -> None:
        """Replace the counts with the sums of those that `to_json` gave in each process."""
        self.columns = defaultdict(Column)
        for name, theirs in (pair for share in shares for pair in share.items()):
            for aspect, counts in theirs.items():
                getattr(self.columns[name], aspect).update(counts)

    def order(self, name: str, levels: Sequence[Any]) -> list[str]:
        """The order of a column's levels, or none if they are to be sorted."""
        seen = self.columns[name]
        return count_order(levels) if seen.words and not seen.orders else seen.order()

    def kind(self, name: str) -> str:
        """Either "number", or the type of the column's levels."""
        if (seen := self.columns.get(name)) is None:
            return "number"
        if seen.words:
            self._refuse_numbers_as_text(name)
        if name in self.labelled or seen.orders or seen.sorts["str"]:
            kinds = (kind for kind in ("str", "float", "int", "bool") if seen.sorts[kind])
            return "str" if seen.has_codes(self.options) else next(kinds, "str")
        if seen.codes:
            raise DataError(
                f"Column {name!r} is text that looks like codes ({min(seen.codes)!r}). "
                f"Convert it to numbers, or {as_category(name)}"
            )
        return "number"

    def refuse_doubtful_words(self, names: Sequence[str], factors: Sequence[Factor]) -> None:
        """Refuse words like NA in these columns, all at once, unless they are named as levels."""
        found = []
        for name in names:
            places = dict(map(json.loads, reversed(self.columns[name].gaps)))  # the first of each
            own = (x for f in factors if f.column == name for x in (f.base, *(f.order or ())))
            named = [self.options.positive, self.options.reference, *own]
            found += [
                (name, places[w], w) for w in sorted(text.doubtful_words(places)) if w not in named
            ]
        if found:
            words = list(dict.fromkeys(word for _, _, word in found))
            raise text.ambiguous_words(*found[0][:2], words)

    def _refuse_numbers_as_text(self, name: str) -> None:
        seen, options = self.columns[name], self.options
        notes = [int(line) - 1 for line in seen.notes]
        skip = notes and sorted({*range(options.lines_above), *options.lines_listed, *notes})
        n_numbers = seen.sorts["numbers"] + seen.sorts["parsed"]
        refuse_numbers_as_text(name, seen.words, n_numbers, next(iter(seen.places)), skip)
