"""A table of text as LaTeX, Markdown or HTML, in which every character shows as it is written."""

import html
import re
import string
import unicodedata
from collections.abc import Callable, Sequence

from tabulate import tabulate

from jaxlogit.text import printable

Columns = Sequence[Sequence[object]]  # each with its title first

# pdfLaTeX stops at these, which are common in labels such as "age ≥ 65", so they are mathematics.
_SYMBOLS = {
    **{
        unicodedata.lookup(f"GREEK {case} LETTER {name.replace('mbd', 'md')}"): rf"\{name}"
        for case, names in [
            ("SMALL", "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"),
            ("SMALL", "pi rho sigma tau upsilon phi chi psi omega"),
            ("CAPITAL", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"),
        ]
        for name in names.split()
    },
    **{sign: f"^{digit}" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{sign: f"_{digit}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "±": r"\pm",
    "\N{INCREMENT}": r"\Delta",
    "\N{MINUS SIGN}": "-",
    "\N{SUPERSCRIPT MINUS}": "^-",
    "\N{SUPERSCRIPT PLUS SIGN}": "^+",
    "\N{MULTIPLICATION SIGN}": r"\times",
}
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
        '"': r'\texttt{"}',  # which the text font would print as a closing quote
    }
    | {sign: f"${command}$" for sign, command in _SYMBOLS.items()}
)
# Parentheses act only after a bracket, and escaped ones would open mathematics.
_MARKDOWN = str.maketrans(
    {sign: rf"\{sign}" for sign in string.punctuation if sign not in ".,-+%=/():;'\"?<"}
    | {">": "&gt;"}
)


def to_latex(columns: Columns, n_labels: int | None = None, notes: Sequence[str] = ()) -> str:
    """Return a `tabular`, and the notes. Any columns after `n_labels` align to the right."""
    lines = [rf"\par {_latex(printable(note))}" for note in notes]
    return "\n".join([_rendered(columns, n_labels, _latex, "latex_raw"), *lines, ""])


def to_markdown(columns: Columns, n_labels: int | None = None, notes: Sequence[str] = ()) -> str:
    """Return a pipe table, and the notes as paragraphs."""
    lines = [_markdown(printable(note)) for note in notes]
    return "\n\n".join([_rendered(columns, n_labels, _markdown, "pipe"), *lines]) + "\n"


def to_html(
    columns: Columns,
    n_labels: int | None = None,
    notes: Sequence[str] = (),
    heading: Sequence[str] = (),
) -> str:
    """Return a `div` with the table between its heading and its notes."""
    above, below = (
        [f"<p>{'<br>'.join(html.escape(printable(line)) for line in lines)}</p>"] * bool(lines)
        for lines in (heading, notes)
    )
    table = _rendered(columns, n_labels, html.escape, "unsafehtml")
    # The classes keep a notebook from reading the dollars in a name as mathematics.
    return "\n".join(
        ['<div class="tex2jax_ignore mathjax_ignore">', *above, table, *below, "</div>\n"]
    )


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX)).replace("   ", r"\quad{}")


def _markdown(text: str) -> str:
    """A colon could make a link or an emoji, and a "<" a tag, unless a number follows it."""
    text = re.sub(r"<(?![\d. ]+$| )", "&lt;", text.translate(_MARKDOWN))
    return re.sub(r":(?=//|\w+:)", r"\\:", text)


def _rendered(
    columns: Columns, n_labels: int | None, escape: Callable[[str], str], style: str
) -> str:
    if not columns:
        return ""
    titles, *rows = zip(*([escape(printable(cell)) for cell in x] for x in columns), strict=True)
    sides = ["left" if n_labels is None or j < n_labels else "right" for j in range(len(titles))]
    return str(
        tabulate(rows, titles, style, disable_numparse=True, colalign=sides if rows else None)
    )
