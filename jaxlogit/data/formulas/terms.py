"""The right side of a Wilkinson formula, such as `a * (b + c) - 1`, expanded into its terms."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import product

from jaxlogit.errors import DataError

MAX_TERMS = 100_000
MAX_ORDER = 8
TOKEN = re.compile(r"\s*(`[^`]+`|[\w.]+\(?|\*\*|%in%|\S)")
BRACKET = re.compile(r""""[^"]*"|'[^']*'|`[^`]*`|([({])|([)}])""")
NUMBER = re.compile(r"\d+\.?\d*|\.\d+")

Term = tuple[str, ...]  # its factors, each as it is written in a formula
Terms = dict[frozenset[str], Term]  # an ordered set, in which a:b and b:a are one term


class Parser:
    """Expands a formula's right side, by recursive descent. `**` binds before `:`, `*` and `+`.

    `spell(text, is_expression)` checks a factor, and returns its one standard spelling.
    """

    def __init__(self, text: str, spell: Callable[[str, bool], str]) -> None:
        self.text, self.spell, self.intercept = text, spell, True
        self.factors: set[str] = set()
        self.tokens = list(self._tokens())[::-1]
        self.takes_all = "." in self.tokens
        if "|" in self.tokens:
            raise self._error(
                "random effects such as (1 | group) are unsupported, as is '|' outside I(). Pass "
                "cluster= to the summary for clustered errors; or for an intercept in each group, "
                'fit with likelihood="conditional" and groups=, or write C(group)'
            )

    def terms(self, others: list[str]) -> list[Term]:
        """The terms in order of degree, with `others` as the columns that "." stands for."""
        self.others = others
        try:
            terms = sorted(self._sum(closing=None).values(), key=len)
        except RecursionError:
            raise self._error("its parentheses are nested too deep") from None
        if terms and len(terms[-1]) > MAX_ORDER:
            raise self._error(f"an interaction can have at most {MAX_ORDER} factors")
        return terms

    def _tokens(self) -> Iterator[str]:
        at = 0
        while found := TOKEN.match(self.text, at):
            token, at = found[1], found.end()
            if token == "{" or (token.endswith("(") and token != "("):
                at = self._closing_bracket(at)
                code = self.text[found.start(1) : at].removeprefix("{").removesuffix("}")
                yield self._factor(code, is_expression=True)
            elif re.fullmatch(r"`.+`|[\w.]+", token, re.DOTALL) and token.strip("0123456789."):
                yield self._factor(token.strip("`"))
            else:
                yield token

    def _closing_bracket(self, start: int) -> int:
        depth = 1
        for found in BRACKET.finditer(self.text, start):
            if (depth := depth + bool(found[1]) - bool(found[2])) == 0:
                return found.end()
        raise self._error("a bracket is not closed")

    def _factor(self, text: str, is_expression: bool = False) -> str:
        self.factors.add(factor := self.spell(text, is_expression))
        return factor

    def _take(self, *symbols: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in symbols else None

    def _sum(self, closing: str | None) -> Terms:
        terms: Terms = {}
        while True:
            adds = True
            while sign := self._take("+", "-"):
                adds ^= sign == "-"
            is_alone = self.tokens[-2:-1] in ([], ["+"], ["-"])
            if closing is None and is_alone and (constant := self._take("0", "1")):
                self.intercept = adds == (constant == "1")
            elif adds:
                for key, term in self._product().items():
                    terms.setdefault(key, term)
            else:
                self._remove(terms, self._product())
            self._limit(len(terms))
            if self._take(closing) if closing else not self.tokens:
                return terms
            if not self.tokens or self.tokens[-1] not in ("+", "-"):
                raise self._unexpected()

    def _remove(self, terms: Terms, unwanted: Terms) -> None:
        if not self.takes_all and terms.keys().isdisjoint(unwanted):
            raise self._error("'-' removes a term that is not there. To subtract, write I(a - b)")
        for key in unwanted:
            terms.pop(key, None)

    def _product(self) -> Terms:
        terms = self._interaction()
        while symbol := self._take("*", "/", "%in%"):
            right = self._interaction()
            if symbol == "*":
                terms = union(terms, right, self._cross(terms, right))
            else:
                outer, inner = (terms, right) if symbol == "/" else (right, terms)
                terms = union(outer, self._cross(as_terms([sum(outer.values(), ())]), inner))
        return terms

    def _interaction(self) -> Terms:
        terms = self._power()
        while self._take(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> Terms:
        has_dot = "." in self.tokens[-2:]  # which may stand for a single column
        terms = base = self._atom()
        if self._take("**", "^"):
            degree = self.tokens.pop() if self.tokens else ""
            is_whole = re.fullmatch("[1-9][0-9]{0,5}", degree)
            if not is_whole or (len(base) == 1 and degree != "1" and not has_dot):
                raise self._power_error(base, degree if is_whole else "p")
            for _ in range(min(int(degree), len(base)) - 1):
                terms = self._cross(terms, base)
        return terms

    def _atom(self) -> Terms:
        if self._take("("):
            return self._sum(closing=")")
        if self._take("."):
            return as_terms((self._factor(name),) for name in self.others)
        if self.tokens and self.tokens[-1] in self.factors:
            return as_terms([(self.tokens.pop(),)])
        raise self._unexpected()

    def _cross(self, left: Terms, right: Terms) -> Terms:
        if len(left) == 1 and left.keys() == right.keys():
            raise self._power_error(left, 2)
        self._limit(len(left) * len(right))
        return as_terms(a + b for a, b in product(left.values(), right.values()))

    def _limit(self, n_terms: int) -> None:
        if n_terms > MAX_TERMS:
            raise DataError(f"The formula expands to over {MAX_TERMS:,} terms. Use fewer.")

    def _power_error(self, base: Terms, degree: object) -> DataError:
        factors = [factor for term in base.values() for factor in term]
        name = factors[0] if len(factors) == 1 else "x"
        return self._error(
            "outside I(), a power or a product crosses terms, and a term crossed with itself is "
            f"only itself. For arithmetic, write I({name}**{degree})"
        )

    def _unexpected(self) -> DataError:
        if not self.tokens:
            return self._error("it ends too soon")
        if NUMBER.fullmatch(token := self.tokens[-1]) or token in "<>=":
            return self._error(f"{token!r} is no term. Put arithmetic and comparisons in I()")
        return self._error(
            f"{token!r} is out of place. Put a name with spaces or signs in backticks"
        )

    def _error(self, cause: str) -> DataError:
        return DataError(f"Cannot read the formula {self.text[:200]!r}: {cause}.")


def as_terms(products: Iterable[Term]) -> Terms:
    terms: Terms = {}
    for factors in products:
        terms.setdefault(frozenset(factors), tuple(dict.fromkeys(factors)))
    return terms


def union(*parts: Terms) -> Terms:
    return as_terms(term for part in parts for term in part.values())
