"""Completing NumPy-style docstrings with the entries of `keywords`."""

import re
from collections.abc import Callable
from inspect import cleandoc, signature
from typing import TypeVar

from jaxlogit import keywords

Documented = TypeVar("Documented", bound=Callable[..., object])


def sections(docstring: str | None) -> dict[str, str]:
    """Return the text under each heading. That above the first is under ""."""
    parts = ["", *re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", cleandoc(docstring or ""))]
    return {title: text.strip() for title, text in zip(parts[::2], parts[1::2], strict=True)}


def entries(section: str) -> dict[str, str]:
    """Return a section's entries by name. Under "a, b : int", both names have the whole entry."""
    found = [each.strip() for each in re.findall(r"(?m)^\S.*(?:\n(?: .*)?$)*", section)]
    return {
        name.lstrip("*"): entry
        for entry in found
        for name in entry.partition("\n")[0].partition(" : ")[0].split(", ")
    }


SHARED = entries(
    keywords.DATA + keywords.MODEL + keywords.SOLVER + keywords.ANALYSIS + keywords.ARRAYS
)


def meaning(keyword: str) -> str:
    """Return, on one line, what a shared keyword means in every interface."""
    return " ".join(SHARED[keyword].partition("\n")[2].partition("\n\n")[0].split())


def documented(function: Documented, *like: object) -> Documented:
    """Add to a docstring the shared entry of each parameter that it does not describe itself.

    An entry in the docstring of one of `like` comes before the shared one.
    """
    parts, known = sections(function.__doc__), dict(SHARED)
    for each in (*like, function):
        known |= entries(sections(each.__doc__).get("Parameters", ""))
    listed = dict.fromkeys(known[name] for name in signature(function).parameters if name in known)
    parameters = {"Parameters": "\n".join(listed)}
    opening, parts = parts.pop(""), parameters | parts | parameters
    headed = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in parts.items())
    function.__doc__ = "\n\n".join([opening, *headed])
    return function
