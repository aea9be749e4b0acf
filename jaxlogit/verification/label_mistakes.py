"""Mistakes in how a candidate uses the labels, found by calling it with other ones."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.special import softmax

from jaxlogit.verification.evidence import Evidence, least_squares
from jaxlogit.verification.function import Argument

_MAX_ROWS, _MAX_CLASSES = 200, 20  # the expectation costs a pass for each row and class
_FISHER_HINT = " If that is the outcome, this may be the expected information, not the observed."


def other_label_coding(e: Evidence) -> Iterator[str]:
    """The formula for labels of -1 and +1 on labels of 0 and 1, or the reverse."""
    codings = {"0 and 1": (0, 1), "-1 and +1": (-1, 1)}
    for leaf, name, y in e.function.arguments:
        for given, assumed in (list(codings), list(codings)[::-1]):
            if np.isin(y, codings[given]).all() and (y != 1).any():
                recoded = np.where(y == 1, 1, codings[assumed][0])
                recoded = recoded.astype(float) if y.dtype == float else recoded
                if a := e.fit_factor(e.got_with({leaf: recoded}), e.truth):
                    yield (
                        f"is the formula for labels of {assumed}, but {name} is coded as {given}."
                        f"{e.further_factor(a)}"
                    )


def ignored_argument(e: Evidence) -> Iterator[str]:
    """A result that stays the same when an argument changes, as the expected information does."""
    for argument in sorted(e.function.arguments, key=lambda each: each.value.ndim != 1):
        leaf, name, y = argument
        class_sets = _possible_classes(y)
        others = [_relabel(y, classes) for classes in class_sets]
        if not others and y.dtype == float:
            others = [np.asarray(y * np.linspace(0.5, 0.9, y.size).reshape(y.shape))]
        with suppress(Exception):  # the function may refuse the other values
            if not others or not e.are_equal(e.got_with({leaf: others[0]}), e.got):
                continue
            truths = [e.truth_with({leaf: other}) for other in others]
            if all(e.are_equal(each, e.truth) or np.isnan(each).any() for each in truths):
                continue
            for classes in class_sets if e.order == 2 else ():
                if a := _factor_of_expected_hessian(e, argument, classes):
                    yield (
                        "is the expected information, as in Fisher scoring, where the observed one "
                        f"is wanted: its terms in {name} are replaced by their means under the "
                        f"model. The two agree only for a canonical link.{e.further_factor(a)}"
                    )
            is_unchecked = e.order == 2 and y.ndim == 1 and not (class_sets and y.max() <= 1)
            yield f"does not depend on {name}, but the true one does.{_FISHER_HINT * is_unchecked}"


def _possible_classes(y: np.ndarray) -> list[np.ndarray]:
    """The sets of classes that `y` could be labels from."""
    seen = np.unique(y).astype(float)
    if y.ndim > 1 or len(seen) > _MAX_CLASSES or (seen % 1).any():
        return []
    if len(seen) > 1:
        return [seen]
    return [pair for pair in np.array([[0, 1], [-1, 1]]) if np.isin(seen, pair).any()]


def _relabel(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Two labels in every three moved on to the next class."""
    moves = np.arange(y.size).reshape(y.shape) % 3 < 2
    return np.asarray(classes[(np.searchsorted(classes, y) + moves) % len(classes)], y.dtype)


def _factor_of_expected_hessian(e: Evidence, labels: Argument, classes: np.ndarray) -> float | None:
    """The a for which the candidate is a times the Hessian's mean over the labels, if one exists.

    In a sum over rows, changing one label changes the value by a log-probability ratio, and the
    Hessian by that row's term. That gives the mean without knowing the model.
    """
    function, y, direction = e.function, labels.value, e.candidate.reference.direction
    fewer_rows = function.fewer_rows(y.size, _MAX_ROWS)
    function, y = function.with_arguments(fewer_rows), fewer_rows.get(labels.leaf, y)
    points = [x for x in e.x if x.any()][:3]
    values = np.empty((len(points), y.size, len(classes)))
    products = np.empty((*values.shape, len(direction)))
    for row, k in np.ndindex(values.shape[1:]):
        relabelled = y.copy()
        relabelled.flat[row] = classes[k]
        changed = function.with_arguments({labels.leaf: relabelled})
        for i, x in enumerate(points):
            values[i, row, k], _, products[i, row, k] = changed.value_grad_hvp(x, direction)
    observed = np.stack([function.value_grad_hvp(x, direction)[2] for x in points])
    units = e.candidate.reference.scores.units
    got = np.stack([e.candidate(x, fewer_rows) @ direction for x in points]) * units
    # The function may be a log-likelihood or a loss, a sum or a mean, and weighted.
    weightings = [np.ones(y.size), *(v.ravel() for v in function.arrays if v.shape == y.shape)]
    for weights in weightings:
        for total in (sign * size for size in (1, y.size, weights.sum()) for sign in (1, -1)):
            p = softmax(values * total / np.where(weights, weights, 1)[:, None], axis=2)
            shift = np.einsum("ink,inkd->id", p, products - observed[:, None, None])
            expected = (observed + shift) * units
            a = float(least_squares(got, expected))
            if np.abs(got - a * expected).max() <= 1e-7 * np.abs(got).max():
                return a
    return None
