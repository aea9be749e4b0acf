"""New tables under what a fit learnt, for prediction and evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data.checks import is_sparse
from jaxlogit.data.design import Design, RowFields
from jaxlogit.data.memory import batch_rows
from jaxlogit.data.names import respell, tidy_text
from jaxlogit.data.outcome import Outcome
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.tables.formula import split
from jaxlogit.data.tables.identifiers import group_labels
from jaxlogit.data.tables.rows import Reader, Roles
from jaxlogit.data.tables.source import TableSource
from jaxlogit.data.tables.table import InputTable
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def table_designs(
    data: Any,
    recipe: Recipe | None,
    terms: Sequence[str],
    options: DataOptions,
    keep: Sequence[str],
    drop_unseen: bool,
) -> Iterator[Design]:
    """The designs of a table's batches, with a row for each of its rows."""
    source = TableSource(data, options, recipe)
    roles, n_rows = Roles(options), 0
    keep = [tidy_text(name) for name in keep]
    recipe = recipe or array_recipe(terms, source, [*roles.variables, *keep])
    reader = Reader(options, recipe, roles, kinds_of(recipe, roles))
    as_read = {name.casefold(): name for name in reader.kinds}
    keep = [name if name in reader.kinds else as_read.get(name.casefold(), name) for name in keep]
    for batch in source.batches({**reader.kinds, **dict.fromkeys(keep, "str")}, predicting=True):
        n_rows += len(batch.frame)
        size = batch_rows(source.limit, recipe.n_cells) if source.is_files else n_rows + 1
        for start in range(0, len(batch.frame), size):
            frame = batch.frame.iloc[start : start + size]
            kept = frame[keep] if keep else None
            rows = reader.read(replace(batch, frame=frame, start=batch.start + start))
            n_complete = len(rows)
            if drop_unseen:
                rows = rows.subset(recipe.has_known_levels(rows))
            with rows.located():
                X, offset = recipe.build(rows), rows.roles.get("offset")
            recipe.warn_of_extrapolation(rows)
            complete = None if len(rows) == len(frame) else rows.complete
            n_unseen = n_complete - len(rows)
            yield Design(spread(X, complete), spread(offset, complete), complete, n_unseen, kept)
    roles.check_lengths(n_rows)
    if n_rows == 0:
        yield Design(np.zeros((0, len(terms))))


def with_group_column(designs: list[Design], options: DataOptions) -> Design:
    """Join designs whose first kept column labels the groups, which may span them."""
    design, frames = Design.joined(designs), [d.kept for d in designs if d.kept is not None]
    if not frames:
        return replace(design, groups=np.zeros(0))
    kept = pd.concat(frames, ignore_index=True)
    return replace(
        design, kept=kept.iloc[:, 1:], groups=group_labels(kept.iloc[:, 0], False, options)
    )


def spread(values: Any, complete: np.ndarray | None) -> Any:
    """Put complete rows back in their places, with zeros between them."""
    if values is None or complete is None:
        return values
    if is_sparse(values):
        starts = values.indptr[np.append(0, complete.cumsum())]
        return type(values)((values.data, values.indices, starts), (len(complete), values.shape[1]))
    full = np.zeros((len(complete), *values.shape[1:]), values.dtype)
    full[complete] = values
    return full


def labelled_table(
    data: Any,
    target: Any,
    recipe: Recipe | None,
    terms: Sequence[str],
    outcome: Outcome,
    options: DataOptions,
    optional: Mapping[str, str],
) -> RowFields:
    """Held-out rows. `optional` names the columns of roles that they need not carry."""
    source = TableSource(data, options, recipe)
    present: dict[str, Any] = {
        role: name for role, name in optional.items() if name in respell(source.header, [name])
    }
    roles, has_trials = Roles(replace(options, **present)), options.trials is not None
    response = split(target, source.header)[0] if isinstance(target, str) else None
    if target is None and recipe is not None:
        response = recipe.response
    roles.add_target(target, response)
    recipe = recipe or array_recipe(terms, source, roles.variables)
    kinds = kinds_of(recipe, roles)
    if response and response.column and outcome.form == "labels":
        kinds[response.column] = kind_of(outcome.classes.tolist())
    elif response is recipe.response is not None:
        kinds |= dict.fromkeys(recipe.response_text, "str")
    with ExitStack() as stack:
        table = InputTable(source, Peers(), stack, stream=False)
        table.reader = Reader(options, recipe, roles, kinds)
        table.parse(kinds)
        roles.check_lengths(table.n_rows)
        for rows in table if recipe.states else ():
            recipe.warn_of_extrapolation(rows)
        return table.encode(outcome.for_held_out(table, has_trials))


def kinds_of(recipe: Recipe, roles: Roles) -> dict[str, str]:
    levels = {name: kind_of(levels) for name, levels in recipe.variables.items()}
    return dict.fromkeys(roles.variables, "number") | levels


def array_recipe(terms: Sequence[str], source: TableSource, taken: list[str]) -> Recipe:
    """A model fitted on an array takes a table's columns by the names x0, x1, ..., or in order."""
    header = respell(source.header, taken)
    if set(terms) <= set(header):
        return Recipe.of_numbers(terms)
    names = [name for name in header if name not in (*taken, *source.first.index_names)]
    if len(names) != len(terms):
        raise DataError(
            f"The table has {len(names)} columns, but the model was fitted on an array of "
            f"{len(terms)}. Give just those columns in order, or name them x0, x1, ..."
        )
    return Recipe.of_numbers(names)


def kind_of(levels: Sequence[object] | None) -> str:
    if levels is None:
        return "number"
    return type(levels[0]).__name__ if isinstance(levels[0], int | float) else "str"
