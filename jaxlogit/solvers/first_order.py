"""Any Optax transform as a solver, on all rows or on minibatches."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.rows import Rows
from jaxlogit.errors import DataError
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.metric import Diagonal

_WIDEST_GRAM = 2048


def gradient_steps(learning_rate: Array) -> optax.GradientTransformation:
    """θ ← θ - η∇E."""
    return optax.chain(optax.scale(learning_rate), optax.scale(-1.0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FirstOrder:
    """Exactly the transform's updates. The columns' moments serve the stopping rule alone."""

    arguments: dict[str, Array]  # for `transform`, where that is a factory
    moments: Moments
    seed: Array
    transform: Any = field(metadata={"static": True})
    batch_size: int | None = field(default=None, metadata={"static": True})
    # Minibatch steps between looks at all the rows: an epoch, or 1 for a trace.
    stride: int = field(default=1, metadata={"static": True})

    curvature = None
    patience = None

    def init(self, objective: Objective, theta: Array) -> Any:
        return self._optimiser().init(theta), jnp.zeros((), jnp.int32)

    def propose(self, objective: Objective, point: Point, memory: Any, room: Array) -> Proposal:
        metric = Diagonal.of(self.moments, point.residual, objective.penalty)
        decrement = (metric.solve(point.gradient) * point.gradient).sum()
        rows = objective.rows
        if self.batch_size is None or not isinstance(rows, Rows):
            target, memory, passes = self._update(objective, point, memory)
            target = namespace(point.theta).asarray(target)
            return Proposal(target, decrement, memory, passes=passes)

        n, size = len(rows.y), self.batch_size

        def step(_: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            theta, memory, passes = carry
            key = jax.random.fold_in(jax.random.key(self.seed), memory[1])
            batch = rows.take(jax.random.randint(key, (size,), 0, n, jnp.int32))
            # Against the weight that a batch has on average, its gradient is unbiased.
            sampled = replace(objective, rows=batch, total_weight=point.weight * size / n)
            theta, memory, cost = self._update(sampled, sampled.evaluate(theta), memory)
            return theta, memory, passes + cost * size / n

        steps = jnp.clip(room, 1, self.stride) if self.stride > 1 else 1
        begun = (point.theta, memory, jnp.zeros_like(point.value))
        target, memory, passes = jax.lax.fori_loop(0, steps, step, begun)
        return Proposal(target, decrement, memory, steps, passes)

    def _optimiser(self) -> optax.GradientTransformation:
        return self.transform(**self.arguments) if callable(self.transform) else self.transform

    def _update(self, objective: Objective, point: Point, memory: Any) -> tuple[Array, Any, Array]:
        before, count = memory
        updates, state = _updates(self._optimiser(), before, point, partial(_value, objective))
        # Some transforms widen their state's types, which a compiled loop does not allow.
        state = jax.tree.map(lambda old, new: jnp.asarray(new, jnp.result_type(old)), before, state)
        searches = optax.tree.get_all_with_path(state, "num_linesearch_steps")
        passes = 1 + sum(jnp.asarray(tries, point.theta.dtype) for _, tries in searches)
        target = point.theta + jnp.where(objective.penalty.free, updates, 0)
        return target.astype(point.theta.dtype), (state, count + 1), passes


def _updates(transform: Any, state: Any, point: Point, value_fn: Any) -> tuple[Array, Any]:
    extras = {"value": point.value, "grad": point.gradient, "value_fn": value_fn}
    update = optax.with_extra_args_support(transform).update
    try:
        return update(point.gradient, state, point.theta, **extras)
    except DataError:
        raise
    except (AttributeError, ValueError) as error:  # lookahead wants two arrays, and Sophia obj_fn
        raise ValueError(
            "This Optax transform needs more than a solver gets: one array of coefficients, value, "
            f"grad and value_fn. Run it in a loop of your own, on jl.objective. It said: {error}"
        ) from error


def try_factory(factory: Callable[..., Any], arguments: dict[str, Any]) -> Array:
    """One update on a toy problem, which shows how a factory uses its arguments."""
    transform, theta = factory(**arguments), jnp.zeros((1, 2))
    point = Point(theta, theta.sum(), theta, None, 1, 1)
    return _updates(transform, transform.init(theta), point, jnp.sum)[0]


def _value(objective: Objective, theta: Array) -> Array:
    """The objective as a line search wants it: differentiable, though by the blocked pass."""
    if not isinstance(objective.rows, Rows):
        raise DataError(
            "This Optax transform runs a line search of its own, which needs dense rows in "
            'the memory of one process. Use solver="lbfgs" instead.'
        )
    point = objective.evaluate(jax.lax.stop_gradient(theta))
    return point.value + (point.gradient * (theta - point.theta)).sum()


def safe_learning_rate(objective: Objective, moments: Moments) -> Array:
    """1/L, where L bounds the Hessian's largest eigenvalue everywhere."""
    penalty = objective.penalty
    xp, used = namespace(moments.mean), penalty.free.any(0)
    if len(used) <= _WIDEST_GRAM:
        gram = objective.rows.sum(_gram)[0]
        gram = xp.where(used[None] & used[:, None], gram / gram[0, 0], 0)
        largest = xp.linalg.eigvalsh(gram)[-1]
    else:
        largest = xp.where(used, moments.variance + moments.mean**2, 0).sum()
    return 1 / (_largest_bend(objective.likelihood, largest.dtype) * largest + penalty.ridge.max())


def _gram(block: Rows) -> Array:
    return block.gram(block.weight[None])


def _largest_bend(likelihood: Likelihood, dtype: Any) -> Array:
    if likelihood.is_logistic:
        return 0.25 if likelihood.is_binary else 0.5
    # Where scores mostly lie: some links have no bound at all further out.
    scores = jnp.asarray(np.linspace(-3, 3, 61)[:, None], dtype)
    return jnp.nanmax(abs(jax.vmap(jax.hessian(likelihood.log_probabilities))(scores)))
