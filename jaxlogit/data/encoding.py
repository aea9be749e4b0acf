"""What a fit learnt about its input, so that new rows are coded the same way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.data import labels
from jaxlogit.data.checks import ROW_COLUMNS, refuse_other_order
from jaxlogit.data.peers import Peers
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions, check_choice

if TYPE_CHECKING:
    from jaxlogit.data.dataset import Dataset, Design

READING = ("encoding", "decimal", "thousands", "skip", "na_values")
NEEDS_OFFSET = "The model was fitted with an offset. Pass offset= for these rows."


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
    recipe: Any = None  # for a model fitted on a table

    @classmethod
    def learn(
        cls, terms: tuple[str, ...], found: labels.Tally, options: DataOptions, **more: Any
    ) -> "Encoding":
        classes, positive, reference = labels.choose_classes(found, options)
        intercept = bool(more.pop("intercept", options.intercept))
        if not terms and not intercept:
            raise DataError("There is nothing to fit: no columns and no intercept.")
        used = options.offset is not None, options.trials is not None
        return cls(terms, classes, positive, reference, intercept, options.missing, *used, **more)

    @property
    def variables(self) -> dict[str, tuple[Any, ...] | None]:
        """The input variables that the terms use, each with its levels, or None if numeric.

        The baseline level comes first.
        """
        if self.recipe is None:
            return dict.fromkeys(self.terms)
        variables = {
            name: levels and tuple(levels) for name, levels in self.recipe.variables.items()
        }
        for name, levels in self.recipe.levels.items():
            factor = self.recipe.factors[name]
            if variables.get(factor.column):
                variables[factor.column] = tuple(sorted(levels, key=lambda x: x != factor.base))
        return variables

    def design(self, data: Any, *, offset: Any = None) -> "Design":
        """The design of new data, with one row per input row."""
        designs = list(self.designs(data, offset=offset))
        return designs[0] if len(designs) == 1 else type(designs[0]).joined(designs)

    def designs(self, data: Any, *, offset: Any = None, **reading: Any) -> "Iterator[Design]":
        """The same, with files in batches that fit `memory_limit`. There is at least one."""
        from jaxlogit.data import arrays

        refuse_other_order(data, {"offset": offset})
        is_table = arrays.is_table(data)
        if offset is None and self.has_offset:
            if not (is_table and self.offset):
                raise DataError(NEEDS_OFFSET)
            offset = self.offset
        if offset is not None and len(self.classes) > 2:
            raise DataError("An offset needs two classes. Leave out offset.")
        if not is_table:
            return iter([arrays.array_design(self, data, offset)])
        from jaxlogit.data.apply import table_designs

        return table_designs(self, data, offset, reading)

    def labelled(self, data: Any, target: Any = None, **row_columns: Any) -> "Dataset":
        """Held-out rows with their labels, in memory. Column names default to the fit's."""
        from jaxlogit.data import arrays

        given = {role: values for role, values in row_columns.items() if values is not None}
        refuse_other_order(data, {"the target": target, **given})
        if arrays.is_table(data):
            from jaxlogit.data.apply import labelled_table

            dataset = labelled_table(self, data, target, given)
        else:
            X = arrays.matrix_for(self, data)
            dataset = arrays.load_arrays(X, target, self.row_options(given), Peers(), self)
        if len(dataset.y) == 0:
            raise DataError("The data have no complete rows.")
        used = [getattr(dataset, role) for role in ROW_COLUMNS[:3]]
        if not np.all([values > 0 for values in used if values is not None], axis=0).any():
            raise DataError(labels.ALL_ZERO)
        return dataset

    def row_options(self, given: Mapping[str, Any]) -> DataOptions:
        """The row columns of held-out rows, which must suit the model."""
        for role in given:
            check_choice("keyword", role, ROW_COLUMNS)
            if role in ("trials", "offset") and len(self.classes) > 2:
                raise DataError(f"{role} needs two classes. Leave out {role}.")
        if self.has_offset and "offset" not in given:
            raise DataError(NEEDS_OFFSET)
        return DataOptions(missing=self.missing, **given)

    def to_json(self) -> dict[str, Any]:
        saved = {each.name: getattr(self, each.name) for each in fields(self)}
        del saved["positive"]
        return saved | {
            "classes": labels.labels_to_json(self.classes),
            "reference": labels.as_list(self.classes).index(self.reference),
            "recipe": self.recipe and self.recipe.to_json(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Encoding":
        """Damage is for the file's checksum to find. Formulas are checked as in a fit."""
        classes, recipe = labels.labels_from_json(saved["classes"]), None
        if saved["recipe"] is not None:
            from jaxlogit.data.recipe import Recipe

            recipe = Recipe.from_json(saved["recipe"])
        names, reference = labels.as_list(classes), saved["reference"]
        restored = {
            "terms": tuple(saved["terms"]),
            "classes": classes,
            "positive": names[1 - reference] if len(names) == 2 else None,
            "reference": names[reference],
            "reading": saved["reading"] and reading_of(DataOptions(**saved["reading"])),
            "recipe": recipe,
        }
        return cls(**saved | restored)


def reading_of(options: DataOptions) -> dict[str, Any]:
    return {name: getattr(options, name) for name in READING}


@lru_cache(maxsize=8)
def array_terms(width: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(width))
