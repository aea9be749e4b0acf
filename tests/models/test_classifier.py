import pickle

import numpy as np
import pandas as pd
import pytest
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


# Most of the checks' data are separable, and the default has no penalty.
@pytest.mark.filterwarnings("ignore:The classes are separated")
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
