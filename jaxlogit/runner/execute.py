"""Carrying out planned runs: draw, fit, race and measure, a batch at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.replicates import fit_replicates
from jaxlogit.errors import DataError
from jaxlogit.inference.intervals import default_intervals
from jaxlogit.models.members import MemberFit
from jaxlogit.models.stopwatch import Stopwatch
from jaxlogit.runner.batch import RunBatch
from jaxlogit.runner.cases import DataCase, ModelCase
from jaxlogit.runner.optima import Optimum, Problems
from jaxlogit.runner.own_code import OwnCodeError, blaming
from jaxlogit.runner.plan import Instruments, PlannedRun
from jaxlogit.runner.racing import Entry, FinishedRun, batches, check_start, race
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.solvers import NamedSolver
from jaxlogit.runner.truth import true_theta

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_BATCH_SECONDS = 1.0  # of draws that are fitted together, and so can be lost together
_MOST_CELLS, _MOST_DRAWS, _MOST_PENALTIES = 2**22, 1024, 32  # that are held at once


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@dataclass
class Worker:
    """Carries out runs. In a simulation, a draw or a fit that cannot be done is a failed run."""

    instruments: Instruments
    report: Callable[[float], None] = lambda under_way: None  # runs' worth of the next batch
    problems: Problems = field(default_factory=Problems)
    _last: dict[tuple[DataCase, int], Sample | ValueError] = field(default_factory=dict)
    _timing: dict[str, Stopwatch] = field(default_factory=lambda: defaultdict(Stopwatch))

    def sample(self, data: DataCase, seed: int) -> Sample | ValueError:
        """Return the data for a seed, or why its draw failed. The last one is remembered."""
        if (data, seed) not in self._last:
            self._last.clear()
            drawn_with = seed if data.section.seed is None else data.section.seed
            try:
                with blaming(self.instruments.files, drawn_with):
                    self._last[data, seed] = data.sample(seed)
            except (DataError, OwnCodeError) as error:
                if not data.section.is_simulation:
                    raise
                self._last[data, seed] = error
        return self._last[data, seed]

    def batches(self, runs: list[PlannedRun], first_seed: int) -> Iterator[RunBatch]:
        """Yield the results of runs on one choice of data."""
        data, size = runs[0].data, 1
        is_drawn = data.section.is_simulation
        waiting = list(grouped(runs, lambda run: run.seed if is_drawn else first_seed).items())
        while waiting:
            began, draws, waiting = time.perf_counter(), waiting[:size], waiting[size:]
            pairs, lost, cells = [], RunBatch(), 1
            for seed, own in draws:
                if isinstance(sample := self.sample(data, seed), Sample):
                    pairs += [(run, sample) for run in own]
                    cells = max(cells, sample.whole.X.size)
                else:
                    for run in own:
                        lost.add_failure(run, None, sample, self.instruments)
            if lost.rows:
                yield lost
            for family in grouped(pairs, lambda pair: pair[0].model.family).values():
                models = list(grouped(family, lambda pair: pair[0].model).values())
                for first in range(0, len(models), _MOST_PENALTIES):
                    some = models[first : first + _MOST_PENALTIES]
                    yield from self._of_family([pair for each in some for pair in each])
            self.problems.forget_samples()
            pace = _BATCH_SECONDS / (time.perf_counter() - began)
            if pairs:
                size = max(int(min(size * pace, _MOST_CELLS // cells, _MOST_DRAWS)), 1)

    def _of_family(self, pairs: list[tuple[PlannedRun, Sample]]) -> Iterator[RunBatch]:
        """Yield the results of runs whose models differ only in their penalty."""
        with blaming(self.instruments.files, pairs[0][0].seed):
            optima = self._optima(list(dict.fromkeys((run.model, sample) for run, sample in pairs)))
        for solver, own in grouped(pairs, lambda pair: pair[0].solver).items():
            entries, lost = [], RunBatch()
            for run, sample in own:
                try:
                    if isinstance(optimum := optima[run.model, sample], DataError):
                        raise optimum
                    if solver is not None:
                        check_start(solver, optimum)
                    entries.append((run, optimum))
                except DataError as error:
                    if not run.data.section.is_simulation:
                        raise
                    lost.add_failure(run, sample, error, self.instruments)
            if lost.rows:
                yield lost
            if solver is not None:
                for batch in batches(solver, entries):
                    yield self._measured(self._race(solver, batch))
            elif entries:
                yield self._measured([FinishedRun(run, each, each.fit) for run, each in entries])

    def _optima(
        self, wanted: list[tuple[ModelCase, Sample]]
    ) -> dict[tuple[ModelCase, Sample], Optimum | DataError]:
        found: dict[tuple[ModelCase, Sample], Optimum | DataError] = {}
        posed: dict[tuple[ModelCase, Sample], Problem] = {}
        before = (watch := self._timing["optimum"]).run_seconds
        with watch.running():
            for model, sample in wanted:
                try:
                    posed[model, sample] = self.problems.of(sample, model.options)
                except DataError as error:
                    found[model, sample] = error
            fits = fit_replicates(list(posed.values()))
        seconds = (watch.run_seconds - before) / len(wanted)
        with self._timing["intervals"].running():
            intervals = iter(
                default_intervals([each for each in fits if isinstance(each, Estimate)])
            )
        for ((model, sample), problem), each in zip(posed.items(), fits, strict=True):
            if isinstance(each, DataError):
                found[model, sample] = each
            else:
                fit = MemberFit.of(each)._replace(seconds=seconds)
                truth = true_theta(sample.truth or {}, problem)
                found[model, sample] = Optimum(sample, fit, next(intervals), truth)
        return found

    def _race(self, solver: NamedSolver, batch: list[Entry]) -> list[FinishedRun]:
        before = (watch := self._timing[f"solver {solver.name}"]).run_seconds
        with watch.running(), blaming(self.instruments.files, batch[0][0].seed):
            runs = race(solver, batch, self.report)
        if solver.is_timed:
            return runs
        seconds = (watch.run_seconds - before) / len(runs)
        return [run._replace(fit=run.fit._replace(seconds=seconds)) for run in runs]

    def _measured(self, runs: list[FinishedRun]) -> RunBatch:
        with self._timing["metrics"].running():
            batch = RunBatch.of(runs, self.instruments)
        batch.timing, self._timing = dict(self._timing), defaultdict(Stopwatch)
        return batch
