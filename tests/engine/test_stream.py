import tempfile

import numpy as np
import pandas as pd
import psutil
import pytest

import jaxlogit as jl
from tests.cli.files import command
from tests.parts import study_in_parts

TIGHT = "30kB"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    yield study_in_parts(tmp_path)
    assert not list((tmp_path / "spill").iterdir())
    assert not [file for file in psutil.Process().open_files() if "spill" in file.path]


@pytest.mark.filterwarnings("ignore:The classes are separated")
@pytest.mark.parametrize(
    ("target", "keywords"),
    [
        ("y ~ scale(a) + b + site", {}),
        ("kind ~ a + b + site", {}),
        ("y ~ a + b + site", {"weights": "w"}),
        ("y ~ a + b + site", {"penalty": 0.1, "counts": "n"}),
        ("y ~ a + b + site", {"firth": True}),
        ("y ~ a + b + I(a - b) + I(a * b)", {}),
        ("y ~ a + site + rare", {}),
    ],
)
def test_a_streamed_fit_equals_the_fit_in_memory(frame, target, keywords):
    want = jl.fit(frame, target, **keywords)
    got = jl.fit("part*.csv", target, memory_limit=TIGHT, **keywords)
    with pytest.raises(ValueError, match="streamed"):
        got.margins()
    for name in ("terms", "status", "aliased", "separated", "n_rows"):
        assert getattr(got, name) == getattr(want, name)
    summaries = got.summary(), want.summary(method="wald")
    pd.testing.assert_frame_equal(*(each.table for each in summaries), rtol=1e-8, atol=1e-8)
    assert summaries[0].stats == pytest.approx(summaries[1].stats, rel=1e-8, nan_ok=True)
    np.testing.assert_allclose(got.predict_proba("part*.csv"), want.predict_proba(frame), atol=1e-8)


@pytest.mark.parametrize(
    "flags", [["--margins"], ["--cov", "hc3"], ["--solver", "gradient", "--batch-size", 10]]
)
def test_what_cannot_stream_is_refused_before_the_last_file_is_read(frame, capsys, flags):
    with open("part9.csv", "w") as file:
        file.write("not,these,columns\n1,2,3\n")
    status, _, err = command(capsys, "fit", "part*.csv", "y ~ a", "--memory-limit", "2kB", *flags)
    assert status == 2
    assert "cannot stream" in err


def test_a_failed_stream_leaves_nothing_behind(frame):
    frame.assign(a=np.inf).to_csv("part9.csv", index=False)
    with pytest.raises(jl.DataError, match=r"part9\.csv"):
        jl.fit("part*.csv", "y ~ a + b + site", memory_limit=TIGHT)


def test_a_terminal_shows_progress(frame, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    jl.fit("part*.csv", "y ~ a + b + site", memory_limit=TIGHT)
    out, err = capsys.readouterr()
    assert out == ""
    assert "Reading" in err
    assert "Encoding" in err
