"""Firth's (1993) bias reduction: add half the log-determinant of the information to the likelihood.

For the logistic model that is the Jeffreys prior, and its maximum is finite even where the classes
are separated (Heinze and Schemper, 2002).
"""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxlogit.core.arrays import Array, cholesky, namespace
from jaxlogit.core.derivatives import terms_at
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.penalty import restrict
from jaxlogit.core.row_derivatives import GRADIENT, GRADIENT_ALONE, HESSIAN, Request
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Block
from jaxlogit.engine.diagnosis.rank import find_rank, well_conditioned
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.minimise import minimise, newton
from jaxlogit.engine.plan import plan
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.verdict import needs_proof
from jaxlogit.options import SECOND_ORDER, ModelOptions, SolverOptions
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.lbfgs import LBFGS
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.method import stopping_rule
from jaxlogit.solvers.preconditioners import preconditioner_of

_NEWTON_STEPS = 6  # its Hessian is approximate, so L-BFGS takes over once it is near
_STEPS_PER_HESSIAN = 20
_NEAR = 1e-3  # an error
_ROUGH = Stopping(1e-4, 60)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Jeffreys:
    """The `Prior` of Firth's method. It needs the information, and then a second pass."""

    def request(self, request: Request) -> Request:
        return HESSIAN

    def terms(
        self, objective: Objective, point: Point, request: Request
    ) -> tuple[Array, Array, Array | None]:
        layout, (lower, root) = objective.layout, _factors(objective, point)
        slope, curvature = objective.rows.sum(
            _sums, objective.model, layout, request, point.theta, root, width=point.theta.size
        )
        return -np.log(lower.diagonal(0, -2, -1)).sum(-1), slope, curvature


def has_one_peak(objective: Objective, theta: Array) -> Array:
    """Whether the variance of every row's score is below 2, for each fit.

    Firth's term cancels at most half that variance as a share of the row's curvature, so the
    objective is then convex there. Second peaks come from rows for which it is far larger.
    """
    lower, root = _factors(objective, replace(objective, prior=None).evaluate(theta, HESSIAN))
    count = objective.rows.sum(_uncertain_rows, root, width=theta.size)
    return (count == 0) & np.isfinite(lower).all((-2, -1))


def _uncertain_rows(block: Block, root: Array) -> Array:
    return (~(_squared_lengths(block, root) < 2) & (block.weight > 0)).sum(-1)


def _factors(objective: Objective, point: Point) -> tuple[Array, Array]:
    """Return the mean information's Cholesky factor, and R such that RᵀR is the covariance."""
    free = objective.penalty.free
    lower = cholesky(restrict(point.known_hessian, 0.0, free))
    is_sound = np.isfinite(lower).all((-2, -1), keepdims=True)
    root = np.linalg.inv(np.where(is_sound, lower, np.eye(len(free)))) * free
    return lower, root / np.sqrt(point.weight)[..., None, None]


def _squared_lengths(block: Block, root: Array) -> Array:
    """Return the variance of each row's score."""
    whitened = block.product(root)
    return namespace(whitened).einsum("...pn,...pn->...n", whitened, whitened)


def _sums(
    block: Block, model: RowModel, layout: Layout, request: Request, theta: Array, root: Array
) -> tuple[Array, Array | None]:
    """Return Σ h (p - 1/2) x, for leverages h, which is the gradient of Firth's term.

    For its Hessian, each row gains its leverage as weight. That is exact in a saturated model.
    """
    terms = terms_at(block, model, layout, HESSIAN, theta)
    residual, variance = terms.gradient[..., 0, :], terms.known_hessian[..., 0, 0, :]
    xp = namespace(residual)
    weight = xp.where(block.weight > 0, block.weight, 1)
    leverage = xp.where(variance > 0, variance * _squared_lengths(block, root), 0)
    gradient = block.weighted_sum(leverage * (block.y + residual / weight - 0.5))
    return gradient, block.gram(leverage * variance / weight) if request.hessian else None


