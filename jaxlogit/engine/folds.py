"""Folds as row weights, and the loss on the rows that a fold holds out."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlogit.core.derivatives import over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.data.dataset import Dataset, row_column
from jaxlogit.engine.predict import scores_of
from jaxlogit.engine.problem import Problem
from jaxlogit.errors import DataError
from jaxlogit.options import check_number

MOST_FOLDS = 10_000
_MOST_COPIES = 2**24  # beyond the rows themselves, for dealing one by one
_SCORED_ROWS, _SCORED_FITS = 1024, 16  # at a time, so that one shape compiles


def counts_of(dataset: Dataset) -> np.ndarray:
    """How many times each row counts. One with no weight is in no fold."""
    counts = np.ones(len(dataset.y)) if dataset.counts is None else dataset.counts
    for column in (dataset.weights, dataset.trials):
        counts = counts if column is None else counts * (column > 0)
    return counts


def held_out(dataset: Dataset, folds: Any, seed: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Each fold's label, and how many copies of each row it holds out."""
    counts = counts_of(dataset)
    if isinstance(folds, str) or not (np.isscalar(folds) or folds is None):
        if isinstance(folds, str):
            check_folds_are_no_term(dataset, folds)
        return _labelled(counts, row_column(dataset, folds, "folds"))
    check_number("folds", folds, least=2, most=MOST_FOLDS, whole=True)
    if (n_folds := int(folds)) > counts.sum():  # type: ignore[arg-type]
        raise DataError(f"There are {counts.sum():g} rows, too few for {n_folds} folds.")
    rng = np.random.default_rng(seed)
    if counts.sum() > len(counts) + _MOST_COPIES:
        return enumerate(_drawn(counts, n_folds, rng))
    return enumerate(_dealt(counts, np.rint(dataset.y).astype(np.int16), n_folds, rng))


def check_folds_are_no_term(dataset: Dataset, name: str) -> None:
    key = name.casefold()
    if any(term.casefold().split("[")[0].strip("`") == key for term in dataset.encoding.terms):
        raise DataError(
            f"The column {name!r} holds the folds, but is also a term of the model. Leave it out "
            f'with a formula, such as "y ~ . - {name}".'
        )


def _labelled(counts: np.ndarray, labels: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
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


def mean_losses(problem: Problem, share: np.ndarray, thetas: np.ndarray) -> np.ndarray:
    """Of each theta, in the data's units, on the rows with their weights times `share`."""
    y, weight, offset = problem.source.columns(0, len(share))
    weight = share if weight is None else share * weight
    (count, n_scores, p), rows = thetas.shape, np.flatnonzero(weight)
    totals = np.zeros(count + -count % _SCORED_FITS)
    scores = np.zeros((len(totals) * n_scores, _SCORED_ROWS))
    for start in range(0, len(rows), _SCORED_ROWS):
        some = rows[start : start + _SCORED_ROWS]
        own = scores_of(problem.dataset.X[some], thetas.reshape(-1, p), _taken(offset, some))
        scores[: count * n_scores, : len(some)] = own.T
        labels, weights = (np.pad(c[some], (0, _SCORED_ROWS - len(some))) for c in (y, weight))
        parts = scores.reshape(-1, _SCORED_FITS, n_scores, _SCORED_ROWS)
        totals += np.concatenate([_losses(problem.likelihood, z, labels, weights) for z in parts])
    return totals[:count] / weight.sum() if len(rows) else np.full(count, np.nan)


def _taken(column: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if column is None else column[rows]


@jax.jit
def _losses(
    likelihood: Likelihood, scores: jax.Array, y: jax.Array, weight: jax.Array
) -> jax.Array:
    return -jax.vmap(lambda own: over_rows(likelihood, own, y, weight))(scores).sum(1)
