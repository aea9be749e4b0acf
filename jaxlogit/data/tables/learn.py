"""The passes that learn a model's input from a table, in their order."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data import labels
from jaxlogit.data.dataset import Learnt
from jaxlogit.data.formulas.contrasts import full_rank_blocks
from jaxlogit.data.names import tidy_text
from jaxlogit.data.outcome import learn_form, learn_labels
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.tables.factors import add_levels, learn_factors
from jaxlogit.data.tables.formula import Formula, parse
from jaxlogit.data.tables.identifiers import Identifiers
from jaxlogit.data.tables.notes import notes_of
from jaxlogit.data.tables.rows import Reader, Roles, Rows
from jaxlogit.data.tables.source import Source
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.table import Table
from jaxlogit.data.tables.target import holds_classes, learn_outcome
from jaxlogit.data.tables.text_rules import check_text_levels
from jaxlogit.data.targets import Form, Tally
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def learn_table(
    data: Any, target: Any, options: DataOptions, peers: Peers, stack: ExitStack, stream: bool
) -> Learnt:
    target = str(target) if isinstance(target, int | np.integer) else target  # a column's name
    source, roles = Source(data, options), Roles(options)
    groups = [tidy_text(options.groups)] if isinstance(options.groups, str) else []
    formula = agree_on_formula(source, target, [*roles.variables, *groups], peers)
    roles.add_target(target, formula.response)
    identifiers = Identifiers(source)
    table = Table(source, peers, stack, stream)
    survey, kinds = survey_columns(table, formula, roles, has_classes=options.trials is None)
    roles.check_lengths(table.n_rows)

    intercept = options.intercept and formula.intercept
    recipe = outline(formula, kinds, intercept)
    table.reader = Reader(options, recipe, roles, kinds)
    order = max(peers.share(labels.declared_order(target)), key=len)
    is_declared = bool(order) or holds_classes(recipe.response, survey)
    form = learn_form(table, is_declared, options, peers)
    found, size = learn_labels_and_levels(table, recipe, survey, form)
    outcome = learn_outcome(found, form, recipe.response, survey, order, source.first.lost_orders)
    check_text(recipe, survey, size)
    learn_factors(table, recipe, survey)
    if options.skip:
        recipe.notes = peers.union(notes_of(source.paths, options, recipe.variables))

    rows = table.encode(outcome) | {"identifiers": identifiers}
    columns = {role: each.column or each.name for role, each in roles.factors.items()}
    return Learnt(recipe.terms, outcome, rows, intercept, recipe, columns)


def agree_on_formula(source: Source, target: Any, reserved: list[str], peers: Peers) -> Formula:
    """Read the target against the first process's header, so that all order the terms alike."""
    shares = [each for each in peers.share([source.header, source.first.index_names]) if each[0]]
    if not shares:
        raise DataError("The data are empty: there are no files or no columns.")
    header, index_names = shares[0]
    formula = parse(target, header, [*reserved, *index_names], source.require)
    if formula.takes_all and any(len(other) != len(header) for other, _ in shares):
        raise DataError("The processes have different columns. Name the predictors in a formula.")
    source.takes_all = formula.takes_all and source.is_files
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
    survey = Survey(table.source.options, labelled, declared)
    table.parse(kinds | dict.fromkeys(labelled, "str"), survey)
    survey.merge(table.peers.share(survey.to_json()))
    for name in [*(response.variables if response else ()), *formula.variables]:
        kinds[name] = survey.kind(name)
    text = [name for name, kind in kinds.items() if kind == "str"]
    survey.refuse_doubtful_words(text, [*factors, *filter(None, [response])])
    if any(survey.columns[name].n_parsed for name in text if name not in labelled):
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
    terms = [[factor.name for factor in term] for term in formula.terms]
    by_term = full_rank_blocks(terms, levels, intercept)
    blocks = [block for own in by_term for block in own]
    owners = [term for term, own in zip(terms, by_term, strict=True) for _ in own]
    return Recipe(
        response, factors, variables, blocks, levels, response_text=text, block_owners=owners
    )


def learn_labels_and_levels(
    table: Table, recipe: Recipe, survey: Survey, form: Form
) -> tuple[Tally, float]:
    """Learn from the complete rows. Returns their labels and the number of observations."""
    seen: dict[str, set] = {name: set() for name, own in recipe.variables.items() if own == []}
    sizes = []

    def noting_levels() -> Iterator[Rows]:
        for rows in table:
            yield rows
            repeats = rows.roles.get("counts", 1) * rows.roles.get("trials", 1)
            sizes.append(float(np.sum(repeats) if np.ndim(repeats) else len(rows)))
            for name, levels in seen.items():
                add_levels(name, levels, rows[name])

    found = learn_labels(noting_levels(), form, survey.options, table.peers)
    if len(found.labels) == 0 and table.n_rows:
        filled = sum(batch.frame[list(table.reader.kinds)].count() for batch in table.store)
        raise DataError(
            f"There are no rows to fit, as all {table.n_rows:,} are incomplete. Column "
            f"{pd.Series(filled).idxmin()!r} has the most empty cells: leave it out with a formula."
        )
    for name, levels in seen.items():
        met = table.peers.union(levels)
        recipe.variables[name] = [met[j] for j in labels.argsort_by(survey.order(name, met), met)]
    return found, sum(table.peers.share(sum(sizes)))


def check_text(recipe: Recipe, survey: Survey, size: float) -> None:
    """The rules for text that only its whole set of levels can settle."""
    for name, levels in recipe.variables.items():
        if levels and survey.columns[name].words:
            check_text_levels(name, levels, size)
    for factor in filter(None, [recipe.response, *recipe.factors.values()]):
        for name in factor.compared_by_size():
            order = survey.columns[name].order
            if survey.columns[name].types["str"] and order != sorted(order):
                raise DataError(
                    f"{factor.name} would compare {name!r} alphabetically, and not in the order "
                    "of its categories. Test each level with ==, and join the tests with |."
                )
