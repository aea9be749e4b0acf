"""Proportional odds. R's numbers are those of `clm` in ordinal 2022.11, at a tolerance of 1e-12."""

import itertools
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit, ndtr
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlogit as jl
from jaxlogit.cli import main

LEVELS = ["Low", "Medium", "High"]
# Satisfaction with housing in Copenhagen (Madsen, 1976), as in R's MASS::housing.
FREQUENCIES = (
    "21 21 28 34 22 36 10 11 36 61 23 17 43 35 40 26 18 54 13 9 10 8 8 12 6 7 9 18 6 7 15 13 13 7 "
    "5 11 14 19 37 17 23 40 3 5 23 78 46 43 48 45 86 15 25 62 20 23 20 10 22 24 7 10 21 57 23 13 "
    "31 21 13 5 6 13"
)
FACTORS = {
    "Cont": ["Low", "High"],
    "Type": ["Tower", "Apartment", "Atrium", "Terrace"],
    "Infl": LEVELS,
    "Sat": LEVELS,
}
HOUSING = (
    pd.DataFrame(itertools.product(*FACTORS.values()), columns=list(FACTORS))
    .astype({name: pd.CategoricalDtype(levels, True) for name, levels in FACTORS.items()})
    .assign(Freq=np.array(FREQUENCIES.split(), int))
)
ANES = sm.datasets.anes96.load_pandas().data
PARTY = "PID ~ logpopul + selfLR + age + educ + income"


def ordinal(data, target, **keywords):
    return jl.fit(data, target, likelihood="ordinal", **keywords)


def housing(frame=HOUSING, target="Sat", **keywords):
    return ordinal(frame, f"{target} ~ Infl + Type + Cont", counts="Freq", **keywords)


