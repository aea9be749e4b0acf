"""What a config may hold. The keywords of `fit` come from the dataclasses that define them."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from jaxlogit.docstrings import SHARED, meaning
from jaxlogit.errors import suggest
from jaxlogit.models.decisions import check_goal
from jaxlogit.models.path import checked_penalties
from jaxlogit.models.sweep import MOST_MEMBERS
from jaxlogit.options import KEYWORDS, DataOptions, ModelOptions, SolverOptions

Scalar = bool | int | float | str
Where = dict[str, Scalar | list[Scalar]]
Names = str | list[str]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Scale = Literal["linear", "log", "symlog"]
Format = Literal["png", "svg", "pdf"]
ANALYSES = (
    *("cross_validate", "summary", "anova", "wald_test", "predictions", "margins", "bootstrap"),
    *("diagnostics", "validate", "evaluate", "threshold"),
)
_MOST_DRAWN_CELLS = 200_000_000


def is_reference(value: object) -> bool:
    """Whether a setting names a researcher's own code, as "file.py:name" does."""
    return isinstance(value, str) and ":" in value


def _check_reference(key: str, value: str, example: str) -> None:
    if not is_reference(value):
        raise ValueError(
            f"{key} must name a file and a function, as {example} does, not {value!r}."
        )


class Section(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True
    )

    @classmethod
    def attributes(cls) -> dict[str, str]:
        """Each key's attribute. They differ where pydantic has taken the name."""
        return {each.alias or name: name for name, each in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields and key not in cls.attributes():
                    raise ValueError(unknown_key(key, list(cls.attributes())))
        return given

    def keywords(self, options: Any) -> dict[str, Any]:
        """The settings that belong to one of the option classes, and differ from its defaults."""
        values = vars(self)
        own = (each for each in fields(options) if each.name in self.model_fields_set)
        return {each.name: values[each.name] for each in own if values[each.name] != each.default}

    def changed(self, changes: dict[str, Any], place: str) -> Self:
        return checked(type(self), self.model_dump(exclude_unset=True) | changes, place)

    def varied(self, settings: dict[str, Any]) -> Self:
        """With those of a grid's settings that belong here."""
        own = {key: settings[key] for key in settings if key in type(self).model_fields}
        return self.changed(own, "grid")


def _section_of(options: Any, without: str = "", **kinds: Any) -> Any:
    """A Section with a dataclass's fields. `kinds` narrows them to what TOML can express."""
    hints = get_type_hints(options) | kinds
    found: Any = {f.name: (hints[f.name], f.default) for f in fields(options) if f.name != without}
    return create_model(options.__name__, __base__=Section, **found)


_Reading: Any = _section_of(
    DataOptions,
    without="distributed",
    **dict.fromkeys(("counts", "weights", "offset", "groups"), str | None),
    **dict.fromkeys(("positive", "reference"), Scalar | None),
    trials=str | int | None,
    class_weight=Literal["balanced"] | dict[str | int, float] | None,
    skip=int | list[int],
    na_values=list[Scalar] | tuple[Scalar, ...] | Scalar | None,
)
_Objective: Any = _section_of(
    ModelOptions,
    likelihood=str | None,
    prior=str | None,
    penalty_factor=list[float] | dict[str, float] | None,
)
_Solving: Any = _section_of(SolverOptions, solver=str, init=list[float] | list[list[float]] | None)


class Gaussian(Section):
    """The settings of the built-in generator."""

    n: int = Field(1000, ge=2)
    d: int | None = Field(None, ge=1)
    ratio: float | None = Field(None, gt=0, le=1000)
    signal: float = Field(1.0, ge=0)
    correlation: float = Field(0.0, gt=-1, lt=1)
    true_intercept: float = 0.0

    def model_post_init(self, _: object) -> None:
        if self.d is not None and self.ratio is not None:
            raise ValueError("Give d or ratio (d / n), not both.")
        if self.n * self.columns > _MOST_DRAWN_CELLS:
            raise ValueError(f"n times d is over the limit of {_MOST_DRAWN_CELLS:,}.")

    @property
    def columns(self) -> int:
        return self.d or (10 if self.ratio is None else max(round(self.ratio * self.n), 1))


class Data(_Reading):
    name: Literal["breast_cancer", "digits", "iris", "wine"] | None = None
    file: str | None = None
    generator: str | None = None
    target: str | None = None
    scale: bool = False
    holdout: float = Field(0.0, ge=0, lt=1)
    seed: Seed | None = None
    settings: dict[str, Any] = {}  # of the generator, which may also stand among the other keys

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(given.get("settings", {}), dict)):
            return given
        further = {key: given[key] for key in given if key not in cls.model_fields}
        for key in () if is_reference(given.get("generator")) else further:
            if key not in Gaussian.model_fields:
                raise ValueError(unknown_key(key, [*cls.model_fields, *Gaussian.model_fields]))
        known = {key: given[key] for key in given if key not in further}
        return known | {"settings": given.get("settings", {}) | further}

    def model_post_init(self, _: object) -> None:
        DataOptions(**self.keywords(DataOptions))
        if sum(each is not None for each in (self.name, self.file, self.generator)) != 1:
            raise ValueError("Give exactly one of name, file and generator, here or in [grid].")
        if self.file is not None and self.target is None:
            raise ValueError('A file needs a target: a column, or a formula like "y ~ a + b".')
        if self.generator is None and self.settings:
            raise ValueError(f"{next(iter(self.settings))} is for a generator.")
        if self.generator == "gaussian":
            checked(Gaussian, self.settings, place=None)
            for key in ("target", "counts", "weights", "trials", "offset", "groups"):
                if getattr(self, key) is not None:
                    raise ValueError(f'{key} is not for the generator "gaussian".')
        elif self.generator is not None:
            _check_reference("generator", self.generator, '"gaussian" or "sim.py:draw"')

    @property
    def is_simulation(self) -> bool:
        """Whether each seed draws its own data."""
        return self.generator is not None and self.seed is None


