"""The library's keywords as flags. None means "not given", so each default stays the library's."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter


def _as_typed(_: Any, tokens: Any) -> str:
    return tokens[0].value


# Without a converter, a class or column called "none" would be read as no value at all.
Text = Annotated[str | None, Parameter(converter=_as_typed)]
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Numbers = Annotated[list[float] | None, Parameter(consume_multiple=True, negative=())]


def section(title: str) -> Parameter:
    """Spread a dataclass's fields out as flags, under a heading in the help."""
    return Parameter(name="*", group=Group.create_ordered(title))


@section("Data")
@dataclass(frozen=True)
class Data:
    """
    Parameters
    ----------
    counts
        A column of frequencies: a count of 3 is the row three times.
    weights
        A column of sampling weights. Standard errors are then robust.
    trials
        A column of attempts, of which the target counts the successes.
    offset
        A column that is added to the score.
    intercept
        Whether to fit an intercept. By default there is one.
    positive
        The class to model, of two. By default, the last in sorted order.
    reference
        The baseline class, of three or more. By default, the last in sorted order.
    missing
        With drop, incomplete rows are left out and counted. By default they are an error.
    memory_limit
        Such as 500MB. Files that need more are streamed.
    """

    counts: Text = None
    weights: Text = None
    trials: Text = None
    offset: Text = None
    intercept: bool | None = None
    positive: Text = None
    reference: Text = None
    missing: Literal["error", "drop"] | None = None
    memory_limit: Text = None


@section("CSV files")
@dataclass(frozen=True)
class Reading:
    """
    Parameters
    ----------
    encoding
        The text encoding, such as cp1252, if it is not UTF-8.
    decimal
        The decimal mark, if it is not a point.
    thousands
        The mark between thousands.
    skip
        How many lines stand above the header.
    na_values
        A spelling of a missing value, such as -999. It may be repeated.
    """

    encoding: Text = None
    decimal: Text = None
    thousands: Text = None
    skip: int | None = None
    na_values: Annotated[list[str] | None, Parameter(negative=(), json_list=False)] = None


@section("Model")
@dataclass(frozen=True)
class Model:
    """
    Parameters
    ----------
    penalty
        The strength of the penalty. By default there is none. With cv, cross-validation picks it.
    l1_ratio
        From 0 for ridge, the default, to 1 for the lasso.
    penalty_factor
        A multiplier of the penalty for each term, in order.
    standardize
        Whether the penalty ignores the columns' units. By default it does.
    firth
        Use Firth's bias reduction, which is finite under separation.
    likelihood
        zero_one, plus_minus or multinomial. By default the labels decide.
    """

    penalty: float | Literal["cv"] | None = None
    l1_ratio: float | None = None
    penalty_factor: Numbers = None
    standardize: bool | None = None
    firth: Switch = False
    likelihood: Text = None


@section("Solver")
@dataclass(frozen=True)
class Solver:
    """
    Parameters
    ----------
    solver
        auto (the default), newton, lbfgs or gradient.
    learning_rate
        For the gradient solver. By default it comes from the curvature.
    init
        A starting coefficient for each term, in order.
    tol
        The tolerance at which to stop.
    max_steps
        The most updates to make.
    batch_size
        Rows in each minibatch of the gradient solver.
    seed
        For minibatches, folds and the bootstrap. By default 0.
    stop_early
        Whether to stop on convergence, which is the default, or to make every step.
    """

    solver: Text = None
    learning_rate: float | None = None
    init: Numbers = None
    tol: float | None = None
    max_steps: int | None = None
    batch_size: int | None = None
    seed: int | None = None
    stop_early: bool | None = None


def given(*groups: Any, **more: Any) -> dict[str, Any]:
    """The flags that were given, as keywords."""
    pairs = [pair for group in groups if group is not None for pair in vars(group).items()]
    return {name: value for name, value in [*pairs, *more.items()] if value is not None}


_NAMES = [
    *(name for group in (Data, Reading, Model, Solver) for name in group.__dataclass_fields__),
    *("cov", "cluster", "method"),
]
_KEYWORD = re.compile(
    rf"""(?<![\w'"`/=-])(?:({"|".join(_NAMES)})=("[^"]*"|'[^']*'|[\w.+-]*\w)?"""
    rf"""|({"|".join(name for name in _NAMES if "_" in name)})\b)"""
)


def as_flags(message: object) -> str:
    """A message in the command line's terms: `missing="drop"` reads `--missing drop`."""

    def flag(found: re.Match[str]) -> str:
        name, value = (found[1] or found[3]).replace("_", "-"), found[2]
        if value in (None, "True", "False"):
            return f"--no-{name}" if value == "False" else f"--{name}"
        bare = value.strip("'\"")
        return f"--{name} {bare if bare.isalnum() else value}"

    return _KEYWORD.sub(flag, str(message))


@contextmanager
def speaking_of_flags() -> Iterator[None]:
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
