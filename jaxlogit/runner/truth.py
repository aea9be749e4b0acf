"""A generator's true coefficients, and how they line up with a fit's."""

import re
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from jaxlogit.engine.problem import Problem
from jaxlogit.errors import DataError, suggest
from jaxlogit.inference.layout import INTERCEPT, outcome_labels, param_names

Truth: TypeAlias = dict[Hashable, float]  # by term, or by (class, term)


def true_values(given: Any, terms: Sequence[str]) -> Truth | None:
    """Return a generator's truth as a mapping. It may have given a slope for each term."""
    if given is None:
        return None
    if not hasattr(given, "items"):
        if np.shape(given) != (len(terms),):
            raise DataError(f"truth must map terms to numbers, or hold {len(terms)} slopes.")
        given = dict(zip(terms, given, strict=True))
    for key, value in given.items():
        if not (isinstance(value, Real) or getattr(value, "shape", None) == ()):
            raise DataError(f"truth must give {key!r} one number, not {value!r:.60}.")
    return {key: float(value) for key, value in given.items()}


def rescaled(truth: Truth, terms: Sequence[str], centre: np.ndarray, spread: np.ndarray) -> Truth:
    """Return the truth for the columns (x - centre) / spread."""
    found, spreads = {}, dict(zip(terms, spread, strict=True))
    for key, value in truth.items():
        *label, term = _parts(key)
        is_cut = term not in spreads and "|" in str(term)  # which is subtracted from the score
        if term == INTERCEPT or is_cut:
            shift = centre @ [truth.get((*label, t) if label else t, np.nan) for t in terms]
            value += -shift if is_cut else shift
        found[key] = float(value * spreads.get(str(term), 1))
    return found


def coefficient_names(problem: Problem) -> tuple[list[object], list[str]]:
    """Return the class and the term of each entry of theta."""
    encoding, params = problem.dataset.encoding, param_names(problem)
    classes = outcome_labels(encoding) if problem.layout.n_scores > 1 else [encoding.positive]
    terms = [INTERCEPT, *encoding.terms]
    of_terms = [label for label in classes for _ in terms]
    return of_terms + [None] * len(params), [*terms * len(classes), *params]


def coefficient_keys(problem: Problem) -> list[Hashable]:
    """Return each entry of theta's key: its term, or among several scores (class, term)."""
    return [
        term if problem.layout.n_scores == 1 or label is None else (label, term)
        for label, term in zip(*coefficient_names(problem), strict=True)
    ]


def true_theta(truth: Truth, problem: Problem) -> np.ndarray:
    """Return the truth in the order of theta, with NaN where it is not known.

    A softmax fixes only the differences between classes, so its truth is shifted as the fit is:
    to zero in the reference class, or where there is none, to a mean of zero.
    """
    theta = np.array([truth.get(key, np.nan) for key in coefficient_keys(problem)])
    if (reference := reference_score(problem)) is None:
        return theta
    layout = problem.layout
    by_class = theta[: layout.n_coefficients].reshape(layout.n_scores, layout.width)  # a view
    unnamed = np.flatnonzero(np.isnan(by_class).all(1))
    if 0 < len(unnamed) < len(by_class) and (reference in unnamed or len(unnamed) == 1):
        by_class[reference if reference in unnamed else unnamed[0]] = 0  # the truth's own reference
    is_symmetric = problem.options.penalty > 0 or problem.options.prior is not None
    by_class -= by_class.mean(0) if is_symmetric else by_class[reference]
    return theta


def reference_score(problem: Problem) -> int | None:
    """Return the reference class's place among the scores, if only their differences matter."""
    if problem.layout.n_scores == 1 or not problem.family.properties.is_shift_invariant:
        return None
    return outcome_labels(encoding := problem.dataset.encoding).index(encoding.reference)


def check_truth(truth: Truth, problems: Sequence[Problem]) -> list[str]:
    """Refuse a truth that names no term of these fits of one draw, or return notes on any others.

    Other draws may have more levels and classes, so those are not held against it.
    """
    keys = [key for each in problems for key in coefficient_keys(each)]
    known, named = set(map(_outline, keys)), [k for k in truth if _parts(k)[-1] != INTERCEPT]
    if all(len(each.dataset.encoding.classes) == 2 for each in problems):
        known |= {(2, term) for _, term in known}
    if not (unknown := [key for key in named if _outline(key) not in known]):
        return []
    fault = f"truth names {unknown[0]!r}, which is no term"
    if len(unknown) == len(named):
        raise ValueError(f"data.generator: {fault}. {suggest(unknown[0], keys)}")
    return [f"{fault}, so the metrics leave it out. {suggest(unknown[0], keys)}"]


def _parts(key: Hashable) -> tuple[Hashable, ...]:
    return key if isinstance(key, tuple) else (key,)


def _outline(key: Hashable) -> tuple[int, str]:
    """Return how many parts a key has, and its term without any levels."""
    return len(_parts(key)), re.sub(r"\[.*?\]", "", str(_parts(key)[-1]))
