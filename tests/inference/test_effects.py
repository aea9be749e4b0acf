"""Predictions and margins. Figures are from R's predict.glm, and marginaleffects 0.32."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logit

import jaxlogit as jl
from tests.real_data import real
from tests.samples import binary, flipped, flipped_row, focal_row, groups, multinomial

close = np.testing.assert_allclose
BOTH, LIMITS = ["estimate", "std_error"], ["estimate", "lower", "upper"]


@pytest.fixture(scope="module")
def fit():
    terms = "age * kids + I(age**2) + C(religious) * kids + rate_marriage + educ * yrs_married"
    return jl.fit(real("fair"), f"affair ~ {terms}")


def test_predictions_of_new_rows_match_r(tmp_path):
    fit = jl.fit(real("fair"), "affair ~ age + I(age**2) + C(religious) * kids + rate_marriage")
    fit.save(path := tmp_path / "model.json")
    for model in (fit, jl.load(path), pickle.loads(pickle.dumps(fit))):
        table = model.predictions(real("fair").iloc[[0, 99, 2999]]).table
        assert list(table.index) == [0, 99, 2999]
        close(table.estimate, [0.552155242, 0.416237092, 0.212061263], 1e-7)
        close(table.std_error, [0.0172613131, 0.0153024205, 0.0146942341], 1e-6)
        close(table.lower, [0.51813398, 0.386589065, 0.184687386], 1e-6)
        close(table.upper, [0.585695165, 0.446503797, 0.242286719], 1e-6)
    assert "first 20 of 6,366 rows" in str(fit.predictions(real("fair")))


def test_the_interval_of_a_row_is_its_scores_transformed():
    X, y = binary()
    fit = jl.fit(X + 1.7e9, y, likelihood="probit", positive=0)
    plain = jl.fit(X, 1 - y, likelihood="probit")
    score = plain.delta_method(lambda b: b["Intercept"] + 5 * b["x1"], "hc1", 0.9).table
    table = fit.predictions(np.array([[0, 5, 0, 0]]) + 1.7e9, cov="hc1", level=0.9).table
    close(table[LIMITS], jax.scipy.special.ndtr(score[LIMITS].to_numpy()), 1e-4)


def test_mean_predictions_match_marginaleffects(fit):
    close(fit.predictions().table[BOTH], [[0.322494502, 0.005320516175]], 1e-6)
    table = fit.predictions(at={"age": [22, 37]}, by="kids").table
    assert table[["age", "kids"]].to_numpy().tolist() == [[22, 0], [22, 1], [37, 0], [37, 1]]
    close(table.estimate, [0.1995513221, 0.5236315796, 0.1895153280, 0.3298492244], 1e-6)
    close(table.std_error, [0.00957301995, 0.02480750155, 0.02390635411, 0.01091897269], 1e-4)
    reach = 1.959964 * table.std_error / (table.estimate * (1 - table.estimate))
    close(table.upper, expit(logit(table.estimate) + reach), 1e-6)
    table = fit.predictions(at={"educ": [12, 16], "religious": ["2", 4]}).table
    close(table.estimate, [0.3575299026, 0.1923567886, 0.3433124246, 0.1866421533], 1e-6)
    close(table.std_error, [0.01092638623, 0.01570279740, 0.01065548214, 0.01444226448], 1e-4)
    weighted = jl.fit(real("fair"), "affair ~ age + C(religious)", counts="w")
    expected = [[0.2811435894, 0.004651121145], [0.3479815212, 0.004517498273]]
    close(weighted.predictions(by="kids").table[BOTH], expected, 1e-5)


def test_effects_match_marginaleffects(fit):
    table = fit.margins().table.set_index("term")
    expected = {
        "age": [-0.009310424764, 0.001832590138],
        "educ": [-0.003320994356, 0.002642335954],
        "kids": [-0.013618565866, 0.018883816467],
        "religious=4": [-0.224524559755, 0.020569461353],
    }
    close(table.loc[list(expected), BOTH], list(expected.values()), 3e-4)  # R's are by differences
    table = fit.margins(variables=["age", "kids"], by="religious").table
    assert list(table.religious) == [1, 2, 3, 4] * 2
    expected = [[-0.011939829040, 0.001474472801], [-0.003750042768, 0.030453563465]]
    close(table[BOTH][3:5], expected, 1e-4)
    found = fit.margins(variables={"age": [22, 37]})
    assert found.notes[0] == "Changes are from age = 22."
    assert found.notes[1].startswith("For any other variable, the")
    table = found.table
    close(table[BOTH], [[-0.1241053657, 0.02534071933]], 1e-4)
    table = fit.margins(variables="kids", at={"age": 30}).table
    close(table[BOTH], [[-0.015150001372, 0.0187789184]], 1e-4)


def test_ratios_match_marginaleffects(fit):
    table = fit.margins(variables=["kids", "rate_marriage"], scale="ratio").table
    expected = [[0.9609974244, 0.8636600091, 1.069305097], [0.65426019, 0.63178321, 0.67753684]]
    close(table[LIMITS], expected, 1e-5)
    close(table.statistic, np.log(table.estimate) * table.estimate / table.std_error)
    table = fit.margins(variables="kids", scale="odds_ratio").table
    close(table[LIMITS], [[0.9413007529, 0.7993676933, 1.108434973]], 1e-5)


@pytest.fixture(scope="module")
def spline():
    terms = "ns(age, df=3) + C(religious) * kids + rate_marriage + age:kids + I(educ * yrs_married)"
    return jl.fit(real("fair"), f"affair ~ {terms}")


def test_a_spline_and_a_product_match_the_delta_method_by_hand_in_r(spline):
    expected = [[0.19605359982, 0.00953595024], [0.47608318438, 0.02414193255]]
    close(spline.predictions(at={"age": 22}, by="kids").table[BOTH], expected, 1e-6)
    expected = [[-0.004920782145, 0.001720801695], [0.011852202648, 0.001205399016]]
    close(spline.margins(variables=["age", "educ"]).table[BOTH], expected, 1e-6)
    rows = real("fair").assign(educ=12)
    close(
        spline.predictions(at={"educ": 12}).table.estimate, spline.predict_proba(rows)[:, 1].mean()
    )


def test_a_slope_at_a_value_is_the_derivative_of_the_curve(spline):
    fit = spline
    slopes = fit.margins(variables=["age", "educ"], at={"age": [25, 30], "kids": 1}).table
    assert slopes[["term", "age"]].to_numpy().tolist()[1:3] == [["age", 30], ["educ", 25]]
    step = fit.margins(variables={"age": [29.999, 30.001]}, at={"kids": 1}).table
    close(slopes[BOTH][1:2], step[BOTH] / 0.002, 1e-5)


MODELS = {
    "multinomial": (multinomial, {}),
    "ordinal": (multinomial, {"likelihood": "ordinal"}),
    "own": (flipped, {"likelihood": jl.Likelihood(flipped_row, params={"noise": -3.0})}),
    "loss": (binary, {"likelihood": focal_row}),
    "firth": (binary, {"firth": True}),
    "prior": (multinomial, {"prior": lambda coef: -(coef**2).sum()}),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_agrees_with_the_delta_method_by_differences(name):
    sample, keywords = MODELS[name]
    X, y = sample()
    table = pd.DataFrame({"x": X[:, 0] + 3, "z": X[:, 1], "g": np.where(X[:, 2] > 0, "p", "q")})
    table = table.assign(y=y, w=np.arange(len(y)) % 3, half=np.arange(len(y)) % 2)
    fit = jl.fit(table, "y ~ x * g + z", counts="w", **keywords)
    named = fit._named()

    def quantities(theta):
        moved = object.__new__(jl.Fit)
        parts = {"theta": named.layout.coefficients(theta), "_params": named.layout.params(theta)}
        vars(moved).update(vars(fit) | parts)
        first = 1 if fit.family.model.is_binary else 0

        def mean(**changes):
            proba = moved.predict_proba(table.assign(**changes))[:, first:]
            return np.array([np.average(proba, 0, table.w * (table.half == k)) for k in (0, 1)]).T

        slope = (mean(x=table.x + 1e-4, z=1) - mean(x=table.x - 1e-4, z=1)) / 2e-4
        rows = moved.predict_proba(table[:3])[:, first:].T
        return np.concatenate([rows, mean(x=2), slope, mean(g="q") / mean(g="p")], axis=None)

    steps = 1e-4 * np.eye(named.layout.size)[named.places]
    jacobian = np.transpose(
        [quantities(named.theta + h) - quantities(named.theta - h) for h in steps]
    )
    errors = np.sqrt(np.diag(jacobian @ fit.covariance().to_numpy() @ jacobian.T)) / 2e-4
    found = pd.concat(
        [
            fit.predictions(table[:3]).table,
            fit.predictions(at={"x": 2}, by="half").table,
            fit.margins(variables="x", at={"z": 1}, by="half").table,
            fit.margins(variables="g", scale="ratio", by=table.half).table,
        ]
    )
    close(found.estimate, quantities(named.theta), 1e-6)
    close(found.std_error, errors, 1e-4)
    assert ((found.lower < found.estimate) & (found.estimate < found.upper)).all()


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_an_array_has_the_effects_of_its_table(store, monkeypatch):
    X, y = binary()
    X[:, 3], offset = X[:, 3] > 0, X[:, 0] ** 2
    table = pd.DataFrame(X, columns=["x0", "x1", "x2", "x3"]).assign(y=y)
    fits = (
        jl.fit(store(X), y, offset=offset),
        jl.fit(table, "y ~ center(x0) + . - x0", offset=offset),
    )
    keywords = {"at": {"x1": [-1, 0, 2]}, "by": ["x3", np.arange(700) // 300]}
    expected = fits[1].margins(scale="ratio", **keywords).table, fits[1].margins(**keywords).table
    monkeypatch.setattr("jaxlogit.inference.averages._MOST_CELLS", 64)  # many passes
    monkeypatch.setattr("jaxlogit.engine.tuning.CACHE_CELLS", 1)  # of several tiles
    found = fits[0].margins(scale="ratio", **keywords).table, fits[0].margins(**keywords).table
    pd.testing.assert_frame_equal(pd.concat(found), pd.concat(expected), rtol=1e-6)


def test_subgroups_keep_a_declared_order_and_a_taken_name_is_changed():
    X, y = binary()
    size = pd.Categorical.from_codes(np.arange(700) % 3, ["small", "medium", "large", "none"])
    fit = jl.fit(pd.DataFrame({"term": X[:, 0], "size": size, "y": y}), "y ~ term")
    for by in ("size", pd.Series(size, name="size")):
        table = fit.predictions(at={"term": 1}, by=by).table
        assert (list(table["size"]), list(table.term_)) == (["small", "medium", "large"], [1] * 3)


def test_what_the_data_leave_open_is_withheld():
    cells = pd.DataFrame({"a": list("ppq"), "b": list("uvu"), "events": [20, 50, 70]})
    fit = jl.fit(cells, "events ~ a * b", trials=100)
    found = fit.predictions(at=["a", "b"])
    close(found.table.std_error, np.sqrt([0.0016, 0.0025, 0.0021, np.nan]), 1e-6)
    assert "'a=q, b=v' is withheld: the data do not determine" in found.notes[0]
    close(fit.margins(variables="a", by="b").table.estimate, [0.5, np.nan], 1e-6)
    with pytest.warns(jl.FitWarning, match="do not determine"):
        assert fit.predictions({"a": "q", "b": "v"}).table[LIMITS].isna().all(axis=None)
    X, y = binary()
    found = jl.fit({"x": np.exp(X[:, 0]), "y": y}, "y ~ log(x)").predictions(at={"x": [-1, 1]})
    assert found.table.estimate.isna().tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:The classes are separated")
def test_a_limit_of_0_or_1_has_no_interval_and_no_infinite_ratio():
    fit = jl.fit(*groups((0, 30, 100), (1, 8, 8)))
    for found in (fit.predictions(at={"x0": [0, 0.01]}), fit.predictions([[0], [0.01]])):
        close(found.table[BOTH], [[0.3, 0.0021**0.5], [1, np.nan]], 1e-6)
    close(fit.margins(scale="ratio").table.estimate, [1 / 0.3], 1e-6)
    assert "a mean probability is 0 or 1" in fit.margins(scale="odds_ratio").notes[0]
    between = jl.fit(np.r_[0:4, 5:9], np.arange(8) > 3).predictions(at={"x0": [3, 4, 5]})
    close(between.table.estimate, [0, np.nan, 1])


def test_a_penalised_fit_has_predictions_and_no_intervals():
    X, y = binary()
    fit = jl.fit(X, y, penalty=0.1, l1_ratio=0.5)
    for found in (fit.predictions(X), fit.predictions()):
        close(found.table.estimate.mean(), y.mean(), 1e-6)
        assert found.table.lower.isna().all()
        assert "penalised" in found.notes[0]


def test_memory_does_not_grow_with_the_grid(monkeypatch):
    monkeypatch.setattr("jaxlogit.engine.threads.workers", lambda: 1)  # two peaks may not overlap
    fit, peaks = jl.fit(*binary(5000)), []
    for size in (128, 128, 1280):
        tracemalloc.start()
        fit.predictions(at={"x0": np.linspace(-1, 1, size)})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.05 * 8 * 5000 * 1280


def test_variables_may_be_a_tables_columns(fit):
    assert fit.margins(variables=pd.Index(["age", "educ"])).table.term.tolist() == ["age", "educ"]


def test_plots_show_curves_points_and_panels(fit):
    found = fit.predictions(at="age", by="religious")
    (axes,) = found.plot().axes
    assert (len(axes.lines), len(axes.collections), axes.get_xlabel()) == (4, 4, "age")
    close(axes.lines[1].get_xydata(), found.table.query("religious == 2")[["age", "estimate"]])
    found = fit.predictions(at="religious")
    close(
        np.array(found.plot().axes[0].collections[0].get_segments())[..., 1],
        found.table[LIMITS[1:]],
    )
    rows = real("fair").iloc[[0] * 5].assign(age=range(25, 30))
    assert fit.predictions(rows).plot().axes[0].get_xlabel() == "age"
    (axes,) = fit.predictions(real("fair")[:8]).plot().axes
    assert axes.lines[0].get_linestyle() == "None"  # unrelated rows are not joined
    classes = jl.fit(real("fair"), "religious ~ age + kids").predictions(at="age", by="kids")
    panels, table = classes.plot().axes, classes.table
    assert [(x.get_title(), len(x.lines)) for x in panels] == [(k, 2) for k in "1234"]
    ((low, high),) = {x.get_ylim() for x in panels}
    assert low < table.lower.min() < table.upper.max() < high
    panels = fit.margins(variables=["kids", "educ"], at="age", scale="ratio").plot().axes
    assert [(x.get_title(), x.get_yscale()) for x in panels] == [("kids", "log"), ("educ", "log")]
    assert len(fit.plot(fit.margins(by="kids")).legends[0].get_texts()) == 2
    names = {"$a^$": np.tile(["$b^$", "c"], 350), "y": binary()[1]}
    jl.fit(names, "y").predictions(by="$a^$").plot().draw_without_rendering()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"at": {"aeg": 30}}, "no variable 'aeg'. Did you mean 'age'"),
        ({"at": {"religious": 7}}, "no level '7'"),
        ({"at": {"age": ["old"]}}, "finite numbers"),
        ({"at": {"age": [np.nan]}}, "finite numbers"),
        ({"at": {"age": []}}, "a value or a list"),
        ({"at": 30}, "takes a mapping"),
        ({"at": {"age": range(200), "educ": range(200)}}, "limit is 10,000"),
        ({"at": "kids", "by": "kids"}, "named twice"),
        ({"by": "kid"}, "Did you mean 'kids'"),
        ({"by": np.arange(6366)}, "limit is 1,000"),
        ({"variables": ["affairs"]}, "no variable 'affairs'"),
        ({"variables": {"age": 30}}, "a baseline and a value"),
        ({"scale": "risk_ratio"}, "Unknown scale"),
    ],
)
def test_mistakes_are_named(fit, keywords, message):
    with pytest.raises(ValueError, match=message):
        fit.margins(**keywords)


def test_a_spline_warns_outside_its_range_and_new_rows_take_no_grid(fit, spline):
    with pytest.warns(jl.FitWarning, match="extrapolated"):
        spline.predictions(at={"age": 80})
    with pytest.raises(ValueError, match="average over the training rows"):
        fit.predictions(real("fair"), by="kids")


def test_nearly_collinear_terms_predict_as_their_orthogonal_form_does():
    X, y = binary()
    table = pd.DataFrame({"t": 2015 + 3 * X[:, 0], "z": X[:, 1], "y": y})
    raw, plain = (jl.fit(table, f"y ~ {t} + z") for t in ("t + I(t**2) + I(t**3)", "poly(t, 3)"))
    for ask in (lambda fit: fit.margins(), lambda fit: fit.predictions(at={"t": 2020})):
        close(ask(raw).table[BOTH], ask(plain).table[BOTH], 1e-5)
    saved = pickle.loads(pickle.dumps(raw))
    close(saved.predictions(table).table[BOTH], plain.predictions(table).table[BOTH], 1e-5)
