"""What an expression in a formula may hold, and what to write in place of what it may not."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlogit.data.formulas.transforms import TRANSFORMS
from jaxlogit.data.names import tidy_text

ELEMENTWISE = "log log2 log10 log1p exp expm1 sqrt abs sign floor ceil sin cos tanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    **{name: getattr(np, name) for name in [*ELEMENTWISE.split(), "minimum", "maximum"]},
}
ALLOWED = ("C", *TRANSFORMS, *FUNCTIONS)
ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
LOGIC: dict[type, Callable[..., Any]] = {
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
PARENTHESES = (
    "put each comparison in parentheses and join them with & or |, as in (a > 0) & (b == 1)"
)
NOT_BITS = "&, | and ~ are logic, and take operands of 0 and 1 (false and true)"
# Functions of R, Stata and patsy, and what to do in their place.
INSTEAD = {
    "factor as.factor ordered as.character Categorical": "write C(x) for categories",
    "relevel": 'write C(x, contr.treatment("b")) to set the baseline',
    "rcs cr s pspline splines.ns": "write ns(x, df=4) for a natural cubic spline",
    "pol": "write poly(x, 2) for a polynomial",
    "standardize zscore": "write scale(x)",
    "ln": "write log(x)",
    "pow power square": "write I(x**2) for a power",
    "pmin pmax min max clip": "write minimum(a, b) or maximum(a, b)",
    "ifelse where as.numeric as.integer int float": "write a comparison, such as I(x > 0)",
    "cut": "write C(floor(x / 10)) for bands, or make the column beforehand",
    "interaction": "write a:b",
    "offset": "pass an offset with the keyword offset=",
    "cbind": "give the successes as the target, and pass their column of attempts as trials=",
    "strata": 'pass likelihood="conditional", and the column as groups=',
}


def standard_spelling(code: str) -> str:
    """An expression with Python's own spacing and quotes, so that a term has just one name."""
    tree = ast.parse(QUOTED.sub(lambda m: m[1] or f"_quoted_{m[2].encode().hex()}_", code).strip())
    return re.sub(
        r"_quoted_(\w*?)_", lambda m: f"`{bytes.fromhex(m[1]).decode()}`", ast.unparse(tree)
    )


def operands(node: ast.expr) -> list[ast.expr]:
    """What a node is computed from. This is the allow-list: any other node is refused."""
    match node:
        case ast.Constant(value=str() | int() | float()):
            return []
        case ast.BinOp(left, op, right) if type(op) in LOGIC:
            if isinstance(left, ast.Constant) or isinstance(right, ast.Constant):
                raise ValueError(f"{NOT_BITS}, not a constant. To combine tests, {PARENTHESES}")
            return [left, right]
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
            return [left, right]
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("write a power as **, not ^")
        case ast.UnaryOp(sign, operand) if type(sign) in ARITHMETIC | LOGIC:
            return [operand]
        case ast.Compare(left, [test], [right]) if type(test) in COMPARISONS:
            return [left, right]
        case ast.Compare(ops=[ast.In() | ast.NotIn()]):
            raise ValueError("test each value, as in (x == 1) | (x == 2)")
        case ast.Compare() | ast.BoolOp():
            raise ValueError(PARENTHESES)
        case ast.Call(_, [first, *_]) if callee(node) in TRANSFORMS:
            return [first]
        case ast.Call(_, args, []) if callee(node) in FUNCTIONS:
            if len(args) != (count := getattr(FUNCTIONS[callee(node)], "nin", 1)):
                raise ValueError(f"{callee(node)}() takes {count} argument{'s' * (count > 1)}")
            return args
        case ast.Call() if callee(node) not in ALLOWED:
            raise unknown_transform(callee(node))
    raise ValueError(f"{ast.unparse(node)!r} is not allowed there")


def unknown_transform(name: str) -> ValueError:
    hints = (f"Instead, {hint}" for names, hint in INSTEAD.items() if name in names.split())
    hint = next(hints, f"Choose from {', '.join(ALLOWED)}")
    return ValueError(f"{name} is not an allowed transform. {hint}")


def callee(node: Any) -> str:
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))


def column_name(node: ast.expr) -> str | None:
    """The column that a node names: `age`, `Sepal.Length`, or one in backticks or Q()."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return tidy_text(name)
        case ast.Attribute(value, attribute) if (start := column_name(value)) is not None:
            return f"{start}.{attribute}"
    return None


def settings(call: ast.Call) -> tuple[list[Any], dict[Any, Any]]:
    """A transform's arguments after the first, which must be constants."""
    try:
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return [ast.literal_eval(argument) for argument in call.args[1:]], keywords
    except ValueError:
        raise ValueError(f"{callee(call)}() takes one column, and then only constants") from None


def baseline(coding: ast.expr) -> Any:
    if ast.unparse(getattr(coding, "func", coding)) not in ("contr.treatment", "Treatment"):
        raise ValueError("C() takes only levels=[...] and contr.treatment(baseline)")
    if not isinstance(coding, ast.Call):
        return None
    given = [*coding.args, *(keyword.value for keyword in coding.keywords)]
    return ast.literal_eval(given[0]) if given else None
