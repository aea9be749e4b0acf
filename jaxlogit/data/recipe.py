"""How a table's columns become a design: the factors, their levels and what they have learnt."""

import ast
import math
from dataclasses import dataclass, field, fields
from functools import cached_property, reduce
from itertools import product, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxlogit.data.cells import is_missing_word
from jaxlogit.data.checks import RowError
from jaxlogit.data.entries import Entries, as_dense, as_sparse
from jaxlogit.data.expressions import Factor
from jaxlogit.data.formulas.contrasts import Block
from jaxlogit.data.labels import preview
from jaxlogit.errors import DataError, suggest, warn

if TYPE_CHECKING:
    from scipy import sparse

MAX_COLUMNS = 1_000_000
SPARSE_COLUMNS, SPARSE_SHARE = 200, 0.1  # a design is sparse if so wide, and at most so full
RANGE_SLACK = 1e-3  # of a basis's range: rounding, or a step for a derivative, is no news


@dataclass
class Recipe:
    """Each block is a product of factors, with whether each drops its baseline level."""

    response: Factor | None
    factors: dict[str, Factor]
    variables: dict[str, list[Any] | None]  # each column's levels, or None for numbers
    blocks: list[Block]
    levels: dict[str, list[Any]] = field(default_factory=dict)  # of the categorical factors
    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    response_text: list[str] = field(default_factory=list)  # text columns in a computed response
    ranges: dict[str, list[float]] | None = None  # of the values that each basis was fitted on
    notes: list[int] | None = None  # checksums of lines that were skipped: see `tables.notes`
    block_owners: list[list[str]] | None = None  # the factors of the term that each block is from

    @classmethod
    def of_numbers(cls, names: Any) -> "Recipe":
        factors = {name: Factor(name) for name in names}
        return cls(None, factors, dict.fromkeys(names), [[(name, False)] for name in names])

    @cached_property
    def is_plain(self) -> bool:
        """Whether the design is just the numeric variables, side by side."""
        plain = [[(name, False)] for name, levels in self.variables.items() if levels is None]
        return self.blocks == plain and not any(f.computed for f in self.factors.values())

    @cached_property
    def terms(self) -> tuple[str, ...]:
        if self.is_plain:
            return tuple(self.variables)
        return tuple(name for names in self.block_terms for name in names)

    @cached_property
    def block_terms(self) -> list[list[str]]:
        """The names of each block's columns."""
        blocks = [[self._names(*factor) for factor in block] for block in self.blocks]
        if (width := sum(math.prod(map(len, block)) for block in blocks)) > MAX_COLUMNS:
            raise DataError(
                f"The design would have {width:,} columns, too large for memory. "
                "Use fewer levels or interactions."
            )
        return [[":".join(names[::-1]) for names in product(*block[::-1])] for block in blocks]

    @cached_property
    def n_entries(self) -> int:
        """The most non-zeros that a row of the design can have."""
        numeric = ([f for f in block if f[0] not in self.levels] for block in self.blocks)
        return sum(math.prod(len(self._names(*f)) for f in block) for block in numeric)

    @cached_property
    def is_sparse(self) -> bool:
        width = len(self.terms) if self.levels else 0
        return width >= SPARSE_COLUMNS and self.n_entries <= SPARSE_SHARE * width

    @property
    def n_cells(self) -> int:
        """The memory that a row of the design takes, in float64s."""
        return 2 * self.n_entries if self.is_sparse else len(self.terms)

    @property
    def baselines(self) -> dict[str, Any]:
        """For each category that drops a level, that level."""
        reduced = (name for block in self.blocks for name, drops in block if drops)
        return {name: self._baseline(name) for name in reduced}

    def _names(self, name: str, reduced: bool) -> list[str]:
        if name in self.levels:
            mark = "T." if reduced else ""
            base = self._baseline(name)
            return [f"{name}[{mark}{x}]" for x in self.levels[name] if not reduced or x != base]
        factor = self.factors[name]
        value = factor.evaluate(dict.fromkeys(factor.variables, np.zeros(0, object)), self.states)
        return [name] if value.ndim == 1 else [f"{name}[{j + 1}]" for j in range(value.shape[1])]

    def _baseline(self, name: str) -> Any:
        levels, base = self.levels[name], self.factors[name].base
        if base is not None and base not in levels:
            raise DataError(f"The baseline in {name} is not a level. {suggest(base, levels)}")
        return levels[0 if base is None else levels.index(base)]

    def has_known_levels(self, rows: Any) -> np.ndarray:
        """For each row, whether the fit saw all its levels."""
        known = np.ones(len(rows), bool)
        for name, levels in self.variables.items():
            if levels is not None:
                known &= find_levels(rows[name], levels) >= 0
        for name, levels in self.levels.items():
            known &= find_levels(self.factors[name].evaluate(rows, self.states), levels) >= 0
        return known

    def warn_of_extrapolation(self, rows: Any) -> None:
        """Warn if new rows take a spline or a polynomial past the values it was fitted on."""
        for factor, call in ((f, call) for f in self.factors.values() for call in f.calls):
            key = ast.unparse(call)
            if not (bounds := (self.ranges or {}).get(key, self.states[key].get("knots"))):
                continue
            low, high = bounds[0], bounds[-1]
            x, slack = factor.evaluate(rows, self.states, call.args[0]), RANGE_SLACK * (high - low)
            if ((x < low - slack) | (x > high + slack)).any():
                warn(
                    f"Some rows have {ast.unparse(call.args[0])} outside {low:g} to {high:g}, the "
                    f"range on which {factor.name} was fitted. Their predictions are "
                    "extrapolated, and may be far off."
                )

    def build(self, rows: Any) -> "np.ndarray | sparse.csr_array":
        """The design of complete rows: column-major, unless it `is_sparse`."""
        if self.is_plain:
            return rows.numbers
        coded = {self.factors[name].column for name in self.levels}  # and so checked below
        for name, levels in self.variables.items():
            if levels is not None and name not in coded:
                level_codes(name, rows[name], levels)
        values = {name: self._evaluate(factor, rows) for name, factor in self.factors.items()}
        blocks = (
            reduce(Entries.times, (self._entries(*factor, values[factor[0]]) for factor in block))
            for block in self.blocks
        )
        shape = len(rows), len(self.terms)
        return (
            as_sparse(blocks, shape, self.n_entries) if self.is_sparse else as_dense(blocks, shape)
        )

    def coded(self, name: str, reduced: bool, value: np.ndarray) -> np.ndarray:
        """A factor's columns for its values, each as a row; NaN at a level the fit never saw."""
        if name not in self.levels:
            return Entries.of_numbers(value).values
        entries = self._entries(name, reduced, codes := find_levels(value, self.levels[name]))
        return np.where(codes < 0, np.nan, as_dense([entries], (len(codes), entries.width)).T)

    def width(self, name: str, reduced: bool) -> int:
        """How many columns a factor has."""
        return len(self._names(name, reduced))

    def _evaluate(self, factor: Factor, rows: Any) -> np.ndarray:
        value = factor.evaluate(rows, self.states)
        if factor.name in self.levels:
            return level_codes(factor.column or factor.name, value, self.levels[factor.name])
        for column in np.atleast_2d(value.T):
            refuse_undefined(factor.name, column)
        return value

    def _entries(self, name: str, reduced: bool, value: np.ndarray) -> Entries:
        if name not in self.levels:
            return Entries.of_numbers(value)
        levels = self.levels[name]
        return Entries.of_levels(
            value, len(levels), levels.index(self._baseline(name)) if reduced else None
        )

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "response": self.response and [self.response.name, self.response.computed],
            "factors": [[factor.name, factor.computed] for factor in self.factors.values()],
            "variables": list(self.variables.items()),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        restored: dict[str, Any] = {
            "response": saved["response"] and Factor(*saved["response"]),
            "factors": {name: Factor(name, computed) for name, computed in saved["factors"]},
            "variables": dict(saved["variables"]),
            "blocks": [list(map(tuple, block)) for block in saved["blocks"]],
        }
        return cls(**saved | restored)


