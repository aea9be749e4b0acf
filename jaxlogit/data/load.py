"""The one way in: any input becomes a Dataset."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from jaxlogit.data.arrays import as_matrix, is_table, load_arrays
from jaxlogit.data.checks import ROW_COLUMNS, refuse_other_order
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.peers import Gather, Peers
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
    if options.memory_limit is not None:
        from jaxlogit.data.spill import memory_limit

        memory_limit(options.memory_limit)  # a mistyped limit is refused whatever the input
    no_files = isinstance(data, list | tuple) and not data and isinstance(target, str)
    with ExitStack() as temporary_files:
        with Peers(gather) as peers:
            columns = {role: getattr(options, role) for role in ROW_COLUMNS}
            refuse_other_order(data, {"the target": target, **columns})
            if no_files or is_table(data):
                from jaxlogit.data.learn import load_table

                dataset = load_table(data, target, options, peers, temporary_files, stream)
            else:
                dataset = load_arrays(as_matrix(data), target, options, peers)
            if indexed := [each for each in (data, target) if hasattr(type(each), "iloc")]:
                dataset = replace(dataset, index=indexed[0].index)
            if gather is not None:
                dataset = replace(dataset, n_dropped=sum(peers.share(dataset.n_dropped)))
        yield dataset
