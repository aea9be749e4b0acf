"""Findings in words: on a candidate, and on autodiff of the function itself."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxlogit.verification.arguments import Sensitivity, explain_argument_mistake, vary_arguments
from jaxlogit.verification.candidate import Candidate, Comparison, WrongShape
from jaxlogit.verification.mistakes import explain_mistake
from jaxlogit.verification.probes import HUGE_SCORE, MODERATE_SCORE, Probe
from jaxlogit.verification.reference import ORDER_NAMES, Reference

_OVERFLOW_REMEDY = (
    "Write log(1 + e^z) as logaddexp(0, z) and probabilities with expit or softmax, "
    "and do not divide by 1 - p."
)


class Diagnosis(NamedTuple):
    """What a check of one candidate found. Each text follows the words "Your gradient"."""

    mistakes: list[str]
    overflow: str = ""  # given here only where the algebra is right
    varied: Sequence[str] = ()  # the other arguments at whose other values it was right too
    notes: Sequence[str] = ()


def diagnose_candidate(candidate: Candidate, probes: list[Probe]) -> Diagnosis:
    """Compare at each probe and, if the algebra holds there, at other values of the arguments."""
    try:
        comparisons = [candidate.compare(probe) for probe in probes]
        finite = [each for each in comparisons if np.isfinite(each.got).all()]
        broken = [each.probe for each in comparisons if not np.isfinite(each.got).all()]
        mistakes = [f"{candidate.shape_error}."] if candidate.shape_error else []
        mistakes += _wrong_algebra(candidate, finite, may_overflow=bool(broken))
        overflow = ""
        if any(not probe.extreme or probe.score < HUGE_SCORE**2 for probe in broken):
            if _fails_only_far_out(broken, probes):
                overflow = _describe_overflow(candidate, broken)
            elif not candidate.error and _is_right_on_few_rows(candidate):
                overflow = (
                    "overflows or underflows on this many rows. Sum logs in place of a product."
                )
            else:
                mistakes.append(_describe_failure(candidate, broken, probes))
        sensitivity = Sensitivity([], []) if mistakes else vary_arguments(candidate)
    except WrongShape as error:
        return Diagnosis([f"{error}."])
    if failure := sensitivity.failure:
        mistake = explain_argument_mistake(failure) or explain_mistake(
            failure.candidate, failure.comparisons
        )
        mistake = mistake or _describe_difference(failure.candidate, failure.comparisons)
        mistakes.append(f"{mistake} {failure.setting}")
    if mistakes:
        return Diagnosis([*mistakes, f"also {overflow}"] if overflow else mistakes)
    return Diagnosis(
        [], overflow and f"is right, but {overflow}", sensitivity.varied, sensitivity.notes
    )


def is_unexplained(finding: str) -> bool:
    """Whether a finding fits no known mistake, so the candidate may be of another function."""
    starts = "differs|raises|returns|has shape|does not depend|is the formula for labels"
    return bool(re.match(rf"Your \w+ ({starts})", finding))


def is_overflow(finding: str) -> bool:
    """Whether a finding on autodiff at large scores is an overflow, and not a wrong number."""
    return "is not finite" in finding or "itself overflows" in finding


def diagnose_autodiff(reference: Reference, extreme: bool) -> list[str]:
    """Where finite differences contradict autodiff, at the extreme probes or at the others."""
    findings, name = [], reference.function.name
    for order in (1, 2):
        wrong = [p for p, verdicts in reference.verdicts.items() if verdicts[order - 1] == "wrong"]
        chosen = [p for p in wrong if p.extreme == extreme and not p.is_huge]
        if not chosen or (extreme and not all(p.extreme for p in wrong)):
            continue
        probe = chosen[0]
        fault = "is wrong" if np.isfinite(probe.autodiff[order]).all() else "is not finite"
        start = f"Autodiff's {ORDER_NAMES[order]} of {name} {fault}"
        if not any(p.x.any() for p in chosen):
            findings.append(
                f"{start} at exactly zero, where finite differences find the function smooth. "
                "A kink inside it (max, abs, where, norm) is the usual cause: write "
                "max(z, 0) + log1p(e^-|z|) as jnp.logaddexp(0, z), and norm(w)^2 as sum(w^2)."
            )
        else:
            cause = (
                _OVERFLOW_REMEDY
                if extreme
                else "Look for a custom rule, a stop_gradient or a where."
            )
            findings.append(f"{start} at {probe.place}: finite differences disagree. {cause}")
    return findings + (_function_overflow(reference) if extreme else [])


def _function_overflow(reference: Reference) -> list[str]:
    """Report an exp that overflows inside the function: at a score near 710, its value modest."""
    function, scores = reference.function, reference.scores
    far = [p for p in reference.all_probes if p.extreme and p.score > 710]
    if broken := [p for p in far if not np.isfinite(p.autodiff[0])]:
        x = scores.smallest_failing(
            lambda x: not np.isfinite(function.derivative(x, 0)), broken[0].x
        )
        if 700 < scores.largest(x) < 750 and abs(function.derivative(0.999 * x, 0)) < 1e100:
            return [
                f"{function.name} itself overflows above {scores.describe(x)}. {_OVERFLOW_REMEDY}"
            ]
    return []


def _wrong_algebra(candidate: Candidate, finite: list[Comparison], may_overflow: bool) -> list[str]:
    """Report a wrong formula, from the comparisons at which the candidate is finite."""
    if mistake := explain_mistake(candidate, finite):
        return [mistake]
    wrong = [each for each in finite if not each.agrees and not each.probe.is_huge]
    if may_overflow and _fails_only_far_out(
        [each.probe for each in wrong], [each.probe for each in finite]
    ):
        # A right formula loses its digits on the way to an overflow, as 1 - p does.
        wrong = [each for each in wrong if each.probe.score <= MODERATE_SCORE]
        wrong = [each for each in wrong if not candidate.is_rounding(each)]
    return [_describe_difference(candidate, finite)] if wrong else []


def _fails_only_far_out(failed: list[Probe], probes: list[Probe], score: float = 0.0) -> bool:
    """Whether every failure has a score above `score`, and above three probes that pass."""
    first = min((probe.score for probe in failed), default=np.inf)
    return first > score and sum(probe.score < first for probe in probes) >= 3


def _describe_overflow(candidate: Candidate, broken: list[Probe]) -> str:
    scores, first = candidate.reference.scores, min(broken, key=lambda probe: probe.score)
    x = scores.smallest_failing(lambda x: not np.isfinite(candidate(x)).all(), first.x)
    detail = f" ({_describe_error(candidate.error)})" if candidate.error else ""
    return f"overflows above {scores.describe(x)}{detail}. {_OVERFLOW_REMEDY}"


def _is_right_on_few_rows(candidate: Candidate) -> bool:
    """Whether the candidate is right on ten rows, as the log of a product that underflows is."""
    function = candidate.reference.function
    n_rows = max((len(each.value) for each in function.arguments if each.value.ndim), default=0)
    with suppress(Exception):  # the rows may not be all that has this length
        reference = Reference(function.with_arguments(function.fewer_rows(n_rows, 10)), False)
        on_few = Candidate(candidate.function, candidate.order, reference)
        probes = [
            each for each in reference.trusted(candidate.order) if each.score <= MODERATE_SCORE
        ]
        return len(probes) > 2 and all(on_few.compare(probe).agrees for probe in probes)
    return False


def _describe_failure(candidate: Candidate, broken: list[Probe], probes: list[Probe]) -> str:
    where = f"at {broken[0].place} ({len(broken)} of {len(probes)} probes fail)"
    if candidate.error:
        return f"raises an error {where}: {_describe_error(candidate.error)}"
    return f"returns NaN or infinity {where}, where the true one is finite."


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _describe_difference(candidate: Candidate, comparisons: list[Comparison]) -> str:
    """Say where a candidate differs and by how much, when no known mistake explains it."""
    probes = [each.probe for each in comparisons]
    wrong = [each for each in comparisons if not each.agrees and not each.probe.is_huge]
    sample = min(wrong, key=lambda each: (each.probe.extreme, each.probe.score > MODERATE_SCORE))
    error = np.ravel(np.abs(sample.got - sample.truth) / sample.scale)
    worst, function = int(error.argmax()), candidate.reference.function
    got, truth = np.ravel(sample.got)[worst], np.ravel(sample.truth)[worst]
    indices = np.unravel_index(worst, np.shape(sample.got))
    names = [function.name_entries([int(index)])[0] for index in indices]
    entry = f"the entry for {' and '.join(names)}" if np.size(sample.got) > 1 else "it"
    text = (
        f"differs at {len(wrong)} of {len(probes)} probes. At {sample.probe.place} {entry} is "
        f"{got:.12g}, where the true one is {truth:.12g} (off by {got - truth:.2g})."
    )
    if 0 < (close := int((error <= 1e-10).sum())) < error.size:
        text += f" {close} of {error.size} entries are right there."
    if _fails_only_far_out([each.probe for each in wrong], probes, MODERATE_SCORE):
        text += " It is right at moderate scores: look for clipping, an epsilon or cancellation."
    return text
