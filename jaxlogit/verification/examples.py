"""Seeded arguments for a `Likelihood`, where the caller gives none."""

import numpy as np
from numpy.typing import ArrayLike

from jaxlogit.core.model import Likelihood

_N_ROWS = 60


def example_data(
    likelihood: Likelihood,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> tuple[np.ndarray, ...]:
    """(w, X, y), and `groups` if the outcome has them. Whatever is not given is drawn."""
    rng, outcome = np.random.default_rng(0), likelihood.outcome
    X = rng.normal(size=(_N_ROWS, 4)) if X is None else np.asarray(X, float)
    if X.ndim != 2:
        raise ValueError(f"X must have shape (n, d), not {X.shape}.")
    if y is None:
        codes = rng.permutation(len(X)) % example_classes(likelihood)
        y = 2 * codes - 1 if outcome == "plus_minus" else codes
    y = np.asarray(y)
    leading = (max(len(np.unique(y)) - 1, 1),) if outcome == "classes" else ()
    w = moderate_coefficients(rng, X, leading)
    if outcome != "group":
        return w, X, y
    if groups is None:  # a choice of one row from each group suits every grouped model
        groups = np.minimum(np.cumsum(y) - y, max(y.sum() - 1, 0))
    return w, X, y, np.asarray(groups)


def moderate_coefficients(
    rng: np.random.Generator, X: np.ndarray, leading: tuple[int, ...]
) -> np.ndarray:
    """Draw coefficients of shape (*leading, d) that give these rows scores of about 1."""
    spread = np.abs(X).max(axis=0) * np.sqrt(X.shape[1])
    return rng.normal(size=(*leading, X.shape[1])) / np.where(spread > 0, spread, 1)


def example_row(likelihood: Likelihood) -> tuple[np.ndarray, ...]:
    """The first arguments of the row function: a score and a label, or a group's."""
    scores = np.array([0.3, -0.8, 0.5, 0.0])
    if likelihood.outcome == "group":
        return scores, np.array([0.0, 1, 0, 0]), np.array([True, True, True, False])
    return np.asarray(scores[:3] if likelihood.outcome == "classes" else scores[0]), np.array(1)


def example_classes(likelihood: Likelihood) -> int:
    """Two, or three; but a fixed vector of cuts implies one class more than its length."""
    if likelihood.outcome == "ordered" and likelihood.params and not callable(likelihood.params):
        sizes = [np.size(value) for value in likelihood.params.values() if np.ndim(value)]
        return 1 + max(sizes, default=2)
    return 3 if likelihood.outcome in ("classes", "ordered") else 2
