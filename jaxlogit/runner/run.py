"""`run`: data x model x solvers x grid x seeds, from a config to a report."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import tomli_w

from jaxlogit.engine import progress
from jaxlogit.errors import FitWarning, warn
from jaxlogit.runner.analyses import analyse, check_analyses
from jaxlogit.runner.claims import check_names, describe
from jaxlogit.runner.config import read_config
from jaxlogit.runner.folder import Folder
from jaxlogit.runner.measures import HAS_OPTIMUM
from jaxlogit.runner.plan import Case, make_plan
from jaxlogit.runner.record import Record
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.samples import Sample, make_sample
from jaxlogit.runner.solving import Run, Task, find_optima, race
from jaxlogit.verification.builtin import verify_closed_forms

_CHUNK_CELLS, _CHUNK_SEEDS = 2**22, 256  # of the data sets that are fitted together
_BAR_WIDTH = 30


def run(config: Any, *, overrides: Iterable[str] = (), out: Any = None) -> Experiment:
    """Run an experiment, check its claims, and write its results and report into a folder.

    `config` is a TOML file's path, the name of a config that ships with jaxlogit, or a dict.
    `overrides` are settings such as "model.penalty=0.01". `out` is the folder, by default a new
    one under runs/. A false claim raises nothing: see `ok`.

    >>> experiment = jl.run("quickstart")
    >>> experiment.ok, experiment.runs, experiment.folder
    """
    settings, name = read_config(config, [overrides] if isinstance(overrides, str) else overrides)
    plan = make_plan(settings)
    check_names(plan)
    check_analyses(plan)
    folder = Folder(out, name)
    record = Record(plan, folder)
    try:
        folder.write("resolved.toml", tomli_w.dumps(settings.to_toml()))
        record.save()
        with jax.enable_x64(True), progress.showing("Running"), warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # each run's status is in the results
            _Runner(record).run()
    except BaseException as error:
        if record.rows:
            error.add_note(f"The runs that finished are kept in {folder.path}.")
            _publish(record, complete=False)
        elif isinstance(error, Exception):
            folder.release()
        raise
    experiment = _publish(record, complete=True)
    for note in experiment.notes:
        warn(note)
    return experiment


def _publish(record: Record, complete: bool) -> Experiment:
    """results.json comes last, so that a folder that says it is complete holds everything."""
    from jaxlogit.runner.report import write_report

    record.save()
    experiment = record.experiment(complete)
    record.folder.write_table("runs.csv", experiment.runs)
    write_report(experiment, record.folder)
    record.folder.write_results(experiment.to_json())
    return experiment


class _Runner:
    def __init__(self, record: Record) -> None:
        self.record, self.plan = record, record.plan
        self.latest: tuple[Any, list[Sample]] = None, []

    def run(self) -> None:
        for cases in self.plan.families:
            for index, samples in enumerate(self._samples(cases[0])):
                for case in cases if index == 0 else ():
                    self._examine(case, samples[0])
                self._race([self._fit(case, samples) for case in cases])

    def _samples(self, case: Case) -> Iterator[list[Sample]]:
        """A simulation's come in chunks of about one size, to bound memory and compile once."""
        data, seeds = case.data, self.plan.seeds if case.data.is_simulation else self.plan.seeds[:1]
        most = min(max(_CHUNK_CELLS // math.prod(data.shape), 1), _CHUNK_SEEDS)
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / most))
        for first in range(0, len(seeds), size):
            if self.latest[0] != (data, first):
                self.latest = (data, first), [make_sample(data, s) for s in seeds[first:][:size]]
                for sample in self.latest[1]:
                    self.record.add_sample(sample)
            yield self.latest[1]

    def _examine(self, case: Case, sample: Sample) -> None:
        record, rows = self.record, sample.train.dataset
        if self.plan.config.verify and not record.verification:
            with self._timed("verification"):
                labels = rows.y if rows.trials is None else rows.y > 0.5
                record.verification = verify_closed_forms(rows.X, labels)
        if self.plan.config.analyses:
            with self._timed("inference"), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", FitWarning)
                record.analyses += analyse(self.plan, case, sample)
            for each in caught:
                self._note(case, str(each.message))

    def _fit(self, case: Case, samples: list[Sample]) -> list[Task]:
        with self._timed("optimum"):
            optima = find_optima(samples, case.model)
        if any(each.status not in HAS_OPTIMUM for each in optima):
            self._note(case, "The default fit did not converge, so the optimum is unknown.")
        tasks = [Task(case, *pair) for pair in zip(samples, optima, strict=True)]
        if not self.plan.entrants:
            runs = [Run(task, {"seed": task.sample.seed}, task.optimum) for task in tasks]
            self.record.add_runs("auto", runs)
        return tasks

    def _race(self, tasks: list[list[Task]]) -> None:
        seeds = None if tasks[0][0].case.data.is_simulation else self.plan.seeds
        for entrant in self.plan.entrants:
            batches = race(entrant, tasks, seeds, self._show_progress)
            while True:
                with self._timed(f"solver {entrant.name}"):
                    runs = next(batches, None)
                if runs is None:
                    break
                self.record.add_runs(entrant.name, runs)

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        self._show_progress(0)
        with self.record.timing(name):
            yield

    def _show_progress(self, under_way: float) -> None:
        done, planned = len(self.record.rows), self.plan.n_runs
        filled = min(round(_BAR_WIDTH * (done + under_way) / planned), _BAR_WIDTH)
        progress.note(f"{'█' * filled:░<{_BAR_WIDTH}} {done:,} of {planned:,} runs")

    def _note(self, case: Case, text: str) -> None:
        self.record.notes.append(
            f"With {describe(case.settings)}: {text}" if case.settings else text
        )
