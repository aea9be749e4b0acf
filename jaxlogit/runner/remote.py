"""Runs on an executor. Jobs travel by cloudpickle, which carries a researcher's functions whole."""

from collections.abc import Iterator
from concurrent.futures import Executor, as_completed
from functools import lru_cache

import cloudpickle

from jaxlogit.engine.host import host_settings
from jaxlogit.runner.batch import RunBatch
from jaxlogit.runner.execute import Worker, grouped
from jaxlogit.runner.plan import Instruments, PlannedRun, RunPlan
from jaxlogit.runner.racing import WIDTH
from jaxlogit.runner.solvers import NamedSolver

_JOBS = 64  # about so many, unless there are more choices of data


def on_executor(
    executor: Executor, plan: RunPlan, runs: list[PlannedRun], first_seed: int
) -> Iterator[RunBatch]:
    """Yield the results as they arrive. Whatever ends this cancels the jobs that still wait."""
    shared, futures = cloudpickle.dumps((plan.instruments, plan.solvers)), []
    try:
        for own in grouped(runs, lambda run: run.data).values():
            # A draw's runs stay together. On fixed data, so do those that can share a program.
            is_drawn = own[0].data.section.is_simulation
            units = (
                list(grouped(own, lambda run: run.seed).values()) if is_drawn else _programs(own)
            )
            size = max(len(units) * len(runs) // (len(own) * _JOBS), 1)
            for first in range(0, len(units), size):
                job = [
                    (run._replace(solver=None), run.solver and plan.solvers.index(run.solver))
                    for unit in units[first : first + size]
                    for run in unit
                ]
                futures.append(executor.submit(_work, shared, cloudpickle.dumps(job), first_seed))
        for future in as_completed(futures):
            yield from future.result()
    finally:
        for future in futures:
            future.cancel()


def _programs(runs: list[PlannedRun]) -> list[list[PlannedRun]]:
    groups = grouped(runs, lambda run: (run.solver, run.model.family)).values()
    return [own[first : first + WIDTH] for own in groups for first in range(0, len(own), WIDTH)]


def _work(shared: bytes, job: bytes, first_seed: int) -> list[RunBatch]:
    with host_settings():
        instruments, solvers = _loaded(shared)
        runs = [
            run if index is None else run._replace(solver=solvers[index])
            for run, index in cloudpickle.loads(job)
        ]
        return list(Worker(instruments).batches(runs, first_seed))


@lru_cache(maxsize=1)
def _loaded(shared: bytes) -> tuple[Instruments, list[NamedSolver]]:
    """The same solvers for every job, so that what was compiled for them is found again."""
    return cloudpickle.loads(shared)
