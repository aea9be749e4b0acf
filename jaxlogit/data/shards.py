"""JAX arrays as input, read on the devices that hold them."""

from collections.abc import Iterator
from typing import Any

import jax
from jax import lax
from jax.sharding import Mesh, NamedSharding

from jaxlogit.errors import DataError

BLOCK_CELLS = 2**24


def is_on_devices(X: Any) -> bool:
    """Whether NumPy could not read it without a copy."""
    if not isinstance(X, jax.Array):
        return False
    first, *others = X.devices()
    return bool(others) or first.platform != "cpu"


def as_local(X: jax.Array) -> jax.Array:
    """The same buffers, on a mesh that leaves the sharding of results to the compiler."""
    if not X.is_fully_addressable:
        raise DataError(
            "The array spans several processes. Give each process only its own rows, such as "
            "X.addressable_data(0), and pass distributed=True."
        )
    if not isinstance(X.sharding, NamedSharding):
        return X
    mesh: Any = X.sharding.mesh
    return jax.device_put(X, NamedSharding(Mesh(mesh.devices, mesh.axis_names), X.sharding.spec))


def device_blocks(X: jax.Array, start: int, stop: int) -> Iterator[jax.Array]:
    """Rows start to stop, cut from each shard: slicing X itself would first gather all of it."""
    n, d = X.shape
    size = max(BLOCK_CELLS // max(d, 1), 1)
    shards = {shard.index[0].indices(n)[:2]: shard.data for shard in X.addressable_shards}
    if any(rows.shape[1] < d for rows in shards.values()):
        shards = {(0, n): X}
    for first, last in sorted(shards):
        end = min(last, stop)
        for at in range(max(first, start), end, size):
            yield lax.dynamic_slice_in_dim(shards[first, last], at - first, min(size, end - at))
