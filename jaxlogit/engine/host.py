"""JAX's settings for the length of a call on the host, whatever the caller's own are."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def host_settings() -> Iterator[None]:
    """They belong to the thread, so each of our threads enters them too."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.set_mesh(None),  # a caller's mesh would clash with ours
    ):
        yield