class ModelSection(_Objective):
    def model_post_init(self, _: Any) -> None:
        own = {"likelihood": None} if is_reference(self.likelihood) else {}
        if (self.likelihood or "").endswith(".py"):
            raise ValueError(f'Name the function too, as in "{self.likelihood}:probit".')
        if self.prior is not None:
            _check_reference("prior", self.prior, '"priors.py:cauchy"')
        ModelOptions(**self.keywords(ModelOptions) | own | {"prior": None})


class SolverSection(_Solving):
    """Keys beyond these are the arguments of an Optax optimiser."""

    model_config = ConfigDict(extra="allow")
    optax: str | None = None
    trace: bool | list[str] = True
    learning_rate: float | str | dict[str, Any] | None = None  # or a schedule
    seed: Seed = 0
    start_near: float | None = Field(None, gt=0)
    per_curvature: bool = False

    def model_post_init(self, _: Any) -> None:
        rate = {"learning_rate": None} if isinstance(self.learning_rate, str | dict) else {}
        SolverOptions(**self.keywords(SolverOptions) | {"trace": True} | rate)
        if rate and (self.optax is None or self.per_curvature):
            raise ValueError(
                'learning_rate must be a number here. A schedule needs optax, such as "sgd", '
                "and no per_curvature."
            )
        for each in self.traced:
            if each not in ("coef", "seconds"):
                _check_reference('Beside "coef" and "seconds", trace', each, '"opt.py:angle"')
        if self.optax is not None and self.solver != "auto":
            raise ValueError("Give solver or optax, not both.")
        if self.start_near is not None and self.init is not None:
            raise ValueError("Give init or start_near, not both.")

    @property
    def traced(self) -> list[str]:
        """What its traces hold beside the usual columns."""
        return self.trace if isinstance(self.trace, list) else []


class GridRange(Section):
    """Evenly spaced values of a grid."""

    log: list[Annotated[float, Field(gt=0)]] | None = Field(None, min_length=2, max_length=2)
    linear: list[float] | None = Field(None, min_length=2, max_length=2)
    count: int = Field(ge=1, le=MOST_MEMBERS)

    def model_post_init(self, _: Any) -> None:
        if (self.log is None) == (self.linear is None):
            raise ValueError("Give either log = [first, last] or linear = [first, last].")


