"""Reading a function's parameters, to call it with its arguments in its own order."""

import inspect
from collections.abc import Callable, Sequence

_DATA_NAMES = {"X": 1, "x": 1, "y": 2, "groups": 3}


def parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """A function's parameters, or none where Python cannot tell them."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def required_names(function: Callable[..., object]) -> list[str]:
    """The names of a function's positional parameters that have no default."""
    positional = [each for each in parameters(function) if each.kind < each.VAR_POSITIONAL]
    return [each.name for each in positional if each.default is each.empty]


def parameter_names(function: Callable[..., object], count: int) -> list[str]:
    """A name for each of `count` positional arguments."""
    names = [each.name for each in parameters(function) if each.kind < each.VAR_POSITIONAL]
    return [*names, *(f"args[{i}]" for i in range(len(names), count))][:count]


def in_order_of(names: list[str], args: Sequence[object]) -> Sequence[object]:
    """(w, X, y) in the order of a candidate's own names, such as (X, y, w) or just (w, X)."""
    places = [_DATA_NAMES.get(name, 0) for name in names]
    is_clear = len(set(places)) == len(places) and {0, 1} <= set(places) <= set(range(len(args)))
    is_whole = len(places) == len(args) or "X" in names
    return [args[place] for place in places] if is_clear and is_whole else args
