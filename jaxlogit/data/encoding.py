"""What a fit learnt about its input, so that new rows are coded the same way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.data import labels
from jaxlogit.data.checks import ROW_COLUMNS
from jaxlogit.data.peers import Peers
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

if TYPE_CHECKING:
    from jaxlogit.data.dataset import Dataset, Design


@dataclass(frozen=True, eq=False)
class Encoding:
    """The terms and classes of a model, and how to make them from data. It holds no rows.

    `counts`, `weights`, `trials` and `offset` are column names, where they were given as such.
    """

    terms: tuple[str, ...]
    classes: np.ndarray
    positive: Any
    reference: Any
    intercept: bool = True
    missing: Any = "error"
    has_offset: bool = False
    has_trials: bool = False
    target: str | None = None
    counts: str | None = None
    weights: str | None = None
    trials: str | None = None
    offset: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    recipe: Any = None

    @classmethod
    def learn(
        cls, terms: tuple[str, ...], found: labels.Tally, options: DataOptions, **more: Any
    ) -> "Encoding":
        classes, positive, reference = labels.choose_classes(found, options)
        intercept = more.pop("intercept", options.intercept)
        if not terms and not intercept:
            raise DataError("There is nothing to fit: no columns and no intercept.")
        used = options.offset is not None, options.trials is not None
        return cls(terms, classes, positive, reference, intercept, options.missing, *used, **more)

    @property
    def variables(self) -> dict[str, tuple[Any, ...] | None]:
        """The input variables that the terms use, each with its levels, or None if numeric."""
        return dict.fromkeys(self.terms)

    def design(
        self, data: Any, *, offset: Any = None, reading: Mapping[str, Any] | None = None
    ) -> "Design":
        """The design of new data, with one row per input row."""
        from jaxlogit.data.arrays import array_design

        if self.has_offset and offset is None:
            raise DataError("The model was fitted with an offset. Pass offset= for these rows.")
        return array_design(self, data, offset)

    def designs(self, data: Any, **keywords: Any) -> "Iterator[Design]":
        yield self.design(data, **keywords)

    def labelled(self, data: Any, target: Any = None, **columns: Any) -> "Dataset":
        from jaxlogit.data.arrays import load_arrays, matrix_for

        options = DataOptions(missing=self.missing, **columns)
        return load_arrays(matrix_for(self, data), target, options, Peers(), self)

    def to_json(self) -> dict[str, Any]:
        reference = int(np.flatnonzero(self.classes == self.reference)[0])
        saved = {name: getattr(self, name) for name in PLAIN_FIELDS}
        classes = labels.labels_to_json(self.classes)
        return {"terms": list(self.terms), "classes": classes, "reference": reference, **saved}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Encoding":
        classes = labels.labels_from_json(saved["classes"])
        names, reference = classes.tolist(), saved["reference"]
        positive = names[1 - reference] if len(names) == 2 else None
        plain = {name: saved[name] for name in PLAIN_FIELDS}
        return cls(tuple(saved["terms"]), classes, positive, names[reference], **plain)


PLAIN_FIELDS = ("intercept", "missing", "has_offset", "has_trials", "target", *ROW_COLUMNS)
