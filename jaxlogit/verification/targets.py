"""What candidates are checked against: a JAX function with its arguments, or a `Likelihood`."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

import numpy as np

from jaxlogit.core.model import BUILT_IN, Likelihood
from jaxlogit.errors import suggest
from jaxlogit.verification.candidate import Candidates
from jaxlogit.verification.function import FlatFunction, Function, PyTree
from jaxlogit.verification.likelihood import LikelihoodTarget
from jaxlogit.verification.reference import Reference
from jaxlogit.verification.signatures import parameters


class Target(Protocol):
    """Many checks can share one target, and so its compiled derivatives."""

    def prepare(self, candidates: Candidates) -> tuple[Reference, Candidates]:
        """The true derivatives, and the candidates as functions of the same arguments."""


class FunctionTarget:
    """A scalar JAX function, differentiated in its first argument."""

    def __init__(self, function: Function, args: Sequence[PyTree] | None) -> None:
        self._function, self._args = function, args
        self._reference = cache(self._with_defaults)

    def prepare(self, candidates: Candidates) -> tuple[Reference, Candidates]:
        """Numeric defaults that all share, such as T=1.0, become arguments, and so are varied."""
        given = len(self._args) if isinstance(self._args, tuple | list) else 0
        unused = (parameters(each)[given:] for each in (self._function, *candidates.values()))
        defaults = []
        for own, *others in zip(*unused, strict=False) if given and candidates else ():
            if own.kind != own.POSITIONAL_OR_KEYWORD or not np.isscalar(own.default):
                break
            if any(
                (p.name, p.kind, repr(p.default)) != (own.name, own.kind, repr(own.default))
                for p in others
            ):
                break
            defaults.append(own.default)
        return self._reference(*defaults), candidates

    def _with_defaults(self, *defaults: PyTree) -> Reference:
        args = (*self._args, *defaults) if defaults and self._args else self._args
        return Reference(FlatFunction(self._function, args))


def built_in_likelihood(name: str) -> Likelihood:
    """The built-in model of this name."""
    if name not in BUILT_IN:
        raise ValueError(f"There is no likelihood {name!r}. {suggest(name, BUILT_IN)}")
    return BUILT_IN[name]


def make_target(function: Function | Likelihood | str, args: Sequence[PyTree] | None) -> Target:
    """The target for a function, a `Likelihood`, or the name of a built-in one."""
    if isinstance(function, str):
        function = built_in_likelihood(function)
    if isinstance(function, Likelihood):
        return LikelihoodTarget(function, args)
    return FunctionTarget(function, args)
