"""`summary`: the coefficients with their errors, tests and intervals, and the fit statistics."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.engine.estimate import Estimate
from jaxlogit.inference import layout
from jaxlogit.inference.covariance import Errors, kind_of
from jaxlogit.inference.profile import profile
from jaxlogit.inference.statistics import NAMES, statistics, why_no_likelihood
from jaxlogit.inference.table import LEVEL, Table, wald
from jaxlogit.options import check_choice

if TYPE_CHECKING:
    import pandas as pd

_METHODS = {
    "wald": "Wald tests and intervals",
    "profile": "Likelihood-ratio tests and profile intervals",
}
_IGNORES_ORDER = (
    'The classes are ordered, which this model ignores. likelihood="ordinal" uses the order, with '
    "one slope for each term."
)
_FORMATS = {
    **dict.fromkeys([*NAMES, "dispersion"], "z,.3f"),
    **dict.fromkeys(["df_model", "n_events", "df_resid"], ",.15g"),
    "pseudo_r2": "z,.4f",
}
_MOST_DEFAULT_PROFILE_WORK = 1e10  # rows times coefficients cubed


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Table):
    """What `Fit.summary` returns: a `Table` of the estimates, and the fit statistics.

    Its `table` has the columns term, estimate, std_error, statistic, p_value, lower and upper.

    Attributes
    ----------
    stats : mapping from str to float
        loglik, null_loglik, deviance, aic, bic, pseudo_r2, df_model, n_rows and any others that
        suit the model. One that is undefined is NaN.
    method : {"wald", "profile"}
        That of the tests and intervals.
    is_log_odds : bool
        Whether the estimates are log odds ratios, so that there are `odds_ratios`.
    """

    stats: Mapping[str, float]
    method: str
    is_log_odds: bool

    @property
    def odds_ratios(self) -> "pd.DataFrame":
        """Columns term, odds_ratio, lower and upper; against the reference if multinomial."""
        if not self.is_log_odds:
            raise ValueError(
                "These coefficients are not log odds ratios: that takes the logistic likelihood "
                "and, with three or more classes, no penalty or prior."
            )
        table = self.table.drop(columns=["std_error", "statistic", "p_value"])
        with np.errstate(over="ignore"):
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        return table.rename(columns={"estimate": "odds_ratio"})

    @property
    def about(self) -> tuple[str, ...]:
        """The heading's lines on the model, without that on its tests."""
        return tuple(x for x in self.heading if not x.startswith(tuple(_METHODS.values())))

    def at_level(self, level: float) -> "Summary":
        """Return this summary with Wald intervals of another coverage.

        Parameters
        ----------
        level : float
            The coverage.

        Returns
        -------
        Summary
        """
        numbers = wald(self.columns["estimate"], self.columns["std_error"], level)
        return replace(self, columns={**self.columns, **numbers}, level=level)

    def _shown(self) -> dict[str, Any]:
        if not self.is_log_odds:
            return super()._shown()
        with np.errstate(over="ignore"):
            return super()._shown() | {"odds_ratio": np.exp(self.columns["estimate"])}

    def _footing(self) -> list[str]:
        def line(*names: str) -> str:
            known = [name for name in names if not math.isnan(self.stats.get(name, math.nan))]
            return "   ".join(f"{name} {self.stats[name]:{_FORMATS[name]}}" for name in known)

        lines = line(*NAMES[:3]), line(*NAMES[3:7]), line("n_events", "df_resid", "dispersion")
        return [*filter(None, lines), *self.notes]


def summarise(
    estimate: Estimate,
    errors: Errors,
    cov: str | None = None,
    method: str | None = None,
    level: float = LEVEL,
    cluster: Any = None,
    in_memory: bool = True,
) -> Summary:
    """Call under `host_settings`, with the errors for `cov` and `cluster`."""
    summary, problem = bare_summary(estimate, level), estimate.problem
    kind, values, notes = kind_of(estimate, cov, cluster), summary.columns["estimate"], []
    if method is None:
        method = "profile" if problem.options.firth and kind == "model" else "wald"
        work = estimate.source.n_rows * len(values) ** 3
        if method == "profile" and (work > _MOST_DEFAULT_PROFILE_WORK or not in_memory):
            method = "wald"
            notes.append('For data this large, profiles need method="profile" and rows in memory.')
    check_choice("method", method, tuple(_METHODS))
    if method == "profile" and (cluster is not None or (cov and kind != "model")):
        raise ValueError('method="profile" rests on the likelihood. Leave out cov and cluster.')
    numbers, methods = {}, []
    if method == "profile" and (obstacle := why_no_likelihood(problem)):
        errors = Errors.withheld(f'likelihood ratios do not hold: {obstacle} (use method="wald")')
    if errors.covariance is not None:
        variance = errors.covariance.in_data().diagonal()[layout.listed(estimate)]
        numbers = wald(values, np.where(np.isfinite(values), np.sqrt(variance), np.nan), level)
        methods = [f"{_METHODS[method]}; {errors.name}"]
        if method == "profile":
            found, failures = profile(estimate, level)
            numbers, notes = numbers | found, notes + failures
    stats, reasons = statistics(estimate)
    return replace(
        summary,
        heading=(*summary.heading, *methods),
        columns={**summary.columns, **numbers},
        notes=(*errors.notes, *summary.notes, *notes, *reasons),
        stats=stats,
        method=method,
    )


def bare_summary(estimate: Estimate, level: float = LEVEL) -> Summary:
    """The estimates alone, which need no rows."""
    family, values = estimate.problem.family, layout.estimates(estimate)
    has_reference = estimate.layout.n_scores == 1 or layout.has_reference(estimate)
    is_ordered = estimate.layout.n_scores > 2 and estimate.problem.dataset.order == "ranked"
    return Summary(
        heading=layout.heading(estimate),
        columns={**layout.labels(estimate), **wald(values, values * np.nan, level)},
        level=level,
        notes=(*layout.irregular_terms(estimate), *[_IGNORES_ORDER] * is_ordered),
        stats=dict.fromkeys(NAMES, math.nan),
        method="wald",
        is_log_odds=family.properties.is_logistic and has_reference,
    )
