"""The solvers of a config, each with the part of the grid that it takes."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from jaxlogit.errors import suggest
from jaxlogit.models.members import SOLVER_KEYS, solver_arguments
from jaxlogit.options import SECOND_ORDER, SolverOptions
from jaxlogit.runner.own_code import OwnCode, check_call, is_plain, parameters
from jaxlogit.runner.schema import Scalar, SolverSection, is_reference, unknown_key
from jaxlogit.solvers.method import Method


@dataclass(frozen=True, eq=False)
class NamedSolver:
    """One section of [solvers], with its code loaded."""

    name: str
    section: SolverSection
    options: SolverOptions  # each run brings its own init
    arguments: dict[str, Scalar]  # that the section gives to gradient steps or an Optax factory
    grid: dict[str, list[Scalar]]
    traced: dict[str, Callable[..., object]]  # functions of (coef, intercept), by column

    @classmethod
    def of(
        cls, name: str, section: SolverSection, grid: dict[str, list[Scalar]], code: OwnCode
    ) -> "NamedSolver":
        """Load the section, and try each of the grid's values once."""
        place, given = f"solvers.{name}", section.model_dump(exclude_none=True)
        solver = section.solver if section.optax is None else _optax(section.optax, code, place)
        arguments = {key: given[key] for key in solver_arguments(solver) if key in given}
        # Only numbers, flags and text can tell one run from another. The rest is bound here.
        bound = {
            key: _argument(value, code, f"{place}.{key}")
            for key, value in arguments.items()
            if isinstance(value, dict | list) or is_reference(value)
        }
        made = partial(solver, **bound) if bound else solver
        own = {key: grid[key] for key in grid if key in variable_keys(solver) and key not in given}
        first = {key: values[0] for key, values in own.items()}
        for change in [{}, *({key: value} for key in own for value in own[key][1:])]:
            varied = section.changed(first | change, "grid")
            try:
                _check(varied, made, bound)
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
        traced = {
            each.rpartition(":")[2]: code.function(each, f"{place}.trace")
            for each in filter(is_reference, section.traced)
        }
        for function in traced.values():
            more = dict.fromkeys(parameters(function).keys() & {"sample"})
            check_call(function, f"{place}.trace", "coef", "intercept", **more)
        options = _options(section, made, bound)
        free = {key: arguments[key] for key in arguments if key not in bound}
        return cls(name, section, options, free, own, traced)

    @property
    def is_random(self) -> bool:
        return self.section.batch_size is not None or "batch_size" in self.grid

    @property
    def is_compiled(self) -> bool:
        """Newton's method and L-BFGS are not, unless they are timed or their iterates are kept."""
        return self.options.solver not in SECOND_ORDER or self.needs_iterates or self.is_timed

    @property
    def is_timed(self) -> bool:
        return "seconds" in self.section.traced

    @property
    def needs_iterates(self) -> bool:
        return bool(self.traced) or "coef" in self.section.traced


def variable_keys(solver: object) -> list[str]:
    """Return the keys of a grid that a solver takes."""
    if solver in SECOND_ORDER:
        return ["max_steps", "tol"]
    return [*SOLVER_KEYS, *solver_arguments(solver)]


def _options(section: SolverSection, solver: object, bound: Mapping[str, object]) -> SolverOptions:
    keywords = {k: v for k, v in section.keywords(SolverOptions).items() if k not in bound}
    keywords |= {"solver": solver, "trace": section.trace is not False, "init": None}
    return SolverOptions(**keywords)


def _optax(name: str, code: OwnCode, place: str) -> Any:
    """Return an Optax factory, or a transform that is already made."""
    if is_reference(name):
        return code.get(name, f"{place}.optax")
    import optax

    home = optax.adam.__module__
    known = {k: v for k, v in _functions(optax).items() if v.__module__ == home}
    for key, function in _functions(optax.contrib).items():
        if "GradientTransformation" in str(inspect.signature(function).return_annotation):
            known[f"contrib.{key}"] = function
    if name not in known:
        meant = f"contrib.{name}" if f"contrib.{name}" in known else name
        raise ValueError(f"{place}: {name!r} is not an Optax optimiser. {suggest(meant, known)}")
    return known[name]


def _functions(module: ModuleType) -> dict[str, Callable[..., Any]]:
    return dict(inspect.getmembers(module, inspect.isfunction))


def _argument(value: Any, code: OwnCode, place: str) -> object:
    """Return a factory's argument, with any references loaded and any schedules made."""
    if is_reference(value):
        return code.get(value, place)
    if isinstance(value, list):
        return [_argument(each, code, place) for each in value]
    if not isinstance(value, dict):
        return value
    # The keys of TOML are text, and Optax has tables whose keys are steps.
    table: dict[Any, Any] = {
        int(k) if str(k).isdigit() else k: _argument(v, code, place) for k, v in value.items()
    }
    if (schedule := table.pop("schedule", None)) is None:
        if place.endswith(".learning_rate") and not all(isinstance(k, int) for k in table):
            raise ValueError(f'{place}: Name the schedule, as in schedule = "linear_schedule".')
        return table
    if is_plain(schedule):
        import optax

        known = _functions(optax.schedules)
        if not isinstance(schedule, str) or schedule not in known:
            raise ValueError(f"{place}: Optax has no {schedule!r}. {suggest(schedule, known)}")
        schedule = known[schedule]
    try:
        return schedule(**table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}.") from error


def _check(section: SolverSection, solver: Any, bound: Mapping[str, object]) -> None:
    known = parameters(solver) if callable(solver) else {}
    given = section.model_dump(exclude_none=True)
    for key, value in (section.model_extra or {}).items():
        if key not in known:
            raise ValueError(unknown_key(key, [*SolverSection.model_fields, *known]))
        if not (key in bound or is_reference(section.optax) or _accepts(known[key], value)):
            raise ValueError(f"Optax's {key} cannot be {value!r}.")
    if known and "learning_rate" in given and "learning_rate" not in known:
        raise ValueError("This factory takes no learning_rate.")
    if isinstance(section.learning_rate, str | dict) and "learning_rate" not in bound:
        raise ValueError(f"learning_rate cannot be {section.learning_rate!r}.")
    Method.of(_options(section, solver, bound), 2, 1)
    for key, each in known.items():
        if each.default is each.empty and (key not in given or key == "seed"):
            raise ValueError(f"This factory needs {key}.")
    if section.per_curvature and section.learning_rate is None:
        raise ValueError("per_curvature needs a learning_rate.")


def _accepts(parameter: inspect.Parameter, value: Any) -> bool:
    default, hint = parameter.default, str(parameter.annotation)
    if isinstance(default, bool | str):
        return type(value) is type(default)
    is_hinted = "Callable[[" not in hint and any(k in hint for k in ("float", "int", "Scalar"))
    is_numeric = is_hinted or isinstance(default, int | float)
    return is_numeric and type(value) in (int, float) and math.isfinite(value)
