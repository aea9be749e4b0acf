import json

import pytest

from jaxlogit.cli import main

CONFIG = """
[data]
generator = "gaussian"
n = 60
d = 2
[[expect]]
claim = "[red]Small\\u001b[2J"
metric = "objective"
below = 0.69
"""


@pytest.mark.parametrize(
    ("more", "status", "verdict"),
    [([], 0, "PASS"), (["--set", "model.penalty=1e9", "--set", "data.intercept=false"], 1, "FAIL")],
)
def test_the_exit_status_follows_the_claims(more, status, verdict, tmp_path, capsys):
    (tmp_path / "small.toml").write_text(CONFIG)
    assert main(["run", str(tmp_path / "small.toml"), "--out", str(tmp_path), *more]) == status
    out, err = capsys.readouterr()
    assert f"{verdict}  [red]Small\\x1b[2J" in out
    assert err == ""
    assert json.loads((tmp_path / "results.json").read_text())["ok"] is (status == 0)
    assert verdict in (tmp_path / "report.html").read_text()


def test_a_bad_setting_exits_2(capsys):
    assert main(["run", "quickstart", "--set", "model.penality=1"]) == 2
    message = "Error: model: Unknown key 'penality'. Did you mean 'penalty'?\n"
    assert capsys.readouterr() == ("", message)
