"""One fit, start to finish: make a plan, carry it out, and pass the result to the verdict."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import Penalty
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.firth import fit_firth
from jaxlogit.engine.many import Members, fit_many, unstacked
from jaxlogit.engine.minimise import minimise, with_compiled_pass
from jaxlogit.engine.plan import Plan, plan
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.source import Source
from jaxlogit.engine.verdict import can_diagnose, needs_proof, verdict, wants_only_optimum
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.method import Method, check_solver, starting_point, stopping_rule

_DEFAULTS = SolverOptions()


def fit_one(
    problem: Problem, options: SolverOptions = _DEFAULTS, chosen: Plan | None = None
) -> Estimate:
    """Return the problem's estimate, by the quickest plan unless one is `chosen`.

    Call it under `host_settings`.
    """
    objective = problem.objective()
    check_solver(options, objective.penalty.lasso is not None)
    if problem.options.firth:
        start = None if options.init is None else initial_theta(problem, objective.penalty, options)
        return fit_firth(problem, options, start)
    chosen = chosen or plan(objective, problem.is_concave, options)
    solve = partial(_solve, problem, options, chosen)
    may_separate = needs_proof(objective.penalty) and problem.family.can_separate
    run = solve(objective, may_separate and can_diagnose(objective) and wants_only_optimum(options))
    return verdict(problem, objective, options, run, solve)


def initial_theta(problem: Problem, penalty: Penalty, options: SolverOptions) -> np.ndarray:
    """Return the start, in the data's units, relative to any class that is held at zero."""
    layout = problem.layout
    theta = starting_point(options.init, problem.family.model, layout, problem.start)
    if not np.isfinite(theta).all():
        raise ValueError("init must be finite.")
    return np.where(penalty.free, layout.relative_to(theta, ~penalty.free), problem.start)


def _solve(
    problem: Problem,
    options: SolverOptions,
    chosen: Plan,
    objective: Objective[Source],
    may_give_up: bool = False,
) -> Run:
    """Return the run of the solver that was asked for, in the frame of the objective's rows."""
    source, layout, stopping = objective.rows, problem.layout, stopping_rule(options)
    is_cold = options.init is None
    theta = problem.start if is_cold else initial_theta(problem, objective.penalty, options)
    if chosen.route not in ("lbfgs", "optax"):
        theta = theta if is_cold else source.frame.from_data(layout, theta)
        return minimise(
            objective,
            chosen,
            stopping,
            theta,
            is_cold=is_cold,
            may_give_up=may_give_up,
            trace=options.trace,
        )

    named = replace(options, solver="lbfgs") if chosen.route == "lbfgs" else options
    method = Method.of(named, source.n_rows, layout.size)
    # Gradient steps depend on the coordinates, so they get the data's own.
    own = problem.uncentred() if method.is_first_order else problem.source
    objective, moments = replace(objective, rows=own), problem.moments_in(own.frame)
    theta = own.frame.from_data(layout, theta)
    # A formula's design is sparse unasked, and can be filled in for a method that needs that.
    is_fillable = problem.dataset.table is not None and problem.dataset.grouping is None
    if method.is_first_order and (not own.streamed or (is_fillable and method.batch_size)):
        member = jax.tree.map(lambda each: each[None], Members(theta, moments=moments))
        whole = objective.with_rows(own.whole())
        (run,) = unstacked(fit_many(whole, member, method, stopping, _note_share))
    elif method.batch_size is not None:
        raise ValueError("batch_size needs dense rows in the memory of one process, and no groups.")
    else:
        solver = method.build(objective, lambda: moments, theta)
        passes = with_compiled_pass(objective) if chosen.compiles_pass else objective
        run = run_on_host(
            solver, passes, stopping, passes.evaluate(theta), progress.report, options.trace
        )
    point = source.frame.adopt(layout, run.point, own.frame)
    return run._replace(point=point, target=point.theta)


def _note_share(share: float) -> None:
    progress.note(f"{share:.0%} of max_steps")
