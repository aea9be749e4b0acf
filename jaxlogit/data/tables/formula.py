"""A target that is a column's name or a formula, read against a table's header."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxlogit.data.expressions import Factor
from jaxlogit.data.formulas.syntax import standard_spelling
from jaxlogit.data.formulas.terms import Parser
from jaxlogit.data.names import respell, tidy_text
from jaxlogit.errors import DataError

SIDES = re.compile(r"((?:`[^`]*`|[^`~])*)~(.*)", re.DOTALL)


@dataclass
class Formula:
    response: Factor | None
    terms: list[list[Factor]]
    intercept: bool
    takes_all: bool  # whether the terms depend on which columns there are

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {factor.name: factor for term in self.terms for factor in term}

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for f in self.factors.values() for name in f.variables))


def split(target: str, header: Sequence[str]) -> tuple[Factor, str | None]:
    """The response, and the right side if the target is a formula."""
    sides = None if tidy_text(target) in header else SIDES.fullmatch(target)
    left = tidy_text(sides[1] if sides else target)
    if not left:
        raise DataError('The target is empty. Name a column, or write a formula like "y ~ x".')
    name = left[1:-1] if re.fullmatch("`[^`]+`", left) else left
    computed = name not in respell(header, [name]) and re.fullmatch(r"[\w.]+\(.*\)", left)
    return Factor(name, bool(computed)), tidy_text(sides[2]) if sides else None


def parse(
    target: object,
    header: list[str],
    reserved: list[str],
    require: Callable[[list[str], list[str]], None],
) -> Formula:
    """Read a column name or a formula. Any other target leaves every column a predictor.

    `reserved` columns are predictors only where they are named. `require(header, names)` refuses
    a name that the header lacks.
    """
    response, right = split(target, header) if isinstance(target, str) else (None, None)
    if right == "":
        raise DataError('The formula has nothing after "~". Write "y ~ 1" for an intercept alone.')
    taken = {*reserved, *(response.variables if response else ())}
    factors: dict[str, Factor] = {}

    def spell(text: str, is_expression: bool) -> str:
        if is_expression:
            Factor(text, computed=True)  # which refuses what cannot be parsed
        factor = Factor(
            standard_spelling(text) if is_expression else tidy_text(text), is_expression
        )
        return factors.setdefault(factor.name, factor).code

    parser = Parser(right or ".", spell)
    named = [name for factor in factors.values() for name in factor.variables]
    header = respell(header, [*taken, *named])
    require(header, [*sorted(taken), *named])
    codes = parser.terms([name for name in header if name not in taken])
    by_code = {factor.code: factor for factor in factors.values()}
    terms = [[by_code[code] for code in term] for term in codes]
    formula = Formula(response, terms, parser.intercept, parser.takes_all)
    if response and response.column in formula.variables:
        raise DataError(f"{response.column!r} is on both sides of the formula. Remove one.")
    return formula
