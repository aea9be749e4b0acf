"""Conditional logit. R's numbers are those of `clogit` in survival 3.5, at a tolerance of 1e-13."""

import io
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import brentq, linprog
from scipy.special import logsumexp, softmax
from scipy.stats import nchypergeom_fisher

import jaxlogit as jl
from jaxlogit.cli import main
from jaxlogit.engine import tuning
from jaxlogit.engine.grouping import padded_sizes
from jaxlogit.runner.samples import make_sample
from jaxlogit.runner.schema import Data

# Secondary infertility (Trichopoulos and others, 1976), as in R's `infert`. Each word is a matched
# set, its case first, with each woman's numbers of spontaneous and of induced abortions.
SETS = """
210202 010000 020202 021020 110200 121120 000000 000210 101001 001010 010010 121110 010000 021020
110101 020100 122021 100001 121011 100001 100000 020000 200002 100010 111020 200000 200000 200000
212012 021111 100000 010100 010100 200002 010000 200000 100000 210202 002010 100100 200100 000000
000000 110000 000100 010010 200101 021202 020101 200101 211202 211112 111102 100110 200111 200110
011102 200201 100100 200101 200201 100101 100000 200001 011020 100001 101000 210202 201120 010001
010100 100001 101000 2020 202011 100001 100210 010010 100010 100000 020002 101010 101010
"""
PARITY = "61643412122413225131122122234412121213313112112423353122221221122113311116212111211"
INFERT = pd.DataFrame(
    [
        (int(j == 0), int(word[j]), int(word[j + 1]), stratum + 1, int(PARITY[stratum]))
        for stratum, word in enumerate(SETS.split())
        for j in range(0, len(word), 2)
    ],
    columns=["case", "spontaneous", "induced", "stratum", "parity"],
)
FORMULA = "case ~ spontaneous + induced"
SLOPES, ERRORS = [1.9858755167, 1.4090116319], [0.35244353981, 0.36071243625]
ANES = sm.datasets.anes96.load_pandas().data


def conditional(data, target, groups, **keywords):
    return jl.fit(data, target, **{"likelihood": "conditional", "groups": groups, **keywords})


def matched(frame=INFERT, target=FORMULA, **keywords):
    return conditional(frame, target, "stratum", **keywords)


def errors(fit, **keywords):
    return fit.summary(**keywords).table.std_error.to_numpy()


def panel(count=120, d=3, seed=0):
    """Groups of 5 with large intercepts of their own, and any number of positives."""
    rng, groups = np.random.default_rng(seed), np.arange(count).repeat(5)
    level = rng.normal(size=count)[groups]
    X = rng.normal(size=(len(groups), d)) + 2 * level[:, None]
    return X, 1 * (X[:, 0] - X[:, 1] + level + rng.logistic(size=len(groups)) > 0), groups


X, Y, G = panel()
IS_MIXED = (np.bincount(G, Y) % 5 > 0)[G]


def gradient(coef, X=X):
    with jax.enable_x64():
        stacked = X.reshape(-1, 5, len(coef)), Y.reshape(-1, 5)
        return np.asarray(jax.jit(jl.closed_form.conditional_gradient)(coef, *stacked))


def test_matched_sets_agree_with_r_in_any_order():
    shuffled = INFERT.sample(frac=1, random_state=0)
    named = shuffled.assign(stratum="set " + shuffled.stratum.astype(str)).drop(columns="parity")
    arrays = shuffled[["spontaneous", "induced"]].to_numpy(), shuffled.case, shuffled.stratum
    for fit in (matched(), matched(named, "case"), conditional(*arrays)):
        assert_allclose(fit.coef, SLOPES, 1e-9)
        assert_allclose(errors(fit), ERRORS, 1e-8)
    summary = matched().summary()
    assert summary.table.term.tolist() == ["spontaneous", "induced"]
    assert_allclose(summary.odds_ratios.odds_ratio, np.exp(SLOPES))
    logliks = [summary.stats[name] for name in ("loglik", "null_loglik")]
    assert_allclose(logliks, [-64.20223692443, -90.779354851], 1e-10)
    assert "248 rows in 83 groups" in str(summary)