def find_levels(values: ArrayLike, levels: list[Any]) -> np.ndarray:
    """Each row's index among the levels, or -1."""
    found = values if isinstance(values, pd.Categorical) else pd.Categorical(values)
    index = dict(zip(levels, range(len(levels)), strict=True))
    lookup = np.array([*map(index.get, found.categories.tolist(), repeat(-1)), -1])
    return lookup[found.codes]


def level_codes(name: str, values: Any, levels: list[Any]) -> np.ndarray:
    """Each row's index among the levels. An unseen level is an error, never the baseline."""
    codes = find_levels(values, levels)
    if (unseen := codes < 0).any():
        level = np.asarray(values[[unseen.argmax()]]).tolist()[0]
        remedy = "Correct the row, or refit with that level."
        if is_missing_word(level):
            remedy = f'If that marks a missing value, say so with na_values="{level}".'
        raise RowError(
            f"Column {name!r} has a level that the fit never saw ({level!r})",
            int(unseen.argmax()),
            f"Its levels are {preview(levels)}. {remedy}",
        )
    return codes


def refuse_undefined(name: str, values: Any) -> None:
    if not (finite := np.isfinite(values)).all():
        raise RowError(
            f"The term {name!r} is {values[finite.argmin()]}",
            int(finite.argmin()),
            "Change the formula, or remove the rows on which it is undefined.",
        )
