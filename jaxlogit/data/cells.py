"""What the text in a cell means: a number, a level or a missing value."""

import math
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.data.checks import RowError, is_listed
from jaxlogit.data.names import spell
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

MISSING = ("na", "nan", "n/a", "#n/a")
# What people, databases, Python, Excel and SPSS write in a gap. It is missing only if listed.
NULL = re.compile(
    r"\?+|[-\u2013\u2014]+|\.+|None|NaT|<NA>|\\N|#[A-Z/0]+[!?]|(?i:n\.a\.?|[<(\[]?null[>)\]]?)"
)
TRUTHS = {"true": 1.0, "false": 0.0}
NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
CODE = "0[0-9]+|[0-9]{19,}"  # digits that no number would keep
DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}(?!\d)")
# A band of whole numbers, such as 3+, "5 or more", <1 or 2-4, around its first number.
BAND = re.compile(
    r"(<=?|≤|under|below|(?:less|fewer) than|>=?|≥|over|above|more than|at least)? ?(\d{1,9}) ?"
    r"((?:\+|plus|(?:(?:[a-z]+ )?(?:or|and|&))? ?"
    r"(?:more|over|above|up|higher|greater|older|less|fewer|under))(?: [a-z]+)?"
    r"|(?:-|\u2013|to) ?\d+)?",
    re.IGNORECASE,
)
NA_REMEDY = "Correct the cell, or list its text in na_values if it marks a missing value."


class Cells(NamedTuple):
    """A column as its distinct cells. Rows index them by `codes`, with -1 for an empty cell."""

    codes: np.ndarray
    text: pd.Series
    numbers: np.ndarray  # NaN where the cell is no number
    is_word: np.ndarray  # neither a number nor a spelling of "missing"

    def row_numbers(self) -> np.ndarray:
        return np.append(self.numbers, np.nan)[self.codes]


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "fiub"


def is_missing_word(level: object) -> bool:
    """Whether people or programs write a missing value this way."""
    return isinstance(level, str) and (level.lower() in MISSING or bool(NULL.fullmatch(level)))


def doubtful_words(words: Collection[str]) -> list[str]:
    """Those of a column's words that may be gaps. Beside a plus, a dash is a minus."""
    has_plus = any(set(word) == {"+"} for word in words)
    is_sign = re.compile("[-\u2013]+").fullmatch
    return [word for word in words if is_missing_word(word) and not (has_plus and is_sign(word))]


def ambiguous_words(name: str, place: str, words: Sequence[str]) -> DataError:
    """The first word is in that column and place. The others may be anywhere."""
    others = f" The same goes for {', '.join(map(repr, words[1:]))}." * (len(words) > 1)
    return DataError(
        f"Column {name!r} has the label {words[0]!r} in {place}, which may be a missing value or "
        f'a level.{others} List every such label that is missing, as in na_values="{words[0]}", '
        'or pass na_values="" if none is.'
    )


def band_position(level: str) -> tuple[int, int] | None:
    """Where a whole number or a band of them sorts: <1, 1, 2-4, 5+. None for any other text."""
    if level.lower() == "more":
        return sys.maxsize, 1
    if (band := BAND.fullmatch(level)) is None:
        return None
    is_below = re.search("<|≤|under|below|less|fewer", level, re.IGNORECASE)
    return int(band[2]), -1 if is_below else int(bool(band[1] or band[3]))


def without_missing_numbers(frame: pd.DataFrame, options: DataOptions) -> pd.DataFrame:
    """The frame, with gaps for the numbers that `na_values` lists."""
    frame = frame.copy(deep=False)
    for name, column in frame.select_dtypes(["number", "category", object], "str").items():
        with suppress(TypeError):  # cells that are lists hold no such number
            if (listed := is_listed(np.asarray(column.dropna()), options.na_values or ())).any():
                frame[name] = column.drop(column.dropna().index[listed]).reindex(column.index)
    return frame


def factorize(column: pd.Series) -> tuple[np.ndarray, Any]:
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {column.name!r} holds lists or other nested values. Leave it out."
        ) from error


