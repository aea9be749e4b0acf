"""The options of a fit, with their defaults and checks. `keywords` says what each means."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

from jaxlogit.docstrings import documented
from jaxlogit.errors import suggest

SECOND_ORDER = ("auto", "newton", "lbfgs")  # solvers that take no learning rate or minibatches
SOLVERS = (*SECOND_ORDER, "gradient")
LIKELIHOODS = (
    "zero_one",
    "plus_minus",
    "multinomial",
    "probit",
    "cloglog",
    "ordinal",
    "conditional",
)

# Keywords of other libraries or of later steps, and what to do in their place.
INSTEAD = {
    "cluster": 'It belongs after the fit, as in fit.summary(cluster="site").',
    "cov cov_type": 'It belongs after the fit, as in fit.summary(cov="hc1").',
    "method level": 'It belongs after the fit, as in fit.summary(method="profile", level=0.9).',
    "C alpha lambda_": "Use penalty, which multiplies a mean loss: it is 1 / (C n) for n rows.",
    "sample_weight var_weights": "Use weights.",
    "freq_weights": "Use counts.",
    "fit_intercept": "Use intercept.",
    "max_iter maxiter": "Use max_steps.",
    "random_state": "Use seed.",
    "family link": 'Use likelihood, such as likelihood="probit".',
    "formula": 'The formula is the second argument: jl.fit(data, "y ~ x").',
    "strata": 'Use groups, with likelihood="conditional".',
    "subset": "Select the rows before the fit.",
    "sep delimiter": "The separator is found from the file.",
    "skiprows": "Use skip.",
    "sheet_name": "Use sheet.",
}

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class DataOptions:
    """How data become rows."""

    counts: Any = None
    weights: Any = None
    trials: Any = None
    offset: Any = None
    groups: Any = None
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    intercept: bool = True
    positive: Any = None
    reference: Any = None
    missing: Literal["error", "drop"] = "error"
    memory_limit: str | int | None = None
    distributed: bool = False
    encoding: str = "utf-8-sig"
    decimal: str = "."
    thousands: str | None = None
    skip: int | Sequence[int] = 0
    header: bool | None = None
    sheet: str | None = None
    na_values: tuple[str, ...] | None = None

    is_ordered = False  # no keyword: see `OrderedDataOptions`

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "drop"))
        check_flags(self, "intercept", "distributed")
        if isinstance(self.skip, Iterable) and getattr(self.skip, "shape", None) != ():
            for line in self.skip:
                check_number("Each line in skip", line, whole=True)
            object.__setattr__(self, "skip", sorted(set(map(int, self.skip))))
        else:
            check_number("skip", self.skip, whole=True)
        if not (self.header is None or isinstance(self.header, bool)):
            raise ValueError(
                f"header must be True or False, not {self.header!r}. Lines above it go in skip."
            )
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_number(f"The class_weight of {label!r}", weight)
        elif self.class_weight is not None and str(self.class_weight) != "balanced":
            raise ValueError(
                'class_weight must be "balanced" or a mapping from label to weight, '
                f"not {self.class_weight!r}."
            )
        if (self.decimal, self.thousands) != (".", None):
            marks = [self.decimal] if self.thousands is None else [self.decimal, self.thousands]
            if len({m for m in marks if isinstance(m, str) and len(m) == 1}) < len(marks):
                raise ValueError("decimal and thousands must be single, different characters.")
        if self.na_values is not None:
            many = isinstance(self.na_values, list | tuple | set)
            spellings = self.na_values if many else [self.na_values]
            object.__setattr__(self, "na_values", tuple(map(str, spellings)))

    @property
    def lines_above(self) -> int:
        """How many lines to skip at the top of a file, where `skip` is a number."""
        return 0 if isinstance(self.skip, Sequence) else int(self.skip)

    @property
    def lines_listed(self) -> Sequence[int]:
        """The lines to skip, counted from 0, where `skip` is a list."""
        return self.skip if isinstance(self.skip, Sequence) else ()


class OrderedDataOptions(DataOptions):
    """For a likelihood of ordered classes, to which fractions are classes and not shares."""

    is_ordered = True


def takes_order(likelihood: object) -> bool:
    """Whether this value of the `likelihood` keyword is a model of ordered classes."""
    return likelihood == "ordinal" or getattr(likelihood, "outcome", None) == "ordered"


@dataclass(frozen=True)
class ModelOptions:
    """The objective. Without a likelihood, the labels choose between binary and multinomial."""

    likelihood: str | Callable[..., Any] | None = None
    penalty: float = 0.0
    l1_ratio: float = 0.0
    penalty_factor: Any = None
    standardize: bool = True
    firth: bool = False
    prior: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.likelihood) or self.likelihood in (None, *LIKELIHOODS)):
            raise ValueError(
                f"Unknown likelihood {self.likelihood!r}. {suggest(self.likelihood, LIKELIHOODS)} "
                "For another link, give a function of one row, (score, label) -> log-likelihood."
            )
        if not (self.prior is None or callable(self.prior)):
            raise ValueError(
                f"prior must be a JAX function from coef to its log density, not {self.prior!r}."
            )
        check_number("penalty", self.penalty)
        check_number("l1_ratio", self.l1_ratio, most=1)
        check_flags(self, "standardize", "firth")


@dataclass(frozen=True)
class SolverOptions:
    """How the objective is minimised. None leaves a setting to the solver."""

    solver: Any = "auto"
    learning_rate: float | None = None
    init: Any = None
    tol: float | None = None
    max_steps: int | None = None
    batch_size: int | None = None
    seed: int = 0
    trace: bool = False
    stop_early: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.solver, str) and self.solver not in SOLVERS:
            raise ValueError(
                f"Unknown solver {self.solver!r}. {suggest(self.solver, SOLVERS)} "
                "In Python it may also be an Optax transform, such as optax.adam(0.01), "
                'and a config takes optax = "adam".'
            )
        if callable(self.learning_rate):
            raise ValueError("Give a schedule to its transform, as in solver=optax.adam(schedule).")
        check_flags(self, "trace", "stop_early")
        check_number("seed", self.seed, whole=True)
        for name, least, whole in [
            ("learning_rate", 0, False),
            ("tol", 0, False),
            ("max_steps", 0, True),
            ("batch_size", 1, True),
        ]:
            if (value := getattr(self, name)) is not None:
                check_number(name, value, least=least, whole=whole)


GROUPS = (DataOptions, ModelOptions, SolverOptions)
KEYWORDS = [each.name for group in GROUPS for each in fields(group)]


def takes(
    *groups: Callable[..., Any], without: tuple[str, ...] = (), **defaults: Any
) -> Callable[[Function], Function]:
    """List and document a function's `**keywords`, as the parameters of these groups."""

    def spell_out(function: Any) -> Any:
        own = signature(function)
        keywords = [
            each.replace(kind=each.KEYWORD_ONLY, default=defaults.get(name, each.default))
            for group in groups
            for name, each in signature(group).parameters.items()
            if each.default is not each.empty and name not in without
        ]
        *named, _ = own.parameters.values()
        bare = [each.replace(annotation=each.empty) for each in named + keywords]
        function.__signature__ = own.replace(parameters=bare)
        return documented(function, *groups)

    return spell_out


