"""The values in `--at` and `--variables`."""

from collections.abc import Sequence

import numpy as np

from jaxlogit.data.encoding import Encoding
from jaxlogit.data.names import spell
from jaxlogit.inference.columns import MOST_SETTINGS

_BOOLEANS = {"true": 1, "false": 0}


def named_values(
    flag: str, arguments: Sequence[str] | None, encoding: Encoding
) -> dict[str, list[object] | None] | None:
    """Read arguments such as `age`, `age=30,50` and `age=20:60:41`. A name may be repeated."""
    if arguments is None:
        return None
    variables, found = encoding.variables, dict[str, list[object]]()
    for argument in arguments:
        # A name may hold any sign, so the model's own are tried first.
        known = [name for name in variables if f"{argument}=".startswith(f"{name}=")]
        name = max(known, key=len, default=argument.partition("=")[0])
        values = found.setdefault(name, [])
        if argument != name:
            values += _values(flag, argument[len(name) + 1 :], variables.get(name))
    return {name: values or None for name, values in found.items()}


def _values(flag: str, text: str, levels: Sequence[object] | None) -> list[object]:
    if levels is not None:
        return [text] if text in map(spell, levels) else [*text.split(",")]
    if ":" not in text:
        return [_BOOLEANS.get(each.lower(), each) for each in text.split(",")]
    try:
        first, last, count = text.split(":")
        if 2 <= int(count) <= MOST_SETTINGS:
            return [*np.linspace(float(first), float(last), int(count)).tolist()]
    except ValueError:
        pass
    raise ValueError(
        f"{flag} takes a range as FIRST:LAST:COUNT, with a count of 2 to {MOST_SETTINGS:,}, "
        f"not {text!r}."
    )
