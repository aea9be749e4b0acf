"""The library's messages, restated for the command line."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from jaxlogit.options import KEYWORDS

_NAMES = [*KEYWORDS, "cov", "cluster", "method"]
_KEYWORD = re.compile(
    rf"""(?<![\w'"`/=-])(?:({"|".join(_NAMES)})=("[^"]*"|'[^']*'|\[[\d, ]+]|[\w.+-]*\w)?"""
    rf"""|({"|".join(name for name in _NAMES if "_" in name)})\b)"""
)


def as_flags(message: object) -> str:
    """A message in the command line's terms: `missing="drop"` reads `--missing drop`."""

    def flag(found: re.Match[str]) -> str:
        name, value = (found[1] or found[3]).replace("_", "-"), found[2]
        if value in (None, "True", "False"):
            return f"--no-{name}" if value == "False" else f"--{name}"
        if value.startswith("["):
            return f"--{name} {value.replace(' ', '')!r}"
        bare = value.strip("'\"")
        if bare.startswith("--"):  # which would otherwise be taken for a flag
            return f"--{name}={bare}"
        return f"--{name} {bare if bare.isalnum() else value}"

    return _KEYWORD.sub(flag, str(message))


@contextmanager
def messages_as_flags() -> Iterator[None]:
    """Restate the library's errors and warnings with `as_flags`."""
    with warnings.catch_warnings():
        show = warnings.showwarning
        warnings.showwarning = lambda message, *more, **named: show(
            as_flags(message), *more, **named
        )
        try:
            yield
        except ValueError as error:
            raise ValueError(as_flags(error)) from error
