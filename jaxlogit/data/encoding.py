"""What a fit learnt about its input, so that new rows are coded the same way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from jaxlogit.data import arrays, labels
from jaxlogit.data.checks import as_vector, one_number, refuse_cell, refuse_other_order
from jaxlogit.data.design import Design, Learnt
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions, check_choice

READING = ("encoding", "decimal", "thousands", "skip", "header", "sheet", "na_values")
NEEDS_OFFSET = "The model was fitted with an offset. Pass offset= for these rows."


@dataclass(frozen=True, eq=False)
class Encoding:
    """The terms and classes of a model, and how to make them from data. It holds no rows.

    `counts`, `weights`, `trials`, `offset` and `groups` are column names, if given as such.
    """

    terms: tuple[str, ...]
    classes: np.ndarray
    positive: Any
    reference: Any
    intercept: bool = True
    missing: Literal["error", "drop"] = "error"
    has_offset: bool = False
    has_trials: bool = False
    target: str | None = None
    counts: str | None = None
    weights: str | None = None
    trials: str | None = None
    offset: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    recipe: Any = None  # for a model fitted on a table
    n_trials: float | None = None  # where `trials` was one number
    has_shares: bool = False  # whether the target held shares, of trials or as soft labels
    class_weights: tuple[float, ...] | None = None  # in the order of `classes`
    has_weights: bool = False  # other than `class_weights`
    groups: str | None = None

    @classmethod
    def of(cls, learnt: Learnt, options: DataOptions) -> "Encoding":
        if not learnt.terms and not learnt.intercept:
            raise DataError("There is nothing to fit: no columns and no intercept.")
        outcome, by_label = learnt.outcome, learnt.outcome.class_weights
        weights = tuple(by_label[k] for k in labels.as_list(outcome.classes)) if by_label else None
        named: Mapping[str, Any] = learnt.columns
        return cls(
            learnt.terms,
            outcome.classes,
            outcome.positive,
            outcome.reference,
            intercept=bool(learnt.intercept),
            missing=options.missing,
            has_offset=options.offset is not None,
            has_weights=options.weights is not None,
            groups=options.groups if isinstance(options.groups, str) else None,
            has_trials=outcome.form != "labels",
            reading=reading_of(options),
            recipe=learnt.recipe,
            n_trials=one_number(options.trials),
            has_shares=outcome.form == "shares",
            class_weights=weights,
            **named,
        )

    @property
    def baselines(self) -> dict[str, Any]:
        """For each categorical factor, the level that its terms are contrasted with."""
        return {} if self.recipe is None else self.recipe.baselines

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

    def design(self, data: Any, *, offset: Any = None, unseen: str = "error") -> Design:
        """The design of new data, with one row per input row.

        With `unseen="missing"`, a row with a level that the fit never saw is incomplete.
        """
        return Design.joined(list(self.designs(data, offset=offset, unseen=unseen)))

    def designs(
        self,
        data: Any,
        *,
        offset: Any = None,
        unseen: str = "error",
        keep: Sequence[str] = (),
        **reading: Any,
    ) -> Iterator[Design]:
        """The design in one batch or more, each within `memory_limit` and with `keep`'s columns."""
        check_choice("unseen", unseen, ("error", "missing"))
        refuse_other_order(data, {"offset": offset})
        is_table = arrays.is_table(data)
        if offset is None and self.has_offset:
            if not (is_table and self.offset):
                raise DataError(NEEDS_OFFSET)
            offset = self.offset
        if offset is not None and len(self.classes) > 2 and not self.has_offset:
            raise DataError("An offset needs two classes, or a fit that had one. Leave out offset.")
        if not is_table:
            X, na_values = self.matrix(data), self.reading.get("na_values")
            return iter([arrays.array_design(X, offset, self.missing, na_values)])
        from jaxlogit.data.tables.apply import table_designs

        options, recipe = self.options_for(offset=offset, **reading), self.recipe
        if recipe and "skip" in reading:  # given for this file, so its lines need hold no notes
            recipe = replace(recipe, notes=None)
        return table_designs(data, recipe, self.terms, options, keep, unseen == "missing")

    def in_groups(self, data: Any, groups: Any, *, keep: Sequence[str] = (), **more: Any) -> Design:
        """All `designs` as one, with the labels of `groups`: by default, the fit's column."""
        if groups is None and (self.groups is None or not arrays.is_table(data)):
            raise DataError("The model was fitted with groups. Pass groups= for these rows.")
        groups = self.groups if groups is None else groups
        if isinstance(groups, str) and arrays.is_table(data):
            from jaxlogit.data.tables.apply import with_group_column

            designs = self.designs(data, keep=[groups, *keep], **more)
            design = with_group_column(list(designs), self.options_for())
        else:
            refuse_other_order(data, {"groups": groups})
            design = self.design(data, **more)
            design = replace(design, groups=as_vector(groups, "groups", design.X.shape[0]))
        assert design.groups is not None
        if not (missing := labels.missing_labels(design.groups) & design.is_complete).any():
            return design
        if self.missing != "drop":
            refuse_cell("groups", missing.argmax())
        return replace(design, complete=design.is_complete & ~missing)

    def options_for(self, **given: Any) -> DataOptions:
        """For new data: these keywords, and otherwise the fit's."""
        saved = {**self.reading, "missing": self.missing}
        if given.get("decimal") == saved.get("thousands"):
            saved["thousands"] = None  # the mark has a new meaning
        if self.recipe is not None and saved.get("header") is None:
            saved["header"] = True  # the columns are found by name, which leaves no doubt
        return DataOptions(**saved | given)

    def matrix(self, data: Any) -> Any:
        """An array whose columns are the model's terms, by position."""
        if self.recipe is not None and not self.recipe.is_plain:
            raise DataError(
                "The model has categories or transforms, so it needs a table with the columns "
                f"{labels.preview(list(self.variables))}, not an array."
            )
        X, width = arrays.as_matrix(data), len(self.terms)
        if X.shape[1] != width:
            raise DataError(
                f"X has {X.shape[1]} features, but the model is expecting {width} features as "
                f"input. Reshape your data to (rows, {width}); a single row is (1, {width})."
            )
        return X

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
            "class_weights": saved.get("class_weights") and tuple(saved["class_weights"]),
        }
        return cls(**saved | restored)


def reading_of(options: DataOptions) -> dict[str, Any]:
    return {name: getattr(options, name) for name in READING}
