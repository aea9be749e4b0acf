import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_ndtr, softmax

import jaxlogit as jl
from jaxlogit import likelihoods
from jaxlogit.verification import verify
from jaxlogit.verification.builtin import example_args
from jaxlogit.verification.targets import FunctionTarget


def value(w, X, y):
    return np.sum(y * (X @ w) - np.logaddexp(0, X @ w))


def gradient(w, X, y):
    return X.T @ (y - expit(X @ w))


def hessian(w, X, y, weight=lambda p: p * (1 - p)):
    return -(X.T * weight(expit(X @ w))) @ X


def blocks(W, X, y, within=lambda p: p * (1 - p), across=1):
    p = softmax(np.c_[X @ W.T, np.zeros(len(X))], axis=1)[:, :-1]
    weights = np.where(np.eye(len(W)), -within(p)[:, None], across * p[:, None] * p[:, :, None])
    return np.einsum("nkl,na,nb->kalb", weights, X, X)


def check(reference, value=None, gradient=None, hessian=None):
    with verify.float64():
        return verify.check(reference, value, gradient, hessian)


@cache
def reference(data):
    """Built once each: compiling is the whole cost of a check."""
    rng, function, args = np.random.default_rng(3), likelihoods.zero_one, example_args("zero_one")
    if data == "unscaled":  # 50,000 rows in mixed units, at the optimum
        X = (rng.normal(size=(50_000, 3)) + np.array([0, 3, 1])) * [1, 2e4, 1e-3]
        w, y = np.zeros(3), rng.integers(2, size=50_000)
        for _ in range(4):
            w -= np.linalg.solve(hessian(w, X, y), gradient(w, X, y))
        args = w, X, y
    elif data == "one row":
        args = np.float32([0, 0]), np.float32([[1, 0.3]]), [1]
    elif data == "classes":  # as many classes as features, so that no shape gives a slip away
        function = likelihoods.multinomial
        args = rng.normal(size=(3, 3)), rng.normal(size=(30, 3)), rng.integers(4, size=30)
    return FunctionTarget(function, args)


def finding(data="small", **candidate):
    (only,) = check(reference(data), **candidate).findings
    return only


@pytest.mark.parametrize("data", ["small", "unscaled", "one row"])
def test_right_forms_pass_and_a_stray_term_fails(data):
    report = check(reference(data), value, gradient, hessian)
    assert report.ok, report
    stray = finding(data, gradient=lambda w, X, y: gradient(w, X, y) + 1e-6 * w)
    assert "the difference is proportional to w (by 1e-06" in stray


BINARY_SLIPS = [
    ("value", lambda w, X, y: value(-w, X, y), "other label's probability"),
    ("gradient", lambda w, X, y: -gradient(-w, X, y), "other label's probability"),
    ("gradient", lambda *a: -gradient(*a), "gradient is -1 times the true one"),
    ("hessian", lambda *a: -hessian(*a), "Hessian is -1 times the true one"),
    ("hessian", lambda *a: hessian(*a, weight=np.square), "by p^2"),
    ("hessian", lambda *a: hessian(*a, weight=lambda p: p), "by p (or"),
    ("hessian", lambda w, X, y: -X.T @ X, "is the same at every w"),
    ("value", lambda w, X, y: value(w, X, y) - w[1:] @ w[1:], "ridge penalty"),
    ("gradient", lambda w, X, y: gradient(w, X, y) - np.sign(w), "lasso penalty"),
    ("hessian", lambda w, X, y: hessian(w, X, y) - np.eye(len(w)), "the identity (by -1"),
    ("hessian", lambda *a: np.diag(np.diag(hessian(*a))), "only the diagonal"),
    (
        "value",
        lambda w, X, y: np.sum(y * (X @ w) - np.log(1 + np.exp(X @ w))),
        "is right, but overflows above a score of 709.",
    ),
]


