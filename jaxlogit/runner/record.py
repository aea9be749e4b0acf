"""An experiment's results as they arrive, in memory and on disk."""

import hashlib
import math
import platform
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxlogit.inference.layout import INTERCEPT
from jaxlogit.runner.aggregate import is_best
from jaxlogit.runner.analyses import Analysis
from jaxlogit.runner.claims import judge
from jaxlogit.runner.folder import Folder
from jaxlogit.runner.measures import measure, metric_names, trace_columns
from jaxlogit.runner.plan import Plan
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.samples import Sample
from jaxlogit.runner.solving import Run
from jaxlogit.verification.verify import Report

_PACKAGES = ("jaxlogit", "jax", "jaxlib", "optax", "numpy", "pandas", "scikit-learn")
# Rewriting results.json after every batch would take time quadratic in the runs.
_FREE_SAVING_SECONDS, _SAVING_SHARE = 2.0, 0.1
_TRACED = ["run", "step", "objective", "gradient_norm", "passes", "gap"]


class Record:
    def __init__(self, plan: Plan, folder: Folder) -> None:
        self.plan, self.folder = plan, folder
        self.rows: list[dict[str, Any]] = []
        self.verification: dict[str, Report] = {}
        self.analyses: list[Analysis] = []
        self.notes: list[str] = []
        self._tables: dict[str, list[pd.DataFrame]] = {"traces": [], "coefficients": []}
        self._seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._digest, self._data = hashlib.sha256(), dict[str, Any]()
        self._columns = ["run", *plan.settings, "status", *metric_names(plan)]
        self._next_save = time.perf_counter() - _FREE_SAVING_SECONDS / _SAVING_SHARE
        self._provenance = {
            "started": time.strftime("%Y-%m-%d %H:%M:%S %z"),
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
            "device": jax.devices()[0].device_kind,
            "config": plan.config.to_toml(),
        }

    def add_sample(self, sample: Sample) -> None:
        self._digest.update(sample.digest())
        self._data = self._data or {
            "rows": len(sample.training_rows),
            "held_out": len(sample.whole.y) - len(sample.training_rows),
            "dropped": sample.whole.n_dropped,
            "terms": len(sample.whole.encoding.terms),
            "classes": len(sample.whole.encoding.classes),
        }

    def add_runs(self, solver: str, runs: list[Run]) -> None:
        numbered = list(enumerate(runs, len(self.rows)))
        rows = [
            {"run": number, "solver": solver, **run.task.case.settings, **run.settings}
            | measure(run, self.plan.config.goal)
            for number, run in numbered
        ]
        traced = [(n, trace_columns(run)) for n, run in numbered if run.outcome.trace is not None]
        estimates = [(number, _coefficient_columns(run)) for number, run in numbered]
        for name, parts in {"traces": traced, "coefficients": estimates}.items():
            if parts:
                self._tables[name].append(table := _stacked(parts))
                self.folder.append(f"{name}.csv", table)
        self.rows += rows
        self.folder.append("runs.csv", pd.DataFrame(rows, columns=self._columns))
        if (now := time.perf_counter()) >= self._next_save:
            self.save()
            self._next_save += (time.perf_counter() - now) / _SAVING_SHARE

    def save(self) -> None:
        self.folder.write_results(self.experiment(complete=False).to_json())

    @contextmanager
    def timing(self, task: str) -> Iterator[None]:
        """JAX reports the spans in which it compiles. They nest, and overlap across threads."""
        spans: list[tuple[float, float]] = []

        def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith("/jax/core/compile/"):
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(listen)
        began = time.time()
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(listen)
            compiling, reached = 0.0, -math.inf
            for start, end in sorted(spans):
                compiling, reached = (
                    compiling + max(end - max(start, reached), 0),
                    max(end, reached),
                )
            self._seconds[task] += compiling, time.time() - began - compiling

    def experiment(self, complete: bool) -> Experiment:
        runs = pd.DataFrame(self.rows, columns=self._columns)
        runs["best"] = is_best(runs, self.plan)
        traces, coefficients = (
            pd.concat(parts or [pd.DataFrame(columns=columns)], ignore_index=True)
            for parts, columns in zip(self._tables.values(), (_TRACED, ["run"]), strict=True)
        )
        timing = pd.DataFrame(
            [(task, *seconds) for task, seconds in self._seconds.items()],
            columns=["task", "compile_seconds", "run_seconds"],
        )
        return Experiment(
            plan=self.plan,
            folder=self.folder.path,
            complete=complete,
            runs=runs,
            traces=traces,
            coefficients=coefficients,
            claims=[judge(each, runs) for each in self.plan.config.expect if complete],
            verification=self.verification,
            analyses=self.analyses,
            timing=timing,
            notes=list(dict.fromkeys(self.notes)),
            provenance={"data": self._data | {"sha256": self._digest.hexdigest()}}
            | self._provenance,
        )


def _coefficient_columns(run: Run) -> dict[str, np.ndarray]:
    theta, encoding = run.outcome.theta, run.task.sample.train.dataset.encoding
    classes = encoding.classes if encoding.positive is None else [encoding.positive]
    return {
        "class": np.repeat(classes, theta.shape[1]),
        "term": np.tile(np.array([INTERCEPT, *encoding.terms], object), len(theta)),
        "estimate": theta.ravel(),
    }


def _stacked(parts: list[tuple[int, dict[str, np.ndarray]]]) -> pd.DataFrame:
    """One long table, from each run's number and columns."""
    numbers, columns = zip(*parts, strict=True)
    lengths = [len(next(iter(each.values()))) for each in columns]
    joined = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    return pd.DataFrame({"run": np.repeat(numbers, lengths), **joined})
