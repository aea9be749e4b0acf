"""Every route, forced on the same hard inputs and likelihoods, must end in the same verdict."""

from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogit as jl
from jaxlogit.core.row_derivatives import Request
from jaxlogit.data.load import load
from jaxlogit.engine import tuning
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.path import follow
from jaxlogit.engine.plan import Plan
from jaxlogit.engine.problem import Problem
from jaxlogit.options import DataOptions, ModelOptions
from tests.samples import flipped, flipped_row, focal_row, multinomial, signal

SINGLE = Request("full", single=True)
SMOOTH = {
    "newton": Plan("newton", False),
    "float32": Plan("preconditioned", False, SINGLE),
    "sampled": Plan("preconditioned", False, SINGLE, stride=3, starts_on_sample=True),
    "diagonal": Plan("preconditioned", False, Request("diagonal")),
    "per_class": Plan("preconditioned", False, Request("per_class", single=True)),
    "compiled": Plan("preconditioned", False, SINGLE, compiles_pass=True),
}
LASSO = {
    "proximal": Plan("proximal_newton", False),
    "working_set": Plan("working_set", False),
    "sampled_set": Plan("working_set", False, stride=3, starts_on_sample=True),
}
LIKELIHOODS = {
    "logistic": (None, lambda: signal(6000)),
    "cloglog": ("cloglog", lambda: signal(6000)),
    "focal": (focal_row, lambda: signal(6000)),
    "noisy": (jl.Likelihood(flipped_row, params={"noise": -3.0}), lambda: flipped(6000)),
    "classes": (None, lambda: multinomial(6000, 3)),
    "ordinal": ("ordinal", lambda: multinomial(6000, 3)),
}
INPUTS = ["outlier", "units", "weights", "aliased", "separated", "near_collinear"]


def hardened(kind, X, y):
    rng, X, weights = np.random.default_rng(1), X.copy(), None
    top = np.flatnonzero(y == (y.max() if y.max() == 1 else 0))
    if kind == "outlier":
        X[top[0], 0] = 1e14
    elif kind == "units":
        X = X * [1e-9, 1e3, 1e12] + [0, 1.7e9, 0]
    elif kind == "weights":
        X[:, 2], weights = np.arange(len(y)) < 30, rng.lognormal(0, 3, len(y))
    elif kind == "aliased":
        X[:, 2] = X[:, 0] - X[:, 1]
    elif kind == "separated":
        X[:, 2] = np.isin(np.arange(len(y)), top[:5])
    else:
        X[:, 2] = X[:, 0] + 1e-6 * X[:, 2]
    return X, y, weights


def fitted(name, kind, chosen, as_stored=np.asarray, **model):
    likelihood, make = LIKELIHOODS[name]
    X, y, weights = hardened(kind, *make())
    with host_settings(), load(as_stored(X), y, DataOptions(weights=weights)) as dataset:
        found = fit_one(Problem.of(dataset, ModelOptions(likelihood, **model)), chosen=chosen)
        return jl.Fit.of(found), X


@cache
def by_newton(name, kind):
    return fitted(name, kind, SMOOTH["newton"])


