"""What a table's target holds: labels, successes or shares, and in which order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.data import cells, labels
from jaxlogit.data.expressions import Factor
from jaxlogit.data.outcome import Form, Outcome, Tally, choose_form, names_classes, share_signs
from jaxlogit.data.tables.factors import refuse_unlisted
from jaxlogit.data.tables.survey import Survey
from jaxlogit.data.tables.table import Table
from jaxlogit.data.tables.text_rules import as_category, check_text_levels
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions


def target_form(table: Table, survey: Survey, is_declared: bool) -> Form:
    """Whether the target holds labels, successes or shares. Shares take a pass to find."""
    options, response = survey.options, table.reader.recipe.response
    has_trials = options.trials is not None
    if not has_trials:
        if response and response.column:
            is_whole = table.reader.kinds[response.column] != "float"
            is_declared |= is_whole or bool(survey.columns[response.column].orders)
        if is_declared or names_classes(options) or (response and response.is_category):
            return "labels"
    signs = []
    for rows in table:
        with rows.located():
            signs.append(share_signs(rows.roles["target"], has_trials))
    return choose_form([each for own in table.peers.share(signs) for each in own], has_trials)


def learn_outcome(
    found: Tally, form: Form, response: Factor | None, survey: Survey, order: Sequence[object]
) -> Outcome:
    """The classes, in the order and with the baseline that the target declares."""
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
            refuse_lost_order(response, names, survey)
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


def refuse_lost_order(response: Factor, names: list[object], survey: Survey) -> None:
    """Refuse to guess the order of classes where the file says that it has lost theirs."""
    lost, options = survey.source.first.lost_orders, survey.options
    is_ordered = lost.get(str(response.column).casefold())
    is_named = any(x is not None for x in (response.base, options.positive, options.reference))
    if is_ordered is not None and not is_named and (is_ordered or names != [0, 1]):
        other = ", or name a class with positive=" * (len(names) == 2)
        raise DataError(
            f"The target {response.column!r} was saved as a categorical of numbers, and Parquet "
            f"does not keep their order. Give it, as in C({Factor(str(response.column)).code}, "
            f"levels={names[:20]}) on the left of a formula{other}."
        )
