"""Finished runs as rows of tables: all that leaves the process that ran them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.models.stopwatch import Stopwatch
from jaxlogit.runner import measures
from jaxlogit.runner.aggregate import describe
from jaxlogit.runner.own_code import blaming
from jaxlogit.runner.plan import Instruments, PlannedRun
from jaxlogit.runner.racing import FinishedRun
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.traces import kept_trace, whole_trace
from jaxlogit.text import printable

HASH_DIGITS = 16
_NO_OPTIMUM = "The default fit did not converge, so the optimum is unknown."

Row = dict[str, Any]


@dataclass
class RunBatch:
    """Runs that are saved together. In `tables`, `run` is an index into `rows`."""

    rows: list[Row] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    timing: dict[str, Stopwatch] = field(default_factory=dict)
    classes: list[object] = field(default_factory=list)  # that `coefficients` names

    @classmethod
    def of(cls, runs: list[FinishedRun], instruments: Instruments) -> "RunBatch":
        """Measure the runs."""
        batch, traces = cls(), {}
        for index, (run, found) in enumerate(zip(runs, measures.on_held_out(runs), strict=True)):
            found, own = found | measures.of_fit(run), {}
            with blaming(instruments.files, run.planned.seed):
                if run.planned.solver is not None and run.fit.trace is not None:
                    found |= measures.of_trace(whole := whole_trace(run), instruments.goal)
                    traces[index] = kept_trace(run, whole)
                    own = {name: traces[index][name][-1] for name in run.planned.solver.traced}
                own |= measures.of_own_metrics(run, instruments)
            row = _row(run.planned, run.fit.status.value, run.optimum.sample, found, instruments)
            batch.rows.append(row | own)
            if np.isnan(run.optimum.objective):
                batch.notes.append(note(run.planned, _NO_OPTIMUM))
        coefficients = dict(enumerate(map(measures.coefficient_columns, runs)))
        for name, parts in (("traces", traces), ("coefficients", coefficients)):
            if parts:
                batch.tables[name] = _long_table(parts)
        batch.classes = list(batch.tables["coefficients"]["class"].dropna().unique())
        return batch

    def add_failure(
        self, planned: PlannedRun, sample: Sample | None, reason: object, instruments: Instruments
    ) -> None:
        row = _row(planned, "failed", sample, {}, instruments)
        self.rows.append(row | {"reason": printable(reason)})


def note(planned: PlannedRun, text: str) -> str:
    """Return a note that says which choice of data and model it is about."""
    settings = case_settings(planned)
    return f"With {describe(settings)}: {text}" if settings else text


def case_settings(planned: PlannedRun) -> dict[str, Any]:
    name = {} if planned.model.name == "default" else {"model": planned.model.name}
    return name | planned.data.settings | planned.model.settings


def _row(
    planned: PlannedRun,
    status: str,
    sample: Sample | None,
    found: dict[str, float],
    instruments: Instruments,
) -> Row:
    found = found | {name: int(status == name) for name in measures.STATUS_SHARES}
    return {
        **planned.labels(),
        "status": status,
        **{name: found.get(name, np.nan) for name in instruments.built_in},
        "reason": "",
        "data_hash": "" if sample is None else sample.sha256[:HASH_DIGITS],
    }


def _long_table(by_run: dict[int, dict[str, np.ndarray]]) -> pd.DataFrame:
    """Return the runs' columns, one run after another. Draws may differ in their terms."""
    parts = list(by_run.values())
    lengths = [len(next(iter(each.values()))) for each in parts]
    columns = {
        name: np.concatenate(
            [
                each[name] if name in each else np.full(n, np.nan)
                for each, n in zip(parts, lengths, strict=True)
            ]
        )
        for name in dict.fromkeys(name for each in parts for name in each)
    }
    return pd.DataFrame({"run": np.repeat(list(by_run), lengths), **columns})
