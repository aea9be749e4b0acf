"""New tables under a stored Encoding, for prediction and evaluation."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.data.checks import ROW_COLUMNS
from jaxlogit.data.dataset import Dataset, Design
from jaxlogit.data.encoding import READING, Encoding
from jaxlogit.data.formula import split
from jaxlogit.data.frames import respell
from jaxlogit.data.peers import Peers
from jaxlogit.data.recipe import Recipe
from jaxlogit.data.rows import Reader
from jaxlogit.data.source import Source
from jaxlogit.data.spill import batch_rows
from jaxlogit.data.tables import Table, role_variables, row_roles, target_role
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions, split_keywords

BATCHED_LIMIT = "300MB"  # larger batches would make prediction no quicker


def open_source(
    encoding: Encoding, data: Any, reading: Mapping[str, Any] | None, limit: Any = None
) -> Source:
    saved, reading = dict(encoding.reading), reading or {}
    if reading.get("decimal") == saved.get("thousands"):
        saved["thousands"] = None  # the mark has a new meaning
    (options,) = split_keywords({**saved, **reading}, DataOptions)
    limit = options.memory_limit or limit
    return Source(data, {name: getattr(options, name) for name in READING}, limit)


def recipe_for(encoding: Encoding, source: Source, roles: Mapping[str, Any]) -> Recipe:
    """A model fitted on an array takes a table's columns by the names x0, x1, ..., or in order."""
    if encoding.recipe is not None:
        return encoding.recipe
    taken = role_variables(roles)
    names = [name for name in respell(source.header() or [], taken) if name not in taken]
    if set(encoding.terms) <= set(names):
        return Recipe.of_numbers(encoding.terms)
    if len(names) != len(encoding.terms):
        raise DataError(
            f"The table has {len(names)} columns, but the model was fitted on an array of "
            f"{len(encoding.terms)}. Give just those columns in order, or name them x0, x1, ..."
        )
    return Recipe.of_numbers(names)


def kind_of(levels: Any) -> str:
    if levels is None:
        return "number"
    return type(levels[0]).__name__ if isinstance(levels[0], int | float) else "str"


def reader_for(
    encoding: Encoding, recipe: Recipe, source: Source, roles: Mapping[str, Any]
) -> Reader:
    predictors = {name: kind_of(levels) for name, levels in recipe.variables.items()}
    kinds = dict.fromkeys(role_variables(roles), "number")
    if (name := getattr(roles.get("target"), "column", None)) and not encoding.has_trials:
        kinds[name] = kind_of(encoding.classes.tolist())
    elif roles.get("target") is recipe.response is not None:
        kinds |= dict.fromkeys(recipe.response_text, "str")
    return Reader(predictors, source.reading, encoding.missing, roles, kinds)


def wanted_columns(reader: Reader) -> tuple[list[str], set[str]]:
    """The columns to read, and those among them that must stay as they are written."""
    kinds = {**reader.kinds, **reader.predictors}
    return list(kinds), {name for name, kind in kinds.items() if kind != "number"}


def table_designs(
    encoding: Encoding, data: Any, offset: Any, reading: Mapping[str, Any] | None, whole: bool
) -> Iterator[Design]:
    """Designs of bounded size, or if `whole`, one for each batch of the input."""
    source = open_source(encoding, data, reading, None if whole else BATCHED_LIMIT)
    roles = row_roles(DataOptions(offset=offset))
    recipe = recipe_for(encoding, source, roles)
    reader, n_rows = reader_for(encoding, recipe, source, roles), 0
    for batch in source.batches(*wanted_columns(reader), keep_gaps=True):
        size = len(batch.frame) + 1 if whole else batch_rows(source.limit, len(encoding.terms))
        for start in range(0, len(batch.frame), size):
            frame = batch.frame.iloc[start : start + size]
            rows = reader.read(replace(batch, frame=frame, start=batch.start + start))
            with rows.located():
                design = Design(recipe.build(rows), rows.roles.get("offset"))
            yield design if len(rows) == len(frame) else spread(design, rows.used, len(frame))
        n_rows += len(batch.frame)
    reader.check_lengths(n_rows)
    if n_rows == 0:
        yield Design(np.zeros((0, len(encoding.terms))), np.zeros(0) if roles else None)


def spread(design: Design, used: np.ndarray, n_rows: int) -> Design:
    """Put complete rows back in their places, with zeros between them."""

    def fill(values: np.ndarray) -> np.ndarray:
        full = np.zeros((n_rows, *values.shape[1:]), values.dtype)
        full[used] = values
        return full

    offset = None if design.offset is None else fill(design.offset)
    return Design(fill(design.X), offset, fill(np.ones(len(used), bool)))


def labelled_table(
    encoding: Encoding, data: Any, target: Any, given: dict, reading: Mapping[str, Any] | None
) -> Dataset:
    source = open_source(encoding, data, reading)
    header = source.header() or []
    for role in ROW_COLUMNS:
        # Held-out rows need not carry the counts or weights that the training rows had.
        name = getattr(encoding, role)
        if name and (role in ("trials", "offset") or name in respell(header, [name])):
            given.setdefault(role, name)
    roles = row_roles(encoding.row_options(given))
    response = split(target, header)[0] if isinstance(target, str) else None
    if target is None and encoding.recipe is not None:
        response = encoding.recipe.response
    roles["target"] = target_role(target, response)
    recipe = recipe_for(encoding, source, roles)
    with ExitStack() as stack:
        table = Table(source, Peers(), stack, stream=False)
        table.reader = reader_for(encoding, recipe, source, roles)
        table.parse(*wanted_columns(table.reader))
        table.reader.check_lengths(table.n_rows)
        for rows in table:
            table.measure(rows)
        return table.encode(encoding, recipe)
