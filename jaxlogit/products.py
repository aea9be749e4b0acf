"""Matrix products at full precision, on any device."""

from typing import Any

import jax
import jax.numpy as jnp


def full_precision() -> str | None:
    """A GPU rounds float32 products unless asked not to. On a CPU, asking picks a slow kernel."""
    return None if jax.default_backend() == "cpu" else "highest"


def product(a: Any, b: Any) -> Any:
    if isinstance(a, jax.Array) or isinstance(b, jax.Array):
        return jnp.matmul(a, b, precision=full_precision())
    return a @ b
