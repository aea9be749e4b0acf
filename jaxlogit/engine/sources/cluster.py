"""Rows on several machines: each process sums its own, and `psum` adds the sums.

Every process runs the same solver on the same sums, so whatever steers it must be global too.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self, TypeVar, cast

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding

from jaxlogit.core.rows import Summable
from jaxlogit.data.peers import Gather, Peers
from jaxlogit.engine.sources.blocks import DesignBlock, StoredBlock
from jaxlogit.engine.sources.devices import AXIS, BY_ROW, EVERYWHERE
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source, Typical

T = TypeVar("T")

_USUAL_BYTES = 256  # of a message; a longer one takes a second exchange


def job_gather() -> Gather:
    """Return the `gather` of this process's job."""
    if not jax.distributed.is_initialized():
        raise ValueError(
            "distributed=True needs a running job, or each process would fit only its own rows. "
            "Call jax.distributed.initialize in every process first."
        )
    return _gather


@dataclass(frozen=True, kw_only=True)
class ClusterSource(Source):
    """`X` and `values` are this process's share, which `local` knows how to sum."""

    local: Source
    peers: Peers
    own_rows: int
    all_rows: int
    all_costs: tuple[float, float]
    is_float32: bool
    streamed: bool = True
    summed: Summable | None = None  # in place of `local`: see `locally`

    @classmethod
    def of(cls, local: Source, peers: Peers, n_rows: int) -> "ClusterSource":
        """An empty share has `n_rows` of 0, and one row of no weight in `local`."""
        shares = peers.share([n_rows, *local.costs, local.dtype == np.float32])
        counts, *costs, narrow = np.array(shares).T
        one_pass, gram = np.array(costs) @ counts / counts.sum()
        return cls(
            local.X,
            local.values,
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
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.is_float32 else np.float64)

    def sum(self, function: Callable[..., T], *args: object, width: int = 1) -> T:
        return self._added(function, (self.summed or self._own).sum(function, *args, width=width))

    def total(self, function: Callable[[DesignBlock], T], width: int = 1) -> T:
        return self._added(function, self._own.total(function, width))

    def collect(self, function: Callable[[DesignBlock], T], width: int = 1) -> list[T]:
        """As a Source's, for a function that returns one array or number."""
        return self._gathered(self._own.collect(function, width))

    def total_in_place(self, function: Callable[[StoredBlock], T], width: int = 1) -> T:
        return self._added(function, self._own.total_in_place(function, width))

    def collect_in_place(self, function: Callable[[StoredBlock], T], width: int = 1) -> list[T]:
        return self._gathered(self._own.collect_in_place(function, width))

    def _gathered(self, own: list[T]) -> list[T]:
        shares = self.peers.share([[part.shape, part.tolist()] for part in map(np.asarray, own)])
        arrays = [np.reshape(values, shape) for share in shares for shape, values in share]
        return cast(list[T], arrays)

    def locally(self, change: Callable[[Source], Summable]) -> Summable:
        return replace(self, summed=change(self._own))

    def reframed(self, frame: Frame) -> Self:
        return replace(self, frame=frame, local=self.local.reframed(frame))

    def afresh(self) -> Self:
        return replace(self, local=self.local.afresh())

    def without_columns(self) -> Source:
        own = self._own.without_columns()
        return replace(self, X=own.X, frame=own.frame, typical=own.typical, local=own)

    def sample(self, stride: int, single: bool = True) -> Self:
        own, all_rows = self._own.sample(stride, single), math.ceil(self.all_rows / stride)
        return replace(self, X=own.X, values=own.values, local=own, all_rows=all_rows)

    def _typical(self) -> Typical:
        """Return that of the largest share."""
        shares = self.peers.share([self.own_rows, np.array(self._own._typical()).tolist()])
        return Typical(*np.array(max(shares, key=lambda share: share[0])[1], np.float64))

    @property
    def _own(self) -> Source:
        return replace(
            self.local, X=self.X, values=self.values, frame=self.frame, typical=self.typical
        )

    def _added(self, function: Callable[..., object], own: T) -> T:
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
        return jax.tree.unflatten(structure, [x[()] for x in map(np.reshape, parts, shapes)])


def _gather(value: Any) -> list[Any]:
    """Return every process's JSON value."""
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
def _compiled(collective: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(
        jax.shard_map(
            collective, mesh=_mesh(), in_specs=BY_ROW, out_specs=EVERYWHERE, check_vma=False
        )
    )


@cache
def _mesh() -> Mesh:
    """Return one device of each process, in rank order."""
    firsts = [jax.local_devices(rank)[0] for rank in range(jax.process_count())]
    return Mesh(np.array(firsts), (AXIS,))
