"""Users' text, made harmless where it is shown."""

import re


def printable(text: object) -> str:
    """Text with control characters spelt out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def spreadsheet_safe(text: object) -> str:
    """Text for a CSV cell: an apostrophe keeps `=A1` from running, and `-1` stays a number."""
    cell = str(text)
    runs = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    is_number = re.fullmatch(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", cell, re.ASCII)
    return f"'{cell}" if runs and not is_number else cell
