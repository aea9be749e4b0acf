"""Learning an Encoding from a table: column kinds, labels, levels and transform state."""

import ast
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import cells, labels
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.encoding import Encoding, reading_of
from jaxlogit.data.expressions import Factor, callee, settings
from jaxlogit.data.formula import Formula, full_rank_blocks, parse
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe, refuse_undefined
from jaxlogit.data.rows import Reader, Roles
from jaxlogit.data.source import Source
from jaxlogit.data.spill import Store
from jaxlogit.data.survey import Survey, as_category, check_text_levels, limit_levels
from jaxlogit.data.table import Table
from jaxlogit.data.transforms import TRANSFORMS, Sample
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def load_table(
    data: Any, target: Any, options: DataOptions, peers: Peers, stack: ExitStack, stream: bool
) -> Dataset:
    target = str(target) if isinstance(target, int | np.integer) else target  # a column's name
    source, roles = Source(data, reading_of(options), options.memory_limit), Roles(options)
    formula = agree_on_formula(source, target, roles.variables, peers)
    roles.add_target(target, formula.response)
    table = Table(source, peers, stack, stream)
    survey, kinds = survey_columns(table, formula, roles, has_classes=options.trials is None)
    roles.check_lengths(table.n_rows)

    intercept = options.intercept and formula.intercept
    recipe = outline(formula, kinds, intercept)
    table.reader = Reader(source, recipe, roles, kinds, options.missing)
    found, size = learn_labels_and_levels(table, recipe, survey)
    labels.choose_classes(found, options)  # refuse a poor target before any more passes
    check_text(recipe, survey, found, size)
    learn_factors(table, recipe, survey)

    more: dict[str, Any] = {role: each.column or each.name for role, each in roles.factors.items()}
    more |= {"intercept": intercept, "reading": source.reading, "recipe": recipe}
    return table.encode(Encoding.learn(recipe.terms, found, options, **more), survey.booleans)


def agree_on_formula(source: Source, target: Any, reserved: list[str], peers: Peers) -> Formula:
    """Read the target against the first process's header, so that all order the terms alike."""
    headers = [header for header in peers.share(source.header) if header]
    if not headers:
        raise DataError("The data are empty: there are no files or no columns.")
    formula = parse(target, headers[0], reserved, source.require)
    if formula.takes_all and len({len(header) for header in headers}) > 1:
        raise DataError("The processes have different columns. Name the predictors in a formula.")
    return formula


def survey_columns(
    table: Table, formula: Formula, roles: Roles, has_classes: bool
) -> tuple[Survey, dict[str, str]]:
    """Parse the input, and settle the kind of each column that is used."""
    factors, response = formula.factors.values(), formula.response if has_classes else None
    declared = {factor.column for factor in factors if factor.is_category and factor.column}
    other_uses = [name for f in factors if not (f.is_category and f.column) for name in f.variables]
    labelled = declared.difference(other_uses)
    if response and response.column:
        labelled.add(response.column)
        declared |= {response.column} if response.is_category else set()
    kinds = dict.fromkeys([*formula.variables, *roles.variables], "number")
    survey = Survey(table.source, table.peers, labelled, declared, formula.takes_all)
    table.parse(kinds | dict.fromkeys(labelled, "str"), survey)
    survey.merge()
    for name in [*(response.variables if response else ()), *formula.variables]:
        kinds[name] = survey.kind(name)
    text = [name for name, kind in kinds.items() if kind == "str" and name not in labelled]
    if any(survey.columns[name].sorts["parsed"] for name in text):
        # Whole batches of a text column passed for numbers, which lost their spelling.
        table.parse(kinds)
    return survey, kinds


def outline(formula: Formula, kinds: Mapping[str, str], intercept: bool) -> Recipe:
    """The recipe, whose levels and states are still to be learnt."""
    variables: Any = {name: None if kinds[name] == "number" else [] for name in formula.variables}
    factors, response = formula.factors, formula.response
    levels: dict[str, list[Any]] = {
        name: []
        for name, factor in factors.items()
        if factor.is_category or (factor.column and kinds[factor.column] != "number")
    }
    text = [name for name in response.variables if kinds[name] == "str"] if response else []
    blocks = full_rank_blocks(formula.terms, levels, intercept)
    return Recipe(response, factors, variables, blocks, levels, response_text=text)


