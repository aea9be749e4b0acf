"""Functions and tests of the estimates. Figures are from R's car, sandwich, ordinal, survival."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxlogit as jl
from tests.real_data import real
from tests.samples import binary, flipped, flipped_row, groups, multinomial

close = np.testing.assert_allclose
FORMULA = "affair ~ age + I(age**2) + C(religious) * kids + rate_marriage"
TERMS = ["age", "I(age ** 2)", "C(religious)", "kids", "rate_marriage", "C(religious):kids"]
NUMBERS = ["estimate", "std_error", "lower", "upper"]


@pytest.fixture(scope="module")
def fit():
    return jl.fit(real("fair"), FORMULA)


def peak(b):
    return -b["age"] / (2 * b["I(age ** 2)"])


def test_estimates_and_covariance_are_keyed_as_the_summary(fit):
    X, y = multinomial()
    for model in (fit, jl.fit(X, y), jl.fit(X, y, likelihood="ordinal")):
        table, covariance = model.summary(cov="hc3").table, model.covariance("hc3")
        keys = zip(table["class"], table.term, strict=True) if "class" in table else table.term
        assert list(model.estimates) == list(keys) == list(covariance.index) == list(covariance)
        close(list(model.estimates.values()), table.estimate)
        close(np.diag(covariance) ** 0.5, table.std_error)
        identity = model.delta_method(lambda b: jnp.array(list(b.values())), "hc3").table
        close(identity[NUMBERS], table[NUMBERS])
    close(fit.covariance().loc["age", "I(age ** 2)"], -2.89717872e-05, 1e-6)


def test_the_design_gives_the_scores(fit):
    rows = real("fair").iloc[[7, 3, 900]]
    design = fit.design(rows)
    assert (tuple(design), list(design.index)) == (fit.terms, [7, 3, 900])
    close(1 / (1 + np.exp(-fit.intercept - design @ fit.coef)), fit.predict_proba(rows)[:, 1])
    close(fit.design().loc[rows.index], design)


def test_the_delta_method_matches_car(fit):
    table = fit.delta_method(peak).table
    close(table[NUMBERS], [[35.212669, 0.952118768, 33.3465506, 37.0787875]], 1e-6)
    named = fit.delta_method(lambda b: {"peak": peak(b), "both": [b["age"], b["kids"]]}).table
    assert [*table.term, *named.term] == ["peak", "peak", "both[0]", "both[1]"]


def test_wald_tests_match_car(fit):
    levels = [f"C(religious)[T.{k}]" for k in (2, 3, 4)]
    for hypothesis in ("C(religious)", levels, lambda b: [b[k] for k in [*levels, levels[0]]]):
        test = fit.wald_test(hypothesis)
        close([test.statistic, test.df, test.p_value], [39.9738065, 3, 1.07921848e-08], 1e-5)
    close(fit.wald_test(lambda b: b[levels[0]] - b[levels[1]]).statistic, 3.92093073, 1e-6)
    close(fit.wald_test("kids:C( religious )").statistic, 4.14811057, 1e-6)
    assert fit.wald_test("age + I(age**2) + C(religious) * kids").df == 9


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, [34.8959904, 28.6027328, 120.507287, 59.3048733, 539.888561, 4.62843307]),
        ({"method": "wald"}, [34.1629939, 28.105881, 109.3468, 57.2527866, 487.387405, 4.14811057]),
        ({"cov": "hc0"}, [35.092296, 28.6752179, 108.306036, 57.5432284, 459.122903, 4.26242236]),
    ],
)
def test_type_two_tests_match_car(fit, keywords, expected):
    table = fit.anova(**keywords).table
    assert list(table) == ["term", "statistic", "df", "p_value"]
    assert (list(table.term), list(table.df)) == (TERMS, [1, 1, 3, 1, 1, 3])
    close(table.statistic, expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "formula", "keywords", "expected", "df"),
    [
        ("star98", "NABOVE ~ LOWINC + PERASIAN", {"trials": "n"}, [22657.3925, 1790.86458], [1, 1]),
        (
            "anes96",
            "party ~ age + C(educ) + selfLR",
            {},
            [0.7937236, 41.630357, 390.24448],
            [2, 12, 2],
        ),
        (
            "anes96",
            "selfLR ~ age + party",
            {"likelihood": "ordinal"},
            [9.999259, 380.41289],
            [1, 2],
        ),
        (
            "modechoice",
            "choice ~ ttme + gc + C(mode)",
            {"likelihood": "conditional", "groups": "individual"},
            [139.801772, 13.6803438, 140.263168],
            [1, 1, 3],
        ),
        ("fair", "affair ~ age + C(religious):C(kids)", {}, [33.591638, 305.382748], [1, 7]),
    ],
)
def test_likelihood_ratios_of_other_models_match_r(name, formula, keywords, expected, df):
    model = jl.fit(real(name), formula, **keywords)
    table, wald = model.anova().table, model.anova(method="wald").table
    close(table.statistic, expected, 1e-5)
    assert list(table.df) == list(wald.df) == df


def test_wald_tests_stand_in_where_likelihood_ratios_do_not_hold():
    X, y = binary()
    for keywords in ({"firth": True}, {"weights": 1 + X[:, 0] ** 2}, {"prior": lambda c: -c @ c}):
        model = jl.fit(X, y, **keywords)
        tests = model.anova()
        assert "Likelihood ratios do not apply" in tests.notes[0]
        close(tests.table.statistic, model.summary(method="wald").table.statistic[1:] ** 2)
        with pytest.raises(ValueError, match="no likelihood-ratio tests"):
            model.anova(method="lr")


def test_a_likelihoods_own_parameter_is_tested_by_its_name():
    model = jl.fit(*multinomial(), likelihood="ordinal")
    close(model.wald_test("1|2").statistic, model.summary().table.statistic.iloc[-1] ** 2)
    both = model.wald_test(lambda b: [b["x0"], b["0|1"]])
    close(model.wald_test(["0|1", "x0"]).statistic, both.statistic)


def test_a_penalised_fit_has_values_and_no_errors():
    model = jl.fit(*binary(), penalty=0.1)
    for result in (model.anova(), model.wald_test("x0"), model.delta_method(lambda b: b["x0"])):
        assert result.table.p_value.isna().all()
        assert "penalised" in " ".join(result.notes)
    assert result.table.estimate[0] == model.coef[0]
    with pytest.warns(jl.FitWarning, match="penalised"):
        assert model.covariance().isna().all(axis=None)


def test_a_parameter_of_the_likelihood_is_an_estimate():
    model = jl.fit(*flipped(), likelihood=jl.Likelihood(flipped_row, params={"noise": -3.0}))
    row = model.summary().table.iloc[-1]
    rate = model.delta_method(lambda b: 1 / (1 + jnp.exp(-b["noise"]))).table.iloc[0]
    close(rate.std_error, rate.estimate * (1 - rate.estimate) * row.std_error)
    close(model.wald_test(lambda b: b["noise"]).statistic, row.statistic**2)
    X, y = flipped()
    small = jl.fit(X[:, :2], y, likelihood=model.model.likelihood)
    close(model.anova().table.statistic[2], jl.lr_test(small, model).statistic)


@pytest.mark.parametrize("keywords", [{}, {"likelihood": "ordinal"}])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_only_what_aliased_terms_leave_determined_is_given(keywords, store):
    X, y = multinomial() if keywords else binary()
    wide = np.column_stack([X, 1e6 * (X[:, 0] + X[:, 1] + 1)])
    model, plain = jl.fit(store(wide), y, **keywords), jl.fit(X, y, **keywords)
    found = model.delta_method(lambda b: [b["x4"], b["x4"] ** 2, b["x0"] + 1e6 * b["x4"]])
    assert found.table.estimate.isna().tolist() == [True, True, False]
    close(found.table[NUMBERS][2:], plain.delta_method(lambda b: b["x0"]).table[NUMBERS], 1e-6)
    assert model.covariance()["x4"].isna().all()
    joint, expected = model.wald_test("x0 + x1 + x4"), plain.wald_test("x0 + x1")
    close([joint.statistic, joint.df], [expected.statistic, 2], 1e-6)
    for method in ("lr", "wald"):
        tests = model.anova(method=method)
        assert list(tests.table.df) == [0, 0, 1, 1, 0]
        close(tests.table.statistic[2:4], plain.anova(method=method).table.statistic[2:], 1e-6)
        assert "already span" in tests.notes[0]


def test_a_diverging_term_has_a_likelihood_ratio_and_no_wald_test():
    with pytest.warns(jl.FitWarning, match="separated"):
        model = jl.fit(*groups((0, 30, 100), (1, 8, 8)))
    assert model.estimates["x0"] == np.inf
    close(model.anova().table.statistic, 2 * (model.loglik - model.summary().stats["null_loglik"]))
    assert "diverges" in model.wald_test("x0").notes[0]
    found = model.delta_method(lambda b: [b["Intercept"], jnp.tanh(b["x0"])]).table
    close(found.std_error, [(1 / 30 + 1 / 70) ** 0.5, np.nan], 1e-6)


def test_a_test_keeps_its_digits_on_nearly_collinear_terms():
    X, y = binary()
    table = pd.DataFrame({"t": 2015 + 3 * X[:, 0], "y": y})
    raw = jl.fit(table, "y ~ t + I(t**2) + I(t**3)").wald_test("t + I(t**2) + I(t**3)")
    close(raw.statistic, jl.fit(table, "y ~ poly(t, 3)").wald_test("poly(t, 3)").statistic, 1e-5)


def test_more_constraints_than_clusters_have_no_test(fit):
    test = fit.wald_test("C(religious) * kids", cluster="educ")
    assert np.isnan(test.p_value)
    assert "not positive definite" in test.notes[-1]


def test_two_way_clusters_match_sandwich(fit):
    data, both = real("fair"), ["educ", "yrs_married"]
    for cluster in (both, data[both], data[both].to_numpy(), (data.educ, "yrs_married")):
        summary = fit.summary(cluster=cluster)
        close(summary.table.std_error[:3], [1.56041396, 0.106787399, 0.00169434325], 1e-6)
    assert "6 and 7 clusters" in summary.heading[-1]
    assert "not positive definite" in summary.notes[1]
    close(fit.summary("hc1", cluster=both).table.std_error[0], 1.56164118, 1e-6)
    close(fit.covariance(cluster=["educ", "educ"]), fit.covariance(cluster="educ"), 1e-6)
    with pytest.raises(ValueError, match="one column of clusters"):
        fit.bootstrap(cluster=both)
    with pytest.raises(ValueError, match="one column or two"):
        fit.summary(cluster=[*both, "age"])


def test_the_summary_counts_events_and_measures_dispersion():
    model = jl.fit(real("star98"), "NABOVE ~ LOWINC + PERASIAN", trials="n")
    stats = model.summary().stats
    close([stats[k] for k in ("dispersion", "df_resid", "n_events")], [24.1665389, 300, 108418])
    assert "n_events 108,418   df_resid 300   dispersion 24.167" in str(model.summary())
    X, y = binary()
    counts = np.arange(len(y)) % 3
    stats = jl.fit(X, y, counts=counts, class_weight="balanced").summary().stats
    assert (stats["n_events"], stats["df_resid"]) == (counts @ y, counts.sum() - 5)
    assert "dispersion" not in stats


def test_a_saved_model_keeps_its_default_covariance(fit, tmp_path):
    fit.save(path := tmp_path / "model.json")
    for loaded in (jl.load(path), pickle.loads(pickle.dumps(fit))):
        assert loaded.estimates == fit.estimates
        assert loaded.covariance().equals(fit.covariance())
        assert str(loaded.wald_test("C(religious):kids")) == str(fit.wald_test("C(religious):kids"))
        assert str(loaded.delta_method(peak)) == str(fit.delta_method(peak))
        with pytest.raises(ValueError, match="needs the training rows"):
            loaded.covariance("hc0")


def test_past_the_limit_it_keeps_none(monkeypatch):
    monkeypatch.setattr("jaxlogit.models.fitted.MOST_KEPT", 4)
    model = jl.fit(*binary())
    assert model.wald_test("x0").p_value < 1
    assert "kept no covariance" in model.without_rows().wald_test("x0").notes[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.wald_test("religious"), r"Did you mean 'C\(religious\)'"),
        (lambda fit: fit.wald_test("age + kid"), "no term 'kid'. Did you mean 'kids'"),
        (lambda fit: fit.wald_test("age = 0"), "no term"),
        (lambda fit: fit.wald_test([]), "takes terms"),
        (lambda fit: fit.delta_method("age"), "takes a function"),
        (lambda fit: fit.delta_method(lambda b: b["agee"]), "Did you mean 'age'"),
        (lambda fit: fit.delta_method(lambda b: np.exp(b["age"])), "written in JAX"),
        (lambda fit: fit.delta_method(lambda b: None), "must return"),
        (lambda fit: fit.anova(method="score"), "Unknown method"),
    ],
)
def test_mistakes_are_named(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


@pytest.mark.filterwarnings("ignore:The classes are separated")
@pytest.mark.parametrize(
    ("sample", "n", "likelihood"),
    [(binary, 60_000, None), (multinomial, 700, None), (multinomial, 700, "ordinal")],
)
def test_beside_a_separated_level_each_term_has_the_test_of_two_fits(sample, n, likelihood):
    X, y = sample(n, 12)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, rare=(np.arange(n) < 20) & (y == 0))
    model = jl.fit(table, "y ~ .", likelihood=likelihood)
    found = model.anova().table.set_index("term")
    assert "rare" in model.separated
    for term in ("x3", "rare"):
        expected = jl.lr_test(jl.fit(table, f"y ~ . - {term}", likelihood=likelihood), model)
        close(found.loc[term], expected, 1e-5, 1e-6)
