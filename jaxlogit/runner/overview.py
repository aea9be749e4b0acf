"""The table of results: means over seeds, with their Monte Carlo errors."""

from collections import Counter

import pandas as pd

from jaxlogit.runner.aggregate import label, mean_and_error
from jaxlogit.runner.names import BUILT_IN, OF_TRUTH
from jaxlogit.runner.schema import Config

_DIGITS = {"gap": 2, "objective": 6, "seconds": 2, "seconds_to_goal": 2}


def overview(runs: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Return the table as text. What the config asks about comes first, after what it varies."""
    if runs.empty:
        return pd.DataFrame()
    best, rows = runs[runs.best], []
    axes = {key: values for key, values in config.axes.items() if key != "seed"}
    varied = [k for k in axes if len(axes[k]) > 1 or (k == "solver" and config.solvers)]
    shown = [name for name in _metrics(runs, config) if name in best and best[name].notna().any()]
    order = sorted(varied, key=lambda key: key in ("model", "solver") and not config.solvers)
    ranks = [best[key].map({x: k for k, x in enumerate(axes[key])}).fillna(-1) for key in order]
    for _, own in best.groupby(ranks or (lambda _: 0)):
        values = {key: own[key].iloc[0] for key in order}
        row = {key: "" if pd.isna(x) else label(x, axes[key]) for key, x in values.items()}
        row |= {name: _summed_up(own, name) for name in shown}
        rows.append(row | {"status": tally(own.status) if len(own) > 1 else own.status.iloc[0]})
    return pd.DataFrame(rows)


def tally(statuses: pd.Series) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())


def own_columns(runs: pd.DataFrame, config: Config) -> list[str]:
    """Return the columns that a researcher's metrics and traced functions gave."""
    known = {*BUILT_IN, *config.axes}
    return [name for name in runs.columns if name not in known]


def _metrics(runs: pd.DataFrame, config: Config) -> list[str]:
    named = [*(each.y for each in config.figure), *(each.metric for each in config.expect)]
    asked = [name for name in named if name not in ("converged", "separated", "diverged", "failed")]
    usual = ["gap", "passes_to_goal", "seconds_to_goal"] if config.solvers else []
    if config.data.is_simulation and runs.get("bias", pd.Series()).notna().any():
        usual += [*OF_TRUTH[:4], "calibration_slope", "log_loss"]
    else:
        usual += [*["objective"] * (not config.solvers), "accuracy", "log_loss"]
    return list(dict.fromkeys([*asked, *own_columns(runs, config), *usual]))


def _summed_up(runs: pd.DataFrame, metric: str) -> str:
    """Return the mean, to the digits that its error leaves meaningful."""
    mean, error = mean_and_error(runs, metric)
    if pd.isna(mean):
        return ""
    if metric.endswith("_to_goal") and mean == float("inf"):
        return "not reached"
    if not error > 1e-6 * abs(mean):
        return f"{mean:.{_DIGITS.get(metric, 4)}g}"
    power = _exponent(max(abs(mean), error))
    power *= not -3 <= power <= 5
    decimals = max(1 + power - _exponent(error), 0)
    text = f"{mean / 10.0**power:z.{decimals}f} ± {error / 10.0**power:.{decimals}f}"
    return f"({text})e{power:+03}" if power else text


def _exponent(number: float) -> int:
    return int(f"{number:.1e}".partition("e")[2])
