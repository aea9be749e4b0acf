"""The one way in: any input becomes a Dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxlogit.data.arrays import as_matrix, load_arrays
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
    """Read, check and encode data. Only a streamed Dataset ends with the `with` block."""
    with Peers(gather) as peers:
        dataset = load_arrays(as_matrix(data), target, options, peers)
    yield dataset
