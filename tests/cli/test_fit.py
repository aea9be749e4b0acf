import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import jaxlogit as jl
from jaxlogit.cli import flags, main, messages
from tests.cli.files import command, study

SHOW_WARNINGS = pytest.mark.filterwarnings("always::jaxlogit.errors.FitWarning")


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return study("study.csv")


def fitted(capsys, *arguments, status=0):
    code, out, err = command(capsys, "fit", *arguments, "--json")
    assert code == status, err
    return json.loads(out, parse_constant=pytest.fail), err


def column(result, name):
    return [row[name] for row in result["table"]]


@pytest.mark.parametrize(("arguments", "cov"), [([], "nonrobust"), (["--cov", "hc0"], "HC0")])
def test_json_matches_statsmodels(capsys, frame, arguments, cov):
    frame["y"] = 1 * (frame["cured"] == "yes")
    expected = smf.logit("y ~ dose + arm", frame).fit(disp=0, cov_type=cov)
    result, err = fitted(capsys, "study.csv", "CURED", "--level", 0.9, *arguments)
    assert (result["status"], result["classes"], err) == ("converged", ["no", "yes"], "")
    assert (result["n_rows"], result["loglik"]) == (100, pytest.approx(expected.llf))
    lower = expected.conf_int(0.1)[0][column(result, "term")]
    np.testing.assert_allclose(column(result, "lower"), lower, atol=1e-5)


@pytest.mark.parametrize("label", ["no", "none", "-1", "null"])
def test_a_label_stays_text(capsys, label):
    study("study.csv", labels=(label, "yes"))
    result, _ = fitted(capsys, "study.csv", "cured", "--positive", label)
    assert result["positive"] == label
    assert column(result, "estimate")[1] < 0


def test_flags_that_take_a_list_a_mapping_or_a_number(capsys, frame):
    weighted = jl.fit(frame, "cured", class_weight={"yes": 3})
    result, _ = fitted(capsys, "study.csv", "cured", "--class-weight", "yes=3")
    np.testing.assert_allclose(column(result, "estimate")[1:], weighted.coef)
    frame["cured"] = 2 * (frame["cured"] == "yes") + np.arange(100) % 2
    Path("bare.csv").write_text(frame.to_csv(header=False, index=False) + "the end\n")
    result, _ = fitted(capsys, "bare.csv", "x2", "--no-header", "--skip", "[100]", "--trials", 3)
    np.testing.assert_allclose(
        column(result, "estimate")[1:], jl.fit(frame, "cured", trials=3).coef
    )
    assert flags.named_numbers("--penalty-factor", ["I(a == 1)=0"]) == {"I(a == 1)": 0}


def test_a_name_that_the_console_lacks_is_escaped(frame, monkeypatch):
    frame.rename(columns={"dose": "Δdose"}).to_csv("greek.csv", index=False)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["fit", "greek.csv", "cured"]) == 0
    assert rb"\u0394dose" in console.buffer.getvalue()


def test_every_keyword_has_a_flag():
    offered = flags.parse(["fit", "study.csv", "cured"])
    assert set(messages.KEYWORDS) - set(offered) == {"trace", "prior"}


@SHOW_WARNINGS
def test_separation_is_a_result_and_too_few_steps_is_a_failure(capsys, frame):
    frame.assign(cured=(frame["cured"] == "yes") | (frame["arm"] == "b")).to_csv("split.csv")
    result, err = fitted(capsys, "split.csv", "cured")
    assert (column(result, "estimate")[2], column(result, "p_value")[2]) == ("Inf", None)
    assert "--firth" in err
    result, err = fitted(capsys, "study.csv", "cured", "--max-steps", 1, status=1)
    assert result["status"] == "max_steps"
    assert "'max_steps' after 1 steps. Raise --max-steps, or use --solver auto." in err


