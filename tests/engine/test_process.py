"""What a fit does to its process: compiling, threads, forks and memory."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import jaxlogit as jl
from jaxlogit.core import tracing
from jaxlogit.engine import threads
from tests.samples import signal


def in_a_new_process(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_after_the_first_fit_no_shape_and_no_method_compiles():
    counts = in_a_new_process("""
        import pandas as pd, jaxlogit as jl
        from scipy import sparse
        from tests.compiling import compilations
        from tests.samples import binary, multinomial

        for make in (binary, multinomial):
            with compilations() as first:
                jl.fit(*make(100, 2))
            with compilations() as later:
                for n, d in [(57, 1), (3001, 13), (40_000, 3), (700, 20)]:
                    X, y = make(n, d)
                    fit = jl.fit(X, y)
                    fit.summary(), fit.summary(cov="hc3"), fit.margins(), fit.bootstrap(10)
                    fit.anova(), fit.wald_test("x0"), fit.predictions(X), fit.predictions(at="x0")
                    fit.diagnostics(), fit.validate(2)
                    jl.fit(sparse.csr_array(X), y, penalty=0.01, l1_ratio=1)
                    jl.path(X, y, penalties=7, l1_ratio=1), jl.cross_validate(X, y, penalties=5)
                    frame = pd.DataFrame({"x": X[:, 0], "g": X[:, -1] ** 2 > 0.3, "y": y})
                    jl.fit(frame, "y ~ x * g").margins(), fit.summary(method="profile")
                    if make is binary:
                        jl.fit(X, y, firth=True).summary()
                jl.fit(*make(70_000, 60)), jl.path(*make(100, 900), penalties=5, l1_ratio=1)
            print(len(first), len(later))
    """)
    assert counts.split() == ["1", "0", "1", "0"]


def test_compiled_code_is_bounded():
    def programs():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    def add(x):
        return x + 1

    tracing.jitted.cache_clear()
    before = programs()
    for size in range(tracing.MOST_PROGRAMS + 10):
        tracing.jit(add)(jax.device_put(np.zeros(size)))
    assert programs() - before <= tracing.MOST_PROGRAMS
    tracing.jitted.cache_clear()
    jl.fit(*signal(100), likelihood=lambda s, y: jax.nn.log_sigmoid(1.23 * (2 * y - 1) * s))
    tracing.jitted.cache_clear()
    assert programs() <= before


def test_overlapping_calls_finish_and_leave_blas_as_it_was():
    X, y = signal(130_000)
    together = threading.Barrier(3)

    def work(_):
        together.wait()
        return jl.cross_validate(X, y, penalties=[0.1, 1e-4, 0]).scores

    jl.fit(X, y)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(work, range(3), timeout=120)
        assert {
            each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"
        } == {2}
    assert_allclose(others, [first, first], rtol=1e-12)


@pytest.mark.parametrize(
    ("asked", "quota", "expected"), [("1", 8, 1), ("3,1", 8, 3), ("", 2, 2), ("8", 2, 2)]
)
def test_threads_respect_the_environment_and_a_quota(asked, quota, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    assert threads.workers.__wrapped__() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_use_spawn():
    said = in_a_new_process("""
        import os, jaxlogit as jl
        from tests.samples import signal

        jl.fit(*signal(100))
        if os.fork() == 0:
            try:
                jl.fit(*signal(100))
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "spawn" in said
