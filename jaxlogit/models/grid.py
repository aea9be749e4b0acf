"""A sweep's grid: its combinations, and which settings can share one compiled program."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.errors import suggest
from jaxlogit.options import check_number

MOST_MEMBERS = 100_000
MODEL_KEYS = ("penalty", "l1_ratio")
SOLVER_KEYS = ("batch_size", "max_steps", "tol")


def combinations(
    grid: Mapping[str, Any], seeds: Any, first_seed: int, solver: Any
) -> list[dict[str, Any]]:
    """Every setting of the grid with every seed. The last key, and then the seed, vary fastest."""
    valid = [*MODEL_KEYS, *SOLVER_KEYS, *solver_arguments(solver)]
    for name in grid:
        if name not in valid:
            remedy = suggest(name, valid)
            if name == "learning_rate":
                remedy = 'It needs solver="gradient", or an Optax factory such as optax.adam.'
            raise ValueError(f"The grid cannot vary {name!r} for this solver. {remedy}")
    if np.ndim(seeds) == 0:
        check_number("seeds", seeds, least=1, most=MOST_MEMBERS, whole=True)
        seeds = range(first_seed, first_seed + seeds)
    axes = {name: _values(name, values) for name, values in {**grid, "seed": seeds}.items()}
    if (count := math.prod(map(len, axes.values()))) > MOST_MEMBERS:
        raise ValueError(f"The grid has {count:,} members, and the limit is {MOST_MEMBERS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def solver_arguments(solver: Any) -> list[str]:
    if callable(solver):
        return list(inspect.signature(solver).parameters)
    return ["learning_rate"] if solver == "gradient" else []


def traced_arguments(factory: Callable[..., Any], members: list[dict[str, Any]]) -> list[str]:
    """The factory's arguments that may differ within one program: numbers it only computes with."""
    names = [name for name in solver_arguments(factory) if name in members[0]]
    example = {name: members[0][name] for name in names}

    def update(traced: dict[str, Any]) -> Any:
        import optax

        transform = optax.with_extra_args_support(factory(**(example | traced)))
        theta = jnp.zeros((1, 2))
        extras = {"value": theta.sum(), "grad": theta, "value_fn": jnp.sum}
        return transform.update(theta, transform.init(theta), theta, **extras)[0]

    def is_traced(name: str) -> bool:
        if not all(isinstance(m[name], Real) and not isinstance(m[name], bool) for m in members):
            return False
        if name == "learning_rate":
            return True
        try:
            jax.eval_shape(update, {name: float(example[name])})
        except TypeError:  # it sets a shape or picks a branch
            return False
        return True

    return [name for name in names if is_traced(name)]


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"The grid needs a list of values for {name!r}, not {values!r}.")
    values = values.tolist() if hasattr(values, "tolist") else values
    values = list(itertools.islice(values, MOST_MEMBERS + 1))
    if not values:
        raise ValueError(f"The grid has no values for {name!r}.")
    return values
