"""What a table's target holds: labels, successes or shares, and in which order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.data import cells, labels
from jaxlogit.data.expressions import Factor
from jaxlogit.data.outcome import Outcome
from jaxlogit.data.tables.factors import refuse_unlisted
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.text_rules import as_category, check_text_levels
from jaxlogit.data.targets import Form, Tally
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def holds_classes(response: Factor | None, survey: Survey) -> bool:
    """Whether the formula, or the type of the target's column, rules out shares."""
    if response is None or response.column is None:
        return response is not None and response.is_category
    is_whole = survey.kind(response.column) != "float"
    return response.is_category or is_whole or bool(survey.columns[response.column].orders)


def learn_outcome(
    found: Tally,
    form: Form,
    response: Factor | None,
    survey: Survey,
    order: Sequence[object],
    lost: Mapping[str, bool],
) -> Outcome:
    """The classes, in the order and with the baseline that the target declares.

    `lost` is as in `Batch.lost_orders`.
    """
    options, names = survey.options, labels.as_list(found.labels)
    if response is None:
        return Outcome.learn(found, form, options, order)
    if response.column and survey.columns[response.column].words:
        check_text_labels(response.column, names, options)
    if response.order is not None:
        order = response.order
        refuse_unlisted(response, names)
    elif response.column:
        if form == "labels" and len(names) > 1:
            refuse_unknown_order(response, names, survey, lost)
        order = survey.order(response.column, names)
    if response.base is not None and names:
        base = labels.find_label(f"The baseline in {response.name}, ", response.base, names)
        if options.reference is not None:
            raise DataError(f"{response.name} names the baseline already. Leave out reference.")
        options = replace(options, reference=names[base])
    return Outcome.learn(found, form, options, order)


def check_text_labels(target: str, names: list[str], options: DataOptions) -> None:
    check_text_levels(target, names, np.inf)
    gaps = [name for name in names if name.lower() in cells.MISSING]
    if gaps and options.na_values is None:
        raise DataError(
            f"The target {target!r} has the label {gaps[0]!r}. If that marks a missing value, "
            f"list it in na_values. If it is a class, {as_category(target)}"
        )


def refuse_unknown_order(
    response: Factor, names: list[object], survey: Survey, lost: Mapping[str, bool]
) -> None:
    """Refuse to guess the order of classes where files have lost theirs, or disagree on it."""
    name, options = str(response.column), survey.options
    if any(x is not None for x in (response.base, options.positive, options.reference)):
        return
    if name.casefold() in lost:
        is_unknown = lost[name.casefold()] or names != [0, 1]
        cause = "was saved as categories, and this Parquet file does not keep their order"
    else:
        seen = survey.columns[name]
        is_unknown = not seen.order and any(each != sorted(each) for each in seen.orders)
        cause = "has categories whose order differs between parts of the data"
    if is_unknown:
        other = ", or name a class with positive=" * (len(names) == 2)
        raise DataError(
            f"The target {name!r} {cause}. Give it, as in C({Factor(name).code}, "
            f"levels={names[:20]}) on the left of a formula{other}."
        )
