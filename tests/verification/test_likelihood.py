"""`verify` of a `Likelihood`: every outcome, and `params` in each form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_ndtr, softmax
from scipy.stats import norm

import jaxlogit as jl

rng = np.random.default_rng(0)
w, X, y = np.array([0.2, -0.1, 0.4]), rng.normal(size=(40, 3)), rng.integers(2, size=40)


def noisy_row(score, label, noise, scale):
    flip = jax.nn.sigmoid(noise)
    return jnp.log(flip + (1 - 2 * flip) * jax.nn.sigmoid((2 * label - 1) * scale * score))


NOISY = jl.Likelihood(noisy_row, params={"noise": -3.0}, hyper={"scale": 1.0})


def noisy_gradient(w, X, y, noise, scale):
    sign, flip = 2 * y - 1, expit(noise)
    q = expit(sign * scale * (X @ w))
    p = flip * (1 - q) + expit(-noise) * q
    by_score = (1 - 2 * flip) * q * (1 - q) * sign * scale / p
    return X.T @ by_score, np.sum(flip * (1 - flip) * (1 - 2 * q) / p)


def as_dict(theta, X, y, scale):
    dw, dnoise = noisy_gradient(theta["w"], X, y, theta["noise"], scale)
    return {"w": dw, "noise": dnoise}


@pytest.mark.parametrize(
    ("args", "gradient"),
    [
        (None, noisy_gradient),
        ((w, X, y), lambda X, y, beta, **named: np.r_[noisy_gradient(beta, X, y, **named)]),
        (({"w": w, "noise": -1.0}, X, y), as_dict),
        ((np.r_[w, -1], X, y), lambda t, X, y, scale: noisy_gradient(t[:3], X, y, t[3], scale)),
        (
            ((w, {"noise": -1}), X, y),
            lambda t, X, y, scale: noisy_gradient(t[0], X, y, **t[1], scale=scale),
        ),
        ((0.3, 0), lambda z, y, **named: np.r_[noisy_gradient(np.r_[z], np.eye(1), y, **named)]),
    ],
)
def test_params_are_differentiated_in_any_form(args, gradient):
    report = jl.verify(NOISY, args, gradient=gradient)
    assert report.ok, report
    assert report.passed[1].endswith("scale.")
    assert "not checked" not in str(report)


def test_a_slip_in_params_or_hyper_is_named():
    def finding(slip):
        return jl.verify(
            NOISY, gradient=lambda w, X, y, **k: slip(*noisy_gradient(w, X, y, **k), k["scale"])
        ).findings[0]

    assert "wrong only for noise, where it is -1 times" in finding(lambda dw, dn, s: (dw, -dn))
    assert "at scale = 0.63" in finding(lambda dw, dn, s: (dw / s, dn))
    assert "it runs (noise, w)" in finding(lambda dw, dn, s: np.r_[dn, dw])


def test_a_gradient_in_the_coefficients_alone_is_checked_with_a_note():
    report = jl.verify(NOISY, gradient=lambda w, X, y, **k: noisy_gradient(w, X, y, **k)[0])
    assert report.ok
    assert "in noise were not given" in report.notes[0]


def test_autodiff_is_checked_in_params():
    def row(score, label, shift):
        return jl.likelihoods.zero_one_row(score + jax.lax.stop_gradient(shift), label)

    assert (
        "finite differences disagree"
        in jl.verify(jl.Likelihood(row, params={"shift": 0.0})).findings[0]
    )


def test_a_hessian_has_a_border_as_blocks_or_as_one_matrix():
    shifted = jl.Likelihood(
        lambda z, y, b: jl.likelihoods.plus_minus_row(z + b, y), "plus_minus", {"b": 0.0}
    )

    def matrix(w, X, b):
        Z = np.c_[X, np.ones(len(X))]
        return -(Z.T * expit(X @ w + b) * expit(-X @ w - b)) @ Z

    def blocks(w, X, b):
        H = matrix(w, X, b)
        return {"w": {"w": H[:-1, :-1], "b": H[:-1, -1]}, "b": {"w": H[-1, :-1], "b": H[-1, -1]}}

    assert jl.verify(shifted, hessian=matrix).ok
    assert jl.verify(shifted, hessian=blocks).ok


@pytest.mark.parametrize("n_free", [2, 3])
def test_classes_with_or_without_a_reference(n_free):
    def gradient(W, X, y):
        scores = np.c_[X @ W.T, np.zeros((len(X), 3 - len(W)))]
        return (np.eye(3)[y] - softmax(scores, axis=1))[:, : len(W)].T @ X

    model = jl.Likelihood(lambda scores, k: jax.nn.log_softmax(scores)[k], "classes")
    assert jl.verify(model, (np.zeros((n_free, 3)), X, np.arange(40) % 3), gradient=gradient).ok


def test_ordered_classes_and_every_label_of_a_row():
    def row(score, k, cuts):  # the continuation-ratio model
        stages = jnp.arange(len(cuts))
        return jnp.sum(
            (stages == k) * (cuts - score) - (stages <= k) * jax.nn.softplus(cuts - score)
        )

    def row_gradient(z, k, cuts):
        stages = np.arange(len(cuts))
        by_cut = (stages == k) - (stages <= k) * expit(cuts - z)
        return -by_cut.sum(), by_cut

    def gradient(w, X, y, cuts):
        by_score, by_cut = zip(
            *(row_gradient(z, k, cuts) for z, k in zip(X @ w, y, strict=True)), strict=True
        )
        return X.T @ by_score, {"cuts": np.sum(by_cut, axis=0)}

    model = jl.Likelihood(row, "ordered", lambda counts: {"cuts": np.zeros(len(counts) - 1)})
    assert jl.verify(model, (w, X, np.arange(40) % 5), gradient=gradient).ok
    assert jl.verify(model, gradient=row_gradient).ok
    top_wrong = jl.verify(model, gradient=lambda z, k, cuts: row_gradient(z, min(k, 1), cuts))
    assert "at label = 2" in top_wrong.findings[0]


def test_groups_of_unequal_sizes_in_any_order():
    def gradient(w, X, y, groups):
        members = [groups == each for each in np.unique(groups)]
        return sum(X[rows].T @ (y[rows] - softmax(X[rows] @ w)) for rows in members)

    model = jl.Likelihood(lambda z, y, mask: y @ z - jax.nn.logsumexp(z, where=mask), "group")
    groups = np.resize(list("abcdefg"), 40)
    assert jl.verify(model, (w, X, np.arange(40) < 7, groups), gradient=gradient).ok
    assert not jl.verify(model, gradient=lambda w, X, y, groups: X.T @ (y - expit(X @ w))).ok


def test_an_overflow_is_placed_with_the_cuts_held_in_order():
    def row(score, k, cuts):
        upper, lower = cuts[1] - score, cuts[0] - score
        middle = jax.nn.log_sigmoid(upper) + jax.nn.log_sigmoid(-lower)
        return middle + jnp.log(-jnp.expm1(cuts[0] - cuts[1]))

    def naive(w, X, y, cuts):
        return np.log(expit(cuts[1] - X @ w) - expit(cuts[0] - X @ w)).sum()

    model = jl.Likelihood(row, "ordered", {"cuts": [-1, 1]})
    assert "above a score of 3" in jl.verify(model, value=naive).overflows[0]


def probit_weights(z):
    return np.exp(2 * norm.logpdf(z) - log_ndtr(z) - log_ndtr(-z))


def probit_loss(beta, labels, design):
    return beta @ beta - jax.scipy.special.log_ndtr((2 * labels - 1) * (design @ beta)).mean()


@pytest.mark.parametrize(
    ("function", "args", "hessian"),
    [
        ("probit", (w, X, y), lambda w, X: -(X.T * probit_weights(X @ w)) @ X),
        ("probit", None, lambda z: -probit_weights(z)),
        (
            probit_loss,
            (w, np.tile(y, 8) * 1.0, rng.normal(size=(320, 3))),
            lambda b, t, A: (A.T * probit_weights(A @ b)) @ A / len(t) + 2 * np.eye(3),
        ),
    ],
)
def test_the_expected_information_is_named(function, args, hessian):
    found = jl.verify(function, args, hessian=hessian).findings[0]
    assert found.startswith("Your Hessian is the expected information")
    assert "Apart from that" not in found


def test_another_formula_without_labels_is_not_called_the_expected_information():
    report = jl.verify("probit", hessian=lambda w, X: -(X.T * expit(X @ w) * expit(-X @ w)) @ X)
    assert report.findings == ("Your Hessian does not depend on y, but the true one does.",)


def test_right_algebra_may_overflow_at_a_moderate_score():
    def textbook(w, X, y):
        p = 1 - np.exp(-np.exp(X @ w))
        return X.T @ ((y - p) / (p * (1 - p)) * np.exp(X @ w - np.exp(X @ w)))

    assert "above a score of 3.6" in jl.verify("cloglog", gradient=textbook).overflows[0]
    wrong = jl.verify("cloglog", gradient=lambda w, X, y: textbook(w, X, y) * (1 + w[0] ** 2))
    assert not wrong.algebra_ok


@pytest.mark.parametrize(
    ("model", "args", "words"),
    [
        ("probti", None, "Did you mean 'probit'"),
        (NOISY, (w, X), r"args must be \(w, X, y\)"),
        (NOISY, (w, X, 2 * y - 1), "labels must be 0 or 1"),
        (NOISY, (w[:1], X, y), r"w must have shape \(3,\)"),
        (NOISY, (w, X, y[1:]), "one entry for each row"),
        (NOISY, ({"w": w, "nois": 0.0}, X, y), r"hold \(w, noise\)"),
        ("multinomial", (w, X, y), "with the last class held at zero"),
    ],
)
def test_arguments_that_do_not_suit_the_likelihood_are_refused(model, args, words):
    with pytest.raises(ValueError, match=words):
        jl.verify(model, args)
