"""Any scalar JAX function, as a float64 function of one flat vector, with its derivatives."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.model import is_built_in

_HESSIAN_ROWS = 64  # taken at once: memory grows with this times the rows of data
_CONVENTIONS = (
    "The built-in likelihoods take (w, X, y) and are sums over rows: zero_one for y in {0, 1}, "
    "plus_minus for y in {-1, 1}, and multinomial for w of shape (K - 1, d), with the last class "
    "held at zero. For a mean, a loss or another model, check against a JAX function of your own."
)


class FlatFunction:
    """`function(w, *rest)` by autodiff in `w`. Build and use it with float64 enabled."""

    def __init__(self, function: Callable, args: Sequence[Any]) -> None:
        if not callable(function):
            raise ValueError("verify takes a JAX function first, such as jl.likelihoods.zero_one.")
        if not isinstance(args, tuple | list) or not args:
            raise ValueError("args must be a tuple of the function's arguments, such as (w,).")
        first, *self.rest = map(_widen, args)
        leaves = jax.tree.leaves(first)
        self.given = np.concatenate([[], *map(np.ravel, leaves)]).astype(float)
        if not self.given.size or not np.isfinite(self.given).all():
            raise ValueError("The first of args must hold one or more numbers, all finite.")
        self.tree: Any = jax.tree.structure(first)
        self.shapes = list(map(np.shape, leaves))
        self.shape = self.shapes[0] if len(leaves) == 1 else self.given.shape
        self.name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "your function")
        self.conventions = _CONVENTIONS if is_built_in(function) else ""
        self.arrays = [leaf for leaf in jax.tree.leaves(self.rest) if _is_numeric(leaf)]
        self._function, self._data = function, jax.device_put(self.arrays)
        try:
            self._along, self._rows = self._derivatives()
        except jax.errors.TracerArrayConversionError as error:
            raise ValueError(
                f"JAX cannot differentiate {self.name}: write it with jax.numpy, not NumPy. "
                "Only the candidates may be plain NumPy."
            ) from error
        except TypeError as error:
            message = f"{self.name} cannot take these args: {error} {self.conventions}"
            raise ValueError(message.strip()) from error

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

    def unflatten(self, x: Any) -> Any:
        """A flat vector in the form of the first argument."""
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes)])
        return self.tree.unflatten(
            x[ends[i] : ends[i + 1]].reshape(shape) for i, shape in enumerate(self.shapes)
        )

    def _call(self, x: Any, data: list) -> Any:
        arrays = iter(data)
        rest = jax.tree.map(lambda leaf: next(arrays) if _is_numeric(leaf) else leaf, self.rest)
        result = self._function(self.unflatten(x), *rest)
        if not isinstance(result, jax.Array) or result.shape or result.dtype != float:
            got = f"{result.dtype}{list(result.shape)}" if hasattr(result, "dtype") else "a pytree"
            raise ValueError(
                f"{self.name} must return one float64 number for float64 arguments, not {got}. "
                "Sum its terms, and do not cast them."
            )
        return result

    def _derivatives(self) -> tuple[Callable, Callable]:
        """`along` for one direction, and the Hessian's rows for several."""

        def along(x: Any, direction: Any, data: list) -> tuple:
            def both(x: Any) -> tuple:
                return self._call(x, data), slope(x, data)

            (value, gradient), (_, curvature) = jax.jvp(both, (x,), (direction,))
            return value, gradient, curvature

        slope = jax.grad(self._call)
        rows = jax.vmap(lambda *args: along(*args)[2], (None, 0, None))
        try:
            closure = jax.make_jaxpr(self._call)(self.given, self._data).consts
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            # It branches on its arguments in Python, and runs uncompiled, if it runs at all.
            slope(self.given, self._data)
            return along, rows
        try:
            jax.eval_shape(slope, self.given, self._data)
        except ValueError:  # a while_loop has forward mode only
            slope = jax.jacfwd(self._call)
        self.arrays += [_widen(each) for each in closure if np.ndim(each) == 2]
        return jax.jit(along), jax.jit(rows)


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def _widen(arg: Any) -> Any:
    """Arrays, tables and lists of numbers as NumPy arrays, with floats in float64."""
    if isinstance(arg, list) and all(isinstance(x, int | float) for x in jax.tree.leaves(arg)):
        with suppress(ValueError):  # ragged: a pytree after all
            arg = np.asarray(arg) if np.asarray(arg).dtype != object else arg

    def widen(leaf: Any) -> Any:
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        if is_key or not hasattr(leaf, "__array__"):
            return leaf
        array = np.asarray(leaf)
        inexact = array.dtype == object or jnp.issubdtype(array.dtype, jnp.floating)
        return array.astype(float, copy=False) if inexact else array

    return jax.tree.map(widen, arg)
