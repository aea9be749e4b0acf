"""`summary`: the coefficients with their errors, tests and intervals, and the fit statistics."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.engine.estimate import Estimate
from jaxlogit.inference import layout
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.information import Withheld, confirmed, require_maximum, to_data
from jaxlogit.inference.statistics import NAMES, statistics
from jaxlogit.inference.table import Table, critical_value, wald
from jaxlogit.options import check_choice

if TYPE_CHECKING:
    import pandas as pd

LEVEL = 0.95
_MOST_DEFAULT_PROFILE_WORK = 1e10  # rows times coefficients cubed


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Table):
    stats: Mapping[str, float]
    method: str  # "wald" or "profile"
    is_log_odds: bool

    @property
    def odds_ratios(self) -> "pd.DataFrame":
        """Columns term, odds_ratio, lower and upper; against the reference if multinomial."""
        if not self.is_log_odds:
            raise ValueError(
                "These coefficients are not log odds ratios: that takes the logistic likelihood "
                "and, with three or more classes, no penalty."
            )
        table = self.table.drop(columns=["std_error", "statistic", "p_value"])
        with np.errstate(over="ignore"):
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        return table.rename(columns={"estimate": "odds_ratio"})

    def at_level(self, level: float) -> "Summary":
        """A Wald summary with other intervals."""
        numbers = wald(self.columns["estimate"], self.columns["std_error"], level)
        return replace(self, columns={**self.columns, **numbers}, level=level)

    def _shown(self) -> dict[str, Any]:
        if not self.is_log_odds:
            return super()._shown()
        with np.errstate(over="ignore"):
            return super()._shown() | {"odds_ratio": np.exp(self.columns["estimate"])}

    def _footing(self) -> list[str]:
        def line(*names: str) -> str:
            digits = {"pseudo_r2": 4, "df_model": 0}
            known = [name for name in names if not math.isnan(self.stats[name])]
            return "   ".join(
                f"{name} {self.stats[name]:z,.{digits.get(name, 3)}f}" for name in known
            )

        return [*filter(None, [line(*NAMES[:3]), line(*NAMES[3:7])]), *self.notes]


def summarise(
    estimate: Estimate,
    cov: str | None = None,
    method: str | None = None,
    level: float = LEVEL,
    cluster: Any = None,
    in_memory: bool = True,
) -> Summary:
    """Call under `host_settings`."""
    errors, notes = Errors.of(estimate, cov, cluster), layout.irregular_terms(estimate)
    values, shown = layout.estimates(estimate), layout.listed(estimate).ravel()
    critical_value(level)
    if method is None:
        method = "profile" if estimate.problem.model.firth and errors.kind == "model" else "wald"
        work = estimate.source.n_rows * len(values) ** 3
        if method == "profile" and (work > _MOST_DEFAULT_PROFILE_WORK or not in_memory):
            method = "wald"
            notes.append('For data this large, profiles need method="profile" and rows in memory.')
    check_choice("method", method, ("wald", "profile"))
    if method == "profile" and (cluster is not None or (cov and errors.kind != "model")):
        raise ValueError(
            'method="profile" rests on the likelihood alone. Leave out cov and cluster.'
        )
    try:
        require_maximum(estimate)
        if method == "profile" and estimate.problem.dataset.weights is not None:
            raise Withheld(
                'likelihood ratios do not hold under sampling weights (use method="wald")'
            )
        covariance = to_data(estimate, to_data(estimate, errors.covariance(estimate)).T)
        variance = np.where(np.isfinite(values), abs(np.diagonal(covariance)[shown]), np.nan)
        numbers, methods = (
            wald(values, np.sqrt(variance), level),
            f"Wald tests and intervals; {errors}",
        )
        notes += errors.notes
        if method == "profile":
            from jaxlogit.inference.profile import profile

            found, failures = profile(estimate, level)
            numbers, notes = numbers | found, notes + failures
            methods = f"Likelihood-ratio tests and profile intervals; {errors}"
    except Withheld as reason:
        confirmed(estimate)
        numbers, methods = wald(values, values * np.nan, level), ""
        notes.insert(0, f"Errors, tests and intervals are withheld: {reason}.")
    stats, reasons = statistics(estimate)
    return _assembled(estimate, methods, numbers, level, notes + reasons, stats, method)


def bare_summary(estimate: Estimate, loglik: float, reason: str) -> Summary:
    """The estimates alone, which need no rows."""
    values = layout.estimates(estimate)
    stats = dict.fromkeys(NAMES, math.nan) | {"loglik": loglik, "n_rows": estimate.source.n_rows}
    notes = [f"Only the estimates were kept. {reason}", *layout.irregular_terms(estimate)]
    return _assembled(
        estimate, "", wald(values, values * np.nan, LEVEL), LEVEL, notes, stats, "wald"
    )


def _assembled(
    estimate: Estimate,
    methods: str,
    numbers: dict[str, np.ndarray],
    level: float,
    notes: list[str],
    stats: dict[str, float],
    method: str,
) -> Summary:
    likelihood = estimate.problem.likelihood
    has_reference = likelihood.is_binary or estimate.problem.model.penalty == 0
    return Summary(
        layout.heading(estimate, methods),
        {**layout.labels(estimate), **numbers},
        level,
        tuple(notes),
        stats,
        method,
        likelihood.is_logistic and has_reference,
    )
