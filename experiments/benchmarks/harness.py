"""Time contenders side by side, each in a fresh process, at equal accuracy."""

import multiprocessing
import pickle
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

OURS = "jaxlogit"
TOLERANCES = tuple(10.0**-k for k in range(1, 13))
SLOW = 4  # seconds; a call that takes longer is timed once
VERY_SLOW = 20  # past this, the call that was accurate stands for both the first and a warm one
PATIENCE = 3  # a peer is dropped when one call takes this many times the best peer's


@dataclass(frozen=True)
class Contender:
    """`prepare(**data)` imports and sets up, untimed, and returns the timed `call(tol)`."""

    prepare: Callable
    tolerances: tuple = (None,)


@dataclass(frozen=True)
class Job:
    title: str
    goal: float  # how many times faster than the fastest peer
    data: Callable[[], dict]
    contenders: dict[str, Contender]  # ours, then peers, the likeliest to be fast first
    # `judge(**data)` returns a function that gives a result's error, over the error allowed.
    judge: Callable


@dataclass(frozen=True)
class Timed:
    """A result from another process or language, with the time that it reports for itself."""

    result: object
    seconds: float


def measure(job, earlier=None):
    """With `earlier` rows, only the peer that was fastest is timed again, from its tolerance."""
    contenders, kept = job.contenders, {}
    if times := {
        k: row["warm"] for k, row in (earlier or {}).items() if k != OURS and "warm" in row
    }:
        name = min(times, key=times.get)
        tolerances = contenders[name].tolerances
        peer = replace(
            contenders[name], tolerances=tolerances[tolerances.index(earlier[name]["tol"]) :]
        )
        contenders = {OURS: contenders[OURS], name: peer}
        kept = {
            k: {"earlier": row.get("earlier", row)}
            for k, row in earlier.items()
            if k not in contenders
        }
    return _measure_all(job, contenders) | kept


def _measure_all(job, contenders):
    data = job.data()
    error_of = job.judge(**data)
    rows, limit = {}, 60.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.pickle")
        path.write_bytes(pickle.dumps(data, protocol=5))
        for name, contender in contenders.items():
            rows[name] = row = _measure(contender, path, error_of, limit)
            print(f"  {name}: {row}", flush=True)
            if name != OURS and "warm" in row:
                limit = min(limit, 2 + PATIENCE * row["warm"])
    return rows


def _measure(contender, path, error_of, limit):
    """At the loosest tolerance that is accurate enough."""
    with _Worker(contender, path) as worker:
        for tol in contender.tolerances:
            if (reply := worker.call(tol, limit)) is None:
                return {"failed": f"over {limit:.0f} s a call before it was accurate"}
            if (error := error_of(reply[0])) <= 1:
                break
        else:
            return {"failed": f"{error:.2g} times the allowed error at its tightest"}
    if reply[1] > VERY_SLOW:
        return {"tol": tol, "warm": reply[1], "first": reply[1], "memory_mb": reply[2]}
    with _Worker(contender, path) as worker:
        _, first, memory = worker.call(tol)
        warm = worker.call(tol)[1]
        if warm < SLOW:
            repeats = int(min(max(3 / warm, 3), 1000))
            warm = statistics.median(worker.call(tol, repeats=repeats)[1])
    return {"tol": tol, "warm": warm, "first": first, "memory_mb": memory}


class _Worker:
    def __init__(self, contender, path):
        context = multiprocessing.get_context("spawn")
        self.pipe, other = context.Pipe()
        self.process = context.Process(target=_serve, args=(contender.prepare, path, other))
        self.process.start()
        other.close()
        self.pipe.recv()

    def call(self, tol, limit=None, repeats=None):
        self.pipe.send((tol, repeats))
        return self.pipe.recv() if self.pipe.poll(limit) else None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        import psutil

        for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
            process.kill()
        self.process.join()


def _serve(prepare, path, pipe):
    warnings.simplefilter("ignore")
    with path.open("rb") as file:
        call = prepare(**pickle.load(file))
    pipe.send("ready")
    while True:
        tol, repeats = pipe.recv()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, times = _megabytes("VmRSS"), []
        for _ in range(repeats or 1):
            began = time.perf_counter()
            result = call(tol)
            times.append(time.perf_counter() - began)
            if isinstance(result, Timed):
                result, times[-1] = result.result, result.seconds
        pipe.send((result, times if repeats else times[0], _megabytes("VmHWM") - before))


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024
