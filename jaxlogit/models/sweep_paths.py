"""Members of a sweep that differ only in their penalty, under the default solver: a path."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxlogit.core.arrays import take
from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine import tuning
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.engine.penalties import PathFinder
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.verdict import wants_only_optimum
from jaxlogit.models.members import Member, MemberFit, with_model_settings
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code, Trace
from jaxlogit.solvers.method import stopping_rule

_MOST_STEPS = 10  # fits of the path in one member's trace


def fit_as_paths(
    problem: Problem, solving: SolverOptions, members: list[Member]
) -> dict[int, MemberFit]:
    """Return the fits of those members that lie on a path, by their index."""
    if not wants_only_optimum(replace(solving, trace=False)) or solving.init is not None:
        return {}
    groups: dict[tuple[tuple[str, float], ...], dict[float, int]] = defaultdict(dict)
    for index, member in enumerate(members):
        if "penalty" in member and not {"max_steps", "batch_size"} & member.keys():
            others = tuple(each for each in member.items() if each[0] not in ("penalty", "seed"))
            groups[others][problem.varied(penalty=member["penalty"]).options.penalty] = index
    found: dict[int, MemberFit] = {}
    for others, indices in groups.items():
        settings = dict(others)
        own = replace(solving, tol=settings.pop("tol", solving.tol))
        varied, strengths = with_model_settings(problem, settings), sorted(filter(None, indices))
        if len(strengths) < 2 or not varied.is_concave:  # then a start may decide the optimum
            continue
        fits = dict(_along_path(varied, own, np.array(strengths[::-1], float)))
        if fits and 0 in indices:
            fits[0] = fit_one(varied.varied(penalty=0), own)
        found |= {indices[strength]: MemberFit.of(each) for strength, each in fits.items()}
    return found


def _along_path(
    problem: Problem, solving: SolverOptions, strengths: np.ndarray
) -> Iterator[tuple[float, Estimate]]:
    """Yield those that converge. A trace leads from the start, through the last few fits."""
    finder = PathFinder(problem)
    options = replace(solving, tol=stopping_rule(solving).tol, trace=False)
    if not finder.can_share_passes(options):
        return
    path, unit = finder.solve(strengths, options), finder.objective.penalty
    thetas = np.vstack([problem.start, problem.source.frame.from_data(unit.layout, path.thetas)])
    plain = replace(finder.objective, penalty=problem.penalty(0.0)._replace(free=unit.free))
    losses = list(_points(plain, thetas))
    passes = np.append(1, 1 + np.cumsum(np.maximum(path.steps, 1)))
    for last, (strength, status) in enumerate(zip(strengths, path.statuses, strict=True), 1):
        if status != Status.CONVERGED:
            continue
        own, penalty = problem.varied(penalty=float(strength)), unit.scaled(strength)
        steps = [0, *range(max(last - _MOST_STEPS, 0) + 1, last + 1)]
        points = [
            each._replace(
                value=each.loss + penalty.value(each.theta),
                gradient=each.gradient + penalty.ridge * each.theta,
            )
            for each in (losses[step] for step in (steps if solving.trace else [last]))
        ]
        slopes = [penalty.least_subgradient(each.theta, each.gradient) for each in points]
        values = np.array([each.value for each in points])
        trace = Trace(values, np.linalg.norm(slopes, axis=1), passes[steps])
        run = Run(points[-1], Code.CONVERGED, len(steps) - 1, thetas[last])
        run = run._replace(trace=trace) if solving.trace else run
        yield strength, Estimate.regular(own, replace(plain, penalty=penalty), run)


def _points(objective: Objective, thetas: np.ndarray) -> Iterator[Point]:
    """Evaluate each theta, several to a pass."""
    size = max(tuning.MOST_FITS // objective.layout.n_scores, 1)
    for first in range(0, len(thetas), size):
        points = objective.evaluate(thetas[first : first + size])
        yield from (take(points, index) for index in range(len(points.theta)))
