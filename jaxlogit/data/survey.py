"""What kind each column is, judged from all its cells in every batch and process."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import cells as text
from jaxlogit.data.frames import Batch
from jaxlogit.data.peers import Peers
from jaxlogit.errors import DataError

MAX_TEXT_LEVELS = 10_000
MAX_LEVELS = 100_000  # in C()
NOT_REAL = (
    "complex",
    "date",
    "time",
    "datetime",
    "datetime64",
    "timedelta",
    "timedelta64",
    "period",
)


class Survey:
    """Counts of the sorts of cell in each column. Surveys of different rows add up.

    `labelled` columns are categories whatever they hold, and any other is numbers unless it has
    words. `declared` columns stand in C(), which waives the rules for text.
    """

    def __init__(
        self, labelled: Collection[str], declared: Collection[str], reading: Mapping[str, Any]
    ) -> None:
        self.labelled, self.declared, self.reading = labelled, declared, reading
        self.parsed: Counter[str] = Counter()  # cells that arrived as numbers, their text gone
        self.sorts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.words: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.places: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.orders: dict[str, list[str] | None] = {}  # of columns typed as categories
        self.booleans: set[str] = set()  # columns in which true or false was met

    def add(self, batch: Batch, names: Collection[str], alone: bool) -> None:
        """Count a batch's cells. If it is `alone`, its numeric columns need not be read."""
        frame = batch.frame
        dtypes = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
        numeric = [name for name in names if text.is_numeric(dtypes[name])]
        self.booleans.update(name for name in numeric if dtypes[name].kind == "b")
        if not alone:
            self.parsed.update(frame[numeric].count().to_dict())
        for name in names:
            if name in self.labelled or name in self.declared or not text.is_numeric(dtypes[name]):
                self._add_column(batch, name)

    def _add_column(self, batch: Batch, name: str) -> None:
        column, sorts = batch.frame[name], self.sorts[name]
        values = column
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.categories
            self._add_order(name, [text.spell(level) for level in values])
        if values.dtype == object:
            values = pd.Series(values).dropna().infer_objects()
        if text.is_numeric(values.dtype):
            if column.first_valid_index() is not None:
                sorts[{"f": "float", "b": "bool"}.get(values.dtype.kind, "int")] += 1
                sorts["numbers"] += column.count().item() if column.dtype == object else 0
                self.booleans.update([name] if sorts["bool"] else [])
        elif name in self.orders or (name in self.declared and not batch.is_csv):
            sorts["str"] += len(values)
        elif name not in self.labelled and (kind := pd.api.types.infer_dtype(values)) in NOT_REAL:
            raise DataError(
                f"Column {name!r} has dtype {kind}. Convert it to real numbers, leave "
                "it out, or write it in C() in a formula to make a level of each value."
            )
        else:
            self._add_text(batch, name)

    def _add_text(self, batch: Batch, name: str) -> None:
        cells, sorts = text.read_cells(batch.frame[name], self.reading), self.sorts[name]
        if name in self.labelled:
            limit_levels(name, len(cells.text))
        counts = np.bincount(cells.codes + 1, minlength=len(cells.text) + 1)[1:]
        is_number = ~np.isnan(cells.numbers)
        numbers = cells.text[is_number]
        if len(numbers) and numbers.iloc[0].lower() in text.TRUTHS:
            self.booleans.add(name)
        sorts["numbers"] += int(counts[is_number].sum())
        if name in self.labelled and not batch.is_csv:
            sorts["str"] += len(cells.text)
        elif name in self.labelled or not batch.is_csv:
            truths = numbers.str.lower().isin(list(text.TRUTHS))
            whole = numbers.str.fullmatch("[-+]?[0-9]+")
            padded = numbers[numbers.str.fullmatch("0[0-9]+|[0-9]{19,}")]  # codes, not amounts
            sorts.update(bool=int(truths.sum()), int=int(whole.sum()), padded=len(padded))
            sorts["float"] += int((~truths & ~whole).sum())
            if len(padded) and name not in self.labelled:
                self.places[name].setdefault("padded", repr(padded.iloc[0]))
        if not cells.is_word.any():
            if batch.is_csv and len(numbers) and name not in self.labelled:  # saves work later
                batch.frame[name] = np.append(cells.numbers, np.nan)[cells.codes]
                sorts["numbers"] -= int(counts[is_number].sum())
                self.parsed[name] += int(counts[is_number].sum())
            return
        sorts["str"] += 1
        if name not in self.declared:
            words, found = self.words[name], cells.text[cells.is_word].tolist()
            for word, count in zip(found, counts[cells.is_word].tolist(), strict=True):
                words[word] += count
            row = (cells.codes == cells.is_word.argmax()).argmax()
            self.places[name].setdefault("word", batch.place(batch.frame.index[row]))
            if len(words) > MAX_TEXT_LEVELS:
                self._refuse_numbers_as_text(name)
                raise too_many_levels(name, f"over {MAX_TEXT_LEVELS:,}", found[0])

    def _add_order(self, name: str, order: list[str] | None) -> None:
        if order != [] and self.orders.setdefault(name, order) != order:
            self.orders[name] = None
        elif order == []:
            self.orders.setdefault(name, None)

    def merge(self, peers: Peers) -> None:
        shares = peers.share([self.parsed, self.sorts, self.words, self.places, self.orders])
        if len(shares) == 1:
            return
        self.__init__(self.labelled, self.declared, self.reading)  # type: ignore[misc]
        for parsed, sorts, words, places, orders in shares:
            self.parsed.update(parsed)
            for mine, theirs in (self.sorts, sorts), (self.words, words):
                for name in theirs:
                    mine[name].update(theirs[name])
            for name in places:
                self.places[name] = places[name] | self.places[name]
            for name in orders:
                self._add_order(name, orders[name])

    def kind(self, name: str) -> str:
        """ "number", or the type of the column's levels."""
        if name not in self.sorts:
            return "number"
        sorts = self.sorts[name]
        if self.words.get(name):
            self._refuse_numbers_as_text(name)
        if name in self.labelled or name in self.orders or sorts["str"]:
            kinds = [kind for kind in ("str", "padded", "float", "int", "bool") if sorts[kind]]
            return "str" if not kinds or kinds[0] == "padded" else kinds[0]
        if "padded" in self.places[name]:
            raise DataError(
                f"Column {name!r} is text that looks like codes ({self.places[name]['padded']}). "
                f"Convert it to numbers, or {as_category(name)}"
            )
        return "number"

    def _refuse_numbers_as_text(self, name: str) -> None:
        words, numbers = self.words[name], self.sorts[name]["numbers"] + self.parsed[name]
        forms: Counter[str | None] = Counter()
        for word, count in words.items():
            forms[text.number_form(word)] += count
        forms.pop(None, None)
        nearly = forms.pop("", 0) + max(forms.values(), default=0)
        if 2 * (numbers + nearly) >= numbers + words.total():
            word = next(iter(words))
            raise DataError(
                f"Column {name!r} is mostly numbers, but has {word!r} in "
                f"{self.places[name]['word']}. {text.number_remedy(word)} "
                f"If its values are categories, {as_category(name)}"
            )


