"""Any Optax transform as a solver, on all rows or on minibatches."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
import optax

from jaxlogit.core.arrays import Array, Scalar, as_array, jnp, namespace
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import GRADIENT, HESSIAN
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Block, Rows
from jaxlogit.core.tracing import jit
from jaxlogit.errors import DataError
from jaxlogit.solvers.drivers import with_types_of
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.preconditioners import Diagonal

Factory: TypeAlias = Callable[..., optax.GradientTransformation]

_WIDEST_GRAM = 2048


def gradient_steps(learning_rate: Scalar) -> optax.GradientTransformation:
    """θ ← θ - η∇E."""
    return optax.chain(optax.scale(learning_rate), optax.scale(-1.0))


class _OptaxMemory(NamedTuple):
    state: optax.OptState
    updates: Array  # so far, which picks each minibatch
    passes: Array  # so far, where the transform counts them itself


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OptaxSolver:
    """A `Solver` that makes exactly the transform's updates.

    The transform sees the coefficients as one array (K, p), or if the likelihood has parameters, as
    a pair of that and their vector. The columns' moments serve the stopping rule alone.
    """

    arguments: dict[str, Scalar]  # for `transform`, where that is a factory
    moments: Moments
    seed: Array | int
    transform: optax.GradientTransformation | Factory = field(metadata={"static": True})
    batch_size: int | None = field(default=None, metadata={"static": True})
    # Minibatch steps between looks at all the rows: an epoch, or 1 for a trace.
    stride: int = field(default=1, metadata={"static": True})

    request = GRADIENT
    patience = None
    is_exact = False

    def init(self, objective: Objective, theta: Array) -> _OptaxMemory:
        state = self._optimiser().init(_as_tree(objective.layout, theta))
        return _OptaxMemory(state, jnp.zeros((), jnp.int32), jnp.zeros((), theta.dtype))

    def propose(
        self, objective: Objective, point: Point, memory: _OptaxMemory, steps_left: Array
    ) -> tuple[Proposal, _OptaxMemory]:
        diagonal = Diagonal.of(self.moments, point.residual, objective.penalty)
        decrement, rows = diagonal.solve(point.gradient) @ point.gradient, objective.rows
        if self.batch_size is None or not isinstance(rows, Rows):
            target, memory, passes = self._update(objective, point.weight, point, None, memory)
            return Proposal(namespace(point.theta).asarray(target), decrement, 1, passes), memory

        n, size = len(rows.y), self.batch_size

        def step(
            _: Array, carry: tuple[Array, _OptaxMemory, Array]
        ) -> tuple[Array, _OptaxMemory, Array]:
            theta, memory, passes = carry
            key = jax.random.fold_in(jax.random.key(self.seed), memory.updates)
            batch = as_array(jax.random.randint(key, (size,), 0, n, jnp.int32))
            at = _on_batch(objective, point.weight, batch).evaluate(theta)
            theta, memory, cost = self._update(objective, point.weight, at, batch, memory)
            return theta, memory, passes + cost

        steps = jnp.clip(steps_left, 1, self.stride) if self.stride > 1 else 1
        begun = (point.theta, memory, jnp.zeros_like(point.value))
        target, memory, passes = jax.lax.fori_loop(0, steps, step, begun)
        return Proposal(target, decrement, steps, passes), memory

    def _optimiser(self) -> optax.GradientTransformation:
        made = self.transform(**self.arguments) if callable(self.transform) else self.transform
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise ValueError(f"A solver's factory must return an Optax transform, not {made!r}.")
        return made

    def _update(
        self,
        objective: Objective,
        weight: Array,
        point: Point,
        batch: Array | None,
        memory: _OptaxMemory,
    ) -> tuple[Array, _OptaxMemory, Scalar]:
        """Return the next theta and its cost in passes, from a point on a batch or on all rows."""
        layout, rows, dtype = objective.layout, objective.rows, point.theta.dtype

        def grad_fn(params: optax.Params, batch: Array | None = None) -> optax.Params:
            own = _on_batch(objective, weight, batch)
            return _as_tree(layout, own.evaluate(_as_theta(layout, params)).gradient)

        every_row = jnp.arange(len(rows.y)) if isinstance(rows, Rows) else None

        # Optax's line searches demand that this take every extra argument.
        def value_fn(
            params: optax.Params, batch: Array | None = batch, grad_fn: object = None
        ) -> Array:
            return _value(
                _on_batch(objective, weight, None if batch is every_row else batch), params
            )

        updates, state = _updates(
            self._optimiser(),
            memory.state,
            _as_tree(layout, point.theta),
            value=point.value,
            grad=_as_tree(layout, point.gradient),
            value_fn=value_fn,
            batch=every_row if batch is None else batch,
            grad_fn=grad_fn,
        )
        if counts := _fields(state, "passes", dtype):
            passes = sum(counts) - memory.passes
        else:
            share = 1 if batch is None or every_row is None else len(batch) / len(every_row)
            passes = share * (1 + sum(_fields(state, "num_linesearch_steps", dtype)))
        target = point.theta + jnp.where(objective.penalty.free, _as_theta(layout, updates), 0)
        state = with_types_of(memory.state, state)
        memory = _OptaxMemory(state, memory.updates + 1, memory.passes + passes)
        return target.astype(dtype), memory, passes


def _fields(state: optax.OptState, name: str, dtype: np.dtype) -> list[Array]:
    return [jnp.asarray(each, dtype) for _, each in optax.tree.get_all_with_path(state, name)]


def _on_batch(objective: Objective, weight: Array, batch: Array | None) -> Objective:
    """Return the objective of these rows. `weight` is that of all rows, and None is all rows."""
    if batch is None:
        return objective
    if not isinstance(rows := objective.rows, Rows) or jnp.ndim(batch) != 1:
        raise DataError("grad_fn's batch must be a vector of indices into dense rows in memory.")
    # Against the weight that a batch has on average, its gradient is unbiased.
    usual = weight * len(batch) / len(rows.y)
    return replace(objective, rows=rows.take(batch), loss_weight=usual, prior_weight=weight)


def _as_tree(layout: Layout, theta: Array) -> optax.Params:
    coefficients = layout.coefficients(theta)
    return (coefficients, layout.params(theta)) if layout.n_params else coefficients


def _as_theta(layout: Layout, tree: optax.Params) -> Array:
    return layout.join(*jax.tree.leaves(tree))


def _updates(
    transform: optax.GradientTransformation,
    state: optax.OptState,
    params: optax.Params,
    grad: optax.Params,
    **extra: object,
) -> tuple[optax.Updates, optax.OptState]:
    """Call the transform's `update`, with those of the extra arguments that it takes."""
    named, extra = inspect.signature(transform.update).parameters, extra | {"grad": grad}
    takes_all = isinstance(transform, optax.GradientTransformationExtraArgs) and any(
        each.kind == each.VAR_KEYWORD for each in named.values()
    )
    taken = {name: extra[name] for name in extra if takes_all or name in list(named)[3:]}
    try:
        return transform.update(grad, state, params, **taken)
    except DataError:
        raise
    except (AttributeError, ValueError) as error:  # lookahead wants two arrays, and Sophia obj_fn
        raise ValueError(
            "This Optax transform needs more than a solver gets: one array of coefficients, value, "
            "grad, value_fn, batch and grad_fn. Run it in a loop of your own, on jl.objective. "
            f"It said: {error}"
        ) from error


