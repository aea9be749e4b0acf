"""A researcher's own row function: as it is now, with its parameters, through every call."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.nn import log_sigmoid
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlogit as jl
from tests.compiling import compilations
from tests.samples import (
    flipped,
    flipped_row,
    focal_row,
    groups,
    multinomial,
    parameters,
    signal,
    with_ones,
)

X, Y = signal(2000)
PLAIN = sm.Logit(Y, with_ones(X)).fit(disp=0, tol=1e-12).params
NOISY = jl.Likelihood(flipped_row, params={"noise": -3.0})
SCALE = {"value": 1.0, "array": np.ones(1)}


def scaled_by_number(score, label):
    return log_sigmoid((2 * label - 1) * score * SCALE["value"])


def scaled_by_array(score, label):
    return log_sigmoid((2 * label - 1) * score * jnp.sum(SCALE["array"]))


@pytest.mark.parametrize("row", [scaled_by_number, scaled_by_array])
def test_a_changed_global_is_seen_and_an_earlier_fit_keeps_its_own(row, tmp_path):
    SCALE["value"] = SCALE["array"][0] = 1.0
    first, solved = jl.fit(X, Y, likelihood=row), jl.solve(X, Y, likelihood=row)
    frozen = pickle.dumps(jl.fit(X, Y, likelihood=row))
    SCALE["value"] = SCALE["array"][0] = 2.0
    second = jl.fit(X, Y, likelihood=row)
    assert_allclose([parameters(first), 2 * parameters(second)], [PLAIN, PLAIN], rtol=1e-8)
    assert_allclose(2 * jl.solve(X, Y, likelihood=row).coef, solved.coef, rtol=1e-4)
    assert_allclose(first.predict_proba(X), second.predict_proba(X), rtol=1e-7)
    assert_allclose(first.summary().table.std_error, 2 * second.summary().table.std_error)
    first.save(tmp_path / "first.json")
    with pytest.raises(ValueError, match="same function"):
        jl.load(tmp_path / "first.json", likelihood=row)
    with pytest.raises(ValueError, match="no longer computes"):
        pickle.loads(frozen)
    with pytest.raises(ValueError, match="different likelihoods"):
        jl.lr_test(jl.fit(X[:, :1], Y, likelihood=row), first)


def test_a_change_inside_a_derivative_rule_is_seen():
    def fit_with(slope):
        @jax.custom_jvp
        def shift(z):
            return z

        shift.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        row = jl.objective(X, Y, likelihood=lambda s, y: log_sigmoid((2 * y - 1) * shift(s)))
        return jax.grad(row)(jnp.zeros(3))

    assert_allclose(fit_with(2.0), 2 * fit_with(1.0), rtol=1e-6)


def test_equal_functions_share_their_code():
    def fit(scale):
        return jl.fit(X, Y, likelihood=lambda s, y: log_sigmoid((2 * y - 1) * s * scale))

    fit(1.0)
    with compilations() as compiled:
        assert_allclose(parameters(fit(1.0)), PLAIN, rtol=1e-8)
    assert compiled == []


@pytest.mark.usefixtures("x64")
def test_captured_values_and_hyper_have_derivatives():
    def row(score, label, t):
        return log_sigmoid(t * (2 * label - 1) * score)

    def captured(t):
        return jl.solve(X, Y, likelihood=lambda s, y: row(s, y, t)).coef[0]

    def by_hyper(t):
        return jl.solve(X, Y, likelihood=jl.Likelihood(row, hyper={"t": t})).coef[0]

    slopes = jax.grad(captured)(1.0), jax.jvp(by_hyper, (1.0,), (1.0,))[1]
    assert_allclose(slopes, -PLAIN[1], rtol=1e-7)


def test_a_function_is_known_by_what_it_computes():
    @functools.wraps(jl.likelihoods.zero_one_row)
    def impostor(score, label):
        return jl.likelihoods.probit_row(score, label)

    fit = jl.fit(X, Y, likelihood=impostor)
    assert_allclose(fit.predict_proba(X)[:, 1], stats.norm.cdf(X @ fit.coef + fit.intercept))
    assert not fit.summary().is_log_odds
    written_out = jl.fit(X, Y, likelihood=lambda s, y: y * s - jnp.logaddexp(0, s), firth=True)
    assert_allclose(
        written_out.summary().odds_ratios.odds_ratio, np.exp(parameters(jl.fit(X, Y, firth=True)))
    )


def test_labels_of_plus_and_minus_one():
    own = jl.Likelihood(lambda score, label: log_sigmoid(label * score), outcome="plus_minus")
    for labels in (Y, 2 * Y - 1):
        assert_allclose(parameters(jl.fit(X, labels, likelihood=own)), PLAIN, rtol=1e-8)
    assert_allclose(parameters(jl.solve(X, 2 * Y - 1, likelihood=own)), PLAIN, atol=1e-4)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda s, y: log_sigmoid(y * s), 'outcome="plus_minus"'),
        (lambda s, y: -jnp.exp(-y * s), 'outcome="plus_minus"'),
        (lambda s, y: -log_sigmoid((2 * y - 1) * s), "looks like a loss"),
        (lambda s, y: (s - y) ** 2, "looks like a loss"),
        (lambda s, y: log_sigmoid((1 - 2 * y) * s), "wrong label"),
        (lambda s, y: log_sigmoid(s), "same slope"),
        (lambda s, y: y * jnp.log(s), "not finite"),
        (lambda s, y: jnp.stack([s, y]), "one number"),
        (lambda s, y: np.log(s), "cannot be traced.*Use jax.numpy"),
        (lambda s, y: -(float(s) ** 2), "cannot be traced.*Use jax.numpy"),
        (lambda s, y: s if y == 1 else -s, "cannot be traced.*jnp.where"),
        (flipped_row, "noise"),
        (jl.Likelihood(jl.likelihoods.zero_one_row, "plus_minus"), "not finite"),
    ],
)
def test_a_row_that_cannot_be_meant_is_refused(likelihood, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(X, 2 * Y - 1, likelihood=likelihood)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.Likelihood(flipped_row, "binery"), "Did you mean 'binary'"),
        (lambda: jl.Likelihood(flipped_row, params={"noise": np.eye(2)}), "vector"),
        (lambda: jl.Likelihood(flipped_row, params={"noise": np.nan}), "finite"),
        (lambda: jl.Likelihood(flipped_row, params={"a": 1}, hyper={"a": 1}), "both"),
        (lambda: jl.fit(*multinomial(), likelihood="probit"), "two classes"),
        (lambda: jl.fit(X, Y, likelihood=NOISY, firth=True), "logistic likelihood only"),
        (lambda: jl.fit(X, Y, likelihood=ORDERED, trials=np.ones(2000)), "trials needs a binary"),
        (lambda: jl.sweep(X, Y, likelihood=NOISY, grid={"noise": [1]}), "cannot vary"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def noisy_loglik(theta, X, y):
    p = stats.logistic.cdf((2 * y - 1) * (with_ones(X) @ theta[:-1]))
    flip = stats.logistic.cdf(theta[-1])
    return np.log(flip + (1 - 2 * flip) * p)


def estimates(fit):
    return np.append(parameters(fit), fit.params["noise"])


def test_a_parameter_is_estimated_with_its_error_and_its_profile():
    X, y = flipped()
    fit, total = jl.fit(X, y, likelihood=NOISY), lambda theta: noisy_loglik(theta, X, y).sum()
    best = optimize.minimize(lambda theta: -total(theta), [0, 1, -1, 0, -3.0], tol=1e-10).x
    assert_allclose(estimates(fit), best, atol=1e-4)
    inverse = np.linalg.inv(-sm.tools.numdiff.approx_hess(best, total))
    slopes = sm.tools.numdiff.approx_fprime(best, noisy_loglik, args=(X, y), centered=True)
    table = fit.summary().table
    assert table.term.tolist()[-1] == "noise"
    assert_allclose(table.std_error, np.sqrt(np.diag(inverse)), rtol=1e-3)
    sandwich = np.sqrt(np.diag(inverse @ slopes.T @ slopes @ inverse))
    assert_allclose(fit.summary(cov="hc0").table.std_error, sandwich, rtol=1e-3)
    assert_allclose(fit.summary(cov="hc3").table.std_error, sandwich, rtol=0.1)
    assert_allclose(fit.summary(cluster=np.arange(1500)).table.std_error, sandwich, rtol=2e-3)
    assert fit.summary().stats["aic"] == pytest.approx(10 - 2 * total(best))

    limit = fit.summary(method="profile").table.upper.iloc[-1]
    held = optimize.minimize(lambda b: -total(np.append(b, limit)), best[:-1], tol=1e-10)
    assert 2 * (total(best) + held.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)

    def effect(theta):
        up, down = (noisy_loglik(theta, X + np.array([step, 0, 0]), 1) for step in (1e-4, -1e-4))
        return (np.exp(up) - np.exp(down)).mean() / 2e-4

    slope = sm.tools.numdiff.approx_fprime(best, effect, 1e-4, centered=True)
    expected = effect(best), np.sqrt(slope @ inverse @ slope)
    assert_allclose(
        fit.margins().table.loc[0, ["estimate", "std_error"]].tolist(), expected, rtol=1e-3
    )
    assert_allclose(fit.bootstrap(200).params["noise"].std(), sandwich[-1], rtol=0.25)


@pytest.mark.usefixtures("x64")
def test_every_interface_finds_the_same_parameters(tmp_path):
    X, y = flipped()
    fit, ridge = (jl.fit(X, y, likelihood=NOISY, penalty=each) for each in (0, 0.002))
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    for same in (
        jl.solve(X, y, likelihood=NOISY),
        jl.fit(X, y, likelihood=NOISY, solver="lbfgs"),
        jl.fit(X, y, likelihood=NOISY, solver=optax.adam(0.05), max_steps=5000),
        jl.fit(sparse.csr_array(X), y, likelihood=NOISY),
        jl.fit(tmp_path / "rows.csv", "y", likelihood=NOISY, memory_limit="100kB"),
        jl.LogitClassifier(likelihood=NOISY).fit(X, y).fit_,
    ):
        assert_allclose(estimates(same), estimates(fit), atol=1e-6)
    assert jl.fit(X, y, likelihood=NOISY, init=fit).steps == 0
    value = jl.objective(X, y, likelihood=NOISY)(fit.coef, fit.intercept, fit.params)
    assert value == pytest.approx(fit.objective)
    for many in (
        runs := jl.sweep(X, y, likelihood=NOISY, grid={"penalty": [0, 0.002]}),
        jl.path(X, y, likelihood=NOISY, penalties=[0, 0.002]),
    ):
        assert_allclose(
            many.params["noise"], [fit.params["noise"], ridge.params["noise"]], atol=1e-6
        )
    assert float(repr(runs).split()[-1]) == pytest.approx(ridge.params["noise"], abs=1e-5)
    lasso = jl.fit(X, y, likelihood=NOISY, penalty=0.002, l1_ratio=1, standardize=False)
    assert_allclose(
        estimates(jl.solve(X, y, likelihood=NOISY, penalty=0.002, l1_ratio=1.0)),
        estimates(lasso),
        atol=1e-6,
    )

    folds = np.arange(1500) % 2
    cv = jl.cross_validate(X, y, likelihood=NOISY, penalties=[0.002], folds=folds)
    half = jl.fit(X[folds == 1], y[folds == 1], likelihood=NOISY, penalty=0.002)
    assert cv.scores[0, 0] == pytest.approx(half.evaluate(X[::2], y[::2]).log_loss, abs=1e-5)

    fit.save(tmp_path / "model.json")
    for restored in (
        jl.load(tmp_path / "model.json", likelihood=NOISY),
        pickle.loads(pickle.dumps(fit)),
    ):
        assert restored.params == fit.params
        assert_allclose(restored.predict_proba(X)[:, 1], np.exp(noisy_loglik(estimates(fit), X, 1)))


def test_a_parameter_on_its_boundary_has_no_maximum():
    y = np.where(abs(X @ [1, -1, 0.5]) > 2, X @ [1, -1, 0.5] > 0, Y)
    with pytest.warns(jl.FitWarning, match=r"finite maximum.*through hyper"):
        fit = jl.fit(X, y, likelihood=NOISY)
    assert (fit.status, fit.separated) == ("separated", ("noise",))
    assert_allclose(
        fit.summary().table.std_error[:4], jl.fit(X, y).summary().table.std_error, rtol=1e-6
    )


@pytest.mark.parametrize(
    "row",
    [
        lambda score, label, a: log_sigmoid((2 * label - 1) * score * jnp.exp(a)),
        lambda score, label, a: log_sigmoid((2 * label - 1) * (score + a)),
        lambda score, label, a: log_sigmoid((2 * label - 1) * score),
    ],
)
def test_a_parameter_that_the_data_cannot_identify_is_aliased(row):
    fit = jl.fit(X, Y, likelihood=jl.Likelihood(row, params={"a": 0.0}))
    assert (fit.status, fit.aliased, fit.params) == ("converged", ("a",), {"a": 0})
    assert_allclose(
        fit.summary().table.std_error, [*jl.fit(X, Y).summary().table.std_error, np.nan]
    )


def test_a_link_with_heavy_tails_reaches_its_limit_on_separated_classes():
    def cauchit(score, label):
        return jnp.log(0.5 + jnp.arctan((2 * label - 1) * score) / jnp.pi)

    with pytest.warns(jl.FitWarning, match="separated"):
        fit = jl.fit(*groups((0, 30, 100), (1, 8, 8)), likelihood=cauchit)
    assert_allclose(fit.predict_proba([0, 1])[:, 1], [0.3, 1], atol=1e-7)


def test_a_grid_of_hyperparameters_is_one_program():
    focal = jl.Likelihood(focal_row, hyper={"gamma": 2.0})
    runs = jl.sweep(X, Y, likelihood=focal, grid={"gamma": [0, 1, 2, 5]})
    assert_allclose(runs.coef[0], PLAIN[1:], rtol=1e-7)
    assert_allclose(runs.coef[2], jl.fit(X, Y, likelihood=focal_row).coef, rtol=1e-7)
    with compilations() as compiled:
        jl.sweep(X, Y, likelihood=focal, grid={"gamma": [0.5, 1.5, 2.5, 3]})
    assert compiled == []


def ordered_row(score, label, cuts):
    edges = jnp.concatenate([jnp.array([-1e3]), cuts, jnp.array([1e3])])
    return jnp.log(jax.nn.sigmoid(edges[label + 1] - score) - jax.nn.sigmoid(edges[label] - score))


def cuts_of(counts):
    below = np.cumsum(counts)[:-1] / counts.sum()
    return {"cuts": jnp.log(below / (1 - below))}


ORDERED = jl.Likelihood(ordered_row, "ordered", cuts_of)


def test_an_ordered_outcome_agrees_with_statsmodels():
    y = np.digitize(X @ [1, -1, 0.5] + np.random.default_rng(1).logistic(size=2000), [-1, 0, 2])
    peer = OrderedModel(y, X, distr="logit").fit(method="newton", disp=0)
    fit = jl.fit(np.column_stack([X, np.full(2000, 3)]), y, likelihood=ORDERED)
    assert (fit.status, fit.aliased, fit.intercept) == ("converged", ("x3",), 0)
    assert_allclose(fit.coef[:3], peer.params[:3], rtol=1e-6)
    assert_allclose(
        fit.params["cuts"], peer.model.transform_threshold_params(peer.params)[1:-1], rtol=1e-5
    )
    assert_allclose(
        fit.predict_proba(np.pad(X, [(0, 0), (0, 1)], constant_values=3)),
        peer.predict(X),
        atol=1e-6,
    )
    summary = fit.summary()
    assert summary.table.term.tolist()[3:] == ["x3", "cuts[0]", "cuts[1]", "cuts[2]"]
    assert_allclose(summary.table.std_error[:3], peer.bse[:3], rtol=1e-4)
    assert summary.stats["null_loglik"] == pytest.approx(peer.llnull)
    assert_allclose(jl.solve(X, y, likelihood=ORDERED, n_classes=4).coef, fit.coef[:3], atol=1e-4)
    with pytest.warns(jl.FitWarning):
        assert jl.fit(np.c_[X, (y == 3) & (X[:, 2] > 2)], y, likelihood=ORDERED).separated == (
            "x3",
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_likelihood_of_classes_has_a_reference_only_if_it_needs_one(classes):
    X, y = multinomial(classes=classes)
    softmax = jl.Likelihood(lambda scores, label: jax.nn.log_softmax(scores)[label], "classes")
    own, built_in = jl.fit(X, y, likelihood=softmax), jl.fit(X, y)
    assert_allclose(own.predict_proba(X), built_in.predict_proba(X), atol=1e-9)
    assert_allclose(own.summary().table.std_error, built_in.summary().table.std_error, rtol=1e-7)

    def one_against_all(scores, label):
        return log_sigmoid(jnp.where(jnp.arange(classes) == label, scores, -scores)).sum()

    fit = jl.fit(X, y, likelihood=jl.Likelihood(one_against_all, "classes"))
    assert_allclose(fit.coef, [jl.fit(X, y == k).coef for k in range(classes)], atol=1e-8)
    assert_allclose(fit.predict_proba(X / 4).sum(1), 1)


@pytest.mark.parametrize(("name", "link"), [("probit", "Probit"), ("cloglog", "CLogLog")])
def test_other_links_agree_with_statsmodels(name, link):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    peer = sm.GLM(Y, with_ones(X), family).fit(method="newton", tol=1e-12)
    fit = jl.fit(X, Y, likelihood=name)
    assert_allclose(parameters(fit), peer.params, rtol=1e-7)
    assert_allclose(fit.summary().table.std_error, peer.bse, rtol=1e-6)
    assert_allclose(fit.predict_proba(X)[:, 1], peer.fittedvalues, atol=1e-8)
    with pytest.warns(jl.FitWarning, match="separated"):
        assert jl.fit(np.c_[X, Y * (X[:, 0] > 2)], Y, likelihood=name).separated == ("x3",)
