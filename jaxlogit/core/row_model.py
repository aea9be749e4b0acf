"""A Likelihood, traced for one problem into the form that the rest of the code works with."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxlogit.core.arrays import Array, jnp, namespace
from jaxlogit.core.model import BUILT_IN, CHOICE, Likelihood, Outcome, Values
from jaxlogit.core.tracing import Traced, jit, why_untraceable

PADDING = -1  # the label of a row that only fills up its group
SMALL_GROUP = 8  # rows: the size at which every group function is traced


@jax.tree_util.register_static
@dataclass(frozen=True)
class Signature:
    """The shapes and names of a row function's arguments."""

    outcome: Outcome
    n_classes: int
    params: tuple[tuple[str, tuple[int, ...]], ...] = ()  # each name with its shape
    hyper: tuple[str, ...] = ()
    shares: bool = False  # a label is the share of successes among a row's trials
    group_sizes: tuple[int, ...] = ()  # that a fit's groups are padded to, in rising order
    is_softmax: bool = False  # over three or more scores, so that its Hessian has a compact form


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RowModel:
    """The log-likelihood of one row, as a function of its inputs and its class's index.

    The *inputs* are the row's scores followed by the likelihood's own parameters, so one gradient
    and one Hessian cover both. It is a pytree whose leaves are `hyper` and any captured arrays.
    """

    function: Traced
    signature: Signature
    hyper: tuple[Array, ...]

    is_grouped = False

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        n_classes: int,
        params: Values,
        dtype: DTypeLike = np.float64,
        shares: bool = False,
        group_sizes: tuple[int, ...] = (),
    ) -> "RowModel":
        """Trace the row function as it is now. `params` gives the parameters' shapes."""
        hyper = likelihood.hyper or {}
        shapes = tuple((name, np.shape(value)) for name, value in params.items())
        is_softmax = likelihood is BUILT_IN["multinomial"] and n_classes > 2
        signature = Signature(
            likelihood.outcome, n_classes, shapes, tuple(hyper), shares, group_sizes, is_softmax
        )
        if likelihood in (*BUILT_IN.values(), CHOICE):
            return _built_in(
                likelihood, signature, np.dtype(dtype), jax.config.read("jax_enable_x64")
            )
        values = tuple(namespace(value).asarray(value, dtype) for value in hyper.values())
        return _traced_model(likelihood, signature, dtype, values)

    def __call__(self, inputs: Array, label: Array) -> Array:
        if not self.signature.shares:
            return self.function(inputs, label, *self.hyper)
        # The mask keeps an outcome that did not occur from adding zero times infinity.
        terms = [
            share * self.function(jnp.where(share == 0, 0, inputs), 0 * label + k, *self.hyper)
            for k, share in enumerate([1 - label, label])
        ]
        return terms[0] + terms[1]

    def for_each_class(self, inputs: Array) -> Array:
        """Return the row function's value at every label."""
        labels = jnp.arange(self.n_classes, dtype=inputs.dtype)
        return jax.vmap(lambda label: self.function(inputs, label, *self.hyper))(labels)

    @property
    def is_binary(self) -> bool:
        """Whether one score gives the probability of a positive class."""
        return self.signature.outcome in ("binary", "plus_minus")

    @property
    def n_classes(self) -> int:
        return self.signature.n_classes

    @property
    def n_scores(self) -> int:
        return _n_scores(self.signature)

    @property
    def n_params(self) -> int:
        return _n_params(self.signature)

    @property
    def n_inputs(self) -> int:
        return self.n_scores + self.n_params

    @property
    def param_names(self) -> tuple[str, ...]:
        """A name for each number in `params`, such as `cuts[0]`."""
        return tuple(
            f"{name}[{index}]" if shape else name
            for name, shape in self.signature.params
            for index in range(math.prod(shape))
        )

    def named_params(self, flat: Array) -> dict[str, Array]:
        """Split flat parameters (..., Q) by name."""
        return _named(self.signature, flat)

    def flat_params(self, params: Values, dtype: DTypeLike = np.float64) -> Array:
        """Join named parameters into one vector: the inverse of `named_params`."""
        parts = [params[name] for name, _ in self.signature.params]
        xp = namespace(*parts)
        return xp.concatenate([xp.zeros(0, dtype), *(xp.asarray(x, dtype).ravel() for x in parts)])

    def with_hyper(self, changes: Values) -> "RowModel":
        """Return this model with other values of some hyperparameters."""
        values = dict(zip(self.signature.hyper, self.hyper, strict=True))
        values |= {name: np.asarray(value, np.float64) for name, value in changes.items()}
        return replace(self, hyper=tuple(values.values()))

    def is_shift_invariant(self, params: Array) -> Array | bool:
        """Whether adding one number to all of a row's scores leaves it unchanged."""
        return self.n_scores > 1 and _is_shift_invariant(self, params)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GroupModel(RowModel):
    """The log-likelihood of one group, whose inputs are its rows' scores and the parameters.

    A trace has one shape. `function` is that for SMALL_GROUP rows, and `functions` are those for
    the signature's `group_sizes`.
    """

    functions: tuple[Traced, ...]

    is_grouped = True

    def __call__(self, inputs: Array, label: Array) -> Array:
        raise ValueError(
            "This likelihood takes whole groups, which only fit, path and cross_validate form. "
            'There, solver="gradient" needs a learning_rate.'
        )

    def of_size(self, size: int) -> RowModel:
        """Return the function of a group's inputs and its labels, of which PADDING ends them."""
        traces = dict(zip(self.signature.group_sizes, self.functions, strict=True))
        function = self.function if size == SMALL_GROUP else traces[size]
        return RowModel(function, replace(self.signature, group_sizes=(size,)), self.hyper)


