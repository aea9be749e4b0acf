"""Inference and decisions on a case's default fit."""

from dataclasses import dataclass, replace
from typing import Any

from jaxlogit.data.dataset import row_column
from jaxlogit.engine.folds import check_folds_are_no_term
from jaxlogit.inference.table import Table
from jaxlogit.models.cross_validation import CrossValidation, cross_validate
from jaxlogit.models.fit import fit as fit_data
from jaxlogit.models.result import Fit
from jaxlogit.runner.plan import NEED_HOLDOUT, Case
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.schema import Section

_SCALED = (
    "With data.scale, every term is a separate number whose unit is its standard deviation, "
    "a category's levels included."
)


@dataclass(frozen=True)
class Analysis:
    name: str  # of the section
    settings: dict[str, Any]
    result: Any  # what the function or method of that name returned
    fit: Fit

    def to_json(self) -> dict[str, Any]:
        found = self.result
        if isinstance(found, Table):
            found = {"table": found.table, "notes": found.notes, **getattr(found, "stats", {})}
        elif isinstance(found, CrossValidation):
            found = found.to_dict()
        return {"name": self.name, "settings": self.settings, **found}

    def plots(self) -> list[Any]:
        """A table with no terms, or too many to read, has no figure."""
        from jaxlogit.plots.coefficients import MOST_TERMS

        found = self.result
        if isinstance(found, CrossValidation):
            return [found.plot(), found.path.plot(found.best_penalty)]
        if not isinstance(found, Table):
            return [found.plot()]
        is_legible = self.fit.terms and len(found.table) <= MOST_TERMS
        return [self.fit.plot(found)] if is_legible else []


def analyse(sections: dict[str, Section], case: Case, sample: Sample) -> list[Analysis]:
    train, analyses = sample.train, []
    if tuning := sections.pop("cross_validate", None):
        cv = _cross_validate(sample, case, **tuning.model_dump())
        analyses.append(Analysis("cross_validate", case.settings, cv, fit := cv.fit))
    else:
        fit = fit_data(train.data, train.target, **train.keywords, **vars(case.model))
    for name, section in sections.items():
        keywords, arguments = section.model_dump(exclude_none=True), []
        if "cluster" in keywords and case.data.scale:  # scaled rows hold only the terms
            cluster = row_column(sample.whole, keywords["cluster"], "cluster")
            keywords["cluster"] = cluster[sample.training_rows]
        if name in NEED_HOLDOUT and (test := sample.test) is not None:
            arguments, keywords = [test.data, test.target], keywords | test.keywords
        result = getattr(fit, name)(*arguments, **keywords)
        if case.data.scale and isinstance(result, Table):
            result = replace(result, notes=(*result.notes, _SCALED))
        analyses.append(Analysis(name, case.settings, result, fit))
    return analyses


def _cross_validate(sample: Sample, case: Case, folds: Any, **keywords: Any) -> CrossValidation:
    if isinstance(folds, str) and case.data.scale:
        check_folds_are_no_term(sample.whole, folds)
        folds = row_column(sample.whole, folds, "folds")[sample.training_rows]
    keywords |= sample.train.keywords | vars(case.model)
    del keywords["penalty"]
    return cross_validate(sample.train.data, sample.train.target, folds=folds, **keywords)