def try_factory(factory: Factory, arguments: dict[str, object]) -> optax.Updates:
    """Make one update on a toy problem, which shows how a factory uses its arguments."""
    transform, theta = factory(**arguments), jnp.zeros((1, 2))
    return _updates(
        transform,
        transform.init(theta),
        theta,
        theta,
        value=theta.sum(),
        value_fn=lambda params, batch=None, grad_fn=None: params.sum(),
        batch=jnp.arange(2),
        grad_fn=lambda params, batch=None: params,
    )[0]


def _value(objective: Objective, tree: optax.Params) -> Array:
    """Return the objective for a line search: differentiable, though by the blocked pass."""
    if not isinstance(objective.rows, Rows):
        raise DataError(
            "This Optax transform runs a line search of its own, which needs dense rows in "
            'the memory of one process. Use solver="lbfgs" instead.'
        )
    theta = _as_theta(objective.layout, tree)
    point = objective.evaluate(jax.lax.stop_gradient(theta))
    return point.value + point.gradient @ (theta - point.theta)


def safe_learning_rate(objective: Objective, moments: Moments, theta: Array) -> Array:
    """Return 1/L, where L bounds the Hessian's largest eigenvalue for scores within ±3.

    The likelihood's parameters, and any prior, are taken at theta.
    """
    penalty, layout = objective.penalty, objective.layout
    xp, used = namespace(moments.mean), layout.columns_in(penalty.free)
    if layout.width <= _WIDEST_GRAM:
        gram = objective.rows.sum(_gram)
        largest = xp.linalg.eigvalsh(xp.where(used & used[:, None], gram / gram[0, 0], 0))[-1]
    else:
        largest = xp.where(used, moments.variance + moments.mean**2, 0).sum()
    if layout.n_params:  # each acts as an intercept does
        largest = xp.maximum(largest, 1)
    bound = _largest_curvature(objective.model, layout.params(theta)) * largest
    if objective.prior is not None:
        point = objective.evaluate(theta)
        curvature = objective.prior.terms(objective, point, HESSIAN)[2]
        assert curvature is not None
        bound += abs(curvature).sum(1).max() / point.weight
    return 1 / (bound + penalty.ridge.max())


def _gram(block: Block) -> Array:
    return block.gram(block.weight)


@jit
def _largest_curvature(model: RowModel, params: Array) -> Array:
    """Bound the row's Hessian by its largest absolute row sum. Some links have none further out.

    With several classes, curvature peaks where two compete alone: 1/2 for softmax (Böhning, 1992).
    """
    scores = np.full((61, model.n_scores), -40.0)
    scores[:, 1:2], scores[:, 0] = 0, np.linspace(-3, 3, 61)

    def at(scores: Array) -> Array:
        inputs, labels = jnp.append(scores, params), jnp.arange(min(model.n_classes, 16))
        hessians = jax.vmap(jax.hessian(model), (None, 0))(inputs, labels.astype(params.dtype))
        return jnp.nanmax(abs(hessians).sum(-1))

    return jnp.nanmax(jax.lax.map(at, jnp.asarray(scores, params.dtype)))
