"""What each marginal effect varies: a number by its slope, or a variable between some values."""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.data.expressions import Factor
from jaxlogit.data.formulas.syntax import column_name
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.source import Source
from jaxlogit.inference.columns import Columns, is_zero_one

_LOGIC = (ast.BitAnd, ast.BitOr, ast.Invert)
_JUMPS = (ast.Compare, ast.FloorDiv, ast.Mod, *_LOGIC)


class Variable(NamedTuple):
    """A column, or a computed factor that stands in for it, with any values to compare."""

    name: str
    levels: tuple[object, ...] = ()  # the baseline first
    is_category: bool = False
    has_slope: bool = True  # for a number: the design has a derivative in it

    @property
    def labels(self) -> list[str]:
        """The names of its effects."""
        if not self.is_category:
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels[1:]]


def variables_of(columns: Columns, wanted: object) -> list[Variable]:
    """Return the `wanted` variables, or all. A number that is only cut gives way to its classes."""
    recipe, known = columns.recipe, columns.dataset.encoding.variables
    if wanted is None:
        wanted = list(known)
    if isinstance(wanted, str):
        wanted = [wanted]
    if isinstance(wanted, np.ndarray | pd.Index):
        wanted = wanted.tolist()
    if not isinstance(wanted, Mapping | list | tuple) or not wanted:
        raise ValueError('variables takes names, or a mapping such as {"age": [30, 50]}.')
    flags = set(zero_one_columns(columns.source).tolist()) if recipe.is_plain else set()
    found: dict[str, Variable] = {}
    for given in wanted:
        name = given if isinstance(given, str) else repr(given)
        if name in recipe.factors and name not in known:  # such as C(race), or I(age > 40)
            name = recipe.factors[name].variables[0]
        columns.checked(name, "variables")
        if isinstance(wanted, Mapping) and wanted[given] is not None:
            values = tuple(columns.values(name, wanted[given], "variables"))
            if len(values) < 2:
                raise ValueError(f"variables: {name!r} needs a baseline and a value to compare.")
            variable = Variable(name, values, is_category=True)
        elif levels := known[name]:
            variable = Variable(name, levels, is_category=True)
        elif recipe.is_plain:
            variable = Variable(name, (0, 1) * (columns.positions[name] in flags))
        else:
            variable = _number(name, columns)
        found[variable.name] = variable
    return list(found.values())


def _number(name: str, columns: Columns) -> Variable:
    """Return a numeric column as the formula uses it."""
    recipe, x = columns.recipe, columns.numbers(name)
    factors = [factor for factor in recipe.factors.values() if name in factor.variables]

    def as_category(label: str, factor: Factor) -> Variable:
        levels = sorted(recipe.levels[factor.name], key=lambda level: level != factor.base)
        return Variable(label, tuple(levels), is_category=True)

    for factor in factors:
        if factor.is_category and factor.column == name:  # as in C(dose) + dose:age
            return as_category(name, factor)
    if is_zero_one(x[:32]) and is_zero_one(x):
        return Variable(name, (0, 1))
    if not any(_has_steps(each) and not _is_hinge(each, recipe.states) for each in factors):
        return Variable(name)
    if all(factor.is_category or _is_condition(factor) for factor in factors):
        if len(factors) == 1:
            only = factors[0]
            return as_category(only.name, only) if only.is_category else Variable(only.name, (0, 1))
        if all(factor.variables == [name] for factor in factors):  # as in I(n > 0) + I(n > 5)
            x = np.unique(x)
            classes = np.column_stack([f.evaluate({name: x}, recipe.states) for f in factors])
            least = np.sort(x[np.unique(classes, axis=0, return_index=True)[1]]).tolist()
            starts = tuple(int(each) if each.is_integer() else each for each in least)
            return Variable(name, starts, is_category=True)
    return Variable(name, has_slope=False)


def zero_one_columns(source: Source) -> np.ndarray:
    """Return the columns that hold only 0 and 1. A few rows rule out nearly all the others."""
    columns = np.arange(source.n_columns)
    for start, stop in _growing_spans(source):
        X, weight = source.dense(start, stop), source.values(start, stop).weight
        X = X if len(columns) == X.shape[1] else X[:, columns]
        if not len(columns := columns[is_zero_one(X if weight is None else X[weight > 0])]):
            break
    return columns


def _growing_spans(source: Source) -> Iterator[tuple[int, int]]:
    start, size = 0, 32
    while start < source.n_rows:
        yield start, min(start + size, source.n_rows)
        start, size = start + size, min(16 * size, tuning.BLOCK_CELLS // source.n_columns + 1)


def _has_steps(factor: Factor) -> bool:
    """Whether it cuts a number into steps, so that its derivative says nothing of the effect."""
    return factor.is_category or (factor.computed and any(map(_is_step, ast.walk(factor.tree))))


def _is_step(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).endswith(("floor", "ceil", "sign"))
    return isinstance(node, _JUMPS)


def _is_hinge(factor: Factor, states: dict) -> bool:
    """Whether it is continuous at each of its cuts, as `I((age - 40) * (age > 40))` is."""
    if factor.is_category or len(factor.variables) > 1:
        return False
    name, cuts = factor.variables[0], []
    for node in filter(_is_step, ast.walk(factor.tree)):
        if not isinstance(node, ast.Compare) or column_name(node.left) != name:
            return False
        try:
            cuts.append(float(ast.literal_eval(node.comparators[0])))
        except ValueError:
            return False
    # A continuous piece changes far less over a short step than over a long one. A jump does not.
    at = np.array(cuts)
    steps = np.outer([0, -1e-9, 1e-9, -1e-3, 1e-3], np.where(at == 0, 1, abs(at)))
    values = factor.evaluate({name: (at + steps).ravel()}, states).astype(float)
    values = values.reshape(len(steps), -1)
    short, long = abs(values[1:] - values[0]).reshape(2, 2, -1).max(axis=1)
    return bool((short <= 1e-4 * long).all())


def _is_condition(factor: Factor) -> bool:
    """Whether its value is true or false, as that of `I(age > 40)` is."""
    node = factor.tree if factor.computed else None
    while isinstance(node, ast.Call) and ast.unparse(node.func) == "I":
        node = node.args[0]
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), _LOGIC)
