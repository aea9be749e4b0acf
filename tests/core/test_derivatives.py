"""Blocked derivatives, whole-function autodiff and the closed forms must all agree."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit import closed_form, likelihoods
from jaxlogit.core.derivatives import derivatives
from jaxlogit.core.layout import Layout
from jaxlogit.core.model import Likelihood
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import Rows
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import RowValues, Source
from tests.samples import binary, multinomial, with_ones

pytestmark = pytest.mark.usefixtures("x64")


def summed(rows, model, theta):
    layout = Layout(model.n_scores, rows.X.shape[1] + 1, model.n_params)
    return rows.sum(derivatives, model, layout, HESSIAN, theta)


def compiled(X, y, model, theta):
    return jax.jit(summed)(Rows(X, y, np.ones(len(y))), model, theta)


def by_blas(X, y, model, theta):
    values = RowValues(y, None, None).part
    return summed(Source(X, values, Frame(np.zeros(X.shape[1]))), model, theta)


# 20,001 rows of 3 classes is a shape that JAX 0.10.2 miscompiles.
@pytest.mark.parametrize("n", [7, 1024, 20_001])
@pytest.mark.parametrize("name", ["zero_one", "plus_minus", "multinomial"])
@pytest.mark.parametrize("blocked", [compiled, by_blas])
def test_three_routes_to_each_derivative(blocked, name, n):
    is_multinomial = name == "multinomial"
    X, y = multinomial(n, 3) if is_multinomial else binary(n, 3)
    w = np.random.default_rng(1).normal(size=(2, 4) if is_multinomial else 4)
    theta = np.append(w, np.zeros(4)) if is_multinomial else w
    sums = blocked(X, y, RowModel.of(Likelihood.of(name), 2 + is_multinomial, {}), theta)
    gradient = -sums.gradient[: w.size].reshape(w.shape)
    hessian = -sums.hessian.matrix()[: w.size, : w.size].reshape(w.shape * 2)

    y = 2 * y - 1 if name == "plus_minus" else y
    whole, args = getattr(likelihoods, name), (w, with_ones(X), y)
    assert_allclose(-sums.loss, whole(*args), rtol=1e-10)
    assert_allclose(gradient, jax.jit(jax.grad(whole))(*args), rtol=1e-10)
    assert_allclose(hessian, jax.jit(jax.hessian(whole))(*args), rtol=1e-10)
    assert_allclose(gradient, getattr(closed_form, f"{name}_gradient")(*args), rtol=1e-10)
    assert_allclose(hessian, getattr(closed_form, f"{name}_hessian")(*args), rtol=1e-10)


@pytest.mark.parametrize("blocked", [compiled, by_blas])
def test_parameters_add_a_border_to_the_hessian(blocked):
    def row(scores, label, heat, lean):
        return jax.nn.log_softmax(jax.numpy.exp(heat) * scores + lean * scores[0] ** 2)[label]

    def whole(theta):
        scores = with_ones(X) @ theta[:12].reshape(3, 4).T
        return -jax.vmap(row, (0, 0, None, None))(scores, y, theta[12], theta[13:]).sum()

    X, y = multinomial(50, 3)
    theta, params = np.cos(np.arange(16)) / 2, {"heat": 0.0, "lean": np.zeros(3)}
    sums = blocked(X, y, RowModel.of(jl.Likelihood(row, "classes", params), 3, params), theta)
    assert_allclose(sums.gradient, jax.jit(jax.grad(whole))(theta), atol=1e-11)
    assert_allclose(sums.hessian.matrix(), jax.jit(jax.hessian(whole))(theta), atol=1e-11)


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


@pytest.mark.parametrize("blocked", [compiled, by_blas])
@pytest.mark.parametrize("label", [0, 1, 2])
def test_a_softmaxs_curvature_keeps_its_tails_whatever_the_label(blocked, label):
    scores = np.array([-300.0, 60.0, 0.0])
    theta, p = np.c_[scores, np.zeros(3)].ravel(), np.exp(scores - 60)
    model = RowModel.of(Likelihood.of("multinomial"), 3, {})
    hessian = blocked(np.zeros((1, 1)), np.array([label]), model, theta).hessian.matrix()
    expected = -np.outer(p, p)
    np.fill_diagonal(expected, [p[0], p[2], p[2]])
    assert_allclose(hessian[::2, ::2], expected, rtol=1e-12)
