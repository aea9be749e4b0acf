"""Folds as row weights, and the loss on the rows that a fold holds out."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from jaxlogit.core.row_derivatives import GRADIENT
from jaxlogit.data.dataset import Dataset
from jaxlogit.engine import tuning
from jaxlogit.engine.grouping import group_values
from jaxlogit.engine.predict import scores_of
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.compiled_row import row_terms
from jaxlogit.errors import DataError
from jaxlogit.options import check_number

MOST_FOLDS = 10_000
_MOST_COPIES = 2**24  # beyond the rows themselves, for dealing one by one


def counts_of(dataset: Dataset) -> np.ndarray:
    """Return how many times each row counts. One with no weight is in no fold."""
    counts = np.ones(len(dataset.y)) if dataset.counts is None else dataset.counts
    for column in (dataset.weights, dataset.trials):
        counts = counts if column is None else counts * (column > 0)
    return counts


def held_out(dataset: Dataset, folds: object, seed: int) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yield each fold's label, and how many copies of each row it holds out."""
    counts = counts_of(dataset)
    if isinstance(folds, str) or not (np.isscalar(folds) or folds is None):
        if isinstance(folds, str):
            check_folds_are_no_term(dataset, folds)
        return _labelled(counts, group_values(dataset, folds, "folds"))
    check_number("folds", folds, least=2, most=MOST_FOLDS, whole=True)
    grouping, rng = dataset.grouping, np.random.default_rng(seed)
    count, units = (counts.sum(), "rows") if grouping is None else (len(grouping.starts), "groups")
    if (n_folds := int(folds)) > count:  # type: ignore[arg-type]
        raise DataError(f"There are {count:g} {units}, too few for {n_folds} folds.")
    if grouping is not None:
        return _labelled(counts, (rng.permutation(count) % n_folds).repeat(grouping.sizes))
    if counts.sum() > len(counts) + _MOST_COPIES:
        return enumerate(_drawn(counts, n_folds, rng))
    return enumerate(
        _dealt(counts, np.rint(dataset.without_class_weight().y).astype(np.int16), n_folds, rng)
    )


def check_folds_are_no_term(dataset: Dataset, name: str) -> None:
    key = name.casefold()
    if any(term.casefold().split("[")[0].strip("`") == key for term in dataset.encoding.terms):
        raise DataError(
            f"The column {name!r} holds the folds, but is also a term of the model. Leave it out "
            f'with a formula, such as "y ~ . - {name}".'
        )


def _labelled(counts: np.ndarray, labels: np.ndarray) -> Iterator[tuple[Hashable, np.ndarray]]:
    try:
        names = np.unique(labels[counts > 0]).tolist()
    except TypeError:
        raise DataError("folds mixes labels that cannot be sorted. Use numbers, or text.") from None
    if not 2 <= len(names) <= MOST_FOLDS:
        raise DataError(f"folds needs 2 to {MOST_FOLDS:,} different labels, not {len(names):,}.")
    return ((name, counts * (labels == name)) for name in names)


def _dealt(
    counts: np.ndarray, classes: np.ndarray, n_folds: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Shuffle the copies, and deal them out class by class."""
    copies = rng.permutation(np.repeat(np.arange(len(counts)), counts.astype(np.int64)))
    copies = copies[np.argsort(classes[copies], kind="stable")]
    for fold in range(n_folds):
        yield np.bincount(copies[fold::n_folds], minlength=len(counts)).astype(float)


def _drawn(counts: np.ndarray, n_folds: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Each copy falls in a fold at random."""
    left = counts.astype(np.int64)
    for remaining in range(n_folds, 0, -1):
        held = rng.binomial(left, 1 / remaining)
        left = left - held
        yield held.astype(float)


def scoring_weights(dataset: Dataset, copies: np.ndarray) -> np.ndarray:
    """Return each row's weight in a score on so many copies of it. `class_weight` has no part."""
    plain = dataset.without_class_weight()
    return math.prod((x for x in (plain.weights, plain.trials) if x is not None), start=copies)


def mean_losses(problem: Problem, weight: np.ndarray, thetas: np.ndarray) -> np.ndarray:
    """Return the mean loss of each theta, in the data's units, under `scoring_weights`."""
    if problem.dataset.grouping is not None:
        objective = problem.objective().with_rows(problem.source.reweighted(weight))
        return objective.evaluate(problem.source.frame.from_data(problem.layout, thetas)).loss
    layout, y, offset = (
        problem.layout,
        problem.dataset.without_class_weight().y,
        problem.dataset.offset,
    )
    rows, totals = np.flatnonzero(weight), np.zeros(len(thetas))
    coefficients = layout.coefficients(thetas).reshape(-1, layout.width)
    size = max(tuning.CHUNK_CELLS // len(coefficients), 256)
    for some in (rows[start : start + size] for start in range(0, len(rows), size)):
        scores = scores_of(
            problem.dataset.X[some], coefficients, None if offset is None else offset[some]
        )
        scores, params = scores.T.reshape(len(thetas), -1, len(some)), layout.params(thetas)
        losses = row_terms(
            problem.family.model, GRADIENT, scores, params, y[some], weight[some]
        ).loss
        assert losses is not None
        totals += losses.sum(1)
    return totals / weight.sum() if len(rows) else np.full(len(thetas), np.nan)