def as_category(name: str) -> str:
    return f"write C({name if name.isidentifier() else f'`{name}`'}) in a formula."


def limit_levels(name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise DataError(
            f"{name!r} has over {MAX_LEVELS:,} different values: it looks continuous, or like an "
            "identifier, and cannot give levels or classes. Group its values, or leave it out."
        )


def too_many_levels(name: str, count: str, example: str) -> DataError:
    return DataError(
        f"Column {name!r} has {count} different texts, such as {example!r}: it looks like an "
        f"identifier, a date or free text. Leave it out, convert it to numbers, or "
        f"{as_category(name)}"
    )


def check_text_levels(name: str, levels: Sequence[str], size: float) -> None:
    """Refuse text that would silently make a poor set of categories for `size` observations."""
    if len(levels) > min(max(20, size / 2), max(5, 0.9 * size)):
        raise too_many_levels(name, f"{len(levels):,}", levels[0])
    words = [level for level in levels if not re.fullmatch(text.NUMBER, level)]
    if words and len(levels) - len(words) > max(20, len(words)):
        raise DataError(
            f"Column {name!r} has many different numbers, but also {words[0]!r}. "
            f"{text.NA_REMEDY} If its values are categories, {as_category(name)}"
        )
    spellings: dict[str, str] = {}
    for level in levels:
        if (other := spellings.setdefault(level.casefold(), level)) != level:
            raise DataError(
                f"Column {name!r} has {other!r} and {level!r}, which differ only in letter case. "
                f"Spell them alike, or if they do differ, {as_category(name)}"
            )
