"""A table of text as LaTeX or Markdown, in which every character shows as it is written."""

import re
import string
from collections.abc import Callable

import pandas as pd
from tabulate import tabulate

from jaxlogit.text import printable

_LATEX = str.maketrans(
    {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`"}  # after a line break, or in a ligature, they act
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
_MARKDOWN = str.maketrans(
    {sign: rf"\{sign}" for sign in string.punctuation if sign not in ".,-+%=/"}
)


def to_latex(table: pd.DataFrame) -> str:
    return _rendered(
        table, lambda text: re.sub("-(?=-)", "-{}", text.translate(_LATEX)), "latex_raw"
    )


def to_markdown(table: pd.DataFrame) -> str:
    return _rendered(table, lambda text: text.translate(_MARKDOWN), "pipe")


def _rendered(table: pd.DataFrame, escape: Callable[[str], str], style: str) -> str:
    headers = [str(name).replace("_", " ") for name in table.columns]
    first, *rows = ([escape(printable(cell)) for cell in row] for row in [headers, *table.values])
    return tabulate(rows, first, style, disable_numparse=True) + "\n"