def _n_scores(signature: Signature) -> int:
    return signature.n_classes if signature.outcome == "classes" else 1


def _n_params(signature: Signature) -> int:
    return sum(math.prod(shape) for _, shape in signature.params) if signature.params else 0


def _named(signature: Signature, flat: Array) -> dict[str, Array]:
    named, start = {}, 0
    for name, shape in signature.params:
        named[name] = flat[..., start : start + shape[0]] if shape else flat[..., start]
        start += math.prod(shape)
    return named


@lru_cache(maxsize=64)
def _built_in(likelihood: Likelihood, signature: Signature, dtype: np.dtype, x64: bool) -> RowModel:
    """A built-in function cannot change, so it is traced once for each setting of JAX."""
    return _traced_model(likelihood, signature, dtype, ())


def _traced_model(
    likelihood: Likelihood, signature: Signature, dtype: DTypeLike, hyper: tuple[Array, ...]
) -> RowModel:
    if signature.outcome != "group":
        return RowModel(
            _trace(likelihood, signature, dtype, _n_scores(signature)), signature, hyper
        )
    sizes = signature.group_sizes
    traces = {size: _trace(likelihood, signature, dtype, size) for size in {SMALL_GROUP, *sizes}}
    return GroupModel(traces[SMALL_GROUP], signature, hyper, tuple(traces[size] for size in sizes))


def _trace(likelihood: Likelihood, signature: Signature, dtype: DTypeLike, n_scores: int) -> Traced:
    outcome = signature.outcome

    def row(inputs: Array, label: Array, *hyper: Array) -> jax.Array:
        keywords = _named(signature, inputs[n_scores:])
        keywords |= dict(zip(signature.hyper, hyper, strict=True))
        scores = inputs[:n_scores] if outcome in ("classes", "group") else inputs[0]
        if outcome == "group":
            value = likelihood.row(scores, jnp.maximum(label, 0), label != PADDING, **keywords)
        elif outcome in ("binary", "plus_minus") or likelihood in BUILT_IN.values():
            value = likelihood.row(
                scores, 2 * label - 1 if outcome == "plus_minus" else label, **keywords
            )
        else:  # an integer can index, but JAX would clamp one that is out of range
            index = label.astype(int)
            is_valid = (index.astype(dtype) == label) & (label >= 0) & (label < signature.n_classes)
            value = likelihood.row(scores, index, **keywords)
            value = value * jnp.where(is_valid, 1, jnp.nan).astype(dtype)
        if jnp.shape(value) != ():
            raise ValueError(f"it must return one number, not an array of {jnp.shape(value)}")
        return jnp.asarray(value, dtype)

    number = jax.ShapeDtypeStruct((), dtype)
    inputs = jax.ShapeDtypeStruct((n_scores + _n_params(signature),), dtype)
    labels = jax.ShapeDtypeStruct((n_scores,), dtype) if outcome == "group" else number
    try:
        return Traced.of(row, inputs, labels, *[number] * len(signature.hyper))
    except (TypeError, ValueError, IndexError) as error:
        scores = f"{n_scores} scores" if outcome in ("classes", "group") else "one score"
        given = "scores, labels, mask" if outcome == "group" else "score, label"
        keywords = "".join(f", {name}=" for name in (*dict(signature.params), *signature.hyper))
        raise ValueError(
            f"The likelihood {likelihood.name!r} cannot be traced as row({given}{keywords}) "
            f"with {scores} (outcome={outcome!r}): {why_untraceable(error)}"
        ) from error


@jit
def _is_shift_invariant(model: RowModel, params: Array) -> Array:
    scores = jnp.cos(jnp.arange(model.n_scores, dtype=params.dtype))
    here, there = (model.for_each_class(jnp.append(scores + shift, params)) for shift in (0, 0.7))
    return jnp.allclose(here, there, *2 * [1000 * float(jnp.finfo(params.dtype).eps)])
