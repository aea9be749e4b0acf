"""What kind each column is, judged from all its cells in every batch and process."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxlogit.data import cells as text
from jaxlogit.data.frames import Batch
from jaxlogit.data.names import respell
from jaxlogit.data.peers import Peers
from jaxlogit.data.source import Source
from jaxlogit.errors import DataError

MAX_TEXT_LEVELS = 10_000
MAX_LEVELS = 100_000  # in C()
NOT_REAL = ("complex", "date", "time", "period")  # how pandas' names for such types start


class Column:
    """Counts, which add up over batches and processes. Their keys keep the order they came in."""

    def __init__(self) -> None:
        # "str", "float", "int" and "bool" decide the type of the levels. "numbers" are those met
        # as text, and "parsed" those that arrived as numbers, their spelling gone.
        self.sorts: Counter[str] = Counter()
        self.words: Counter[str] = Counter()
        self.places: Counter[str] = Counter()  # of the first word in each batch
        self.codes: Counter[str] = Counter()  # some padded numbers, such as 007
        self.orders: Counter[str] = Counter()  # the categories of a categorical type, as JSON

    def rank(self) -> dict[str, int]:
        """The place of each category, if every batch that has any agrees."""
        orders = [order for order in map(json.loads, self.orders) if order]
        return {level: j for j, level in enumerate(orders[0])} if len(orders) == 1 else {}


class Survey:
    """`labelled` columns are categories whatever they hold, and any other is numbers unless it has
    words. `declared` columns stand in C(), which waives the rules for text. If the formula
    `takes_all` columns, the files must have the same ones.
    """

    def __init__(
        self, source: Source, peers: Peers, labelled: set[str], declared: set[str], takes_all: bool
    ) -> None:
        self.source, self.peers = source, peers
        self.labelled, self.declared, self.takes_all = labelled, declared, takes_all
        self.columns: defaultdict[str, Column] = defaultdict(Column)
        self.booleans: set[str] = set()  # columns in which true or false was met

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
        self.booleans.update(name for name in numeric if dtypes[name].kind == "b")
        if self.source.is_files or self.peers.gather:  # another batch may hold words
            for name, count in frame[numeric].count().to_dict().items():
                self.columns[name].sorts["parsed"] += count
        for name in names:
            if name in self.labelled or name in self.declared or not text.is_numeric(dtypes[name]):
                self._add_column(batch, name, self.columns[name])

    def _add_column(self, batch: Batch, name: str, seen: Column) -> None:
        column = values = batch.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.categories
            seen.orders[json.dumps([text.spell(level) for level in values])] += 1
        if values.dtype == object:
            values = pd.Series(values).dropna().infer_objects()
        if text.is_numeric(values.dtype):
            if count := int(column.count()):
                seen.sorts[{"f": "float", "b": "bool"}.get(values.dtype.kind, "int")] += 1
                seen.sorts["numbers"] += count if column.dtype == object else 0
                self.booleans.update([name] if seen.sorts["bool"] else [])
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
        cells = text.read_cells(batch.frame[name], self.source.reading)
        is_labelled, is_number = name in self.labelled, ~np.isnan(cells.numbers)
        if is_labelled:
            limit_levels(name, len(cells.text))
        counts = np.bincount(cells.codes + 1, minlength=len(cells.text) + 1)[1:]
        numbers, n_numbers = cells.text[is_number], int(counts[is_number].sum())
        if n_numbers and numbers.iloc[0].lower() in text.TRUTHS:
            self.booleans.add(name)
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
        seen.sorts["str"] += int(cells.is_word.any())
        if cells.is_word.any() and name not in self.declared:
            words = cells.text[cells.is_word].tolist()
            seen.words.update(dict(zip(words, counts[cells.is_word].tolist(), strict=True)))
            seen.places[batch.place((cells.codes == cells.is_word.argmax()).argmax())] += 1
            if len(seen.words) > MAX_TEXT_LEVELS:
                refuse_numbers_as_text(name, seen)
                raise too_many_levels(name, f"over {MAX_TEXT_LEVELS:,}", words[0])

    def merge(self) -> None:
        if self.peers.gather is None:
            return
        shares = self.peers.share({name: vars(seen) for name, seen in self.columns.items()})
        self.columns = defaultdict(Column)
        for name, theirs in (pair for share in shares for pair in share.items()):
            for aspect, counts in theirs.items():
                getattr(self.columns[name], aspect).update(counts)

    def kind(self, name: str) -> str:
        """Either "number", or the type of the column's levels."""
        if (seen := self.columns.get(name)) is None:
            return "number"
        if seen.words:
            refuse_numbers_as_text(name, seen)
        if name in self.labelled or seen.orders or seen.sorts["str"]:
            kinds = (kind for kind in ("str", "float", "int", "bool") if seen.sorts[kind])
            return "str" if seen.codes else next(kinds, "str")
        if seen.codes:
            raise DataError(
                f"Column {name!r} is text that looks like codes ({min(seen.codes)!r}). "
                f"Convert it to numbers, or {as_category(name)}"
            )
        return "number"


def refuse_numbers_as_text(name: str, seen: Column) -> None:
    numbers = seen.sorts["numbers"] + seen.sorts["parsed"]
    forms: Counter[str | None] = Counter()
    for word, count in seen.words.items():
        forms[text.number_form(word)] += count
    forms.pop(None, None)
    nearly = forms.pop("", 0) + max(forms.values(), default=0)
    if 2 * (numbers + nearly) >= numbers + seen.words.total():
        word, place = next(iter(seen.words)), next(iter(seen.places))
        raise DataError(
            f"Column {name!r} is mostly numbers, but has {word!r} in {place}. "
            f"{text.number_remedy(word)} If its values are categories, {as_category(name)}"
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
        f"identifier, a date or free text. Leave it out with a formula such as "
        f"y ~ . - `{name}`, convert it to numbers, or {as_category(name)}"
    )


def check_text_levels(name: str, levels: Sequence[Any], size: float) -> None:
    """Refuse text that would silently make a poor set of categories for `size` observations."""
    many_dates = sum(bool(text.DATE.match(level)) for level in levels) > 20
    if many_dates or len(levels) > min(max(20, size / 2), max(5, 0.9 * size)):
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
