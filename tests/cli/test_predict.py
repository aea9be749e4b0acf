import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.cli.files import command, study


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = study("study.csv")
    assert command(capsys, "fit", "study.csv", "cured", "--save", "model.json")[0] == 0
    return frame


def predicted(capsys, *arguments):
    code, out, err = command(capsys, "predict", "model.json", *arguments)
    assert code == 0, err
    text = pd.read_csv(io.StringIO(out), dtype=str)
    return text.astype(dict.fromkeys(text.columns[:-1], float))


def test_probabilities_are_exact_and_labels_follow_the_threshold(capsys, frame):
    frame[["arm", "dose"]].to_parquet("new.parquet")
    found, fit = predicted(capsys, "new.parquet", "--threshold", 0.8), jl.fit(frame, "cured")
    assert list(found) == ["probability_no", "probability_yes", "prediction"]
    np.testing.assert_array_equal(found.iloc[:, :2], jl.load("model.json").predict_proba(frame))
    np.testing.assert_array_equal(found["prediction"], fit.predict(frame, 0.8))


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        ((-1, 1), {"-1", "1"}),
        (("=A1", "-2+3"), {"'=A1", "'-2+3"}),
        (('b,"c"', "@a", "d\ne"), {'b,"c"', "d\ne"}),
    ],
)
def test_labels_are_safe_in_a_spreadsheet(capsys, labels, written):
    jl.fit(study("study.csv", labels=labels), "cured").save("model.json")
    found = predicted(capsys, "study.csv")
    assert (found.shape, set(found["prediction"])) == ((100, len(labels) + 1), written)


@pytest.mark.filterwarnings("always::jaxlogit.errors.FitWarning")
def test_an_incomplete_row_keeps_its_place(capsys, frame):
    whole = predicted(capsys, "study.csv")
    frame.loc[3, "dose"] = whole.loc[3] = np.nan
    frame.to_csv("gaps.csv", index=False, sep=";", decimal=",")
    assert command(capsys, "predict", "model.json", "gaps.csv", "--decimal", ",")[:2] == (2, "")
    found = predicted(capsys, "gaps.csv", "--decimal", ",", "--missing", "drop")
    pd.testing.assert_frame_equal(found, whole)


def test_the_fits_number_format_never_misreads_an_ordinary_file(capsys, frame):
    expected = predicted(capsys, "study.csv")
    frame.to_csv("german.csv", index=False, sep=";", decimal=",")
    jl.fit("german.csv", "cured", decimal=",", thousands=".").save("model.json")
    assert command(capsys, "predict", "model.json", "study.csv")[:2] == (2, "")
    pd.testing.assert_frame_equal(predicted(capsys, "german.csv"), expected)
    pd.testing.assert_frame_equal(predicted(capsys, "study.csv", "--decimal", "."), expected)


def test_out_is_written_whole_or_not_at_all(capsys, frame):
    frame[:60].to_csv("part1.csv", index=False)
    frame[60:].to_csv("part2.csv", index=False)
    arguments = "predict", "model.json", "part*.csv", "--out", "out.csv"
    assert command(capsys, *arguments) == (0, "", "")
    good, files = Path("out.csv").read_text(), set(os.listdir())
    np.testing.assert_allclose(
        pd.read_csv("out.csv")["probability_yes"], predicted(capsys, "study.csv")["probability_yes"]
    )
    frame[60:].assign(arm="teal").to_csv("part2.csv", index=False)
    code, _, err = command(capsys, *arguments)
    assert (code, "teal" in err) == (2, True)
    assert (Path("out.csv").read_text(), set(os.listdir())) == (good, files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.json study.csv --out model.json", "would overwrite an input"),
        ("model.json st*.csv --out link.csv", "would overwrite an input"),
        ("model.json study.csv --threshold 70", "threshold must"),
        ("study.csv model.json", "not a saved model"),
        ("absent.json study.csv", "absent.json"),
    ],
)
def test_bad_input_exits_with_2(capsys, arguments, message):
    Path("link.csv").symlink_to("study.csv")
    code, out, err = command(capsys, "predict", *arguments.split())
    assert (code, out) == (2, "")
    assert message in err
