"""What kind each column is, judged from all its cells."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxlogit.data import cells
from jaxlogit.data.expressions import Factor
from jaxlogit.data.frames import Batch
from jaxlogit.data.names import spell
from jaxlogit.data.tables import text_rules as rules
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

NOTE_ROWS = 3  # how far under a header the notes of a survey export reach
NOT_REAL = ("complex", "date", "time", "period")  # how pandas' names for such types start


@dataclass
class Column:
    """What a column has held. Each field adds up, with +=, over any split of the rows."""

    types: Counter[str] = field(default_factory=Counter)  # of levels: str, float, int or bool
    n_parsed: int = 0  # numbers whose spelling is gone
    n_numerals: int = 0  # numbers that are still text
    numerals: Counter[str] = field(default_factory=Counter)  # their spellings, up to a limit
    words: Counter[str] = field(default_factory=Counter)  # other text, unless it stands in C()
    first: list[tuple[str, str, list[int]]] = field(default_factory=list)  # see `_first_word`
    gaps: list[tuple[str, str]] = field(default_factory=list)  # words like NA, each with a place
    orders: list[list[str]] = field(default_factory=list)  # the categories of a categorical type

    @property
    def order(self) -> list[str]:
        """The declared categories, if those of every batch are the longest list's, in its order."""
        longest: list[str] = max(self.orders, key=len, default=[])
        agree = (list(filter(set(each).__contains__, longest)) == each for each in self.orders)
        return longest if all(agree) else []


