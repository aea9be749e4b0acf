"""What the factors of a formula learn from the rows: their levels, and their transforms' states."""

import ast
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import cells, labels
from jaxlogit.data.expressions import Factor
from jaxlogit.data.files.spill import Store
from jaxlogit.data.formulas.sample import ColumnValues
from jaxlogit.data.formulas.syntax import callee, settings
from jaxlogit.data.formulas.transforms import BASES, SPLINES, TRANSFORMS
from jaxlogit.data.names import spell
from jaxlogit.data.recipe import Recipe, refuse_undefined
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.table import InputTable
from jaxlogit.data.tables.text_rules import check_text_levels, limit_levels
from jaxlogit.errors import DataError


def learn_factors(table: InputTable, recipe: Recipe, survey: Survey) -> None:
    """Each transform takes a pass of its own, as do the levels of an expression in C()."""
    learn_column_levels(table, recipe, survey)
    for factor in filter(None, [recipe.response, *recipe.factors.values()]):
        refuse_alphabetical(factor, survey)
    for name, factor in recipe.factors.items():
        for call in factor.calls:
            if ast.unparse(call) not in recipe.states:
                learn_state(table, recipe, factor, call)
        if name not in recipe.levels:
            continue
        levels = recipe.variables.get(factor.column or "")
        if levels is None:
            levels = computed_levels(table, recipe, factor)
            if factor.column and not survey.columns[factor.column].types["float"]:
                levels = [cells.as_kind(level, "int") for level in levels]
        if factor.order is not None:
            refuse_unlisted(factor, levels)
            levels = [levels[j] for j in labels.argsort_by(factor.order, levels)]
        recipe.levels[name] = levels


def learn_column_levels(table: InputTable, recipe: Recipe, survey: Survey) -> None:
    """The levels that the complete rows have, in each column of categories."""
    seen: dict[str, set] = {name: set() for name, own in recipe.variables.items() if own == []}
    size = 0.0
    for rows in table if seen else ():
        repeats = rows.roles.get("counts", 1) * rows.roles.get("trials", 1)
        size += float(np.sum(repeats) if np.ndim(repeats) else len(rows))
        for name, levels in seen.items():
            add_levels(name, levels, rows[name])
    size = sum(table.peers.share(size))
    for name, levels in seen.items():
        met = table.peers.union(levels)
        recipe.variables[name] = [met[j] for j in labels.argsort_by(survey.order(name, met), met)]
        if met and survey.columns[name].words:
            check_text_levels(name, met, size)


def computed_levels(table: InputTable, recipe: Recipe, factor: Factor) -> list[Any]:
    levels: set = set()
    for rows in table:
        values = factor.evaluate(rows, recipe.states)
        if values.dtype.kind == "f":
            with rows.located():
                refuse_undefined(factor.name, values)
        add_levels(factor.name, levels, values)
    return table.peers.union(levels)


def learn_state(table: InputTable, recipe: Recipe, factor: Factor, call: ast.Call) -> None:
    with ExitStack() as stack:
        values = Store(stack, on_disk=table.store.file is not None)
        for rows in table:
            x = np.broadcast_to(factor.evaluate(rows, recipe.states, call.args[0]), len(rows))
            with rows.located():
                refuse_undefined(ast.unparse(call.args[0]), x)
            counts = rows.roles.get("counts", np.ones(len(x)))
            order = np.argsort(x) if callee(call) in SPLINES else slice(None)
            values.append((x[order].astype(float), counts[order]))
        (arguments, keywords), key = settings(call), ast.unparse(call)
        sample = ColumnValues(values, table.peers.share)
        with factor.explained():
            recipe.states[key] = TRANSFORMS[callee(call)][0](sample, *arguments, **keywords)
        if callee(call) in BASES:
            recipe.ranges = {**(recipe.ranges or {}), key: sample.range()}


def add_levels(name: str, levels: set, values: Any) -> None:
    """Add the distinct values, of which none is missing."""
    values = pd.Categorical(values)
    levels.update(values.categories[pd.unique(values.codes)].tolist())
    limit_levels(name, len(levels))
    if levels & {np.inf, -np.inf}:
        raise DataError(f"{name!r} has an infinite value. Correct or remove those rows.")


def refuse_alphabetical(factor: Factor, survey: Survey) -> None:
    for name in factor.compared_by_size():
        seen = survey.columns[name]
        if seen.types["str"] and seen.order != sorted(seen.order):
            raise DataError(
                f"{factor.name} would compare {name!r} alphabetically, and not in the order "
                "of its categories. Test each level with ==, and join the tests with |."
            )


def refuse_unlisted(factor: Factor, levels: Sequence[object]) -> None:
    listed = set(map(spell, factor.order or ()))
    if unlisted := [level for level in levels if spell(level) not in listed]:
        raise DataError(f"The data have {unlisted[0]!r}, which {factor.name} omits. Add it there.")
