"""The classes of a table's target, and their order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxlogit.data import cells, labels
from jaxlogit.data.expressions import Factor
from jaxlogit.data.outcome import Outcome, learn_form, learn_labels
from jaxlogit.data.tables.factors import refuse_unlisted
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.table import InputTable
from jaxlogit.data.tables.text_rules import as_category, check_text_levels
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def learn_outcome(table: InputTable, survey: Survey, order: Sequence[object]) -> Outcome:
    """The classes, in the order and with the baseline that the target declares.

    `order` is that of a target which is given beside the table.
    """
    options, response = survey.options, table.reader.recipe.response
    order = max(table.peers.share(order), key=len)
    form = learn_form(table, bool(order) or holds_classes(response, survey), options, table.peers)
    found = learn_labels(table, form, options, table.peers)
    if not (names := labels.as_list(found.labels)) and table.n_rows:
        filled = sum(batch.frame[list(table.reader.kinds)].count() for batch in table.store)
        raise DataError(
            f"There are no rows to fit, as all {table.n_rows:,} are incomplete. Column "
            f"{pd.Series(filled).idxmin()!r} has the most empty cells: leave it out with a formula."
        )
    if response is None:
        return Outcome.learn(found, form, options, order)
    if response.column and survey.columns[response.column].words:
        check_text_labels(response.column, names, options)
    if response.order is not None:
        order = response.order
        refuse_unlisted(response, names)
    elif response.column:
        if form == "labels" and len(names) > 1:
            refuse_unknown_order(response, names, survey, table.source.first.lost_orders)
        order = survey.order(response.column, names)
    if response.base is not None and names:
        base = labels.find_label(f"The baseline in {response.name}, ", response.base, names)
        if options.reference is not None:
            raise DataError(f"{response.name} names the baseline already. Leave out reference.")
        options = replace(options, reference=names[base])
    return Outcome.learn(found, form, options, order)


def holds_classes(response: Factor | None, survey: Survey) -> bool:
    """Whether the formula, or the type of the target's column, rules out shares."""
    if response is None or response.column is None:
        return response is not None and response.is_category
    is_whole = survey.kind(response.column) != "float"
    return response.is_category or is_whole or bool(survey.columns[response.column].orders)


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
