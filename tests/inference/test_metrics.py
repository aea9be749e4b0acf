import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import jaxlogit as jl
from jaxlogit.inference import metrics
from tests.real_data import real


def calibration_error(proba, y, weights=None):
    return np.mean([curve.calibration().error for curve in metrics.curves(proba, y, weights)])


MEASURES = [metrics.log_loss, metrics.accuracy, metrics.auc, metrics.brier, calibration_error]


def sample(n_classes, n=200, tied=True):
    rng = np.random.default_rng(n_classes)
    scores = rng.normal(size=(n, n_classes)) * 2
    scores = np.round(scores) + np.arange(n_classes) / 10 if tied else scores
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return softmax(scores, axis=1).round(13), y, rng.integers(0, 4, n).astype(float)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_weighted_metrics_match_scikit_learn(n_classes):
    proba, y, w = sample(n_classes)
    p = proba[:, 1] if n_classes == 2 else proba
    expected = {
        metrics.log_loss: sk.log_loss(y, proba, sample_weight=w),
        metrics.accuracy: sk.accuracy_score(y, proba.argmax(axis=1), sample_weight=w),
        metrics.auc: sk.roc_auc_score(y, p, sample_weight=w, multi_class="ovr"),
        metrics.brier: sk.brier_score_loss(y, p, sample_weight=w),
    }
    for measure, value in expected.items():
        assert measure(proba, y, w) == pytest.approx(value, rel=1e-10)


def test_calibration_bins_match_scikit_learn():
    proba, y, _ = sample(2, tied=False)
    observed, predicted = calibration_curve(y, proba[:, 1], n_bins=10, strategy="quantile")
    found = metrics.curves(proba, y)[0].calibration(10)
    np.testing.assert_allclose(found, [predicted, observed, np.full(10, 0.1)], atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("measure", MEASURES)
def test_a_weight_of_any_scale_is_a_repeated_row(measure, n_classes):
    proba, y, w = sample(n_classes)
    repeated = np.repeat(np.arange(len(y)), w.astype(int))
    assert measure(proba, y, w / 7) == pytest.approx(measure(proba[repeated], y[repeated]))


@pytest.mark.parametrize("measure", MEASURES)
def test_grouped_rows_are_their_trials(measure):
    proba, y, failures = sample(2)
    successes = 2 * y + 1
    trials = successes + failures
    apart = np.vstack([proba, proba]), np.repeat([1, 0], len(y)), np.append(successes, failures)
    assert measure(proba, successes / trials, trials) == pytest.approx(measure(*apart))


def test_certainty_costs_nothing_when_right_and_is_not_clipped_when_wrong():
    proba = np.array([[1.0, 0.0], [0.0, 1.0]])
    assert metrics.log_loss(proba, np.array([0, 1])) == 0
    assert metrics.log_loss(proba, np.array([0, 0])) == np.inf
    assert metrics.log_loss(proba, np.array([0, 0]), np.array([1.0, 0.0])) == 0


def test_rounding_does_not_break_a_tie():
    p = np.array([0.3, np.nextafter(0.3, 1)])
    assert metrics.auc(np.column_stack([1 - p, p]), np.array([0, 1])) == 0.5


def test_a_class_that_does_not_occur_has_no_auc():
    proba, y, _ = sample(3, tied=False)
    y = np.minimum(y, 1)
    expected = np.mean([sk.roc_auc_score(y == k, proba[:, k]) for k in (0, 1)])
    assert metrics.auc(proba, y) == pytest.approx(expected)
    assert np.isnan(metrics.auc(sample(2)[0], np.ones(200)))


def test_the_interval_of_the_auc_and_the_confusion_matrix_match_r():
    data = real("fair")
    fit = jl.fit(data, "affair ~ age + I(age**2) + C(religious) * kids + rate_marriage")
    scores = fit.evaluate(data)
    np.testing.assert_allclose(scores.auc_interval, [0.723433287, 0.74916019], 1e-7)  # pROC's
    assert scores.confusion_matrix.to_numpy().tolist() == [[3893, 420], [1344, 709]]
    assert "95% interval 0.7234 to 0.7492" in str(scores)
    other = jl.fit(
        data, "affair ~ age + I(age**2) + C(religious) * kids + rate_marriage", positive=0
    )
    assert other.evaluate(data).confusion_matrix.equals(scores.confusion_matrix)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_error_of_the_auc_is_that_of_a_bootstrap(n_classes):
    proba, y, counts = sample(n_classes)
    rng, weights = np.random.default_rng(0), 1.0 + 5 * (np.arange(len(y)) % 4 == 0)
    draws = rng.multinomial(counts.sum(), counts / counts.sum(), 600)
    expected = np.std([metrics.auc(proba, y, each * weights) for each in draws])
    error = metrics.curves_with_error(proba, y, counts, weights)[1]
    assert error == pytest.approx(expected, rel=0.08)
    confusion = sk.confusion_matrix(y, proba.argmax(1), sample_weight=counts)
    np.testing.assert_allclose(metrics.confusion(proba, y, counts), confusion)
