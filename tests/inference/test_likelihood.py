"""Profiles, likelihood-ratio tests and Firth's fit."""

import numpy as np
import pytest
from scipy.special import expit

import jaxlogit as jl
from tests.samples import binary, groups, multinomial, parameters, probit, two_groups, with_ones

close = np.testing.assert_allclose
CRITICAL = 3.841458820694  # of chi-squared with one degree of freedom, at 95%


def test_the_likelihood_ratio_keeps_rising_where_wald_falls():
    for events, z, ratio in [(180, 12.16, 220.32), (199, 6.56, 326.46)]:
        X, y = groups((0, 40, 200), (1, events, 200))
        fit = jl.fit(X, y)
        test = jl.lr_test(jl.fit(X[:, :0], y), fit)
        close([fit.summary().table.statistic[1], test.statistic], [z, ratio], atol=0.005)
    slope = fit.summary(method="profile").table.iloc[1]
    close([slope.lower, slope.upper], [5.1387, 9.5604], atol=1e-4)
    close(slope.p_value, test.p_value, 1e-6)


@pytest.mark.filterwarnings("ignore:The classes are separated")
@pytest.mark.parametrize("separated", [False, True])
def test_holding_a_term_at_its_limit_costs_the_critical_deviance(separated):
    X, y = binary(n=40)
    if separated:
        X[:, 3] = y * (np.arange(40) < 12)
    fit = jl.fit(X + 1000, y)
    table = fit.summary(method="profile").table
    for limit in (table.lower[1], table.upper[1]):
        held = jl.fit(X[:, 1:], y, offset=limit * X[:, 0])
        close(2 * (fit.loglik - held.loglik), CRITICAL, 1e-6)
    assert np.isinf(table.upper[4]) == separated


def test_a_multinomial_profile_matches_the_table_of_counts():
    X, y = two_groups()
    y[::7] = 2
    table = jl.fit(X, y).summary(method="profile").table
    # The model is saturated, so a class against the reference is a binary model of its own.
    pair = jl.fit(X, y == 1, counts=y > 0).summary(method="profile").table
    columns = ["estimate", "statistic", "lower", "upper"]
    close(table.loc[table["class"] == 1, columns], pair[columns], 1e-6)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_lr_test_refuses_what_it_cannot_test():
    X, y = binary()
    large, x = jl.fit(X, y), X[:, :1]
    assert jl.lr_test(jl.fit(x + 2 * X[:, 1:2], y, offset=X[:, 2]), large).df == 3
    for small, message in [
        (jl.fit(x[1:], y[1:]), "different rows"),
        (jl.fit(x, y[::-1]), "labels differ"),
        (jl.fit(x, y, counts=1 + y), "counts differ"),
        (jl.fit(x[::-1], y), "not nested"),
        (jl.fit(x**2, y), "not nested"),
        (jl.fit(x, y, offset=x[:, 0] ** 2), "not nested"),
        (jl.fit(x, y, weights=1 + y), "sampling weights"),
        (jl.fit(x, y, penalty=0.1), "penalised"),
        (jl.fit(x, y, max_steps=1), "did not converge"),
        (jl.fit(x, y, firth=True), "Firth"),
        (large, "smaller first"),
    ]:
        with pytest.raises(ValueError, match=message):
            jl.lr_test(small, large)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    X, y = groups((0, 30, 100), (1, 8, 8))
    fit = jl.fit(X, y, firth=True)
    close(parameters(fit), [np.log(30.5 / 70.5), np.log(17 * 70.5 / 30.5)], 1e-9)
    assert (fit.status, fit.separated, fit.summary().method) == ("converged", (), "profile")
    assert 0 < fit.summary().table.lower[1] < fit.summary().table.upper[1] < np.inf
    close(jl.fit([0, 1], [30, 8], trials=[100, 8], firth=True).theta, fit.theta, 1e-9)
    close(jl.fit(X + 1.7e9, y, firth=True).coef, fit.coef, 1e-9)


def test_firth_solves_its_score_equations_on_small_and_separated_data():
    rng = np.random.default_rng(0)
    for seed in range(40):
        X = binary(n=rng.integers(6, 30), seed=seed)[0]
        y, offset = X[:, 0] > np.median(X[:, 0]), rng.normal(size=len(X))
        counts = rng.integers(1, 3, len(X))
        X[:, 3] = X[:, 1] + X[:, 2] + (1e-5 * X[:, 3] if seed % 2 else 0)
        fit = jl.fit(X, y, firth=True, counts=counts, offset=offset)
        assert fit.aliased == (() if seed % 2 else ("x3",))
        q, p = expit(np.outer([-1, 1], X @ fit.coef + fit.intercept + offset))
        spread = np.sqrt(counts * p * q)
        Q = np.linalg.qr(with_ones(X[:, : 3 + seed % 2]) * spread[:, None])[0]
        residuals = counts * np.where(y, q, -p) + (Q**2).sum(axis=1) * (0.5 - p)
        close(Q.T @ (residuals / spread), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("sample", "keywords", "message"),
    [
        (multinomial, {}, "two classes"),
        (binary, {"likelihood": probit}, "logistic likelihood only"),
        (binary, {"penalty": 0.1}, "penalty of its own"),
        (binary, {"solver": "gradient"}, "Leave out solver"),
    ],
)
def test_firth_refuses_other_models(sample, keywords, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(*sample(), firth=True, **keywords)
