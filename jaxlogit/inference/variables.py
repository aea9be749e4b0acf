"""What a marginal effect varies, and the design that results."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlogit.data.encoding import Encoding
from jaxlogit.data.expressions import Factor
from jaxlogit.data.formulas.syntax import column_name
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.source import Source
from jaxlogit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_STEP = 1e-5  # of the design's central differences, relative to a variable's size
_LOGIC = (ast.BitAnd, ast.BitOr, ast.Invert)
_JUMPS = (ast.Compare, ast.FloorDiv, ast.Mod, *_LOGIC)


class Variable(NamedTuple):
    """A column that `encoding` reads, with the values to compare, or else a number's spread."""

    name: str
    encoding: Encoding
    levels: tuple[object, ...] = ()  # the baseline first
    spread: float = np.nan  # stays NaN if the design has no derivative in it
    is_category: bool = False

    @property
    def labels(self) -> list[str]:
        """The names of its effects."""
        if not self.is_category:
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels[1:]]

    @property
    def stands_alone(self) -> bool:
        """Whether it shares no term with another variable, so that it shifts all rows alike."""
        recipe = self.encoding.recipe
        uses = (
            {column for factor, _ in block for column in recipe.factors[factor].variables}
            for block in recipe.blocks
        )
        return all(used == {self.name} for used in uses if self.name in used)

    def design(self, table: "pd.DataFrame", values: object) -> np.ndarray:
        """Return the design with other values in this column, or NaN if it is undefined there."""
        encoding, copy = self.encoding, table.copy(deep=False)
        copy[self.name] = values
        try:
            offset = np.zeros(len(copy)) if encoding.has_offset else None
            return encoding.design(copy, offset=offset).X
        except DataError:
            return np.full((len(copy), len(encoding.terms)), np.nan)

    def rates(self, table: "pd.DataFrame") -> tuple[np.ndarray, np.ndarray]:
        """Return the design's derivative, (n, 1, d), and the variable's scale in each row."""
        x, spread = table[self.name].to_numpy(float), self.spread
        scale = np.where(x == 0, spread, np.clip(abs(x), 1e-6 * spread, spread))
        step = np.nan_to_num(np.maximum(_STEP * scale, 4 * np.spacing(abs(x))))
        high, low = x + step, x - step
        with np.errstate(all="ignore"):
            change = self.design(table, high) - self.design(table, low)
            return (change / (high - low)[:, None])[:, None], scale


def variables_of(
    encoding: Encoding, table: "pd.DataFrame", weight: np.ndarray | None
) -> list[Variable]:
    """Return a formula's variables. A number that is only cut into classes gives way to them."""
    used = slice(None) if weight is None else weight > 0
    found = (
        _number(name, encoding, table[name].to_numpy(float)[used])
        if levels is None
        else Variable(name, encoding, levels, is_category=True)
        for name, levels in encoding.variables.items()
    )
    return list({variable.name: variable for variable in found}.values())


def _number(name: str, encoding: Encoding, x: np.ndarray) -> Variable:
    """Return a numeric column with values x, as the formula uses it."""
    recipe = encoding.recipe
    factors = [factor for factor in recipe.factors.values() if name in factor.variables]
    for factor in factors:
        if factor.is_category and factor.column == name:  # as in C(dose) + dose:age
            levels = sorted(recipe.levels[factor.name], key=lambda level: level != factor.base)
            return Variable(name, encoding, tuple(levels), is_category=True)
    if _is_zero_one(x):
        return Variable(name, encoding, (0.0, 1.0))
    if not any(_has_steps(each) and not _is_hinge(each, recipe.states) for each in factors):
        return Variable(name, encoding, spread=_spread(x))
    if all(factor.is_category or _is_condition(factor) for factor in factors):
        if len(factors) == 1:
            return _as_column(factors[0], encoding)
        if all(factor.variables == [name] for factor in factors):  # as in I(n > 0) + I(n > 5)
            x = np.unique(x)
            classes = np.column_stack([f.evaluate({name: x}, recipe.states) for f in factors])
            least = np.sort(x[np.unique(classes, axis=0, return_index=True)[1]]).tolist()
            starts = tuple(int(each) if each.is_integer() else each for each in least)
            return Variable(name, encoding, starts, is_category=True)
    return Variable(name, encoding)


def zero_one_columns(source: Source) -> np.ndarray:
    """Return the columns that hold only 0 and 1. A few rows rule out nearly all the others."""
    columns = np.arange(source.n_columns)
    for start, stop in _growing_spans(source):
        X, weight = source.dense(start, stop)[:, columns], source.values(start, stop).weight
        if not len(columns := columns[_is_zero_one(X if weight is None else X[weight > 0])]):
            break
    return columns


def _growing_spans(source: Source) -> Iterator[tuple[int, int]]:
    start, size = 0, 32
    while start < source.n_rows:
        yield start, min(start + size, source.n_rows)
        start, size = start + size, min(16 * size, tuning.BLOCK_CELLS // source.n_columns + 1)


def _is_zero_one(values: np.ndarray) -> np.ndarray:
    return ((values == 0) | (values == 1)).all(axis=0)


def _spread(x: np.ndarray) -> float:
    """Return a typical distance from the middle, which no outlier can inflate."""
    distances = abs(x - np.median(x))
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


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


def _as_column(factor: Factor, encoding: Encoding) -> Variable:
    """Return a computed factor as a variable, in an encoding that reads it from the table."""
    name, recipe = factor.name, encoding.recipe
    column, levels = type(factor)(name), recipe.levels.get(name)
    column.base = factor.base
    recipe = replace(
        recipe, factors=recipe.factors | {name: column}, variables=recipe.variables | {name: levels}
    )
    encoding = replace(encoding, recipe=recipe)
    return Variable(name, encoding, encoding.variables[name] or (0.0, 1.0), np.nan, bool(levels))