class Survey:
    """A column holds numbers unless it has words, or is `labelled`: a target, or only in C().

    Any column in C() is `declared`, which waives the rules for text.
    """

    def __init__(self, options: DataOptions, labelled: set[str], declared: set[str]) -> None:
        self.options, self.labelled, self.declared = options, labelled, declared
        self.columns: defaultdict[str, Column] = defaultdict(Column)

    def add(self, batch: Batch, names: Collection[str]) -> None:
        frame, special = batch.frame, self.labelled | self.declared
        dtypes = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
        numeric = [name for name in names if cells.is_numeric(dtypes[name])]
        if batch.path:  # another batch may hold words
            for name, count in frame[numeric].count().to_dict().items():
                self.columns[name].n_parsed += count
        for name in names:
            if name in special or not cells.is_numeric(dtypes[name]):
                self._add_column(batch, name, self.columns[name])

    def _add_column(self, batch: Batch, name: str, seen: Column) -> None:
        column = values = batch.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.categories
            if (order := [spell(level) for level in values]) not in seen.orders:
                seen.orders.append(order)
        if values.dtype == object:
            values = pd.Series(values).dropna().infer_objects()
        if cells.is_numeric(values.dtype):
            kind = {"f": "float", "b": "bool"}.get(values.dtype.kind, "int")
            seen.types[kind] += int(column.count())
        elif seen.orders or (name in self.declared and not batch.is_csv):
            seen.types["str"] += len(values)
        elif name not in self.labelled and (kind := infer_dtype(values)).startswith(NOT_REAL):
            raise DataError(
                f"Column {name!r} has dtype {kind}. Convert it to real numbers, leave "
                "it out, or write it in C() in a formula to make a level of each value."
            )
        else:
            self._add_text(batch, name, seen)

    def _add_text(self, batch: Batch, name: str, seen: Column) -> None:
        found = cells.read_cells(batch.frame[name], self.options)
        is_number, has_words = ~np.isnan(found.numbers), found.is_word.any()
        if batch.is_csv and self.options.na_values is None:
            for code, word in found.text[~is_number].items():
                if (cells.is_missing_word(word) or word == "+") and word not in dict(seen.gaps):
                    seen.gaps.append((word, batch.place((found.codes == code).argmax())))
        counts = np.bincount(found.codes + 1, minlength=len(found.text) + 1)[1:]
        numerals, n_numerals = found.text[is_number], int(counts[is_number].sum())
        if name in self.labelled or has_words:
            seen.types["str"] += len(found.text) if has_words or not batch.is_csv else 0
        elif not batch.is_csv:  # of a table's numbers, only a code's spelling matters
            numerals = numerals[numerals.str.fullmatch(cells.CODE)]
        elif n_numerals:  # converted now, which saves work in later passes
            batch.frame[name] = found.row_numbers()
            seen.n_parsed += n_numerals
            return
        seen.n_numerals += n_numerals
        most = rules.MAX_LEVELS
        seen.numerals.update(numerals.head(most * (len(seen.numerals) < most)).tolist())
        if has_words and name not in self.declared:
            words = found.text[found.is_word].tolist()
            seen.words.update(dict(zip(words, counts[found.is_word].tolist(), strict=True)))
            seen.first = seen.first or [self._first_word(batch, found)]
            if len(seen.words) > most:
                self._refuse_numbers_as_text(name)
                raise rules.too_many_levels(name, f"over {most:,}", words[0])

    def _first_word(self, batch: Batch, found: cells.Cells) -> tuple[str, str, list[int]]:
        """A batch's first word, its place, and a `skip` to suggest if the words may be notes."""
        is_word, skip = np.append(found.is_word, False)[found.codes], []
        only_at_top = is_word[0] and not is_word[NOTE_ROWS:].any() and len(is_word) > 2 * NOTE_ROWS
        if batch.is_csv and batch.start == 0 and only_at_top:
            notes = (batch.frame.index[is_word.cumprod() > 0] - 1).tolist()
            skip = sorted({*range(self.options.lines_above), *self.options.lines_listed, *notes})
        return found.text[found.is_word.argmax()], batch.place(is_word.argmax()), skip

    def to_json(self) -> dict[str, dict[str, Any]]:
        return {name: vars(seen) for name, seen in self.columns.items()}

    def merge(self, surveys: Iterable[Mapping[str, Mapping[str, Any]]]) -> None:
        """Become the sum of these surveys, each from `to_json`."""
        self.columns = defaultdict(Column)
        for name, theirs in (pair for survey in surveys for pair in survey.items()):
            for aspect, value in theirs.items():
                vars(self.columns[name])[aspect] += value

    def kind(self, name: str) -> str:
        """Either "number", or the type of the column's levels."""
        if (seen := self.columns.get(name)) is None:
            return "number"
        if seen.words:
            self._refuse_numbers_as_text(name)
        if name in self.labelled or seen.orders or seen.types["str"]:
            types = {*+seen.types, *map(cells.numeral_type, seen.numerals)}
            if name in self.declared and cells.would_merge(seen.numerals, self.options):
                return "str"
            return next((kind for kind in ("str", "float", "int", "bool") if kind in types), "str")
        if seen.numerals:
            raise DataError(
                f"Column {name!r} is text that looks like codes ({min(seen.numerals)!r}). "
                f"Convert it to numbers, or {rules.as_category(name)}"
            )
        return "number"

    def order(self, name: str, levels: Sequence[Any]) -> list[str]:
        """The order of a column's levels, or none if they are to be sorted."""
        seen = self.columns[name]
        return rules.count_order(levels) if seen.words and not seen.orders else seen.order

    def refuse_doubtful_words(self, names: Sequence[str], factors: Sequence[Factor]) -> None:
        """Refuse words like NA in these columns, all at once, unless they are named as levels."""
        found = []
        for name in names:
            places = dict(reversed(self.columns[name].gaps))  # the first of each
            own = (x for f in factors if f.column == name for x in (f.base, *(f.order or ())))
            named = [self.options.positive, self.options.reference, *own]
            words = sorted(cells.doubtful_words(places))
            found += [(name, places[word], word) for word in words if word not in named]
        if found:
            words = list(dict.fromkeys(word for _, _, word in found))
            raise cells.ambiguous_words(*found[0][:2], words)

    def _refuse_numbers_as_text(self, name: str) -> None:
        seen = self.columns[name]
        n_numbers = seen.n_parsed + seen.n_numerals
        rules.refuse_numbers_as_text(name, seen.words, n_numbers, *seen.first[0])
