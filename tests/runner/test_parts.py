"""However the work is split, resumed or merged, the results are those of the plain run."""

import json
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import jaxlogit as jl
from jaxlogit.cli import main

SIM = """
import os, signal

def draw(rng, n):
    X = rng.standard_normal((n, 2))
    return X, rng.logistic(size=n) < X[:, 0], {"x0": 1.0, "x1": 0.0}

def mine(fit, sample):
    if os.environ.get("STOP_AT") == str(len(sample.y)):
        os.kill(os.getpid(), int(os.environ["STOP_BY"]))
    return fit.coef[0]
"""
SIMULATION = """
seeds = 7
[data]
generator = "sim.py:draw"
[grid]
n = [8, 50]
[models]
mle = {}
firth = { firth = true }
[metrics]
mine = "sim.py:mine"
[[expect]]
metric = "converged"
where = { model = "firth" }
above = 0
"""
RACE = """
seeds = 3
[data]
file = "rows.csv"
target = "y"
[grid]
learning_rate = [0.01, 0.1, 0.3, 1.0]
[solvers]
"a_b & c|d" = { optax = "adam", batch_size = 8, max_steps = 20, trace = ["coef"] }
"""


def assert_same(found, expected):
    for name in ("runs", "traces", "coefficients"):
        tables = (getattr(each, name) for each in (found, expected))
        pd.testing.assert_frame_equal(
            *(each.drop(columns="seconds", errors="ignore") for each in tables), check_exact=True
        )
    assert (found.complete, repr(found.claims)) == (True, repr(expected.claims))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    rows = "".join(f"{k * 7 % 11},{k * 5 % 13 / 4},{k * k % 3}\n" for k in range(40))
    files = {"sim.py": SIM, "simulation.toml": SIMULATION, "race.toml": RACE}
    for name, text in (files | {"rows.csv": f"a,b,y\n{rows}"}).items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def plain(home):
    return {name: jl.run(home / f"{name}.toml", out=home / name) for name in ("simulation", "race")}


@pytest.fixture
def copy(home, plain, tmp_path):
    return shutil.copytree(home, tmp_path / "copy")


both = pytest.mark.parametrize("name", ["simulation", "race"])


@both
def test_a_folder_opens_as_what_the_run_returned(name, plain):
    loaded = jl.load_run(plain[name].folder)
    assert_same(loaded, plain[name])
    assert repr(loaded) == repr(plain[name])


@both
def test_shards_merge_to_the_plain_run(name, home, plain, tmp_path):
    folders = [str(tmp_path / str(index)) for index in range(2)]
    for index, folder in enumerate(folders):
        assert main(["run", f"{home}/{name}.toml", "--out", folder, "--shard", f"{index}/2"]) == 0
    assert not jl.load_run(folders[0], folders[0]).complete
    assert main(["report", *folders[::-1], "--out", str(tmp_path / "all")]) == 0
    assert_same(jl.load_run(tmp_path / "all"), plain[name])


@pytest.mark.parametrize(
    ("name", "fewer"),
    [("simulation", ["seeds=[5, 2]", "grid.n=[50]"]), ("race", ["grid.learning_rate=[0.3]"])],
)
def test_resuming_adds_only_the_runs_that_are_lacking(name, fewer, home, plain, tmp_path):
    first = jl.run(home / f"{name}.toml", overrides=fewer, out=tmp_path, resume=True)
    resumed = jl.run(home / f"{name}.toml", out=tmp_path, resume=True)
    assert_same(resumed, plain[name])
    assert set(first.runs.seconds) < set(resumed.runs.seconds)


def test_a_dask_cluster_gives_the_plain_run(home, plain, tmp_path):
    settings = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        for name in plain:
            executor = client.get_executor()
            assert_same(
                jl.run(home / f"{name}.toml", out=tmp_path / name, executor=executor), plain[name]
            )


def test_a_killed_run_keeps_its_finished_batches(home, plain, tmp_path, monkeypatch):
    command = ["run", str(home / "simulation.toml"), "--out", str(tmp_path), "--resume"]
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "50"), patch.setenv("STOP_BY", str(int(signal.SIGKILL)))
        assert subprocess.run([sys.executable, "-m", "jaxlogit", *command]).returncode == -9
    with (tmp_path / "runs.csv").open("a") as file:
        file.write("14,auto,ml")  # as if it had died in the middle of a line
    assert jl.load_run(tmp_path).count == "14 of 28 runs"
    assert main(command) == 0
    assert_same(jl.load_run(tmp_path), plain["simulation"])


def test_an_interruption_reports_the_finished_runs(home, tmp_path, monkeypatch):
    monkeypatch.setenv("STOP_AT", "50"), monkeypatch.setenv("STOP_BY", str(int(signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    with pytest.raises(KeyboardInterrupt):
        jl.run(home / "simulation.toml", out=tmp_path)
    signal.signal(signal.SIGINT, before)
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["complete"], results["ok"], len(results["runs"])) == (False, False, 14)
    assert "Incomplete" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("simulation", "models.mle.penalty=0.1", r"models\.mle\.penalty was .*, and is 0\.1"),
        ("simulation", "data.scale=true", r"data\.scale was False, and is True"),
        ("simulation", "seeds=3", "runs that the config leaves out"),
        ("simulation", "sim.py", r"the code of sim\.py has changed"),
        ("race", "rows.csv", r"the data from .*rows\.csv have changed"),
        ("race", "model.penalty=0.1", r"model\.penalty was"),
    ],
)
def test_resuming_after_a_change_is_refused_and_names_it(name, change, message, home, copy):
    config, before = home / f"{name}.toml", (copy / name / "runs.csv").read_bytes()
    file = home / ("sim.py" if "=" in change else change)
    text = file.read_text()
    file.write_text(text if "=" in change else text + "1,2,0\n")
    try:
        with pytest.raises(ValueError, match=message):
            jl.run(config, overrides=[change] * ("=" in change), out=copy / name, resume=True)
    finally:
        file.write_text(text)
    assert (copy / name / "runs.csv").read_bytes() == before


def test_other_experiments_are_not_merged(plain):
    with pytest.raises(ValueError, match="not one experiment"):
        jl.load_run(plain["race"].folder, plain["simulation"].folder)


@pytest.mark.parametrize(("kind", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_report_redraws_without_the_code(kind, start, copy, plain, capsys):
    shutil.rmtree(copy / "simulation/code")
    (copy / "paper.toml").write_text(
        '[[figure]]\nx = "model"\ny = "mine"\npanels = "n"\ny_scale = "symlog"\n'
        '[[expect]]\nmetric = "mine"\nbelow = -100\n'
    )
    flags = ["--config", str(copy / "paper.toml"), "--format", kind]
    assert main(["report", str(copy / "simulation"), *flags]) == 1
    assert "FAIL" in capsys.readouterr().out
    assert [each.name for each in copy.glob(f"simulation/*.{kind}")] == [f"figure-1.{kind}"]
    assert (copy / f"simulation/figure-1.{kind}").read_bytes().startswith(start)
    pd.testing.assert_frame_equal(jl.load_run(copy / "simulation").runs, plain["simulation"].runs)


def test_names_stay_text_in_the_tables(plain):
    assert r"a\_b \& c\textbar{}d" in (plain["race"].folder / "table.tex").read_text()
    assert r"a\_b \& c\|d" in (plain["race"].folder / "table.md").read_text()
