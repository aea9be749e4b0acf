"""Rows on several machines: each process sums its own, and `psum` adds the sums.

Every process runs the same solver on the same sums, so whatever steers it must be global too.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding

from jaxlogit.core.rows import Rows
from jaxlogit.data.peers import Gather, Peers
from jaxlogit.engine.sources.devices import AXIS, BY_ROW, EVERYWHERE
from jaxlogit.engine.sources.source import Source

T = TypeVar("T")

_USUAL_BYTES = 256  # of a message; a longer one takes a second exchange


def job_gather() -> Gather:
    """The `gather` of this process's job."""
    if not jax.distributed.is_initialized():
        raise ValueError(
            "distributed=True needs a running job, or each process would fit only its own rows. "
            "Call jax.distributed.initialize in every process first."
        )
    return _gather


@dataclass(frozen=True, kw_only=True)
class ClusterSource(Source):
    """`X` and `columns` are this process's share, which `local` knows how to sum."""

    local: Source
    peers: Peers
    own_rows: int
    all_rows: int
    all_costs: tuple[float, float]
    is_float32: bool
    streamed: bool = True

    @classmethod
    def of(cls, local: Source, peers: Peers, n_rows: int) -> "ClusterSource":
        """An empty share has `n_rows` of 0, and one row of no weight in `local`."""
        shares = peers.share([n_rows, *local.costs, local.dtype == np.float32])
        counts, *costs, narrow = np.array(shares).T
        one_pass, gram = np.array(costs) @ counts / counts.sum()
        return cls(
            local.X,
            local.columns,
            local.frame,
            local=local,
            peers=peers,
            own_rows=n_rows,
            all_rows=int(counts.sum()),
            all_costs=(one_pass, gram),
            is_float32=bool(narrow @ counts),
        )

    @property
    def n_rows(self) -> int:
        return self.all_rows

    @property
    def costs(self) -> tuple[float, float]:
        return self.all_costs

    @property
    def dtype(self) -> Any:
        return np.float32 if self.is_float32 else np.float64

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._added(function, self._own.sum(function, *args))

    def prepare(self, function: Callable[..., Any], *args: Any) -> None:
        self._own.prepare(function, *args)

    def total(self, function: Callable[[Rows], T], width: int = 1) -> T:
        return self._added(function, self._own.total(function, width))

    def collect(self, function: Callable[[Rows], Any], width: int = 1) -> list[Any]:
        """For a function that returns one array or number."""
        parts = map(np.asarray, self._own.collect(function, width))
        shares = self.peers.share([[part.shape, part.tolist()] for part in parts])
        return [np.reshape(values, shape) for share in shares for shape, values in share]

    def sample(self, stride: int) -> "ClusterSource":
        own, all_rows = self._own.sample(stride), math.ceil(self.all_rows / stride)
        return replace(self, X=own.X, columns=own.columns, local=own, all_rows=all_rows)

    def for_grams(self) -> "ClusterSource":
        return replace(self, local=self.local.for_grams())

    def afresh(self) -> "ClusterSource":
        return replace(self, local=self.local.afresh())

    def typical_row(self) -> np.ndarray:
        """That of the largest share."""
        shares = self.peers.share([self.own_rows, self._own.typical_row().tolist()])
        return np.array(max(shares, key=lambda share: share[0])[1], np.float64)

    def rare_columns(self) -> np.ndarray:
        return np.all(self.peers.share(self._own.rare_columns().tolist()), axis=0)

    @property
    def _own(self) -> Source:
        return replace(self.local, X=self.X, columns=self.columns, frame=self.frame)

    def _added(self, function: Callable[..., Any], own: Any) -> Any:
        leaves, structure = jax.tree.flatten(own)
        # Unequal shapes would hang the sum. This exchange also brings word of an error.
        shares = self.peers.share([function.__name__, [np.shape(leaf) for leaf in leaves]])
        if any(not isinstance(share, list) or share[0] != function.__name__ for share in shares):
            raise ValueError(
                "The processes have fallen out of step. Run the same versions of jaxlogit, JAX "
                "and NumPy, on the same kind of processor."
            )
        theirs = zip(*(shapes for _, shapes in shares), strict=True)
        shapes = [np.broadcast_shapes(*map(tuple, each)) for each in theirs]
        parts = list(map(np.ravel, map(np.broadcast_to, leaves, shapes)))
        total = _exchange(_psum, np.concatenate(parts, dtype=np.float64))
        parts = np.split(total, np.cumsum([part.size for part in parts[:-1]], dtype=int))
        return jax.tree.unflatten(structure, map(np.reshape, parts, shapes))


def _gather(value: Any) -> list[Any]:
    """Every process's JSON value."""
    text = json.dumps(value).encode()
    heads = _gather_bytes(len(text).to_bytes(8) + text, _USUAL_BYTES)
    lengths = [int.from_bytes(head[:8]) for head in heads]
    texts = [head[8:] for head in heads]
    if max(lengths) > len(texts[0]):
        texts = _gather_bytes(text, 16 ** math.ceil(math.log(max(lengths) + 1, 16)))
    return [json.loads(text[:length]) for text, length in zip(texts, lengths, strict=True)]


def _gather_bytes(text: bytes, size: int) -> list[bytes]:
    return list(map(bytes, _exchange(_all_gather, np.frombuffer(text[:size].ljust(size), "u1"))))


def _psum(row: jax.Array) -> jax.Array:
    return lax.psum(row[0], AXIS)


def _all_gather(row: jax.Array) -> jax.Array:
    return lax.all_gather(row[0], AXIS)


def _exchange(collective: Callable[[jax.Array], jax.Array], vector: np.ndarray) -> np.ndarray:
    with _peers_alive():
        rows = jax.make_array_from_process_local_data(NamedSharding(_mesh(), BY_ROW), vector[None])
        return np.array(_compiled(collective)(rows).addressable_data(0))


@contextmanager
def _peers_alive() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(
            "Another process of this job has stopped or cannot be reached, so there is no fit. "
            f"See that process's own output. The cause here: {str(error).splitlines()[0]}"
        ) from error


@cache
def _compiled(collective: Callable[[jax.Array], jax.Array]) -> Any:
    return jax.jit(
        jax.shard_map(
            collective, mesh=_mesh(), in_specs=BY_ROW, out_specs=EVERYWHERE, check_vma=False
        )
    )


@cache
def _mesh() -> Mesh:
    """One device of each process, in rank order."""
    firsts = [jax.local_devices(rank)[0] for rank in range(jax.process_count())]
    return Mesh(np.array(firsts), (AXIS,))
