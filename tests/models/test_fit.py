import copy
import inspect
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.models.fit import _require_same_settings
from jaxlogit.options import GROUPS, split_keywords
from tests.samples import TWO_GROUPS, binary, multinomial, parameters, two_groups

close = np.testing.assert_allclose


@pytest.mark.parametrize(
    ("standardize", "expected"), [(True, (-0.647003, 0.873303)), (False, (-0.435443, 0.464136))]
)
def test_a_penalty_ignores_the_scale_of_weights_and_counts(standardize, expected):
    X, y = two_groups()
    for times, keywords in [
        (1, {}),
        (1, {"weights": np.full(200, 1e-3)}),
        (1, {"counts": np.full(200, 2)}),
        (2, {}),
    ]:
        data = X.repeat(times, 0), y.repeat(times)
        fit = jl.fit(*data, penalty=0.1, standardize=standardize, **keywords)
        close(parameters(fit), expected, atol=1e-6)


def test_an_offset_undoes_reweighting():
    y = np.arange(1000) < 20
    table = pd.DataFrame({"y": y, "w": np.where(y, 49, 1), "shift": np.log(49)})
    close(jl.fit(table, "y ~ 1", weights="w").intercept, 0, atol=1e-9)
    close(jl.fit(table, "y ~ 1", weights="w", offset="shift").intercept, np.log(0.02 / 0.98))


@pytest.mark.parametrize("pair", [(0, 1), (False, True), (-1, 1), (1, 2), ("no", "yes")])
def test_labels_come_back_as_given(pair):
    X, y = two_groups()
    labels = np.array(pair)[y]
    table = pd.DataFrame({"x": X[:, 0], "y": labels})
    for data, target in [(X, labels), (table, "y ~ x")]:
        fit, flipped = jl.fit(data, target), jl.fit(data, target, positive=pair[0])
        close([fit.coef[0], -flipped.coef[0]], TWO_GROUPS[1])
        assert fit.predict(data)[[0, -1]].tolist() == list(pair)
        assert np.array_equal(flipped.predict(data), fit.predict(data))


def test_prediction_matches_columns_and_levels_by_name():
    X, y = binary()
    colours = np.resize(["red", "green", "blue"], len(y))
    table = pd.DataFrame({"net pay": X[:, 0], "(dose)": X[:, 1], "colour": colours, "y": y})
    fit = jl.fit(table, "y")
    expected, other = fit.predict_proba(table), table[table.columns[::-1]]
    other["colour"] = pd.Categorical(colours, ["red", "blue", "green"])
    close(fit.predict_proba(other), expected)
    close(fit.predict_proba(other.iloc[[4]]), expected[[4]])
    with pytest.raises(jl.DataError, match=r"'colour'.*'teal'"):
        fit.predict(table.assign(colour="teal"))
    with pytest.raises(jl.DataError, match="net pay"):
        fit.predict(table.drop(columns="net pay"))


@pytest.mark.parametrize("sample", [binary, multinomial])
@pytest.mark.parametrize("penalty", [0, 0.05])
def test_predictions_ignore_spelling_order_units_and_repetition(sample, penalty):
    for seed in range(10):
        (X, y), rng = sample(n=150, seed=seed), np.random.default_rng(seed)
        counts, names = rng.integers(0, 4, len(y)), rng.permutation(y.max() + 1)
        expected = jl.fit(X, y, counts=counts, penalty=penalty).predict_proba(X)
        rows = rng.permutation(np.arange(len(y)).repeat(counts))
        X = (X + rng.normal(size=4) * 100) * 10.0 ** rng.integers(-8, 9, 4)
        found = jl.fit(X[rows], names[y[rows]], penalty=penalty).predict_proba(X)
        close(found[:, names], expected, atol=1e-7)


def test_a_streamed_fit_keeps_its_default_summary(tmp_path):
    (X, y), roles = binary(n=40_000), {"weights": "w", "trials": "n"}
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y, w=abs(X[:, 0]), n=3)
    table.to_csv(tmp_path / "rows.csv", index=False)
    fit = jl.fit(tmp_path / "rows.csv", "y ~ a + b + c + d", memory_limit="2MB", **roles)
    expected = jl.fit(table, "y ~ a + b + c + d", **roles).summary()
    pd.testing.assert_frame_equal(fit.summary().table, expected.table, rtol=1e-5)
    assert fit.summary().stats == pytest.approx(expected.stats, nan_ok=True)
    with pytest.raises(ValueError, match="needs the training rows"):
        fit.margins()


def test_a_copy_keeps_the_rows():
    assert len(copy.deepcopy(jl.fit(*two_groups())).margins().table) == 1


def test_printing_a_summary_imports_nothing_slow():
    code = (
        "import sys, jaxlogit as jl; str(jl.fit([0, 0, 1, 1, 1], [0, 1, 0, 1, 1]).summary());"
        "assert not {'pandas', 'scipy.stats', 'matplotlib', 'optax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["fit", "path", "cross_validate", "sweep", "solve"])
def test_a_signature_lists_the_keywords(name):
    listed = inspect.signature(getattr(jl, name)).parameters
    assert (listed["l1_ratio"].default, listed["solver"].default) == (0, "auto")
    assert ("firth" in listed) == (name == "fit")
    assert ("missing" in listed) == (name != "solve")


def test_habits_from_other_libraries_get_what_to_write_instead():
    frame = pd.DataFrame({"x": [0, 1, 0, 1], "y": [0, 0, 1, 1]})
    with pytest.raises(ValueError, match="The data come first"):
        jl.fit("y ~ x", frame)
    with pytest.raises(ValueError, match=r"fit\.summary\(cluster="):
        jl.fit(frame, "y", cluster="x")


@pytest.mark.parametrize(
    ("name", "mine", "theirs"),
    [
        ("class_weight", {0: 2}, {1: 2}),
        ("class_weight", None, "balanced"),
        ("trials", 3, 4),
        ("penalty_factor", {"a": 0}, {"b": 0}),
    ],
)
def test_the_processes_of_a_job_must_agree(name, mine, theirs):
    def settings(value, others):
        shared = []
        peers = SimpleNamespace(share=lambda own: shared.append(own) or [own, *others])
        _require_same_settings(peers, "y", *split_keywords({name: value}, *GROUPS))
        return shared

    settings(mine, settings(mine, []))
    with pytest.raises(ValueError, match=f"differ in {name}"):
        settings(mine, settings(theirs, []))
