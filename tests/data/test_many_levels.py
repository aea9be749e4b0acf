"""A sparse design holds the numbers of the dense one, and every call takes it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlogit as jl
from jaxlogit.data import recipe
from jaxlogit.data.load import load
from jaxlogit.options import DataOptions
from tests.data.loading import loaded, sample_frame

FORMULA, RIDGE = "y ~ a + g + shop", {"penalty": 0.01}


def shops(n, levels):
    return sample_frame(n).assign(shop=[f"s{j % levels}" for j in range(n)])


@pytest.fixture(scope="module")
def frame():
    return shops(1500, 210)


@pytest.mark.parametrize(
    "right",
    [
        "a + shop + g",
        "shop * g + C(k):b - 1",
        "poly(a, 2):C(shop, contr.treatment('s7')) + shop:bs(b, df=4):g",
        "C(shop, contr.treatment('s99')) + C(b > 0) * a",
    ],
)
def test_the_sparse_design_is_the_dense_one(frame, right, monkeypatch):
    found = loaded(frame, f"y ~ {right}")
    monkeypatch.setattr(recipe, "SPARSE_COLUMNS", np.inf)
    dense = loaded(frame, f"y ~ {right}")
    assert found.encoding.terms == dense.encoding.terms
    assert found.X.nnz == np.count_nonzero(dense.X)
    assert_array_equal(found.X.toarray(), dense.X)


def test_thirty_thousand_levels_fit_predict_and_save(tmp_path):
    frame = shops(90_000, 30_000)
    fit = jl.fit(frame, "y ~ a + shop", **RIDGE)
    codes = pd.Categorical(frame.shop).codes
    dummies = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    X = sparse.hstack([frame[["a"]].to_numpy(), dummies[:, 1:]])
    by_hand = jl.fit(X, frame.y, **RIDGE)
    assert_allclose(fit.theta, by_hand.theta, atol=1e-9)
    fit.save(tmp_path / "model.json")
    assert_allclose(jl.load(tmp_path / "model.json").predict_proba(frame), by_hand.predict_proba(X))


def test_files_stream_and_gaps_keep_their_places(frame, tmp_path):
    frame = frame.assign(a=frame.a.where(frame.index % 50 > 0))
    frame.to_csv(path := tmp_path / "shops.csv", index=False)
    with load(path, FORMULA, DataOptions(missing="drop", memory_limit="50kB")) as dataset:
        assert dataset.streamed
        assert sparse.issparse(dataset.X[:10])
    fit = jl.fit(path, FORMULA, missing="drop", memory_limit="50kB", **RIDGE)
    whole = jl.fit(frame.dropna(), FORMULA, **RIDGE)
    assert_allclose(fit.theta, whole.theta, atol=1e-6)
    proba = fit.predict_proba(path)
    assert_array_equal(np.isnan(proba[:, 0]), frame.a.isna())
    assert_allclose(proba[frame.a.notna()], whole.predict_proba(frame.dropna()), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The best penalty")
def test_later_calls_agree_with_a_dense_design(frame, monkeypatch):
    def results():
        fit = jl.fit(frame, FORMULA, **RIDGE)
        steps = {"solver": "gradient", "batch_size": 500, "max_steps": 3, "stop_early": False}
        with pytest.warns(jl.FitWarning, match="did not converge"):
            minibatch = jl.fit(frame, FORMULA, **RIDGE, **steps)
        return (
            fit.margins().table.estimate,
            fit.design(frame[:9]).to_numpy(),
            fit.evaluate(frame).log_loss,
            jl.cross_validate(frame, FORMULA, penalties=[0.1, 0.01], folds=2).fit.theta,
            minibatch.theta,
        )

    found = results()
    monkeypatch.setattr(recipe, "SPARSE_COLUMNS", np.inf)
    for ours, dense in zip(found, results(), strict=True):
        assert_allclose(ours, dense, atol=1e-5)
