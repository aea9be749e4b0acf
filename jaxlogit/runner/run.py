"""`run`: data x models x solvers x grid x seeds, from a config to a report."""

import platform
import re
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import jax

from jaxlogit.docstrings import documented
from jaxlogit.engine import progress
from jaxlogit.engine.host import host_settings
from jaxlogit.errors import FitWarning, warn
from jaxlogit.runner.aggregate import describe, run_keys
from jaxlogit.runner.batch import RunBatch
from jaxlogit.runner.config import ConfigSource, read_config
from jaxlogit.runner.examine import check_data, examine, verifying
from jaxlogit.runner.execute import Worker, grouped
from jaxlogit.runner.folder import RESULTS, Folder
from jaxlogit.runner.merging import changes
from jaxlogit.runner.own_code import OwnCode
from jaxlogit.runner.plan import PlannedRun, RunPlan, make_plan
from jaxlogit.runner.record import Record
from jaxlogit.runner.remote import on_executor
from jaxlogit.runner.report import write_folder, write_sources
from jaxlogit.runner.result import TABLES, Experiment
from jaxlogit.runner.saved import read_folder
from jaxlogit.runner.schema import Config

_PACKAGES = ("jaxlogit", "jax", "jaxlib", "optax", "numpy", "pandas", "scikit-learn")


@documented
def run(
    config: ConfigSource,
    *,
    overrides: Iterable[str] = (),
    out: str | Path | None = None,
    resume: bool = False,
    shard: str | tuple[int, int] | None = None,
    executor: Executor | None = None,
) -> Experiment:
    """Run an experiment, check its claims, and write its results and report into a folder.

    Parameters
    ----------
    config : path, str or dict
        A TOML file, the name of a config that ships with jaxlogit, or a dict. A dict may hold
        your own functions, likelihoods and Optax transforms themselves.
    overrides : list of str
        Settings such as "model.penalty=0.01".
    out : path
        The folder. By default, a new one under runs/.
    executor : concurrent.futures.Executor
        What does the runs, if not this process. A pool of processes must use spawn.

    Returns
    -------
    Experiment
        The tables and the claims. A false claim raises nothing: see its `ok`.

    Examples
    --------
    >>> config = {"data": {"generator": "gaussian", "n": 200, "d": 2}, "seeds": 2}
    >>> experiment = jl.run(config, out="results")
    >>> experiment.ok, len(experiment.runs)
    (True, 2)
    """
    part = _parse_shard(shard)
    if resume and out is None:
        raise ValueError("To resume a run, name its folder with out.")
    if not (executor is None or isinstance(executor, Executor)):
        raise ValueError(
            "executor must be a concurrent.futures.Executor. Dask's is client.get_executor()."
        )
    with host_settings(), progress.showing("Running"):
        settings, code, name = read_config(
            config, [overrides] if isinstance(overrides, str) else overrides
        )
        plan = make_plan(settings, code)
        with Folder.opened(out, name) as folder:
            experiment = _new(settings, code, plan, folder.path, part)
            if is_resumed := resume and (folder.path / RESULTS).exists():
                _take_over(read_folder(folder.path), experiment, plan)
            else:
                folder.require_empty(has_code=bool(code.copies))
            waiting = _lacking(experiment, plan.shard(*part) if part else plan.runs)
            # The statuses say what these warnings would.
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                _complete(experiment, plan, waiting, folder, executor, is_resumed)
            write_folder(experiment, folder)
    for note in [*experiment.notes, *_failures(experiment)]:
        warn(note)
    return experiment


