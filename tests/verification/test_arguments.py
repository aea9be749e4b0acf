"""Slips that the given arguments hide, and right derivations that rely on their domains."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import softplus
from scipy.special import expit, softmax

import jaxlogit as jl

rng = np.random.default_rng(0)
w, X, y = np.array([0.2, -0.1, 0.4]), rng.normal(size=(40, 3)), rng.integers(2, size=40) * 1.0
ONES = np.ones(40)


def tempered(w, X, y, T=1.0, lam=0.0):
    return jnp.sum(y * (X @ w) / T - softplus(X @ w / T)) - lam * w @ w / 2


def residuals(w, X, y, T=1.0):
    return y - expit(X @ w / T)


def weighted(beta, c, t, A):
    return jnp.sum(c * (softplus(A @ beta) - t * (A @ beta))) / c.sum()


def prior(w, settings):
    shift = w - settings["mean"]
    return settings["strength"] * shift @ jnp.linalg.solve(settings["cov"], shift) / 2


SETTINGS = {"mean": np.zeros(3), "cov": np.eye(3), "strength": 0.0}
HIDDEN = [
    (tempered, (w, X, y, 1.0), lambda w, X, y, T: X.T @ residuals(w, X, y, T), "factor of 1/T."),
    (
        tempered,
        (w, X, y, 1),
        lambda w, X, y, T: X.T @ residuals(w, X, y, 1 / T) * T,
        "1/T in place",
    ),
    (
        tempered,
        (w, X, y),
        lambda w, X, y, T=1.0, lam=0.0: X.T @ residuals(w, X, y, T) - lam * w,
        "lacks a factor of 1/T outside its ridge penalty. This shows at T = 0.63",
    ),
    (
        tempered,
        (w, X, y, 1.0, 0.1),
        lambda w, X, y, T, lam: X.T @ residuals(w, X, y, T) / T - 0.1 * w,
        "does not depend on lam",
    ),
    (
        weighted,
        (w, ONES, y, X),
        lambda b, c, t, A: -A.T @ (c**2 * residuals(b, A, t)) / c.sum(),
        "has c^2 in place of c",
    ),
    (
        weighted,
        (w, ONES, y, X),
        lambda b, c, t, A: -A.T @ (c * residuals(b, A, t)) / 40,
        "by the sum of c",
    ),
    (
        weighted,
        (w, ONES, y, X),
        lambda b, c, t, A: -A.T @ residuals(b, A, t) / 40,
        "does not depend on c",
    ),
    (
        prior,
        (w, SETTINGS),
        lambda w, s: s["strength"] * s["cov"] @ (w - s["mean"]),
        "1/settings['cov'] in place",
    ),
    (lambda z, T: softplus(z / T), (0.3, 1.0), lambda z, T: expit(z / T), "factor of 1/T."),
    (
        lambda z, gamma: jnp.exp(gamma * z),
        (0.3, 2.0),
        lambda z, g: g * g / 2 * np.exp(g * z),
        "at gamma = 1.26",
    ),
]


@pytest.mark.parametrize(("function", "args", "gradient", "words"), HIDDEN)
def test_a_slip_that_the_given_arguments_hide_is_named(function, args, gradient, words):
    report = jl.verify(function, args, gradient=gradient)
    assert words in report.findings[0]
    assert not report.algebra_ok


def binomial(w, X, k, m):
    return jnp.sum(k * (X @ w) - m * softplus(X @ w))


def checked_probability(z, keep):
    assert 0 <= keep <= 1
    return keep * expit(z)


RIGHT = {
    "temperature": (tempered, (w, X, y, 1), lambda w, X, y, T: X.T @ residuals(w, X, y, T) / T),
    "prior": (
        prior,
        (w, SETTINGS),
        lambda w, s: s["strength"] * np.linalg.solve(s["cov"], w - s["mean"]),
    ),
    "labels of one class": (
        lambda w, A, t: tempered(w, A, t),
        (w, X, ONES),
        lambda w, A, t: A.T @ np.where(t == 1, expit(-A @ w), -expit(A @ w)),
    ),
    "one label": (
        lambda z, clicked: clicked * z - softplus(z),
        (0.3, 1.0),
        lambda z, c: (2 * c - 1) * expit((1 - 2 * c) * z),
    ),
    "the number of rows": (
        lambda w, X, y, N: tempered(w, X, y) / N,
        (w, X, y, 40.0),
        lambda w, X, y, N: X.T @ residuals(w, X, y) / len(y),
    ),
    "trials": (
        binomial,
        (w, X, y, ONES),
        lambda w, X, k, m: X.T @ k - (r := X.repeat(m.astype(int), axis=0)).T @ expit(r @ w),
    ),
    "a count": (
        lambda z, n: n * (n - 1) / 2 * z**2,
        (0.3, 5.0),
        lambda z, n: math.comb(int(n), 2) * 2 * z,
    ),
    "the number of classes": (
        lambda z, K: jax.nn.log_softmax(z).sum() / K,
        (w, 3.0),
        lambda z, K: 1 / K - softmax(z),
    ),
    "one-hot labels": (
        lambda W, X, T: -jnp.sum(T * jax.nn.log_softmax(X @ W)),
        (X[:3], X[3:6], np.eye(3)),
        lambda W, X, T: X.T @ (softmax(X @ W, axis=1) - T),
    ),
    "a probability": (lambda z, keep: keep * softplus(z), (0.3, 1.0), checked_probability),
    "a distribution": (
        lambda z, q: -q @ jax.nn.log_softmax(z),
        (w, np.ones(3) / 3),
        lambda z, q: softmax(z) - q,
    ),
    "a mask": (
        lambda w, used: binomial(w, X, used * y, used),
        (w, ONES),
        lambda w, used: X[used == 1].T @ residuals(w, X, y)[used == 1],
    ),
    "a flag": (
        lambda z, on: jnp.sin(z) + on * z**2,
        (0.3, 0),
        lambda z, on: np.cos(z) + (2 * z if on else 0),
    ),
    "a branch": (
        lambda z, lam: np.sqrt(lam) * z**2 if lam > 0 else z,
        (0.3, 1.0),
        lambda z, lam: 2 * lam**0.5 * z,
    ),
    "a statistic of the data": (
        lambda w, X, y, Xty: tempered(w, X, y),
        (w, X, y, X.T @ y),
        lambda w, X, y, Xty: Xty - X.T @ expit(X @ w),
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_derivation_may_rely_on_an_arguments_domain(case):
    function, args, gradient = RIGHT[case]
    report = jl.verify(function, args, gradient=gradient)
    assert report.ok, report


def test_the_report_says_what_was_varied_and_what_was_assumed():
    function, args, gradient = RIGHT["temperature"]
    assert jl.verify(function, args, gradient=gradient).passed[1].endswith("other values of T.")
    function, args, gradient = RIGHT["one label"]
    assert "only if clicked is a label" in jl.verify(function, args, gradient=gradient).notes[0]


def test_an_overflow_does_not_hide_a_lost_factor():
    def naive(w, X, y, T):
        return X.T @ (y - np.exp(X @ w / T) / (1 + np.exp(X @ w / T)))

    report = jl.verify(tempered, (w, X, y, 1.0), gradient=naive)
    assert "lacks a factor of 1/T" in report.findings[0]
    assert "also overflows" in report.findings[1]
    assert not report.overflows
