"""The columns that a config's runs and traces will have, which its claims and figures may name."""

from collections.abc import Iterable
from typing import NamedTuple

from jaxlogit.errors import suggest
from jaxlogit.runner.schema import Config, FigureSection, is_reference

HELD_OUT = ("accuracy", "log_loss", "auc", "brier")
OF_TRUTH = ("bias", "error", "coverage", "interval_width", "inflation")
CLOCKS = ("step", "passes", "seconds")  # the columns of a trace that only rise
TRACED = ("step", "objective", "gradient_norm", "passes", "gap")
_ALWAYS = ("converged", "separated", "diverged", "failed", "steps", "objective", "norm", "seconds")
_OPTIONAL = {  # by what a config needs for them
    "[solvers]": ("gap", "distance", "gradient_norm", "passes", "passes_to_goal"),
    'a solver with trace = ["seconds"]': ("seconds_to_goal",),
    "per_curvature": ("rate_times_bound",),
    "data.holdout": (*HELD_OUT, "calibration_slope"),
    "data.generator": OF_TRUTH,
}
_ABOUT = ("run", "status", "reason", "data_hash", "best")
BUILT_IN = (*_ABOUT, *_ALWAYS, *(name for names in _OPTIONAL.values() for name in names))


class Names(NamedTuple):
    built_in: list[str]  # metrics
    own: list[str]  # metrics, and the last values of traced functions
    traces: list[str]
    reserved: list[str]


def known_names(config: Config, has_holdout: bool) -> Names:
    """Return the names, or refuse a researcher's own that is taken."""
    sections = config.solvers.values()
    traced = list(dict.fromkeys(each for section in sections for each in section.traced))
    functions = [each.rpartition(":")[2] for each in traced if is_reference(each)]
    has = (
        sections,
        "seconds" in traced,
        any(each.per_curvature for each in sections),
        has_holdout,
        config.data.generator,
    )
    optional = (names for names, is_given in zip(_OPTIONAL.values(), has, strict=True) if is_given)
    built_in = [*_ALWAYS, *(name for names in optional for name in names)]
    reserved = [*_ABOUT, *built_in]
    for name in [*config.grid, *functions, *config.metrics]:
        if name in (*reserved, "solver", "model", "seed", "step"):
            raise ValueError(f"The runs would have two columns named {name!r}. Rename yours.")
        reserved.append(name)
    traces = [*TRACED, *functions, *["seconds"] * ("seconds" in traced)] if sections else []
    reserved += ["solver", "model", "seed"]
    return Names(built_in, [*functions, *config.metrics], traces, reserved)


def is_trace(figure: FigureSection, config: Config) -> bool:
    """Whether a figure follows each run's steps, and not the runs' settings."""
    return figure.x not in config.axes


def check_names(config: Config, names: Names) -> None:
    """Refuse a claim or a figure that names what the runs will not have."""
    metrics, settings = [*names.built_in, *names.own], [*config.axes, "status", "best"]
    has_coef = any("coef" in each.traced for each in config.solvers.values())

    def require(place: str, wanted: Iterable[str | None], valid: list[str], is_open: bool) -> None:
        for name in wanted:
            needs = [need for need, given in _OPTIONAL.items() if name in given]
            if name is None or name in valid or (is_open and not needs):
                continue
            remedy = f"It needs {needs[0]}." if needs and name not in metrics else None
            if name == "seconds":
                remedy = 'A race by seconds needs trace = ["seconds"] in each solver.'
            raise ValueError(
                f"{place}: The runs have no {name!r}. {remedy or suggest(name, valid)}"
            )

    is_open = bool(config.metrics)  # a metric may return a mapping, with names of its own
    numeric = [k for k, v in config.grid.items() if not any(isinstance(x, str) for x in v)]
    for index, each in enumerate(config.expect, 1):
        chosen = each.where | (each.relative_to or {})
        require(f"expect[{index}].metric", [each.metric], metrics, is_open)
        require(f"expect[{index}].where", chosen, settings + metrics, False)
        require(f"expect[{index}].along", [each.along], numeric, False)
    for index, figure in enumerate(config.figure, 1):
        place = f"figure[{index}]"
        coefs = [
            x for x in (figure.x, figure.y) if has_coef and x.startswith(("coef[", "intercept"))
        ]
        require(f"{place}.x", [figure.x], [*config.axes, *names.traces, *coefs], False)
        if is_trace(figure, config):
            require(f"{place}.y", [figure.y], names.traces + coefs, False)
        else:
            require(f"{place}.y", [figure.y], metrics, is_open)
        require(f"{place}.panels", [figure.panels], list(config.axes), False)
        require(place, [*figure.line_keys, *figure.where], settings + metrics, False)


def saved_names(runs: Iterable[str], traces: Iterable[str]) -> Names:
    """Return the names of a finished experiment, from its tables' columns."""
    return Names([], [name for name in runs if name not in _ABOUT], list(traces), [])
