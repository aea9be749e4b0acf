"""Diagnostics against R's glm and against leaving a row out; validation against plain refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import logit

import jaxlogit as jl
from tests.real_data import real
from tests.samples import binary, flipped, flipped_row, focal_row, groups, multinomial

close = np.testing.assert_allclose


@pytest.mark.parametrize(
    ("name", "formula", "keywords", "row", "expected"),
    [
        (
            "fair",
            "affair ~ age + I(age**2) + C(religious) * kids + rate_marriage",
            {},
            2999,
            [0.212061263, -0.518781459, -0.690412829, 0.00129223088, 3.16985549e-05],
        ),
        (
            "fair",
            "affair ~ age + C(religious)",
            {"likelihood": "probit"},
            99,
            [0.338310779, 1.39852139, 1.47227059, 0.000454809622, 0.000178070918],
        ),
        (
            "star98",
            "NABOVE ~ LOWINC + PERASIAN",
            {"trials": "n"},
            49,
            [0.143251461, -1.42242075, -1.48577739, 0.00195670543, 0.00132483439],
        ),
    ],
)
def test_diagnostics_match_r(name, formula, keywords, row, expected):
    found = jl.fit(real(name), formula, **keywords).diagnostics()
    assert list(found) == ["fitted", "pearson", "deviance", "leverage", "cooks_distance"]
    close(found.loc[row], expected, 1e-6)


def test_a_count_is_a_repeated_row_and_a_weight_is_not():
    X, y = binary()
    counts = np.arange(700) % 3
    found = jl.fit(sparse.csr_array(X), y, counts=counts).diagnostics()
    close(
        found.iloc[found.index.repeat(counts)],
        jl.fit(X.repeat(counts, 0), y.repeat(counts)).diagnostics(),
        1e-6,
    )
    assert found[counts == 0].isna().all(axis=None)
    weighted = jl.fit(real("fair"), "affair ~ age + C(religious)", weights="w").diagnostics()
    close(weighted.leverage[[0, 99, 2999]], [0.000225362756, 0.000229787671, 0.000855016198], 1e-6)


def test_rows_keep_their_index():
    X, y = binary()
    table = pd.DataFrame({"x": X[:, 0], "y": y}, index=np.arange(700) * 10)
    table.loc[10, "x"] = np.nan
    assert list(jl.fit(table, "y", missing="drop").diagnostics().index[:3]) == [0, 20, 30]
    assert list(jl.fit(table.x.to_numpy(), y, missing="drop").diagnostics().index[:3]) == [0, 2, 3]


@pytest.mark.parametrize(
    ("sample", "keywords"),
    [
        (multinomial, {}),
        (multinomial, {"likelihood": "ordinal"}),
        (flipped, {"likelihood": jl.Likelihood(flipped_row, params={"noise": -3.0})}),
        (binary, {"firth": True}),
    ],
)
def test_cooks_distance_is_near_the_change_from_leaving_the_row_out(sample, keywords):
    X, y = sample()
    fit = jl.fit(X, y, **keywords)
    found, rank = fit.diagnostics(), len(fit.estimates)
    close([found.leverage.sum(), (found.deviance**2).sum()], [rank, -2 * fit.loglik])
    row = found.cooks_distance.argsort().iloc[-20]
    without = jl.fit(np.delete(X, row, 0), np.delete(y, row), **keywords)
    move = np.subtract(list(without.estimates.values()), list(fit.estimates.values()))
    close(found.cooks_distance[row], move @ np.linalg.solve(fit.covariance(), move) / rank, 0.15)


def test_a_prior_lowers_leverage_as_its_ridge_does_and_a_lasso_has_none():
    X, y = binary()
    found = jl.fit(X, y, prior=lambda coef: -35 * (coef**2).sum()).diagnostics()
    close(found, jl.fit(X, y, penalty=0.1, standardize=False).diagnostics(), 1e-6)
    assert 1 < found.leverage.sum() < 4
    close(jl.fit(X, y, likelihood=focal_row).diagnostics().leverage.sum(), 5)
    with pytest.warns(jl.FitWarning, match="lasso"):
        found = jl.fit(X, y, penalty=0.01, l1_ratio=1).diagnostics()
    assert found.notna().all().tolist() == [True] * 3 + [False] * 2


def test_a_large_factor_gives_each_row_the_leverage_and_error_of_its_level():
    rows = pd.DataFrame({"site": np.arange(1600) % 200, "y": np.arange(1600) < 400})
    fit = jl.fit(rows, "y ~ C(site)")
    close(fit.diagnostics().leverage, 1 / 8, 1e-6)
    close(fit.predictions(rows).table.std_error, (1 / 4 * 3 / 4 / 8) ** 0.5, 1e-6)


def test_a_firth_fit_is_not_advised_to_use_firth():
    with pytest.warns(jl.FitWarning, match="or fit with a penalty"):
        jl.fit(*groups((0, 30, 100), (1, 1, 1)), firth=True).validate(bootstrap=10)


def test_a_row_that_is_fitted_exactly_has_no_distance():
    found = jl.fit([0, 0, 1], [3, 5, 4], trials=10).diagnostics()
    close(found.leverage, [0.5, 0.5, 1])
    assert found.cooks_distance.isna().tolist() == [False, False, True]


def metrics_of(fit, X, y, counts=None):
    scores, p = fit.evaluate(X, y, counts=counts), fit.predict_proba(X)[:, 1]
    slope = sm.GLM(y, sm.add_constant(logit(p)), sm.families.Binomial(), freq_weights=counts).fit()
    return np.array([scores.auc, scores.brier, scores.log_loss, slope.params[1]])


@pytest.mark.parametrize(
    "keywords",
    [{}, {"firth": True}, {"penalty": 0.02, "l1_ratio": 1, "standardize": False}],
)
def test_the_bootstrap_subtracts_the_optimism_of_plain_refits(keywords):
    X, y = binary(150, 8)
    fit, gaps = jl.fit(X, y, **keywords), []
    for index in range(5):
        counts = np.bincount(np.random.default_rng([3, index]).integers(150, size=150), None, 150)
        refit = jl.fit(X, y, counts=counts, **keywords)
        gaps.append(metrics_of(refit, X, y, counts) - metrics_of(refit, X, y))
    found = fit.validate(bootstrap=5, seed=3)
    close(found.table.apparent, metrics_of(fit, X, y), 1e-6)
    close(found.table.corrected, metrics_of(fit, X, y) - np.mean(gaps, axis=0), 1e-4)
    assert found.corrected["auc"] < found.apparent["auc"]


@pytest.mark.parametrize("keywords", [{}, {"likelihood": "ordinal"}])
def test_folds_score_each_row_by_a_fit_without_it(keywords):
    X, y = multinomial(300)
    folds, weights, losses = np.arange(300) % 3, 1 + X[:, 0] ** 2, []
    for held in (folds == k for k in range(3)):
        refit = jl.fit(X[~held], y[~held], weights=weights[~held], **keywords)
        losses.append(refit.evaluate(X[held], y[held], weights=weights[held]).log_loss)
    found = jl.fit(X, y, weights=weights, **keywords).validate(folds=folds)
    close(
        found.corrected["log_loss"], np.average(losses, weights=np.bincount(folds, weights)), 1e-5
    )
    assert found.table.notna().all(axis=None)


def test_noise_is_corrected_to_no_skill_and_copies_need_their_cluster():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 10)), rng.integers(2, size=200)
    fit = jl.fit(X.repeat(4, 0), y.repeat(4))
    by_row, by_cluster = fit.validate(40), fit.validate(40, cluster=np.arange(800) // 4)
    assert by_cluster.corrected["calibration_slope"] < 0.6 < by_row.corrected["calibration_slope"]
    assert jl.fit(X, y).validate(folds=10).corrected["auc"] < 0.55 < by_row.apparent["auc"]


def test_refits_without_a_maximum_are_counted():
    fit = jl.fit(*groups((0, 30, 100), (1, 7, 8)))
    with pytest.warns(jl.FitWarning, match="Of 20 refits"):
        assert 0 < fit.validate(20).n_left_out < 20
    for keywords, message in [({"bootstrap": 5, "folds": 5}, "not both"), ({"folds": 1}, "folds")]:
        with pytest.raises(ValueError, match=message):
            fit.validate(**keywords)


@pytest.mark.parametrize("method", ["diagnostics", "validate", "predictions"])
def test_a_model_of_groups_is_refused_with_the_reason(method):
    fit = jl.fit(real("modechoice"), "choice ~ gc", likelihood="conditional", groups="individual")
    with pytest.raises(ValueError, match="only its share"):
        getattr(fit, method)()
