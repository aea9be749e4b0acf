"""Blocks of rows, their products with X, and the sum over blocks that everything runs on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.products import product

_CACHE_ELEMENTS = 2**15
_ACCELERATOR_ELEMENTS = 2**24


class Summable(Protocol):
    """Rows, wherever they live."""

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of `function(block, *args)`, a pytree, over all blocks of rows."""


class Rows(NamedTuple):
    """Some rows of data: one block, or all of them.

    Coefficients `theta` are (K, 1 + d), with the intercept first and K = 1 if binary. Per-row
    values keep the rows on their last axis, where they vectorise.
    """

    X: Array  # (n, d)
    y: Array  # (n,)
    weight: Array  # (n,); padding, held-out folds and resampling are all just weights
    offset: Array | None = None  # (n, 1) or (n, K)

    def scores(self, theta: Array) -> Array:
        """(K, n)."""
        scores = product(self.X, theta[:, 1:].T).T + theta[:, :1]
        return scores if self.offset is None else scores + self.offset.T

    def pull(self, values: Array) -> Array:
        """Σ values_i (1, x_i), for (m, n) values: the transpose of `scores`."""
        xp = namespace(values)
        return xp.concatenate([values.sum(1, keepdims=True), product(values, self.X)], axis=1)

    def pull_squares(self, values: Array) -> Array:
        """Σ values_i (1, x_i²)."""
        # Kept finite, since a row without weight may hold anything, and zero times inf is NaN.
        squares = namespace(self.X).minimum(self.X**2, jnp.finfo(values.dtype).max)
        return self._replace(X=squares).pull(values)

    def gram(self, values: Array, single: bool = False) -> Array:
        """Σ values_i (1, x_i)(1, x_i)ᵀ, as (m, 1 + d, 1 + d); in float32 if `single`."""
        dtype = jnp.float32 if single else values.dtype
        X = namespace(self.X).pad(self.X.astype(dtype), ((0, 0), (1, 0)), constant_values=1)
        (n, p), m = X.shape, len(values)
        weighted = values.astype(dtype)[:, None, :] * X.T[None]
        return product(weighted.reshape(m * p, n), X).reshape(m, p, p)

    def per_row(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run the part of a computation that lies between two products with X."""
        return function(*args)

    def take(self, indices: Array) -> "Rows":
        return jax.tree.map(lambda column: column[indices], self)

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        n, d = self.X.shape
        size = block_rows(d)
        if n <= size:
            return function(self, *args)

        def read(start: Array) -> Rows:
            return jax.tree.map(lambda column: lax.dynamic_slice_in_dim(column, start, size), self)

        return sum_blocks(function, args, read, n, size)


def block_rows(n_columns: int) -> int:
    """Rows in a block: on a CPU, few enough to stay in cache between the two products."""
    if jax.default_backend() != "cpu":
        return max(_ACCELERATOR_ELEMENTS // max(n_columns, 16), 256)
    return next((size for size in (1024, 512) if size * n_columns <= _CACHE_ELEMENTS), 256)


def sum_blocks(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    read: Callable[[Array], Rows],
    n_rows: Array,
    size: int,
    stride: Array = 1,
    skip: Array = 0,
    run: int = 1,
) -> Any:
    """Sum `function(read(start), *args)` over blocks of `size` rows.

    Blocks come in runs of `run`. A sample takes the runs skip, skip + stride, and so on.
    """

    def term(index: Array) -> Any:
        first = ((skip + index // run * stride) * run + index % run) * size
        # The last block reaches back, not past the end, and gives repeated rows no weight.
        start = lax.max(lax.min(first, n_rows - size), jnp.zeros_like(first))
        position = start + jnp.arange(size, dtype=start.dtype)
        block = read(start)
        weight = jnp.where((position >= first) & (position < n_rows), block.weight, 0)
        return function(block._replace(weight=weight), *args)

    n_runs = (n_rows + run * size - 1) // (run * size)
    return sum_terms(term, jnp.asarray((n_runs - skip + stride - 1) // stride * run, int))


def sum_terms(term: Callable[[Array], Any], count: Array) -> Any:
    """The sum of the pytrees `term(0)` to `term(count - 1)`."""
    traced = jax.jit(term)  # once, for its shapes and for the loop

    def add(index: Array, total: Any) -> Any:
        return jax.tree.map(lax.add, total, traced(index))

    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(count))
    return lax.fori_loop(jnp.zeros_like(count), count, add, zeros)
