"""Any scalar JAX function, as a float64 function of one flat vector, with its derivatives."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

_HESSIAN_ROWS = 64  # taken at once: memory grows with this times the rows of data
_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class FlatFunction:
    """`function(w, *rest)` by autodiff in `w`. Build and use it with float64 enabled."""

    def __init__(self, function: Callable, args: Sequence[Any]) -> None:
        if not isinstance(args, tuple | list) or not args:
            raise ValueError("args must be a tuple of the function's arguments, such as (w,).")
        first, *self.rest = (_widen(arg) for arg in args)
        given, self._unravel = ravel_pytree(jax.tree.map(partial(np.asarray, dtype=float), first))
        self.given = np.asarray(given)
        if not self.given.size or not np.isfinite(self.given).all():
            raise ValueError("The first of args must hold one or more numbers, all finite.")
        self.tree: Any = jax.tree.structure(first)
        self.shapes = [np.shape(leaf) for leaf in jax.tree.leaves(first)]
        self.shape = self.shapes[0] if len(self.shapes) == 1 else self.given.shape
        self.name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "your function")
        self._function = function
        self.arrays = [leaf for leaf in jax.tree.leaves(self.rest) if _is_numeric(leaf)]
        self._data = [jnp.asarray(array) for array in self.arrays]
        self._check_result()
        self._compile()

    def along(self, x: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        """The value, the gradient, and the Hessian times a direction."""
        return [np.asarray(part) for part in self._along(x, direction, self._data)]

    def derivative(self, x: np.ndarray, order: int) -> np.ndarray:
        """The value (order 0), the gradient (1) or the Hessian (2)."""
        if order < 2:
            return self.along(x, x)[order]
        size = len(x)
        rows = min(size, _HESSIAN_ROWS)
        blocks = (np.eye(rows, size, start) for start in range(0, size, rows))
        return np.concatenate([self._rows(x, block, self._data) for block in blocks])[:size]

    def unflatten(self, x: np.ndarray) -> Any:
        """A flat vector in the form of the first argument, as NumPy arrays."""
        parts = np.split(x, np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1])
        return self.tree.unflatten(map(np.reshape, parts, self.shapes))

    def _call(self, x: Any, data: list) -> Any:
        arrays = iter(data)
        rest = jax.tree.map(lambda leaf: next(arrays) if _is_numeric(leaf) else leaf, self.rest)
        return self._function(self._unravel(x), *rest)

    def _check_result(self) -> None:
        try:
            result, _ = jax.jvp(partial(self._call, data=self._data), (self.given,), (self.given,))
        except jax.errors.TracerArrayConversionError as error:
            raise ValueError(
                f"JAX cannot differentiate {self.name}: write it with jax.numpy, not NumPy. "
                "Only the candidates may be plain NumPy."
            ) from error
        except TypeError as error:
            if "custom_vjp" not in str(error):
                raise ValueError(f"{self.name} cannot take these args: {error}") from error
            result = self._call(self.given, self._data)
        if not isinstance(result, jax.Array) or result.shape or result.dtype != float:
            got = f"{result.dtype}{list(result.shape)}" if hasattr(result, "dtype") else "a pytree"
            raise ValueError(
                f"{self.name} must return one float64 number for float64 arguments, not {got}. "
                "Sum its terms, and do not cast them."
            )

    def _compile(self) -> None:
        differentiate: Callable = jax.grad
        try:
            jax.eval_shape(jax.grad(self._call), self.given, self._data)
        except ValueError:  # a while_loop has forward mode only
            differentiate = jax.jacfwd
        except _UNTRACEABLE:
            pass

        def along(x: Any, direction: Any, data: list) -> tuple:
            def both(x: Any) -> tuple:
                return self._call(x, data), differentiate(self._call)(x, data)

            (value, gradient), (_, curvature) = jax.jvp(both, (x,), (direction,))
            return value, gradient, curvature

        def rows(x: Any, directions: Any, data: list) -> Any:
            return jax.vmap(lambda direction: along(x, direction, data)[2])(directions)

        self._along: Callable = along
        self._rows: Callable = rows
        # A function that branches on its arguments in Python runs uncompiled.
        with suppress(*_UNTRACEABLE):
            traced = jax.make_jaxpr(self._call)(self.given, self._data)
            self.arrays += [_widen(np.asarray(c)) for c in traced.consts if np.ndim(c) == 2]
            self._along, self._rows = jax.jit(along), jax.jit(rows)


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def _widen(arg: Any) -> Any:
    """Arrays, tables and lists of numbers as NumPy arrays, with floats in float64."""
    if isinstance(arg, list) and all(isinstance(x, int | float) for x in jax.tree.leaves(arg)):
        with suppress(ValueError):  # ragged: a pytree after all
            arg = np.asarray(arg) if np.asarray(arg).dtype != object else arg

    def widen(leaf: Any) -> Any:
        if not hasattr(leaf, "__array__") or jax.dtypes.issubdtype(
            leaf.dtype if isinstance(leaf, jax.Array) else float, jax.dtypes.prng_key
        ):
            return leaf
        array = np.asarray(leaf)
        inexact = array.dtype == object or jnp.issubdtype(array.dtype, jnp.floating)
        return array.astype(float, copy=False) if inexact else array

    return jax.tree.map(widen, arg)
