"""Which rows have a score that the data determine, where some columns are aliased.

A row is estimable if it lies in the span of the design's rows, which is to say that it is
orthogonal to the design's null space (Searle, Linear Models, 1971, section 5.4).
"""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.engine import tuning
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import StoredBlock
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Matrix
from jaxlogit.inference.information import identified

# Each is a share of an aliased column's spread.
_SLACK = 1e-6  # by which a row may miss the span
_NOISE = 1e-10  # below which another column has no part in it


class Span(NamedTuple):
    """The span of the training rows, as one linear constraint for each aliased column."""

    constraints: np.ndarray  # (k, p), the intercept first: each is 0 on every training row
    tolerances: np.ndarray  # (k,)

    @classmethod
    def of(cls, estimate: Estimate) -> "Span | None":
        """Return the span in the frame of the fit's rows, or None if it holds every row."""
        if not estimate.aliased.any():
            return None
        layout, source, model = estimate.layout, estimate.source, estimate.objective.model
        aliased = layout.columns_in(estimate.aliased)
        # A penalty determines its own columns, and an ordered model's cuts act as an intercept.
        kept = layout.columns_in(identified(estimate) & estimate.objective.penalty.unpenalised)
        kept[0] |= model.signature.outcome == "ordered" and layout.n_params > 0

        gram = source.total_in_place(lambda block: block.gram(1.0 * (block.weight > 0)))
        lengths = np.sqrt(np.diagonal(gram))
        scales = np.where(lengths > 0, lengths, 1)
        cosines = gram / np.outer(scales, scales)
        parts = np.linalg.solve(cosines[np.ix_(kept, kept)], cosines[np.ix_(kept, aliased)]).T
        constraints = np.zeros((len(parts), layout.width))
        constraints[np.arange(len(parts)), aliased] = 1
        constraints[:, kept] = np.where(abs(parts) > _NOISE, -parts, 0) / scales[kept]
        constraints[:, kept] *= scales[aliased, None]

        def squares(block: StoredBlock) -> np.ndarray:
            return np.square(block.product(constraints)[:, block.weight > 0]).sum(1)

        rounding = np.sqrt(
            source.total_in_place(squares, len(constraints))
        )  # no row misses by more
        return cls(constraints, 2 * rounding + _SLACK * lengths[aliased] / lengths[0])

    def to_data(self, frame: Frame) -> "Span":
        """Return a span of this frame in the data's own units."""
        layout = Layout(1, self.constraints.shape[1])
        return self._replace(constraints=frame.to_data(layout, self.constraints))

    def excludes(self, X: Matrix, intercept: float = 1.0) -> np.ndarray:
        """Return which rows of X lie outside. A difference of two rows has an `intercept` of 0."""
        used = np.flatnonzero(self.constraints[:, 1:].any(0))
        slopes, constants = self.constraints[:, 1:][:, used].T, intercept * self.constraints[:, 0]
        precision = 1e-6 if X.dtype.kind == "f" and X.dtype.itemsize < 8 else 1e-12
        outside = np.zeros(X.shape[0], bool)
        step = max(tuning.CHUNK_CELLS // max(slopes.shape), 256)
        for start in range(0, len(outside), step):
            rows = X[start : start + step]
            rows = (rows if hasattr(rows, "indptr") else np.asarray(rows))[:, used].astype(float)
            allowed = self.tolerances + precision * (abs(rows) @ abs(slopes) + abs(constants))
            outside[start : start + step] = (abs(rows @ slopes + constants) > allowed).any(1)
        return outside

    def to_json(self) -> dict[str, list[float]]:
        """Most constraints are on a few columns, so only their non-zeros are kept."""
        places = np.flatnonzero(self.constraints)
        return {
            "places": places.tolist(),
            "values": self.constraints.ravel()[places].tolist(),
            "tolerances": self.tolerances.tolist(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, list[float]], width: int) -> "Span":
        tolerances = np.array(saved["tolerances"], float)
        if len(tolerances) > width:
            raise ValueError("the aliased columns do not match the terms")
        constraints = np.zeros((len(tolerances), width))
        constraints.flat[np.array(saved["places"], int)] = saved["values"]
        return cls(constraints, tolerances)
