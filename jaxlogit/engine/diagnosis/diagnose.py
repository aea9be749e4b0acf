"""The careful route, for a fit that could not prove itself: rank first, then separation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective
from jaxlogit.engine import progress
from jaxlogit.engine.diagnosis.rank import find_rank
from jaxlogit.engine.diagnosis.separation import Search, Separation
from jaxlogit.engine.existence import is_regular, unpenalised
from jaxlogit.engine.routes import run_auto, run_newton
from jaxlogit.engine.runs import Run
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.loop import Code, Stopping

_TOL = 1e-9
_ROUNDS = 25
_STEPS_PER_ROUND = 6
_QUICK_ROUNDS = 4  # before a linear programme is worth its cost


class Diagnosis(NamedTuple):
    source: Source  # in a frame where the design is well conditioned
    aliased: np.ndarray  # (p,)
    free: np.ndarray  # (K, p): without aliased coefficients, and those that hold a limit in place
    diverging: np.ndarray  # (K, p): +1 or -1 for a coefficient, in the data's units, that diverges
    run: Run  # of the logistic likelihood


def diagnose(objective: Objective, source: Source, earlier: np.ndarray | None) -> Diagnosis:
    """Rank and separation belong to the data, so the logistic likelihood settles them for all.

    `earlier` is where a run in this frame ended, if that is worth continuing from.
    """
    progress.note("checking the rank")
    likelihood, penalty = objective.likelihood, objective.penalty
    if not likelihood.is_logistic:
        likelihood = replace(Likelihood.named("zero_one"), grouped=likelihood.grouped)
    rank = find_rank(source, unpenalised(penalty).any(axis=0))
    if rank.aliased.any() or rank.frame is not source.frame:
        source, earlier = source.reframed(rank.frame), None
    penalty = penalty._replace(free=penalty.free & ~rank.aliased)
    objective = Objective(likelihood, source, penalty)
    search = Search(source, unpenalised(penalty), rank.lengths)

    stopping, separation = Stopping(_TOL, _STEPS_PER_ROUND), None
    if earlier is None:
        run = run_auto(objective, source, stopping._replace(max_steps=20), None, cautious=True)
    else:
        run = run_newton(objective, source, stopping, earlier)
    for round_ in range(_ROUNDS):
        if run.code == Code.CONVERGED and (run.proved or is_regular(objective, source, run.point)):
            break
        progress.note("checking for separation")
        theta, is_settled = run.point.theta, run.code in (Code.CONVERGED, Code.STALLED)
        found = search.find(theta, thorough=is_settled or round_ >= _QUICK_ROUNDS)
        if found is not None and _dimension(found) > _dimension(separation):
            separation, theta = found, found.theta
            free = penalty.free & ~_held(found).reshape(theta.shape)
            free &= search.among | ~penalty.unpenalised  # a limit needs the classes anchored
            objective = replace(objective, penalty=penalty._replace(free=free))
        elif is_settled:
            probe = run_newton(objective, source, Stopping(_TOL, 4 * _STEPS_PER_ROUND), run.leap)
            if not probe.is_below(run):
                break
            theta = probe.point.theta
        run = run.then(run_newton(objective, source, stopping, theta))
    diverging = np.zeros(penalty.free.shape, int)
    if separation is not None:
        diverging = _diverging(separation, source.frame)
    return Diagnosis(source, rank.aliased, objective.penalty.free, diverging, run)


def _dimension(separation: Separation | None) -> int:
    return 0 if separation is None else separation.undetermined.vectors.shape[1]


def _held(separation: Separation) -> np.ndarray:
    """One coefficient to hold still for each direction that the overlapping rows leave open."""
    from scipy.linalg import qr

    vectors = separation.undetermined.orthonormal
    held = np.zeros(len(vectors), bool)
    held[qr(vectors.T, mode="r", pivoting=True)[1][: vectors.shape[1]]] = True
    return held


def _diverging(separation: Separation, frame: Frame) -> np.ndarray:
    space = separation.undetermined
    vectors = space.vectors.T.reshape(-1, *separation.theta.shape)
    magnitudes = Frame(-abs(frame.centre), None if frame.basis is None else abs(frame.basis))
    noise = 10 * space.tolerance * magnitudes.to_data(abs(vectors)).max(axis=0)
    is_open = abs(frame.to_data(vectors)).max(axis=0) > noise
    return np.where(frame.to_data(separation.direction) < 0, -1, 1) * is_open
