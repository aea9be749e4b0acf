"""Any scalar JAX function, as a float64 function of one flat vector, with its derivatives."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.model import is_built_in
from jaxlogit.verification.signatures import parameter_names

T = TypeVar("T")
PyTree: TypeAlias = object  # a number, an array, or nested dicts, lists and tuples of them
Function: TypeAlias = Callable[..., PyTree]

_HESSIAN_ROWS = 64  # taken at once: memory grows with this times the rows of data
_SMALL_WORK = 2**22  # coefficients times cells of data: too few to repay much compiling
_CONVENTIONS = (
    "The built-in likelihoods take (w, X, y) and are sums over rows: zero_one for y in {0, 1}, "
    "plus_minus for y in {-1, 1}, and multinomial for w of shape (K - 1, d), with the last class "
    "held at zero. For a mean, a loss or another model, check against a JAX function of your own."
)


class Argument(NamedTuple):
    """A number or an array of numbers among the arguments after the first."""

    leaf: int  # its position in the flattened arguments
    name: str  # such as T, or data['y']
    value: np.ndarray


class FlatFunction:
    """`function(w, *rest)` by autodiff in `w`. Build and use it with float64 enabled."""

    def __init__(
        self, function: Function, args: Sequence[PyTree] | None, names: list[str] | None = None
    ) -> None:
        if not callable(function):
            raise ValueError("verify takes a JAX function first, such as jl.likelihoods.zero_one.")
        if not isinstance(args, tuple | list) or not args:
            raise ValueError("args must be a tuple of the function's arguments, such as (w,).")
        first, *rest = map(to_float64, args)
        leaves = jax.tree.leaves(first)
        self.given = np.concatenate([[], *map(np.ravel, leaves)]).astype(float)
        if not self.given.size or not np.isfinite(self.given).all():
            raise ValueError("The first of args must hold one or more numbers, all finite.")
        self.tree = jax.tree.structure(first)
        self.shapes = list(map(np.shape, leaves))
        self.shape = self.shapes[0] if len(leaves) == 1 else self.given.shape
        self.name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "your function")
        self.conventions = _CONVENTIONS if is_built_in(function) else ""
        self.all_labels: Sequence[int] = ()  # if known, for a function of a score and one label
        self.caveat = ""  # a note for every report on this function
        self._names = names = names or parameter_names(function, len(args))
        self.leaf_names = _leaf_names(names[:1], [first])
        self._rest_names = _leaf_names(names[1:], rest)
        self._rest_leaves, self._rest_tree = jax.tree.flatten(rest)
        self._function = function
        self._captured: list[np.ndarray] = []
        try:
            self._hvp, self._hessian_rows = self._differentiate()
        except jax.errors.TracerArrayConversionError as error:
            raise ValueError(
                f"JAX cannot differentiate {self.name}: write it with jax.numpy, not NumPy. "
                "Only the candidates may be plain NumPy."
            ) from error
        except TypeError as error:
            message = f"{self.name} cannot take these args: {error} {self.conventions}"
            raise ValueError(message.strip()) from error

    @property
    def arguments(self) -> list[Argument]:
        """The numbers and numeric arrays in the arguments after the first."""
        return [
            Argument(leaf, self._rest_names[leaf], np.asarray(value))
            for leaf, value in enumerate(self._rest_leaves)
            if _is_array(value) or type(value) in (int, float)
        ]

    @property
    def arrays(self) -> list[np.ndarray]:
        """The values of `arguments`, and the arrays that the function closes over."""
        return [each.value for each in self.arguments] + self._captured

    @property
    def _is_small(self) -> bool:
        return len(self.given) * sum(each.size for each in self.arrays) <= _SMALL_WORK

    def rest(self, changes: Mapping[int, np.ndarray] | None = None) -> list[PyTree]:
        """The arguments after the first, with any leaves replaced. A Python number stays one."""
        leaves = list(self._rest_leaves)
        for leaf, value in (changes or {}).items():
            leaves[leaf] = np.asarray(value) if _is_array(leaves[leaf]) else value.item()
        return jax.tree.unflatten(self._rest_tree, leaves)

    def with_arguments(self, changes: Mapping[int, np.ndarray]) -> "FlatFunction":
        """The same function with some leaves replaced. It shares compiled code where it can."""
        rest = self.rest(changes)
        if not changes.keys() <= self._traced.keys():
            return FlatFunction(self._function, (self.unflatten(self.given), *rest), self._names)
        changed = copy(self)
        changed._rest_leaves = jax.tree.leaves(rest)
        changed._traced = self._traced | {i: jnp.asarray(changed._rest_leaves[i]) for i in changes}
        return changed

    def fewer_rows(self, n_rows: int, most: int) -> dict[int, np.ndarray]:
        """Changes that thin each argument of `n_rows` rows evenly to `most`, if it has more."""
        rows = np.linspace(0, n_rows - 1, most).astype(int)
        long = [each for each in self.arguments if each.value.shape[:1] == (n_rows,)]
        return {each.leaf: each.value[rows] for each in long if n_rows > most}

    def value_grad_hvp(self, x: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        """The value, the gradient, and the Hessian times a direction."""
        return [np.asarray(part) for part in self._hvp(x, direction, self._traced)]

    def derivative(self, x: np.ndarray, order: int) -> np.ndarray:
        """The value (order 0), the gradient (1) or the Hessian (2)."""
        if order < 2:
            return self.value_grad_hvp(x, x)[order]
        size = len(x)
        if self._is_small:
            return np.stack([self.value_grad_hvp(x, row)[2] for row in np.eye(size)])
        rows = min(size, _HESSIAN_ROWS)
        blocks = (np.eye(rows, size, start) for start in range(0, size, rows))
        return np.concatenate([self._hessian_rows(x, each, self._traced) for each in blocks])[:size]

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        """A flat vector as the leaves of the first argument."""
        ends = np.cumsum([0, *map(math.prod, self.shapes)])
        return [x[ends[i] : ends[i + 1]].reshape(shape) for i, shape in enumerate(self.shapes)]

    def unflatten(self, x: np.ndarray) -> PyTree:
        """A flat vector in the form of the first argument."""
        return jax.tree.unflatten(self.tree, self.split(x))

    def name_entries(self, indices: Sequence[int] | np.ndarray) -> list[str]:
        """Names for entries of the flat vector, such as w[2]. A whole leaf is named once."""
        names = []
        for name, places in zip(
            self.leaf_names, self.split(np.arange(len(self.given))), strict=True
        ):
            chosen = np.isin(places, indices)
            names += (
                [name] if chosen.all() else [f"{name}{i.tolist()}" for i in np.argwhere(chosen)]
            )
        return names

    def _call(self, x: np.ndarray, traced: dict[int, jax.Array]) -> jax.Array:
        leaves = [traced.get(leaf, value) for leaf, value in enumerate(self._rest_leaves)]
        result = self._function(self.unflatten(x), *jax.tree.unflatten(self._rest_tree, leaves))
        if not isinstance(result, jax.Array) or result.shape or result.dtype != float:
            got = "a pytree"
            if isinstance(result, jax.Array | np.ndarray | np.generic):
                got = f"{result.dtype}{list(result.shape)}"
            raise ValueError(
                f"{self.name} must return one float64 number for float64 arguments, not {got}. "
                "Sum its terms, and do not cast them."
            )
        return result

    def _trace(self) -> list[PyTree]:
        """Choose the leaves that compiled code takes as inputs, and return what it captures."""
        leaves = dict(enumerate(self._rest_leaves))
        arrays = {leaf: jnp.asarray(value) for leaf, value in leaves.items() if _is_array(value)}
        floats = {
            leaf: jnp.asarray(value) for leaf, value in leaves.items() if type(value) is float
        }
        with suppress(Exception):  # a float may be needed as a Python number, as in `if lam > 0`
            self._traced = arrays | floats
            return jax.make_jaxpr(self._call)(self.given, self._traced).consts
        self._traced = arrays
        return jax.make_jaxpr(self._call)(self.given, self._traced).consts

    def _differentiate(
        self,
    ) -> tuple[Callable[..., tuple[jax.Array, ...]], Callable[..., jax.Array]]:
        """Functions for `value_grad_hvp`, and for the Hessian times several directions."""

        def hvp(
            x: np.ndarray, direction: np.ndarray, traced: dict[int, jax.Array]
        ) -> tuple[jax.Array, ...]:
            (value, gradient), (_, product) = jax.jvp(
                lambda x: (self._call(x, traced), grad(x, traced)), (x,), (direction,)
            )
            return value, gradient, product

        grad = jax.grad(self._call)
        rows = jax.vmap(lambda *args: hvp(*args)[2], (None, 0, None))
        try:
            captured = self._trace()
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            # It branches on its arguments in Python, and runs uncompiled, if it runs at all.
            grad(self.given, self._traced)
            return hvp, rows
        try:
            jax.eval_shape(grad, self.given, self._traced)
        except ValueError:  # a while_loop has forward mode only
            grad = jax.jacfwd(self._call)
        self._captured = list(filter(_is_array, jax.tree.leaves(to_float64(tuple(captured)))))
        return jit_quickly(hvp) if self._is_small else jax.jit(hvp), jax.jit(rows)


def jit_quickly(function: Callable[..., T]) -> Callable[..., T]:
    """As `jax.jit`, without the optimisations that a few calls on small data do not repay."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def to_float64(arg: PyTree) -> PyTree:
    """Arrays, tables and lists of numbers as NumPy arrays, with floats in float64."""
    if isinstance(arg, list) and all(isinstance(x, int | float) for x in jax.tree.leaves(arg)):
        with suppress(ValueError):  # ragged: a pytree after all
            arg = np.asarray(arg) if np.asarray(arg).dtype != object else arg

    def convert(leaf: object) -> object:
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        if is_key or not hasattr(leaf, "__array__"):
            return leaf
        array = np.asarray(leaf)
        if array.dtype == object or jnp.issubdtype(array.dtype, jnp.floating):
            with suppress(ValueError):  # text, such as the names of groups
                return array.astype(float, copy=False)
        return array

    return jax.tree.map(convert, arg)


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def _leaf_names(names: list[str], args: list[PyTree]) -> list[str]:
    return [
        name + jax.tree_util.keystr(path)
        for name, arg in zip(names, args, strict=True)
        for path, _ in jax.tree.leaves_with_path(arg)
    ]
