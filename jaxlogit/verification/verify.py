"""`verify`: a derivation against autodiff, and autodiff against finite differences."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.text import printable
from jaxlogit.verification.candidate import Candidate
from jaxlogit.verification.diagnosis import (
    diagnose_autodiff,
    diagnose_candidate,
    is_overflow,
    is_unexplained,
)
from jaxlogit.verification.function import Function, PyTree
from jaxlogit.verification.reference import ORDER_NAMES
from jaxlogit.verification.targets import Target, make_target


@dataclass(frozen=True, repr=False)
class Report:
    """What `verify` returns. It is true when nothing was found, and prints as a verdict.

    Attributes
    ----------
    function : str
        The name of what was checked against.
    findings : tuple of str
        What is wrong.
    passed : tuple of str
        What was checked and is right.
    notes : tuple of str
        Limits of the check, which fail nothing.
    overflows : tuple of str
        Those of the findings in which the algebra is right.
    """

    function: str
    findings: tuple[str, ...]
    passed: tuple[str, ...]
    notes: tuple[str, ...]
    overflows: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether nothing was found."""
        return not self.findings

    @property
    def algebra_ok(self) -> bool:
        """Whether nothing was found but overflows."""
        return all(finding in self.overflows for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        wrong = [finding for finding in self.findings if finding not in self.overflows]
        groups = (
            ("wrong", wrong),
            ("range", self.overflows),
            ("right", self.passed),
            ("note ", self.notes),
        )
        verdict = "PASS" if self.ok else "FAIL" if wrong else "FAIL (right algebra that overflows)"
        lines = [f"{verdict}: checked against {self.function}"]
        lines += [f"  {mark}  {text}" for mark, texts in groups for text in texts]
        return "\n".join(map(printable, lines))

    __repr__ = __str__


# `jaxlogit verify FILE.py` sets this to learn what the file's own calls found.
recorded: ContextVar[list[Report]] = ContextVar("recorded")


def verify(
    function: Function | Likelihood | str,
    args: Sequence[PyTree] | None = None,
    value: Function | None = None,
    gradient: Function | None = None,
    hessian: Function | None = None,
) -> Report:
    """Check a hand-derived value, gradient or Hessian against autodiff, and name any mistake.

    Autodiff itself is checked against finite differences. Everything runs in float64: at the given
    point, zero, random points and large scores, and at other values of the other arguments.

    Parameters
    ----------
    function : function, Likelihood or str
        A JAX function that returns one number. Or a `Likelihood`, or the name of a built-in one.
    args : tuple
        The function's arguments. Derivatives are in the first: a number, an array or a pytree.
        For a `Likelihood`, (w, X, y), or (score, label) for one row; by default, seeded ones.
    value, gradient, hessian : function
        Functions of the same arguments, in NumPy or JAX, with the shapes of `jax.grad` and
        `jax.hessian`. For a `Likelihood` they also get the `params` and `hyper` that they name,
        and their derivatives are in w and then in the `params`.

    Returns
    -------
    Report
        What is wrong and what is right, in words. It is true if nothing is wrong.

    Examples
    --------
    >>> print(jl.verify(lambda w: (w**2).sum(), (np.ones(3),), gradient=lambda w: w).findings[0])
    Your gradient is 0.5 times the true one.
    """
    with float64():
        report = check(make_target(function, args), value, gradient, hessian)
    recorded.get([]).append(report)
    return report


def check(target: Target, *candidates: Function | None) -> Report:
    """`verify` of a value, gradient and Hessian, on a target that many checks can share.

    Call under `float64`.
    """
    given = {order: each for order, each in enumerate(candidates) if each is not None}
    for order, candidate in given.items():
        if not callable(candidate):
            raise ValueError(
                f"{ORDER_NAMES[order].lower()}= takes a function of the same arguments, not its "
                "result: it is called at many points."
            )
    reference, given = target.prepare(given)
    function, passed, overflows = reference.function, [], []
    findings, notes = (diagnose_autodiff(reference, extreme) for extreme in (False, True))
    if not given:  # with candidates, a failure at large scores is only a note
        findings, overflows, notes = findings + notes, list(filter(is_overflow, notes)), []
    confirmed = list(reference.verdicts.values()).count(("right", "right"))
    if not findings and not confirmed:
        notes.append("Finite differences could confirm autodiff at no probe.")
    elif not findings:
        passed.append(f"Autodiff matches finite differences at {confirmed} probes.")
    for order, candidate in given.items():
        probes, subject = reference.trusted(order), f"Your {ORDER_NAMES[order]}"
        if not probes:
            findings.append(f"{subject} cannot be checked: autodiff fails at every probe.")
            continue
        diagnosis = diagnose_candidate(Candidate(candidate, order, reference), probes)
        findings += [f"{subject} {text}" for text in diagnosis.mistakes]
        notes += [f"{subject} {text}" for text in diagnosis.notes]
        if diagnosis.overflow:
            overflows.append(f"{subject} {diagnosis.overflow}")
            findings.append(overflows[-1])
        elif not diagnosis.mistakes:
            varied = diagnosis.varied and f", and at other values of {', '.join(diagnosis.varied)}"
            passed.append(f"{subject} matches at {len(probes)} probes{varied or ''}.")
    if reference.all_probes[0] not in reference.probes:
        notes.append(f"{function.name} is not finite at the given point.")
    if function.conventions and any(is_unexplained(each) or "1/N" in each for each in findings):
        notes.append(function.conventions)
    notes += [function.caveat] if function.caveat else []
    return Report(function.name, tuple(findings), tuple(passed), tuple(notes), tuple(overflows))


@contextmanager
def float64() -> Iterator[None]:
    """Full precision whatever the caller's settings, and silence where probes overflow."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        yield
