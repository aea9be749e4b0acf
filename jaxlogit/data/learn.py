"""Learning an Encoding from a table: column kinds, levels, labels and transform state."""

import ast
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import cells, labels
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.encoding import READING, Encoding
from jaxlogit.data.expressions import Factor, callee, settings
from jaxlogit.data.formula import Formula, full_rank_blocks, parse
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe, refuse_undefined
from jaxlogit.data.rows import Reader
from jaxlogit.data.source import Source
from jaxlogit.data.spill import Store
from jaxlogit.data.survey import Survey, as_category, check_text_levels, limit_levels
from jaxlogit.data.tables import Table, role_variables, row_roles, target_role
from jaxlogit.data.transforms import TRANSFORMS, Sample
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def load_table(
    data: Any, target: Any, options: DataOptions, peers: Peers, stack: ExitStack, stream: bool
) -> Dataset:
    target = str(target) if isinstance(target, int | np.integer) else target  # a column's name
    reading = {name: getattr(options, name) for name in READING}
    source, roles = Source(data, reading, options.memory_limit), row_roles(options)
    names = {role: each.name for role, each in roles.items() if isinstance(each, Factor)}
    formula = agree_on_formula(source, target, list(names.values()), peers)
    roles["target"] = target_role(target, formula.response)
    factors = {factor.name: factor for term in formula.terms for factor in term}
    variables = dict.fromkeys(name for factor in factors.values() for name in factor.variables)
    recipe = Recipe(formula.response, factors, variables)

    table = Table(source, peers, stack, stream)
    survey = survey_columns(table, recipe, roles, options, formula.takes_all)
    found, size = learn_levels(table, recipe, survey)
    if len(found.labels) == 0 and table.n_rows:
        refuse_all_incomplete(table, [*variables, *role_variables(roles)])
    labels.choose_classes(found, options)  # refuse a poor target before any more passes
    check_levels(table, recipe, survey, found, size)
    intercept = options.intercept and formula.intercept
    recipe.blocks = full_rank_blocks(formula.terms, recipe.levels, intercept)

    response = formula.response and (formula.response.column or formula.response.name)
    more = {"intercept": intercept, "target": response, "reading": reading, "recipe": recipe}
    dataset = table.encode(Encoding.learn(recipe.terms, found, options, **more, **names), recipe)
    return replace(dataset, booleans=frozenset(survey.booleans))


def refuse_all_incomplete(table: Table, names: list[str]) -> None:
    filled = sum(batch.frame[list(dict.fromkeys(names))].count() for batch in table.store)
    raise DataError(
        f"There are no rows to fit, as all {table.n_rows:,} are incomplete. Column "
        f"{pd.Series(filled).idxmin()!r} has the most empty cells: leave it out with a formula."
    )


def agree_on_formula(source: Source, target: Any, reserved: list[str], peers: Peers) -> Formula:
    """Read the target against the first process's header, so that all order the terms alike."""
    headers = [header for header in peers.share(source.header()) if header]
    if not headers:
        raise DataError("The data are empty: there are no files or no columns.")
    formula = parse(target, headers[0], reserved, source.name)
    if formula.takes_all and len({len(header) for header in headers}) > 1:
        raise DataError("The processes have different columns. Name the predictors in a formula.")
    return formula


def survey_columns(
    table: Table, recipe: Recipe, roles: Mapping[str, Any], options: DataOptions, takes_all: bool
) -> Survey:
    """Parse the input, settle each column's kind, and give the table its Reader."""
    factors, response = recipe.factors.values(), recipe.response
    declared = {factor.column for factor in factors if factor.is_category and factor.column}
    other_uses = (f.variables for f in factors if not (f.is_category and f.column))
    labelled = declared.difference(*other_uses)
    if response and response.column and "trials" not in roles:
        labelled.add(response.column)
        declared |= {response.column} if response.is_category else set()
    wanted = list(dict.fromkeys([*recipe.variables, *role_variables(roles)]))
    survey = Survey(labelled, declared, table.source.reading)
    table.parse(wanted, labelled, survey, takes_all)
    survey.merge(table.peers)

    kinds = dict.fromkeys(role_variables(roles), "number")
    if response and "trials" not in roles:
        kinds |= {name: survey.kind(name) for name in response.variables}
        recipe.response_text = [name for name in kinds if kinds[name] == "str"]
    predictors = {name: survey.kind(name) for name in recipe.variables}
    text = {name for name, kind in (kinds | predictors).items() if kind == "str"}
    if any(table.peers.share(table.has_csv)) and any(survey.parsed[n] for n in text - labelled):
        # Whole batches of a text column passed for numbers, which lost their spelling.
        table.parse(wanted, labelled | text)
    table.reader = Reader(predictors, table.source.reading, options.missing, roles, kinds)
    table.reader.check_lengths(table.n_rows)
    return survey


