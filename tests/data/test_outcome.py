"""What a target means: the order of its classes, shares, and class weights."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from sklearn.utils import compute_sample_weight

import jaxlogit as jl
from jaxlogit.data.load import load_held_out
from jaxlogit.runner.samples import make_sample
from jaxlogit.runner.schema import Data
from tests.data.loading import loaded, sample_frame, written

ORDER = ["control", "case"]
EVENT = np.r_[np.arange(100) < 30, np.arange(100) < 60]
T = pd.DataFrame({"x": np.repeat([0.0, 1.0], 100), "o": np.where(EVENT, "case", "control")})
DECLARED = T.assign(o=pd.Categorical(T.o, ORDER))
FRAME = sample_frame()


@pytest.mark.parametrize(
    ("data", "target"),
    [
        (DECLARED, "o"),
        (DECLARED, "C(o) ~ x"),
        (T, 'C(o, levels=["control", "case"]) ~ x'),
        (T[["x"]], DECLARED.o),
        (T.x.to_numpy(), DECLARED.o.array),
        (T.x.to_numpy(), DECLARED[["o"]]),
        (T.x.to_numpy(), pl.Series(T.o.tolist(), dtype=pl.Enum(ORDER))),
        (T.x.to_numpy(), pa.array(DECLARED.o.cat.as_ordered())),
        (pl.DataFrame(T.to_dict("list"), {"x": pl.Float64, "o": pl.Enum(ORDER)}), "o"),
    ],
)
def test_the_last_declared_class_is_positive(data, target):
    dataset = loaded(data, target)
    assert (dataset.encoding.classes.tolist(), dataset.encoding.positive) == (ORDER, "case")
    np.testing.assert_array_equal(dataset.y, EVENT)
    np.testing.assert_array_equal(load_held_out(dataset.encoding, T[["x"]], T.o).y, EVENT)


def test_a_fit_and_its_file_follow_the_declared_order(tmp_path):
    jl.fit(DECLARED, "o").save(tmp_path / "model.json")
    fit = jl.load(tmp_path / "model.json")
    assert fit.coef[0] == pytest.approx(np.log(3.5))
    np.testing.assert_allclose(fit.predict_proba({"x": [0, 1]}), [[0.7, 0.3], [0.4, 0.6]])
    assert fit.predict({"x": [0, 1]}).tolist() == ORDER


def test_more_classes_and_numbered_ones_keep_their_order():
    encoding = loaded(FRAME.assign(k=pd.Categorical(FRAME.k, [10, 5, 1, 2])), "k ~ a").encoding
    assert (encoding.classes.tolist(), encoding.reference) == ([10, 1, 2], 2)
    assert loaded({"y": ["10+", "2", "1", "0"] * 6}, "y").encoding.classes[-1] == "10+"


def test_a_baseline_on_the_left_is_the_reference():
    np.testing.assert_array_equal(loaded(T, 'C(o, contr.treatment("control")) ~ x').y, EVENT)
    with pytest.raises(jl.DataError, match="'absent' is not one of the classes"):
        loaded(T, 'C(o, contr.treatment("absent")) ~ x')
    with pytest.raises(jl.DataError, match=r"'case', which .* omits"):
        loaded(T, 'C(o, levels=["control"]) ~ x')


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("formula", ["I(p * n) ~ x", "p ~ x"])
def test_successes_may_be_computed_or_given_as_shares(formula, dtype):
    frame = {"p": np.array([44 / 69, 0.4, 0.25], dtype), "n": [69, 50, 40], "x": [0, 1, 2]}
    fit = jl.fit(frame, formula, trials="n")
    assert (fit.intercept, fit.coef[0]) == pytest.approx((0.532530, -0.851207), abs=1e-6)
    assert not loaded(frame, formula, trials="n").soft


def test_held_out_zeros_and_ones_mean_what_the_training_target_did():
    held = {"s": [0, 1], "n": [4, 4]}
    for successes, want in ([0.5, 1], [0, 1]), ([2, 4], [0, 0.25]):
        encoding = loaded({"s": successes, "n": [4, 4]}, "s", trials="n").encoding
        assert load_held_out(encoding, held).y.tolist() == want


@pytest.mark.parametrize("make", [np.array, pd.DataFrame])
def test_trials_may_be_one_number_which_held_out_rows_share(make):
    dataset = loaded(X := make([[1.0], [2.0]]), [1, 4], trials=5)
    for rows in dataset, load_held_out(dataset.encoding, X, [1, 4]):
        assert (rows.y.tolist(), rows.trials.tolist()) == ([0.2, 0.8], [5, 5])


def test_soft_labels_give_fractional_regression(tmp_path):
    frame = FRAME.assign(p=FRAME.b - 1)
    frame.to_csv(path := tmp_path / "soft.csv", index=False)
    want = sm.GLM(frame.p, sm.add_constant(frame.a), sm.families.Binomial()).fit()
    for data, target in (
        (frame, "p ~ a"),
        (path, "p ~ a"),
        (path, "I(b - 1) ~ a"),
        (frame.a, frame.p),
    ):
        dataset = loaded(data, target)
        assert dataset.soft
        np.testing.assert_allclose(dataset.y, frame.p)
    fit = jl.fit(frame, "p ~ a")
    np.testing.assert_allclose([fit.intercept, *fit.coef], want.params, atol=1e-7)
    assert load_held_out(fit.encoding, path).y == pytest.approx(frame.p.to_numpy())


def test_fractions_that_are_declared_or_named_as_classes_are_no_shares():
    frame = {"y": [0.25, 0.75, 0.25]}
    assert loaded(frame, "y").y.tolist() == frame["y"]
    for dataset in loaded(frame, "C(y) ~ 1"), loaded(frame, "y", positive=0.75):
        assert (dataset.y.tolist(), dataset.soft) == ([0, 1, 0], False)


@pytest.mark.parametrize("class_weight", ["balanced", {"red": 3, "blue": 0.5}])
@pytest.mark.parametrize(("data", "target"), [(FRAME, "g ~ a"), (FRAME.a, FRAME.g)])
def test_class_weights_are_scikit_learns_and_weight_no_held_out_rows(class_weight, data, target):
    dataset = loaded(data, target, class_weight=class_weight)
    np.testing.assert_allclose(dataset.weights, compute_sample_weight(class_weight, FRAME.g))
    assert load_held_out(dataset.encoding, data, target).weights is None
    assert set(dataset.without_class_weight().weights) == {1}


def test_balanced_classes_have_equal_totals_under_counts_and_weights():
    dataset = loaded(FRAME, "g ~ a", class_weight="balanced", counts="k", weights="b")
    totals = np.bincount(dataset.y, dataset.weights * dataset.counts)
    np.testing.assert_allclose(totals, FRAME.k @ FRAME.b / 3)
    np.testing.assert_array_equal(dataset.without_class_weight().weights, FRAME.b)
    assert load_held_out(dataset.encoding, FRAME, weights=None).weights is None


@pytest.mark.parametrize("class_weight", ["balanced", {"1": 4}])
def test_class_weights_treat_trials_as_their_rows(class_weight):
    rows = jl.fit(T.x, EVENT * 1, class_weight=class_weight)
    grouped = jl.fit([0, 1], [30, 60], trials=100, class_weight=class_weight)
    np.testing.assert_allclose(grouped.theta, rows.theta)
    ratio = 110 / 90 if class_weight == "balanced" else 4
    assert rows.intercept == pytest.approx(np.log(ratio * 30 / 70))


def test_a_class_of_no_weight_is_dropped_and_bad_weights_are_refused():
    dataset = loaded(FRAME, "g ~ a", class_weight={"green": 0})
    assert dataset.encoding.classes.tolist() == ["blue", "red"]
    np.testing.assert_array_equal(dataset.weights, FRAME.g != "green")
    for bad, message in (
        ({"teal": 2}, "not one of"),
        ({"red": -1}, "at least 0"),
        ("even", "balanced"),
    ):
        with pytest.raises(ValueError, match=message):
            loaded(FRAME, "g ~ a", class_weight=bad)


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "C(y, levels=[1, 0]) ~ a", "class_weight": {"1": 3.0}},
        {"target": "I(b - 1) ~ a", "class_weight": "balanced"},
        {"target": "k ~ a", "trials": 10, "positive": 0},
    ],
)
def test_an_experiment_that_scales_its_columns_keeps_the_meaning_of_its_target(settings, tmp_path):
    path = str(written(tmp_path, FRAME.to_csv(index=False)))
    plain, scaled = (
        make_sample(Data(file=path, holdout=0.2, scale=scale, **settings), 0)
        for scale in (False, True)
    )
    for name in "y", "weights", "trials", "soft":
        want = getattr(plain.train.dataset, name)
        assert getattr(scaled.train.dataset, name) == pytest.approx(want)
    test = scaled.test
    held = load_held_out(scaled.train.dataset.encoding, test.data, test.target, **test.keywords)
    np.testing.assert_allclose(held.y, plain.test.dataset.y)
    assert held.weights is None


@pytest.mark.parametrize("target", ["p ~ C(k)", "label ~ C(k)"])
def test_a_holdout_leaves_a_files_numbers_as_numbers(target, tmp_path):
    frame = FRAME.assign(p=FRAME.b - 1, label=FRAME.y + 9, k=FRAME.k.clip(2))
    path = str(written(tmp_path, frame.to_csv(index=False)))
    sample = make_sample(Data(file=path, target=target, holdout=0.2), 0)
    assert sample.train.dataset.encoding.terms == ("C(k)[T.10]",)
    np.testing.assert_array_equal(sample.train.dataset.y, sample.whole.y[sample.training_rows])


def test_the_declared_order_holds_where_a_partition_lacks_a_class(tmp_path):
    DECLARED.assign(part=EVENT & (T.x > 0)).to_parquet(tmp_path, partition_cols=["part"])
    assert loaded(tmp_path, "o ~ x").encoding.classes.tolist() == ORDER
