"""Which coefficients a fit's tables list, and what their headings and notes say of the fit."""

from typing import Any

import numpy as np

from jaxlogit.data.labels import as_list
from jaxlogit.engine.estimate import Estimate

INTERCEPT = "Intercept"
_NAMED_TERMS = 10


def term_names(terms: tuple[str, ...], chosen: np.ndarray | np.bool) -> tuple[str, ...]:
    """The names of the chosen columns of theta."""
    return tuple(terms[j - 1] if j else INTERCEPT for j in np.flatnonzero(chosen))


def listing(names: Any) -> str:
    more = f" and {len(names) - _NAMED_TERMS} more" if len(names) > _NAMED_TERMS else ""
    return ", ".join(map(repr, names[:_NAMED_TERMS])) + more


def listed(estimate: Estimate) -> np.ndarray:
    """(K, p). Under a penalty no class is the reference, so all are listed."""
    problem = estimate.problem
    free = problem.penalty(0).free
    return free | free.any(axis=0) if problem.model.penalty > 0 else free


def labels(estimate: Estimate) -> dict[str, tuple[Any, ...]]:
    """The class and term columns."""
    encoding, shown = estimate.problem.dataset.encoding, listed(estimate)
    terms = tuple(name for row in shown for name in term_names(encoding.terms, row))
    if estimate.problem.likelihood.is_binary:
        return {"term": terms}
    classes = as_list(encoding.classes)
    return {"class": tuple(classes[k] for k in shown.nonzero()[0]), "term": terms}


def estimates(estimate: Estimate) -> np.ndarray:
    """Of the listed coefficients: NaN where aliased, and infinite where they diverge."""
    theta = np.where(estimate.diverging, np.copysign(np.inf, estimate.diverging), estimate.theta)
    return np.where(estimate.aliased, np.nan, theta)[listed(estimate)]


def heading(estimate: Estimate, *methods: str) -> tuple[str, ...]:
    problem = estimate.problem
    dataset, encoding, model = problem.dataset, problem.dataset.encoding, problem.model
    of = "the target" if encoding.target is None else encoding.target
    if not problem.likelihood.is_binary:
        against = "" if model.penalty > 0 else f", against the reference {encoding.reference!r}"
        title = f"Multinomial logistic regression of {of}: {len(encoding.classes)} classes{against}"
    else:
        name = getattr(problem.likelihood.row, "__name__", "your own")
        kind = "Logistic" if problem.likelihood.is_logistic else f"Binary ({name} likelihood)"
        event = f"a success in {of}" if encoding.has_trials else f"{of} = {encoding.positive!r}"
        title = f"{kind} regression for the probability of {event}"
    fitting = "Firth's bias reduction" if model.firth else "Maximum likelihood"
    if model.penalty > 0:
        fitting = f"Penalty {model.penalty:g} with l1_ratio {model.l1_ratio:g}"
    roles = ("counts", "weights", "trials", "offset")
    used = ", ".join(role for role in roles if getattr(dataset, role) is not None)
    size = f"{estimate.source.n_rows:,} rows" + (f", with {used}" if used else "")
    if dataset.n_dropped:
        size += f"; {dataset.n_dropped:,} dropped as incomplete"
    return title, f"{fitting}, {estimate.status.value}; {size}", *methods


def irregular_terms(estimate: Estimate) -> list[str]:
    """Notes on the terms that are aliased or diverge."""
    terms, notes = estimate.problem.dataset.encoding.terms, []
    if aliased := term_names(terms, estimate.aliased):
        notes.append(
            f"Aliased (collinear with earlier terms), so not estimated: {listing(aliased)}."
        )
    if diverging := term_names(terms, estimate.diverging.any(axis=0)):
        notes.append(
            f"The classes are separated, and these terms diverge: {listing(diverging)}. They have "
            "no error, Wald test or Wald interval. The other figures are the limiting ones."
        )
    return notes
