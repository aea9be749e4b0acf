import tracemalloc

import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxlogit as jl


def own_softmax(scores, label):
    return jax.nn.log_softmax(scores)[label]


@pytest.mark.parametrize("likelihood", [None, jl.Likelihood(own_softmax, "classes")])
def test_a_ridge_fit_holds_no_matrix_over_the_classes_for_each_row(likelihood):
    rng, n, K = np.random.default_rng(0), 3000, 300
    X, y = rng.normal(size=(n, 5)), np.arange(n) % K
    X[:, 0] += y / K
    tracemalloc.start()
    fit = jl.fit(X, y, penalty=0.01, standardize=False, likelihood=likelihood)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    residuals = softmax(X @ fit.coef.T + fit.intercept, axis=1) - np.eye(K)[y]
    assert abs(residuals.T @ X / n + 0.01 * fit.coef).max() < 1e-9
    assert peak < 256 * K * K * 8  # the least block of rows would take that


def test_classes_that_blocks_serve_badly_get_the_whole_hessian():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 30))
    y = np.digitize(8 * X[:, 0] + rng.logistic(size=4000) / 4, np.linspace(-12, 12, 19))
    fit, exact = (jl.fit(X, y, penalty=1e-7, solver=each) for each in ("auto", "newton"))
    assert fit.objective == pytest.approx(exact.objective, rel=1e-12)
    assert fit.steps < 200