def test_large_groups_with_many_positives_agree_with_r():
    fit = conditional(ANES, "vote ~ selfLR + age + TVnews", "educ")  # of 13 to 248 rows
    assert_allclose(fit.coef, [1.1997711319, 0.0066779471496, -0.012571066598], 1e-8)
    assert_allclose(errors(fit), [0.078049375846, 0.0058249912086, 0.034796089435], 1e-8)
    assert_allclose(fit.loglik, -420.6261595752, 1e-11)


def test_groups_with_one_outcome_are_left_out_and_counted():
    fit = conditional(ANES.assign(tv=ANES.TVnews / 10), "vote ~ selfLR + educ", "age", offset="tv")
    assert_allclose(fit.coef, [1.2267180801, 0.29668852824], 1e-8)
    assert_allclose(errors(fit), [0.083607578674, 0.061014993178], 1e-8)
    stats, outcomes = fit.summary().stats, ANES.groupby("age").vote.nunique()
    assert_allclose([stats["loglik"], stats["null_loglik"]], [-325.9534129735, -514.88387763])
    assert (stats["n_groups_left_out"], stats["n_groups"]) == tuple(np.bincount(outcomes)[1:])
    assert f"one outcome, which are left out: {stats['n_groups_left_out']}" in str(fit.summary())


def test_a_table_of_thousands_gives_fishers_conditional_odds_ratio():
    cells = np.array([900, 600, 500, 1000])
    fit = conditional([1, 1, 0, 0], [1, 0, 1, 0], np.zeros(4), counts=cells)

    def law(log_odds):
        return nchypergeom_fisher(3000, 1500, 1400, np.exp(log_odds))

    best = brentq(lambda b: law(b).mean() - 900, 0, 2, xtol=1e-13)
    assert_allclose([fit.coef[0], errors(fit)[0]], [best, law(best).var() ** -0.5], 1e-7)


def test_the_group_function_is_exact_for_every_count_and_in_the_tails():
    rng, both = np.random.default_rng(0), jax.jit(jax.value_and_grad(jl.likelihoods.conditional))
    for size, scale in itertools.product([7, 90], [0, 1, 30]):
        counts = np.linspace(0, size, 8).astype(int)
        X, y = rng.normal(size=(8, size + 1, 1)), np.arange(size + 1) < counts[:, None]
        mask, w = np.arange(size + 1) < size, np.array([scale], float)
        logs = np.full((8, size + 1), -np.inf)
        logs[:, 0] = 0
        for z in scale * X[:, :size, 0].T:
            logs[:, 1:] = np.logaddexp(logs[:, 1:], z[:, None] + logs[:, :-1])
        with jax.enable_x64():
            value, slope = both(w, X, y, mask)
            closed = jax.jit(jl.closed_form.conditional_gradient)(w, X, y, mask)
        want = scale * (X[..., 0] * y).sum() - logs[np.arange(8), counts].sum()
        assert_allclose(value, want, 1e-13, 1e-12)
        assert_allclose(slope, closed, 1e-11)
    with jax.enable_x64():
        for row in (jl.likelihoods.conditional_row, jl.likelihoods.choice_row):
            slopes = jax.jit(jax.grad(row))(np.array([40.0, 0]), np.eye(2)[0], np.ones(2, bool))
            assert_allclose(slopes[0], np.exp(-40), 1e-6)


def test_one_large_group_does_not_pad_the_others():
    assert padded_sizes(np.append(np.full(50_000, 5), 3000)) == (5, 4096)
    assert padded_sizes(np.arange(2, 60)) == (64,)


