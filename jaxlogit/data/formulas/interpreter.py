"""The value of an expression on some rows. Its syntax tree is walked, and never run as Python."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlogit.data.formulas.syntax import (
    ARITHMETIC,
    COMPARISONS,
    FUNCTIONS,
    LOGIC,
    NOT_BITS,
    callee,
    column_name,
    operands,
)
from jaxlogit.data.formulas.transforms import TRANSFORMS


def interpret(node: ast.expr, columns: Any, states: Mapping[str, Any]) -> Any:
    if (name := column_name(node)) is not None:
        column = np.asarray(columns[name])
        return column if column.dtype == object else real(column)
    if isinstance(node, ast.Constant):
        return node.value
    values = [interpret(child, columns, states) for child in operands(node)]
    if isinstance(node, ast.Compare):
        if all(map(np.size, values)) and is_text(values[0]) != is_text(values[1]):
            raise ValueError("it compares text with a number. Quote text, and not numbers")
        return COMPARISONS[type(node.ops[0])](*values)
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        if type(node.op) in LOGIC:
            return LOGIC[type(node.op)](*map(truth, values))
        return ARITHMETIC[type(node.op)](*map(real, values))
    if (name := callee(node)) in TRANSFORMS:
        return TRANSFORMS[name][1](real(values[0]), **states[ast.unparse(node)])
    return values[0] if name == "I" else FUNCTIONS[name](*map(real, values))


def is_text(values: ArrayLike) -> bool:
    return any(isinstance(value, str) for value in np.asarray(values).flat[:1])


def truth(values: ArrayLike) -> np.ndarray:
    numbers = real(values)
    if (others := numbers[(numbers != 0) & (numbers != 1)]).size:
        raise ValueError(f"{NOT_BITS}, not {others[0]:g}. Write a comparison, such as (x != 0)")
    return numbers


def real(values: Any, keep_bool: bool = False) -> np.ndarray:
    values = np.asarray(values)
    if is_text(values):
        raise ValueError(f"it needs numbers, not text such as {str(values.flat[0])!r}")
    return values if keep_bool and values.dtype == bool else values.astype(float, copy=False)
