"""A formula's terms, such as `C(race)` or `age:smoke`, and the design's columns for each."""

from typing import NamedTuple

import numpy as np

from jaxlogit.data.encoding import Encoding
from jaxlogit.data.expressions import Factor
from jaxlogit.data.formulas.syntax import standard_spelling
from jaxlogit.data.formulas.terms import Parser
from jaxlogit.data.names import tidy_text
from jaxlogit.errors import DataError, suggest
from jaxlogit.inference.layout import INTERCEPT


class FormulaTerm(NamedTuple):
    factors: tuple[str, ...]
    columns: np.ndarray  # in the design, where the intercept's is 0

    @property
    def name(self) -> str:
        return ":".join(self.factors)

    def is_marginal_to(self, other: "FormulaTerm") -> bool:
        """Whether the other term is an interaction that contains this one."""
        return set(self.factors) < set(other.factors)


def formula_terms(encoding: Encoding) -> list[FormulaTerm]:
    """Return the terms in order. Each column of an array is one."""
    recipe = encoding.recipe
    if recipe is None or recipe.is_plain:
        return [FormulaTerm((name,), np.array([j])) for j, name in enumerate(encoding.terms, 1)]
    owners: dict[tuple[str, ...], list[int]] = {}
    start = 1
    for index, (block, names) in enumerate(zip(recipe.blocks, recipe.block_terms, strict=True)):
        term = recipe.block_owners[index] if recipe.block_owners else [name for name, _ in block]
        owners.setdefault(tuple(term), []).extend(range(start, start + len(names)))
        start += len(names)
    return [FormulaTerm(factors, np.array(columns, int)) for factors, columns in owners.items()]


def named_columns(encoding: Encoding, text: str) -> list[int]:
    """Return the design's columns for the name of one, or for a formula's right side."""
    terms = {frozenset(term.factors): term for term in formula_terms(encoding)}
    if (whole := terms.get(frozenset([text]))) is not None:
        return whole.columns.tolist()
    if text in (names := (INTERCEPT, *encoding.terms)):
        return [names.index(text)]

    def spell(code: str, is_expression: bool) -> str:
        if is_expression:
            Factor(code, computed=True)  # which refuses what cannot be parsed
        return standard_spelling(code) if is_expression else tidy_text(code)

    try:
        wanted = [frozenset(factors) for factors in Parser(text, spell).terms([])]
    except DataError:
        wanted = []
    if not wanted or not all(each in terms for each in wanted):
        valid = dict.fromkeys([*(term.name for term in terms.values()), *encoding.terms])
        unknown = next((":".join(sorted(each)) for each in wanted if each not in terms), text)
        near = [name for name in valid if name in (f"C({unknown})", f"I({unknown})")]
        advice = f"Did you mean {near[0]!r}?" if near else suggest(unknown, valid)
        raise ValueError(f"The model has no term {unknown!r}. {advice}")
    return [j for each in wanted for j in terms[each].columns.tolist()]
