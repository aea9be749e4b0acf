"""The input variables of the training rows, and the keywords `at` and `by` that name them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.data import cells
from jaxlogit.data.checks import is_sparse
from jaxlogit.data.dataset import row_column
from jaxlogit.data.labels import as_list, factorize, preview
from jaxlogit.data.names import spell
from jaxlogit.data.recipe import Recipe, find_levels
from jaxlogit.data.tables.apply import kind_of
from jaxlogit.engine.estimate import Estimate
from jaxlogit.errors import suggest
from jaxlogit.inference.clusters import columns_of
from jaxlogit.options import DataOptions

Setting = dict[str, object]  # a value for each of some variables

MOST_SETTINGS, MOST_SUBGROUPS = 10_000, 1000
_CURVE_POINTS = 50
_SAMPLE_ROWS = 4096  # that a spread is taken from


class Subgroups(NamedTuple):
    """The rows, divided by the values of some columns."""

    labels: list[Setting]  # of each subgroup that has rows
    codes: np.ndarray | None  # each row's subgroup; None if there is one


class Columns:
    """The variables that the model reads. Each column of an array is one."""

    def __init__(self, estimate: Estimate) -> None:
        self.dataset, self.source = estimate.problem.dataset, estimate.source
        encoding = self.dataset.encoding
        self.recipe: Recipe = encoding.recipe or Recipe.of_numbers(encoding.terms)
        self.positions = {name: j for j, name in enumerate(encoding.terms)}
        self.weight = self.source.values(0, self.source.n_rows).filled()[1]
        self.used = slice(None) if self.weight.all() else self.weight > 0
        self._read: dict[str, np.ndarray | pd.Categorical] = {}
        self._spreads: dict[str, float] = {}

    def __getitem__(self, name: str) -> np.ndarray | pd.Categorical:
        """Return a variable in every row: floats, or a category's levels."""
        if self.recipe.is_plain:
            X, j = self.dataset.X, self.positions[name]
            return np.asarray(X[:, [j]].toarray()[:, 0] if is_sparse(X) else X[:, j], float)
        if name not in self._read:
            column, levels = self.dataset.table[name], self.recipe.variables[name]
            options = DataOptions(**self.dataset.encoding.reading)
            self._read[name] = (
                cells.to_levels(column, kind_of(levels), options)
                if levels
                else column.to_numpy(float)
            )
        return self._read[name]

    def in_rows(self, name: str, rows: np.ndarray, X: np.ndarray) -> np.ndarray | pd.Categorical:
        """Return a variable in some rows, whose design is X."""
        return (
            X[:, self.positions[name]].astype(float) if self.recipe.is_plain else self[name][rows]
        )

    def numbers(self, name: str) -> np.ndarray:
        """Return a numeric variable in the rows that have weight."""
        return np.asarray(self[name][self.used])

    def spread(self, name: str) -> float:
        """Return a typical distance from the middle, which no outlier can inflate."""
        if name not in self._spreads:
            x = self.numbers(name)
            middle = np.median(sample := x[:: len(x) // _SAMPLE_ROWS + 1])
            distances = abs((sample if (sample != middle).any() else x) - middle)
            self._spreads[name] = np.median(distances[distances > 0]) if distances.any() else 1.0
        return self._spreads[name]

    def checked(self, name: object, role: str, others: Iterable[str] = ()) -> str:
        """Return the name of a variable, or refuse one that the model does not read."""
        valid = [*self.recipe.variables, *others]
        if not isinstance(name, str) or name not in valid:
            raise ValueError(f"{role}: the model has no variable {name!r}. {suggest(name, valid)}")
        return name

    def values(self, name: str, given: object, role: str) -> list[object]:
        """Return one value or several as this variable's own. Text may spell a level."""
        values = np.atleast_1d(np.array(given, np.dtype(object)))
        if values.ndim != 1 or not len(values):
            raise ValueError(
                f"{role}: {name!r} takes a value or a list of them, not {given!r:.60}."
            )
        if not (levels := self.recipe.variables[name]):
            return [_number(value, name, role) for value in values]
        known = {key: level for level in levels for key in (spell(level), level)}
        try:
            return [known[x if x in known else spell(x)] for x in values]
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"{role}: {name!r} has no level {error}. Its levels are {preview(levels)}."
            ) from None

    def grid(self, at: object) -> list[Setting]:
        """Return every combination of the values in `at`, with the last varying fastest."""
        if isinstance(at, str | list | tuple):
            at = dict.fromkeys(self.checked(x, "at") for x in ([at] if isinstance(at, str) else at))
        if not isinstance(at, Mapping | None):
            raise ValueError(f'at takes a mapping, such as {{"age": [30, 50]}}, not {at!r:.60}.')
        axes = {
            self.checked(name, "at"): (
                self._usual_values(name) if given is None else self.values(name, given, "at")
            )
            for name, given in (at or {}).items()
        }
        if (count := math.prod(map(len, axes.values()))) > MOST_SETTINGS:
            raise ValueError(f"at has {count:,} combinations, and the limit is {MOST_SETTINGS:,}.")
        settings = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        fixed = {k: f for k, f in self.recipe.factors.items() if axes.keys() >= set(f.variables)}
        replace(self.recipe, factors=fixed).warn_of_extrapolation(as_columns(settings))
        return settings

    def subgroups(self, by: object, taken: Iterable[str]) -> Subgroups:
        """Return the rows by the values of `by`. `taken` are the variables that `at` sets."""
        if by is None:
            return Subgroups([{}], None)
        labels: list[Setting] = [{}]
        codes = np.zeros(len(self.weight), int)
        for index, column in enumerate(columns := columns_of(by)):
            unnamed = "by" if len(columns) == 1 else f"by[{index}]"
            name = column if isinstance(column, str) else str(getattr(column, "name", 0) or unnamed)
            if name in taken or name in labels[0]:
                raise ValueError(
                    f"{name!r} is named twice. by divides the rows as they are, and at sets a "
                    "variable in all of them: give it to one."
                )
            levels, own = self._levels(column)
            pairs, codes[self.used] = factorize(codes[self.used] * len(levels) + own)
            if len(pairs) > MOST_SUBGROUPS:
                raise ValueError(
                    f"by makes {len(pairs):,} subgroups, and the limit is {MOST_SUBGROUPS:,}. For "
                    "a curve over a number, use at."
                )
            divided = zip(*np.divmod(pairs, len(levels)), strict=True)
            labels = [labels[earlier] | {name: levels[level]} for earlier, level in divided]
        return Subgroups(labels, codes.astype(np.int16))  # which sorts in linear time

    def _levels(self, column: object) -> tuple[list[object], np.ndarray]:
        """Return a column's levels in their order, and the index of each row that has weight."""
        table, name = self.dataset.table, column if isinstance(column, str) else None
        if name in self.recipe.variables:
            assert name is not None
            if levels := self.recipe.variables[name]:
                return levels, find_levels(self[name], levels)[self.used]
            values = self[name]
        else:
            values = row_column(self.dataset, column, "by")
            column = table.get(name) if name and table is not None else column
        found, codes = factorize(values[self.used])
        levels = [_whole(level) for level in as_list(found)]
        if not isinstance(dtype := getattr(column, "dtype", None), pd.CategoricalDtype):
            return levels, codes
        places = {spell(level): place for place, level in enumerate(dtype.categories.tolist())}
        order = np.argsort([places[spell(level)] for level in levels])
        return [levels[j] for j in order], np.argsort(order)[codes]

    def _usual_values(self, name: str) -> list[object]:
        """Return a category's levels, a number's values if few, or even steps over its range."""
        if levels := self.recipe.variables[name]:
            return list(levels)
        x = self.numbers(name)
        is_cut = any(self.recipe.factors[each].column == name for each in self.recipe.levels)
        if is_cut or is_zero_one(x):
            return list(map(_whole, np.unique(x).tolist()))
        return list(np.linspace(x.min(), x.max(), _CURVE_POINTS).tolist())


def as_columns(settings: list[Setting]) -> dict[str, np.ndarray]:
    """Return settings of the same variables as the columns that a factor is evaluated on."""
    return {
        name: np.array([each[name] for each in settings], object if isinstance(x, str) else None)
        for name, x in settings[0].items()
    }


def is_zero_one(values: np.ndarray) -> np.ndarray:
    return ((values == 0) | (values == 1)).all(axis=0)


def _number(value: object, name: str, role: str) -> object:
    try:
        if math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return _whole(number)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{role}: {name!r} takes finite numbers, not {value!r:.60}.")


def _whole(value: object) -> object:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value  # type: ignore[call-overload]
