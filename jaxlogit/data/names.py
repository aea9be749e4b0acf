"""Column names: tidied, and matched to the ones asked for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from jaxlogit.errors import DataError, suggest

INVISIBLE = {0xA0: " ", 0x200B: "", 0xFEFF: ""}  # no-break and zero-width spaces, byte-order mark
WORKBOOKS = (".xlsx", ".xlsm")
UNNAMED = re.compile(r"|Unnamed: \d+")


def tidy_text(text: object) -> str:
    text = str(text)
    return (
        text if text.isascii() else unicodedata.normalize("NFC", text.translate(INVISIBLE))
    ).strip()


def spell(level: object) -> str:
    """A level as tidy text. A whole number is spelt alike whether or not it is a float."""
    return tidy_text(int(level) if isinstance(level, float) and level.is_integer() else level)


def refuse_duplicates(names: Sequence[str], source: str) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(f"{source} has duplicate columns named {name!r}. Rename or remove one.")


def respell(header: Sequence[str], wanted: Collection[str]) -> list[str]:
    """The header, with each wanted name in place of the one column that differs only in case."""
    names, exact = list(header), set(wanted)
    if absent := exact.difference(names):
        folded = Counter(name.casefold() for name in names)
        spelling = {name.casefold(): name for name in sorted(absent)}
        for j, name in enumerate(names):
            if name not in exact and folded[name.casefold()] == 1:
                names[j] = spelling.get(name.casefold(), name)
    return names


def require(
    header: Sequence[str], wanted: Iterable[str], path: str | None = None, skip: object = 0
) -> None:
    present = set(header)
    if (name := next((name for name in wanted if name not in present), None)) is None:
        return
    hint = suggest(name, header) if header else "It has no columns."
    if any(re.match(rf"{re.escape(name)}\W", each) for each in header):
        hint += " In a formula, put a name with spaces or signs in backticks."
    if re.fullmatch(r"[\w.]+ ?/ ?[\w.]+", name):
        hint += " For successes out of attempts, make the successes the target, and pass trials=."
    elif re.search(r"[+*/<>=]", name):
        hint += " To compute a target, write it in I(), as in I(score > 10) ~ x."
    if path and path.lower().endswith(WORKBOOKS):
        hint += " If the data are on another worksheet, name it with sheet=."
    elif len(header) == 1 and path:
        hint += " Cells must be separated by commas, semicolons, tabs or |."
    if skip and path:
        hint += f" The header is the first line that is left, because of skip={skip}."
    raise DataError(f"{path or 'The table'} has no column {name!r}. {hint}")
