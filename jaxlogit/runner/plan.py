"""From a config to the runs that it asks for. What can be refused without data is refused here."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jaxlogit.errors import suggest
from jaxlogit.models.sweep import MOST_MEMBERS, combinations
from jaxlogit.options import takes_order
from jaxlogit.runner.cases import DataCase, ModelCase, Settings, data_keys, model_keys
from jaxlogit.runner.names import check_names, known_names
from jaxlogit.runner.own_code import OwnCode, check_call
from jaxlogit.runner.schema import Config, ModelSection, Scalar, SolverSection
from jaxlogit.runner.solvers import NamedSolver, variable_keys
from jaxlogit.solvers.method import check_solver

NEED_HOLDOUT = ("evaluate", "threshold")  # analyses
_MOST_ANALYSED_CASES = 50


class PlannedRun(NamedTuple):
    data: DataCase
    model: ModelCase
    solver: NamedSolver | None  # without one, it is the default fit
    settings: Settings  # the solver's part of the grid
    seed: int

    def labels(self) -> Settings:
        """Return the columns that tell it from other runs."""
        names = {"solver": self.solver.name if self.solver else "auto", "model": self.model.name}
        return (
            names | self.data.settings | self.model.settings | self.settings | {"seed": self.seed}
        )


class Instruments(NamedTuple):
    """What measures every run."""

    goal: float
    built_in: list[str]  # the metrics that this config gives
    own: dict[str, Callable[..., object]]
    taken: list[str]  # names that a metric's mapping cannot use
    files: set[str]  # of a researcher's code


@dataclass(frozen=True)
class RunPlan:
    data: list[DataCase]
    models: list[ModelCase]
    solvers: list[NamedSolver]
    runs: list[PlannedRun]
    instruments: Instruments

    @property
    def roles(self) -> dict[str, list[str]]:
        """The keys of the grid that choose the data, and those that choose the model."""
        return {
            "data": list(dict.fromkeys(key for case in self.data for key in case.settings)),
            "model": list(dict.fromkeys(key for case in self.models for key in case.settings)),
        }

    def shard(self, index: int, count: int) -> list[PlannedRun]:
        """Deal out the runs in turn. Those on one draw stay together."""
        places: dict[object, int] = {}
        units = (
            (run.data, run.seed) if run.data.section.is_simulation else k
            for k, run in enumerate(self.runs)
        )
        turns = [places.setdefault(unit, len(places)) % count for unit in units]
        return [run for run, turn in zip(self.runs, turns, strict=True) if turn == index]


def make_plan(config: Config, code: OwnCode) -> RunPlan:
    """Call it under `host_settings`, since it may run a file that defines a likelihood."""
    grid = config.grid
    for key, remedy in (
        ("seed", "seeds at the top"),
        ("model", "[models]"),
        ("solver", "[solvers]"),
    ):
        if key in grid:
            raise ValueError(f"grid.{key}: Use {remedy} of the config instead.")
    solvers = [
        NamedSolver.of(name, section, grid, code) for name, section in config.solvers.items()
    ]
    model_choices = [
        (str(name), settings)
        for name in config.axes["model"]
        for settings in _choices(
            grid, "likelihood", partial(model_keys, config, str(name), code=code)
        )
    ]
    taken = {key for _, each in model_choices for key in each}
    taken |= {key for each in solvers for key in each.grid}
    untaken = [key for key in grid if key not in taken and key not in ModelSection.model_fields]
    of_data = partial(data_keys, config, code=code, untaken=untaken)
    data_choices = list(_choices(grid, "generator", of_data))
    taken |= {key for each in data_choices for key in each}
    valid = [*of_data(data_choices[0]), *model_keys(config, *model_choices[0], code)]
    for key in grid:
        if key not in taken:
            _refuse_unused(key, valid, solvers)
    _check_count(len(data_choices) * len(model_choices))

    models = [ModelCase.of(config, *choice, code) for choice in model_choices]
    is_ordered = all(takes_order(each.options.likelihood) for each in models)
    data = [DataCase.of(config, settings, code, is_ordered) for settings in data_choices]
    _check_solvers(solvers, data, models)
    _check_analyses(config, data, len(models))
    names = known_names(config, any(each.section.holdout for each in data))
    check_names(config, names)
    own = {name: code.function(each, f"metrics.{name}") for name, each in config.metrics.items()}
    for name, function in own.items():
        check_call(function, f"metrics.{name}", "fit", "sample")
    instruments = Instruments(config.goal, names.built_in, own, names.reserved, code.files)
    return RunPlan(data, models, solvers, _runs(config, data, models, solvers), instruments)


def _choices(
    grid: dict[str, list[Scalar]], first: str, keys: Callable[[Settings], list[str]]
) -> Iterator[Settings]:
    """Yield each combination of the `keys`, which may depend on the value of the key `first`."""
    is_varied = first in grid and first in keys({first: grid[first][0]})
    for choice in combinations({first: grid[first]} if is_varied else {}):
        own = {key: grid[key] for key in grid if key in keys(choice) and key != first}
        _check_count(math.prod(map(len, own.values())))
        yield from (choice | rest for rest in combinations(own))


def _runs(
    config: Config, data: list[DataCase], models: list[ModelCase], solvers: list[NamedSolver]
) -> list[PlannedRun]:
    """Return every run. Firth's fit has a solver of its own, so it stays out of a race."""
    every_seed, runs = config.seed_list, []
    raced = [each for each in models if solvers and not each.options.firth]
    models_of: dict[NamedSolver | None, list[ModelCase]] = dict.fromkeys(solvers, raced)
    models_of[None] = [each for each in models if not solvers or each.options.firth]

    def seeds(case: DataCase, solver: NamedSolver | None) -> list[int]:
        is_random = case.section.is_simulation or (solver is not None and solver.is_random)
        return every_seed if is_random else every_seed[:1]

    sizes = {
        solver: len(own) * math.prod(map(len, solver.grid.values() if solver else ()))
        for solver, own in models_of.items()
    }
    _check_count(sum(sizes[each] * len(seeds(case, each)) for case in data for each in sizes))
    for solver, own in models_of.items():
        settings = combinations(solver.grid if solver else {})
        runs += [
            PlannedRun(case, model, solver, setting, seed)
            for case in data
            for model in own
            for setting in settings
            for seed in seeds(case, solver)
        ]
    return runs


