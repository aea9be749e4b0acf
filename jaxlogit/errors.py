"""What jaxlogit raises and warns."""

import difflib
import warnings
from collections.abc import Iterable
from inspect import currentframe
from pathlib import Path


class DataError(ValueError):
    """The data cannot be used as given. The message names the place and the remedy."""


class FitWarning(UserWarning):
    """A result came back, but it is not a regular one: it is separated, say, or unconverged."""


def warn(message: str) -> None:
    """Issue a FitWarning that points at the user's line, however deep the call."""
    package, frame, level = str(Path(__file__).parent), currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the valid name nearest to a wrong one, or else lists some."""
    names = [str(each) for each in valid]
    if nearest := difflib.get_close_matches(str(name), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {', '.join(map(repr, names[:20]))}{', ...' if len(names) > 20 else ''}."
