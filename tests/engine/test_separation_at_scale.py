"""A search of a few rows, and one with sparse Hessians, end as the plain search of all does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogit as jl
from jaxlogit.engine import tuning
from jaxlogit.engine.elimination import Eliminated

ALL = ("Intercept", "x0", "x1", "x2", "x3")


def quietly(*args, **keywords):
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        return jl.fit(*args, **keywords)


def assert_same(got, want, data):
    assert (got.status, got.aliased, got.separated) == (want.status, want.aliased, want.separated)
    assert got.objective == pytest.approx(want.objective, abs=1e-9)
    assert_allclose(got.predict_proba(data), want.predict_proba(data), atol=1e-6, equal_nan=False)


def tall(kind, classes, n=20_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    X[:, 3] = np.arange(n) % 500 == 2
    X = np.round(X) if kind == "ties" else X
    z, noise = X[:, :2] @ [[1, 0, 2], [-1, 0, 1]], rng.gumbel(size=(n, 3))
    y = (z + {"complete": 0, "ties": 1e-3, "near": 5e-3}.get(kind, 1) * noise)[:, :classes].argmax(
        1
    )
    if kind in ("dummy", "exception"):
        y[X[:, 3] == 1] = 0
        y[[2, 502]] = (1, classes - 1) if kind == "exception" else 0
    if kind == "reference":
        y = np.where(X[:, 0] > 1, 2, y % 2)
    return X, y


@pytest.mark.parametrize(
    ("kind", "classes", "separated"),
    [
        *(("complete", classes, ALL) for classes in (2, 3)),
        *(("dummy", classes, ("x3",)) for classes in (2, 3)),
        *(("exception", classes, ()) for classes in (2, 3)),
        ("ties", 2, ("x0", "x1")),
        ("reference", 3, ALL),
        ("near", 2, None),
    ],
)
def test_a_few_rows_find_what_all_do(kind, classes, separated, monkeypatch):
    X, y = tall(kind, classes)
    got = quietly(X, y)
    assert separated is None or got.separated == separated
    monkeypatch.setattr(tuning, "WORKING_ROWS", len(y))
    assert_same(got, quietly(X, y), X[::7])


def test_a_row_with_both_outcomes_outside_the_few_ends_a_separation():
    X, y = tall("dummy", 2)
    successes = 2 * y
    successes[502] = 1
    assert jl.fit(X, successes, trials=2).status == "converged"


@pytest.mark.parametrize("seed", range(4))
def test_a_dummy_that_separates_early_hides_no_complete_separation(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 4))
    X[:, 3] = rng.random(len(X)) < 0.01
    y = X @ [1, 1, 1, 12] > 0
    fit = quietly(X, y)
    assert fit.separated == ALL
    assert fit.loglik > -1e-9


def shops(levels, classes=2):
    """Every shop has every class, but for shops 5 and 8."""
    rng, n = np.random.default_rng(0), 12 * levels
    shop, y = np.arange(n) % levels, rng.integers(classes, size=n)
    y[: classes * levels] = np.arange(classes).repeat(levels)
    y[shop == 5], y[shop == 8] = 0, classes - 1
    others = {"x": rng.normal(size=n) + y, "year": rng.integers(2000, 2020, n), "town": shop % 7}
    return pd.DataFrame({"shop": shop, "day": rng.integers(40, size=n), "y": y, **others})


@pytest.mark.parametrize(
    ("right", "classes", "model"),
    [
        ("C(shop) + C(day)", 2, {}),
        ("C(shop, contr.treatment(5))", 2, {}),
        ("C(town) + C(shop)", 2, {}),
        ("C(shop) + year + I(year**2) + I(year**3)", 2, {}),
        ("C(shop)", 2, {"penalty": 0.01, "penalty_factor": {"shop": 0}}),
        ("C(shop)", 2, {"likelihood": "probit"}),
        ("C(shop)", 3, {"likelihood": "ordinal"}),
        ("C(shop)", 3, {}),
    ],
)
def test_sparse_hessians_find_what_dense_ones_do(right, classes, model, monkeypatch):
    frame = shops(270, classes)
    got = quietly(frame, f"y ~ x + {right}", **model)
    assert got.status == "separated"
    monkeypatch.setattr(tuning, "SPARSE_GRAM", np.inf)
    assert_same(got, quietly(frame, f"y ~ x + {right}", **model), frame)


def test_two_of_three_thousand_levels_are_named():
    frame = shops(3000)
    fit = quietly(frame, "y ~ x + C(shop)")
    assert fit.separated == ("C(shop)[T.5]", "C(shop)[T.8]")
    rest = jl.fit(frame[~frame.shop.isin([5, 8])], "y ~ x + C(shop)")
    assert (fit.loglik, fit.coef[0]) == pytest.approx((rest.loglik, rest.coef[0]), rel=1e-8)


def test_elimination_solves_and_leaves_only_the_smaller_factor():
    frame = shops(200)
    X = pd.get_dummies(frame[["x", "day", "shop"]], columns=["day", "shop"]).to_numpy(float)
    matrix, vector = X.T @ X + np.eye(X.shape[1]), np.cos(np.arange(X.shape[1]))
    found = Eliminated.of(sparse.csr_array(matrix))
    assert len(found.rest) == 41
    assert_allclose(found.solve(vector), np.linalg.solve(matrix, vector), atol=1e-12)