def test_the_sandwich_takes_whole_groups():
    fit = matched()
    assert_allclose(errors(fit, cov="hc0"), [0.40197146119, 0.38461505476], 1e-8)
    assert_allclose(errors(fit, cov="hc1"), errors(fit, cov="hc0") * (83 / 81) ** 0.5)
    by_parity = np.array([0.45683678543, 0.39835404032]) * (6 / 5) ** 0.5
    assert_allclose(errors(matched(INFERT[::-1]), cluster="parity"), by_parity, 1e-8)
    with pytest.raises(jl.DataError, match="cluster differ within the group"):
        fit.summary(cluster="induced")
    weighted = matched(weights=1 + INFERT.stratum % 3)
    assert_allclose(weighted.coef, [2.094691122, 1.4999225398], 1e-8)
    assert_allclose(errors(weighted), [0.42966597875, 0.43690096523], 1e-8)


def test_profiles_likelihood_ratios_and_the_bootstrap():
    fit, small = matched(), matched(target="case ~ spontaneous")
    table, test = fit.summary(method="profile").table, jl.lr_test(small, fit)
    assert_allclose(table.statistic[1] ** 2, test.statistic)
    held = matched(target="case ~ spontaneous", offset=table.upper[1] * INFERT.induced)
    assert_allclose(2 * (fit.loglik - held.loglik), 3.841458820694124)
    with pytest.raises(ValueError, match="different groups"):
        jl.lr_test(conditional(INFERT, "case ~ induced", "parity"), fit)
    fit = conditional(*panel(500))
    drawn = fit.bootstrap(200)
    assert f"resamples of {fit.summary().stats['n_groups']} groups" in str(drawn)
    assert_allclose(drawn.table.std_error, errors(fit, cov="hc0"), 0.2)


