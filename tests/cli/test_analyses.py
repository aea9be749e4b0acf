"""What follows a fit gives the same from the command line and a config as from Python."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.cli.files import command, study

FORMULA = "cured ~ dose * arm"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = study("study.csv")
    frame = frame.assign(arm=frame.arm + ", 1=x", site=frame.index % 20, week=frame.index // 4)
    frame.to_csv("study.csv", index=False)
    return frame


def assert_same(rows, result):
    expected = result if isinstance(result, pd.DataFrame) else result.table
    pd.testing.assert_frame_equal(pd.DataFrame(rows).astype(expected.dtypes), expected)


def test_flags_give_pythons_tables(capsys, frame):
    flags = "--anova --wald-test arm --wald-test dose:arm --predictions --margins --scale ratio"
    flags += " --at dose=-1:1:3 --by arm --cluster site --cluster week --json --table t.tex"
    flags += " --odds-ratios --diagnostics rows.csv --plot-predictions p.svg --validate-folds 4"
    levels = ["--variables", "arm=b, 1=x", "arm=a, 1=x"]
    code, out, err = command(capsys, "fit", "study.csv", FORMULA, *flags.split(), *levels)
    assert code == 0, err
    found, fit, both = json.loads(out), jl.fit(frame, FORMULA), {"cluster": ["site", "week"]}
    means = {"at": {"dose": [-1, 0, 1]}, "by": "arm", **both}
    assert_same(found["anova"]["table"], fit.anova(**both))
    assert_same(found["wald_test"]["table"][1:], fit.wald_test("dose:arm", **both))
    assert_same(found["predictions"]["table"], fit.predictions(**means))
    ratios = fit.margins(variables={"arm": ["b, 1=x", "a, 1=x"]}, scale="ratio", **means)
    assert_same(found["margins"]["table"], ratios)
    assert_same(found["validation"]["table"], fit.validate(folds=4))
    np.testing.assert_allclose(pd.read_csv("rows.csv", index_col="row"), fit.diagnostics())
    assert Path("t.tex").read_text("utf-8") == jl.table(fit, True, **both).to_latex()
    assert "<svg" in Path("p.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--at dose=1", "--at needs --predictions or --margins"),
        ("--predictions --scale ratio", "--scale needs --margins"),
        ("--predictions --at dose=1:2", "FIRST:LAST:COUNT"),
        ("--predictions --at dos=1", "Did you mean 'dose'"),
        ("--table t.docx", "must end in"),
        ("--diagnostics study.csv", "overwrite an input"),
        ("--validate 5 --validate-folds 5", "not both"),
    ],
)
def test_mistakes_are_named(capsys, flags, message):
    code, out, err = command(capsys, "fit", "study.csv", FORMULA, *flags.split())
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("labels", [("no", "yes"), ("low", "mid", "top")])
def test_a_saved_model_predicts_with_intervals(capsys, labels):
    frame = study("study.csv", labels=labels)
    fit = jl.fit(frame, "cured", reference=labels[-1])
    fit.save("model.json")
    out = command(capsys, "predict", "model.json", "study.csv", "--intervals", "--level", 0.8)[1]
    found, expected = pd.read_csv(io.StringIO(out)), fit.predictions(frame, level=0.8).table
    limits = [f"lower_{labels[0]}", f"upper_{labels[0]}"]
    np.testing.assert_allclose(found[limits], expected[["lower", "upper"]][:100])
    assert (found[f"lower_{labels[1]}"] < found[f"probability_{labels[1]}"]).all()
    jl.fit(frame, "cured", penalty=1).save("model.json")
    assert "penalised" in command(capsys, "predict", "model.json", "study.csv", "--intervals")[2]


def test_a_config_gives_pythons_tables(frame):
    sections = {
        "anova": {"cluster": ["site", "week"]},
        "wald_test": {"hypothesis": "arm + dose:arm"},
        "predictions": {"at": {"dose": [-1, 0, 1]}, "by": "arm"},
        "margins": {"variables": ["arm"], "scale": "odds_ratio"},
        "validate": {"bootstrap": 5},
    }
    data, fit = {"file": "study.csv", "target": FORMULA}, jl.fit(frame, FORMULA)
    jl.run({"data": data, "diagnostics": {"rows": 3}, **sections}, out="run")
    found = {each.name: each.numbers["table"] for each in jl.load_run("run").analyses}
    for name, keywords in sections.items():
        assert_same(found[name], getattr(fit, name)(**keywords))
    worst = fit.diagnostics().nlargest(3, "cooks_distance").reset_index(names="row")
    assert_same(found["diagnostics"], worst)
    assert 'alt="Mean predictions"' in Path("run/report.html").read_text("utf-8")
    assert "[validate]" in Path("run/resolved.toml").read_text("utf-8")


def test_scaled_rows_keep_their_subgroups_and_their_places(frame):
    data = {"file": "study.csv", "target": FORMULA, "scale": True, "holdout": 0.3}
    done = jl.run(
        {"data": data, "predictions": {"by": "arm"}, "diagnostics": {"rows": 70}}, out="run"
    )
    means, rows = (each.numbers["table"] for each in done.analyses)
    training = frame.loc[rows.row]
    np.testing.assert_allclose(
        means.estimate, (training.cured == "yes").groupby(training.arm).mean()
    )
    assert list(rows.pearson > 0) == list(training.cured == "yes")
