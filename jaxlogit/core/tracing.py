"""A user's function as a value: what it computed when it was traced, and nothing of its identity.

JAX keys compiled code on a function object. It therefore misses a global that has changed, and
compiles again for an equal lambda. Here a function is traced anew at each call, compiled code is
keyed on the content of the jaxpr, and captured arrays become arguments, so they can be
differentiated.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import ParamSpec, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from jaxlogit.core.arrays import Array, as_array

P = ParamSpec("P")
R = TypeVar("R")

MOST_PROGRAMS = 64  # each holds about 6 MB, and dozens of the process's memory maps
# Each makes a row's derivatives at least half as fast again, where the processor has AVX-512.
_CPU_OPTIONS: dict[str, int] = {"xla_cpu_prefer_vector_width": 512}
if jax.__version_info__ < (0, 11):
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
# Closures that are new in every trace. What they compute shows in the gradient's jaxpr.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


@jax.tree_util.register_static
class Program:
    """A jaxpr that equals any other with the same operations and the same derivative rules."""

    def __init__(self, jaxpr: Jaxpr, content: Hashable) -> None:
        self.jaxpr, self._content, self._hash = jaxpr, content, hash(content)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._content == other._content)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Traced:
    """A scalar function of arrays, as a pytree whose leaves are the arrays that it captured."""

    program: Program
    constants: tuple[Array, ...]

    @classmethod
    def of(cls, function: Callable[..., jax.Array], *examples: jax.ShapeDtypeStruct) -> "Traced":
        """Trace a function that is differentiable in its first argument."""
        closed = jax.make_jaxpr(lambda *args: function(*args))(*examples)
        # A copy, so that the result outlives a change made in place.
        constants = tuple(
            as_array(c) if isinstance(c, jax.Array) else np.array(c) for c in closed.consts
        )
        gradient = jax.value_and_grad(partial(_evaluate, closed.jaxpr), argnums=1)
        derivative = jax.make_jaxpr(gradient)(constants, *examples)
        return cls(Program(closed.jaxpr, _content(derivative)), constants)

    def __call__(self, *args: Array) -> Array:
        return _evaluate(self.program.jaxpr, self.constants, *args)


def _evaluate(jaxpr: Jaxpr, constants: tuple[Array, ...], *args: Array) -> Array:
    return jax.core.eval_jaxpr(jaxpr, constants, *args)[0]


def _content(value: object) -> Hashable:
    """Describe a jaxpr, or one of its parameters, in plain values that compare by equality."""
    if isinstance(value, tuple | list):
        return tuple(map(_content, value))
    if not hasattr(value, "eqns"):
        return value
    jaxpr = cast(Jaxpr, getattr(value, "jaxpr", value))
    numbers: dict[object, int] = {}

    def name(variable: object) -> Hashable:
        if isinstance(variable, Literal):
            return _array_content(variable.val)
        return numbers.setdefault(variable, len(numbers))

    inputs = tuple((name(v), v.aval) for v in (*jaxpr.constvars, *jaxpr.invars))
    equations = tuple(
        (
            each.primitive,
            tuple(map(name, (*each.invars, *each.outvars))),
            tuple((k, _content(v)) for k, v in each.params.items() if k not in _DERIVATIVE_RULES),
        )
        for each in jaxpr.eqns
    )
    constants = tuple(map(_array_content, getattr(value, "consts", ())))
    return inputs, constants, equations, tuple(map(name, jaxpr.outvars))


def _array_content(array: Array) -> Hashable:
    if isinstance(array, jax.core.Tracer):  # captured by a derivative rule, so it has no value
        return object()
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()


def jit(
    function: Callable[P, R], donate: tuple[int, ...] = (), on_cpu: bool = False
) -> Callable[P, R]:
    """As `jax.jit`, but all such functions together keep only the latest MOST_PROGRAMS programs.

    Arguments that are not arrays must be registered as static pytrees. `on_cpu` promises that the
    function runs there and is never traced, which allows options for that compiler.
    """

    @wraps(function)
    def call(*args: P.args, **_: P.kwargs) -> R:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        return jitted(function, (structure, shapes), donate, on_cpu)(*args)

    return call


@lru_cache(maxsize=MOST_PROGRAMS)
def jitted(
    function: Callable[..., R], key: Hashable, donate: tuple[int, ...], on_cpu: bool
) -> Callable[..., R]:
    """Return a `jax.jit` for each key. JAX frees its code once the new wrapper is dropped."""
    options = _CPU_OPTIONS if on_cpu else None
    return jax.jit(lambda *args: function(*args), donate_argnums=donate, compiler_options=options)


def why_untraceable(error: Exception) -> str:
    """Say why tracing a user's function failed, and for the two usual slips what to write."""
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return "it branches on a traced value. Write jnp.where(condition, a, b) in place of if."
    if isinstance(
        error, jax.errors.TracerArrayConversionError | jax.errors.ConcretizationTypeError
    ):
        return "it needs a concrete number. Use jax.numpy in place of NumPy, SciPy or math."
    return str(error).splitlines()[0]
