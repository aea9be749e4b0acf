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
from jaxlogit.data.formulas.sample import Sample
from jaxlogit.data.formulas.syntax import callee, settings
from jaxlogit.data.formulas.transforms import BASES, SPLINES, TRANSFORMS
from jaxlogit.data.names import spell
from jaxlogit.data.recipe import Recipe, refuse_undefined
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.table import Table
from jaxlogit.data.tables.text_rules import limit_levels
from jaxlogit.errors import DataError


def learn_factors(table: Table, recipe: Recipe, survey: Survey) -> None:
    """Each transform takes a pass of its own, as do the levels of an expression in C()."""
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


def computed_levels(table: Table, recipe: Recipe, factor: Factor) -> list[Any]:
    levels: set = set()
    for rows in table:
        values = factor.evaluate(rows, recipe.states)
        if values.dtype.kind == "f":
            with rows.located():
                refuse_undefined(factor.name, values)
        add_levels(factor.name, levels, values)
    return table.peers.union(levels)


def learn_state(table: Table, recipe: Recipe, factor: Factor, call: ast.Call) -> None:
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
        sample = Sample(values, table.peers.share)
        with factor.explained():
            recipe.states[key] = TRANSFORMS[callee(call)][0](sample, *arguments, **keywords)
        if callee(call) in BASES:
            recipe.ranges = {**(recipe.ranges or {}), key: sample.range()}


def add_levels(name: str, levels: set, values: Any) -> None:
    values = pd.Categorical(values)
    counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)
    levels.update(values.categories[counts[1:] > 0].tolist())
    limit_levels(name, len(levels))
    if levels & {np.inf, -np.inf}:
        raise DataError(f"{name!r} has an infinite value. Correct or remove those rows.")


def refuse_unlisted(factor: Factor, levels: Sequence[object]) -> None:
    listed = set(map(spell, factor.order or ()))
    if unlisted := [level for level in levels if spell(level) not in listed]:
        raise DataError(f"The data have {unlisted[0]!r}, which {factor.name} omits. Add it there.")
