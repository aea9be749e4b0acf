"""What reading an input gives: rows to learn from, or rows to predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlogit.data.checks import stacked
from jaxlogit.data.outcome import Outcome

if TYPE_CHECKING:
    import pandas as pd

    from jaxlogit.data.recipe import Recipe

RowFields = dict[str, Any]  # the fields of a Dataset, but for its encoding


class Learnt(NamedTuple):
    """The makings of an Encoding, and the training rows."""

    terms: tuple[str, ...]
    outcome: Outcome
    rows: RowFields
    intercept: bool
    recipe: "Recipe | None" = None
    columns: Mapping[str, str] = {}  # of the target and the row columns that were given by name


@dataclass(frozen=True)
class Design:
    """Rows to predict. Where `complete` is False, a value was missing and was filled with 0."""

    X: Any
    offset: np.ndarray | None = None
    complete: np.ndarray | None = None
    n_unseen: int = 0  # how many rows are incomplete for a level that the fit never saw
    kept: "pd.DataFrame | None" = None  # the input's columns that were asked for
    groups: np.ndarray | None = None  # each row's label, for a model of groups

    @property
    def is_complete(self) -> np.ndarray:
        return np.ones(self.X.shape[0], bool) if self.complete is None else self.complete

    @classmethod
    def joined(cls, designs: Sequence["Design"]) -> "Design":
        if len(designs) == 1:
            return designs[0]
        complete = np.concatenate([d.is_complete for d in designs])
        offsets = [d.offset for d in designs if d.offset is not None]
        return cls(
            stacked([d.X for d in designs]),
            np.concatenate(offsets) if offsets else None,
            None if complete.all() else complete,
            sum(d.n_unseen for d in designs),
        )
