"""Inference and decisions on a case's default fit."""

from dataclasses import dataclass
from typing import Any

from jaxlogit.data.dataset import row_column
from jaxlogit.inference.table import Table
from jaxlogit.models.result import Fit
from jaxlogit.runner.plan import Case, Plan
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.solving import fit_sample

_NEED_HOLDOUT = ("evaluate", "threshold")
_MOST_CASES = 50
_MOST_PLOTTED_TERMS = 60


@dataclass(frozen=True)
class Analysis:
    name: str  # of the method of Fit
    settings: dict[str, Any]
    result: Any  # what that method returned
    fit: Fit

    def to_json(self) -> dict[str, Any]:
        found = self.result
        if isinstance(found, Table):
            found = {"table": found.table, "notes": found.notes, **getattr(found, "stats", {})}
        return {"name": self.name, "settings": self.settings, **found}

    def plot(self) -> Any:
        """A figure, or None for a table with no terms or too many to read."""
        if not isinstance(self.result, Table):
            return self.result.plot()
        is_legible = self.fit.terms and len(self.result.table) <= _MOST_PLOTTED_TERMS
        return self.fit.plot(self.result) if is_legible else None


def check_analyses(plan: Plan) -> None:
    for name in plan.config.analyses:
        if name in _NEED_HOLDOUT and not all(case.data.holdout for case in plan.cases):
            raise ValueError(f"[{name}] needs held-out rows. Set data.holdout, such as 0.25.")
        if len(plan.cases) > _MOST_CASES:
            raise ValueError(
                f"[{name}] would be repeated for {len(plan.cases):,} settings of data and model, "
                f"and the limit is {_MOST_CASES}."
            )


def analyse(plan: Plan, case: Case, sample: Sample) -> list[Analysis]:
    if not plan.config.analyses:
        return []
    fit, analyses = fit_sample(sample, case.model), []
    for name, section in plan.config.analyses.items():
        keywords, arguments = section.model_dump(exclude_none=True), []
        if "cluster" in keywords and case.data.scale:  # scaled rows hold only the terms
            cluster = row_column(sample.whole, keywords["cluster"], "cluster")
            keywords["cluster"] = cluster[sample.training_rows]
        if name in _NEED_HOLDOUT and (test := sample.test) is not None:
            arguments, keywords = [test.data, test.target], keywords | test.keywords
        analyses.append(
            Analysis(name, case.settings, getattr(fit, name)(*arguments, **keywords), fit)
        )
    return analyses
