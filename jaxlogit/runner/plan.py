"""From a config to the work it asks for. What can be refused without running is refused here."""

import inspect
import itertools
import math
import runpy
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogit.errors import suggest
from jaxlogit.models.grid import MOST_MEMBERS, SOLVER_KEYS
from jaxlogit.options import ModelOptions, SolverOptions
from jaxlogit.runner.schema import Config, Data, Model, Solver, unknown_key
from jaxlogit.solvers.method import Method


@dataclass(frozen=True)
class Case:
    """One choice of data and model, and so one optimum for each data set."""

    settings: dict[str, Any]
    data: Data
    model: ModelOptions


@dataclass(frozen=True)
class Entrant:
    """A solver, with the part of the grid that it takes."""

    name: str
    section: Solver
    solver: Any  # a name, or an Optax factory
    grid: dict[str, list[Any]]

    @property
    def members(self) -> list[dict[str, Any]]:
        return combinations(self.grid)

    @property
    def is_random(self) -> bool:
        return self.section.batch_size is not None or "batch_size" in self.grid

    @property
    def keywords(self) -> dict[str, Any]:
        """For `sweep` or `solve`. The section's seed is added to each run's, so it is left out."""
        keywords = self.section.keywords(SolverOptions)
        keywords.pop("seed", None)
        return keywords | {"solver": self.solver, "trace": self.section.trace}

    @property
    def arguments(self) -> dict[str, Any]:
        """Of the Optax factory."""
        return self.section.model_extra or {}


@dataclass(frozen=True)
class Plan:
    config: Config
    cases: list[Case]
    entrants: list[Entrant]  # with none, the runs are the default fits
    seeds: list[int]
    n_runs: int

    @property
    def settings(self) -> list[str]:
        """The columns that tell runs apart."""
        return ["solver", *self.config.grid, "seed"]

    @property
    def families(self) -> list[list[Case]]:
        """Cases that differ only in their penalty: they share their data, and can share a sweep."""
        alike = defaultdict(list)
        for case in self.cases:
            alike[tuple((case.settings | {"penalty": None}).values())].append(case)
        return list(alike.values())


def make_plan(config: Config) -> Plan:
    grid, seeds = config.grid, config.seeds
    seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    if "seed" in grid:
        raise ValueError("grid.seed: Set seeds at the top of the config instead.")
    shared = {key: grid[key] for key in grid if key in Data.model_fields | Model.model_fields}
    entrants = [_entrant(name, section, grid) for name, section in config.solvers.items()]
    _refuse_unused(grid, {*shared, *(key for each in entrants for key in each.grid)}, entrants)

    def repeats(is_random: bool) -> int:
        return len(seeds) if is_random or config.data.is_simulation else 1

    per_case = sum(_size(each.grid) * repeats(each.is_random) for each in entrants)
    if (n_runs := _size(shared) * (per_case or repeats(False))) > MOST_MEMBERS:
        raise ValueError(f"The grid and seeds make {n_runs:,} runs: the limit is {MOST_MEMBERS:,}.")
    for entrant in entrants:
        _check(entrant)
    functions: dict[str, Callable[..., Any]] = {}
    cases = [_case(config, settings, functions) for settings in combinations(shared)]
    return Plan(config, cases, entrants, seeds, n_runs)


