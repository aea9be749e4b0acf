"""What `run` and `load_run` return."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit import markup
from jaxlogit.runner.aggregate import describe, is_best, run_keys
from jaxlogit.runner.analyses import Analysis
from jaxlogit.runner.batch import Row
from jaxlogit.runner.claims import Claim, judge
from jaxlogit.runner.names import TRACED
from jaxlogit.runner.overview import overview
from jaxlogit.runner.schema import Config
from jaxlogit.text import printable
from jaxlogit.verification.verify import Report

FORMAT = 2  # of a run folder. That of jaxlogit 0.1.0 has no number
TABLES = {"traces": ["run", *TRACED], "coefficients": ["run", "class", "term", "estimate"]}
_PRINTED_ROWS = 40


@dataclass(eq=False, repr=False)
class Experiment:
    """What `run` and `load_run` return: an experiment's tables, and the verdict on its claims.

    Attributes
    ----------
    config : Config
        The settings, with their defaults.
    folder : Path
        Where the results and the report are.
    planned_runs : int
        How many runs the config asks for.
    roles : dict of list
        The keys of the grid that choose the "data", and those that choose the "model".
    provenance : dict
        What ran the experiment, such as the versions of the packages.
    code : dict of bytes
        Your own code that it used, by its path in the folder.
    complete : bool
        Whether every planned run is there.
    runs : DataFrame
        A row for each run, with its settings, status and metrics.
    traces, coefficients : DataFrame
        The steps and the estimates of the runs. Their column `run` refers to `runs`.
    timing : DataFrame
        The seconds that each task took.
    claims : list of Claim
        Each of the config's `[[expect]]`, with its verdict `ok`. It is empty until `complete`.
    verification : dict of Report
        The checks of the closed forms, if the config asks for them.
    analyses : list of Analysis
        The summaries, tests and other analyses that the config asks for.
    notes : list of str
        What else a reader of the report must know.
    """

    config: Config
    folder: Path
    planned_runs: int
    roles: dict[str, list[str]]
    provenance: dict[str, Any]
    code: dict[str, bytes] = field(default_factory=dict)
    complete: bool = False
    runs: pd.DataFrame = field(default_factory=pd.DataFrame)
    traces: pd.DataFrame = field(default_factory=pd.DataFrame)
    coefficients: pd.DataFrame = field(default_factory=pd.DataFrame)
    timing: pd.DataFrame = field(default_factory=pd.DataFrame)
    claims: list[Claim] = field(default_factory=list)
    verification: dict[str, Report] = field(default_factory=dict)
    analyses: list[Analysis] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether it finished, with every claim true and every verification passed."""
        checks: list[Claim | Report] = [*self.claims, *self.verification.values()]
        return self.complete and all(each.ok for each in checks)

    @property
    def count(self) -> str:
        """The number of runs, in words."""
        if not self.complete:
            return f"{len(self.runs):,} of {self.planned_runs:,} runs"
        return "1 run" if len(self.runs) == 1 else f"{len(self.runs):,} runs"

    def overview(self) -> pd.DataFrame:
        """Return, as text, a row for each case and solver at its best setting, over its seeds."""
        return overview(self.runs, self.config)

    def to_latex(self) -> str:
        """Return the overview as a LaTeX `tabular`, which needs no package."""
        return markup.to_latex(self._overview_columns())

    def to_markdown(self) -> str:
        """Return the overview as a Markdown table."""
        return markup.to_markdown(self._overview_columns())

    def to_html(self) -> str:
        """Return the overview as an HTML table."""
        return markup.to_html(self._overview_columns())

    def _overview_columns(self) -> markup.Columns:
        return [[str(name).replace("_", " "), *cells] for name, cells in self.overview().items()]

    def fill(self, rows: list[Row], tables: dict[str, list[pd.DataFrame]]) -> None:
        """Take these results, and number them in the config's order, whatever order they came in.

        In `tables`, `run` is an index into `rows`.
        """
        axes = self.config.axes
        places: list[dict[object, int]] = [
            {value: k for k, value in enumerate(values)} for values in axes.values()
        ]
        ranks = [
            [each.get(x, -1) for each, x in zip(places, key, strict=True)]
            for key in run_keys(rows, axes)
        ]
        order = sorted(range(len(rows)), key=ranks.__getitem__)
        last = ["reason", "data_hash"]
        names = dict.fromkeys([*axes, "status", *(name for row in rows for name in row)])
        columns = [name for name in names if name not in ("run", "best", *last)] + last
        runs = pd.DataFrame([rows[k] for k in order], columns=columns)
        runs.insert(0, "run", np.arange(len(runs)))
        keys = [*self.roles["data"], *self.roles["model"]]
        self.runs = runs.assign(best=is_best(runs, self.config, keys))
        numbers = np.argsort(order)
        for name, first in TABLES.items():
            parts = [each for each in tables.get(name, []) if len(each)]
            table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=first)
            table["run"] = numbers[table.run.to_numpy(int)]
            if "class" in table:  # whatever the labels are, and however they were read
                labels = table["class"].astype(object)
                table["class"] = labels.where(labels.notna(), None)
            setattr(self, name, table.sort_values("run", kind="stable", ignore_index=True))

    def judge_claims(self) -> None:
        """Check each of the config's claims against the runs, if they are complete."""
        self.claims = [judge(each, self.runs) for each in self.config.expect if self.complete]

    def to_json(self) -> dict[str, Any]:
        """Return the content of results.json."""
        return {
            "format": FORMAT,
            "title": self.config.title,
            "complete": self.complete,
            "ok": self.ok,
            "planned_runs": self.planned_runs,
            "claims": [asdict(claim) for claim in self.claims],
            "verification": {k: {"ok": v.ok, **asdict(v)} for k, v in self.verification.items()},
            "notes": self.notes,
            **self.provenance,
            "config": self.config.to_toml(),
            "roles": self.roles,
            "timing": self.timing,
            "analyses": [each.to_json() for each in self.analyses],
            "runs": self.runs,
        }

    def __repr__(self) -> str:
        table = self.overview().map(printable)
        parts = [f"{printable(self.config.title)}: {self.count}"]
        parts += [table.to_string(index=False, max_rows=_PRINTED_ROWS)] * (len(table) > 0)
        parts += [f"{describe(each.settings)}\n{each.text}".strip() for each in self.analyses]
        checks = [
            f"PASS  closed forms of {name}" if report.ok else f"{report}"
            for name, report in self.verification.items()
        ]
        for claim in self.claims:
            lead = f"{printable(claim.claim)}\n      " if claim.claim else ""
            verdict = "PASS" if claim.ok else "FAIL"
            checks.append(f"{verdict}  {lead}{printable(claim.expected)}: {claim.shown}")
        if self.config.expect and not self.complete:
            checks.append("The claims are checked once all runs are done.")
        parts += ["\n".join(checks), f"Report: {self.folder / 'report.html'}"]
        return "\n".join(map(printable, "\n\n".join(filter(None, parts)).split("\n")))
