"""What `run` returns."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.runner.aggregate import describe, mean_and_error, show
from jaxlogit.runner.analyses import Analysis
from jaxlogit.runner.claims import Claim
from jaxlogit.runner.plan import HELD_OUT, Plan
from jaxlogit.solvers.loop import Trace
from jaxlogit.text import printable
from jaxlogit.verification.verify import Report

_PRINTED_ROWS = 40


class Experiment:
    """An experiment's results. `traces` and `coefficients` refer to `runs` by its column `run`."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.folder, self.complete = plan, folder, False
        self.runs = pd.DataFrame()
        self.traces = pd.DataFrame(columns=["run", "step", *Trace._fields, "gap"])
        self.coefficients = pd.DataFrame()
        self.timing = pd.DataFrame()  # seconds of compiling and of running, for each task
        self.claims: list[Claim] = []  # judged only when complete
        self.verification: dict[str, Report] = {}
        self.analyses: list[Analysis] = []
        self.notes: list[str] = []
        self.provenance: dict[str, Any] = {}

    @property
    def ok(self) -> bool:
        """Whether it finished, with every claim true and every verification passed."""
        checks: list[Any] = [*self.claims, *self.verification.values()]
        return self.complete and all(each.ok for each in checks)

    @property
    def count(self) -> str:
        return "1 run" if len(self.runs) == 1 else f"{len(self.runs):,} runs"

    def overview(self) -> pd.DataFrame:
        """As text, a row for each case and solver at its best setting, over all of its seeds."""
        best, settings, rows = self.runs[self.runs.best], self.plan.settings[:-1], []
        shown = ["gap", "passes_to_goal"] if self.plan.entrants else ["steps"]
        shown += ["objective", *HELD_OUT[:2]]
        shown += ["inflation", "bias"] if self.plan.config.data.is_simulation else []
        for values, runs in best.groupby(settings, dropna=False, sort=False):
            row = {k: "" if pd.isna(v) else show(v) for k, v in zip(settings, values, strict=True)}
            row["status"] = tally(runs.status) if len(runs) > 1 else runs.status.iloc[0]
            rows.append(row | {name: _summed_up(runs, name) for name in shown if name in runs})
        table = pd.DataFrame(rows)
        return table if self.plan.entrants or table.empty else table.drop(columns="solver")

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.plan.config.title,
            "complete": self.complete,
            "ok": self.ok,
            "planned_runs": self.plan.n_runs,
            "claims": [asdict(claim) for claim in self.claims],
            "verification": {k: {"ok": v.ok, **asdict(v)} for k, v in self.verification.items()},
            "notes": self.notes,
            **self.provenance,
            "timing": self.timing,
            "analyses": [each.to_json() for each in self.analyses],
            "runs": self.runs,
        }

    def __repr__(self) -> str:
        overview = self.overview().map(printable)
        parts = [f"{printable(self.plan.config.title)}: {self.count}"]
        parts.append(overview.to_string(index=False, max_rows=_PRINTED_ROWS))
        parts += [f"{describe(each.settings)}\n{each.result}".strip() for each in self.analyses]
        checks = [
            f"PASS  closed forms of {name}" if report.ok else f"{report}"
            for name, report in self.verification.items()
        ]
        for claim in self.claims:
            lead = f"{printable(claim.claim)}\n      " if claim.claim else ""
            verdict = "PASS" if claim.ok else "FAIL"
            checks.append(f"{verdict}  {lead}{printable(claim.expected)}: {claim.shown}")
        parts += ["\n".join(checks), f"Report: {self.folder / 'report.html'}"]
        return "\n".join(map(printable, "\n\n".join(filter(None, parts)).split("\n")))


def tally(statuses: pd.Series) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())


def _summed_up(runs: pd.DataFrame, metric: str) -> str:
    mean, error = mean_and_error(runs, metric)
    if pd.isna(mean):
        return ""
    if metric == "passes_to_goal" and mean == float("inf"):
        return "not reached"
    digits = {"gap": 2, "objective": 6}.get(metric, 4)
    return f"{mean:.{digits}g}" + (f" ± {error:.2g}" if error > 1e-14 * abs(mean) else "")