def fit_firth(problem: Problem, options: SolverOptions, start: np.ndarray | None) -> Estimate:
    """Return Firth's estimate, from a start in the data's units or else from the likeliest ones."""
    check_firth(problem, options)
    penalty, stopping = problem.penalty(0), stopping_rule(options)
    needs_proof(penalty)  # refuses more coefficients than a Hessian can hold
    problem.refuse_unusable_columns()
    rank = find_rank(problem.source, penalty.free)
    penalty = penalty._replace(free=penalty.free & ~rank.aliased)
    # Even mild collinearity lets the rounding of the log-determinant stall the solver.
    frame = well_conditioned(problem.source.frame, rank.gram, penalty.free, least_pivot=1e-3)
    source = problem.source if frame is problem.source.frame else problem.source.reframed(frame)
    objective = Objective(problem.family.model, source, penalty, Jeffreys())
    if start is None:
        run = _highest_peak(objective, stopping)
    else:
        run = _minimise(objective, stopping, frame.from_data(problem.layout, start * penalty.free))
    return Estimate(problem, objective, run, rank.aliased, np.zeros(problem.layout.size, int))


def _highest_peak(objective: Objective[Source], stopping: Stopping) -> Run:
    """Start from the plain fit, and if there may be another peak, from zero as well."""
    plain, zero = replace(objective, prior=None), np.zeros(objective.layout.size)
    fitted = minimise(plain, plan(plain, True), _ROUGH, zero, is_cold=True).target
    if not np.isfinite(objective.evaluate(fitted).value):
        return _minimise(objective, stopping, zero)
    near = _minimise(objective, stopping, fitted)
    if near.code == Code.CONVERGED and has_one_peak(objective, near.point.theta):
        return near
    return min(
        (_minimise(objective, stopping, zero), near),
        key=lambda run: float(
            np.nan_to_num(run.point.value, nan=np.inf) + 1e-12 * (run.code != Code.CONVERGED)
        ),
    )


def _minimise(objective: Objective, stopping: Stopping, theta: np.ndarray) -> Run:
    most = stopping.max_steps
    run = newton(objective, stopping._replace(max_steps=min(_NEWTON_STEPS, most)), theta)
    while run.steps < most and (
        run.code == Code.MAX_STEPS or (run.code == Code.CONVERGED and not stopping.early)
    ):
        point = objective.evaluate(run.point.theta, HESSIAN)
        # Near the optimum, changes in the log-determinant are lost to rounding, but not its slopes.
        request = GRADIENT_ALONE if run.error < _NEAR else GRADIENT
        solver = LBFGS(
            preconditioner_of(HESSIAN, point.known_hessian, objective.penalty), request=request
        )
        some = stopping._replace(max_steps=min(_STEPS_PER_HESSIAN, most - int(run.steps)))
        run = run.then(run_on_host(solver, objective, some, point))
        if request is GRADIENT_ALONE:
            run = run._replace(point=objective.evaluate(run.point.theta))
    return run


def check_firth_options(options: ModelOptions) -> None:
    """Refuse what needs no data to be seen."""
    if options.penalty > 0 or options.prior is not None:
        raise ValueError(
            "firth=True is a penalty of its own. Leave out penalty and prior, or firth."
        )


def check_firth(problem: Problem, options: SolverOptions) -> None:
    """Refuse a model or a solver that Firth's method cannot go with."""
    family = problem.family
    if family.model.n_classes > 2:
        raise ValueError(
            f"firth=True is for two classes, but the target has {family.model.n_classes}. "
            "For finite estimates use a penalty, such as penalty=1e-3."
        )
    if not family.takes_firth:
        raise ValueError("firth=True is for the logistic likelihood only. Leave out likelihood.")
    check_firth_options(problem.options)
    is_known = options.solver in SECOND_ORDER
    if not is_known or options.batch_size is not None or options.learning_rate is not None:
        raise ValueError(
            "firth=True takes Newton steps and then L-BFGS steps. Leave out solver, "
            "learning_rate and batch_size."
        )