def test_inference_and_decisions_are_the_librarys(capsys):
    study("held.csv", seed=1, n=400)
    arguments = ["study.csv", "cured", "--odds-ratios", "--margins", "--bootstrap", 20, "--seed", 3]
    arguments += ["--evaluate", "held.csv", "--precision", 0.8]
    result, _ = fitted(capsys, *arguments, "--plot", "a.svg", "--plot-curves", "b.pdf")
    fit = jl.fit("study.csv", "cured")
    assert [row["odds_ratio"] for row in result["odds_ratios"][1:]] == list(np.exp(fit.coef))
    assert column(result["margins"], "upper") == list(fit.margins().table["upper"])
    assert column(result["bootstrap"], "upper") == list(fit.bootstrap(20, seed=3).table["upper"])
    assert result["evaluation"]["auc"] == fit.evaluate("held.csv").auc
    assert result["threshold"]["threshold"] == fit.threshold("held.csv", precision=0.8).threshold
    assert "<svg" in Path("a.svg").read_text()
    assert Path("b.pdf").read_bytes().startswith(b"%PDF")
    _, out, _ = command(capsys, "fit", *arguments)
    for part in (fit.summary(), "Odds ratios", fit.margins(), fit.evaluate("held.csv")):
        assert str(part) in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--wieghts dose", "--wieghts. Did you mean '--weights'"),
        ("+ arm", "Quote a formula"),
        ("--tol -1e-3", "tol must"),
        ("--positive maybe", "--positive maybe is not one of the classes"),
        ("--class-weight yes", "pairs such as name=2"),
        ("--class-weight maybe=2", "'maybe' is not one of the classes"),
        ("--penalty -1", "penalty must"),
        ("--level 95", "level must"),
        ("--costs 1 -5 --evaluate study.csv", "cost"),
        ("--recall 0.9", "--evaluate"),
        ("--recall 0.9 --evaluate study.csv", "rows that the fit has not seen"),
        ("--evaluate absent.csv", "absent.csv"),
        ("--plot a.doc", ".png"),
        ("--save absent/model.json", "cannot be written"),
        ("--save .", "not a regular file"),
        ("--save ./study.csv", "would overwrite an input"),
        ("--save a.png --plot a.png", "its own file"),
    ],
)
def test_bad_flags_are_refused_and_nothing_is_written(capsys, arguments, message):
    before = Path("study.csv").read_bytes()
    code, out, err = command(capsys, "fit", "study.csv", "cured", "--json", *arguments.split())
    assert (code, out) == (2, "")
    assert message in err
    assert (os.listdir(), Path("study.csv").read_bytes()) == (["study.csv"], before)


def test_errors_name_the_flag_that_mends_them(capsys, frame):
    frame.loc[3, "dose"] = np.nan
    frame.to_csv("saved.csv", index=False, sep=";", decimal=",")
    assert '--decimal ","' in command(capsys, "fit", "saved.csv", "cured", "--missing", "drop")[2]
    assert "--missing drop" in command(capsys, "fit", "saved.csv", "cured", "--decimal", ",")[2]
    result, _ = fitted(capsys, "saved.csv", "cured", "--decimal", ",", "--missing", "drop")
    assert (result["n_rows"], result["n_dropped"]) == (99, 1)


def test_a_value_that_looks_like_a_flag_is_joined_to_its_own():
    assert messages.as_flags('as in na_values="--"') == "as in --na-values=--"


def test_names_in_a_message_are_not_taken_for_keywords():
    message = "Column 'max_steps' of runs/seed=1/batch_size.csv"
    assert messages.as_flags(message) == message


def test_a_real_process_prints_only_json_and_imports_nothing_slow(tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "jaxlogit", "fit", "study.csv", "cured"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([*arguments, "--json"], capture_output=True, text=True, env=environment)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "converged")
    imported = set(pd.Series(done.stderr.splitlines()).str.split("|").str[-1].str.strip())
    assert "pandas" in imported
    assert not imported & {"optax", "sklearn", "scipy.stats", "matplotlib"}


@pytest.mark.filterwarnings("ignore:The best penalty:jaxlogit.errors.FitWarning")
def test_cross_validation_picks_the_penalty(capsys):
    flags = ["--penalty", "cv", "--folds", 3, "--penalties", 1, 0.1, 0.01, "--plot-path", "p.png"]
    result, _ = fitted(capsys, "study.csv", "cured", *flags)
    cv = jl.cross_validate("study.csv", "cured", folds=3, penalties=[1, 0.1, 0.01])
    assert result["cross_validation"]["best_penalty"] == cv.best_penalty
    np.testing.assert_allclose(column(result, "estimate")[1:], cv.fit.coef)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    result, _ = fitted(capsys, "study.csv", "cured", *flags[:5], 3)
    assert len(result["cross_validation"]["penalties"]) == 3
    code, _, err = command(capsys, "fit", "study.csv", "cured", "--folds", 3)
    assert (code, "--folds needs --penalty cv" in err) == (2, True)


def test_a_formula_before_the_file_is_told_the_order(capsys):
    code, _, err = command(capsys, "fit", "cured ~ dose", "study.csv")
    assert code == 2
    assert "data come first" in err
