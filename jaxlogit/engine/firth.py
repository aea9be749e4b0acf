"""Firth's bias reduction: maximise the log-likelihood plus half the log-determinant of the
information. The maximum is finite even where the classes are separated."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array, cholesky, namespace
from jaxlogit.core.derivatives import EXACT, Curvature, over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.core.rows import Rows
from jaxlogit.engine.diagnosis.rank import find_rank
from jaxlogit.engine.estimate import Estimate, estimate, initial_theta, needs_proof
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.runs import Run, run_on_host
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.method import stopping_rule
from jaxlogit.solvers.metric import Factored, hessian, metric_of
from jaxlogit.solvers.newton import Newton
from jaxlogit.solvers.quasi_newton import QuasiNewton

_NEWTON_STEPS = 6  # its curvature is approximate, so L-BFGS takes over once it is near
_STEPS_PER_METRIC = 20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Jeffreys:
    """An Objective with the Jeffreys prior as its penalty. An evaluation is two passes."""

    plain: Objective

    @property
    def penalty(self) -> Penalty:
        return self.plain.penalty

    def evaluate(self, theta: Array, curvature: Curvature | None = None) -> Point:
        plain = self.plain
        point, xp = plain.evaluate(theta, EXACT), namespace(theta)
        lower = cholesky(hessian(point.curvature, plain.penalty))
        is_sound = xp.isfinite(lower).all()
        root = xp.linalg.inv(xp.where(is_sound, lower, xp.eye(len(lower)))) * plain.penalty.free
        slope, bend = plain.rows.sum(
            _jeffreys_sums, plain.likelihood, curvature, theta, root / point.weight**0.5
        )
        return point._replace(
            value=point.value - xp.log(xp.diagonal(lower)).sum() / point.weight,
            gradient=point.gradient - plain.penalty.free * slope / point.weight,
            curvature=None if bend is None else point.curvature + bend / point.weight,
        )


def _jeffreys_sums(
    block: Rows, likelihood: Likelihood, curvature: Curvature | None, theta: Array, root: Array
) -> tuple[Array, Array | None]:
    """With I⁻¹ = rootᵀroot held still, d log det I = d Σ bend(score) xᵀI⁻¹x."""

    def bend(scores: Array, label: Array) -> Array:
        return -jax.hessian(likelihood)(scores, label)[0, 0]

    spread = (block._replace(offset=None).scores(root) ** 2).sum(0)
    leverage, slopes = over_rows(
        jax.value_and_grad(bend), block.scores(theta), block.y, block.weight * spread
    )
    if curvature is None:
        return block.pull(slopes) / 2, None
    # As if each row gained its leverage as weight, which is exact for a saturated model.
    bends = over_rows(bend, block.scores(theta), block.y, leverage)
    return block.pull(slopes) / 2, block.gram(jnp.atleast_2d(bends))


def estimate_model(problem: Problem, options: SolverOptions) -> Estimate:
    """With Firth's penalty, if the model asks for it."""
    return (estimate_firth if problem.model.firth else estimate)(problem, options)


def estimate_firth(problem: Problem, options: SolverOptions) -> Estimate:
    """Call under `host_settings`. The Estimate's objective and point are the plain ones."""
    _check(problem, options)
    penalty = problem.penalty(0)
    needs_proof(penalty)  # refuses more coefficients than a Hessian can hold
    problem.refuse_non_finite()
    rank = find_rank(problem.source, penalty.free[0])
    penalty = penalty._replace(free=penalty.free & ~rank.aliased)
    source = problem.source.reframed(rank.frame)
    source = _whitened(source, penalty.free[0])
    plain = Objective(problem.likelihood, source, penalty)
    theta = source.frame.from_data(initial_theta(problem, penalty, options))
    with np.errstate(all="ignore"):
        run = _minimise(Jeffreys(plain), stopping_rule(options), theta)
    run = run._replace(point=plain.evaluate(run.point.theta))
    return Estimate(problem, plain, source, run, rank.aliased, np.zeros(problem.shape, int))


def _minimise(objective: Any, stopping: Stopping, theta: np.ndarray) -> Run:
    def some(solver: Any, point: Point, steps: int) -> Run:
        return run_on_host(solver, objective, stopping._replace(max_steps=steps), point)

    most = stopping.max_steps
    run = some(Newton(), objective.evaluate(theta, EXACT), min(_NEWTON_STEPS, most))
    while run.steps < most and (
        run.code == Code.MAX_STEPS or (run.code == Code.CONVERGED and not stopping.early)
    ):
        point = objective.evaluate(run.point.theta, EXACT)
        solver = QuasiNewton(metric_of(EXACT, point.curvature, objective.penalty))
        run = run.then(some(solver, point, min(_STEPS_PER_METRIC, most - run.steps)))
    return run


def _whitened(source: Source, kept: np.ndarray) -> Source:
    """Orthogonal columns keep the rounding of the log-determinant from stalling the solver."""
    frame, kept = source.frame, kept[1:]
    if not kept.any():
        return source
    gram = source.total(lambda batch: batch.gram(batch.weight[None]))[0]
    factored = Factored.of(gram[1:, 1:][np.ix_(kept, kept)][None] / gram[0, 0])
    basis = np.eye(len(kept))
    basis[np.ix_(kept, kept)] = factored.scale[0][:, None] * np.linalg.inv(factored.lower[0]).T
    return source.reframed(
        Frame(frame.centre, basis if frame.basis is None else frame.basis @ basis)
    )


def _check(problem: Problem, options: SolverOptions) -> None:
    if not problem.likelihood.is_binary:
        raise ValueError(
            f"firth=True is for two classes, but the target has {problem.likelihood.n_scores}. "
            "For finite estimates use a penalty, such as penalty=1e-3."
        )
    if not problem.likelihood.is_logistic:
        raise ValueError("firth=True is for the logistic likelihood only. Leave out likelihood.")
    if problem.model.penalty > 0:
        raise ValueError("firth=True is a penalty of its own. Leave out penalty, or firth.")
    is_known = options.solver in ("auto", "newton", "lbfgs")
    if not is_known or options.batch_size is not None or options.learning_rate is not None:
        raise ValueError(
            "firth=True takes Newton steps and then L-BFGS steps. Leave out solver, "
            "learning_rate and batch_size."
        )
