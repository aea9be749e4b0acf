"""Inputs on which a solver is tempted to stop early, or in the wrong place."""

import subprocess
import sys
import warnings

import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

import jaxlogit as jl
from tests.samples import TWO_GROUPS, groups, multinomial, parameters, two_groups, with_ones


def test_the_default_has_no_hidden_penalty():
    fit = jl.fit(*two_groups())
    assert fit.status == "converged"
    assert_allclose(parameters(fit), TWO_GROUPS, rtol=1e-9)
    assert fit.loglik == pytest.approx(-128.387597, abs=1e-6)


def test_the_error_shrinks_with_tol_in_any_row_order():
    rng = np.random.default_rng(0)
    X, y, order = rng.random((600, 300)), rng.integers(0, 2, 600), rng.permutation(600)
    loose, tight = (jl.fit(X, y, penalty=0.003, tol=tol) for tol in (1e-2, 1e-10))
    shuffled = jl.fit(X[order], y[order], penalty=0.003, tol=1e-10)
    assert_allclose(tight.coef, shuffled.coef, atol=1e-8)

    def gradient(fit):
        residual = expit(X @ fit.coef + fit.intercept) - y
        return abs(X.T @ residual / 600 + 0.003 * X.var(axis=0) * fit.coef).max()

    assert gradient(tight) < 1e-10 < gradient(loose) < 1e-2


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "gradient", optax.adam(0.01)])
def test_on_mixed_scales_a_solver_is_right_or_says_so(solver):
    rng = np.random.default_rng(1)
    X = np.column_stack(
        [rng.normal(5e4, 2e4, 5000), rng.normal(0.02, 0.005, 5000), rng.integers(0, 2, 5000)]
    )
    y = rng.random(5000) < expit(X @ [3e-5, 80, 0.7] - 3.4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jl.fit(X, y, solver=solver, max_steps=300)
    if solver in ("auto", "newton", "lbfgs"):
        assert fit.status == "converged"
        assert_allclose(parameters(fit), sm.Logit(y, with_ones(X)).fit(disp=0).params, rtol=1e-6)
    else:
        assert fit.status in ("max_steps", "diverged")
        assert fit.status in str(caught[-1].message)


@pytest.mark.parametrize("size", [8, 30, 500])
def test_newton_survives_an_offset_that_makes_it_overshoot(size):
    X, y = two_groups()
    fit = jl.fit(X, y, offset=size * X[:, 0])
    assert_allclose(parameters(fit), [TWO_GROUPS[0], TWO_GROUPS[1] - size], atol=1e-7)


def test_tiny_classes_without_columns():
    sizes = np.array([900, 60, 20, 10, 5, 3, 1, 1])
    fit = jl.fit({"y": np.repeat(np.arange(8), sizes)}, "y ~ 1")
    assert_allclose(fit.intercept, np.log(sizes), atol=1e-7)
    assert fit.loglik == pytest.approx(-445.655795, abs=1e-6)


def test_many_columns_and_classes_do_not_loosen_the_rule():
    X, y = multinomial(2000, 500, 15)
    fit, single = jl.fit(X, y, penalty=0.01), jl.fit(X.astype(np.float32), y, penalty=0.01)
    residual = softmax(X @ fit.coef.T + fit.intercept, axis=1) - np.eye(15)[y]
    assert abs(residual.T @ X / 2000 + 0.01 * X.var(axis=0) * fit.coef).max() < 1e-9
    assert single.loglik == pytest.approx(fit.loglik, rel=1e-6)


def test_rare_events():
    fit = jl.fit(*groups((0, 10, 100_000), (1, 20, 100_000)))
    assert_allclose(parameters(fit), [-9.210240, 0.693247], atol=1e-6)


@pytest.mark.parametrize(
    ("outlier", "solver"),
    [(1e8, "auto"), (1e8, "newton"), (1e14, "auto"), (1e14, "newton"), (1e38, "auto")],
)
def test_a_huge_outlier_is_not_separation(outlier, solver):
    data = groups((0, 30, 100), (1, 60, 100), (outlier, 1, 1))
    assert_allclose(parameters(jl.fit(*data, solver=solver)), TWO_GROUPS, atol=1e-7)
    ridge = jl.fit(*data, solver=solver, penalty=1e-10, standardize=False)
    assert_allclose(parameters(ridge), TWO_GROUPS, atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs"])
@pytest.mark.parametrize(("scale", "origin"), [(1e-8, 0), (1e8, 0), (1, 1.7e9), (1e3, -1e12)])
def test_scale_and_origin_change_nothing(scale, origin, solver):
    X, y = two_groups()
    fit = jl.fit(X * scale + origin, y, solver=solver)
    assert fit.aliased == ()
    assert fit.coef[0] * scale == pytest.approx(TWO_GROUPS[1], rel=1e-8)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("garbage", [1e30, 1e300])
def test_rows_without_weight_may_be_most_and_hold_anything(garbage, layout):
    X, y = groups((0, 30, 100), (garbage, 250, 500), (1, 60, 100))
    counts = X[:, 0] <= 1
    assert_allclose(parameters(jl.fit(layout(X), y, counts=counts)), TWO_GROUPS, atol=1e-7)
    ridge = jl.fit(layout(X), y, counts=counts, penalty=0.1)
    assert_allclose(parameters(ridge), [-0.647003, 0.873303], atol=1e-6)


def test_small_integers_do_not_wrap():
    X, y = two_groups()
    fit = jl.fit((50 + 200 * X).astype(np.uint8), y)
    assert_allclose(parameters(fit), [-1.160489, 0.00626381], rtol=1e-6)


def test_a_fresh_process_gets_float64_and_keeps_its_settings():
    script = """
import sys, jax, numpy as np, jaxlogit as jl
x = np.repeat([0.0, 1.0], 100)[:, None] + 1.7e9
print(jl.fit(x, np.arange(200) % 100 < np.repeat([30, 60], 100)).coef[0])
print(jax.config.jax_enable_x64, [m for m in ("pandas", "optax", "sklearn") if m in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    slope, rest = done.stdout.splitlines()
    assert float(slope) == pytest.approx(TWO_GROUPS[1], rel=1e-8)
    assert rest == "False []"


def test_too_few_steps_and_too_long_steps_are_reported():
    with pytest.warns(jl.FitWarning, match="max_steps"):
        fit = jl.fit(*two_groups(), max_steps=1)
    assert (fit.status, fit.steps) == ("max_steps", 1)
    with pytest.warns(jl.FitWarning, match="diverged"):
        jl.fit(*two_groups(), solver="gradient", learning_rate=500.0, max_steps=20)
