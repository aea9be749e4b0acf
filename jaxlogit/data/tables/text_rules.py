"""Text that seldom means categories, which is refused unless it stands in C()."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

from jaxlogit.data import cells
from jaxlogit.errors import DataError

MAX_LEVELS = 100_000
RANGE = re.compile(r"\d+\D+\d+")


def refuse_numbers_as_text(
    name: str, words: Counter[str], n_numbers: int, first: str, place: str, skip: list[int]
) -> None:
    """Refuse a column of mostly numbers. Its `first` word is in `place`; `skip` may avoid it."""
    if all(map(cells.band_position, words)) and not all(map(RANGE.fullmatch, words)):
        return  # a count with an open end, which `check_text_levels` judges by all its levels
    forms: Counter[str] = Counter()
    for word, count in words.items():
        if (form := cells.number_form(word)) is not None:
            forms[form] += count
    nearly = forms.pop("", 0) + max(forms.values(), default=0)
    if 2 * (n_numbers + nearly) >= n_numbers + words.total():
        remedy = cells.number_remedy(first)
        if skip and cells.number_form(first) is None:
            remedy += f" If the line holds notes on the columns, pass skip={skip}."
        raise DataError(
            f"Column {name!r} is mostly numbers, but has {first!r} in {place}. "
            f"{remedy} If its values are categories, {as_category(name)}"
        )


def count_order(levels: Sequence[str]) -> list[str]:
    """Whole numbers beside bands such as 3+, by size. Empty for any other levels."""
    if not (all(map(cells.band_position, levels)) and any(map(str.isdecimal, levels))):
        return []
    return sorted(levels, key=lambda level: cells.band_position(level) or ())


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
    many_dates = len(list(filter(cells.DATE.match, levels))) > 20
    words = list(filterfalse(re.compile(cells.NUMBER).fullmatch, levels))
    n_numbers = len(levels) - len(words)
    is_measured = (
        n_numbers > len(words)
        and all(map(cells.band_position, words))
        and not all(map(cells.band_position, levels))
    )
    if words and (n_numbers > max(20, len(words)) or is_measured):
        raise DataError(
            f"Column {name!r} has {'fractional or negative' if is_measured else 'many different'} "
            f"numbers, but also {words[0]!r}. {cells.number_remedy(words[0])} "
            f"If its values are categories, {as_category(name)}"
        )
    if many_dates or len(levels) > min(max(20, size / 2), max(5, 0.9 * size)):
        raise too_many_levels(name, f"{len(levels):,}", levels[0])
    spellings: dict[str, str] = {}
    for level in levels:
        folded = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        if (other := spellings.setdefault(folded, level)) != level:
            raise DataError(
                f"Column {name!r} has {other!r} and {level!r}, which differ only in letter case, "
                f"width or a final stop. Spell them alike, or if they differ, {as_category(name)}"
            )
