"""Other values for an argument, one from each domain that it may belong to.

A 1.0 may be a temperature, a probability, a count or a label, and a right derivation may rely on
which. So a candidate is wrong only if it fails in every domain that the argument could have.
"""

import re

import numpy as np

from jaxlogit.verification.function import Argument
from jaxlogit.verification.reference import Reference

_LABEL_WORDS = (
    r"y[isn]?|labels?|targets?|outcomes?|responses?|success(es)?|signs?|masks?|hot|onehot"
)


def other_numbers(argument: Argument, reference: Reference) -> list[np.ndarray]:
    """A smaller value and a larger one. The larger is whole if the given one is.

    Both keep the sign, a fraction below 1, a sum of 1, and a matrix's symmetry and zeros.
    """
    value = argument.value
    if _has_label_name(argument) or not _could_hide_a_mistake(value, reference):
        return []
    factors: np.ndarray = np.array(0.63)  # of each entry; no simple function of it is itself
    if value.size > 1:
        ranks = np.random.default_rng(argument.leaf).permutation(value.size)
        factors = 0.3 + 0.6 * ranks.reshape(value.shape) / value.size
    entries: np.ndarray = np.ones(value.shape)
    if _is_square(value):
        factors = (factors + factors.T) / 2
        entries = np.eye(len(value)) if _is_diagonal(value) else entries
    smaller = np.where(value.any(), value, entries) * factors
    if not (value % 1).any():
        steps = np.ceil(4 * factors - 1) * entries * np.where(value < 0, -1, 1)
        return [smaller, np.asarray(value + steps).astype(value.dtype)]
    if value.size > 1:
        for axis in (-1, 0, None):
            if np.allclose(value.sum(axis=axis), 1):
                return [smaller / smaller.sum(axis=axis, keepdims=True)]
    size = np.abs(value)
    return [smaller, value * (1 + (1 - factors) * np.where(size < 1, 1 - size, 1))]


def other_labels(argument: Argument, reference: Reference) -> list[np.ndarray]:
    """The other label under each coding, for an argument that may hold one class throughout.

    An identity matrix may be one-hot labels, a row for each class.
    """
    value, function = argument.value, reference.function
    if _is_square(value) and np.array_equal(value, np.eye(len(value))):
        rows = [len(array) for array in function.arrays if array.ndim == 2]
        return [np.roll(value, 1, axis=0)] if len(value) > 2 and rows.count(len(value)) > 1 else []
    if value.dtype == bool or np.unique(value).tolist() not in ([0], [1], [-1]):
        return []
    if not _has_label_name(argument):
        # Labels have one entry for each row, and there is no other such argument to be them.
        shapes = [array.shape for array in function.arrays]
        is_alone = shapes.count(value.shape) == 1 if value.ndim else max(map(len, shapes)) < 2
        if not is_alone or any(map(_has_label_name, function.arguments)):
            return []
        if value.ndim and value.shape == function.shape != (1,):  # one for each coefficient
            return []
    return [np.full_like(value, label) for label in ((0, -1) if value.max() == 1 else (1,))]


def other_flags(argument: Argument) -> list[np.ndarray]:
    """Another setting of an argument of zeros or of ones, should it be a flag or a mask."""
    value = argument.value
    if np.unique(value).tolist() not in ([0], [1]):
        return []
    is_even = np.arange(value.size).reshape(value.shape) % 2 == 0
    return [np.where(is_even, 1 - value, value)]


def _has_label_name(argument: Argument) -> bool:
    own_name = re.findall(r"[A-Za-z_]\w*", argument.name)[-1].lower()
    words = re.findall("[a-z]+", own_name)
    is_setting = re.search("weight|smooth|noise|scale|rate|prob", own_name)
    return not is_setting and any(re.fullmatch(_LABEL_WORDS, word) for word in words)


def _could_hide_a_mistake(value: np.ndarray, reference: Reference) -> bool:
    """Whether varying this value is worth while: it is a number, or an array that repeats one."""
    if value.dtype == bool or not value.size or not np.isfinite(value).all():
        return False
    if value.dtype != float:  # an integer is a size or an index, unless it is a plain 1 or 0
        return bool((value == 1).all() or (value.ndim == 0 and value == 0))
    if value.ndim == 0:  # a count of the data, such as N, must go on agreeing with them
        arrays = [array for array in reference.function.arrays if array.ndim]
        sizes = [size for shape in reference.function.shapes for size in shape]
        sizes += [size for array in arrays for size in (*array.shape, array.sum())]
        return bool(value <= 1) or value not in sizes
    if _is_square(value) and _is_diagonal(value):
        return len(np.unique(value[value != 0])) <= 1
    return value is not reference.scores.design and bool((value == value.flat[0]).all())


def _is_square(value: np.ndarray) -> bool:
    return value.ndim == 2 and value.shape[0] == value.shape[1] > 1


def _is_diagonal(value: np.ndarray) -> bool:
    return np.count_nonzero(value) == np.count_nonzero(np.diag(value))
