"""Checking a config's `[[expect]]` claims against its runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from jaxlogit.errors import suggest
from jaxlogit.runner.aggregate import crossing, mean_and_error, monte_carlo_error, select
from jaxlogit.runner.measures import OPTIONAL_METRICS, metric_names
from jaxlogit.runner.plan import Plan
from jaxlogit.runner.schema import Expect, Where


@dataclass(frozen=True)
class Claim:
    claim: str
    expected: str
    measured: float  # for a claim on each run, the worst
    error: float  # Monte Carlo standard error, or NaN
    runs: int
    ok: bool
    note: str = ""

    @property
    def shown(self) -> str:
        error = f" ± {self.error:.2g}" if self.error > 0 else ""
        return self.note or f"{self.measured:.4g}{error}"


def check_names(plan: Plan) -> None:
    """Refuse a claim or a figure that names what the runs will not have."""
    metrics, settings = metric_names(plan), [*plan.settings, "status", "best"]

    def require(place: str, names: Iterable[str], valid: list[str]) -> None:
        for name in names:
            if name not in valid:
                needs = [need for need, given in OPTIONAL_METRICS.items() if name in given]
                is_absent = needs and name not in metrics
                remedy = f"It needs {needs[0]}." if is_absent else suggest(name, valid)
                raise ValueError(f"{place}: The runs have no {name!r}. {remedy}")

    for index, each in enumerate(plan.config.expect, 1):
        require(f"expect[{index}].metric", [each.metric], metrics)
        require(f"expect[{index}].where", each.where | (each.relative_to or {}), settings + metrics)
        numeric = [k for k, v in plan.config.grid.items() if not any(isinstance(x, str) for x in v)]
        require(f"expect[{index}].along", filter(None, [each.along]), numeric)
    for index, figure in enumerate(plan.config.figure, 1):
        is_trace = figure.x in ("step", "passes")
        require(f"figure[{index}].x", [figure.x], [*plan.settings, "step", "passes"])
        valid = ["gap", "objective", "gradient_norm"] if is_trace else metrics
        require(f"figure[{index}].y", [figure.y], valid)
        require(f"figure[{index}]", [figure.by, *figure.where], settings + metrics)


def judge(expect: Expect, runs: pd.DataFrame) -> Claim:
    chosen = _compared(expect, runs)
    claim = partial(Claim, expect.claim, _wording(expect), runs=len(chosen))
    if select(runs, expect.where).empty or select(runs, _others(expect)).empty:
        return claim(np.nan, np.nan, ok=False, note="no run matches")
    if missing := int(chosen[expect.metric].isna().sum()):
        return claim(np.nan, np.nan, ok=False, note=f"NaN in {missing} of {len(chosen)} runs")
    error = np.nan
    with np.errstate(all="ignore"):
        if expect.statistic == "each":
            values = chosen[expect.metric].to_numpy(float)
        else:
            values = np.array([_statistic(expect, chosen)])
        if expect.statistic == "mean" and expect.relative_to is None:
            error = mean_and_error(chosen, expect.metric)[1]
        elif expect.statistic in ("mean", "crossing"):
            error = monte_carlo_error(chosen, partial(_statistic, expect))
        holds, margin = _margins(expect, values)
    worst = values[np.argmin(margin)]
    note = "undefined" if np.isnan(worst) else ""
    return claim(float(worst), error, ok=bool(holds.all()), note=note)


def describe(where: Where) -> str:
    return ", ".join(f"{key} = {show(value)}" for key, value in where.items())


def show(value: object) -> str:
    """A setting, as a config would spell it."""
    if isinstance(value, list):
        return " or ".join(map(show, value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _others(expect: Expect) -> Where:
    return expect.where if expect.relative_to is None else expect.relative_to


def _compared(expect: Expect, runs: pd.DataFrame) -> pd.DataFrame:
    return runs.loc[select(runs, expect.where).index.union(select(runs, _others(expect)).index)]


def _statistic(expect: Expect, runs: pd.DataFrame) -> float:
    def of(where: Where) -> np.float64:
        chosen = select(runs, where)
        values = chosen[expect.metric]
        if expect.along is not None:
            return np.float64(crossing(chosen, expect.metric, expect.along))
        is_range = expect.statistic == "range"
        return np.float64(values.max() - values.min() if is_range else values.agg(expect.statistic))

    return float(of(expect.where) / (1 if expect.relative_to is None else of(expect.relative_to)))


def _margins(expect: Expect, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each value meets the bounds, and by how much."""
    margins, holds = [], []
    for bound, sign in ((expect.below, 1), (expect.above, -1)):
        if bound is not None:
            margins.append(sign * (bound - values))
            holds.append(margins[-1] > 0)
    if expect.near is not None and expect.within is not None:
        margins.append(expect.within - abs(values - expect.near))
        holds.append(margins[-1] >= 0)
    return np.all(holds, axis=0), np.min(margins, axis=0)


def _wording(expect: Expect) -> str:
    def among(where: Where) -> str:
        return f" ({describe(where)})" if where else ""

    subject = f"{expect.statistic} {expect.metric}".replace("range ", "range of ")
    if expect.along is not None:
        subject = f"{expect.along} at which mean {expect.metric} crosses 0.5"
    subject += among(expect.where)
    if expect.relative_to is not None:
        subject += f", as a share of that{among(expect.relative_to) or ' of all runs'},"
    bounds = [f"{k} {v:g}" for k in ("above", "below") if (v := getattr(expect, k)) is not None]
    if expect.near is not None:
        bounds.append(f"within {expect.within:g} of {expect.near:g}")
    return f"{subject} {' and '.join(bounds)}"
