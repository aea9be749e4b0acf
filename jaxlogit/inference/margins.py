"""Average marginal effects: mean slopes, and contrasts of mean predictions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxlogit.engine.estimate import Estimate
from jaxlogit.inference import layout
from jaxlogit.inference.averages import Averages, Means
from jaxlogit.inference.columns import Columns, Setting
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.estimates import withholding
from jaxlogit.inference.predictions import (
    AT_LIMIT,
    INESTIMABLE,
    NO_LIMIT,
    at_limits,
    by_class,
    label_columns,
    with_errors,
)
from jaxlogit.inference.scenarios import Scenario
from jaxlogit.inference.table import Table, wald
from jaxlogit.inference.variables import Variable, variables_of

SCALES = {
    "difference": "Average marginal effects",
    "ratio": "Ratios of mean probabilities",
    "odds_ratio": "Odds ratios of mean probabilities",
}
MOST_ROWS = 10**6
_CHANGES = (
    "from 0 to 1 or from false to true where a variable takes only those, or from a category's "
    "baseline."
)
_OF_DIFFERENCES = f"Each effect is the mean change in probability: per unit of a number, {_CHANGES}"
_OF_RATIOS = (
    f"Each ratio is for a rise of 1 in a number, {_CHANGES} Its test and interval are from the "
    "log scale."
)
_NO_DERIVATIVE = (
    "a term is undefined nearby, or mixes steps with a slope. Cut the variable into classes "
    "alone, write a hinge with maximum(), or give two of its values to compare"
)


class _Effect(NamedTuple):
    label: str
    variable: Variable
    setting: Setting
    pair: tuple[Scenario, Scenario] | None  # before and after; None for a slope


def margins(
    estimate: Estimate,
    errors: Errors,
    level: float,
    variables: object,
    at: object,
    by: object,
    scale: str,
) -> Table:
    """Return each variable's effect at each setting, in each subgroup. Needs `host_settings`."""
    if not estimate.problem.dataset.encoding.terms:
        raise ValueError("The model has no variables, so it has no marginal effects.")
    columns = Columns(estimate)
    grid, chosen = columns.grid(at), variables_of(columns, variables)
    subgroups = columns.subgroups(by, grid[0])
    averages = Averages(estimate, columns, subgroups)
    count = sum(len(each.labels) for each in chosen) * len(grid) * averages.G * averages.C
    if not 0 < count <= MOST_ROWS:
        raise ValueError(f"That is {count:,} effects, and margins gives 1 to {MOST_ROWS:,}.")
    effects = [
        _Effect(label, variable, setting, _pair(variable, index, setting, scale))
        for variable in chosen
        for index, label in enumerate(variable.labels)
        for setting in grid
    ]

    parts, places = [], []
    for first, setting in enumerate(grid):
        slopes = [j for j in range(first, len(effects), len(grid)) if effects[j].pair is None]
        for batch in averages.batches(len(slopes), are_slopes=True):
            own = [effects[j].variable for j in slopes[batch]]
            parts.append(with_errors(_slopes(averages, setting, own), errors))
        places += slopes
    pairs = {j: effect.pair for j, effect in enumerate(effects) if effect.pair}
    ends = list(pairs.values())
    for batch in averages.batches(len(ends)):
        parts.append(with_errors(_contrasts(estimate, averages, ends[batch], scale), errors))
    value, std_error, undefined, inestimable, no_limit, _ = by_class(
        parts, np.argsort([*places, *pairs])
    )

    settings = [effect.setting | group for effect in effects for group in subgroups.labels]
    terms = [effect.label for effect in effects for _ in subgroups.labels]
    obstacles = {_NO_DERIVATIVE: undefined, INESTIMABLE: inestimable, NO_LIMIT: no_limit}
    obstacles["a mean probability is 0 or 1"] = ~np.isfinite(value)
    withheld, notes = withholding(tuple(terms) * averages.C, obstacles, "The effect of")
    value[withheld] = std_error[withheld] = np.nan
    notes += [AT_LIMIT] * bool(estimate.diverging.any() and not withheld.all())
    meaning = _OF_DIFFERENCES if scale == "difference" else _OF_RATIOS
    given = variables if isinstance(variables, Mapping) else {}
    if firsts := [f"{x.name} = {x.levels[0]}" for x in chosen if given.get(x.name) is not None]:
        notes.append(f"Changes are from {', '.join(firsts)}.")
        meaning = meaning.replace("Each", "For any other variable, the", 1)
    numbers = wald(value, std_error, level)
    if scale != "difference":
        numbers |= {name: np.exp(numbers[name]) for name in ("estimate", "lower", "upper")}
        numbers["std_error"] = std_error * numbers["estimate"]
    return Table(
        layout.heading(estimate, errors.described(SCALES[scale])),
        label_columns(estimate, settings, {"term": terms}) | numbers,
        level,
        (*errors.notes, *notes, meaning),
    )


def _pair(
    variable: Variable, index: int, setting: Setting, scale: str
) -> tuple[Scenario, Scenario] | None:
    name, levels = variable.name, variable.levels
    if levels:
        before, after = (Scenario.of(setting | {name: levels[j]}) for j in (0, index + 1))
        return before, after
    if scale == "difference":
        return None
    return Scenario.of(setting), Scenario.of(setting, raised=name)


def _slopes(averages: Averages, setting: Setting, variables: list[Variable]) -> Means:
    means = averages.slopes(setting, [each.name for each in variables])
    has_steps = np.array([not each.has_slope for each in variables])[:, None, None]
    # A slope that separates all its rows is 0 at every one, and infinite somewhere between them.
    no_limit = means.no_limit | ~means.uncertain
    return means._replace(undefined=means.undefined | has_steps, no_limit=no_limit)


def _contrasts(
    estimate: Estimate, averages: Averages, pairs: list[tuple[Scenario, Scenario]], scale: str
) -> Means:
    """Return the changes in the mean probabilities, their logarithms or their log odds."""
    distinct: dict[Scenario, int] = {}
    places = [[distinct.setdefault(each, len(distinct)) for each in pair] for pair in pairs]
    p, jacobian, *masks = at_limits(estimate, averages.probabilities(list(distinct)))
    if scale == "ratio":
        p, jacobian = np.log(p), jacobian / p[..., None]
    elif scale == "odds_ratio":
        p, jacobian = np.log(p / (1 - p)), jacobian / (p * (1 - p))[..., None]
    before, after = np.transpose(places)
    either = (mask[before] | mask[after] for mask in masks)
    return Means(p[after] - p[before], jacobian[after] - jacobian[before], *either)
