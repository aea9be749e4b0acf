"""Which coefficients a fit's tables list, and what their headings and notes say of the fit."""

from itertools import pairwise
from typing import Any

import numpy as np

from jaxlogit.core.model import BUILT_IN
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.labels import as_list
from jaxlogit.data.names import spell
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.problem import Problem
from jaxlogit.inference.information import is_settled

INTERCEPT = "Intercept"
_NAMED_TERMS = 10


def term_names(estimate: Estimate, chosen: np.ndarray) -> tuple[str, ...]:
    """Return the names of the terms, and then of the parameters, with a chosen entry in theta."""
    if not chosen.any():
        return ()
    layout = estimate.layout
    chosen = np.append(layout.columns_in(chosen), layout.params(chosen))
    names = (INTERCEPT, *estimate.problem.dataset.encoding.terms, *param_names(estimate.problem))
    return tuple(names[j] for j in np.flatnonzero(chosen))


def param_names(problem: Problem) -> tuple[str, ...]:
    """Return the names of the likelihood's parameters. An ordinal model's are like `Low|Medium`."""
    if problem.family.likelihood is not BUILT_IN["ordinal"]:
        return problem.family.model.param_names
    return tuple(
        f"{a}|{b}" for a, b in pairwise(map(spell, outcome_labels(problem.dataset.encoding)))
    )


def outcome_labels(encoding: Encoding) -> list[Any]:
    """Return the classes in the order of the likelihood's labels: of two, the positive is last."""
    is_two = len(encoding.classes) == 2
    return [encoding.reference, encoding.positive] if is_two else as_list(encoding.classes)


def listing(names: Any) -> str:
    more = f" and {len(names) - _NAMED_TERMS} more" if len(names) > _NAMED_TERMS else ""
    return ", ".join(map(repr, names[:_NAMED_TERMS])) + more


def listed(estimate: Estimate) -> np.ndarray:
    """Return a mask of theta. Under a penalty no class is the reference, so all are listed."""
    problem = estimate.problem
    return problem.penalty(problem.options.penalty > 0, standardize=False).free


def labels(estimate: Estimate) -> dict[str, tuple[Any, ...]]:
    """Return the class and term columns. A parameter of the likelihood has no class."""
    encoding, layout, shown = estimate.problem.dataset.encoding, estimate.layout, listed(estimate)
    scores, columns = layout.coefficients(shown).nonzero()
    names, params = (INTERCEPT, *encoding.terms), param_names(estimate.problem)
    terms = (*(names[j] for j in columns), *params)
    if layout.n_scores == 1:
        return {"term": terms}
    classes = outcome_labels(encoding)
    return {"class": (*(classes[k] for k in scores), *[None] * len(params)), "term": terms}


def estimates(estimate: Estimate) -> np.ndarray:
    """Return the listed entries: NaN where aliased, and infinite where they diverge.

    A solver that was stopped on its way to the limit keeps its own iterate.
    """
    diverging = estimate.diverging * is_settled(estimate)
    theta = np.where(diverging, np.copysign(np.inf, diverging), estimate.theta)
    return np.where(estimate.aliased, np.nan, theta)[listed(estimate)]


def has_reference(estimate: Estimate) -> bool:
    """Whether one class's coefficients are held at zero."""
    return (
        estimate.layout.n_scores > 1
        and not estimate.layout.coefficients(listed(estimate)).any(1).all()
    )


def heading(estimate: Estimate, *methods: str) -> tuple[str, ...]:
    """Return a table's first lines: the model, how it was fitted, and then `methods`."""
    encoding = estimate.problem.dataset.encoding
    lines = [_title(estimate), f"{_method(estimate)}, {estimate.status.value}; {_rows(estimate)}"]
    if (grouping := estimate.problem.dataset.grouping) is not None and grouping.n_left_out:
        lines.append(f"Groups with one outcome, which are left out: {grouping.n_left_out:,}")
    if encoding.class_weights is not None:
        pairs = zip(as_list(encoding.classes), encoding.class_weights, strict=True)
        weights = ", ".join(f"{label!r} = {weight:.4g}" for label, weight in pairs)
        lines.append(f"Class weights: {weights}; probabilities are of the reweighted classes")
    if baselines := encoding.baselines:
        lines.append("Baselines: " + ", ".join(f"{k} = {x!r}" for k, x in baselines.items()))
    return *lines, *methods


