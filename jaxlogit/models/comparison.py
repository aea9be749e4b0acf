"""`jl.table`: models side by side, as a paper prints them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from jaxlogit.data.encoding import Encoding
from jaxlogit.data.expressions import Factor
from jaxlogit.data.names import spell
from jaxlogit.docstrings import documented
from jaxlogit.errors import suggest
from jaxlogit.inference.layout import INTERCEPT
from jaxlogit.inference.statistics import NAMES
from jaxlogit.inference.summary import Summary
from jaxlogit.inference.table import LEVEL, Table
from jaxlogit.models.result import Fit
from jaxlogit.options import check_number
from jaxlogit.text import printable

_STATISTICS = {
    "n_rows": ("Rows", ",.0f"),
    "n_outcomes": ("Observations", ",.15g"),
    "n_groups": ("Groups", ",.0f"),
    "n_events": ("Events", ",.15g"),
    "loglik": ("Log-likelihood", "z,.1f"),
    "aic": ("AIC", "z,.1f"),
}
_MOST_DECIMALS = 12

Part = tuple[str, str | None]  # a variable or an expression, and any level of it


class _Row(NamedTuple):
    outcome: str  # the class, in a multinomial model
    parts: tuple[Part, ...]  # whose product the term is
    is_parameter: bool = False

    @property
    def key(self) -> tuple[str, frozenset[Part], bool]:
        """What is the same in every model that has it: a:b is b:a."""
        return self.outcome, frozenset(self.parts), self.is_parameter


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable(Table):
    """Models side by side. Every cell is text."""

    titles: tuple[str, ...]  # as printed, where each column of p-values is just "p"
    n_labels: int

    def _cells(self) -> tuple[list[list[str]], int]:
        pairs = zip(self.titles, self.columns.values(), strict=True)
        return [list(map(printable, [title, *cells])) for title, cells in pairs], self.n_labels


@documented
def table(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    exponentiate: bool = False,
    *,
    labels: Mapping[str, str] | None = None,
    digits: int = 2,
    cov: str | None = None,
    method: str | None = None,
    level: float = LEVEL,
    cluster: object = None,
) -> ModelTable:
    """Set models side by side, as a paper does: with intervals, p-values, baselines and sizes.

    Parameters
    ----------
    fits : Fit, list of Fit, or mapping from title to Fit
        The models, each of which gets a column.
    exponentiate : bool
        Whether to show odds ratios. A likelihood's own parameters, such as cuts, stay as they are.
    labels : mapping from str to str
        The names to print for variables, or for expressions such as "I(age ** 2)".
    digits : int
        The fewest decimals. A row gets more where its estimate or interval needs them.
    method : {"wald", "profile"}
        As in `Fit.summary`.

    Returns
    -------
    Table
        It prints as text, and has `to_latex`, `to_markdown` and `to_html`.

    Examples
    --------
    >>> models = {"Crude": jl.fit(data, "y ~ dose"), "Adjusted": fit}
    >>> latex = jl.table(models, exponentiate=True).to_latex()
    >>> "Odds ratio" in latex
    True
    """
    check_number("digits", digits, most=_MOST_DECIMALS, whole=True)
    models, labels = _named(fits), dict(labels or {})
    summaries = {k: fit.summary(cov, method, level, cluster=cluster) for k, fit in models.items()}
    rows: dict[object, _Row] = {}
    cells: dict[str, dict[object, tuple[str, str]]] = {name: {} for name in models}
    for name, fit in models.items():
        for row, numbers in _rows(fit, summaries[name]):
            rows.setdefault(row.key, row)
            is_ratio = exponentiate and not row.is_parameter
            cells[name][row.key] = _cell(numbers, is_ratio, digits)
    ordered, names = _in_order(list(rows.values())), _checked(labels, list(rows.values()))
    statistics = _statistics(list(summaries.values()))

    quantity = "Estimate"
    if exponentiate:
        is_odds = all(each.is_log_odds for each in summaries.values())
        quantity = "Odds ratio" if is_odds else "Exponentiated estimate"
    quantity += f" ({100 * level:g}% interval)"
    columns = {"Term": (*(_label(row, names) for row in ordered), *statistics)}
    if any(row.outcome for row in ordered):
        columns = {"Class": (*(row.outcome for row in ordered), *[""] * len(statistics))} | columns
    titles, n_labels = list(columns), len(columns)
    for index, name in enumerate(models):
        estimates, p = zip(*(cells[name].get(row.key, ("", "")) for row in ordered), strict=True)
        title = quantity if isinstance(fits, Fit) else name
        if {title, f"{title}: p"} & columns.keys():
            raise ValueError(f"The table has another column named {title!r}. Rename that model.")
        columns[title] = (*estimates, *(each[index] for each in statistics.values()))
        columns[f"{title}: p"] = (*p, *[""] * len(statistics))
        titles += [title, "p"]
    notes = [f"{quantity}."] * (not isinstance(fits, Fit)) + _notes(summaries)
    if exponentiate and any(row.is_parameter for row in ordered):
        notes.append("The likelihood's own parameters are not exponentiated.")
    return ModelTable((), columns, level, tuple(notes), tuple(titles), n_labels)


def _named(fits: object) -> dict[str, Fit]:
    if isinstance(fits, Fit | list | tuple):
        listed = [fits] if isinstance(fits, Fit) else fits
        fits = {f"Model {index}": fit for index, fit in enumerate(listed, 1)}
    if not (isinstance(fits, Mapping) and fits and all(isinstance(x, Fit) for x in fits.values())):
        raise ValueError("table takes a fit, a list of fits, or a mapping from titles to fits.")
    return {str(name): fit for name, fit in fits.items()}


def _rows(fit: Fit, summary: Summary) -> Iterator[tuple[_Row, list[float] | None]]:
    """Yield each row with its estimate, limits and p-value, or with None for a baseline."""
    columns, parts = summary.columns, _parts(fit.encoding)
    first_parameter = len(columns["term"]) - len(fit._params)
    for j, term in enumerate(columns["term"]):
        outcome = columns["class"][j] if "class" in columns else None
        outcome, is_parameter = "" if outcome is None else spell(outcome), j >= first_parameter
        own, baseline = (((term, None),), None) if is_parameter else parts[term]
        if baseline is not None:
            yield _Row(outcome, (baseline,)), None
        numbers = [columns[name][j] for name in ("estimate", "lower", "upper", "p_value")]
        yield _Row(outcome, own, is_parameter), numbers


def _parts(encoding: Encoding) -> dict[str, tuple[tuple[Part, ...], Part | None]]:
    """Return what each of the design's columns is a product of, and any baseline beside it."""
    found: dict[str, tuple[tuple[Part, ...], Part | None]] = {
        name: (((name, None),), None) for name in (INTERCEPT, *encoding.terms)
    }
    if (recipe := encoding.recipe) is None:
        return found
    baselines = recipe.baselines

    def parts(name: str, reduced: bool) -> list[Part]:
        variable = _variable(recipe.factors[name])
        if name in recipe.levels:
            levels = recipe.levels[name]
            return [(variable, spell(x)) for x in levels if not reduced or x != baselines[name]]
        if (width := recipe.width(name, reduced)) == 1:
            return [(variable, None)]
        return [(variable, f"term {j + 1}") for j in range(width)]

    for block, terms in zip(recipe.blocks, recipe.block_terms, strict=True):
        (name, reduced), baseline = block[0], None
        if len(block) == 1 and reduced:
            baseline = _variable(recipe.factors[name]), spell(baselines[name])
        products = product(*(parts(*each) for each in block[::-1]))
        found |= {term: (x[::-1], baseline) for term, x in zip(terms, products, strict=True)}
    return found


