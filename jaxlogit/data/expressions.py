"""`Factor`: a column, or an expression such as `log(x + 1)`, in a formula."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxlogit.data.formulas.interpreter import interpret, real
from jaxlogit.data.formulas.syntax import (
    QUOTED,
    baseline,
    callee,
    column_name,
    operands,
    settings,
    unknown_transform,
)
from jaxlogit.data.formulas.transforms import BASES, TRANSFORMS
from jaxlogit.errors import DataError

MAX_LENGTH = 2000
MAX_DEPTH = 100


class Factor:
    """A column, or if `computed`, an expression that holds only what the fixed lists allow."""

    def __init__(self, name: str, computed: bool = False) -> None:
        self.name, self.computed = name, computed
        self.column: str | None = None if computed else name  # if it is a column, or C(column)
        self.variables = [] if computed else [name]
        self.calls: list[ast.Call] = []  # of transforms that learn, innermost first
        self.is_category, self.base, self.order = False, None, None
        if computed:
            with self.explained():
                self._parse()

    def __reduce__(self) -> tuple[type, tuple[str, bool]]:
        return Factor, (self.name, self.computed)  # syntax trees change between Python's versions

    @property
    def code(self) -> str:
        """As it is written in a formula."""
        return self.name if self.computed or self.name.isidentifier() else f"`{self.name}`"

    def compared_by_size(self) -> list[str]:
        """The columns that stand beside <, <=, > or >=."""
        nodes = ast.walk(self.tree) if self.computed else ()
        tests = [node for node in nodes if isinstance(node, ast.Compare)]
        sizes = [test for test in tests if not isinstance(test.ops[0], ast.Eq | ast.NotEq)]
        return [name for test in sizes for side in operands(test) if (name := column_name(side))]

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except DataError:
            raise
        except (ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError) as error:
            cause = re.sub("^learn_", "", getattr(error, "msg", str(error)))
            if isinstance(error, SyntaxError):
                cause += (
                    ". Logic is written &, | and ~, and a name with spaces or signs, or one that "
                    "Python reserves, goes in backticks"
                )
            end = "" if cause.endswith((".", "?")) else "."
            raise DataError(f"Cannot use {self.name[:200]!r} in a formula: {cause}{end}") from error

    def _parse(self) -> None:
        if len(self.name) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH} characters")
        quoted = QUOTED.sub(lambda m: m[1] or f"Q({m[2]!r})", self.name)
        if cast := re.search(r"\b(as\.\w+)\(", QUOTED.sub("", self.name)):  # Python reserves "as"
            raise unknown_transform(cast[1])
        self.tree = ast.parse(quoted.strip(), mode="eval").body
        if isinstance(self.tree, ast.Call) and callee(self.tree) == "C" and self.tree.args:
            call, self.tree, self.is_category = self.tree, self.tree.args[0], True
            options = {keyword.arg: keyword.value for keyword in call.keywords}
            if "levels" in options:
                self.order = list(ast.literal_eval(options.pop("levels")))
            for coding in [*call.args[1:], *options.values()]:
                self.base = baseline(coding)
        self._check(self.tree, 0)
        self.variables = list(dict.fromkeys(self.variables))
        self.column = column_name(self.tree) if self.is_category else None
        if not self.variables:
            raise ValueError("it uses no column")

    def _check(self, node: ast.expr, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if (name := column_name(node)) is not None:
            self.variables.append(name)
            return
        for child in operands(node):
            self._check(child, depth + 1)
        if isinstance(node, ast.Call) and callee(node) in TRANSFORMS:
            if callee(node) in BASES and (depth or self.is_category):
                raise ValueError(f"{callee(node)}() cannot stand inside another expression")
            settings(node)
            self.calls.append(node)

    def evaluate(self, columns: Any, states: Mapping[str, Any], node: Any = None) -> Any:
        """The value of the factor, or of a node in it, on the given columns."""
        if node is None and self.column is not None:
            return columns[self.column]
        with self.explained():
            value = interpret(node or self.tree, columns, states)
            return value if self.is_category and node is None else real(value, keep_bool=True)
