"""Profile likelihood: refit with one coefficient held, for every term and both limits at once."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxlogit.core.derivatives import EXACT
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.firth import Jeffreys
from jaxlogit.engine.threads import check_abandoned, in_shares
from jaxlogit.inference import layout
from jaxlogit.inference.information import Information, identified, to_data
from jaxlogit.inference.refits import Member, chunk_size, in_memory, padded, refit
from jaxlogit.inference.table import critical_value, p_values
from jaxlogit.solvers.loop import Code, Stopping

_STOPPING = Stopping(1e-8, 1000)
_FIRTH_STOPPING = Stopping(1e-6, 1000)  # far out, its log-determinant has no more digits
_ROUNDS = 40
_NEAR = 1e-5  # from here, one more Newton step leaves an error of about its square
_GAP = 0.01
_MOST_MEMBERS = 16
_DEPTH = 20
_FARTHEST = 16  # times a diverging term's distance from zero


def profile(estimate: Estimate, level: float) -> tuple[dict[str, np.ndarray], list[str]]:
    """The statistic (the signed root of the likelihood ratio), p-value and limits; and notes."""
    values = layout.estimates(estimate)
    wanted = ~np.isnan(values)
    found = np.full((3, len(values)), np.nan)
    if wanted.any():
        places = np.flatnonzero(layout.listed(estimate))[wanted]
        found[:, wanted] = _search(
            _Profiles(estimate, places), values[wanted], critical_value(level)
        )
    failed = np.flatnonzero(wanted & np.isnan(found).any(axis=0))
    names = [layout.labels(estimate)["term"][j] for j in failed]
    notes = [f"A limit or test that the profile did not find is blank for {layout.listing(names)}."]
    statistic, lower, upper = found
    columns = {"statistic": statistic, "p_value": p_values(statistic)}
    return columns | {"lower": lower, "upper": upper}, notes if names else []


class _Profiles:
    """Fits in which one coefficient, in the data's units, is held away from its estimate."""

    def __init__(self, estimate: Estimate, places: np.ndarray) -> None:
        self.firth, objective = estimate.problem.model.firth, estimate.objective
        self.best = estimate.run.point
        information = Information.of(estimate)
        terms = to_data(estimate, np.eye(self.best.theta.size)).T[places]
        pulls = terms @ information.inverse
        self.centres = terms @ self.best.theta.ravel()  # finite, where the estimates may not be
        penalty = objective.penalty._replace(free=identified(estimate))
        if estimate.diverging.any():
            # Diverging terms must be free to follow, but have no curvature left to steer by.
            objective = replace(objective, penalty=penalty)
            information = Information.at(objective, objective.evaluate(0 * self.best.theta, EXACT))
            diverges = estimate.diverging.ravel()[places] != 0
            pulls[diverges] = terms[diverges] @ information.inverse
        self.errors = np.sqrt((pulls * terms).sum(axis=1))
        self.paths = pulls / self.errors[:, None]  # how theta follows a move of one standard error
        if self.firth:
            self.best = Jeffreys(objective).evaluate(self.best.theta)
        self.root = information.root
        self.objective = replace(padded(in_memory(estimate)), penalty=penalty)
        normals = terms @ self.root
        self.normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        self.size = chunk_size(estimate, _MOST_MEMBERS)

    def fit(
        self, terms: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the estimate plus `moves`: the final moves, root deviances and flat gradients."""
        theta, count = self.best.theta, len(terms)
        stopping = _FIRTH_STOPPING if self.firth else _STOPPING

        def run(firsts: Iterable[int]) -> dict[int, Any]:
            results = {}
            for first in firsts:
                check_abandoned()
                these = np.minimum(np.arange(first, first + self.size), count - 1)
                starts = theta + moves[these].reshape(-1, *theta.shape)
                members = Member(starts, self.normals[terms[these]])
                results[first] = jax.device_get(
                    refit(self.objective, self.root, members, stopping, self.firth, _DEPTH)[:2]
                )
            return results

        firsts = range(0, count, self.size)
        results = {first: part for share in in_shares(run, firsts) for first, part in share.items()}
        point, code = jax.tree.map(lambda *x: np.concatenate(x)[:count], *map(results.get, firsts))
        deviance = 2 * self.best.weight * np.maximum(point.value - self.best.value, 0)
        return (
            (point.theta - theta).reshape(count, -1),
            np.where(code == Code.CONVERGED, np.sqrt(deviance), np.nan),
            self.best.weight * point.gradient.reshape(count, -1),
        )


def _search(profiles: _Profiles, values: np.ndarray, target: float) -> np.ndarray:
    """(3, terms): the statistics, and the limits by bracketed Newton steps on the root deviance."""
    count = len(values)
    terms, sides = np.tile(np.arange(count), 2), np.repeat([-1.0, 1.0], count)
    paths = sides[:, None] * profiles.paths[terms]
    reach = np.full(2 * count, target)  # in standard errors
    # A diverging term has one limit at most, which is sought from zero.
    diverges, to_zero = np.isinf(values[terms]), abs(profiles.centres / profiles.errors)[terms]
    reach[diverges] = np.maximum(to_zero[diverges], target)
    farthest = np.where(diverges, _FARTHEST * reach, np.inf)
    inside, outside = np.zeros(2 * count), np.full(2 * count, np.inf)
    limits = np.where(sides * values[terms] == np.inf, np.inf, np.nan)
    active = np.flatnonzero(np.isnan(limits))
    for _ in range(_ROUNDS):
        progress.note(f"{len(active)} limits to go")
        now = reach[active]
        moves, root, gradient = profiles.fit(terms[active], now[:, None] * paths[active])
        paths[active] = np.where(np.isnan(root)[:, None], paths[active], moves / now[:, None])
        inside[active] = low = np.where(root < target, now, inside[active])
        high = np.where(root >= target, now, outside[active])
        if profiles.firth:  # a bracket that closes on no limit had its far end on a lesser peak
            high[(root < target - _GAP) & (high < (1 + _GAP / 10) * now)] = np.inf
        outside[active] = high
        with np.errstate(all="ignore"):
            step = now + (target - root) * root / (gradient * paths[active]).sum(axis=1)
        is_near = abs(root - target) < _NEAR
        limits[active[is_near]] = step[is_near]
        is_safe = (low < step) & (step < np.minimum(high, 4 * now))
        reach[active] = np.where(is_safe, step, np.minimum((low + high) / 2, 4 * now))
        # A fit fails when it starts too far out, so the next one starts nearer.
        reach[active] = np.where(np.isnan(root), (low + now) / 2, reach[active])
        active = active[~is_near & (now < farthest[active])]
        if not len(active):
            break
    bounds = profiles.centres + (sides * limits).reshape(2, -1) * profiles.errors
    return np.vstack([_statistics(profiles, values), bounds])


def _statistics(profiles: _Profiles, values: np.ndarray) -> np.ndarray:
    """The signed root deviance of holding each term at zero."""
    terms = np.arange(len(values))
    root = profiles.fit(terms, -(profiles.centres / profiles.errors)[:, None] * profiles.paths)[1]
    if profiles.firth or np.isnan(root).any():  # Firth's objective may have several minima
        from_zero = np.tile(-profiles.best.theta.ravel(), (len(terms), 1))
        root = np.fmin(root, profiles.fit(terms, from_zero)[1])
    return np.sign(values) * root