@pytest.mark.parametrize("data", ["small", "one row"])
@pytest.mark.parametrize(("kind", "candidate", "words"), BINARY_SLIPS)
def test_slips_are_named(data, kind, candidate, words):
    found = finding(data, **{kind: candidate})
    assert words in found
    assert "Apart from that" not in found


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (lambda *a: gradient(*a) * 50, "is N times the true one (N = 50)"),
        (lambda *a: gradient(*a) / -50, "is -1/N times"),
        (lambda w, X, y: gradient(w, X, y) / 50 - 0.1 * w, "(by -0.1). Apart from that, it is 1/N"),
        (lambda w, X, y: gradient(w, X, y) - np.r_[0, w[1:]], "in 3 of 4 entries"),
        (lambda w, X, y: gradient(w, X, y) + np.eye(4)[2] * w[0] ** 2, "the entry for w[2]"),
        (lambda w, X, y: gradient(w, X, y)[:, None], "shape (4, 1), where (4,) is expected"),
        (lambda w, X, y: gradient(w, X, y)[1:], "shape (3,), where (4,) is expected"),
        (lambda w, X, y: None, "returns None"),
        (lambda w, X, y: w * np.nan, "NaN"),
        (lambda w, X, y: X @ y, "raises an error at the given point"),
        (lambda w, X, y: X.T @ (y - expit(X @ w).clip(1e-7, 1 - 1e-7)), "look for clipping"),
        (lambda w, X, y: X.T @ (y - [1 / (1 + math.exp(-z)) for z in X @ w]), "score of 709"),
    ],
)
def test_a_faulty_gradient_is_described(candidate, words):
    assert words in finding(gradient=candidate)


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (lambda *a: blocks(*a, across=0), "cross-class blocks are missing"),
        (lambda *a: blocks(*a, across=-1), "wrong sign on its cross-class blocks"),
        (lambda *a: blocks(*a).transpose(1, 0, 3, 2), "class and feature axes swapped"),
        (lambda *a: blocks(*a).transpose(0, 2, 1, 3), "(class, class, feature, feature)"),
        (lambda *a: blocks(*a, within=np.square), "with p^2 in place of"),
        (lambda *a: blocks(*a, within=lambda p: p), "with p in place of"),
    ],
)
def test_multinomial_slips_are_named(candidate, words):
    assert words in finding("classes", hessian=candidate)


def test_the_built_in_conventions_are_stated_where_another_may_be_meant():
    for candidate in (lambda *a: gradient(*a) / -50, lambda w, X, y: X @ y):
        assert "sums over rows" in check(reference("small"), gradient=candidate).notes[0]
    assert not check(reference("small"), gradient=lambda *a: -gradient(*a)).notes


def test_a_function_may_branch_in_python_or_loop():
    def looped(x):
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, x))[1]

    assert jl.verify(looped, (1.0,), gradient=lambda x: 3 * x**2).ok
    assert jl.verify(lambda x: x**3 if x > 0 else -(x**3), (1.0,), lambda x: abs(x) ** 3).ok


def test_a_hessian_may_be_one_square_matrix():
    assert check(reference("classes"), hessian=blocks).ok
    assert check(reference("classes"), hessian=lambda *a: blocks(*a).reshape(9, 9)).ok


def test_a_candidate_may_overwrite_its_arguments():
    def careless(w, X, y):
        result = gradient(w, X, y)
        w[:], X[:], y[:] = 0, 0, 0
        return result

    assert check(reference("small"), gradient=careless, hessian=hessian).ok


def test_the_kink_at_zero_is_blamed_on_autodiff_and_not_on_the_candidate():
    def kinked(w, X, y):
        z = X @ w
        return jnp.sum(y * z - jnp.maximum(z, 0) - jnp.log1p(jnp.exp(-jnp.abs(z))))

    report = jl.verify(kinked, example_args("zero_one"), gradient=gradient)
    assert not report
    assert all("of kinked is wrong at exactly zero" in each for each in report.findings)
    assert "Your gradient matches" in repr(report)


def test_a_wrong_custom_rule_is_caught_with_no_candidate():
    f = jax.custom_jvp(lambda x: jnp.sin(x))
    f.defjvps(lambda dx, _, x: 1.0001 * jnp.cos(x) * dx)
    assert "finite differences disagree" in jl.verify(f, (0.3,)).findings[0]


