"""The one way in: any input becomes a Dataset."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.data.arrays import NamedMatrix, as_matrix, is_table, labelled_arrays, learn_arrays
from jaxlogit.data.checks import ROW_COLUMNS, refuse_other_order
from jaxlogit.data.dataset import Dataset, row_column
from jaxlogit.data.design import Learnt
from jaxlogit.data.encoding import NEEDS_OFFSET, Encoding
from jaxlogit.data.labels import Order, kind_of_order
from jaxlogit.data.memory import memory_limit
from jaxlogit.data.outcome import ALL_ZERO, Outcome
from jaxlogit.data.peers import Gather, Peers
from jaxlogit.data.targets import Form
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions, check_choice


@contextmanager
def load(
    data: Any,
    target: Any,
    options: DataOptions,
    *,
    stream: bool = True,
    gather: Gather | None = None,
) -> Iterator[Dataset]:
    """Read, check and encode data. Only a streamed Dataset ends with the `with` block.

    With `stream=False`, files that need more than `memory_limit` are refused. With `gather`, a
    function from one JSON value to the list of every process's, each process passes its own rows;
    all then get the same Encoding and `n_dropped`, and either all stream or none does.
    """
    if options.distributed and gather is None:
        raise ValueError(
            "Only fit takes distributed=True. This operation needs all the rows in one process."
        )
    if options.groups is not None:
        if options.distributed:
            raise ValueError("groups needs all the rows in one process. Leave out distributed.")
        stream = False
    if options.memory_limit is not None:
        memory_limit(options.memory_limit)  # a mistyped limit is refused whatever the input
    no_files = isinstance(data, list | tuple) and not data and isinstance(target, str)
    with ExitStack() as temporary_files:
        with Peers(gather) as peers:
            refuse_swapped(data, target)
            columns = {role: getattr(options, role) for role in ROW_COLUMNS}
            refuse_other_order(data, {"the target": target, **columns})
            if no_files or is_table(data):
                from jaxlogit.data.tables.learn import learn_table

                learnt = learn_table(data, target, options, peers, temporary_files, stream)
            else:
                learnt = learn_arrays(as_matrix(data), target, options, peers)
                learnt = data.naming(learnt) if isinstance(data, NamedMatrix) else learnt
            indexed = (each.index for each in (data, target) if hasattr(type(each), "iloc"))
            encoding = Encoding.of(learnt, options)
            order = _order(learnt, target) if learnt.outcome.has_order else None
            dataset = Dataset(
                encoding=encoding, index=next(indexed, None), order=order, **learnt.rows
            )
            if options.groups is not None:
                labels = row_column(dataset, options.groups, "groups", options.missing == "drop")
                dataset = replace(dataset, groups=labels)
            if gather is not None:
                dataset = replace(dataset, n_dropped=sum(peers.share(dataset.n_dropped)))
        yield dataset


def load_held_out(encoding: Encoding, data: Any, target: Any = None, **row_columns: Any) -> Dataset:
    """Rows with their labels, coded as a fit's were: in memory, and never weighted by class.

    Column names default to the fit's. `counts=None` or `weights=None` turns that one off.
    """
    given = {role: values for role, values in row_columns.items() if values is not None}
    refuse_other_order(data, {"the target": target, **given})
    for role in row_columns:
        check_choice("keyword", role, ROW_COLUMNS)
        is_for_two = role == "trials" or (role == "offset" and not encoding.has_offset)
        if role in given and is_for_two and len(encoding.classes) > 2:
            raise DataError(f"{role} needs two classes. Leave out {role}.")
    named = {role: x for role in ROW_COLUMNS if is_table(data) and (x := getattr(encoding, role))}
    optional: dict[str, str] = {
        role: named.pop(role) for role in ("counts", "weights") if role in named
    }
    options = encoding.options_for(**{"trials": encoding.n_trials, **named, **given})
    if encoding.has_offset and options.offset is None:
        raise DataError(NEEDS_OFFSET)
    form: Form = (
        "shares" if encoding.has_shares else "successes" if encoding.has_trials else "labels"
    )
    outcome = Outcome(encoding.classes, encoding.positive, encoding.reference, form)
    if is_table(data):
        from jaxlogit.data.tables.apply import labelled_table

        optional = {role: name for role, name in optional.items() if role not in row_columns}
        recipe, terms = encoding.recipe, encoding.terms
        rows = labelled_table(data, target, recipe, terms, outcome, options, optional)
    else:
        rows = labelled_arrays(encoding.matrix(data), target, outcome, options)
    if len(rows["y"]) == 0:
        raise DataError("The data have no complete rows.")
    if not np.all([rows[role] > 0 for role in ROW_COLUMNS[:3] if role in rows], axis=0).any():
        raise DataError(ALL_ZERO)
    return Dataset(encoding=encoding, **rows)


def _order(learnt: Learnt, target: object) -> Order:
    response, table = learnt.recipe and learnt.recipe.response, learnt.rows.get("table")
    if response and response.order is None and table is not None:
        return kind_of_order(table.get(response.column))
    return kind_of_order(target)


def refuse_swapped(data: object, target: object) -> None:
    """R and statsmodels take the formula, or the labels, before the data."""
    if not isinstance(data, str) or os.path.exists(os.path.expanduser(data)):
        return
    is_frame = not isinstance(target, str) and is_table(target)
    if is_frame or ("~" in data[1:] and isinstance(target, str) and os.path.exists(target)):
        raise DataError(f"The data come first, and then the target: (data, {data[:200]!r}).")
