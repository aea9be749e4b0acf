"""An experiment's results as they arrive, in memory and on disk."""

import time
from collections import defaultdict
from dataclasses import replace

import pandas as pd

from jaxlogit.engine import progress
from jaxlogit.models.stopwatch import Stopwatch
from jaxlogit.runner.aggregate import summed_timing
from jaxlogit.runner.batch import Row, RunBatch
from jaxlogit.runner.folder import CSV_FILES, Folder
from jaxlogit.runner.result import TABLES, Experiment

# Rewriting results.json after every batch would take time quadratic in the runs.
_SAVING_SHARE = 0.01
_BAR_WIDTH = 30


class Record:
    """Appends each batch to the CSV files, where runs are numbered as they arrive."""

    def __init__(self, experiment: Experiment, folder: Folder, n_waiting: int) -> None:
        """Start from the runs that the experiment has already."""
        self.experiment, self.folder = experiment, folder
        self.rows: list[Row] = experiment.runs.drop(columns="best").to_dict("records")
        self._parts = defaultdict(list, {name: [getattr(experiment, name)] for name in TABLES})
        self._columns: dict[str, list[str]] = defaultdict(list)
        self._timing = [experiment.timing]
        self._n_planned, self._next_save = len(self.rows) + n_waiting, 0.0
        folder.write_results(experiment.to_json())
        folder.write_tables({name: getattr(experiment, name) for name in CSV_FILES})

    def add(self, batch: RunBatch) -> None:
        first, about = len(self.rows), self.experiment.provenance
        rows = [{"run": first + index} | row for index, row in enumerate(batch.rows)]
        tables = {name: each.assign(run=each.run + first) for name, each in batch.tables.items()}
        self.add_notes(batch.notes)
        self.add_timing(batch.timing)
        if new := [each for each in batch.classes if each not in about["classes"]]:
            about["classes"] += new
        self.rows += rows
        for name, table in tables.items():
            self._parts[name].append(table)
        for name, table in (tables | {"runs": pd.DataFrame(rows)}).items():
            self._append(name, table)
        self.show_progress(0)
        if (now := time.perf_counter()) >= self._next_save or new:
            lagging = replace(self.experiment, runs=pd.DataFrame(self.rows))
            lagging.timing = summed_timing(self._timing)
            self.folder.write_results(lagging.to_json())
            self._next_save = now + (time.perf_counter() - now) / _SAVING_SHARE

    def add_notes(self, notes: list[str]) -> None:
        self.experiment.notes = list(dict.fromkeys([*self.experiment.notes, *notes]))

    def add_timing(self, watches: dict[str, Stopwatch]) -> None:
        self._timing.append(pd.DataFrame({"task": k, **vars(each)} for k, each in watches.items()))

    def show_progress(self, under_way: float) -> None:
        done, planned = len(self.rows), self._n_planned
        filled = round(_BAR_WIDTH * (done + under_way) / planned)
        progress.note(f"{'█' * filled:░<{_BAR_WIDTH}} {done:,} of {planned:,} runs")

    def finish(self) -> None:
        """Give the experiment all that has arrived."""
        experiment = self.experiment
        experiment.fill(self.rows, self._parts)
        experiment.timing = summed_timing(self._timing)
        experiment.complete = len(self.rows) == experiment.planned_runs
        experiment.judge_claims()

    def _append(self, name: str, table: pd.DataFrame) -> None:
        if set(table.columns) <= set(self._columns[name]):
            self.folder.append(name, table.reindex(columns=self._columns[name]))
            return
        parts = [each for each in self._parts.get(name, ()) if len(each)]
        whole = pd.DataFrame(self.rows) if name == "runs" else pd.concat(parts)
        self.folder.write_table(name, whole)
        self._columns[name] = list(whole.columns)
