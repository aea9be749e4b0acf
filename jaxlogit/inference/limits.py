"""Which rows have a limiting probability, where the classes are separated.

The likelihood approaches its supremum along every direction in a cone. A margin, the difference
of two classes' scores, has a finite limit if none of those directions changes it. It tends to
infinity along all of them if it is a non-negative combination of the training rows' margins
(Farkas's lemma). Any other margin depends on the direction, which the data do not choose.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxlogit.data.checks import dense
from jaxlogit.engine import tuning
from jaxlogit.engine.diagnosis.separation import Search
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.source import Matrix
from jaxlogit.inference import cone
from jaxlogit.inference.information import is_settled

_SATURATED = 15.0  # a margin at which a probability is within 1e-6 of its limit
_FAR = 40.0  # one at which it rounds to its limit
_MOST_CELLS = 2**19  # of generators. Leaving out the innermost can only narrow the cone.


@dataclass(frozen=True)
class Limit:
    """The limit of a separated fit. Rows are designs (n, p) in the frame of the fit's rows."""

    space: np.ndarray  # (classes, p, k): the directions that the overlapping rows leave open
    tolerance: float  # of the space's entries
    direction: np.ndarray  # (k,): one that widens every margin that the space moves
    generators: np.ndarray  # (g, k): the training rows' margins in that space

    @classmethod
    def of(cls, estimate: Estimate) -> "Limit | None":
        """Return None unless the fit is at the limit of a model that separation explains."""
        found, layout = estimate.separation, estimate.layout
        if found is None or not is_settled(estimate):
            return None
        null, k = found.undetermined, found.undetermined.vectors.shape[1]
        direction = cone.unit_vectors((found.direction * null.lengths)[None] @ null.orthonormal)[0]
        space = layout.coefficients(null.vectors.T).transpose(1, 2, 0)
        rest = null.tolerance, direction, np.zeros((0, k))
        limit = cls(_for_each_class(space), *rest)
        if layout.has_cuts:
            space = space.repeat(layout.n_params, axis=0)
            space[:, 0] = -layout.params(null.vectors.T).T
            limit = OrdinalLimit(space, *rest, layout.params(estimate.run.point.theta))
        search = Search.after(found, layout)
        distinct = cone.outermost(
            cone.unit_vectors(search.outermost(found, _MOST_CELLS // k)), direction
        )
        return replace(limit, generators=cone.simplified(distinct, direction))

    def finite_margins(self, design: np.ndarray) -> np.ndarray:
        """Return, as (n, classes), the rivals that stay within reach of a row's leading class."""
        finite = ~self.moves_margins(design, design)
        finite[np.arange(len(design)), self._leaders(design)] = False
        return finite

    def moves_margins(self, design: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Return, as (n, classes), the margins that a change, (n, p) or (1, p), takes to ±∞."""
        return np.asarray(self._margins(design, change).any(-1))

    def scores(self, design: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Return scores (n, K) that give the limiting probabilities, or NaN if there are several.

        They are the `fitted` ones, except for a row that those leave short of its limit.
        """
        margins, scores = self._margins(design, design), _for_each_class(fitted.T).T
        loses = margins.any(-1)
        best = np.where(loses, -np.inf, scores).max(1, keepdims=True)
        scores = np.where(loses & (best - scores < _SATURATED), best - _FAR, scores)
        scores[self._open_rows(margins)] = np.nan
        return scores if fitted.shape[1] > 1 else scores[:, 1:] - scores[:, :1]

    def _open_rows(self, margins: np.ndarray) -> np.ndarray:
        """Return the indices of the rows that have a margin outside the cone."""
        moves = margins.any(-1)
        vectors, places = np.unique(cone.unit_vectors(margins[moves]), axis=0, return_inverse=True)
        order = np.argsort(-vectors @ self.direction)  # the innermost settle the most
        is_open = cone.outside(vectors[order], self.generators)[np.argsort(order)]
        return np.nonzero(moves)[0][is_open[places.ravel()]]

    def _leaders(self, design: np.ndarray) -> np.ndarray:
        """Return for each row a class whose score rises fastest along the direction."""
        return np.asarray((design @ (self.space @ self.direction).T).argmax(1))

    def _margins(self, design: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the part in the space, (n, classes, k), of `rows`' margins, without its noise.

        Each is between a class and the one that leads in that row of `design`.
        """
        along = np.moveaxis(rows @ self.space, 0, 1)
        along = np.broadcast_to(along, (len(design), *along.shape[1:]))
        margins = along[np.arange(len(design)), self._leaders(design)][:, None] - along
        return self._without_noise(margins, rows)

    def _without_noise(self, margins: np.ndarray, rows: np.ndarray) -> np.ndarray:
        noise = self.tolerance * (abs(rows) @ abs(self.space)).max((0, 2))
        return margins * (abs(margins).max(-1) > noise[:, None])[..., None]


@dataclass(frozen=True)
class OrdinalLimit(Limit):
    """A margin is the score's distance from a cut, and `space` has a row for each cut."""

    cuts: np.ndarray  # in the units of the fitted scores

    def finite_margins(self, design: np.ndarray) -> np.ndarray:
        return ~self.moves_margins(design, design)

    def scores(self, design: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        margins = self._margins(design, design)
        sides = self._sides(design) * margins.any(-1)
        low = np.where(sides > 0, self.cuts, -np.inf).max(1, keepdims=True)
        high = np.where(sides < 0, self.cuts, np.inf).min(1, keepdims=True)
        is_short = np.minimum(fitted - low, high - fitted) < _SATURATED
        # One score serves all cuts, so it can be moved only if no margin is to stay as it is.
        can_move = sides.all(1, keepdims=True) & (high - low > 2 * _SATURATED)
        room = np.minimum((high - low) / 2, _FAR)
        moved = np.where(can_move, np.clip(fitted, low + room, high - room), np.nan)
        scores = np.where(is_short, moved, fitted)
        scores[self._open_rows(margins)] = np.nan
        return scores

    def _sides(self, design: np.ndarray) -> np.ndarray:
        """Return, as (n, cuts), 1 where the direction takes a row above a cut, and else -1."""
        return np.where(design @ (self.space @ self.direction).T > 0, 1, -1)

    def _margins(self, design: np.ndarray, rows: np.ndarray) -> np.ndarray:
        along = np.moveaxis(rows @ self.space, 0, 1)
        return self._without_noise(self._sides(design)[..., None] * along, rows)


class DataLimit(NamedTuple):
    """A `Limit` for rows in the data's own units, which reads only the columns that diverge."""

    columns: np.ndarray
    centre: np.ndarray  # of those columns
    limit: Limit

    @classmethod
    def of(cls, estimate: Estimate) -> "DataLimit | None":
        if (limit := Limit.of(estimate)) is None:
            return None
        (centre, basis), space = estimate.source.frame, limit.space.copy()
        if basis is not None:
            space[:, 1:] = basis @ space[:, 1:]
        columns = np.flatnonzero(space[:, 1:].any((0, 2)))
        space = space[:, np.append(0, columns + 1)]
        if isinstance(limit, OrdinalLimit):
            limit = replace(limit, cuts=estimate.layout.params(estimate.theta))
        return cls(columns, np.asarray(centre)[columns], replace(limit, space=space))

    def scores(self, X: Matrix, fitted: np.ndarray) -> np.ndarray:
        """Return `Limit.scores` for rows of X."""
        classes, p, k = self.limit.space.shape
        scores, step = np.empty_like(fitted), max(tuning.CHUNK_CELLS // max(p, classes * k), 256)
        for rows in (slice(start, start + step) for start in range(0, len(scores), step)):
            design = np.insert(dense(X[rows][:, self.columns]) - self.centre, 0, 1, axis=1)
            scores[rows] = self.limit.scores(design, fitted[rows])
        return scores

    def reveals_rows(self, n_rows: int) -> bool:
        """Whether the generators are training rows, and not just a bound for each direction."""
        count, k = self.limit.generators.shape
        return count > k or 2 * count > n_rows

    def to_json(self) -> dict[str, object]:
        return {"columns": self.columns, "centre": self.centre, **vars(self.limit)}

    @classmethod
    def from_json(cls, saved: dict[str, object]) -> "DataLimit":
        values = {name: np.array(x, float) for name, x in saved.items()}
        tolerance = float(values["tolerance"])
        parts = values["space"], tolerance, values["direction"], values["generators"]
        limit = OrdinalLimit(*parts, values["cuts"]) if "cuts" in values else Limit(*parts)
        return cls(values["columns"].astype(int), values["centre"], limit)


def _for_each_class(values: np.ndarray) -> np.ndarray:
    """Give a binary model's first class its zeros, along the first axis."""
    return np.concatenate([np.zeros_like(values), values]) if len(values) == 1 else values
