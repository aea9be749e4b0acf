"""The choices of data and of model that a config's grid makes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from jaxlogit.core.model import Likelihood
from jaxlogit.engine.firth import check_firth_options
from jaxlogit.options import ModelOptions
from jaxlogit.runner.generators import Generator, check_settings, setting_names, takes_any_setting
from jaxlogit.runner.own_code import IN_PYTHON, OwnCode
from jaxlogit.runner.samples import Sample, make_sample
from jaxlogit.runner.schema import Config, Data, Gaussian, ModelSection, Scalar, is_reference

Settings = dict[str, Scalar]


@dataclass(frozen=True, eq=False)
class DataCase:
    """One choice of data. In a simulation, each seed draws from it."""

    settings: Settings  # from the grid
    section: Data
    generator: Generator | None  # a researcher's own, with its settings bound
    is_ordered: bool  # whether the models take the target as ordered classes

    @classmethod
    def of(cls, config: Config, settings: Settings, code: OwnCode, is_ordered: bool) -> "DataCase":
        reference = settings.get("generator", config.data.generator)
        generator = code.function(reference, "data.generator") if is_reference(reference) else None
        named = setting_names(generator) if generator else []
        own = {k: v for k, v in settings.items() if k in named or k not in Data.model_fields}
        changes = {key: settings[key] for key in settings if key not in own}
        data = config.data.changed(changes | {"settings": config.data.settings | own}, "grid")
        if data.file is not None:
            data = data.model_copy(update={"file": config.paths[data.file]})
        if generator is None:
            return cls(settings, data, None, is_ordered)
        check_settings(generator, data.settings)
        keywords = {
            key: code.get(value, f"data.{key}") if _is_object(value) else value
            for key, value in data.settings.items()
        }
        return cls(settings, data, partial(generator, **keywords), is_ordered)

    def sample(self, seed: int) -> Sample:
        return make_sample(self.section, seed, self.generator, self.is_ordered)


@dataclass(frozen=True, eq=False)
class ModelCase:
    """One choice of model, and so one optimum for each data set."""

    name: str
    settings: Settings  # from the grid
    options: ModelOptions

    @classmethod
    def of(cls, config: Config, name: str, settings: Settings, code: OwnCode) -> "ModelCase":
        place = f"models.{name}" if config.models else "model"
        section = model_section(config, name).varied(settings)
        keywords = section.keywords(ModelOptions)
        for key in ("likelihood", "prior"):
            if is_reference(keywords.get(key)):
                keywords[key] = code.get(keywords[key], f"{place}.{key}")
        if hyper := {
            key: settings[key] for key in settings if key not in ModelSection.model_fields
        }:
            likelihood = keywords["likelihood"]
            keywords["likelihood"] = replace(likelihood, hyper={**likelihood.hyper, **hyper})
        try:
            options = ModelOptions(**keywords)
            if options.firth:
                check_firth_options(options)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        return cls(name, settings, options)

    @property
    def family(self) -> tuple[object, ...]:
        """What it shares with the cases that differ from it only in their penalty."""
        return self.name, *(item for item in self.settings.items() if item[0] != "penalty")


def model_section(config: Config, name: str) -> ModelSection:
    """Return a named model on top of [model]."""
    own = config.models[name].model_dump(exclude_unset=True) if config.models else {}
    return config.model.changed(own, f"models.{name}")


def data_keys(config: Config, settings: Settings, code: OwnCode, untaken: list[str]) -> list[str]:
    """Return the keys that this choice of generator takes. `untaken` go to its `**settings`."""
    reference = settings.get("generator", config.data.generator)
    keys = [key for key in Data.model_fields if key != "settings"]
    if not is_reference(reference):
        return [*keys, *Gaussian.model_fields]
    generator = code.function(reference, "data.generator")
    return [*keys, *setting_names(generator), *(untaken if takes_any_setting(generator) else [])]


def model_keys(config: Config, name: str, settings: Settings, code: OwnCode) -> list[str]:
    """Return the keys that a model leaves unset, and this choice of likelihood's `hyper`."""
    fixed = config.models[name].model_fields_set if config.models else set()
    reference = model_section(config, name).likelihood
    reference = reference if "likelihood" in fixed else settings.get("likelihood", reference)
    likelihood = code.get(str(reference), "model.likelihood") if is_reference(reference) else None
    hyper: Mapping[str, object] = (isinstance(likelihood, Likelihood) and likelihood.hyper) or {}
    return [*(key for key in ModelSection.model_fields if key not in fixed), *hyper]


def _is_object(value: object) -> bool:
    return isinstance(value, str) and value.startswith(f"{IN_PYTHON}:")