def test_every_route_and_storage_reaches_the_optimum(monkeypatch):
    want = conditional(X, Y, G)
    assert_allclose(gradient(want.coef), 0, atol=1e-9)
    far = X + 1e6 * G[:, None]
    for data, keywords in [(sparse.csr_array(X), {}), (far, {}), (X, {"solver": "lbfgs"})]:
        assert_allclose(conditional(data, Y, G, **keywords).coef, want.coef, atol=1e-6)
    small = {"NEWTON_WORK": 0, "SAMPLE_ROWS": 64, "THREAD_CELLS": 0, "BLOCK_CELLS": 512}
    for name, value in small.items():
        monkeypatch.setattr(tuning, name, value)
    in_blocks = conditional(X, Y, G)
    assert_allclose(in_blocks.coef, want.coef)
    assert_allclose(errors(in_blocks, cluster=G // 2), errors(want, cluster=G // 2))


@pytest.mark.parametrize("size", [1e6, 1e12, 1e20])
def test_an_outlier_that_is_sure_of_its_outcome_leaves_the_fit_of_the_other_rows(size):
    one_positive = np.eye(5, dtype=int)[(X[:, 0] + 3 * Y).reshape(-1, 5).argmax(1)].ravel()
    for y, label in itertools.product([Y, one_positive], [0, 1]):
        row = np.flatnonzero(IS_MIXED & (y == label))[0]
        far, rest = X.copy(), np.arange(600) != row
        far[row, 0] = size * (2 * label - 1)
        fit, want = conditional(far, y, G), conditional(X[rest], y[rest], G[rest])
        assert_allclose([fit.coef, errors(fit)], [want.coef, errors(want)], 1e-6)


def test_more_columns_than_rows_in_a_group_give_the_same_errors():
    wide = np.c_[X, np.random.default_rng(1).normal(size=(600, 9))]
    fit = conditional(wide, Y, G)
    steps = 1e-5 * np.eye(12)
    hessian = [(gradient(fit.coef - h, wide) - gradient(fit.coef + h, wide)) / 2e-5 for h in steps]
    assert_allclose(errors(fit), np.linalg.inv(hessian).diagonal() ** 0.5, 1e-6)


def test_penalties_act_on_the_spread_within_groups():
    spread = X[IS_MIXED].reshape(-1, 5, 3).var(1).mean(0) ** 0.5
    ridge, lasso = (conditional(X, Y, G, penalty=0.05, l1_ratio=ratio) for ratio in (0, 1))
    assert_allclose(gradient(ridge.coef) / IS_MIXED.sum(), 0.05 * spread**2 * ridge.coef)
    assert_allclose(gradient(lasso.coef)[:2] / IS_MIXED.sum(), 0.05 * spread[:2] * [1, -1])
    path = jl.path(X, Y, likelihood="conditional", groups=G, l1_ratio=1, penalties=[0.5, 0.05])
    assert_allclose(path.coef, [np.zeros(3), lasso.coef], atol=1e-6)


@pytest.mark.filterwarnings("ignore:The best penalty")
def test_folds_take_whole_groups():
    model = {"likelihood": "conditional", "groups": "stratum", "penalties": [0.01]}
    cv = jl.cross_validate(INFERT, FORMULA, folds=INFERT.stratum % 2, **model)
    held = INFERT[INFERT.stratum % 2 == 0]
    shares = matched(INFERT.drop(held.index), penalty=0.01).predict_proba(held)[:, 1]
    assert_allclose(cv.scores[0, 0], -np.log(shares[held.case == 1]).sum() / len(held), 1e-5)
    drawn = jl.cross_validate(INFERT, FORMULA, folds=83, **model)
    assert sorted(drawn.fold_sizes) == [2] + [3] * 82
    with pytest.raises(jl.DataError, match="folds differ within the group"):
        jl.cross_validate(INFERT, FORMULA, folds=np.arange(248) % 2, **model)


def test_each_row_gets_its_share_of_its_group():
    fit, new = matched(), INFERT.sample(frac=0.8, random_state=1)
    scores = new[["spontaneous", "induced"]] @ fit.coef
    shares = scores.groupby(new.stratum).transform(softmax)
    assert_allclose(fit.predict_proba(new), np.c_[1 - shares, shares])
    assert_allclose(fit.predict_proba(new, groups=np.zeros(len(new)))[:, 1], softmax(scores))
    sure = fit.predict_proba(np.array([[30, 0], [0, 0]]), groups=["a", "a"])
    assert_allclose(sure, np.exp(-30 * fit.coef[0] * np.eye(2)))
    with pytest.raises(jl.DataError, match="Pass groups="):
        fit.predict_proba(np.zeros((2, 2)))


def test_incomplete_rows_leave_their_groups():
    gaps = INFERT.astype(float)
    gaps.loc[1, "induced"] = gaps.loc[4, "stratum"] = np.nan
    with pytest.raises(jl.DataError, match="groups has a missing value"):
        matched(gaps.drop(1))
    fit, complete = matched(gaps, missing="drop"), matched(gaps.dropna())
    assert fit.n_dropped == 2
    assert_allclose(fit.coef, complete.coef)
    proba = fit.predict_proba(gaps)
    assert np.isnan(proba[[1, 4]]).all()
    assert_allclose(np.delete(proba, [1, 4], 0), complete.predict_proba(gaps.dropna()))


def test_a_term_that_is_constant_within_groups_is_aliased():
    rounded = "I(parity / 10 + induced / 7 - induced / 7)"
    fit = matched(target=f"{FORMULA} + parity + I(induced + stratum) + {rounded}")
    assert fit.aliased == fit.terms[2:]
    assert_allclose(errors(fit)[:2], ERRORS, 1e-8)
    fit = matched(target=f"{FORMULA} + parity")
    assert_allclose(fit.predict_proba(INFERT.assign(parity=9)), matched().predict_proba(INFERT))
    with pytest.warns(jl.FitWarning, match="for 3 of these rows"):
        fit.predict_proba(INFERT.assign(parity=np.arange(248) == 0))


def test_a_separated_term_leaves_the_fit_of_the_other_rows():
    is_spared = (Y == 0) & (np.arange(600) % 50 == 3)
    with pytest.warns(jl.FitWarning, match="The classes are separated.*'x3'"):
        fit = conditional(np.c_[X, is_spared], Y, G)
    rest = conditional(X[~is_spared], Y[~is_spared], G[~is_spared])
    assert fit.summary().table.estimate[3] == -np.inf
    with pytest.raises(ValueError, match="Fit with a penalty"):
        fit.bootstrap()
    assert_allclose(fit.coef[:3], rest.coef, 1e-7)
    assert_allclose(errors(fit)[:3], errors(rest), 1e-6)
    shares = fit.predict_proba([[0, 0, 0, 0.01], [0, 0, 0, 0], [0, 0, 0, 0]], groups=[1, 1, 1])
    assert_allclose(shares[:, 1], [0, 0.5, 0.5], atol=1e-12)


@pytest.mark.filterwarnings("ignore::jaxlogit.FitWarning")
def test_separation_is_found_just_where_a_linear_programme_finds_it():
    verdicts, groups = set(), np.arange(4).repeat(5)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.integers(-1, 2, (20, 3)) * 1.0
        y = 1 * (X @ [2, -2, 1] + rng.logistic(size=20) > 0)
        positive, negative = np.nonzero((groups[:, None] == groups) & (y[:, None] > y))
        margins = X[positive] - X[negative]
        best = linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
        verdicts.add(want := "separated" if best.fun < -1e-7 else "converged")
        assert conditional(X, y, groups).status == want
    assert len(verdicts) == 2


def choice(scores, labels, mask):
    return scores @ labels - jax.nn.logsumexp(scores, where=mask)


def with_lapses(scores, labels, mask, lapse):
    """Some choices are made at random."""
    share, rate = jnp.exp(choice(scores, labels, mask)), jax.nn.sigmoid(lapse)
    return jnp.log((1 - rate) * share + rate / mask.sum())


def test_a_group_function_of_ones_own(tmp_path):
    own = jl.Likelihood(choice, "group")
    fit = matched(likelihood=own)
    assert_allclose(np.log(fit.summary().odds_ratios.odds_ratio), SLOPES, 1e-9)
    assert_allclose(errors(fit), ERRORS, 1e-8)
    fit.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json", likelihood=own)
    assert_allclose(loaded.predict_proba(INFERT), matched().predict_proba(INFERT))
    with pytest.raises(jl.DataError, match="is written for one"):
        conditional(X, Y, G, likelihood=own)
    unmasked = jl.Likelihood(lambda z, y, mask: z @ y - jax.nn.logsumexp(z), "group")
    with pytest.raises(ValueError, match="depends on the rows that pad a group"):
        matched(likelihood=unmasked)


def test_a_group_function_with_a_parameter():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(400, 4, 2)), np.arange(400).repeat(4)
    utility = X @ [3, -2] * (rng.random((400, 1)) > 0.2) + rng.gumbel(size=(400, 4))
    y, rows = np.eye(4)[utility.argmax(1)], X.reshape(-1, 2)
    own = jl.Likelihood(with_lapses, "group", {"lapse": -2.0})
    fit = conditional(rows, y.ravel(), groups, likelihood=own)

    def each(theta):
        return jax.vmap(lambda x, y: with_lapses(x @ theta[:2], y, y > -1, theta[2]))(X, y)

    with jax.enable_x64():
        parts = each, jax.jacfwd(each), jax.hessian(lambda theta: each(theta).sum())
        theta = np.append(fit.coef, fit.params["lapse"])
        values, slopes, hessian = (np.asarray(jax.jit(part)(theta)) for part in parts)
    bread = np.linalg.inv(-hessian)
    assert_allclose(slopes.sum(0), 0, atol=1e-7)
    assert_allclose(errors(fit), bread.diagonal() ** 0.5)
    assert_allclose(errors(fit, cov="hc0"), np.linalg.norm(slopes @ bread, axis=0))
    assert_allclose(fit.predict_proba(rows, groups=groups)[y.ravel() == 1, 1], np.exp(values))


def test_a_group_function_that_sees_the_level_keeps_its_intercept_and_all_groups():
    def independent(scores, labels, mask):
        return jax.nn.log_sigmoid((2 * labels - 1) * scores) @ mask

    fit, plain = conditional(X, Y, G, likelihood=jl.Likelihood(independent, "group")), jl.fit(X, Y)
    assert_allclose(fit.theta, plain.theta)
    assert_allclose(errors(fit, cluster=G), errors(plain, cluster=G))
    scores = X[:5] @ fit.coef
    assert_allclose(
        np.log(fit.predict_proba(X[:5], groups=G[:5])[:, 1]), scores - logsumexp(scores)
    )


def test_the_command_line_fits_saves_and_predicts(tmp_path, capsys):
    data, model, fit = tmp_path / "infert.csv", tmp_path / "model.json", matched()
    INFERT.drop(columns="parity").to_csv(data, index=False)
    flags = ["--likelihood", "conditional", "--groups", "stratum", "--save", str(model)]
    assert main(["fit", str(data), "case", *flags]) == 0
    assert "7.2854" in capsys.readouterr().out
    assert main(["predict", str(model), str(data), "--keep", "stratum"]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert written.stratum.equals(INFERT.stratum)
    assert_allclose(written.probability_1, fit.predict_proba(INFERT)[:, 1])
    for kept in (jl.load(model), pickle.loads(pickle.dumps(fit))):
        assert_allclose(kept.predict_proba(INFERT), fit.predict_proba(INFERT))
        assert kept.summary().stats == pytest.approx(fit.summary().stats)


def test_a_config_holds_out_whole_groups(tmp_path):
    INFERT.sample(frac=1, random_state=0).to_csv(tmp_path / "infert.csv", index=False)
    data = {"file": str(tmp_path / "infert.csv"), "target": FORMULA, "groups": "stratum"}
    data |= {"holdout": 0.3, "scale": True}
    run = jl.run({"data": data, "model": {"likelihood": "conditional"}}, out=tmp_path / "run")
    sample = make_sample(Data(**data), 0)
    held = INFERT[INFERT.stratum.isin(sample.test.dataset.groups.astype(int))]
    assert (held.stratum.nunique(), len(held)) == (25, len(sample.y_test))
    fit = matched(INFERT.drop(held.index))
    loss = -np.log(fit.predict_proba(held)[held.case == 1, 1]).sum() / len(held)
    assert_allclose([run.runs.log_loss[0], run.analyses[0].fit.loglik], [loss, fit.loglik])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.fit(X, Y, likelihood="conditional"), "needs groups="),
        (lambda: jl.fit(X, Y, groups=G), 'groups needs likelihood="conditional"'),
        (lambda: conditional(X, Y, np.arange(600)), "No group has both outcomes"),
        (lambda: conditional(X, Y, [*G[1:], "a"]), "groups has labels"),
        (lambda: conditional(X, G % 3, G), "is for two classes"),
        (lambda: conditional(X, Y, G, weights=Y + 1), "weights differ within the group"),
        (lambda: conditional(X, Y, G, counts=np.full(600, 1e9)), "the limit is 65,536"),
        (lambda: conditional(np.where(X[7, 1] == X, np.nan, X), Y, G), "row 7"),
        (lambda: conditional(X, Y, G, firth=True), "firth"),
        (lambda: matched().margins(), "only its share"),
        (lambda: matched().evaluate(INFERT), "model of groups"),
        (lambda: matched().summary("hc3"), "With groups, cov must be"),
        (lambda: jl.solve(X, Y, likelihood="conditional"), "takes whole groups"),
        (lambda: jl.fit(INFERT, "case ~ induced + (1 | stratum)"), 'cluster=.*"conditional"'),
    ],
)
def test_what_does_not_apply_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
