"""How a table's columns become a design: the factors, their levels and what they have learnt."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data.checks import RowError
from jaxlogit.data.expressions import Factor
from jaxlogit.data.labels import preview
from jaxlogit.errors import DataError, suggest

MAX_COLUMNS = 1_000_000


@dataclass
class Recipe:
    """Each block is a product of factors, with whether each drops its baseline level."""

    response: Factor | None
    factors: dict[str, Factor]
    variables: dict[str, list[Any] | None]  # each column's levels, or None for numbers
    blocks: list[list[tuple[str, bool]]]
    levels: dict[str, list[Any]] = field(default_factory=dict)  # of the categorical factors
    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    response_text: list[str] = field(default_factory=list)  # text columns in a computed response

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
        blocks = [[self._names(*factor) for factor in block] for block in self.blocks]
        if (width := sum(math.prod(map(len, block)) for block in blocks)) > MAX_COLUMNS:
            raise DataError(
                f"The design would have {width:,} columns, too large for memory. "
                "Use fewer levels or interactions."
            )
        return tuple(":".join(names[::-1]) for block in blocks for names in product(*block[::-1]))

    def _names(self, name: str, reduced: bool) -> list[str]:
        if name in self.levels:
            mark = "T." if reduced else ""
            return [f"{name}[{mark}{level}]" for level in self._coded_levels(name, reduced)]
        factor = self.factors[name]
        value = factor.evaluate(self._no_rows, self.states)
        return [name] if value.ndim == 1 else [f"{name}[{j + 1}]" for j in range(value.shape[1])]

    @cached_property
    def _no_rows(self) -> dict[str, np.ndarray]:
        return {
            name: np.zeros(0, object if kind else float) for name, kind in self.variables.items()
        }

    def _coded_levels(self, name: str, reduced: bool) -> list[Any]:
        levels, base = self.levels[name], self.factors[name].base
        if base is not None and base not in levels:
            raise DataError(f"The baseline in {name} is not a level. {suggest(base, levels)}")
        base = levels[0] if base is None else base
        return [level for level in levels if not reduced or level != base]

    def build(self, rows: Any) -> np.ndarray:
        """The design of complete rows, column-major."""
        if self.is_plain:
            return rows.numbers
        for name, levels in self.variables.items():
            if levels is not None:
                level_codes(name, rows[name], levels)
        X, start = np.zeros((len(rows), len(self.terms)), order="F"), 0
        values = {name: self._evaluate(factor, rows) for name, factor in self.factors.items()}
        for block in self.blocks:
            # Each row has one column per numeric combination, placed by its levels.
            width, coded = 1, np.True_
            columns: list[tuple[Any, Any]] = [(np.intp(0), np.float64(1))]
            for name, reduced in block:
                if name in self.levels:
                    kept = {level: j for j, level in enumerate(self._coded_levels(name, reduced))}
                    codes = np.array([kept.get(x, -1) for x in self.levels[name]])[values[name]]
                    columns = [(at + width * codes, value) for at, value in columns]
                    width, coded = width * len(kept), coded & (codes >= 0)
                else:
                    parts = values[name].T if values[name].ndim == 2 else [values[name]]
                    with np.errstate(all="ignore"):
                        columns = [
                            (at + width * j, value * part)
                            for j, part in enumerate(parts)
                            for at, value in columns
                        ]
                    width *= len(parts)
            used = np.flatnonzero(coded) if coded.ndim else slice(None)
            for at, value in columns:
                refuse_undefined(":".join(name for name, _ in block), value)
                X[used, start + (at[used] if at.ndim else at)] = value[used] if value.ndim else 1
            start += width
        return X

    def _evaluate(self, factor: Factor, rows: Any) -> np.ndarray:
        value = factor.evaluate(rows, self.states)
        if factor.name in self.levels:
            return level_codes(factor.column or factor.name, value, self.levels[factor.name])
        return value

    def to_json(self) -> dict[str, Any]:
        return {
            "response": self.response and [self.response.name, self.response.computed],
            "factors": [[factor.name, factor.computed] for factor in self.factors.values()],
            "variables": list(self.variables.items()),
            "blocks": self.blocks,
            "levels": self.levels,
            "states": self.states,
            "response_text": self.response_text,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        recipe = cls(
            saved["response"] and Factor(*saved["response"]),
            {name: Factor(name, computed) for name, computed in saved["factors"]},
            dict(saved["variables"]),
            [[(name, reduced) for name, reduced in block] for block in saved["blocks"]],
            dict(saved["levels"]),
            dict(saved["states"]),
            list(saved["response_text"]),
        )
        for levels in [*recipe.variables.values(), *recipe.levels.values()]:
            if levels is not None and not (
                isinstance(levels, list)
                and all(isinstance(level, str | int | float) for level in levels)
                and 0 < len(set(levels)) == len(levels)
            ):
                raise ValueError("a list of levels is not valid")
        used = {name for factor in recipe.factors.values() for name in factor.variables}
        if used != recipe.variables.keys():
            raise ValueError("the factors do not match the variables")
        return recipe


def level_codes(name: str, values: Any, levels: list[Any]) -> np.ndarray:
    """Each row's index among the levels. An unseen level is an error, never the baseline."""
    values, index = pd.Categorical(values), {level: j for j, level in enumerate(levels)}
    lookup = np.array([*(index.get(level, -1) for level in values.categories.tolist()), -1])
    codes = lookup[values.codes]
    if (unseen := codes < 0).any():
        level = np.asarray(values[[unseen.argmax()]]).tolist()[0]
        raise RowError(
            f"Column {name!r} has a level that the fit never saw ({level!r})",
            int(unseen.argmax()),
            f"Its levels are {preview(levels)}. Correct the row, or refit with that level.",
        )
    return codes


def refuse_undefined(name: str, values: Any) -> None:
    if not (finite := np.isfinite(values)).all():
        raise RowError(
            f"The term {name!r} is {values[finite.argmin()]}",
            int(finite.argmin()),
            "Change the formula, or remove the rows on which it is undefined.",
        )