def assert_same(got, want, X):
    assert (got.status, got.aliased, got.separated) == (want.status, want.aliased, want.separated)
    assert got.objective == pytest.approx(want.objective, abs=1e-9)
    assert_allclose(got.predict_proba(X), want.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_smooth_routes_agree(name, kind, monkeypatch):
    monkeypatch.setattr(tuning, "TALL_CELLS", 2**10)
    want, X = by_newton(name, kind)
    assert want.status == ("separated" if kind == "separated" else "converged")
    for route, chosen in SMOOTH.items():
        # Parameters have no class; and on 30 wildly weighted rows, this likelihood has two peaks.
        is_unsuited = route == "per_class" and want.params
        if not is_unsuited and (name, route, kind) != ("noisy", "sampled", "weights"):
            assert_same(fitted(name, kind, chosen)[0], want, X)
    assert_same(fitted(name, kind, None, sparse.csr_array)[0], want, X)
    monkeypatch.setattr(tuning, "COPIED_CELLS", 2**6)  # so that the rows are read in place
    assert_same(fitted(name, kind, None)[0], want, X)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("kind", ["outlier", "weights", "separated"])
@pytest.mark.parametrize("name", ["logistic", "focal", "classes", "ordinal"])
def test_penalised_routes_agree(name, kind, l1_ratio):
    model = {"l1_ratio": l1_ratio, "standardize": False}
    fits = [
        fitted(name, kind, each, penalty=0.01, **model)
        for route, each in (LASSO if l1_ratio else SMOOTH).items()
        if (name, route) != ("ordinal", "per_class")
    ]
    want, X = fits[0]
    assert want.status == "converged"
    for got, _ in fits[1:]:
        assert_same(got, want, X)
    likelihood, make = LIKELIHOODS[name]
    _, y, weights = hardened(kind, *make())
    model |= {"likelihood": likelihood, "weights": weights}
    path = jl.path(X, y, penalties=[0.1, 0.01, 0.001], **model)
    assert_allclose(path.coef[1], want.coef, atol=1e-5)
    if name in ("logistic", "classes"):
        assert_allclose(
            jl.sweep(X, y, grid={"penalty": [0.01]}, **model).coef[0], want.coef, atol=1e-6
        )


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("kind", ["outlier", "units", "weights", "aliased", "separated"])
@pytest.mark.parametrize("name", ["logistic", "cloglog", "classes"])
def test_a_lasso_needs_no_formed_hessian(name, kind, l1_ratio, monkeypatch):
    model = {"penalty": 0.003, "l1_ratio": l1_ratio, "standardize": kind == "units"}
    want, X = fitted(name, kind, LASSO["proximal"], **model)
    monkeypatch.setattr(tuning, "FORMED_HESSIAN", 0)
    monkeypatch.setattr(follow, "newton_cg", route := Mock(wraps=follow.newton_cg))
    for as_stored in (sparse.csr_array, np.asarray)[: 1 + (name == "classes")]:
        route.reset_mock()
        assert_same(fitted(name, kind, Plan("working_set", True), as_stored, **model)[0], want, X)
        assert route.called


@pytest.mark.parametrize("kind", [*INPUTS, "exempt", "repeated"])
@pytest.mark.parametrize("name", ["logistic", "focal", "classes", "ordinal"])
def test_a_wide_ridge_is_the_same_in_the_span_of_the_rows(name, kind, monkeypatch):
    likelihood, make = LIKELIHOODS[name]
    X, y, weights = hardened(kind, *(each[:60] for each in make()))
    X = np.hstack([X, np.random.default_rng(2).normal(size=(60, 300))])
    model = {"likelihood": likelihood, "weights": weights, "standardize": kind == "weights"}
    if kind == "exempt":
        model["penalty_factor"] = np.arange(303) % 200
    elif kind == "repeated":
        X[:10], model["weights"] = X[10:20], np.arange(60) % 9
    monkeypatch.setattr(follow, "RowSpan", route := Mock(wraps=follow.RowSpan))
    want = jl.fit(X, y, penalty=0.05, solver="newton", **model)
    assert_same(jl.fit(X, y, penalty=0.05, **model), want, X)
    path = jl.path(X, y, penalties=[1, 0.05, 0.01], **model)
    assert_allclose(path.coef[1], want.coef, atol=1e-5)
    assert_same(jl.fit(sparse.csr_array(X), y, penalty=0.05, **model), want, X)
    assert route.call_count == 3


@pytest.mark.parametrize("outlier", [1e12, 1e20, 1e40])
@pytest.mark.parametrize("keywords", [{}, {"tol": 1e-9}, {"max_steps": 1000}, {"solver": "newton"}])
def test_an_outlier_that_is_fitted_perfectly_hides_no_other_row(outlier, keywords):
    X, y = signal(2000)
    X[y.argmax(), 0], settings = outlier, {"standardize": False, **keywords}
    path = jl.path(X, y, penalties=[0.1, 0.01, 0.001], **settings)
    assert_allclose(path.coef[:, 0], [0.541, 0.861, 0.933], atol=5e-4)
    assert jl.fit(X, y, penalty=0.01, **settings).coef[0] == pytest.approx(0.861, abs=5e-4)
