"""The designs that the training rows would have, had some variables other values.

A design's column is a product of factors. Those that a scenario sets are constants, and the rest
are the same in many scenarios. So each column is a multiple of one of a few *extended* columns: the
training design's own, and then the products of the factors that are left. No scenario's design is
ever built, and sums over rows for all scenarios are two matrix products.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from jaxlogit.data.expressions import Factor
from jaxlogit.inference.columns import Columns, Setting, as_columns

_STEP = 1e-5  # of the design's central differences, relative to a variable's size

Pairs = tuple[tuple[str, object], ...]
Reader = Callable[[str], np.ndarray]  # gives a variable in some rows


class Scenario(NamedTuple):
    values: Pairs  # of variables or computed factors, for every row
    raised: str | None = None  # a number that is 1 higher
    along: str | None = None  # a number in which the design is differentiated

    @classmethod
    def of(
        cls, setting: Setting, raised: str | None = None, along: str | None = None
    ) -> "Scenario":
        return cls(tuple(setting.items()), raised, along)


class Designs(NamedTuple):
    """m designs: column j of each is `scales[j] * extended[:, sources[j]] + constants[j]`."""

    sources: np.ndarray  # (m, p)
    scales: np.ndarray
    constants: np.ndarray

    def build(self, index: int, extended: np.ndarray) -> np.ndarray:
        """Return one of them, for rows (n, q)."""
        return extended[:, self.sources[index]] * self.scales[index] + self.constants[index]

    def on_extended(self, coefficients: np.ndarray, q: int) -> np.ndarray:
        """Return the coefficients (m, K, q) that give the scores of these, (K, p)."""
        result = np.zeros((len(self.sources), q, len(coefficients)))
        rows = np.arange(len(result))[:, None]
        np.add.at(result, (rows, self.sources), self.scales[..., None] * coefficients.T)
        result[:, 0] += self.constants @ coefficients.T
        return result.mT

    def on_columns(self, sums: np.ndarray) -> np.ndarray:
        """Return sums over the extended columns, (m, ..., q), as sums over the designs' own."""
        sources, scales, constants = (
            np.expand_dims(x, tuple(range(1, sums.ndim - 1))) for x in self
        )
        return np.take_along_axis(sums, sources, -1) * scales + sums[..., :1] * constants