def split_keywords(keywords: Mapping[str, Any], *groups: Any) -> tuple[Any, ...]:
    """Deal keywords out to option classes, and refuse one that belongs to none."""
    for name in keywords:
        if not any(name in group.__dataclass_fields__ for group in groups):
            valid = [field for group in groups for field in group.__dataclass_fields__]
            hints = (hint for names, hint in INSTEAD.items() if name in names.split())
            raise ValueError(f"Unknown keyword {name!r}. {next(hints, suggest(name, valid))}")
    if takes_order(keywords.get("likelihood")):
        groups = tuple(OrderedDataOptions if each is DataOptions else each for each in groups)
    return tuple(
        group(**{name: keywords[name] for name in keywords if name in group.__dataclass_fields__})
        if keywords
        else _defaults(group)
        for group in groups
    )


@cache
def _defaults(group: Any) -> Any:
    return group()


def check_choice(name: str, value: Any, valid: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"Unknown {name} {value!r}. {suggest(value, valid)}")


def check_flags(options: Any, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) not in (True, False):
            raise ValueError(f"{name} must be True or False, not {value!r}.")


def check_number(
    name: str, value: Any, *, least: float = 0, most: float = math.inf, whole: bool = False
) -> None:
    """Refuse a number out of range. A scalar that JAX is tracing has no value yet, and passes."""
    if hasattr(value, "shape") and value.shape == ():
        if hasattr(value, "to_concrete_value"):
            return
        value = value.item()
    is_number = isinstance(value, (int, Integral) if whole else (float, int, Real))
    if not (is_number and least <= value <= most and math.isfinite(value)):
        kind = "a whole number" if whole else "a finite number"
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {kind} {span}, not {value!r}.")