def learn_labels_and_levels(
    table: Table, recipe: Recipe, survey: Survey
) -> tuple[labels.Tally, float]:
    """Learn from the complete rows. Returns their labels and the number of observations."""
    seen: dict[str, set] = {name: set() for name, own in recipe.variables.items() if own == []}
    found, size = labels.Tally(np.zeros(0), None, 0), 0.0
    for rows in table:
        with rows.located():
            found = labels.merge([rows.tally()[0], found])
        if len(found.labels) > labels.MAX_CLASSES:
            labels.refuse_continuous(found.labels, found.size)
        repeats = rows.roles.get("counts", 1) * rows.roles.get("trials", 1)
        size += float(repeats.sum() if np.ndim(repeats) else len(rows))
        for name, levels in seen.items():
            add_levels(name, levels, rows[name])
    if table.peers.gather is not None:
        shares = table.peers.share([found.to_json(), size])
        found = labels.merge([labels.Tally.from_json(saved) for saved, _ in shares])
        size = sum(share for _, share in shares)
    if len(found.labels) == 0 and table.n_rows:
        filled = sum(batch.frame[list(table.reader.kinds)].count() for batch in table.store)
        raise DataError(
            f"There are no rows to fit, as all {table.n_rows:,} are incomplete. Column "
            f"{pd.Series(filled).idxmin()!r} has the most empty cells: leave it out with a formula."
        )
    for name, met in merge_levels(seen, table.peers).items():
        rank = survey.columns[name].rank()
        recipe.variables[name] = sorted(met, key=lambda x: rank.get(cells.spell(x), len(rank)))
    return found, size


def add_levels(name: str, levels: set, values: Any) -> None:
    values = pd.Categorical(values)
    counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)
    levels.update(values.categories[counts[1:] > 0].tolist())
    limit_levels(name, len(levels))
    if levels & {np.inf, -np.inf}:
        raise DataError(f"{name!r} has an infinite value. Correct or remove those rows.")


def merge_levels(seen: Mapping[str, set], peers: Peers) -> dict[str, list[Any]]:
    shares = peers.share({name: list(levels) for name, levels in seen.items()})
    return {name: sorted({level for share in shares for level in share[name]}) for name in seen}


def check_text(recipe: Recipe, survey: Survey, found: labels.Tally, size: float) -> None:
    """The rules for text that only its whole set of levels can settle."""
    for name, levels in recipe.variables.items():
        if levels and survey.columns[name].words:
            check_text_levels(name, levels, size)
    target = recipe.response and recipe.response.column
    if target and survey.columns[target].words:
        check_text_levels(target, found.labels.tolist(), np.inf)
        if gaps := [name for name in found.labels.tolist() if name.lower() in cells.MISSING]:
            raise DataError(
                f"The target {target!r} has the label {gaps[0]!r}. If that marks a missing value, "
                f"list it in na_values. If it is a class, {as_category(target)}"
            )


def learn_factors(table: Table, recipe: Recipe, survey: Survey) -> None:
    """Each transform takes a pass of its own, as do the levels of an expression in C()."""
    for name, factor in recipe.factors.items():
        for call in factor.calls:
            if ast.unparse(call) not in recipe.states:
                recipe.states[ast.unparse(call)] = learn_state(table, recipe, factor, call)
        if name not in recipe.levels:
            continue
        levels = recipe.variables.get(factor.column or "")
        if levels is None:
            levels = computed_levels(table, recipe, factor)
            if factor.column and not survey.columns[factor.column].sorts["float"]:
                levels = [cells.as_kind(level, "int") for level in levels]
        order = levels if factor.order is None else factor.order
        if unlisted := set(levels).difference(order):
            raise DataError(f"The data have {min(unlisted)!r}, which {name} omits. Add it there.")
        recipe.levels[name] = levels if order is levels else sorted(levels, key=order.index)


def computed_levels(table: Table, recipe: Recipe, factor: Factor) -> list[Any]:
    levels: set = set()
    for rows in table:
        values = factor.evaluate(rows, recipe.states)
        if values.dtype.kind == "f":
            with rows.located():
                refuse_undefined(factor.name, values)
        add_levels(factor.name, levels, values)
    return merge_levels({factor.name: levels}, table.peers)[factor.name]


def learn_state(table: Table, recipe: Recipe, factor: Factor, call: ast.Call) -> dict[str, Any]:
    with ExitStack() as stack:
        values = Store(stack, on_disk=table.store.file is not None)
        for rows in table:
            x = np.broadcast_to(factor.evaluate(rows, recipe.states, call.args[0]), len(rows))
            with rows.located():
                refuse_undefined(ast.unparse(call.args[0]), x)
            counts = rows.roles.get("counts", np.ones(len(x)))
            order = np.argsort(x) if callee(call) == "bs" else slice(None)
            values.append((x[order].astype(float), counts[order]))
        arguments, keywords = settings(call)
        with factor.explained():
            return TRANSFORMS[callee(call)][0](Sample(values, table.peers), *arguments, **keywords)