def _complete(
    experiment: Experiment,
    plan: RunPlan,
    waiting: list[PlannedRun],
    folder: Folder,
    executor: Executor | None,
    is_resumed: bool,
) -> None:
    """Give the experiment its waiting runs. If that fails, leave the folder in order."""
    worker, first_seed = Worker(plan.instruments), experiment.config.seed_list[0]
    check_data(worker, plan, experiment, waiting)
    record = Record(experiment, folder, len(waiting))
    worker.report = record.show_progress
    if executor is None:
        of_data = grouped(waiting, lambda run: run.data).values()
        batches: Iterable[RunBatch] = (
            b for own in of_data for b in worker.batches(own, first_seed)
        )
    else:
        batches = on_executor(executor, plan, waiting, first_seed)
    try:
        write_sources(experiment, folder)
        if is_first := not (experiment.provenance["shard"] or [0])[0]:
            examine(worker, plan, record)
        # While the runs compile, another thread can verify, and import what draws the figures.
        with (
            ThreadPoolExecutor(1) as thread,
            verifying(worker, plan, record, thread) if is_first else nullcontext(),
        ):
            figures = thread.submit(import_module, "jaxlogit.runner.figures")
            if any(solver.is_timed for solver in plan.solvers):
                figures.result()
            for batch in batches:
                record.add(batch)
        if len(record.rows) == len(plan.runs) and all(row["reason"] for row in record.rows):
            reason, record.rows = record.rows[0]["reason"], record.rows * is_resumed
            raise ValueError(f"Every run failed. The first: {reason}")
    except BaseException as error:
        if record.rows or is_resumed:
            error.add_note(f"The runs that finished are kept in {folder.path}, and can be resumed.")
            record.finish()
            write_folder(experiment, folder)
        else:
            folder.release()
        raise
    record.finish()


def _parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not (found and int(found[1]) < int(found[2])):
        raise ValueError(f"shard must be I/N with I from 0 to N - 1, such as 0/4, not {shard!r}.")
    return int(found[1]), int(found[2])


def _new(
    config: Config, code: OwnCode, plan: RunPlan, folder: Path, shard: tuple[int, int] | None
) -> Experiment:
    provenance = {
        "data": {},
        "classes": [],
        "started": time.strftime("%Y-%m-%d %H:%M:%S %z"),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "device": jax.devices()[0].device_kind,
        "code": code.hashes(),
        "shard": shard and list(shard),
    }
    config = config.model_copy(update={"paths": config.paths | code.places})
    experiment = Experiment(config, folder, len(plan.runs), plan.roles, provenance, code.copies)
    experiment.fill([], {})
    return experiment


def _take_over(earlier: Experiment, experiment: Experiment, plan: RunPlan) -> None:
    """Give an experiment the results of an earlier one, or say why it cannot have them."""
    found, axes = changes(earlier, experiment), experiment.config.axes
    rows, shards = (
        earlier.runs.to_dict("records"),
        [each.provenance["shard"] for each in (earlier, experiment)],
    )
    if None not in shards and shards[0] != shards[1]:
        found.append("it holds shard {}/{}, and each shard needs its own folder".format(*shards[0]))
    if rows and "failed" not in earlier.runs:
        found.append("it was written by jaxlogit 0.1.0, whose runs lack today's metrics")
    planned = set(run_keys((run.labels() for run in plan.runs), axes))
    if not found and (extra := [key for key in run_keys(rows, axes) if key not in planned]):
        example = {name: x for name, x in zip(axes, extra[0], strict=True) if x is not None}
        found.append(f"it holds runs that the config leaves out, such as {describe(example)}")
    if found:
        raise ValueError(
            f"{earlier.folder} cannot be resumed: {'; '.join(found)}. It is left as it is."
        )
    experiment.fill(rows, {name: [getattr(earlier, name)] for name in TABLES})
    experiment.timing, experiment.notes = earlier.timing, earlier.notes
    experiment.verification = earlier.verification if experiment.config.verify else {}
    experiment.analyses = [a for a in earlier.analyses if a.name in experiment.config.analyses]
    experiment.provenance |= {
        key: earlier.provenance[key] for key in ("data", "classes", "started")
    }


def _lacking(experiment: Experiment, runs: list[PlannedRun]) -> list[PlannedRun]:
    axes = experiment.config.axes
    if not (done := set(run_keys(experiment.runs.to_dict("records"), axes))):
        return runs
    keys = run_keys((run.labels() for run in runs), axes)
    return [run for run, key in zip(runs, keys, strict=True) if key not in done]


def _failures(experiment: Experiment) -> Iterator[str]:
    if reasons := Counter(filter(None, experiment.runs.reason)):
        yield (
            f"{reasons.total():,} of {len(experiment.runs):,} runs failed, and the column reason "
            f"says why. For example: {reasons.most_common(1)[0][0]}"
        )