def test_a_limited_domain_a_true_kink_and_a_pytree_in_float64():
    def f(p):
        return jnp.log(p["a"]).sum() + jnp.abs(p["b"])

    def right(p):
        assert p["a"].dtype == np.float64
        return {"a": 1 / p["a"], "b": np.sign(p["b"])}

    def curvature(p):
        zeros = np.zeros(6)
        return {"a": {"a": np.diag(-(p["a"] ** -2)), "b": zeros}, "b": {"a": zeros, "b": 0.0}}

    with jax.enable_x64(False):
        args = ({"a": np.full(6, 0.01, np.float32), "b": 0},)
        report = jl.verify(f, args, gradient=right, hessian=curvature)
        assert not jax.config.jax_enable_x64
    assert report.ok, report


@pytest.mark.parametrize(
    ("function", "args", "words"),
    [
        (None, (1,), "takes a JAX function first"),
        (likelihoods.zero_one, (np.eye(3, 2), np.ones(3), np.ones(2)), r"take \(w, X, y\)"),
        (jnp.sum, np.ones(2), "must be a tuple"),
        (jnp.sum, ([1, np.nan],), "all finite"),
        (lambda w: w, (np.ones(2),), "one float64 number"),
        (lambda w: np.exp(w).sum(), (np.ones(2),), "jax.numpy"),
        (lambda w: w * np.nan, (1,), "not finite at any probe"),
    ],
)
def test_what_cannot_be_checked_is_refused(function, args, words):
    with pytest.raises(ValueError, match=words):
        jl.verify(function, args)


def test_a_result_in_place_of_a_function_is_refused():
    with pytest.raises(ValueError, match="gradient= takes a function"):
        check(reference("small"), gradient=np.ones(4))


def test_a_right_form_that_loses_digits_at_huge_scores_passes():
    def mills(z):
        return np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)

    report = jl.verify(jax.scipy.special.log_ndtr, (0.0,), gradient=mills)
    assert report.ok, report


def test_a_function_that_overflows_fails_alone_but_not_its_right_candidate():
    naive = FunctionTarget(lambda z: jnp.log(1 + jnp.exp(z)), (0.0,))
    assert "itself overflows" in check(naive).findings[0]
    assert check(naive, gradient=expit).ok


def test_a_formula_for_the_other_label_coding_is_named():
    found = finding(gradient=lambda w, X, y: X.T @ (y * expit(-y * (X @ w))))
    assert found.endswith("for labels of -1 and +1, but y is coded as 0 and 1.")
    reverse = jl.verify(likelihoods.plus_minus, example_args("plus_minus"), gradient=gradient)
    assert "for labels of 0 and 1, but y is coded as -1 and +1." in reverse.findings[0]


def test_an_averaged_bias_and_a_hessian_in_the_order_written_are_named():
    def f(params, X, y):
        return likelihoods.zero_one(jnp.r_[params["w"], params["b"]], jnp.c_[X, jnp.ones(50)], y)

    def flat(derivative, p, X, y):
        return derivative(np.r_[p["w"], p["b"]], np.c_[X, np.ones(50)], y)

    w, X, y = example_args("zero_one")
    report = jl.verify(
        f,
        ({"w": w[1:], "b": 0.0}, X[:, 1:], y),
        gradient=lambda *a: {"w": flat(gradient, *a)[:-1], "b": flat(gradient, *a)[-1] / 50},
        hessian=lambda *a: flat(hessian, *a),
    )
    assert "only for params['b'], where it is 1/N times" in report.findings[0]
    assert "it runs (params['w'], params['b'])" in report.findings[1]
    assert "only for w[0], where it is N times" in finding(
        gradient=lambda *a: gradient(*a) * [50, 1, 1, 1]
    )


def test_right_algebra_that_overflows_is_told_from_wrong_algebra():
    def naive(w, X, y):
        return np.sum(y * np.log(expit(X @ w)) + (1 - y) * np.log(1 - expit(X @ w)))

    def product(w, X, y):
        return np.log(np.prod(expit((2 * y - 1) * (X @ w))))

    for data, candidate in (("small", naive), ("unscaled", product)):
        report = check(reference(data), candidate)
        assert (report.ok, report.algebra_ok, report.overflows) == (False, True, report.findings)
        assert str(report).startswith("FAIL (right algebra that overflows)")
    wrong = check(reference("small"), lambda w, X, y: naive(w, X, y) + w[0] ** 3)
    assert not wrong.algebra_ok
    assert str(wrong).startswith("FAIL: ")
