"""An experiment's results as they arrive, in memory and on disk."""

import hashlib
import platform
import time
from collections import defaultdict
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import pandas as pd
import tomli_w

from jaxlogit.engine import progress
from jaxlogit.models.stopwatch import Stopwatch
from jaxlogit.runner.aggregate import describe, is_best
from jaxlogit.runner.claims import judge
from jaxlogit.runner.folder import Folder
from jaxlogit.runner.measures import coefficient_columns, measure, trace_columns
from jaxlogit.runner.plan import Case, Plan
from jaxlogit.runner.racing import Run
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.samples import Sample

_PACKAGES = ("jaxlogit", "jax", "jaxlib", "optax", "numpy", "pandas", "scikit-learn")
# Rewriting results.json after every batch would take time quadratic in the runs.
_FREE_SAVING_SECONDS, _SAVING_SHARE = 2.0, 0.1
_BAR_WIDTH = 30


class Record:
    def __init__(self, plan: Plan, folder: Folder) -> None:
        self.plan, self.folder = plan, folder
        self.experiment = Experiment(plan, folder.path)
        self.rows: list[dict[str, Any]] = []
        self._columns = ["run", *plan.settings, "status", *plan.metrics]
        self._tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self._watches: dict[str, Stopwatch] = defaultdict(Stopwatch)
        self._digest = hashlib.sha256()
        self._next_save = time.perf_counter() - _FREE_SAVING_SECONDS / _SAVING_SHARE

    def begin(self) -> None:
        self.experiment.provenance = {
            "data": {},
            "started": time.strftime("%Y-%m-%d %H:%M:%S %z"),
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
            "device": jax.devices()[0].device_kind,
            "config": self.plan.config.to_toml(),
        }
        self.folder.write("resolved.toml", tomli_w.dumps(self.plan.config.to_toml()))
        self._save()

    def add_samples(self, samples: list[Sample]) -> None:
        for sample in samples:
            self._digest.update(sample.digest())
        about = self.experiment.provenance
        about["data"] = (about["data"] or samples[0].sizes()) | {"sha256": self._digest.hexdigest()}

    def add_runs(self, solver: str, runs: list[Run]) -> None:
        numbered = dict(enumerate(runs, len(self.rows)))
        rows = [
            {"run": number, "solver": solver, **run.task.case.settings, **run.settings}
            | measure(run, self.plan.config.goal)
            for number, run in numbered.items()
        ]
        if runs[0].outcome.trace is not None:
            self._append("traces", {n: trace_columns(run) for n, run in numbered.items()})
        self._append("coefficients", {n: coefficient_columns(run) for n, run in numbered.items()})
        self.rows += rows
        self.folder.append("runs.csv", pd.DataFrame(rows, columns=self._columns))
        self.show_progress(0)
        if (now := time.perf_counter()) >= self._next_save:
            self._save()
            self._next_save += (time.perf_counter() - now) / _SAVING_SHARE

    def note(self, case: Case, text: str) -> None:
        text = f"With {describe(case.settings)}: {text}" if case.settings else text
        if text not in self.experiment.notes:
            self.experiment.notes.append(text)

    def timing(self, task: str) -> AbstractContextManager[None]:
        return self._watches[task].running()

    def show_progress(self, under_way: float) -> None:
        done, planned = len(self.rows), self.plan.n_runs
        filled = round(_BAR_WIDTH * (done + under_way) / planned)
        progress.note(f"{'█' * filled:░<{_BAR_WIDTH}} {done:,} of {planned:,} runs")

    def publish(self, complete: bool) -> None:
        """results.json comes last, so that a folder that says it is complete holds everything."""
        from jaxlogit.runner.report import write_report  # a bad config need not wait for matplotlib

        self._save()
        experiment = self.experiment
        for name, parts in self._tables.items():
            setattr(experiment, name, pd.concat(parts, ignore_index=True))
        if complete:
            experiment.complete = True
            experiment.claims = [judge(each, experiment.runs) for each in self.plan.config.expect]
        self.folder.write_table("runs.csv", experiment.runs)
        write_report(experiment, self.folder)
        self.folder.write_results(experiment.to_json())

    def _append(self, name: str, by_run: dict[int, dict[str, np.ndarray]]) -> None:
        """Add each run's columns to one long table."""
        parts = list(by_run.values())
        joined = {key: np.concatenate([each[key] for each in parts]) for key in parts[0]}
        lengths = [len(next(iter(each.values()))) for each in parts]
        table = pd.DataFrame({"run": np.repeat(list(by_run), lengths), **joined})
        self._tables[name].append(table)
        self.folder.append(f"{name}.csv", table)

    def _save(self) -> None:
        runs = pd.DataFrame(self.rows, columns=self._columns)
        self.experiment.runs = runs.assign(best=is_best(runs, self.plan))
        timing = [{"task": task, **vars(watch)} for task, watch in self._watches.items()]
        self.experiment.timing = pd.DataFrame(timing)
        self.folder.write_results(self.experiment.to_json())
