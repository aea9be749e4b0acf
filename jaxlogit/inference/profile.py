"""Profile likelihood: refit with one coefficient held, for every term and both limits at once."""

from contextlib import suppress

import numpy as np

from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.firth import has_one_peak
from jaxlogit.engine.refits import refit_holding, refit_to_levels
from jaxlogit.inference import layout
from jaxlogit.inference.information import Information, Withheld, identified, to_data
from jaxlogit.inference.table import critical_value, p_values

_ROUNDS = 40
_NEAR = 1e-5  # from here, one more Newton step leaves an error of about its square
_GAP = 0.01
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
        self.firth, self.best = estimate.problem.options.firth, estimate.run.point
        information, self.start = Information.of(estimate), estimate.problem.start
        self.terms = terms = to_data(estimate, np.eye(estimate.layout.size)).T[places]
        covariances = terms @ information.inverse
        self.centres = terms @ self.best.theta  # finite, where the estimates may not be
        self.objective = objective = estimate.objective.with_free(identified(estimate))
        if estimate.diverging.any():
            # Diverging terms must be free to follow, but have no curvature left to steer by.
            information = Information.at(objective, objective.evaluate(self.start, HESSIAN))
            diverges = estimate.diverging[places] != 0
            covariances[diverges] = terms[diverges] @ information.inverse
        self.errors, self.information = np.sqrt((covariances * terms).sum(axis=1)), information
        # How theta follows a move of one standard error.
        self.paths = covariances / self.errors[:, None]

    def fit(
        self, terms: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the estimate plus `moves`: the final moves, root deviances and summed gradients."""
        best, tol = self.best, 1e-6 if self.firth else 1e-8  # far out, log det has no more digits
        point, converged = refit_holding(
            self.objective, self.information, best.theta + moves, self.terms[terms], tol
        )
        root = np.sqrt(2 * best.weight * np.maximum(point.value - best.value, 0))
        return (
            point.theta - best.theta,
            np.where(converged, root, np.nan),
            best.weight * point.gradient,
        )

    def reach(self, terms: np.ndarray, sides: np.ndarray, target: float) -> np.ndarray:
        """Return each limit's distance in standard errors, or NaN, by solving for it directly."""
        best, normals = self.best, sides[:, None] * self.terms[terms]
        starts = best.theta + target * sides[:, None] * self.paths[terms]
        level = float(best.value + target**2 / (2 * best.weight))
        moves = refit_to_levels(self.objective, starts, normals, level) - best.theta
        return np.vecdot(moves, normals) / self.errors[terms]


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
    if profiles.firth:  # each of its passes takes a Hessian anyway
        limits = profiles.reach(terms, sides, target)
    active = np.flatnonzero(np.isnan(limits))
    for _ in range(_ROUNDS):
        if not len(active):
            break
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
    return profiles.centres + (sides * limits).reshape(2, -1) * profiles.errors


def _statistics(profiles: _Profiles, values: np.ndarray) -> np.ndarray:
    """The signed root deviance of holding each term at zero."""
    terms = np.arange(len(values))
    root = profiles.fit(terms, -(profiles.centres / profiles.errors)[:, None] * profiles.paths)[1]
    has_peaks = profiles.firth and not has_one_peak(profiles.objective, profiles.best.theta)
    if has_peaks or np.isnan(root).any():
        from_zero = np.tile(profiles.start - profiles.best.theta, (len(terms), 1))
        root = np.fmin(root, profiles.fit(terms, from_zero)[1])
    return np.sign(values) * root
