"""Checking a config's `[[expect]]` claims against its runs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from jaxlogit.runner.aggregate import crossing, describe, mean_and_error, monte_carlo_error, select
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


def judge(expect: Expect, runs: pd.DataFrame) -> Claim:
    for name in [expect.metric, *expect.where, *(expect.relative_to or {})]:
        if name not in runs:
            note = f"the runs have no {name!r}"
            return Claim(expect.claim, _wording(expect), np.nan, np.nan, 0, ok=False, note=note)
    own = select(runs, expect.where)
    others = own if expect.relative_to is None else select(runs, expect.relative_to)
    chosen = runs.loc[own.index.union(others.index)]
    claim = partial(Claim, expect.claim, _wording(expect), runs=len(chosen))
    if own.empty or others.empty:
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