def learn_levels(table: Table, recipe: Recipe, survey: Survey) -> tuple[labels.Tally, float]:
    """Learn from the complete rows. Returns their labels and the number of observations."""
    seen: dict[str, set] = {
        k: set() for k, kind in table.reader.predictors.items() if kind != "number"
    }
    found, size = labels.Tally(np.zeros(0), None, 0), 0.0
    for rows in table:
        table.measure(rows)
        with rows.located():
            found = labels.merge([rows.tally()[0], found])
        if len(found.labels) > labels.MAX_CLASSES:
            labels.refuse_continuous(found.labels, found.size)
        repeats = rows.roles.get("counts", 1) * rows.roles.get("trials", 1)
        size += float(np.broadcast_to(repeats, len(rows)).sum())
        for name, levels in seen.items():
            add_levels(name, levels, rows[name])
    if table.peers.gather is not None:
        shares = table.peers.share([found.to_json(), size])
        found = labels.merge([labels.Tally.from_json(saved) for saved, _ in shares])
        size = sum(share for _, share in shares)
    if size == 0 or len(found.labels) == 0:
        return found, size
    for name, met in merge_levels(seen, table.peers).items():
        rank = {level: j for j, level in enumerate(survey.orders.get(name) or ())}
        recipe.variables[name] = sorted(met, key=lambda x: rank.get(cells.spell(x), len(rank)))
    for factor in recipe.factors.values():
        for call in factor.calls:
            if ast.unparse(call) not in recipe.states:
                recipe.states[ast.unparse(call)] = learn_state(table, recipe, factor, call)
        if own := recipe.variables.get(factor.column or ""):
            recipe.levels[factor.name] = put_in_order(factor, own)
        elif factor.is_category:
            own = computed_levels(table, recipe, factor)
            if factor.column and not survey.sorts[factor.column]["float"]:
                own = [cells.as_kind(level, "int") for level in own]
            recipe.levels[factor.name] = put_in_order(factor, own)
    return found, size


def add_levels(name: str, levels: set, values: Any) -> None:
    values = pd.Categorical(values)
    counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)
    levels.update(values.categories[counts[1:] > 0].tolist())
    limit_levels(name, len(levels))
    if levels & {np.inf, -np.inf}:
        raise DataError(f"{name!r} has an infinite value. Correct or remove those rows.")


def merge_levels(seen: Mapping[str, Iterable], peers: Peers) -> dict[str, list[Any]]:
    shares = peers.share({name: list(levels) for name, levels in seen.items()})
    return {name: sorted({level for share in shares for level in share[name]}) for name in seen}


def computed_levels(table: Table, recipe: Recipe, factor: Factor) -> list[Any]:
    levels: set = set()
    for rows in table:
        values = factor.evaluate(rows, recipe.states)
        if values.dtype.kind == "f":
            with rows.located():
                refuse_undefined(factor.name, values)
        add_levels(factor.name, levels, values)
    return merge_levels({factor.name: levels}, table.peers)[factor.name]


def put_in_order(factor: Factor, levels: list[Any]) -> list[Any]:
    if factor.order is None:
        return levels
    if unlisted := [level for level in levels if level not in factor.order]:
        raise DataError(f"The data have {unlisted[0]!r}, which {factor.name} omits. Add it there.")
    return sorted(levels, key=factor.order.index)


def learn_state(table: Table, recipe: Recipe, factor: Factor, call: ast.Call) -> dict[str, Any]:
    values = Store(table.stack)
    if table.store.file is not None:
        values.spill()
    for rows in table:
        x = np.broadcast_to(factor.evaluate(rows, recipe.states, call.args[0]), len(rows))
        with rows.located():
            refuse_undefined(ast.unparse(call.args[0]), x)
        order = np.argsort(x) if callee(call) == "bs" else slice(None)
        values.append((x[order].astype(float), rows.roles.get("counts", np.ones(len(x)))[order]))
    arguments, keywords = settings(call)
    with factor.explained():
        state = TRANSFORMS[callee(call)][0](Sample(values, table.peers), *arguments, **keywords)
    values.clear()
    return state


def check_levels(
    table: Table, recipe: Recipe, survey: Survey, found: labels.Tally, size: float
) -> None:
    """The rules for text that only its whole set of levels can settle."""
    for name, levels in recipe.variables.items():
        if levels and survey.words.get(name):
            check_text_levels(name, levels, size)
    target = recipe.response and recipe.response.column
    if target and survey.words.get(target):
        names = found.labels.tolist()
        check_text_levels(target, names, np.inf)
        if gaps := [name for name in names if name.lower() in cells.MISSING]:
            raise DataError(
                f"The target {target!r} has the label {gaps[0]!r}. If that marks a missing value, "
                f"list it in na_values. If it is a class, {as_category(target)}"
            )
