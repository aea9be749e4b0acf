"""Where to compare: the given point, zero, random points and large scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxlogit.verification.function import FlatFunction

MODERATE_SCORE = 8.0  # up to this score, no reasonable formula overflows or loses digits
HUGE_SCORE = 2e3  # past this one, right formulas lose digits too: exp(a - b) for huge a and b
_SMALL_SCORES = (0.41, 1.13, 2.27, 4.93)  # not round, to miss thresholds and poles
_LARGE_SCORES = (15.0, 45.0, 150.0, 1e3, -1e3, 1e6, -1e6, 1e9)


@dataclass(frozen=True, eq=False)
class Probe:
    """A point, with autodiff's value, gradient and Hessian-vector product there."""

    place: str
    x: np.ndarray
    score: float
    autodiff: list[np.ndarray]
    extreme: bool  # chosen for its large scores, far from anything that the caller asked about

    @property
    def is_huge(self) -> bool:
        """Whether rounding is so large here that only an overflow or a known mistake counts."""
        return self.extreme and self.score > HUGE_SCORE


class ScoreScale:
    """Measures points by their largest score, so that probes suit the data's units.

    The design matrix is the largest array, among the arguments and what the function closes over,
    that can multiply the coefficients. Without one, a point's score is its largest entry.
    """

    def __init__(self, function: FlatFunction) -> None:
        size, self._given = len(function.given), function.given
        leaves = sorted(map(np.atleast_2d, function.split(np.arange(size))), key=np.size)[::-1]
        layouts = [layout for leaf in leaves for layout in (leaf, leaf.T)]
        matrices = [a for a in function.arrays if a.ndim == 2 and a.any() and np.isfinite(a).all()]
        matrices.sort(key=np.size, reverse=True)
        pairs = [(X, at) for X in matrices for at in layouts if at.shape[1:] == X.shape[1:]]
        self.design: np.ndarray | None
        self._places: np.ndarray  # of the coefficients in the flat vector, a row for each score
        self.design, self._places = pairs[0] if pairs else (None, leaves[0])
        self.noun = "a score" if pairs else "an entry of w"
        self.units = np.ones(size)
        if self.design is not None:
            spread = np.sqrt(np.square(self.design, dtype=float).mean(axis=0))
            self.units[self._places] = 1 / np.where(spread > 0, spread, 1)
        elif matrices:
            self.units /= max(1.0, np.abs(matrices[0].astype(float)).max())

    def largest(self, x: np.ndarray) -> float:
        """The largest |x_i.w|."""
        if self.design is None:
            return float(np.abs(x / self.units).max())
        others = np.delete(x, self._places.ravel())  # such as a separate intercept
        return float(np.abs(np.append(self.design @ x[self._places].T, others)).max())

    def describe(self, x: np.ndarray) -> str:
        """The size of a point in words, rounded down."""
        size = np.abs(x).max() if self.design is None else self.largest(x)
        return f"{self.noun} of {int(size) if 10 <= size < 1e5 else format(size, '.3g')}"

    def random_direction(self, rng: np.random.Generator) -> np.ndarray:
        """A random point whose largest score is 1."""
        x = rng.normal(size=len(self.units)) * self.units
        return x / self.largest(x)

    def smallest_failing(self, fails: Callable[[np.ndarray], bool], x: np.ndarray) -> np.ndarray:
        """Return the smallest multiple of x or of -x that fails. An exp overflows on one side."""

        def bisect(start: np.ndarray, step: np.ndarray) -> np.ndarray:
            low, high = 1e-12, 1.0
            for _ in range(22):
                middle = np.sqrt(low * high)
                low, high = (low, middle) if fails(start + middle * step) else (middle, high)
            return start + high * step

        # Entries that the design matrix does not multiply, such as cuts, stay as they were given.
        is_scaled = np.isin(np.arange(len(x)), self._places) | (self.design is None)
        start, ray = self._given * ~is_scaled, x * is_scaled
        found = [bisect(start, step) for step in (ray, -ray) if fails(start + step)]
        return min(found or [bisect(0 * x, x)], key=self.largest)


def choose_probes(
    function: FlatFunction, scores: ScoreScale, direction: np.ndarray, large_scores: bool
) -> list[Probe]:
    """Seeded probes. Some may lie outside the function's domain, where its value is not finite."""
    rng, given = np.random.default_rng(0), function.given

    def probe(place: str, x: np.ndarray, extreme: bool = False) -> Probe:
        return Probe(place, x, scores.largest(x), function.value_grad_hvp(x, direction), extreme)

    def inside(x: np.ndarray) -> Probe:
        """The probe at x, moved towards the given point until it is in the domain."""
        for _ in range(20):
            if np.isfinite((found := probe("a random point", x)).autodiff[0]):
                break
            x = given + (x - given) / 3
        return found

    probes = [probe("the given point", given), probe("zero", np.zeros_like(given))]
    probes += [inside(score * scores.random_direction(rng)) for score in _SMALL_SCORES]
    probes += [
        inside(given * rng.lognormal(0, 0.3, len(given)) + scores.random_direction(rng) / 10)
    ]
    if not large_scores:
        return probes
    tail = scores.random_direction(rng)
    probes += [probe(scores.describe(s * tail * 1.0001), s * tail, True) for s in _LARGE_SCORES]
    if not np.isfinite(probes[-1].autodiff[0]) and probes[0].score > 0:  # as for log(w)
        far = given * rng.lognormal(0, 0.3, len(given)) * 1e3 / probes[0].score
        probes.append(probe(scores.describe(far), far, True))
    return probes
