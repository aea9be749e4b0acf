"""The passes that learn a model's input from a table, in their order."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from jaxlogit.data import labels
from jaxlogit.data.design import Learnt
from jaxlogit.data.formulas.contrasts import full_rank_blocks
from jaxlogit.data.names import tidy_text
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.tables.classes import learn_outcome
from jaxlogit.data.tables.factors import learn_factors
from jaxlogit.data.tables.formula import Formula, parse
from jaxlogit.data.tables.identifiers import Identifiers
from jaxlogit.data.tables.notes import notes_of
from jaxlogit.data.tables.rows import Reader, Roles
from jaxlogit.data.tables.source import TableSource
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.table import InputTable
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def learn_table(
    data: Any, target: Any, options: DataOptions, peers: Peers, stack: ExitStack, stream: bool
) -> Learnt:
    target = str(target) if isinstance(target, int | np.integer) else target  # a column's name
    source, roles = TableSource(data, options), Roles(options)
    groups = [tidy_text(options.groups)] if isinstance(options.groups, str) else []
    formula = agree_on_formula(source, target, [*roles.variables, *groups], peers)
    roles.add_target(target, formula.response)
    identifiers = Identifiers(source)
    table = InputTable(source, peers, stack, stream)
    survey, kinds = survey_columns(table, formula, roles, has_classes=options.trials is None)
    roles.check_lengths(table.n_rows)

    intercept = options.intercept and formula.intercept
    recipe = outline(formula, kinds, intercept)
    table.reader = Reader(options, recipe, roles, kinds)
    outcome = learn_outcome(table, survey, labels.declared_order(target))
    learn_factors(table, recipe, survey)
    if options.skip:
        recipe.notes = peers.union(notes_of(source.paths, options, recipe.variables))

    rows = table.encode(outcome) | {"identifiers": identifiers}
    columns = {role: each.column or each.name for role, each in roles.factors.items()}
    return Learnt(recipe.terms, outcome, rows, intercept, recipe, columns)


def agree_on_formula(
    source: TableSource, target: Any, reserved: list[str], peers: Peers
) -> Formula:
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
    table: InputTable, formula: Formula, roles: Roles, has_classes: bool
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
