"""Effects and predictions are given exactly where the data determine them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog

import jaxlogit as jl
from tests.samples import binary, groups, multinomial

close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore:The classes are separated")


def cells(*rows):
    """A hundred rows for each (a, b, events)."""
    records = [(a, b, int(i < events)) for a, b, events in rows for i in range(100)]
    return pd.DataFrame(records, columns=["a", "b", "y"])


def effects_of(fit):
    return fit.margins().table.set_index("term")


THREE_CELLS = cells(("p", "u", 20), ("p", "v", 50), ("q", "u", 70))
ALL_FOUR = pd.DataFrame({"a": list("ppqq"), "b": list("uvuv"), "y": [0, 1, 1, 0]})


@pytest.mark.parametrize("doses", [["none", "low", "high"], ["high", "low", "none"]])
def test_an_effect_that_needs_an_impossible_cell_is_withheld(doses):
    table = cells(
        ("control", "none", 20),
        *[("A", "low", 30), ("A", "high", 50), ("B", "low", 40), ("B", "high", 70)],
    )
    table = table.assign(b=pd.Categorical(table.b, doses), x=binary(500)[0][:, 0])
    fit = jl.fit(table, "y ~ a + b + x")
    effects, p = effects_of(fit).estimate, fit.predict_proba(table)[:, 1]
    assert "do not determine" in " ".join(fit.margins().notes)
    assert effects.drop("x").isna().all()
    close(effects["x"], np.mean(p * (1 - p)) * fit.coef[-1], 1e-6)


@pytest.mark.parametrize("formula", ["y ~ a * b", "y ~ 0 + a:b"])
@pytest.mark.parametrize("keywords", [{}, {"firth": True}, {"likelihood": "probit"}])
def test_an_empty_cell_has_no_prediction(formula, keywords, tmp_path):
    fit = jl.fit(THREE_CELLS, formula, **keywords)
    fit.save(path := tmp_path / "model.json")
    for model in (fit, jl.load(path), pickle.loads(pickle.dumps(fit))):
        with pytest.warns(jl.FitWarning, match="do not determine the prediction for 1 of"):
            close(model.predict_proba(ALL_FOUR)[:, 1], [0.2, 0.5, 0.7, np.nan], atol=0.004)
        with pytest.warns(jl.FitWarning, match="do not determine"):
            assert model.predict(ALL_FOUR, 0.6).tolist() == [0, 0, 1, None]
    assert fit.margins().table.estimate.isna().all()


def test_an_evaluation_leaves_out_rows_with_no_prediction():
    fit = jl.fit(THREE_CELLS, "y ~ a * b")
    with pytest.warns(jl.FitWarning, match="left out"):
        scores = fit.evaluate(ALL_FOUR)
    assert (scores.n_rows, scores.n_dropped) == (3, 1)
    close(scores.log_loss, -np.log([0.8, 0.5, 0.7]).mean())


def test_a_penalty_determines_every_row():
    assert np.isfinite(jl.fit(THREE_CELLS, "y ~ a * b", penalty=0.01).predict_proba(ALL_FOUR)).all()


@pytest.mark.parametrize("store", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("sample", [binary, multinomial])
@pytest.mark.parametrize("unit", [1, 1e-8, 1e8])
def test_new_rows_are_predicted_while_they_keep_the_collinearity(store, sample, unit):
    X, y = sample()
    wide = np.column_stack([X, X[:, 0] - 3 * X[:, 1] + 5]) * unit
    fit, plain = jl.fit(store(wide[:500]), y[:500]), jl.fit(X[:500] * unit, y[:500])
    assert fit.aliased == ("x4",)
    close(fit.predict_proba(store(wide)), plain.predict_proba(X * unit), atol=1e-5)
    wide[3, 4] += 0.01 * unit
    with pytest.warns(jl.FitWarning, match="'x4'"):
        assert np.isnan(fit.predict_proba(store(wide))[:, 0]).nonzero()[0].tolist() == [3]
    expected = plain.margins().table.query("term in ('x2', 'x3')")
    found = fit.margins().table.dropna()
    close(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], 1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_decide_which_effects_of_a_firth_fit_are_withheld(unit):
    X, y = binary()
    fit = jl.fit(np.column_stack([X, X[:, 0] + X[:, 1]]) * unit, y, firth=True)
    assert effects_of(fit).estimate.notna().tolist() == [False, False, True, True, False]


def test_a_redundant_term_costs_no_effect():
    X, y = binary()
    table = pd.DataFrame({"x": X[:, 0], "b": 1 * (X[:, 1] > 0), "y": y})
    redundant = jl.fit(table, "y ~ x + I(2 * x + 1) + b + I(b**2)")
    assert len(redundant.aliased) == 2
    close(effects_of(redundant), effects_of(jl.fit(table, "y ~ x + b")), 1e-5)


def test_a_separated_dummy_has_the_difference_of_its_rates():
    effect = effects_of(jl.fit(*groups((0, 30, 100), (1, 8, 8)))).loc["x0"]
    close([effect.estimate, effect.std_error], [0.7, np.sqrt(0.3 * 0.7 / 100)], 1e-6)
    effect = effects_of(jl.fit(*groups((0, 0, 10), (1, 8, 8)))).loc["x0"]
    close([effect.estimate, effect.std_error], [1, np.nan])


@pytest.mark.parametrize("sample", [binary, multinomial])
def test_the_limit_is_that_of_ever_weaker_penalties(sample):
    X, y = sample()
    table = pd.DataFrame({"x": X[:, 0], "g": np.array(list("pqrs"))[np.arange(700) % 4], "y": y})
    table.loc[table.g == "r", "y"], table.loc[table.g == "s", "y"] = 1, 0
    limit, near = (jl.fit(table, "y ~ x + g", penalty=p).margins().table for p in (0, 1e-9))
    assert limit.estimate.notna().all()
    close(limit.estimate, near.estimate, atol=1e-5)


def test_an_effect_with_several_limits_or_an_infinite_one_is_withheld():
    X, y = binary()
    table = pd.DataFrame({"x": X[:, 0], "g": abs(X[:, 0]) + abs(X[:, 1]) < 0.3})
    table["y"] = y | table.g
    # Within g the slope is free, so rows whose x lies outside g's range could go either way.
    effects = effects_of(jl.fit(table, "y ~ x * g")).estimate
    rest = effects_of(jl.fit(table[~table.g], "y ~ x")).estimate["x"]
    close(effects[["x", "g"]], [rest * (~table.g).mean(), np.nan], 1e-6)
    for data in (groups((0, 30, 100), (1, 8, 8), (2, 5, 5)), (X[:, 0], X[:, 0] > 0)):
        margins = jl.fit(*data).margins()
        assert margins.table.estimate.isna().all()
        assert "no single finite limit" in " ".join(margins.notes)


@pytest.mark.parametrize("likelihood", [None, "probit", "cloglog"])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_between_separated_classes_there_is_no_prediction(likelihood, origin, tmp_path):
    fit = jl.fit(origin + np.r_[0:4, 5:9], np.arange(8) > 3, likelihood=likelihood)
    fit.save(path := tmp_path / "model.json")
    for model in (fit, jl.load(path), pickle.loads(pickle.dumps(fit))):
        with pytest.warns(jl.FitWarning, match="for 2 of these rows.*separated"):
            found = model.predict_proba(origin + np.c_[[-9, 3, 3.01, 4.99, 5, 99]])[:, 1]
        close(found, [0, 0, np.nan, np.nan, 1, 1], atol=1e-6)


def test_levels_that_diverge_in_opposite_ways_leave_their_cell_open():
    table = cells(("p", "u", 30), ("p", "v", 0), ("q", "u", 100))
    fit = jl.fit(table, "y ~ a + b")
    with pytest.warns(jl.FitWarning, match="for 1 of these rows"):
        close(fit.predict_proba(ALL_FOUR)[:, 1], [0.3, 0, 1, np.nan], atol=1e-9)
    with pytest.warns(jl.FitWarning, match="left out"):
        assert fit.evaluate(ALL_FOUR).n_dropped == 1


def test_a_small_step_along_a_diverging_term_reaches_the_limit():
    fit = jl.fit(*groups((0, 30, 100), (1, 8, 8)))
    close(fit.predict_proba(np.c_[[-0.01, 0, 0.01]])[:, 1], [0, 0.3, 1], atol=1e-9)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_under_complete_separation_a_linear_programme_agrees(n_classes, store):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 4))
    y = (X @ rng.normal(size=(4, n_classes))).argmax(1)
    fit, units = jl.fit(store(X[:60]), y[:60]), np.eye(n_classes)

    def margins(i, k):
        return [np.kron(units[k] - other, np.append(1, X[i])) for other in np.delete(units, k, 0)]

    def always_wins(i, k):
        worst = (linprog(m, -known, np.zeros(len(known)), bounds=(-1, 1)) for m in margins(i, k))
        return all(each.fun > -1e-9 for each in worst)

    known = np.concatenate([margins(i, y[i]) for i in range(60)])
    expected = [k if always_wins(i, k) else None for i, k in enumerate(y[60:], 60)]
    with pytest.warns(jl.FitWarning, match="do not determine"):
        assert fit.predict(store(X)).tolist() == [*y[:60], *expected]
    with pytest.warns(jl.FitWarning, match="without its training rows"):
        assert (pickle.loads(pickle.dumps(fit)).predict(X[:60]) == y[:60]).all()