def _variable(factor: Factor) -> str:
    return factor.column or factor.name


def _in_order(rows: list[_Row]) -> list[_Row]:
    """Keep each class's rows together, and each term's, with interactions after main effects."""
    outcomes = {x: j for j, x in enumerate(dict.fromkeys(row.outcome for row in rows))}
    terms = [frozenset(name for name, _ in row.parts) for row in rows]
    places = {x: j for j, x in enumerate(dict.fromkeys([frozenset([INTERCEPT]), *terms]))}
    keys = [
        (row.is_parameter, outcomes[row.outcome], len(term), places[term], j)
        for j, (row, term) in enumerate(zip(rows, terms, strict=True))
    ]
    return [rows[key[-1]] for key in sorted(keys)]


def _checked(labels: dict[str, str], rows: list[_Row]) -> dict[str, str]:
    """Return a name for each variable and expression."""
    names = {name: _plain(name) for row in rows for name, _ in row.parts}
    for name in labels.keys() - names.keys():
        raise ValueError(f"labels: no model has a term of {name!r}. {suggest(name, names)}")
    return names | {name: str(label) for name, label in labels.items()}


def _plain(name: str) -> str:
    """Return an expression without the I() that only the formula needs."""
    return name[2:-1].replace(" ** ", "^") if name.startswith("I(") and name.endswith(")") else name