def _title(estimate: Estimate) -> str:
    dataset, family = estimate.problem.dataset, estimate.problem.family
    encoding, is_logistic = dataset.encoding, family.properties.is_logistic
    of = "the target" if encoding.target is None else encoding.target
    kind = "likelihood" if family.properties.is_normalised else "loss"
    own = f"({family.likelihood.name} {kind})"
    if family.model.is_binary:
        event = f"a success in {of}" if encoding.has_trials else f"{of} = {encoding.positive!r}"
        subject = f"the probability of {event}"
        if dataset.soft:
            subject = f"the mean of {of if encoding.positive else f'1 - {of}'}, a soft label"
        return f"{'Logistic' if is_logistic else f'Binary {own}'} regression for {subject}"
    own = "logistic" if is_logistic else own
    if family.model.is_grouped:
        kind = "Conditional" if family.properties.is_conditional else "Grouped"
        return f"{kind} {own} regression for {of} = {encoding.positive!r}"
    if estimate.layout.n_scores == 1:
        return f"Ordinal {own} regression of {of}: {_rising(outcome_labels(encoding))}"
    against = f", against the reference {encoding.reference!r}" * has_reference(estimate)
    classes = f"{len(encoding.classes)} classes{against}"
    return f"Multinomial {own} regression of {of}: {classes}"


def _rising(classes: list[Any]) -> str:
    names = list(map(spell, classes))
    return " < ".join(names if len(names) <= _NAMED_TERMS else [*names[:3], "...", names[-1]])


def _method(estimate: Estimate) -> str:
    problem, model = estimate.problem, estimate.problem.options
    ways = [f"Penalty {model.penalty:g} with l1_ratio {model.l1_ratio:g}"] * bool(model.penalty > 0)
    if model.prior is not None:
        name = getattr(model.prior, "__name__", "")
        ways.append(f"Posterior mode under the prior {name if name.isidentifier() else 'given'}")
    ways += ["Firth's bias reduction"] * bool(model.firth)
    plain = "Maximum quasi-likelihood" if problem.dataset.soft else "Maximum likelihood"
    return "; ".join(ways) or (plain if problem.family.properties.is_normalised else "Minimum loss")


def _rows(estimate: Estimate) -> str:
    dataset = estimate.problem.dataset
    given = dataset if dataset.grouping is None else dataset.grouping.given
    roles = {
        "counts": given.counts is not None,
        "weights": dataset.encoding.has_weights,
        "trials": dataset.trials is not None and not dataset.soft,
        "offset": dataset.offset is not None,
    }
    used = ", ".join(role for role, is_used in roles.items() if is_used)
    dropped = f"; {dataset.n_dropped:,} dropped as incomplete" * bool(dataset.n_dropped)
    count = f"{estimate.source.n_rows:,} rows"
    if (grouping := dataset.grouping) is not None:
        count += f" in {len(grouping.starts):,} groups"
    return count + f", with {used}" * bool(used) + dropped


def irregular_terms(estimate: Estimate) -> list[str]:
    """Notes on the terms that are aliased or diverge."""
    notes = []
    if aliased := term_names(estimate, estimate.aliased):
        within = "constant within groups, or " * estimate.problem.family.properties.is_conditional
        notes.append(
            f"Aliased ({within}collinear with earlier terms), so not estimated: {listing(aliased)}."
        )
    if diverging := term_names(estimate, estimate.diverging):
        cause = (
            "The classes are separated"
            if estimate.problem.family.is_classical
            else "No finite maximum exists"
        )
        limit = (
            " They have no error, Wald test or Wald interval. The other figures are the limiting "
            "ones."
        )
        notes.append(
            f"{cause}, and these terms diverge: {listing(diverging)}."
            + limit * bool(is_settled(estimate))
        )
    return notes