def _check_count(count: int) -> None:
    if count > MOST_MEMBERS:
        raise ValueError(f"The grid and seeds make {count:,} runs: the limit is {MOST_MEMBERS:,}.")


def _refuse_unused(key: str, valid: list[str], solvers: list[NamedSolver]) -> None:
    of_solvers = variable_keys("gradient")
    of_solvers += [name for each in solvers for name in variable_keys(each.options.solver)]
    if key in ModelSection.model_fields:
        raise ValueError(f"grid.{key}: Every model in [models] sets it, so none takes the grid's.")
    if key in of_solvers:
        raise ValueError(f"grid.{key}: No solver in [solvers] takes it and leaves it unset.")
    if key in SolverSection.model_fields:
        raise ValueError(f"grid.{key}: Give each value its own section of [solvers] instead.")
    raise ValueError(f"grid: Unknown key {key!r}. {suggest(key, [*valid, *of_solvers])}")


def _check_solvers(
    solvers: list[NamedSolver], data: list[DataCase], models: list[ModelCase]
) -> None:
    """Refuse a solver that cannot take some choice of data or model."""
    for solver in solvers:
        if solver.is_compiled and any(each.section.groups for each in data):
            raise ValueError(
                f'solvers.{solver.name}: With groups, only "newton" and "lbfgs" can be raced, '
                "and their trace cannot be a list."
            )
    if solvers and all(each.options.firth for each in models):
        raise ValueError("model: Firth's fit has a solver of its own. Leave out [solvers].")
    has_lasso = any(each.options.penalty > 0 and each.options.l1_ratio > 0 for each in models)
    for solver in solvers if has_lasso else ():
        try:
            check_solver(solver.options, has_lasso)
        except ValueError as error:
            raise ValueError(f"solvers.{solver.name}: {error}") from None


def _check_analyses(config: Config, data: list[DataCase], n_models: int) -> None:
    for name in config.analyses:
        if name in NEED_HOLDOUT and not all(case.section.holdout for case in data):
            raise ValueError(f"[{name}] needs held-out rows. Set data.holdout, such as 0.25.")
        if (count := len(data) * n_models) > _MOST_ANALYSED_CASES:
            raise ValueError(
                f"[{name}] would be repeated for {count:,} settings of data and model, "
                f"and the limit is {_MOST_ANALYSED_CASES}."
            )
