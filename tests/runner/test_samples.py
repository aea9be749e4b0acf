import numpy as np
import pandas as pd
import pytest

from jaxlogit.runner.samples import make_sample
from jaxlogit.runner.schema import Data


def test_scaling_and_formulas_learn_from_the_training_rows_alone():
    settings = {"name": "iris", "target": "target ~ center(sepal_width)", "holdout": 0.2}
    plain, scaled = (make_sample(Data(**settings, scale=scale), 0) for scale in (False, True))
    train, test = plain.train.dataset, plain.test.dataset
    assert np.bincount(test.y).tolist() == [10, 10, 10]
    assert abs(train.X.mean()) < 1e-14 < abs(test.X.mean())
    np.testing.assert_allclose(scaled.train.dataset.X, train.X / train.X.std(), atol=1e-12)
    np.testing.assert_allclose(scaled.test.dataset.X, test.X / train.X.std(), atol=1e-12)
    assert scaled.train.dataset.encoding.terms == train.encoding.terms


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "label ~ x + C(g)", "positive": "no", "counts": "m", "offset": "x"},
        {"target": "g ~ x - 1", "reference": "a", "weights": "m"},
        {"target": "hits ~ x", "trials": "m"},
    ],
)
def test_scaling_changes_nothing_but_the_columns(settings, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "rows.csv"
    m = rng.integers(1, 9, 60)
    columns = {"x": rng.normal(size=60), "g": rng.choice(list("abc"), 60), "m": m}
    columns |= {"label": rng.choice(["no", "yes"], 60), "hits": rng.binomial(m, 0.5)}
    pd.DataFrame(columns).to_csv(path, sep=";", decimal=",", index=False)
    plain, scaled = (
        make_sample(Data(file=str(path), decimal=",", holdout=0.3, scale=scale, **settings), 0)
        for scale in (False, True)
    )
    before, after = plain.train.dataset, scaled.train.dataset
    for name in ("y", "counts", "weights", "trials", "offset"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))
    for name in ("terms", "positive", "reference", "intercept"):
        assert getattr(after.encoding, name) == getattr(before.encoding, name)
    means = np.average(after.X, axis=0, weights=m[plain.training_rows])
    np.testing.assert_allclose(means, 0, atol=1e-14)


def test_the_generator_has_the_signal_and_correlation_asked_for():
    data = Data(generator="gaussian", n=100_000, d=5, signal=3, correlation=0.6)
    sample = make_sample(data, 0)
    X = sample.whole.X
    assert (X @ [sample.truth[f"x{j}"] for j in range(5)]).var() == pytest.approx(3, rel=0.02)
    np.testing.assert_allclose(np.cov(X.T)[0], 0.6 ** np.arange(5), atol=0.02)


def test_seeds_draw_new_data_unless_the_data_have_their_own():
    def digests(**settings):
        return {make_sample(Data(generator="gaussian", **settings), s).sha256 for s in (0, 1, 1)}

    assert (len(digests()), len(digests(seed=4))) == (2, 1)
