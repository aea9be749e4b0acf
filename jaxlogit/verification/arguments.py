"""Varying the arguments after the first: at T = 1, a lost factor of 1/T changes nothing."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxlogit.verification.candidate import Candidate, Comparison
from jaxlogit.verification.domains import other_flags, other_labels, other_numbers
from jaxlogit.verification.evidence import Evidence, is_close
from jaxlogit.verification.function import Argument, FlatFunction
from jaxlogit.verification.probes import MODERATE_SCORE
from jaxlogit.verification.reference import Reference

_MAX_LEAVES = 20  # an argument with more is data, such as a list of rows


class ArgumentTest(NamedTuple):
    """A candidate compared with autodiff, with one argument set to another value."""

    argument: Argument
    value: np.ndarray
    candidate: Candidate
    comparisons: list[Comparison]
    required_domain: str = ""  # such as "0 or 1", if the candidate is right only there

    @property
    def agrees(self) -> bool:
        return all(each.agrees for each in self.comparisons)

    @property
    def setting(self) -> str:
        """A sentence on the value at which the mistake shows."""
        name, given = self.argument.name, self.argument.value
        if given.size > 1:
            return f"This shows when {name} is varied, and is hidden by the values given."
        return f"This shows at {name} = {self.value:.4g}, and not at the given {given:g}."


class Sensitivity(NamedTuple):
    """The result of varying each argument in turn."""

    varied: list[str]  # the arguments at whose other values the candidate is right
    notes: list[str]
    failure: ArgumentTest | None = None


def vary_arguments(candidate: Candidate) -> Sensitivity:
    """Try each argument at other values, until one shows the candidate to be wrong."""
    varied: list[str] = []
    notes: list[str] = []
    function = candidate.reference.function
    n_leaves = Counter(each.name.partition("[")[0] for each in function.arguments)
    # A zero can switch off a whole term, and hide the other arguments in it. So zeros are varied
    # first, and keep their new values.
    for argument in sorted(function.arguments, key=lambda each: not _is_zero(each)):
        if n_leaves[argument.name.partition("[")[0]] > _MAX_LEAVES:
            continue
        if not (test := _vary(candidate, function, argument)):
            continue
        if not test.agrees:
            return Sensitivity(varied, notes, test)
        if test.required_domain:
            notes.append(
                f"is right only if {argument.name} is {test.required_domain}: other numbers fail."
            )
            continue
        varied.append(argument.name)
        function = test.candidate.reference.function if _is_zero(argument) else function
    return Sensitivity(varied, notes)


def explain_argument_mistake(test: ArgumentTest) -> str | None:
    """Describe how a candidate misuses an argument, if a lost power or a substitution fits."""
    (leaf, name, given), value = test.argument, test.value
    e = Evidence(test.candidate, test.comparisons)
    if value.size == 1 and given > 0 and value > 0:
        for term, part in ((None, ""), (e.ridge_term(), " outside its ridge penalty")):
            a = e.fit_factor(e.got, e.truth, term) or 0.0
            for power, factor in ((1, "1/{}"), (2, "1/{}^2"), (-1, "{}"), (-2, "{}^2")):
                if is_close(a, (value / given).item() ** power):
                    return f"lacks a factor of {factor.format(name)}{part}."
    if e.are_equal(e.got, e.got_with({leaf: given})):
        return f"does not depend on {name}, but the true one does."
    if a := e.fit_factor(e.got, e.truth) or 0.0:
        if value.size > 1 and is_close(a, value.mean()):
            return (
                f"divides by the number of rows, where the function divides by the sum of {name}."
            )
        return None
    substitutes = {
        "{}^2": value**2,
        "1/{}": np.where(value == 0, 0, 1 / value),
        "sqrt({})": np.sqrt(value),
        "1 - {}": 1 - value,
        "-{}": -value,
    }
    for words, substitute in substitutes.items():
        with suppress(Exception):  # the function may refuse that value
            a = e.fit_factor(e.got, e.truth_with({leaf: np.asarray(substitute)})) or 0.0
            # With an array, a constant factor is only its normalisation.
            if is_close(a, 1) or (a > 0 and value.size > 1):
                return f"has {words.format(name)} in place of {name}."
    return None


def _vary(candidate: Candidate, function: FlatFunction, argument: Argument) -> ArgumentTest | None:
    """Test one argument at other values. Return the decisive test, or None if it has none."""

    def best(values: list[np.ndarray], smooth: bool = False) -> ArgumentTest | None:
        """A test in which the candidate is right, or else the first that could be made."""
        first = None
        for value in values:
            test = _test_at(candidate, function, argument, np.asarray(value), smooth)
            if test and test.agrees:
                return test
            first = first or test
        return first

    if function.all_labels and argument.leaf == 0:
        tests = [best([np.full_like(argument.value, label)]) for label in function.all_labels]
        return min(filter(None, tests), key=lambda test: test.agrees, default=None)
    numbers = other_numbers(argument, candidate.reference)
    labels = other_labels(argument, candidate.reference)
    if not numbers:
        return best(labels)
    test = best(numbers, smooth=True)
    if not test or test.agrees:
        return test
    narrower = {
        "a label": labels if labels and _is_finite_at_zero(function, argument) else [],
        "0 or 1": [] if _candidate_depends_on(test) else other_flags(argument),
    }
    for domain, values in narrower.items():
        if (other := best(values)) and other.agrees:
            return other._replace(required_domain=domain)
    return test


def _test_at(
    candidate: Candidate,
    function: FlatFunction,
    argument: Argument,
    value: np.ndarray,
    smooth: bool,
) -> ArgumentTest | None:
    """Compare at this value. Return None if it is outside the function's or candidate's domain.

    With `smooth`, the value must also be one that the function depends on continuously.
    """
    try:
        reference = Reference(function.with_arguments({argument.leaf: value}), large_scores=False)
        if smooth and not _function_depends_on(reference, argument.leaf, value):
            return None
        varied = Candidate(candidate.function, candidate.order, reference)
        probes = [
            probe for probe in reference.trusted(varied.order) if probe.score <= MODERATE_SCORE
        ]
        finite = [each for each in map(varied.compare, probes) if np.isfinite(each.got).all()]
    except Exception:  # outside its domain, a function may raise anything
        return None
    # Another value may magnify the scores, and only the algebra is being checked.
    comparisons = [each._replace(agrees=each.agrees or varied.is_rounding(each)) for each in finite]
    return ArgumentTest(argument, value, varied, comparisons) if len(finite) > 1 else None


def _nearby(value: np.ndarray) -> np.ndarray:
    return np.asarray(value * np.linspace(1.001, 1.002, value.size).reshape(value.shape))


def _function_depends_on(reference: Reference, leaf: int, value: np.ndarray) -> bool:
    """Whether a small change in the argument changes the value. One in a flag or index does not."""
    nearby = reference.function.with_arguments({leaf: _nearby(value)})
    return any(
        abs(nearby.derivative(probe.x, 0) - probe.autodiff[0]) > 1e-13 * abs(probe.autodiff[0])
        for probe in reference.probes
    )


def _candidate_depends_on(test: ArgumentTest) -> bool:
    e = Evidence(test.candidate, test.comparisons)
    return not e.are_equal(e.got_with({test.argument.leaf: _nearby(test.value)}), e.got)


def _is_finite_at_zero(function: FlatFunction, argument: Argument) -> bool:
    """Whether the gradient is finite with this argument at 0, as it is if that holds labels."""
    try:
        at_zero = function.with_arguments({argument.leaf: np.zeros_like(argument.value)})
        return bool(np.isfinite(at_zero.derivative(function.given, 1)).all())
    except Exception:
        return False


def _is_zero(argument: Argument) -> bool:
    return argument.value.ndim == 0 and not argument.value
