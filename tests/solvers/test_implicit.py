"""Derivatives of `solve` against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlogit as jl
from tests import samples
from tests.kkt import correlated

pytestmark = pytest.mark.usefixtures("x64")


def arguments(X, n_scores, **more):
    rng, (n, d) = np.random.default_rng(0), X.shape
    offset = rng.normal(0, 0.2, n if n_scores == 1 else (n, n_scores))
    varied = {"weights": rng.uniform(0.5, 2, n), "penalty_factor": rng.uniform(0.5, 2, d)}
    return {"X": X, "offset": offset, "penalty": 0.03} | varied | more


def check_each_argument(y, given, **fixed):
    def summary(given):
        solved = jl.solve(y=y, tol=1e-12, **given, **fixed)
        mix = jnp.cos(jnp.arange(solved.coef.size)) @ solved.coef.ravel()
        return mix + jnp.sin(solved.intercept).sum() + 3 * solved.objective

    function, rng = jax.jit(jax.value_and_grad(summary)), np.random.default_rng(1)
    gradients = function(given)[1]
    for name, value in given.items():
        move = 1e-6 * rng.normal(size=np.shape(value))
        up, down = (function(given | {name: value + sign * move})[0] for sign in (1, -1))
        assert np.sum(gradients[name] * move) == pytest.approx(float(up - down) / 2, rel=1e-4), name


def test_an_elastic_net_with_zeros():
    X, y = samples.binary()
    check_each_argument(y, arguments(X, 1, l1_ratio=0.9))


def test_a_lasso_of_four_classes():
    X, y = samples.multinomial(classes=4)
    given = arguments(X, 4, penalty=0.004)
    check_each_argument(y, given, l1_ratio=1, likelihood="multinomial", n_classes=4)


def test_a_ridge_too_wide_for_a_hessian():
    X, y = correlated(40, 2100)
    check_each_argument(y, arguments(X, 1))


def test_forward_mode_under_vmap_is_the_optimum_s_for_any_solver_and_nan_short_of_it():
    X, y = samples.binary()

    def tangent(max_steps):
        def coef(penalty):
            return jl.solve(X, y, penalty=penalty, solver="gradient", max_steps=max_steps).coef

        return jax.jvp(coef, (0.1,), (1.0,))[1]

    early, converged = jax.vmap(tangent)(np.array([2, 5000]))
    theta = samples.parameters(jl.fit(X, y, penalty=0.1, standardize=False))
    hessian = -jl.closed_form.zero_one_hessian(theta, samples.with_ones(X), y) / len(y)
    expected = -np.linalg.solve(hessian + np.diag([0] + [0.1] * 4), np.append(0, theta[1:]))
    np.testing.assert_allclose(converged, expected[1:], rtol=1e-6)
    assert np.isnan(early).all()


def test_the_second_derivative():
    X, y = samples.binary()
    slope = jax.grad(lambda penalty: jl.solve(X, y, penalty=penalty).coef[0])
    both = jax.jit(lambda penalty: jax.jvp(slope, (penalty,), (1.0,)))
    assert both(0.1)[1] == pytest.approx(float(both(0.1001)[0] - both(0.0999)[0]) / 2e-4, rel=1e-4)


def test_the_learning_rate_of_a_run_that_stops_short_has_no_derivative():
    X, y = samples.binary()

    def final(rate, max_steps):
        return jl.solve(X, y, solver="gradient", learning_rate=rate, max_steps=max_steps).objective

    assert np.isnan(jax.grad(final)(1.0, 5))
    assert jax.grad(final)(1.0, 5000) == 0
