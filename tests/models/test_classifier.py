import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxlogit as jl


def sample(n_classes, n=100):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    scores = X @ rng.normal(size=(2, n_classes)) + rng.gumbel(size=(n, n_classes))
    return X, np.array(["a", "b", "c"])[scores.argmax(axis=1)]


# Most of the checks' data are separable, some are wide, and the default has no penalty.
@pytest.mark.filterwarnings("ignore:The classes are separated")
@pytest.mark.filterwarnings("ignore:The training data do not determine")
@parametrize_with_checks([jl.LogitClassifier()])
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_attributes_and_predictions_match_scikit_learn(n_classes):
    X, y = sample(n_classes)
    weight = np.linspace(0.5, 2, len(y))
    ours = jl.LogitClassifier(0.01, standardize=False).fit(X, y, sample_weight=weight)
    theirs = LogisticRegression(C=1 / (0.01 * weight.sum()), tol=1e-12, solver="newton-cg")
    theirs.fit(X, y, sample_weight=weight)
    for name in ("coef_", "intercept_", "classes_", "n_iter_"):
        assert getattr(ours, name).shape == getattr(theirs, name).shape
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-6)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_searched_pipeline_on_a_frame_clones_and_pickles():
    X, y = sample(2)
    frame = pd.DataFrame(X, columns=["age", "net pay"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), jl.LogitClassifier())
    grid = {"logitclassifier__penalty": [1e3, 0.01]}
    search = GridSearchCV(clone(pipeline), grid, cv=2, scoring="neg_log_loss").fit(frame, y)
    assert search.best_params_ == {"logitclassifier__penalty": 0.01}
    assert list(search.best_estimator_[-1].feature_names_in_) == ["age", "net pay"]
    restored = pickle.loads(pickle.dumps(search))
    expected = jl.fit(X, y, penalty=0.01).predict_proba(X)
    np.testing.assert_allclose(restored.predict_proba(frame), expected, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_the_array_reaches_fit_uncopied_and_unscanned(monkeypatch, dtype, wrap):
    def stop(X, y, **keywords):
        raise InterruptedError(X)

    monkeypatch.setattr("jaxlogit.models.classifier.fit", stop)
    X = wrap(np.full((50, 4), np.nan, dtype))
    with pytest.raises(InterruptedError) as stopped:
        jl.LogitClassifier().fit(X, np.arange(50) % 2)
    assert np.shares_memory(stopped.value.args[0], np.asarray(X))


def test_a_frame_names_the_terms():
    X, y = sample(2)
    frame, factors = pd.DataFrame(X, columns=["age", "net pay"]), {"net pay": 0}
    fit = jl.LogitClassifier(0.1, penalty_factor=factors).fit(frame, y).fit_
    assert fit.summary().table.term.tolist() == ["Intercept", "age", "net pay"]
    assert fit.margins().table.term.tolist() == ["age", "net pay"]
    expected = jl.fit(X, y, penalty=0.1, penalty_factor=[1, 0]).predict_proba(X)
    np.testing.assert_allclose(fit.predict_proba(frame[["net pay", "age"]]), expected)


def test_classes_are_sorted_whatever_order_the_target_declares():
    X, y = sample(2)
    ours = jl.LogitClassifier().fit(X, pd.Series(pd.Categorical(y, ["b", "a"])))
    assert ours.classes_.tolist() == ["a", "b"]
    np.testing.assert_allclose(ours.coef_[0], jl.fit(X, y).coef)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_of_no_weight_keeps_its_place(n_classes, by_class):
    X, y = sample(3)
    y[: 20 * (n_classes - 3)] = "d"
    ours = jl.LogitClassifier(class_weight={"b": 0} if by_class else None)
    ours.fit(X, y, None if by_class else y != "b")
    assert ours.classes_.tolist() == list("abcd")[:n_classes]
    expected = np.insert(jl.fit(X[y != "b"], y[y != "b"]).predict_proba(X), 1, 0, axis=1)
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-8)
    np.testing.assert_allclose(softmax(ours.decision_function(X), axis=1), expected, atol=1e-8)
    np.testing.assert_allclose(X @ ours.coef_.T + ours.intercept_, ours.decision_function(X))


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("class_weight", ["balanced", {"a": 3}])
def test_class_weight_is_that_of_scikit_learn(class_weight):
    X, y = sample(2)
    theirs = LogisticRegression(C=1e12, class_weight=class_weight, tol=1e-12, solver="newton-cg")
    ours = jl.LogitClassifier(class_weight=class_weight)
    np.testing.assert_allclose(ours.fit(X, y).coef_, theirs.fit(X, y).coef_, atol=1e-6)


def test_a_label_that_the_data_leave_open_does_not_depend_on_the_order_of_columns():
    X, y = sample(2)
    X, new = X[:, [0, 1, 0]], np.random.default_rng(1).normal(size=(50, 3))
    # A ridge shares the coefficient equally between two copies of a column.
    expected = jl.fit(X[:, :2], y).predict(np.column_stack([new[:, ::2].mean(1), new[:, 1]]))
    for order in ([0, 1, 2], [2, 1, 0]):
        with pytest.warns(jl.FitWarning, match="50 of these rows, which get the label of a weak"):
            labels = jl.LogitClassifier().fit(X[:, order], y).predict(new[:, order])
        np.testing.assert_array_equal(labels, expected)


@pytest.mark.filterwarnings("ignore:The classes are separated")
def test_between_separated_classes_the_label_is_that_of_the_nearer():
    ours = jl.LogitClassifier().fit(np.c_[[0, 1, 2, 3, 7, 30]], list("aaaabb"))
    with pytest.warns(jl.FitWarning, match="2 of these rows"):
        assert "".join(ours.predict(np.c_[[3, 4.5, 5.5, 7]])) == "aabb"
    with pytest.warns(jl.FitWarning, match="1 of these rows"):
        assert np.isnan(ours.decision_function(np.c_[[3, 5]])).tolist() == [False, True]


def test_fractions_are_no_labels():
    with pytest.raises(ValueError, match="continuous"):
        jl.LogitClassifier().fit(sample(2)[0], np.tile([0.25, 0.75], 50))