def read_cells(column: pd.Series, options: DataOptions) -> Cells:
    codes, distinct = factorize(column)
    text = pd.Series(distinct).astype("str").str.strip()
    lower = text.str.lower()
    plain = lower.str.replace("\N{MINUS SIGN}", "-")
    if mark := options.thousands:
        group, decimal = f"[{re.escape(mark)}][0-9]{{3}}", re.escape(options.decimal)
        grouped = plain.str.fullmatch(f"[-+]?[1-9][0-9]{{0,2}}(?:{group})+(?:{decimal}[0-9]*)?")
        plain = plain.where(~grouped, plain.str.replace(mark, ""))
    if options.decimal != ".":
        plain = plain.str.replace(".", "?").str.replace(options.decimal, ".")
    declared = text.isin(["", *(options.na_values or ())]).to_numpy()
    is_number = plain.str.fullmatch(NUMBER).to_numpy() & ~declared
    numbers = np.full(len(text), np.nan)
    numbers[is_number] = plain[is_number].astype("double[pyarrow]").to_numpy()
    declared = declared | is_listed(numbers, options.na_values or ())
    numbers[declared] = np.nan
    for word, value in TRUTHS.items():
        numbers[(lower == word).to_numpy()] = value
    is_word = np.isnan(numbers) & ~declared & ~lower.isin(MISSING).to_numpy()
    return Cells(codes, text, numbers, is_word)


def to_numbers(column: pd.Series, options: DataOptions) -> np.ndarray:
    """A column that must hold numbers, with NaN where they are missing."""
    if is_numeric(column.dtype):
        return column.to_numpy(na_value=np.nan, dtype=np.float64)
    cells = read_cells(column, options)
    if cells.is_word.any():
        word = cells.is_word.argmax()
        fault = f"Column {column.name!r} must hold numbers, but has {cells.text[word]!r}"
        raise RowError(fault, (cells.codes == word).argmax(), number_remedy(cells.text[word]))
    return cells.row_numbers()


def numeral_type(numeral: str) -> str:
    """The type of a level that is spelt as a number."""
    if re.fullmatch(CODE, numeral):
        return "str"
    if numeral.lower() in TRUTHS:
        return "bool"
    return "int" if numeral.lstrip("+-").isdigit() else "float"


def would_merge(numerals: Collection[str], options: DataOptions) -> bool:
    """Whether some are one number, as 1.1 and 1.10 or 1e3 and 1000 are. 1 and 1.0 are one level."""
    if "float" not in map(numeral_type, numerals):
        return False
    distinct = {re.sub(rf"^\+|{re.escape(options.decimal)}0*$", "", each) for each in numerals}
    return len(np.unique(to_numbers(pd.Series(list(distinct)), options))) < len(distinct)


def number_form(word: str) -> str | None:
    """What keeps a word from being a number: its marks (""), or the unit returned."""
    if word[:1].isalpha():
        return None
    parts = re.fullmatch(
        r"[-+(]?([$€£¥₹]?)\s*[-+]?[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?\s*([^\d+\]]*?)\)?", word
    )
    if parts is None or DATE.match(word) or parts[2].lower() in ("st", "nd", "rd", "th"):
        return None
    return parts[1] + parts[2]


def number_remedy(word: str) -> str:
    unit = number_form(word)
    if band_position(word) or re.match("[<>≤≥]", word):
        return "Replace it with the number that it should count as."
    if unit is None:
        return NA_REMEDY
    if word.endswith(("-", ")")) and unit in ("", "-"):
        return "Write a negative number with a minus sign before it."
    if unit:
        return f"Remove the {unit!r} from its numbers."
    return (
        'Say how its numbers are written, with decimal="," or decimal=".", and with a mark such as '
        'thousands="," if they have groups of three digits.'
    )


def to_levels(column: pd.Series, kind: str, options: DataOptions) -> pd.Categorical:
    """A column as categories of one kind: "str", "int", "float" or "bool"."""
    codes, distinct = factorize(column)
    levels: list[Any]
    if kind == "str":
        absent = {"", *(options.na_values or ())}
        levels = [None if text in absent else text for text in map(spell, distinct.tolist())]
    elif kind == "int" and distinct.dtype.kind in "iu":
        levels = distinct.tolist()
    elif is_numeric(distinct.dtype):
        levels = [as_kind(level, kind) for level in distinct.tolist()]
    else:
        _, texts, numbers, words = read_cells(column, options)
        levels = [
            text if is_word else as_kind(number, kind, text)
            for text, number, is_word in zip(texts, numbers.tolist(), words, strict=True)
        ]
    merged, categories = pd.factorize(np.array([*levels, None], object))  # None for the code -1
    return pd.Categorical.from_codes(merged[codes], pd.Index(categories, object), validate=False)


def as_kind(number: Any, kind: str, text: str = "") -> Any:
    """The number in the column's type, if that leaves its value as it is."""
    if not math.isfinite(number):
        return number
    if text and re.fullmatch("[-+]?[0-9]{1,18}", text):  # a float may have lost digits
        number = int(text)
    cast = {"int": int, "float": float, "bool": bool}[kind](number)
    return cast if cast == number else number
