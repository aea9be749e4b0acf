"""Control flow that reads the same on traced JAX arrays and on NumPy arrays.

The solvers are written once with these. Under `jit` they become part of the compiled loop; on the
host they run at once, so that a large fit compiles nothing but its passes over the data.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any  # of JAX or of NumPy
T = TypeVar("T")
_ON_HOST = (np.ndarray, np.generic, float, int)


def namespace(*arrays: Array) -> Any:
    for array in arrays:  # the first test only spares the second, which is slow
        if not isinstance(array, _ON_HOST) and isinstance(array, jax.Array):
            return jnp
    return np


def select(condition: Array, chosen: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`chosen() if condition else otherwise()`. Under tracing both run, as `vmap` would have it."""
    if namespace(condition) is jnp:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen(), otherwise())
    return chosen() if condition else otherwise()


def repeat_while(condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    if namespace(*jax.tree.leaves(state)) is jnp:
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def plus_diagonal(matrices: Array, diagonal: Array) -> Array:
    """A stack of matrices (m, q, q), with (m, q) or one number added to their diagonals."""
    if namespace(matrices, diagonal) is jnp:
        identity = jnp.eye(matrices.shape[1], dtype=matrices.dtype)[None]
        return matrices + identity * jnp.broadcast_to(diagonal, matrices.shape[:2])[:, None, :]
    result = matrices.astype(np.result_type(matrices, diagonal))
    np.einsum("mii->mi", result)[...] += diagonal
    return result


def cholesky(matrices: Array) -> Array:
    """The lower factors of a stack of matrices; NaN where one is not positive definite."""
    if isinstance(matrices, jax.Array):
        return jax.lax.linalg.cholesky(matrices, symmetrize_input=False)
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return np.full_like(matrices, np.nan)


def solve_triangular(lower: Array, vectors: Array, transposed: bool = False) -> Array:
    """L⁻¹v or L⁻ᵀv, for a stack of lower triangles L and a stack of vectors v."""
    if namespace(lower, vectors) is jnp:
        return jax.lax.linalg.triangular_solve(
            lower, vectors[..., None], left_side=True, lower=True, transpose_a=transposed
        )[..., 0]
    from scipy.linalg.blas import dtrsv

    pairs = zip(lower, vectors, strict=True)
    return np.stack([dtrsv(L.T, v, trans=not transposed) for L, v in pairs])
