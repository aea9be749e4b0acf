"""From a target or a formula to a response and terms. formulaic does the algebra of terms."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxlogit.data.expressions import Factor
from jaxlogit.data.names import respell, tidy_text
from jaxlogit.errors import DataError

MAX_TERMS = 100_000
MAX_ORDER = 8
SIDES = re.compile(r"((?:`[^`]*`|[^`~])*)~(.*)", re.DOTALL)
NAME = r"\s*(?:`[^`]+`|[^\W\d][\w.]*)\s*"


@dataclass
class Formula:
    response: Factor | None
    terms: list[tuple[Factor, ...]]
    intercept: bool = True
    takes_all: bool = False  # whether the terms depend on which columns there are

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
    return Factor(name, bool(computed)), sides[2] if sides else None


def parse(target: Any, header: list[str], reserved: list[str], require: Callable) -> Formula:
    """Read a column name or a formula. Any other target leaves every column a predictor."""
    response, right = split(target, header) if isinstance(target, str) else (None, None)
    taken = {*reserved, *(response.variables if response else ())}
    if right is not None and not right.strip():
        raise DataError('The formula has nothing after "~". Write "y ~ 1" for an intercept alone.')
    plain = right is None or re.fullmatch(rf"(?>{NAME})(?:\+(?>{NAME}))*+", right)
    if plain:
        named = [tidy_text(name.strip().strip("`")) for name in re.findall(NAME, right or "")]
    else:
        named = mentioned(str(right))
    header = respell(header, [*taken, *named])
    require(header, [*sorted(taken), *named])
    others = [name for name in header if name not in taken]
    if plain:
        terms = [(Factor(name),) for name in (others if right is None else dict.fromkeys(named))]
        formula = Formula(response, list(terms), takes_all=right is None)
    else:
        formula = expand(response, str(right), others)
    if response and response.column in formula.variables:
        raise DataError(f"{response.column!r} is on both sides of the formula. Remove one.")
    return formula


def unreadable(right: str, error: Exception) -> DataError:
    cause = "it is too long" if isinstance(error, RecursionError) else str(error).split("\n")[0]
    return DataError(
        f"Cannot read the formula {right.strip()[:200]!r}: {cause.rstrip('.')}. "
        "Put a name with spaces or signs in backticks."
    )


def mentioned(right: str) -> list[str]:
    """The columns that a formula names. Each expression is checked before formulaic sees it."""
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    try:
        tokens = [(token.kind and token.kind.value, token.token) for token in tokenize(right)]
    except FormulaicError as error:
        raise unreadable(right, error) from error
    names = []
    for kind, token in tokens:
        if kind == "python":
            names += Factor(token, computed=True).variables
        elif kind == "name" and token != ".":
            names.append(tidy_text(token))
        elif kind == "operator" and set(token) & set("~|"):
            raise DataError(f"A formula has one '~' and no '|', unlike {right.strip()[:200]!r}.")
    return names


def expand(response: Factor | None, right: str, others: list[str]) -> Formula:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser, context = DefaultFormulaParser(), {"__formulaic_variables_available__": others}
    try:
        if count_terms(parser.get_ast(right, context=dict(context)), len(others)) > MAX_TERMS:
            raise DataError(f"The formula expands to over {MAX_TERMS:,} terms. Use fewer.")
        parsed: Any = parser.get_terms(right, context=dict(context))
    except DataError:
        raise
    except (FormulaicError, SyntaxError, ValueError, RecursionError, StopIteration) as error:
        raise unreadable(right, error) from error
    takes_all = bool(re.search(r"(?<![\w.`])\.(?![\w.`])", right))
    formula = Formula(response, [], intercept=False, takes_all=takes_all)
    for term in sorted(parsed.root, key=lambda term: len(term.factors)):
        methods = [factor.eval_method.value for factor in term.factors]
        if str(term) == "1":
            formula.intercept = True
        elif "literal" in methods:
            raise DataError(f"The term {str(term)!r} holds a constant. Put arithmetic in I().")
        elif len(methods) > MAX_ORDER:
            raise DataError(f"An interaction can have at most {MAX_ORDER} factors, unlike {term}.")
        else:
            factors = zip(term.factors, methods, strict=True)
            formula.terms.append(
                tuple(Factor(tidy_text(f.expr), m == "python") for f, m in factors)
            )
    return formula


def count_terms(node: Any, n_columns: int) -> float:
    """A bound on the work of expanding a formula's tree."""
    total = 0.0
    while hasattr(node, "args") and node.operator.symbol in "+-" and len(node.args) == 2:
        node, total = node.args[0], total + count_terms(node.args[1], n_columns)
    if not hasattr(node, "args"):
        return total + 1
    symbol, sizes = node.operator.symbol, [count_terms(arg, n_columns) for arg in node.args]
    if symbol in ("**", "^"):
        return total + max(2, sizes[0]) ** min(float(str(node.args[1])), 20)
    if len(sizes) == 2:
        return total + sizes[0] * sizes[1] + (0 if symbol == ":" else sum(sizes))
    return total + (sum(sizes) or n_columns)


def full_rank_blocks(
    terms: Sequence[tuple[Factor, ...]], categorical: Collection[str], intercept: bool
) -> list[list[tuple[str, bool]]]:
    """For each product of factors to build, which categories drop their baseline level."""
    if not categorical or (intercept and all(len(term) == 1 for term in terms)):
        return [[(factor.name, factor.name in categorical) for factor in term] for term in terms]
    import pandas as pd
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor as Lookup
    from formulaic.parser.types import Term

    # The answer depends only on which factors are categories, so two stand-in rows settle it.
    names = list(dict.fromkeys(factor.name for term in terms for factor in term))
    alias = {name: f"f{j}" for j, name in enumerate(names)}
    stand_in = pd.DataFrame(
        {alias[name]: pd.Categorical([0, 1]) if name in categorical else [0, 1] for name in names}
    )
    constant = [Term([Lookup("1", eval_method="literal")])] if intercept else []
    aliased = [Term([Lookup(alias[f.name], eval_method="lookup") for f in term]) for term in terms]
    matrix: Any = SimpleFormula(constant + aliased).get_model_matrix(stand_in, output="numpy")
    return [
        [(names[int(each.factor.expr[1:])], each.reduced) for each in scoped.factors]
        for term in matrix.model_spec.structure
        for scoped in term.scoped_terms
        if scoped.factors
    ]
