"""From the solver keywords to a solver."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxlogit.core.arrays import Array, namespace
from jaxlogit.core.derivatives import Moments
from jaxlogit.core.objective import Objective
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.loop import Solver, Stopping, Trace, blank_trace
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.newton import Newton
from jaxlogit.solvers.proximal import ProximalNewton
from jaxlogit.solvers.quasi_newton import QuasiNewton

MOST_FOR_NEWTON = 1000  # coefficients; past this, "auto" spares itself the Hessian
_WORKING_SET = 512  # coefficients, for a lasso past that
_MAX_STEPS = {"newton": 200, "gradient": 10_000}
_LONGEST_TRACE = 10_000_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Method:
    """SolverOptions with the defaults filled in, and split into traced and static parts."""

    stopping: Stopping
    arguments: dict[str, Array]  # of an Optax factory
    seed: Array
    solver: Any = field(metadata={"static": True})  # a name, an Optax transform or a factory
    batch_size: int | None = field(metadata={"static": True})
    epoch: int = field(metadata={"static": True})  # in steps
    trace_steps: int | None = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        options: SolverOptions,
        n_rows: int,
        n_coefficients: int,
        dtype: Any,
        lasso: bool = False,
    ) -> "Method":
        solver, batch_size = options.solver, options.batch_size
        _check(options, lasso)
        stopping = stopping_rule(options, dtype)
        if solver == "auto":
            solver = "newton" if lasso or n_coefficients <= MOST_FOR_NEWTON else "lbfgs"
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
        )

    @property
    def is_first_order(self) -> bool:
        """Whether its updates depend on the columns' origin, which must then be left alone."""
        return self.solver not in ("newton", "lbfgs")

    def build(self, objective: Objective, moments: Callable[[], Moments]) -> Solver:
        penalty = objective.penalty
        if penalty.lasso is not None:
            n_scores, p = penalty.free.shape
            columns = p if n_scores * p <= MOST_FOR_NEWTON else max(_WORKING_SET // n_scores, 1)
            return ProximalNewton(Diagonal.of(moments(), 0.25, penalty), columns)
        if self.solver == "newton":
            return Newton()
        if self.solver == "lbfgs":
            return QuasiNewton(Diagonal.of(moments(), 0.25, penalty))
        from jaxlogit.solvers import first_order  # Optax is slow to import

        transform, arguments, spread = self.solver, self.arguments, moments()
        if transform == "gradient":
            transform = first_order.gradient_steps
            arguments = arguments or {
                "learning_rate": first_order.safe_learning_rate(objective, spread)
            }
        stride = self.epoch if self.trace_steps is None else 1
        return first_order.FirstOrder(
            arguments, spread, self.seed, transform, self.batch_size, stride
        )

    def blank_trace(self, dtype: Any) -> Trace | None:
        return None if self.trace_steps is None else blank_trace(self.trace_steps, dtype)


def stopping_rule(options: SolverOptions, dtype: Any = np.float64) -> Stopping:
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


def starting_point(init: Any, n_scores: int, n_columns: int, zeros: Array) -> Array:
    """Theta for `init`: coefficients, a pair (coef, intercept), or an earlier result."""
    if init is None:
        return zeros
    if hasattr(init, "coef"):
        init = (init.coef, init.intercept)
    is_pair = isinstance(init, tuple) and len(init) == 2 and np.ndim(init[0]) > np.ndim(init[1])
    xp = namespace(zeros)
    coef, intercept = (xp.asarray(part, zeros.dtype) for part in (init if is_pair else (init, 0)))
    shapes = [(n_columns,)] if n_scores == 1 else [(n_scores - k, n_columns) for k in (0, 1)]
    if coef.shape not in shapes or intercept.shape not in ((), coef.shape[:-1]):
        raise ValueError(
            f"init must be coefficients of shape {shapes[0]}, or a pair (coef, intercept), "
            f"not of shape {coef.shape}."
        )
    coef = xp.atleast_2d(coef)
    theta = xp.concatenate([xp.broadcast_to(intercept.reshape(-1, 1), (len(coef), 1)), coef], 1)
    return xp.concatenate([theta, zeros[len(theta) :]])


def split_theta(theta: Array) -> tuple[Array, Array]:
    """(coef, intercept) as users see them: a binary model has no class axis."""
    if theta.shape[-2] == 1:
        theta = theta[..., 0, :]
    return theta[..., 1:], theta[..., 0]


def _check(options: SolverOptions, lasso: bool) -> None:
    solver = options.solver
    if lasso and solver not in ("auto", "newton"):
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
    if options.batch_size is not None and solver in ("auto", "newton", "lbfgs"):
        raise ValueError(f'batch_size is for "gradient" and Optax solvers, not for {solver!r}.')
