"""New tables under a stored Encoding, for prediction and evaluation."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.data.checks import ROW_COLUMNS
from jaxlogit.data.dataset import Dataset, Design
from jaxlogit.data.encoding import Encoding, reading_of
from jaxlogit.data.formula import split
from jaxlogit.data.names import respell
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.rows import Reader, Roles
from jaxlogit.data.source import Source
from jaxlogit.data.spill import batch_rows
from jaxlogit.data.table import Table
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def table_designs(
    encoding: Encoding, data: Any, offset: Any, reading: Mapping[str, Any]
) -> Iterator[Design]:
    saved = dict(encoding.reading)
    if reading.get("decimal") == saved.get("thousands"):
        saved["thousands"] = None  # the mark has a new meaning
    options = DataOptions(offset=offset, **{**saved, **reading})
    source, n_rows = Source(data, reading_of(options), options.memory_limit), 0
    reader = reader_for(encoding, source, Roles(options))
    for batch in source.batches(reader.kinds, keep_gaps=True):
        n_rows += len(batch.frame)
        size = batch_rows(source.limit, len(encoding.terms)) if source.is_files else n_rows + 1
        for start in range(0, len(batch.frame), size):
            frame = batch.frame.iloc[start : start + size]
            rows = reader.read(replace(batch, frame=frame, start=batch.start + start))
            with rows.located():
                X, offset = reader.recipe.build(rows), rows.roles.get("offset")
            if len(rows) == len(frame):
                yield Design(X, offset)
            else:
                yield Design(spread(X, rows.complete), spread(offset, rows.complete), rows.complete)
    reader.roles.check_lengths(n_rows)
    if n_rows == 0:
        yield Design(np.zeros((0, len(encoding.terms))))


def spread(values: np.ndarray | None, complete: np.ndarray) -> np.ndarray | None:
    """Put complete rows back in their places, with zeros between them."""
    if values is None:
        return None
    full = np.zeros((len(complete), *values.shape[1:]), values.dtype)
    full[complete] = values
    return full


def labelled_table(encoding: Encoding, data: Any, target: Any, given: dict) -> Dataset:
    source = Source(data, reading_of(DataOptions(**encoding.reading)), None)
    for role in ROW_COLUMNS:
        # Held-out rows need not carry the counts or weights that the training rows had.
        name = getattr(encoding, role)
        if name and (role in ("trials", "offset") or name in respell(source.header, [name])):
            given.setdefault(role, name)
    roles = Roles(encoding.row_options(given))
    response = split(target, source.header)[0] if isinstance(target, str) else None
    if target is None and encoding.recipe is not None:
        response = encoding.recipe.response
    roles.add_target(target, response)
    with ExitStack() as stack:
        table = Table(source, Peers(), stack, stream=False)
        table.reader = reader_for(encoding, source, roles)
        table.parse(table.reader.kinds)
        roles.check_lengths(table.n_rows)
        for _ in table:  # which counts the complete rows
            pass
        return table.encode(encoding)


def reader_for(encoding: Encoding, source: Source, roles: Roles) -> Reader:
    recipe = encoding.recipe or array_recipe(encoding.terms, source, roles.variables)
    kinds, target = dict.fromkeys(roles.variables, "number"), roles.factors.get("target")
    if target and target.column and not encoding.has_trials:
        kinds[target.column] = kind_of(encoding.classes.tolist())
    elif target is recipe.response is not None:
        kinds |= dict.fromkeys(recipe.response_text, "str")
    kinds |= {name: kind_of(levels) for name, levels in recipe.variables.items()}
    return Reader(source, recipe, roles, kinds, encoding.missing)


def array_recipe(terms: tuple[str, ...], source: Source, taken: list[str]) -> Recipe:
    """A model fitted on an array takes a table's columns by the names x0, x1, ..., or in order."""
    names = [name for name in respell(source.header, taken) if name not in taken]
    if set(terms) <= set(names):
        return Recipe.of_numbers(terms)
    if len(names) != len(terms):
        raise DataError(
            f"The table has {len(names)} columns, but the model was fitted on an array of "
            f"{len(terms)}. Give just those columns in order, or name them x0, x1, ..."
        )
    return Recipe.of_numbers(names)


def kind_of(levels: Any) -> str:
    if levels is None:
        return "number"
    return type(levels[0]).__name__ if isinstance(levels[0], int | float) else "str"