def combinations(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _size(grid: dict[str, list[Any]]) -> int:
    return math.prod(map(len, grid.values()))


def _case(config: Config, settings: dict[str, Any], functions: dict[str, Any]) -> Case:
    data, model = (
        section.changed(
            {k: v for k, v in settings.items() if k in type(section).model_fields}, "grid"
        )
        for section in (config.data, config.model)
    )
    if model.firth and config.solvers:
        raise ValueError("model.firth: Firth's fit has a solver of its own. Leave out [solvers].")
    keywords = model.keywords(ModelOptions)
    if ":" in (name := model.likelihood or ""):
        if name not in functions:
            functions[name] = _row_function(name)
        keywords["likelihood"] = functions[name]
    return Case(settings, data, ModelOptions(**keywords))


def _row_function(reference: str) -> Callable[..., Any]:
    file, _, name = reference.rpartition(":")
    try:
        with jax.enable_x64(True):
            names = runpy.run_path(file)
            if name in names and jax.eval_shape(names[name], 0.0, 1.0).shape == ():
                return names[name]
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise ValueError(f"model.likelihood: {reference} stopped with {cause}") from error
    if name in names:
        raise ValueError(f"model.likelihood: {name}(score, label) must return one number.")
    functions = [each for each in names if callable(names[each])]
    raise ValueError(f"model.likelihood: {file} has no {name!r}. {suggest(name, functions)}")


def _entrant(name: str, section: Solver, grid: dict[str, list[Any]]) -> Entrant:
    place = f"solvers.{name}"
    solver = section.solver if section.optax is None else _optimiser(section.optax, place)
    for key in section.model_extra or {}:
        if key not in _parameters(solver):
            valid = [*Solver.model_fields, *_parameters(solver)]
            raise ValueError(f"{place}: {unknown_key(key, valid)}")
    taken = set(_variable(solver)) - set(section.model_dump(exclude_none=True))
    return Entrant(name, section, solver, {key: grid[key] for key in grid if key in taken})


def _optimiser(name: str, place: str) -> Callable[..., Any]:
    import optax

    home = optax.adam.__module__
    names = [k for k, v in vars(optax).items() if inspect.isfunction(v) and v.__module__ == home]
    if name not in names:
        raise ValueError(f"{place}: {name!r} is not an Optax optimiser. {suggest(name, names)}")
    return getattr(optax, name)


def _parameters(solver: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(solver).parameters) if callable(solver) else {}


def _variable(solver: Any) -> list[str]:
    """The keys of a grid that a solver takes."""
    if callable(solver):
        return [*SOLVER_KEYS, *_parameters(solver)]
    return [*SOLVER_KEYS, "learning_rate"] if solver == "gradient" else ["max_steps", "tol"]


def _refuse_unused(keys: Iterable[str], used: set[str], entrants: list[Entrant]) -> None:
    valid = [*Data.model_fields, *Model.model_fields, *_variable("gradient")]
    valid += [key for each in entrants for key in _variable(each.solver)]
    for key in keys:
        if key in used:
            continue
        if key in valid:
            raise ValueError(f"grid.{key}: No solver in [solvers] takes it and leaves it unset.")
        if key in Solver.model_fields:
            raise ValueError(f"grid.{key}: Give each value its own section of [solvers] instead.")
        raise ValueError(f"grid: Unknown key {key!r}. {suggest(key, valid)}")


def _check(entrant: Entrant) -> None:
    """Try each of the grid's values once."""
    place, first = f"solvers.{entrant.name}", {k: v[0] for k, v in entrant.grid.items()}
    for change in [{}, *({key: value} for key in first for value in entrant.grid[key][1:])]:
        section = entrant.section.changed(first | change, "grid")
        try:
            options = section.keywords(SolverOptions) | {"solver": entrant.solver}
            Method.of(SolverOptions(**options), 2, 1, np.float64)
            if section.per_curvature and section.learning_rate is None:
                raise ValueError("per_curvature needs a learning_rate.")
            for key, value in (section.model_extra or {}).items():
                _check_argument(_parameters(entrant.solver)[key], value)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None


def _check_argument(parameter: inspect.Parameter, value: Any) -> None:
    hint = str(parameter.annotation)
    if isinstance(parameter.default, bool | str):
        valid = type(value) is type(parameter.default)
    else:
        is_numeric = any(kind in hint for kind in ("float", "int", "Scalar"))
        is_numeric = isinstance(parameter.default, int | float) or (
            is_numeric and "Callable[[" not in hint
        )
        valid = is_numeric and type(value) in (int, float) and math.isfinite(value)
    if not valid:
        raise ValueError(f"Optax's {parameter.name} cannot be {value!r}.")
