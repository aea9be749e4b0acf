"""Control flow and linear algebra that read the same on NumPy arrays and on traced JAX arrays.

The solvers are written once with these. Under `jit` they become part of the compiled loop; on the
host they run at once, and compile nothing.
"""

from collections.abc import Callable
from types import ModuleType
from typing import TypeAlias, TypeVar, cast, overload

import jax
import numpy as np

# Code that takes an Array uses only what `np.ndarray` and `jax.Array` have in common.
Array: TypeAlias = np.ndarray
Scalar: TypeAlias = float | np.ndarray  # one number, or one for each fit
T = TypeVar("T")
# For code that is always traced: typed as `namespace` returns it, so that it gives an Array.
jnp: ModuleType = jax.numpy
_SMALL = 48  # such a matrix is solved in microseconds, and importing SciPy takes 0.2 s
_ON_HOST = (np.ndarray, np.generic, float, int)


def namespace(*arrays: object) -> ModuleType:
    """Return `jax.numpy` if any of the arrays belongs to JAX, and otherwise `numpy`."""
    for array in arrays:  # the first test only spares the second, which is slow
        if not isinstance(array, _ON_HOST) and isinstance(array, jax.Array):
            return jnp
    return np


def as_array(array: jax.Array | np.ndarray) -> Array:
    """Return the same array, typed for code that NumPy and JAX share."""
    return cast(Array, array)


def is_decided(condition: object) -> bool:
    """Whether a condition is one truth value that Python can branch on."""
    return isinstance(condition, (bool, np.bool_))


@overload
def where(condition: Array | bool, chosen: Scalar, otherwise: Scalar) -> Array: ...
@overload
def where(condition: Array | bool, chosen: T, otherwise: T) -> T: ...
def where(condition: Array | bool, chosen: object, otherwise: object) -> object:
    """Choose between two pytrees. A condition with a value for each fit acts on the first axis."""
    if isinstance(condition, (bool, np.bool_)):
        return chosen if condition else otherwise

    def choose(a: Array, b: Array) -> Array:
        if a is b:
            return a
        trailing = (1,) * (max(np.ndim(a), np.ndim(b)) - condition.ndim)
        return namespace(condition).where(condition.reshape(condition.shape + trailing), a, b)

    return jax.tree.map(choose, chosen, otherwise)


def select(condition: Array | bool, chosen: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """As `where`, but a branch that is known to be needless is not computed."""
    if is_decided(condition):
        return chosen() if condition else otherwise()
    return where(condition, chosen(), otherwise())


def repeat_while(
    xp: ModuleType, condition: Callable[[T], Array], body: Callable[[T], T], state: T
) -> T:
    """Run a `while` loop: in Python for NumPy, and as `lax.while_loop` for JAX."""
    if xp is jnp:
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def take(tree: T, fits: Array | slice | int) -> T:
    """Index the first axis of every array in a pytree. Single numbers stay as they are."""
    return jax.tree.map(lambda leaf: leaf[fits] if np.ndim(leaf) else leaf, tree)


def placed(values: Array, indices: Array, base: Array) -> Array:
    """Return a copy of `base` that has `values` at these indices of its last axis."""
    xp = namespace(values, indices, base)
    base = xp.broadcast_to(base, (*values.shape[:-1], base.shape[-1]))
    if xp is jnp:
        return base.at[..., indices].set(values)
    result = base.copy()
    result[..., indices] = values
    return result


def plus_diagonal(matrix: Array, diagonal: Array) -> Array:
    """Return matrices (..., q, q) with vectors (..., q) added to their diagonals."""
    if namespace(matrix, diagonal) is jnp:
        return matrix + np.eye(matrix.shape[-1], dtype=matrix.dtype) * diagonal[..., None]
    result = matrix.astype(np.float64, order="C")
    result.reshape(*matrix.shape[:-2], -1)[..., :: matrix.shape[-1] + 1] += diagonal
    return result


def cholesky(matrix: Array) -> Array:
    """Return the lower factor of each matrix (..., q, q); NaN if it is not positive definite."""
    if namespace(matrix) is jnp:
        return namespace(matrix).linalg.cholesky(matrix, symmetrize_input=False)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.stack(list(map(cholesky, matrix))) if matrix.ndim > 2 else matrix * np.nan


def inverse_factor(matrices: np.ndarray) -> np.ndarray:
    """Return L⁻¹ for each matrix L Lᵀ, (..., q, q); NaN if it is not positive definite."""
    return np.linalg.inv(cholesky(matrices))


def cholesky_solve(lower: Array, vectors: Array) -> Array:
    """Return (L Lᵀ)⁻¹v for one lower triangle L and each vector v on the last axis."""
    if namespace(lower, vectors) is jnp:
        from jax.scipy.linalg import cho_solve

        return as_array(cho_solve((lower, True), vectors.T).T)
    if len(lower) <= _SMALL:
        return np.linalg.solve(lower @ lower.T, vectors.T).T
    from scipy.linalg.blas import dtrsv
    from scipy.linalg.lapack import dpotrs

    if vectors.ndim == 1:
        return dtrsv(lower.T, dtrsv(lower.T, vectors, trans=True))
    return dpotrs(lower.T, vectors.T)[0].T
