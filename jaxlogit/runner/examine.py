"""What is done with each choice of data before its runs: checks, verification and analyses."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from jaxlogit.data.checks import dense
from jaxlogit.data.dataset import Dataset
from jaxlogit.engine.firth import check_firth
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.problem import Problem
from jaxlogit.errors import DataError, FitWarning
from jaxlogit.models.stopwatch import Stopwatch
from jaxlogit.options import SolverOptions
from jaxlogit.runner.aggregate import describe, select
from jaxlogit.runner.analyses import analyse
from jaxlogit.runner.batch import HASH_DIGITS, case_settings, note
from jaxlogit.runner.execute import Worker, grouped
from jaxlogit.runner.own_code import blaming
from jaxlogit.runner.plan import PlannedRun, RunPlan
from jaxlogit.runner.record import Record
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.truth import check_truth
from jaxlogit.verification.builtin import verify_closed_forms
from jaxlogit.verification.verify import Report


def check_data(
    worker: Worker, plan: RunPlan, experiment: Experiment, waiting: list[PlannedRun]
) -> None:
    """Refuse data that have changed since their runs, or that a model cannot take.

    Each choice of data is read or drawn once. The first comes last, so that it is still at hand.
    """
    of_data = grouped(waiting, lambda run: run.data)
    for data in plan.data[::-1]:
        done = select(experiment.runs, dict(data.settings)).query("data_hash != ''")
        if done.empty and data not in of_data:
            continue
        if not data.section.is_simulation:
            seed = experiment.config.seed_list[0]
        else:
            seed = of_data[data][0].seed if done.empty else int(done.seed.iloc[0])
        sample = worker.sample(data, seed)
        digest = sample.sha256[:HASH_DIGITS] if isinstance(sample, Sample) else None
        if len(done) and digest != done.data_hash.iloc[0]:
            source = data.section.file or data.section.generator or data.section.name
            raise ValueError(
                f"{experiment.folder} cannot be resumed: the data from {source} have changed. "
                "It is left as it is."
            )
        if isinstance(sample, Sample):
            experiment.provenance["data"] = sample.sizes() | {"sha256": sample.sha256}
            of_model = grouped(of_data.get(data, []), lambda run: run.model).values()
            problems = [_checked_problem(worker, own[0], sample) for own in of_model]
            if sample.truth and len(posed := list(filter(None, problems))) == len(plan.models):
                notes = [*experiment.notes, *check_truth(sample.truth, posed)]
                experiment.notes = list(dict.fromkeys(notes))
            worker.problems.forget_samples()


@contextmanager
def verifying(worker: Worker, plan: RunPlan, record: Record, thread: Executor) -> Iterator[None]:
    """Verify the closed forms, if that is wanted, while the block runs."""
    experiment, config, watch = record.experiment, record.experiment.config, Stopwatch()
    is_wanted = config.verify and not experiment.verification
    if not (
        is_wanted and isinstance(sample := worker.sample(plan.data[0], config.seed_list[0]), Sample)
    ):
        yield
        return

    def verified(rows: Dataset) -> dict[str, Report]:
        with watch.running(), host_settings():
            return verify_closed_forms(
                dense(rows.X), rows.y if rows.trials is None else rows.y > 0.5
            )

    reports = thread.submit(verified, sample.train.dataset)
    yield
    experiment.verification = reports.result()
    record.add_timing({"verification": watch})


def examine(worker: Worker, plan: RunPlan, record: Record) -> None:
    """Add the analyses that the experiment lacks, on the first seed."""
    experiment, config = record.experiment, record.experiment.config
    watches: dict[str, Stopwatch] = defaultdict(Stopwatch)
    seed = config.seed_list[0]
    cases = (PlannedRun(data, model, None, {}, seed) for data in plan.data for model in plan.models)
    for case in cases if config.analyses else ():
        own = [each for each in experiment.analyses if each.settings == case_settings(case)]
        if {each.name for each in own} == config.analyses.keys():
            continue
        with watches["inference"].running(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitWarning)
            try:
                if not isinstance(sample := worker.sample(case.data, seed), Sample):
                    raise DataError(sample)
                with blaming(plan.instruments.files, seed):
                    found = analyse(dict(config.analyses), case, sample)
            except DataError as error:
                if not case.data.section.is_simulation:
                    raise
                record.add_notes([note(case, f"The first draw cannot be analysed. {error}")])
                continue
        others = [each for each in experiment.analyses if each.settings != case_settings(case)]
        for each in found:
            for name, content in each.files().items():
                record.folder.write(name, content)
        experiment.analyses = others + found
        record.add_notes(
            [
                note(case, str(each.message))
                for each in caught
                if issubclass(each.category, FitWarning)
            ]
        )
    record.add_timing(watches)


def _checked_problem(worker: Worker, run: PlannedRun, sample: Sample) -> Problem | None:
    """Refuse a model that cannot take these data. Return None if only this draw is at fault."""
    try:
        with blaming(worker.instruments.files, sample.seed):
            problem = worker.problems.of(sample, run.model.options)
            problem.objective()
        if run.model.options.firth:
            check_firth(problem, SolverOptions())
    except ValueError as error:
        if not (isinstance(error, DataError) and run.data.section.is_simulation):
            if settings := case_settings(run):
                error.add_note(f"That is with {describe(settings)}.")
            raise
        return None
    return problem