class Expect(Section):
    claim: str = ""
    metric: str
    where: Where = {}
    statistic: Literal["each", "mean", "median", "min", "max", "range", "crossing"] = "each"
    along: str | None = None
    relative_to: Where | None = None
    below: float | None = None
    above: float | None = None
    near: float | None = None
    within: float | None = Field(None, ge=0)

    def model_post_init(self, _: Any) -> None:
        if (self.near is None) != (self.within is None):
            raise ValueError("near and within go together.")
        if self.below is None and self.above is None and self.near is None:
            raise ValueError("Give below, above, or near with within.")
        if (self.statistic == "crossing") != (self.along is not None):
            raise ValueError('statistic = "crossing" and along go together.')
        if self.relative_to is not None and self.statistic == "each":
            raise ValueError('relative_to needs a statistic, such as "mean".')


class Mark(Section):
    """A line across a figure, or with both x and y a point."""

    x: float | None = None
    y: float | None = None
    label: str = ""


class FigureSection(Section):
    x: str
    y: str
    by: str | list[str] | None = None
    panels: str | None = None
    where: Where = {}
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    x_scale: Scale | None = None
    y_scale: Scale | None = None
    marks: list[Mark] = []

    @property
    def line_keys(self) -> list[str]:
        return [self.by] if isinstance(self.by, str) else self.by or []


class CovarianceKeys(Section):
    cov: Literal["model", "hc0", "hc1", "hc2", "hc3"] | None = None
    cluster: Names | None = None


class LevelKey(Section):
    level: float = Field(default=0.95, gt=0, lt=1)


class SummarySection(CovarianceKeys, LevelKey):
    method: Literal["wald", "profile"] | None = None


class AnovaSection(CovarianceKeys):
    method: Literal["lr", "wald"] | None = None


class WaldTestSection(CovarianceKeys):
    hypothesis: Names


class PredictionsSection(CovarianceKeys, LevelKey):
    at: Names | Where | None = None
    by: Names | None = None


class MarginsSection(PredictionsSection):
    variables: Names | Where | None = None
    scale: Literal["difference", "ratio", "odds_ratio"] | None = None


class BootstrapSection(LevelKey):
    cluster: str | None = None
    replicates: int = Field(1000, ge=2, le=MOST_MEMBERS)
    seed: Seed = 0


class DiagnosticsSection(Section):
    rows: int = Field(20, ge=1)  # the most influential, which are reported


class ValidateSection(Section):
    bootstrap: int | None = Field(None, ge=2, le=MOST_MEMBERS)
    folds: Annotated[int, Field(ge=2)] | str | None = None
    seed: Seed = 0
    cluster: str | None = None


class EvaluateSection(Section):
    threshold: float = Field(0.5, ge=0, le=1)
    bins: int = Field(10, ge=1)
    level: float | None = Field(None, gt=0, lt=1)


class ThresholdSection(Section):
    precision: float | None = None
    recall: float | None = None
    costs: list[float] | None = None
    confidence: float = 0.95

    def model_post_init(self, _: Any) -> None:
        check_goal(self.precision, self.recall, self.costs, self.confidence)


class CrossValidateSection(Section):
    penalties: int | list[float] = 50
    folds: Annotated[int, Field(ge=2)] | str = 5
    seed: Seed = 0

    def model_post_init(self, _: Any) -> None:
        checked_penalties(self.penalties)


class Presentation(Section):
    """The part of a config that no run depends on."""

    title: str = ""
    description: str = ""
    format: Format = "png"
    expect: list[Expect] = []
    figure: list[FigureSection] = []


