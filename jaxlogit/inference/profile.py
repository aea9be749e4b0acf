"""Profile likelihood: refit with one coefficient held, for every term and both limits at once."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import EXACT
from jaxlogit.core.objective import Point
from jaxlogit.core.rows import Rows
from jaxlogit.engine import progress
from jaxlogit.engine.batch import in_chunks
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.firth import Jeffreys
from jaxlogit.inference import layout
from jaxlogit.inference.information import Information, Withheld, identified, to_data
from jaxlogit.inference.refits import AXIS, LEAST_ROWS, Shared, chunk_size, refit
from jaxlogit.inference.table import critical_value, p_values
from jaxlogit.solvers.loop import Code, Stopping
from jaxlogit.solvers.quasi_newton import QuasiNewton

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
        with suppress(Withheld):
            profiles = _Profiles(estimate, places)
            found[0, wanted] = _statistics(profiles, values[wanted])
            found[1:, wanted] = _limits(profiles, values[wanted], critical_value(level))
    failed = np.flatnonzero(wanted & np.isnan(found).any(axis=0))
    names = [layout.labels(estimate)["term"][j] for j in failed]
    notes = [f"A limit or test that the profile did not find is blank for {layout.listing(names)}."]
    statistic, lower, upper = found
    columns = {"statistic": statistic, "p_value": p_values(statistic)}
    return columns | {"lower": lower, "upper": upper}, notes if names else []


class _Profiles:
    """Fits in which one coefficient, in the data's units, is held away from its estimate."""

    def __init__(self, estimate: Estimate, places: np.ndarray) -> None:
        self.firth, self.best = estimate.problem.model.firth, estimate.run.point
        information = Information.of(estimate)
        terms = to_data(estimate, np.eye(self.best.theta.size)).T[places]
        pulls = terms @ information.inverse
        self.centres = terms @ self.best.theta.ravel()  # finite, where the estimates may not be
        penalty = estimate.objective.penalty._replace(free=identified(estimate))
        objective = replace(estimate.objective, penalty=penalty)
        if estimate.diverging.any():
            # Diverging terms must be free to follow, but have no curvature left to steer by.
            information = Information.at(objective, objective.evaluate(0 * self.best.theta, EXACT))
            diverges = estimate.diverging.ravel()[places] != 0
            pulls[diverges] = terms[diverges] @ information.inverse
        self.errors = np.sqrt((pulls * terms).sum(axis=1))
        self.paths = pulls / self.errors[:, None]  # how theta follows a move of one standard error
        objective = replace(objective, rows=_padded(estimate))
        if self.firth:
            self.best = Jeffreys(estimate.objective).evaluate(self.best.theta)
        self.objective = Jeffreys(objective) if self.firth else objective
        self.metric, self.terms = Shared(information.root), terms
        self.size = chunk_size(estimate, _MOST_MEMBERS)

    def fit(
        self, terms: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the estimate plus `moves`: the final moves, root deviances and flat gradients."""
        theta, count = self.best.theta, len(terms)
        stopping = _FIRTH_STOPPING if self.firth else _STOPPING

        def run(these: np.ndarray) -> tuple[Point, Array]:
            starts = theta + moves[these].reshape(-1, *theta.shape)
            held = self.terms[terms[these]].reshape(starts.shape)
            return _held_fits(self.objective, self.metric, stopping, starts, held)

        point, code = in_chunks(run, count, self.size)
        deviance = 2 * self.best.weight * np.maximum(point.value - self.best.value, 0)
        return (
            (point.theta - theta).reshape(count, -1),
            np.where(code == Code.CONVERGED, np.sqrt(deviance), np.nan),
            self.best.weight * point.gradient.reshape(count, -1),
        )


@jax.jit
def _held_fits(
    objective: Any, metric: Shared, stopping: Stopping, starts: Array, terms: Array
) -> tuple[Point, Array]:
    """Each member's status, and its last point with the whole gradient: the profile's slope."""

    def run(start: Array, term: Array) -> tuple[Point, Array]:
        path = metric.solve(term) / jnp.vdot(metric.solve(term), term)

        def evaluate(theta: Array) -> Point:
            """With the term put back, since long steps on a flat objective magnify rounding."""
            return objective.evaluate(theta - path * jnp.vdot(term, theta - start))

        def held(theta: Array) -> Point:
            """Without the part of the gradient by which the metric would move the term."""
            point = evaluate(theta)
            gradient = point.gradient - term * jnp.vdot(path, point.gradient)
            return point._replace(gradient=gradient)

        state = refit(QuasiNewton(metric, _DEPTH), held, stopping, start)
        return evaluate(state.point.theta), state.status

    return jax.vmap(run, axis_name=AXIS)(starts, terms)


def _padded(estimate: Estimate) -> Rows:
    """With rows of no weight up to one of a few sizes, so that a new row count rarely compiles."""
    rows, n = estimate.source.whole(), estimate.source.n_rows
    extra = -n % max(2 ** (n.bit_length() - 3), LEAST_ROWS)

    def extended(column: Array, mode: Any = "edge") -> np.ndarray:
        return np.pad(np.asarray(column, float), [(0, extra)] + [(0, 0)] * (column.ndim - 1), mode)

    rows = jax.tree.map(extended, rows)._replace(weight=extended(rows.weight, "constant"))
    return jax.device_put(rows)


def _limits(profiles: _Profiles, values: np.ndarray, target: float) -> np.ndarray:
    """(2, terms), by bracketed Newton steps on the root deviance."""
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
    return profiles.centres + (sides * limits).reshape(2, -1) * profiles.errors


def _statistics(profiles: _Profiles, values: np.ndarray) -> np.ndarray:
    """The signed root deviance of holding each term at zero."""
    terms = np.arange(len(values))
    root = profiles.fit(terms, -(profiles.centres / profiles.errors)[:, None] * profiles.paths)[1]
    if profiles.firth or np.isnan(root).any():  # Firth's objective may have several minima
        from_zero = np.tile(-profiles.best.theta.ravel(), (len(terms), 1))
        root = np.fmin(root, profiles.fit(terms, from_zero)[1])
    return np.sign(values) * root
