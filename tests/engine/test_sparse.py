import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import jaxlogit as jl
from tests.samples import binary, multinomial


def thinned(X):
    X = X * (abs(X) > 1)
    X[:, 0] += 1.7e9  # a full column, far from its origin
    return X


@pytest.mark.parametrize("make", [binary, multinomial])
@pytest.mark.parametrize(
    "keywords", [{}, {"penalty": 0.01}, {"solver": "lbfgs"}, {"solver": "newton"}]
)
def test_sparse_equals_dense(make, keywords):
    X, y = make()
    X, weights = thinned(X), np.arange(len(y)) % 3
    dense, fit = (jl.fit(Z, y, weights=weights, **keywords) for Z in (X, sparse.csc_matrix(X)))
    assert_allclose(fit.coef, dense.coef, atol=1e-7)
    assert_allclose(fit.predict_proba(sparse.coo_array(X)), dense.predict_proba(X), atol=1e-6)


def test_sparse_rows_are_diagnosed_and_summarised():
    X, y = binary()
    X = thinned(X)
    X[:, 2], X[:, 3] = 2 * X[:, 1], (np.arange(len(y)) < 30) * y
    with pytest.warns(jl.FitWarning, match="separated"):
        dense, fit = (jl.fit(Z, y) for Z in (X, sparse.csr_array(X)))
    assert (fit.aliased, fit.separated) == (("x2",), ("x3",))
    assert_allclose(fit.summary().table.std_error, dense.summary().table.std_error, rtol=1e-6)


def test_a_wide_matrix_is_never_dense():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 50_000), density=2e-4, format="csr", rng=rng)
    y = rng.random(20_000) < expit(X @ rng.normal(size=50_000))
    tracemalloc.start()
    fit = jl.fit(X, y, penalty=1e-3, standardize=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    gradient = (expit(X @ fit.coef + fit.intercept) - y) @ X / len(y) + 1e-3 * fit.coef
    assert abs(gradient).max() < 1e-10
