"""What version 0.1.0 saved must open, whole, in every later version."""

import json
import pickle
import pickletools
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.cli import main
from tests.released.study import MODELS, study

FOLDER = Path(__file__).parent / "v0_1_0"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


def opened(name, kind):
    if kind == "pickle":
        return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    own = MODELS[name][1].get("likelihood")
    return jl.load(FOLDER / f"{name}.json", likelihood=own if callable(own) else None)


@pytest.mark.filterwarnings("ignore:This model was saved by", "ignore:The classes are separated")
@pytest.mark.parametrize("kind", ["json", "pickle"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_and_can_be_saved_again(name, kind):
    first, expected = opened(name, kind), EXPECTED[name]
    for fit in (first, pickle.loads(pickle.dumps(first))):
        assert_allclose(fit.predict_proba(study()[:4]), expected["proba"], rtol=1e-10, atol=1e-15)
        assert (repr(fit), str(fit.summary()).splitlines()) == (
            expected["repr"],
            expected["summary"],
        )
        if kind == "pickle":
            assert (fit.trace and fit.trace.objective.tolist()) == expected["trace"]


@pytest.mark.parametrize("kind", ["json", "pickle"])
def test_a_model_says_that_it_cannot_check_its_rows(kind):
    with pytest.warns(jl.FitWarning) as caught:
        opened("separated", kind)
    assert "saved by version 0.1.0" in str(caught.pop(jl.FitWarning).message)
    assert "classes are separated" in str(caught.pop(jl.FitWarning).message)


def test_a_classifier_opens():
    rows = study()[["x", "z"]]
    classifier = pickle.loads((FOLDER / "classifier.pickle").read_bytes())
    assert_allclose(classifier.predict_proba(rows[:4]), EXPECTED["classifier"]["proba"])
    assert_allclose(
        classifier.fit(rows, study().grade).predict_proba(rows[:4]), EXPECTED["classifier"]["proba"]
    )


def test_a_run_folder_reruns_to_its_numbers(tmp_path):
    runs = jl.run(FOLDER / "run/resolved.toml", out=tmp_path / "again").runs
    before = pd.read_csv(FOLDER / "run/runs.csv")
    assert runs.status.tolist() == before.status.tolist()
    for column in ("objective", "steps", "log_loss"):
        assert_allclose(runs[column], before[column], rtol=1e-8)


def test_a_new_pickle_names_no_inner_class():
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(opened("formula", "pickle")))]
    modules = {text for text in texts if isinstance(text, str) and text.startswith("jaxlogit.")}
    assert modules == {jl.Fit.__module__}


def test_a_run_folder_opens_whole_and_can_be_redrawn(tmp_path):
    assert main(["report", str(FOLDER / "run"), "--out", str(tmp_path), "--format", "svg"]) == 0
    results = json.loads((FOLDER / "run/results.json").read_text())
    for loaded in map(jl.load_run, (FOLDER / "run", tmp_path)):
        for name in ("runs", "traces", "coefficients"):
            saved = pd.read_csv(FOLDER / f"run/{name}.csv")
            found = getattr(loaded, name)[saved.columns]
            assert found.to_csv() == saved.to_csv()
        assert [each.claim for each in loaded.claims] == [c["claim"] for c in results["claims"]]
        assert [each.name for each in loaded.analyses] == [a["name"] for a in results["analyses"]]
        assert all(each.text for each in loaded.analyses)