class Extension:
    """The extended columns that some scenarios need. All designs are centred as the fit's rows."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.recipe = columns, columns.recipe
        self.centre = np.append(0, columns.source.frame.centre)
        self.n_columns = len(self.centre)
        self._starts: dict[tuple[tuple[tuple[str, bool], ...], Scenario], int] = {}
        self._first = np.cumsum([1, *map(len, self.recipe.block_terms)])
        self._blocks: dict[str, set[int]] = defaultdict(set)  # that read a variable or a factor
        for index, block in enumerate(self.recipe.blocks):
            for name, _ in block:
                for each in (name, *self.recipe.factors[name].variables):
                    self._blocks[each].add(index)
        self._width = cache(self.recipe.width)

    def designs(self, scenarios: Sequence[Scenario]) -> Designs:
        """Return the scenarios' designs, and add any columns that they need."""
        m, p = len(scenarios), len(self.centre)
        found = Designs(np.zeros((m, p), int), np.zeros((m, p)), np.zeros((m, p)))
        alike: dict[tuple[int, tuple[str, ...], str | None, str | None], list[int]] = {}
        for i, (values, raised, along) in enumerate(scenarios):
            names = tuple(name for name, _ in values)
            if along is None:
                found.sources[i], found.scales[i] = np.arange(p), 1
            changed = [along] if along else [*names, *filter(None, [raised])]
            for index in set().union(*(self._blocks[name] for name in changed)):
                alike.setdefault((index, names, raised, along), []).append(i)
        for (index, names, raised, along), rows in alike.items():
            place = np.ix_(np.array(rows), np.arange(*self._first[index : index + 2]))
            if self.recipe.blocks[index] == [(raised, False)] and raised not in names:
                found.constants[place] = 1  # which spares a plain number a further column
                continue
            sources, scales = self._block(index, [scenarios[i] for i in rows])
            centre = 0 if along else self.centre[place[1]]
            found.sources[place] = sources
            found.scales[place] = np.where(sources > 0, scales, 0)
            found.constants[place] = np.where(sources > 0, 0, scales) - centre
        return found

    def extended(self, design: np.ndarray, read: Reader) -> np.ndarray:
        """Return some rows' centred design with the further columns; NaN where undefined."""
        if not self._starts:
            return design
        parts = [self._product(*key, read, len(design)) for key in self._starts]
        return np.hstack([design, np.concatenate(parts).T])

    def scale(self, name: str, x: np.ndarray) -> np.ndarray:
        """Return the size of a number in each row, against which a change is small."""
        spread = self.columns.spread(name)
        return np.where(x == 0, spread, np.clip(abs(x), 1e-6 * spread, spread))

    def _block(self, index: int, scenarios: list[Scenario]) -> tuple[np.ndarray, np.ndarray]:
        """Return a block's sources and scales, for scenarios that differ only in their values."""
        block, (_, raised, along) = self.recipe.blocks[index], scenarios[0]
        given = as_columns([dict(each.values) for each in scenarios])
        factors = [self.recipe.factors[name] for name, _ in block]
        widths = [self._width(*each) for each in block]
        places = np.unravel_index(np.arange(np.prod(widths)), widths, order="F")
        is_linear = [f.name for f in factors if along in f.variables and f.computed] == []
        scales, offsets = np.ones((len(scenarios), len(places[0]))), np.zeros_like(places[0])
        left, width = [], 1
        for (name, reduced), factor, place, size in zip(
            block, factors, places, widths, strict=True
        ):
            if name == along and is_linear:
                continue
            is_set = name in given or given.keys() >= set(factor.variables)
            if is_set and not {raised, along}.intersection(factor.variables):
                scales *= self.recipe.coded(name, reduced, self._value(factor, given))[place].T
            else:
                left.append((name, reduced))
                offsets, width = offsets + width * place, width * size
        if not left:
            return np.zeros(scales.shape, int), scales
        reads = {each for name, _ in left for each in self.recipe.factors[name].variables}
        starts = []
        for each in scenarios:
            values = tuple(pair for pair in each.values if pair[0] in reads)
            own = Scenario(
                values, raised if raised in reads else None, None if is_linear else along
            )
            if (key := (tuple(left), own)) not in self._starts:
                self._starts[key], self.n_columns = self.n_columns, self.n_columns + width
            starts.append(self._starts[key])
        return np.add.outer(starts, offsets), scales

    def _product(
        self, block: Sequence[tuple[str, bool]], scenario: Scenario, read: Reader, n: int
    ) -> np.ndarray:
        """Return the products of some factors, or their derivatives, as (width, n)."""
        factors = [self.recipe.factors[name] for name, _ in block]
        given = {k: x.repeat(n) for k, x in as_columns([dict(scenario.values)]).items()}
        given |= {k: read(k) for factor in factors for k in factor.variables if k not in given}
        if scenario.raised:
            given[scenario.raised] = given[scenario.raised] + 1

        def at(changes: dict[str, np.ndarray]) -> np.ndarray:
            values = (self._value(factor, given | changes) for factor in factors)
            pairs = zip(block, values, strict=True)
            return reduce(_all_products, (self.recipe.coded(*each, x) for each, x in pairs))

        if (name := scenario.along) is None:
            return at({})
        x = given[name].astype(float)
        step = np.maximum(_STEP * self.scale(name, x), 4 * np.spacing(abs(x)))
        high, low = x + step, x - step
        return (at({name: high}) - at({name: low})) / (high - low)

    def _value(self, factor: Factor, given: dict[str, np.ndarray]) -> np.ndarray:
        if factor.name in given:
            return given[factor.name]
        return factor.evaluate(given, self.recipe.states)


def _all_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each row of one times each row of the other, with `first` varying fastest."""
    return (second[:, None] * first).reshape(len(second) * len(first), first.shape[1])
