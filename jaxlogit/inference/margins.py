"""Average marginal effects of the input variables, with delta-method errors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import DesignBlock, design_of
from jaxlogit.inference import layout, rows
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.effects import Effects, Sums
from jaxlogit.inference.information import refuse_wide
from jaxlogit.inference.table import Table, critical_value, wald
from jaxlogit.inference.variables import Variable, variables_of, zero_one_columns

if TYPE_CHECKING:
    import pandas as pd

_MEANING = (
    "Each effect is the mean change in probability: per unit of a number, from 0 to 1 or from "
    "false to true where a variable takes only those, or from a category's baseline."
)
_NO_DERIVATIVE = (
    "a term is undefined nearby, or mixes steps with a slope. Cut the variable into classes "
    "alone, or write a hinge with maximum()"
)
_INESTIMABLE = "the data do not determine it, as it needs rows that aliased terms cannot tell apart"
_NO_LIMIT = "a term diverges, and the data give the effect no single finite limit"
_AT_LIMIT = (
    "No finite maximum exists, so these are the limiting effects. Their errors take each "
    "probability of 0 or 1 as exact, and so understate the uncertainty."
)


def margins(estimate: Estimate, cov: str | None, level: float, cluster: object) -> Table:
    """Return each variable's average effect on the probabilities. Call under `host_settings`."""
    encoding, weight = estimate.problem.dataset.encoding, estimate.run.point.weight
    critical_value(level)
    refuse_wide(estimate, "margins")
    if estimate.objective.model.is_grouped:
        raise ValueError(
            "margins needs each row's own probability, and a model of groups gives only its share "
            "of a group. Use the summary's odds ratios, or predict_proba on changed data."
        )
    if not encoding.terms:
        raise ValueError("The model has no variables, so it has no marginal effects.")
    covariance, errors, notes = Errors.of(estimate, cov, cluster)
    is_plain = encoding.recipe is None or encoding.recipe.is_plain
    names, is_slope, sums = (_of_columns if is_plain else _of_variables)(Effects(estimate))
    effects, is_certain = sums.effect / weight, sums.uncertain == 0
    jacobians = sums.jacobian.reshape(*effects.shape, -1)[..., estimate.layout.among_inputs()]
    withheld = np.zeros(len(names), bool)
    for applies, cause in [
        (np.isnan(effects).any(axis=1), _NO_DERIVATIVE),
        (sums.inestimable > 0, _INESTIMABLE),
        # Such a slope is 0 at every row, and infinite somewhere between them.
        ((sums.no_limit > 0) | (is_slope & is_certain), _NO_LIMIT),
    ]:
        if (new := applies & ~withheld).any():
            named = layout.listing([names[j] for j in np.flatnonzero(new)])
            notes.append(f"The effect of {named} is withheld: {cause}.")
            withheld |= new
    effects[withheld] = jacobians[withheld | is_certain] = np.nan
    if estimate.diverging.any() and not withheld.all():
        notes.append(_AT_LIMIT)
    methods, std_error = "Average marginal effects", effects * np.nan
    if covariance is not None:
        methods += f"; delta method on {errors}"
        std_error = covariance.std_errors(jacobians) / weight
    labels: dict[str, tuple[object, ...]] = {"term": tuple(names) * effects.shape[1]}
    if not estimate.objective.model.is_binary:
        classes = tuple(k for k in layout.outcome_labels(encoding) for _ in names)
        labels = {"class": classes} | labels
    numbers = wald(effects.T.ravel(), std_error.T.ravel(), level)
    return Table(layout.heading(estimate, methods), labels | numbers, level, (*notes, _MEANING))


def _of_columns(effects: Effects) -> tuple[list[str], np.ndarray, Sums]:
    """Return the effects' names, which are slopes, and their sums: one for each column."""
    source, S = effects.estimate.source, effects.estimate.objective.model.n_inputs
    units, is_slope = np.eye(source.n_columns), np.ones(source.n_columns, bool)
    sums = effects.column_slopes(units)
    if len(flips := zero_one_columns(source)):

        def part(block: DesignBlock, span: slice) -> Sums:
            made = source.dense(span.start, span.stop)[:, flips] == 1
            return effects.jumps(block, units[None, flips], made)

        for total, jumps in zip(sums, rows.total(source, part, len(flips) * S**2), strict=True):
            total[flips] = jumps
        is_slope[flips] = False
    return list(effects.estimate.problem.dataset.encoding.terms), is_slope, sums


def _of_variables(effects: Effects) -> tuple[list[str], np.ndarray, Sums]:
    """Return the same through interactions and transforms, by building the design again."""
    dataset, source = effects.estimate.problem.dataset, effects.estimate.source
    weight = source.values(0, len(dataset.y)).weight
    variables = variables_of(dataset.encoding, dataset.table, weight)

    def each(block: DesignBlock, table: "pd.DataFrame") -> Iterator[Sums]:
        derivatives = effects.derivatives(block)
        for variable in variables:
            if variable.levels:
                yield from _contrasts(effects, block, table, variable)
            else:
                yield effects.slopes(block, derivatives, *variable.rates(table))

    def part(block: DesignBlock, span: slice) -> Sums:
        return Sums(*map(np.concatenate, zip(*each(block, dataset.table.iloc[span]), strict=True)))

    names = [label for variable in variables for label in variable.labels]
    is_slope = np.array([not variable.levels for variable in variables for _ in variable.labels])
    width = effects.estimate.objective.model.n_inputs**2 * len(names)
    return names, is_slope, rows.total(source, part, width)


def _contrasts(
    effects: Effects, block: DesignBlock, table: "pd.DataFrame", variable: Variable
) -> Iterator[Sums]:
    """Yield the effects of going from the first level to each of the others."""
    levels = list(variable.levels)
    first = variable.design(table, levels[0])
    block = replace(block, design=design_of(first, effects.estimate.source.frame, np.float64))
    if variable.stands_alone:
        at_levels = variable.design(table.iloc[[0] * len(levels)], levels)
        yield effects.jumps(block, at_levels[None, 1:] - first[0])
    else:
        for level in levels[1:]:
            yield effects.jumps(block, (variable.design(table, level) - first)[:, None])