class Config(Presentation):
    seeds: (
        Annotated[int, Field(ge=1, le=MOST_MEMBERS)] | Annotated[list[Seed], Field(min_length=1)]
    ) = 1
    verify: bool = False
    goal: float = Field(1e-8, gt=0)
    data: Data
    model: ModelSection = ModelSection()
    grid: dict[str, Any] = {}
    models: dict[str, ModelSection] = {}
    solvers: dict[str, SolverSection] = {}
    metrics: dict[str, str] = {}
    paths: dict[str, str] = {}  # where each file is, by the name that the config gives it
    cross_validate: CrossValidateSection | None = None
    summary: SummarySection | None = None
    anova: AnovaSection | None = None
    wald_test: WaldTestSection | None = None
    predictions: PredictionsSection | None = None
    margins: MarginsSection | None = None
    bootstrap: BootstrapSection | None = None
    diagnostics: DiagnosticsSection | None = None
    validation: ValidateSection | None = Field(None, alias="validate")
    evaluate: EvaluateSection | None = None
    threshold: ThresholdSection | None = None

    def model_post_init(self, _: object) -> None:
        for name, reference in self.metrics.items():
            _check_reference(f"metrics.{name}", reference, '"sim.py:mine"')

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.seeds) if isinstance(self.seeds, int) else dict.fromkeys(self.seeds))

    @property
    def axes(self) -> dict[str, list[Scalar]]:
        """The columns that tell runs apart, with the values that each may have."""
        firths = [each.firth for each in (self.model, *self.models.values())]
        has_default_fits = not self.solvers or any([*firths, *self.grid.get("firth", [])])
        names: dict[str, list[Any]] = {
            "solver": list(dict.fromkeys([*self.solvers, *["auto"] * has_default_fits])),
            "model": list(self.models) or ["default"],
        }
        return {**names, **self.grid, "seed": list(self.seed_list)}

    def to_toml(self) -> dict[str, Any]:
        """With every default spelt out, but for those that are empty."""
        spelt = self.model_dump(mode="json", exclude_none=True)
        spelt["models"] = {  # a default would override [model]
            name: each.model_dump(mode="json", exclude_unset=True, exclude_none=True)
            for name, each in self.models.items()
        }
        return {key: value for key, value in spelt.items() if value not in ([], {})}

    @property
    def analyses(self) -> dict[str, Section]:
        """The methods to call on each default fit. One lone fit gets its summary unasked."""
        sections = {name: getattr(self, self.attributes()[name]) for name in ANALYSES}
        asked = {name: section for name, section in sections.items() if section is not None}
        is_lone = not (self.solvers or self.grid or self.data.is_simulation)
        return asked or ({"summary": SummarySection()} if is_lone else {})


def unknown_key(key: object, valid: list[str]) -> str:
    homes: dict[str, Any] = {
        "[data]": Data,
        "[model]": ModelSection,
        "a section of [solvers]": SolverSection,
    }
    for home, section in homes.items():
        if key in section.model_fields:
            return f"The key {key!r} belongs in {home}."
    return f"Unknown key {key!r}. {suggest(key, valid)}"


def checked(section: Any, given: Any, place: str | None = "") -> Any:
    """`given` as a Section, or a ValueError that names the first key at fault."""
    try:
        return section.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
    path, value = [place] if place else [], given
    for step in error["loc"]:  # it also names the branches of unions, which are no keys
        if isinstance(value, list) and isinstance(step, int):
            path[-1], value = f"{path[-1]}[{step + 1}]", value[step]
        elif isinstance(value, dict) and (step in value or error["type"] == "missing"):
            path, value = [*path, str(step)], value.get(step)
    problem = f"{error['msg']}, not {error['input']!r:.60}."
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        problem = "It is required."
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"Input should be a table, not {error['input']!r:.60}."
    if place is None and not path:  # the caller's section names the place
        raise ValueError(problem)
    place = ".".join(path) or "The config"
    raise ValueError(f"{place}: {problem}{_explanation(place)}")


def _explanation(place: str) -> str:
    """Return a line on what the key at fault means, if it is one of Python's keywords."""
    table, key = place.partition(".")[0], place.rpartition(".")[2]
    is_option = table in ("data", "model", "models", "solvers", "grid") and key in KEYWORDS
    is_shared = is_option or (table in ANALYSES and key in SHARED)
    return f"\n{key}: {meaning(key)}" if is_shared and place != "data.seed" else ""
