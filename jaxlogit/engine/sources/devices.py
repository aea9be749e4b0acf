"""Rows on an accelerator, or sharded over several devices. Only their sums reach the host."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlogit.core.arrays import Array
from jaxlogit.core.rows import Rows, block_rows, sum_blocks
from jaxlogit.data.shards import device_blocks, is_on_devices
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.sources.window import shareable_dtype

AXIS = "rows"
BY_ROW, EVERYWHERE = PartitionSpec(AXIS), PartitionSpec()

_LEAST_CELLS = 2**18  # fewer go in a window, whose one size spares each row count a compilation
_FREE_SHARE = 0.4  # of a device's free memory; a summary puts the rows there a second time
_SCRATCH_CELLS = 2**26  # for one block
_GATHERED_BYTES = 2**27  # the most that is moved to one device for the sake of a compiled loop


def devices_for(X: Any) -> tuple[Any, ...]:
    """Where X is; or for a NumPy array, the accelerators that have room for it, if any."""
    if is_on_devices(X):
        return tuple(shard.device for shard in X.addressable_shards)
    if not isinstance(X, np.ndarray) or X.size <= _LEAST_CELLS or jax.default_backend() == "cpu":
        return ()
    devices = tuple(jax.local_devices())
    for some in (devices[:1], devices):
        if X.nbytes / len(some) < _FREE_SHARE * min(map(_free_bytes, some)):
            return some
    return ()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shards:
    """Rows dealt out in equal runs, with padding at the end of the last."""

    columns: tuple[Array, ...]  # X, y, weight and offset; the last two may be None
    n_rows: Array
    stride: Array
    frame: Frame
    mesh: Mesh = field(metadata={"static": True})

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        def add(shard: Shards, args: tuple[Any, ...]) -> Any:
            return lax.psum(shard._own_sum(function, args), AXIS)

        specs = Shards(BY_ROW, EVERYWHERE, EVERYWHERE, EVERYWHERE, self.mesh)  # type: ignore[arg-type]
        return jax.shard_map(
            add, mesh=self.mesh, in_specs=(specs, EVERYWHERE), out_specs=EVERYWHERE, check_vma=False
        )(self, args)

    def _own_sum(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        n, d = self.columns[0].shape

        def read(size: int, start: Array) -> Rows:
            cut = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
            X, y, weight, offset = jax.tree.map(cut, self.columns)
            X = self.frame.apply(X)
            # A GPU should widen and centre inside each product; a CPU would then not vectorise.
            X = lax.optimization_barrier(X) if jax.default_backend() == "cpu" else X
            return _rows(X, y, weight, offset)

        # A sum of m matrices takes m copies of the block.
        sums = jax.eval_shape(lambda: function(read(1, 0), *args))
        scratch = max(each.size for each in jax.tree.leaves(sums)) // (d + 1) + 1
        size = min(n, block_rows(d), max(_SCRATCH_CELLS // scratch, 256))
        own = jnp.clip(self.n_rows - lax.axis_index(AXIS).astype(int) * n, 0, n)
        return sum_blocks(function, args, partial(read, size), own, size, self.stride)


@dataclass(frozen=True)
class DeviceSource(Source):
    """`total` and `collect` run in NumPy, so they alone fetch rows, a batch at a time."""

    devices: tuple[Any, ...] = ()
    _placed: list[Any] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, X: Any, columns: Any, frame: Frame, devices: tuple[Any, ...]) -> "DeviceSource":
        streamed = len(devices) > 1 and X.nbytes > _GATHERED_BYTES
        return cls(X, columns, frame, streamed=streamed, devices=devices)

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        return jax.device_get(_sum_shards(function, self._shards(), args))

    def prepare(self, function: Callable[..., Any], *args: Any) -> None:
        pass

    def sample(self, stride: int) -> "DeviceSource":
        return replace(self, stride=self.stride * stride)

    def afresh(self) -> "DeviceSource":
        return replace(self, _placed=[])

    def whole(self) -> Rows:
        X, *columns = self._shards().columns
        if len(self.devices) > 1:
            X, *columns = (
                None if each is None else jax.device_put(each, self.devices[0])[: len(self.X)]
                for each in (X, *columns)
            )
        # Products widen each block as they go, so only centring calls for a copy.
        if self.frame.centre.any() or self.frame.basis is not None or X.dtype != np.float32:
            X = jax.jit(Frame.apply)(self.frame, X)
        return _rows(X, *columns)

    def dense(self, start: int, stop: int) -> np.ndarray:
        if not isinstance(self.X, jax.Array):
            return super().dense(start, stop)
        return np.concatenate(list(device_blocks(self.X, start, stop)))

    def _shards(self) -> Shards:
        n, mesh = len(self.X), Mesh(np.array(self.devices), (AXIS,))
        if not self._placed:
            place = partial(_by_rows, sharding=NamedSharding(mesh, BY_ROW))
            self._placed[:] = jax.tree.map(place, [self.X, *self.columns(0, n)])
        return Shards(tuple(self._placed), n, self.stride, self.frame, mesh)


def _by_rows(array: Array, sharding: NamedSharding) -> jax.Array:
    """The array itself if it is already sharded so; otherwise a padded copy."""
    size = math.ceil(len(array) / sharding.mesh.size)
    length = size * sharding.mesh.size
    if isinstance(array, jax.Array):
        if length == len(array) and array.sharding.is_equivalent_to(sharding, array.ndim):
            return array
        return jax.jit(_padded, static_argnums=(1, 2), out_shardings=sharding)(array, length, jnp)

    def shard(index: Any) -> np.ndarray:
        rows = array[index].astype(shareable_dtype(array.dtype), copy=False)
        return _padded(rows, size, np)

    return jax.make_array_from_callback((length, *array.shape[1:]), sharding, shard)


def _padded(array: Array, length: int, xp: Any) -> Array:
    extra = length - len(array)
    return xp.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1)) if extra else array


def _rows(X: Array, y: Array, weight: Array | None, offset: Array | None) -> Rows:
    weight = jnp.ones_like(y, float) if weight is None else weight
    return Rows(X, y, weight, None if offset is None else offset[:, None])


def _free_bytes(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)


@partial(jax.jit, static_argnums=0)
def _sum_shards(function: Callable[..., Any], shards: Shards, args: tuple[Any, ...]) -> Any:
    return shards.sum(function, *args)