def graded(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.digitize(X @ [1, -1, 0.5] + rng.logistic(size=n), [-1, 1])


X, Y = graded()


def estimates(fit):
    return np.append(fit.coef, fit.params["cuts"])


def gradients(fit, X=X, y=Y):
    """Each row's, in the slopes and the cuts, from the closed form."""
    with jax.enable_x64():
        each = jax.vmap(jl.closed_form.ordinal_gradient, (None, 0, 0))
        return np.hstack(jax.jit(each)((fit.coef, fit.params["cuts"]), X[:, None], y[:, None]))


def test_a_table_of_counts_agrees_with_r():
    fit = housing()
    summary = fit.summary()
    assert summary.table.term.tolist()[-2:] == ["Low|Medium", "Medium|High"]
    assert "Ordinal logistic regression of Sat: Low < Medium < High" in str(summary)
    slopes = 0.56639373791, 1.2888191104, -0.57235000204, -0.36618637069, -1.091014659, 0.3602840046
    errors = 0.10465278136, 0.12715614457, 0.1192380086, 0.15517333202, 0.15148601856, 0.095535795
    assert_allclose(summary.table.estimate, [*slopes, -0.4961351382, 0.69070825926], 1e-8)
    assert_allclose(summary.table.std_error, [*errors, 0.12484724288, 0.12547193785], 1e-7)
    assert_allclose(summary.odds_ratios.odds_ratio[:6], np.exp(slopes), 1e-8)
    stats = [summary.stats[name] for name in ("loglik", "null_loglik", "aic", "df_model")]
    assert_allclose(stats, [-1739.574649529, -1824.43881052, 3495.1492991, 6], 1e-10)
    assert_allclose(fit.predict_proba(HOUSING[:1]), [[0.37844935461, 0.28767510942, 0.33387553597]])


def test_seven_classes_agree_with_r():
    fit = ordinal(ANES, PARTY)
    slopes = [-0.070730005035, 1.0191756158, -0.0041625435665, 0.17767007751, 0.047185463822]
    cuts = [3.6891032037, 4.9405952232, 5.6491629569, 5.9067321252, 6.560725598, 7.7404862952]
    errors = [0.019115966347, 0.053301830818, 0.0037314103605, 0.040786831155, 0.010762082227]
    errors += [0.37285852315, 0.38361323973, 0.394970464, 0.399944034, 0.411875982, 0.431473904]
    assert_allclose(estimates(fit), slopes + cuts, 1e-8)
    assert_allclose(fit.summary().table.std_error, errors, 1e-7)
    assert_allclose(fit.loglik, -1494.619506978, 1e-11)
    limits = fit.summary(method="profile").table.loc[1, ["lower", "upper"]]
    assert_allclose(limits.astype(float), [0.91597713648, 1.1249842969], 1e-7)

    shifted = ordinal(ANES.assign(known=ANES.educ / 10), "PID ~ selfLR + age", offset="known")
    assert_allclose(shifted.coef, [0.9991979587, -0.0066333431455], 1e-8)
    assert_allclose(shifted.loglik, -1519.406879723, 1e-11)
    held = shifted.evaluate(ANES.assign(known=ANES.educ / 10))
    assert_allclose(held.log_loss * len(ANES), 1519.406879723)
    assert_allclose(jl.lr_test(shifted, fit)[:2], [2 * (1519.406879723 - 1494.619506978), 3])


def test_the_test_of_proportional_odds_agrees_with_r():
    """R's are g'H⁻¹g from `clm` with `nominal` effects, at the proportional fit."""
    test = ordinal(ANES, PARTY).proportional_odds_test()
    assert_allclose([test.statistic, test.df], [87.672136576, 25], 1e-8)
    row = test.table.set_index("term").loc["selfLR"]
    assert_allclose([row.statistic, row.df], [53.654076894, 5], 1e-8)
    assert "All terms      87.67  25" in str(test)
    with pytest.raises(ValueError, match="the model has no cuts"):
        jl.fit(X, Y).proportional_odds_test()


def test_the_robust_test_counts_copies_only_if_they_are_independent():
    once = ordinal(X, Y).proportional_odds_test("hc0").statistic
    twice = ordinal(np.tile(X, (2, 1)), np.tile(Y, 2))
    by_row = twice.proportional_odds_test(cluster=np.tile(np.arange(600), 2))
    counted = ordinal(X, Y, counts=np.full(600, 2)).proportional_odds_test("hc0")
    assert_allclose([by_row.statistic, counted.statistic], [once, 2 * once])
    assert_allclose(once, ordinal(X, Y).proportional_odds_test().statistic, 0.25)


def test_the_order_is_the_declared_one():
    text, want = HOUSING.astype({"Sat": str}), estimates(housing())
    with pytest.raises(jl.DataError, match=r"no order.*C\(Sat, levels=\[\.\.\.\]\)"):
        housing(text)
    with pytest.raises(jl.DataError, match="no order"):
        ordinal(X, np.array(LEVELS)[Y])
    with pytest.warns(jl.FitWarning, match="alphabetical"):
        housing(text.astype({"Sat": "category"}))
    assert_allclose(estimates(housing(text, f"C(Sat, levels={LEVELS})")), want)
    assert_allclose(estimates(housing(HOUSING.assign(Sat=HOUSING.Sat.cat.as_unordered()))), want)
    for numbers in ([1, 5, 20], [0, 0.5, 1], [1.5, 2, 2.5]):
        frame = HOUSING.assign(Sat=np.array(numbers)[HOUSING.Sat.cat.codes])
        assert_allclose(estimates(housing(frame)), want)
    downwards = housing(text, f"C(Sat, levels={LEVELS[::-1]})")
    assert_allclose(estimates(downwards), -np.append(want[:6], want[:5:-1]))


def test_a_multinomial_fit_of_ordered_classes_points_here():
    ranked = pd.Categorical.from_codes(Y, LEVELS, ordered=True)
    for fit in (jl.fit(X, ranked), jl.fit(HOUSING, "Sat ~ Cont", counts="Freq")):
        assert 'likelihood="ordinal"' in " ".join(fit.summary().notes)
    assert not jl.fit(X, ranked.as_unordered()).summary().notes


def test_two_classes_give_the_binary_model():
    fit, binary = ordinal(X, Y > 0), jl.fit(X, Y > 0)
    assert_allclose(estimates(fit), [*binary.coef, -binary.intercept])
    assert_allclose(fit.predict_proba(X), binary.predict_proba(X))


def test_probabilities_keep_their_digits_in_both_tails():
    fit = ordinal(X, Y)
    (low, high), rows = fit.params["cuts"], np.outer([200, -200], [1 / fit.coef[0], 0, 0])
    top, bottom = fit.predict_proba(rows)
    assert_allclose(top, [np.exp(low - 200), np.exp(high - 200) - np.exp(low - 200), 1], 1e-12)
    assert_allclose(bottom, [1, np.exp(-200 - low) - np.exp(-200 - high), np.exp(-200 - high)])


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs"])
def test_the_cuts_take_up_a_distant_origin(solver):
    near, far = ordinal(X, Y), ordinal(X + 1e7, Y, solver=solver)
    assert_allclose(far.coef, near.coef, 1e-6)
    assert_allclose(far.params["cuts"], near.params["cuts"] + 1e7 * far.coef.sum(), 0, 1e-6)
    assert_allclose(far.summary().table.std_error[:3], near.summary().table.std_error[:3], 1e-6)


def test_other_solvers_agree():
    want = estimates(ordinal(X + 1, Y))
    assert_allclose(estimates(ordinal(X + 1, Y, solver="gradient")), want, atol=1e-5)
    pure = jl.solve(X + 1, Y, likelihood="ordinal", n_classes=3)
    assert_allclose(estimates(pure), want, atol=1e-4)


def test_weights_give_the_sandwich():
    weights = np.random.default_rng(1).integers(1, 4, 600)
    fit, counted = ordinal(X, Y, weights=weights), ordinal(X, Y, counts=weights)
    each = gradients(fit) * weights[:, None]
    assert_allclose(each.sum(0), 0, atol=1e-7)
    peer = OrderedModel(Y.repeat(weights), X.repeat(weights, 0), distr="logit")
    gap = np.diff(fit.params["cuts"])[0]
    to_cuts = np.eye(5)
    to_cuts[4, 3:] = 1, gap
    hessian = peer.hessian(np.append(estimates(fit)[:4], np.log(gap)))
    bread = to_cuts @ np.linalg.inv(-hessian) @ to_cuts.T
    assert_allclose(counted.summary().table.std_error, np.diag(bread) ** 0.5, 1e-4)
    sandwich = bread @ each.T @ each @ bread
    assert_allclose(fit.summary().table.std_error, np.diag(sandwich) ** 0.5, 1e-4)


def test_penalised_fits_meet_their_optimality_conditions():
    ridge, lasso = (ordinal(X, Y, penalty=0.08, l1_ratio=ratio) for ratio in (0, 1))
    assert_allclose(gradients(ridge).mean(0), [*0.08 * X.var(0) * ridge.coef, 0, 0], atol=1e-9)
    top = abs(gradients(ordinal(X, Y, penalty=10, l1_ratio=1)).mean(0)[:3] / X.std(0)).max()
    assert_allclose(gradients(lasso).mean(0)[:2], 0.08 * X.std(0)[:2] * [1, -1], atol=1e-9)
    path = jl.path(X, Y, likelihood="ordinal", l1_ratio=1, penalties=4)
    assert_allclose(path.penalties[0], top)
    assert path.n_nonzero.tolist() == [0, 3, 3, 3]


def test_a_wide_path_holds_the_single_fits():
    wide = np.c_[X[:90] + 4, np.random.default_rng(1).normal(size=(90, 400))]
    path = jl.path(wide, Y[:90], likelihood="ordinal", l1_ratio=1, penalties=8)
    last = ordinal(wide, Y[:90], l1_ratio=1, penalty=path.penalties[-1])
    assert_allclose(np.append(path.coef[-1], path.params["cuts"][-1]), estimates(last), atol=1e-4)


def test_cross_validation_survives_a_class_that_one_fold_holds():
    y = np.where(np.arange(600) == np.argmax(Y == 1), 1, np.where(Y == 1, 0, Y))
    with pytest.warns(jl.FitWarning, match="lack the class '1'"):
        cv = jl.cross_validate(X, y, likelihood="ordinal", penalties=[1, 0.003, 0])
    assert (cv.status == "converged").all()
    assert np.isfinite(cv.scores).all()


def test_margins_are_those_of_the_probabilities():
    fit = ordinal(X, Y)
    table, densities = fit.margins().table, expit(fit.params["cuts"] - X @ fit.coef[:, None])
    means = np.pad((densities * (1 - densities)).mean(0), 1)
    assert_allclose(table.estimate, -np.outer(np.diff(means), fit.coef).ravel())
    assert table["class"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert_allclose(ordinal(X + 50, Y).margins().table.std_error, table.std_error)


def test_the_bootstrap_agrees_with_the_information_and_counts_lost_classes():
    fit = ordinal(X + 3, Y)
    assert_allclose(fit.bootstrap(300).table.std_error, fit.summary().table.std_error, 0.2)
    rare = np.where(np.arange(600) == np.argmax(Y == 1), 1, np.where(Y == 1, 0, Y))
    with pytest.warns(jl.FitWarning, match="left out"):
        drawn = ordinal(X, rare).bootstrap(100)
    assert 20 < (~drawn.usable).sum() < 55  # a resample lacks one given row with probability 1/e
    assert (np.diff(drawn.params["cuts"][drawn.usable]) > 0).all()


def test_aliased_terms_are_named():
    fit = ordinal(np.c_[X, np.full(600, 3), X[:, 0] - X[:, 1] + 2], Y)
    assert fit.aliased == ("x3", "x4")
    assert_allclose(estimates(fit)[[0, 1, 2, 5, 6]], estimates(ordinal(X, Y)))
    with pytest.warns(jl.FitWarning, match="do not determine"):
        proba = fit.predict_proba([[1, 1, 1, 3, 2], [1, 1, 1, 4, 2]])
    assert np.isnan(proba).any(1).tolist() == [False, True]


def test_a_separated_term_leaves_the_fit_of_the_other_rows(tmp_path):
    is_top = (Y == 2) & (np.arange(600) < 30)
    with pytest.warns(jl.FitWarning, match="The classes are separated.*'x3'"):
        fit = ordinal(np.c_[X + 5, is_top], Y)
    rest = ordinal(X[~is_top] + 5, Y[~is_top])
    assert fit.separated == ("x3",)
    assert_allclose(np.delete(estimates(fit), 3), estimates(rest), 1e-7)
    assert_allclose(fit.summary().table.std_error.drop(3), rest.summary().table.std_error, 1e-6)
    assert np.isfinite(fit.margins().table.estimate).all()
    fit.save(tmp_path / "model.json")
    proba = jl.load(tmp_path / "model.json").predict_proba([[5, 5, 5, 0.01], [5, 5, 5, -1]])
    assert_allclose(proba, [[0, 0, 1], [1, 0, 0]], atol=1e-12)


def test_a_row_between_separated_classes_has_no_prediction():
    with pytest.warns(jl.FitWarning, match="separated"):
        fit = ordinal(np.arange(9), np.arange(9) // 3)
    assert fit.separated == ("x0", "0|1", "1|2")
    with pytest.warns(jl.FitWarning, match="for 1 of these rows"):
        assert fit.predict([-5, 2, 2.5, 3, 4.5, 6]).tolist() == [0, 0, None, 1, 1, 2]


@pytest.mark.filterwarnings("ignore::jaxlogit.FitWarning")
def test_separation_is_found_just_where_a_linear_programme_finds_it():
    verdicts = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.integers(-1, 2, (10, 3)) * 1.0
        y = np.argsort(np.argsort(X @ [2, -2, 1] + rng.logistic(size=10))) * 3 // 10
        cuts = np.eye(3, 2)
        margins = np.r_[np.c_[-X, cuts[y]][y < 2], np.c_[X, -cuts[y - 1]][y > 0]]
        best = linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
        verdicts.add(want := "separated" if best.fun < -1e-7 else "converged")
        fit = ordinal(X, y)
        assert fit.status == want
        assert_allclose(np.log(fit.predict_proba(X)[np.arange(10), y]).sum(), fit.loglik, atol=1e-9)
    assert len(verdicts) == 2


def test_a_cumulative_link_of_ones_own_is_diagnosed_alike():
    def probit(score, label, cuts):
        edges = jnp.concatenate([jnp.array([-1e3]), cuts, jnp.array([1e3])])
        return jnp.log(jnp.diff(jax.scipy.special.ndtr(edges - score))[label])

    own, is_top = jl.Likelihood(probit, "ordered", {"cuts": [-1, 1]}), np.arange(600) == Y.argmax()
    with pytest.warns(jl.FitWarning, match="The classes are separated.*'x3'"):
        fit = jl.fit(np.c_[X, is_top], Y, likelihood=own)
    peer = OrderedModel(Y[~is_top], X[~is_top]).fit(method="newton", disp=0)
    assert_allclose(fit.coef[:3], peer.params[:3], 1e-5)
    lowest = ndtr(fit.params["cuts"][0])
    assert_allclose(fit.predict_proba(np.zeros((1, 4)))[0, 0], lowest)


def test_a_config_keeps_the_order_and_names_the_cuts(tmp_path):
    frame = HOUSING.assign(Sat=HOUSING.Sat.cat.codes / 2, shift=np.arange(72) / 72)
    frame.to_csv(tmp_path / "housing.csv", index=False)
    data = {"file": str(tmp_path / "housing.csv"), "target": "Sat ~ Infl + Type + Cont"}
    data |= {"counts": "Freq", "offset": "shift", "scale": True}
    run = jl.run({"data": data, "model": {"likelihood": "ordinal"}}, out=tmp_path / "run")
    assert run.coefficients.term.tolist()[-2:] == ["0|0.5", "0.5|1"]
    assert_allclose(run.analyses[0].fit.loglik, housing(offset=frame["shift"]).loglik)


def test_the_command_line_fits_saves_and_predicts(tmp_path, capsys):
    data, model, fit = tmp_path / "housing.csv", tmp_path / "model.json", housing()
    HOUSING.to_csv(data, index=False)
    target = f"C(Sat, levels={LEVELS}) ~ Infl + Type + Cont"
    flags = ["--likelihood", "ordinal", "--counts", "Freq", "--proportional-odds", "--json"]
    assert main(["fit", str(data), target, *flags, "--save", str(model)]) == 0
    printed = json.loads(capsys.readouterr().out)
    statistic = printed["proportional_odds"]["table"][0]["statistic"]
    assert_allclose(statistic, fit.proportional_odds_test().statistic)
    for kept in (jl.load(model), pickle.loads(pickle.dumps(fit))):
        assert_allclose(kept.predict_proba(HOUSING), fit.predict_proba(HOUSING))
        assert kept.summary().table.term.tolist()[-1] == "Medium|High"
    assert main(["predict", str(model), str(data)]) == 0
    assert capsys.readouterr().out.startswith("probability_Low,probability_Medium,probability_High")


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        (Y, {"firth": True}, "firth"),
        (Y, {"reference": 0}, "no positive or reference class"),
        (X[:, 0], {}, "looks continuous"),
        (np.arange(600) % 150, {}, "the limit for an ordered one is 128"),
    ],
)
def test_what_does_not_apply_is_refused(y, keywords, message):
    with pytest.raises(ValueError, match=message):
        ordinal(X, y, **keywords)
