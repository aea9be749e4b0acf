"""Real processes, all on 127.0.0.1."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import psutil
import pytest

import jaxlogit as jl
from tests.cli.files import command
from tests.parts import study_in_parts
from tests.samples import binary

FORMULA = "y ~ a + b + site"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return study_in_parts(tmp_path)


@contextmanager
def job(count, arguments, cwd=None):
    """Processes that run `python -m`, with the `arguments(address, rank)`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": cwd}
    processes = [
        subprocess.Popen([sys.executable, "-m", *map(str, arguments(address, rank))], **pipes)
        for rank in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def fitting(*flags):
    def arguments(address, rank):
        place = "--coordinator", address, "--processes", 2, "--process-id", rank
        return "jaxlogit", "fit", "part*.csv", FORMULA, "--save", "model.json", *flags, *place

    return job(2, arguments)


def ended(process, seconds=120):
    out, err = process.communicate(timeout=seconds)
    return process.returncode, out, err


def test_two_streaming_processes_match_one(frame):
    with fitting("--json", "--memory-limit", "20kB") as processes:
        (status, out, err), other = map(ended, processes)
    assert (status, other[:2]) == (0, (0, "")), err
    want, printed = jl.fit(frame, FORMULA), json.loads(out)
    assert printed["n_rows"] == len(frame)
    np.testing.assert_allclose(jl.load("model.json").theta, want.theta, rtol=1e-9, atol=1e-9)
    errors = [row["std_error"] for row in printed["table"]]
    np.testing.assert_allclose(errors, want.summary().table["std_error"], rtol=1e-9)


def test_every_kind_of_fit_spans_unequal_and_empty_shares():
    root = Path(__file__).parents[2]
    with job(2, lambda *place: ("tests.engine.in_a_job", *place), root) as processes:
        results = list(map(ended, processes))
    assert [status for status, _, _ in results] == [0, 0], [err for _, _, err in results]


def test_a_bad_row_ends_every_process(frame):
    with open("part2.csv", "a") as file:
        file.write("oops,1,north,1,p,0,1,1\n")
    with fitting() as processes:
        for status, out, err in map(ended, processes):
            assert (status, out) == (2, "")
            assert "'oops' in line 352 of part2.csv" in err
    assert not Path("model.json").exists()


def test_a_killed_worker_ends_the_job_which_listens_only_where_told(frame):
    endless = "--solver", "lbfgs", "--no-stop-early", "--max-steps", 10**9
    with fitting(*endless) as (first, second):
        sockets = []
        while len(sockets) < 6:  # two that listen, and four connections
            assert first.poll() is None
            time.sleep(0.1)
            sockets = psutil.Process(first.pid).net_connections()
        second.kill()
        status, out, err = ended(first, seconds=30)
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    assert (status != 0, out) == (True, "")
    # The second is JAX's own message, for a death between exchanges.
    assert "Another process of this job has stopped" in err or "another task died" in err
    assert not Path("model.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes 2", "Give all of"),
        ("--coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "from 0 to 1"),
        ("--distributed --margins", "--margins needs all the rows"),
        ("--distributed", "found no Slurm"),
    ],
)
def test_flags_that_make_no_job_are_refused(frame, capsys, monkeypatch, flags, message):
    initialize = Mock(side_effect=ValueError("coordinator_address should be defined."))
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", Mock())
    status, _, err = command(capsys, "fit", "part*.csv", FORMULA, *flags.split())
    assert status == 2
    assert message in err
    assert initialize.called == (flags == "--distributed")


def test_a_share_never_passes_for_all_the_rows():
    with pytest.raises(ValueError, match=r"jax\.distributed\.initialize"):
        jl.fit(*binary(), distributed=True)
    with pytest.raises(ValueError, match="Only fit takes distributed"):
        jl.sweep(*binary(), grid={"penalty": [1.0]}, distributed=True)
