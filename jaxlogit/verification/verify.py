"""`verify`: a derivation against autodiff, and autodiff against finite differences."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogit.text import printable
from jaxlogit.verification.candidate import Candidate
from jaxlogit.verification.diagnosis import diagnose_autodiff, diagnose_candidate, names_no_slip
from jaxlogit.verification.reference import KINDS, Reference


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on a derivation. It is true when nothing was found."""

    function: str
    findings: tuple[str, ...]  # what is wrong, in words
    passed: tuple[str, ...]  # what was checked and is right
    notes: tuple[str, ...]  # limits of the check, which fail nothing

    @property
    def ok(self) -> bool:
        """Whether nothing was found."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        groups = (("wrong", self.findings), ("right", self.passed), ("note ", self.notes))
        lines = [f"{'PASS' if self.ok else 'FAIL'}: checked against {self.function}"]
        lines += [f"  {mark}  {text}" for mark, texts in groups for text in texts]
        return "\n".join(map(printable, lines))

    __repr__ = __str__


# `jaxlogit verify FILE.py` sets this to learn what the file's own calls found.
recorded: ContextVar[list[Report]] = ContextVar("recorded")


def verify(
    function: Callable,
    args: Sequence[Any],
    value: Callable | None = None,
    gradient: Callable | None = None,
    hessian: Callable | None = None,
) -> Report:
    """Check a hand-derived value, gradient or Hessian of `function(*args)`, and name any slip.

    `function` is any scalar JAX function, and derivatives are in its first argument: a number, an
    array or a pytree. Candidates take the same arguments, may be plain NumPy, and return the
    shapes of `jax.grad` and `jax.hessian`. Autodiff itself is always checked against finite
    differences. Everything runs in float64, at the given point, zero, random points and large
    scores.

    >>> print(verify(lambda w: (w**2).sum(), (np.ones(3),), gradient=lambda w: w).findings[0])
    Your gradient is 0.5 times the true one.
    """
    with float64():
        report = check(Reference(function, args), value, gradient, hessian)
    recorded.get([]).append(report)
    return report


def check(reference: Reference, *candidates: Callable | None) -> Report:
    """`verify` of a value, gradient and Hessian, on a reference that many checks can share.

    Call under `float64`.
    """
    given = {order: each for order, each in enumerate(candidates) if each is not None}
    function, passed = reference.function, []
    findings, notes = (diagnose_autodiff(reference, extreme) for extreme in (False, True))
    if not given:  # a function that gives out at large scores is no fault of a candidate
        findings, notes = findings + notes, []
    confirmed = list(reference.verdicts.values()).count(("right", "right"))
    if not findings and not confirmed:
        notes.append("Finite differences could confirm autodiff at no probe.")
    elif not findings:
        passed.append(f"Autodiff matches finite differences at {confirmed} probes.")
    for order, candidate in given.items():
        if not callable(candidate):
            raise ValueError(
                f"{KINDS[order].lower()}= takes a function of the same arguments, not its result: "
                "it is called at many points."
            )
        probes, subject = reference.trusted(order), f"Your {KINDS[order]}"
        if not probes:
            findings.append(f"{subject} cannot be checked: autodiff fails at every probe.")
        elif found := diagnose_candidate(Candidate(candidate, order, reference), probes):
            findings += [f"{subject} {text}" for text in found]
        else:
            passed.append(f"{subject} matches at {len(probes)} probes.")
    if reference.everywhere[0] not in reference.probes:
        notes.append(f"{function.name} is not finite at the given point.")
    if function.conventions and any(names_no_slip(each) or "1/N" in each for each in findings):
        notes.append(function.conventions)
    return Report(function.name, tuple(findings), tuple(passed), tuple(notes))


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
