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
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.verdict import needs_proof
from jaxlogit.options import ModelOptions, SolverOptions
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.lbfgs import LBFGS
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.method import stopping_rule
from jaxlogit.solvers.preconditioners import preconditioner_of

_NEWTON_STEPS = 6  # its Hessian is approximate, so L-BFGS takes over once it is near
_STEPS_PER_HESSIAN = 20
_NEAR = 1e-3  # an error
_HIGH_LEVERAGE = 0.02  # a row that has more may give the penalised likelihood a second peak


@jax.tree_util.register_static
@dataclass(frozen=True)
class Jeffreys:
    """The `Prior` of Firth's method. It needs the information, and then a second pass."""

    def request(self, request: Request) -> Request:
        return HESSIAN

    def terms(
        self, objective: Objective, point: Point, request: Request
    ) -> tuple[Array, Array, Array | None]:
        free, layout = objective.penalty.free, objective.layout
        lower = cholesky(restrict(point.known_hessian, 0.0, free))
        is_sound = np.isfinite(lower).all((-2, -1), keepdims=True)
        root = np.linalg.inv(np.where(is_sound, lower, np.eye(layout.size))) * free
        root /= np.sqrt(point.weight)[..., None, None]
        slope, curvature = objective.rows.sum(
            _sums, objective.model, layout, request, point.theta, root, width=point.theta.size
        )
        return -np.log(lower.diagonal(0, -2, -1)).sum(-1), slope, curvature


def _sums(
    block: Block, model: RowModel, layout: Layout, request: Request, theta: Array, root: Array
) -> tuple[Array, Array | None]:
    """Return Σ h (p - 1/2) x, for leverages h, which is the gradient of Firth's term.

    For its Hessian, each row gains its leverage as weight. That is exact in a saturated model.
    """
    terms = terms_at(block, model, layout, HESSIAN, theta)
    residual, variance = terms.gradient[..., 0, :], terms.known_hessian[..., 0, 0, :]
    xp = namespace(residual)
    whitened, weight = block.product(root), xp.where(block.weight > 0, block.weight, 1)
    leverage = xp.where(
        variance > 0, variance * xp.einsum("...pn,...pn->...n", whitened, whitened), 0
    )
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
    plain = Objective(problem.family.model, source, penalty)
    starts = (
        _starts(plain)
        if start is None
        else [source.frame.from_data(problem.layout, start * penalty.free)]
    )
    objective = replace(plain, prior=Jeffreys())
    runs = [_minimise(objective, stopping, theta) for theta in starts]
    run = min(
        runs,
        key=lambda run: float(
            np.nan_to_num(run.point.value, nan=np.inf) + 1e-12 * (run.code != Code.CONVERGED)
        ),
    )
    return Estimate(problem, objective, run, rank.aliased, np.zeros(problem.layout.size, int))


def _starts(plain: Objective[Source]) -> list[np.ndarray]:
    """Return the plain fit if there is one, and zero unless that could lead to no other peak."""

    def most_leverage(block: DesignBlock) -> float:
        squares = np.square(block.design[:, plain.penalty.free]).sum(1)
        return (block.weight * squares)[block.weight > 0].max(initial=0)

    zero, rough = np.zeros(plain.layout.size), Stopping(1e-4, 60)
    run = minimise(plain, plan(plain, True), rough, zero, is_cold=True)
    is_safe = max(plain.rows.collect(most_leverage)) < _HIGH_LEVERAGE * run.point.weight
    if not np.isfinite(replace(plain, prior=Jeffreys()).evaluate(run.target).value):
        return [zero]
    return [run.target] if is_safe and run.steps < 12 else [zero, run.target]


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
    is_known = options.solver in ("auto", "newton", "lbfgs")
    if not is_known or options.batch_size is not None or options.learning_rate is not None:
        raise ValueError(
            "firth=True takes Newton steps and then L-BFGS steps. Leave out solver, "
            "learning_rate and batch_size."
        )
