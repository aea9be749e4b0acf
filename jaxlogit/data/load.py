"""The one way in: any input becomes a Dataset."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from jaxlogit.data.arrays import NamedMatrix, as_matrix, is_table, learn_arrays
from jaxlogit.data.checks import ROW_COLUMNS, refuse_other_order
from jaxlogit.data.dataset import Dataset, Learnt, row_column
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.files.memory import memory_limit
from jaxlogit.data.labels import Order, kind_of_order
from jaxlogit.data.peers import Gather, Peers
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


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
