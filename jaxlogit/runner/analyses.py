"""Inference and decisions on a case's default fit."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from jaxlogit.data.dataset import row_column
from jaxlogit.engine.folds import check_folds_are_no_term
from jaxlogit.inference.table import Table
from jaxlogit.models.cross_validation import CrossValidation, cross_validate
from jaxlogit.models.effects import Margins, Predictions
from jaxlogit.models.fit import fit as fit_data
from jaxlogit.models.result import Fit
from jaxlogit.runner.batch import case_settings
from jaxlogit.runner.plan import NEED_HOLDOUT, PlannedRun
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.schema import ANALYSES, Format, Section

_FIGURES = "analyses"
_SCALED = (
    "With data.scale, every term is a separate number whose unit is its standard deviation, "
    "a category's levels included."
)


@dataclass(frozen=True)
class Analysis:
    """One section's result. A loaded one has no `fit`, and its `result` is its `numbers`."""

    name: str  # of the section
    settings: dict[str, Any]
    result: Any  # what the function or method of that name returned
    fit: Fit | None
    numbers: Mapping[str, Any]
    text: str
    figures: list[dict[str, bytes]]  # each in every format, so that a report needs no refit

    @classmethod
    def of(cls, name: str, settings: dict[str, Any], result: Any, fit: Fit) -> "Analysis":
        from jaxlogit.plots.coefficients import MOST_TERMS
        from jaxlogit.plots.style import rendered

        if isinstance(result, Table):
            numbers = {"table": result.table, "notes": result.notes, **getattr(result, "stats", {})}
            plots = []
            if isinstance(result, Predictions | Margins):
                with suppress(ValueError):  # too many lines to draw
                    plots = [result.plot()]
            elif fit.terms and "estimate" in result.columns and len(result.table) <= MOST_TERMS:
                plots = [fit.plot(result)]
        elif isinstance(result, pd.DataFrame):
            return cls(
                name, settings, result, fit, {"table": result}, result.to_string(index=False), []
            )
        elif isinstance(result, CrossValidation):
            numbers, plots = (
                result.to_dict(),
                [result.plot(), result.path.plot(result.best_penalty)],
            )
        else:
            numbers, plots = dict(result), [result.plot()]
        figures = [{each: rendered(plot, each) for each in get_args(Format)} for plot in plots]
        return cls(name, settings, result, fit, numbers, str(result), figures)

    @classmethod
    def from_json(cls, saved: dict[str, Any], folder: Path) -> "Analysis":
        own = ("name", "settings", "text", "figures")
        numbers = {key: saved[key] for key in saved if key not in own}
        for key in numbers.keys() & {"table", "calibration"}:
            numbers[key] = pd.DataFrame(numbers[key]).replace({"Inf": np.inf, "-Inf": -np.inf})
        figures = [
            {
                kind: x if isinstance(x, bytes) else (folder / _FIGURES / Path(x).name).read_bytes()
                for kind, x in figure.items()
            }
            for figure in saved["figures"]
        ]
        return cls(saved["name"], saved["settings"], numbers, None, numbers, saved["text"], figures)

    def to_json(self) -> dict[str, Any]:
        figures = [{kind: self._file(kind, each[kind]) for kind in each} for each in self.figures]
        about = {"name": self.name, "settings": self.settings, "text": self.text}
        return {**about, "figures": figures, **self.numbers}

    def files(self) -> dict[str, bytes]:
        """Return its figures, by their paths in a run folder."""
        return {self._file(kind, each[kind]): each[kind] for each in self.figures for kind in each}

    def _file(self, kind: str, content: bytes) -> str:
        name = self.name if self.name in ANALYSES else "analysis"
        kind = kind if kind in get_args(Format) else "png"
        return f"{_FIGURES}/{name}-{hashlib.sha256(content).hexdigest()[:8]}.{kind}"


def analyse(sections: dict[str, Section], case: PlannedRun, sample: Sample) -> list[Analysis]:
    """Return the result of each section, for a run's choice of data and model."""
    train, settings, analyses = sample.train, case_settings(case), []
    is_scaled = case.data.section.scale
    if tuning := sections.pop("cross_validate", None):
        cv = _cross_validate(sample, case, **tuning.model_dump())
        analyses.append(Analysis.of("cross_validate", settings, cv, fit := cv.fit))
    else:
        fit = fit_data(train.data, train.target, **train.keywords, **vars(case.model.options))
    for name, section in sections.items():
        keywords, arguments = section.model_dump(exclude_none=True), []
        for key in keywords.keys() & {"cluster", "by", "folds"} if is_scaled else ():
            keywords[key] = _unscaled(sample, keywords[key], key)
        if name in NEED_HOLDOUT and (test := sample.test) is not None:
            arguments, keywords = [test.data, test.target], keywords | test.keywords
        method = (
            partial(_most_influential, fit, sample) if name == "diagnostics" else getattr(fit, name)
        )
        result = method(*arguments, **keywords)
        if is_scaled and isinstance(result, Table):
            result = replace(result, notes=(*result.notes, _SCALED))
        analyses.append(Analysis.of(name, settings, result, fit))
    return analyses


def _unscaled(sample: Sample, given: int | str | list[str], key: str) -> object:
    """Return named columns in the training rows, since scaled rows hold only the terms."""
    if isinstance(given, list):
        return [_unscaled(sample, name, key) for name in given]
    if isinstance(given, int):
        return given
    if key == "folds":
        check_folds_are_no_term(sample.whole, given)
    return pd.Series(row_column(sample.whole, given, key)[sample.training_rows], name=given)


def _most_influential(fit: Fit, sample: Sample, rows: int) -> pd.DataFrame:
    """Return some rows' diagnostics. `row` is the place among the data's rows, from 0."""
    kept = sample.whole.kept
    places = sample.training_rows if kept is None else np.flatnonzero(kept)[sample.training_rows]
    found = fit.diagnostics().set_axis(pd.Index(places, name="row")).reset_index()
    order = found.assign(size=found.deviance.abs()).sort_values(
        ["cooks_distance", "size"], ascending=False
    )
    return found.loc[order.index[:rows]].reset_index(drop=True)


def _cross_validate(
    sample: Sample, case: PlannedRun, folds: Any, **keywords: Any
) -> CrossValidation:
    folds = _unscaled(sample, folds, "folds") if case.data.section.scale else folds
    keywords |= sample.train.keywords | vars(case.model.options)
    del keywords["penalty"]
    return cross_validate(sample.train.data, sample.train.target, folds=folds, **keywords)