def _label(row: _Row, names: Mapping[str, str]) -> str:
    parts = (names[name] + ("" if level is None else f": {level}") for name, level in row.parts)
    return " \N{MULTIPLICATION SIGN} ".join(parts)


def _cell(numbers: list[float] | None, is_ratio: bool, digits: int) -> tuple[str, str]:
    """Return an estimate with its interval, and its p-value."""
    if numbers is None:
        return "Reference", ""
    if math.isnan(numbers[0]):
        return "Not estimated", ""
    with np.errstate(over="ignore"):
        values, p = np.exp(numbers[:3]) if is_ratio else np.array(numbers[:3]), numbers[3]
    # Two digits of the interval's width, and one of the estimate's distance from no effect.
    width = values[2] - values[1] if np.isfinite(values).all() else 0
    distance = abs(values[0] - is_ratio) * (abs(values[0] - is_ratio) > 1e-9 * width)
    decimals = max(digits, _decimals(width or distance) + 1, _decimals(distance))
    estimate, *limits = (_number(x, decimals, is_ratio) for x in values)
    interval = "" if np.isnan(values[1:]).all() else f" ({', '.join(limits)})"
    return estimate + interval, "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _decimals(size: float) -> int:
    """Return the place of a number's first digit."""
    return -math.floor(math.log10(size)) if 0 < size < math.inf else -1


def _number(value: float, decimals: int, is_ratio: bool) -> str:
    if not math.isfinite(value):
        return "?" if math.isnan(value) else f"{value:+}"
    is_tiny = 0 < value < 1e-4 if is_ratio else decimals > 6 and 0 < abs(value) < 1e-4
    if is_tiny or abs(value) >= 1e6:
        return f"{value:.2e}"
    decimals = max(decimals, _decimals(value) + 1) if is_ratio else decimals
    return f"{value:z.{min(decimals, _MOST_DECIMALS)}f}"


def _statistics(summaries: list[Summary]) -> dict[str, list[str]]:
    """Return the rows under the terms: those that any model has, and that say something new."""
    found = {}
    for key, (title, form) in _STATISTICS.items():
        values = [each.stats.get(key, math.nan) for each in summaries]
        if key == "loglik":  # under weights, or for a loss, it is no likelihood
            values = [x + 0 * s.stats["deviance"] for x, s in zip(values, summaries, strict=True)]
        is_repeat = key == "n_outcomes" and values == [s.stats["n_rows"] for s in summaries]
        if not (np.isnan(values).all() or is_repeat):
            found[title] = ["" if math.isnan(x) else format(x, form) for x in values]
    return found


def _notes(summaries: Mapping[str, Summary]) -> list[str]:
    """Return what each model is, and why any of its cells is empty. What all share is said once."""
    said: dict[str, list[str]] = {f"{each.heading[0]}.": [] for each in summaries.values()}
    for name, summary in summaries.items():
        title, fitting = summary.heading[:2]
        lines = (
            title,
            re.split(r"; [\d,]+ rows", fitting)[0],
            *summary.heading[len(summary.about) :],
        )
        notes = (note for note in summary.notes if not note.startswith(NAMES))  # on statistics
        for line in (*(f"{each}." for each in lines), *notes):
            said.setdefault(line, []).append(name)
    return [
        x if len(who) == len(summaries) else f"{', '.join(who)}: {x}" for x, who in said.items()
    ]
