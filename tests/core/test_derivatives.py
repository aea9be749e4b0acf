"""Blocked derivatives, whole-function autodiff and the closed forms must all agree."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit import closed_form, likelihoods
from jaxlogit.core.derivatives import EXACT, assemble, derivatives
from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows
from tests.samples import binary, multinomial, with_ones

pytestmark = pytest.mark.usefixtures("x64")


@jax.jit
def blocked(rows, likelihood, theta):
    return rows.sum(derivatives, likelihood, EXACT, theta)


# 20,001 rows of 3 classes is a shape that JAX 0.10.2 miscompiles.
@pytest.mark.parametrize("n", [7, 1024, 20_001])
@pytest.mark.parametrize("name", ["zero_one", "plus_minus", "multinomial"])
def test_three_routes_to_each_derivative(name, n):
    is_multinomial = name == "multinomial"
    X, y = multinomial(n, 3) if is_multinomial else binary(n, 3)
    y = 2 * y - 1 if name == "plus_minus" else y
    w = np.random.default_rng(1).normal(size=(2, 4) if is_multinomial else 4)
    theta = np.vstack([w, np.zeros(4)]) if is_multinomial else w[None]
    sums = blocked(Rows(X, y, np.ones(n)), Likelihood.named(name, 3), theta)
    gradient = -sums.gradient.ravel()[: w.size].reshape(w.shape)
    hessian = -assemble(sums.curvature)[: w.size, : w.size].reshape(w.shape * 2)

    whole, args = getattr(likelihoods, name), (w, with_ones(X), y)
    assert_allclose(-sums.loss, whole(*args), rtol=1e-10)
    assert_allclose(gradient, jax.jit(jax.grad(whole))(*args), rtol=1e-10)
    assert_allclose(hessian, jax.jit(jax.hessian(whole))(*args), rtol=1e-10)
    assert_allclose(gradient, getattr(closed_form, f"{name}_gradient")(*args), rtol=1e-10)
    assert_allclose(hessian, getattr(closed_form, f"{name}_hessian")(*args), rtol=1e-10)


def test_the_objective_is_the_formula():
    X, y = binary()
    rng = np.random.default_rng(2)
    w, weights, offset, factor = rng.normal(size=4), rng.random(700), rng.random(700), rng.random(4)
    f = jl.objective(
        X, y, penalty=0.3, l1_ratio=0.4, penalty_factor=factor, weights=weights, offset=offset
    )
    z = X @ w + 0.7 + offset
    loss = np.average(np.logaddexp(0, z) - y * z, weights=weights)
    expected = loss + 0.3 * factor @ (0.4 * abs(w) + 0.3 * w**2)
    assert_allclose([f(w, 0.7), f((w, 0.7))], expected, rtol=1e-13)


def test_the_objective_ignores_whatever_a_row_without_weight_holds():
    X, y = binary()
    spoilt, labels, weights = X.copy(), y.copy(), np.ones(700)
    spoilt[0], labels[1], weights[:2] = np.nan, 7, 0
    masked, shorter = jl.objective(spoilt, labels, weights=weights), jl.objective(X[2:], y[2:])
    assert_allclose(jax.grad(masked)(np.ones(4)), jax.grad(shorter)(np.ones(4)), rtol=1e-12)
