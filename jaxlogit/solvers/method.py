"""From the solver keywords to a solver, its stopping rule and its start."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxlogit.core.arrays import Array, Scalar, jnp, namespace
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective
from jaxlogit.core.row_model import RowModel
from jaxlogit.options import SECOND_ORDER, SolverOptions
from jaxlogit.solvers.lbfgs import LBFGS
from jaxlogit.solvers.loop import Solver, Stopping, Trace
from jaxlogit.solvers.newton import Newton
from jaxlogit.solvers.preconditioners import Diagonal
from jaxlogit.solvers.proximal import ProximalNewton

MOST_FOR_NEWTON = 1000  # coefficients; past this, a compiled "auto" spares itself the Hessian
_WORKING_SET = 512  # coefficients, for a compiled lasso past that
_MAX_STEPS = {"newton": 200, "gradient": 10_000}
_LONGEST_TRACE = 10_000_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Method:
    """SolverOptions with the defaults filled in, and split into traced and static parts."""

    stopping: Stopping
    arguments: dict[str, Scalar]  # of an Optax factory
    seed: Array | int
    solver: object = field(metadata={"static": True})  # a name, an Optax transform or a factory
    batch_size: int | None = field(metadata={"static": True})
    epoch: int = field(metadata={"static": True})  # in steps
    trace_steps: int | None = field(metadata={"static": True})
    is_concave: bool = field(metadata={"static": True})  # False where that is not known

    @classmethod
    def of(
        cls,
        options: SolverOptions,
        n_rows: int,
        size: int,
        dtype: DTypeLike = np.float64,
        has_lasso: bool = False,
        is_concave: bool = False,
    ) -> "Method":
        """Check the options, for a theta of this size."""
        solver, batch_size = options.solver, options.batch_size
        check_solver(options, has_lasso)
        stopping = stopping_rule(options, dtype)
        if solver == "auto":
            solver = "newton" if has_lasso or size <= MOST_FOR_NEWTON else "lbfgs"
        if batch_size is not None and batch_size >= n_rows:
            batch_size = None
        rate = options.learning_rate
        return cls(
            stopping,
            {} if rate is None else {"learning_rate": rate},
            options.seed,
            solver,
            None if batch_size is None else int(batch_size),
            1 if batch_size is None else math.ceil(n_rows / batch_size),
            int(stopping.max_steps) if options.trace else None,
            is_concave and has_lasso,
        )

    @property
    def is_first_order(self) -> bool:
        """Whether its updates depend on the columns' origin, which must then be left alone."""
        return self.solver not in ("newton", "lbfgs")

    def build(self, objective: Objective, moments: Callable[[], Moments], theta: Array) -> Solver:
        """Return the solver for a run from theta. Newton's method never asks for the moments."""
        penalty, layout = objective.penalty, objective.layout
        if penalty.lasso is not None:
            is_narrow = layout.size <= MOST_FOR_NEWTON
            columns = layout.width if is_narrow else max(_WORKING_SET // layout.n_scores, 1)
            return ProximalNewton(Diagonal.of(moments(), 0.25, penalty), columns, self.is_concave)
        if self.solver == "newton":
            return Newton()
        if self.solver == "lbfgs":
            return LBFGS(Diagonal.of(moments(), 0.25, penalty))
        from jaxlogit.solvers import optax_solver  # Optax is slow to import

        transform, arguments, known = self.solver, self.arguments, moments()
        if transform == "gradient":
            transform = optax_solver.gradient_steps
            arguments = arguments or {
                "learning_rate": optax_solver.safe_learning_rate(objective, known, theta)
            }
        stride = self.epoch if self.trace_steps is None else 1
        return optax_solver.OptaxSolver(
            arguments, known, self.seed, transform, self.batch_size, stride
        )

    def blank_trace(self, dtype: DTypeLike) -> Trace | None:
        """Return the trace for a compiled run to fill, if one was asked for."""
        if self.trace_steps is None:
            return None
        return Trace(*(jnp.full(self.trace_steps + 1, jnp.nan, dtype) for _ in Trace._fields))


def stopping_rule(options: SolverOptions, dtype: DTypeLike = np.float64) -> Stopping:
    """Return the options' stopping rule, with its defaults."""
    tol, max_steps = options.tol, options.max_steps
    if tol is None:
        tol = 1e-9 if dtype == np.float64 else 1e-5
    if max_steps is None:
        max_steps = (
            _MAX_STEPS.get(options.solver, 1000) if isinstance(options.solver, str) else 1000
        )
    if options.trace and max_steps > _LONGEST_TRACE:
        raise ValueError(f"A trace holds at most {_LONGEST_TRACE:,} steps: lower max_steps.")
    return Stopping(tol, max_steps, options.stop_early)


def starting_point(init: object, model: RowModel, layout: Layout, default: Array) -> Array:
    """Return theta for `init`, with the rest as in `default`.

    `init` is coefficients, (coef, intercept), (coef, intercept, params), or an earlier result.
    """
    if init is None:
        return default
    if hasattr(init, "coef") and hasattr(init, "intercept"):
        init = (init.coef, init.intercept, getattr(init, "params", {}))
    given: dict[str, Array] = {}
    params = model.named_params(layout.params(default))
    if isinstance(init, tuple) and len(init) == 3 and isinstance(init[2], dict):
        given, init = init[2], init[:2]
    params |= {name: given[name] for name in params if name in given}
    pair = init, 0
    if isinstance(init, tuple) and len(init) == 2 and np.ndim(init[0]) > np.ndim(init[1]):
        pair = init
    xp, K, d = namespace(default), layout.n_scores, layout.width - 1
    coef, intercept = (xp.asarray(part, default.dtype) for part in pair)
    shapes = [(d,)] if K == 1 else [(K, d), (K - 1, d)]
    if coef.shape not in shapes or intercept.shape not in ((), coef.shape[:-1]):
        raise ValueError(
            f"init must be coefficients of shape {shapes[0]}, or a pair (coef, intercept), "
            f"not of shape {coef.shape}."
        )
    coef = xp.atleast_2d(coef)
    rows = xp.concatenate([xp.broadcast_to(intercept.reshape(-1, 1), (len(coef), 1)), coef], 1)
    rows = xp.concatenate([rows, layout.coefficients(default)[len(rows) :]])
    return layout.join(rows, model.flat_params(params, default.dtype))


def check_solver(options: SolverOptions, has_lasso: bool) -> None:
    """Refuse solver keywords that cannot work together."""
    solver = options.solver
    if has_lasso and solver not in ("auto", "newton"):
        name = f"solver={solver!r}" if isinstance(solver, str) else "An Optax solver"
        raise ValueError(
            f"{name} cannot handle an L1 (lasso) penalty, which has no gradient at zero. "
            'Use solver="auto" or "newton", or l1_ratio=0.'
        )
    is_transform = hasattr(solver, "init") and hasattr(solver, "update")
    if not (isinstance(solver, str) or is_transform or callable(solver)):
        raise ValueError(f"solver must be a name or an Optax transform, not {solver!r}.")
    if options.learning_rate is not None and not (solver == "gradient" or callable(solver)):
        raise ValueError(
            'learning_rate is for solver="gradient" or an Optax factory such as optax.adam; '
            + ("this transform already has its own." if is_transform else f"{solver!r} has none.")
        )
    if callable(solver) and options.learning_rate is None:
        rate = inspect.signature(solver).parameters.get("learning_rate")
        if rate is not None and rate.default is rate.empty:
            raise ValueError("This Optax factory needs a learning_rate.")
    if options.batch_size is not None and solver in SECOND_ORDER:
        raise ValueError(f'batch_size is for "gradient" and Optax solvers, not for {solver!r}.')
