"""Simulation studies on a researcher's own generators and metrics."""

import json
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.runner.aggregate import label
from jaxlogit.runner.figures import draw_figures
from jaxlogit.runner.overview import overview
from jaxlogit.runner.schema import FigureSection

SIM = """
import numpy as np
from slopes import SLOPES

def draw(rng, n, intercept=0.0):
    X = rng.standard_normal((n, 2))
    y = rng.logistic(size=n) < intercept + X @ SLOPES
    return X, y, {"x0": SLOPES[0], "x1": SLOPES[1]}

def mine(fit, sample):
    return {"first": fit.coef[0], "events": sample.y.sum(), "held": len(sample.y_test)}

def broken(fit, sample):
    return 1 / (sample.seed - 2)

def lone(fit):
    return 1
"""
CONFIG = """
seeds = 6
[data]
generator = "sim.py:draw"
intercept = -0.5
holdout = 0.5
[grid]
n = [120, 200]
[models]
mle = {}
firth = { firth = true }
ridge = { penalty = 0.01 }
[metrics]
mine = "sim.py:mine"
"""
TRUTH = np.array([1.0, -0.5])


def draw(rng, n=40, intercept=0.0):
    X = rng.standard_normal((n, 2))
    return (
        X,
        rng.logistic(size=n) < intercept + X @ TRUTH,
        dict(zip(["x0", "x1"], TRUTH, strict=True)),
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "sim.py").write_text(SIM)
    (folder / "slopes.py").write_text("SLOPES = [1.0, -0.5]")
    (folder / "study.toml").write_text(CONFIG)
    return folder


@pytest.fixture(scope="module")
def study(home):
    return jl.run(home / "study.toml", out=home / "out")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """A study from Python's objects, and the sample that each of its runs saw."""
    samples = {}

    def keep(fit, sample):
        samples[sample.seed] = sample
        return fit.loglik

    config = {
        "seeds": 4,
        "data": {"generator": draw, "n": 160, "holdout": 0.5},
        "models": {"mle": {}, "firth": {"firth": True}},
        "metrics": {"loglik": keep},
    }
    return jl.run(config, out=tmp_path_factory.mktemp("seen")), samples


def test_the_metrics_are_those_of_statsmodels(seen):
    done, samples = seen
    for run in done.runs.query("model == 'mle'").itertuples():
        sample = samples[run.seed]
        oracle = sm.Logit(sample.y, sm.add_constant(sample.X)).fit(disp=0)
        (lower, upper), errors = oracle.conf_int()[1:].T, oracle.params[1:] - TRUTH
        scores = sm.add_constant(sample.X_test) @ oracle.params
        expected = {
            "loglik": oracle.llf,
            "bias": np.mean(errors * np.sign(TRUTH)),
            "error": np.sqrt(np.mean(errors**2)),
            "coverage": np.mean((lower < TRUTH) & (upper > TRUTH)),
            "interval_width": np.mean(upper - lower),
            "calibration_slope": sm.Logit(sample.y_test, sm.add_constant(scores))
            .fit(disp=0)
            .params[1],
        }
        assert {name: getattr(run, name) for name in expected} == pytest.approx(expected, rel=1e-6)
        table = done.coefficients[done.coefficients.run == run.run]
        assert_allclose(table.std_error, oracle.bse, rtol=1e-6)


def test_firths_limits_are_those_of_its_summary(seen):
    done, samples = seen
    run = done.runs.query("model == 'firth'").iloc[-1]
    table = jl.fit(samples[run.seed].X, samples[run.seed].y, firth=True).summary().table
    columns = ["estimate", "std_error", "lower", "upper"]
    found = done.coefficients[done.coefficients.run == run.run]
    assert_allclose(found[columns], table[columns], atol=1e-6)


def test_every_model_sees_the_same_draws(study):
    assert len(study.runs) == 2 * 3 * 6
    by_draw = study.runs.groupby(["n", "seed"])
    assert (by_draw.events.nunique() == 1).all()
    assert by_draw.data_hash.first().is_unique
    assert (by_draw["first"].nunique() == 3).all()
    assert_allclose(study.runs.held, study.runs.n / 2, atol=1)


def test_the_table_gives_each_mean_with_its_error(study):
    own = study.runs.query("n == 200 and model == 'firth'").bias
    cell = study.overview().query("n == '200' and model == 'firth'").bias.item()
    assert_allclose([float(x) for x in cell.split("±")], [own.mean(), own.sem()], atol=6e-4)


def test_the_usual_figures_keep_the_estimators_apart(study):
    figures = {figure.axes[0].get_ylabel(): figure for figure, _ in draw_figures(study)}
    means = study.runs.groupby(["model", "n"], sort=False).bias.mean()
    drawn = [line.get_ydata() for line in figures["bias away from zero"].axes[0].lines[:3]]
    assert_allclose(np.ravel(drawn), means)


def test_the_folder_reruns_from_its_own_copy_of_the_code(study, home, tmp_path):
    assert (study.folder / "code/sim.py").read_text() == SIM
    hashes = json.loads((study.folder / "results.json").read_text())["code"]
    assert hashes.keys() == {"code/sim.py", "code/slopes.py"}
    (home / "slopes.py").write_text("SLOPES = [9.0, 9.0]")
    try:
        again = jl.run(study.folder / "resolved.toml", out=tmp_path)
    finally:
        (home / "slopes.py").write_text("SLOPES = [1.0, -0.5]")
    pd.testing.assert_frame_equal(again.coefficients, study.coefficients, check_exact=True)


def test_an_error_in_a_metric_names_its_file_line_and_seed(home, tmp_path):
    with pytest.raises(ValueError, match=r"sim\.py, line 14, seed 2: ZeroDivisionError"):
        jl.run(home / "study.toml", overrides="metrics.mine=sim.py:broken", out=tmp_path)


def test_a_draw_that_cannot_be_fitted_is_a_counted_row(tmp_path):
    def fragile(rng):
        X, y, truth = draw(rng)
        if (chance := rng.random()) < 0.3:
            raise RuntimeError("no luck")
        return X, y & (chance < 0.7), truth

    with pytest.warns(jl.FitWarning, match=r"\d+ of 12 runs failed"):
        done = jl.run({"seeds": 12, "data": {"generator": fragile}}, out=tmp_path)
    for run in done.runs.itertuples():
        draw(rng := np.random.default_rng(run.seed))
        if (chance := rng.random()) < 0.3:
            assert f"test_simulation.py, line {fragile.__code__.co_firstlineno + 3}" in run.reason
            assert f"seed {run.seed}: RuntimeError: no luck" in run.reason
        elif chance >= 0.7:
            assert "one class" in run.reason
        assert (run.status == "failed") == run.failed == (not 0.3 <= chance < 0.7)
    assert done.complete
    assert done.runs.reason.nunique() > 3


def test_a_softmax_is_compared_with_its_truth_whichever_class_that_takes_as_zero(tmp_path):
    slopes = np.array([[0, 0], [1, 0.5], [-0.5, -1]])

    def classes(rng, first=1, shift=0.0):
        X = rng.standard_normal((200, 2))
        truth = {(k, f"x{j}"): slopes[k, j] + shift for k in range(first, 3) for j in range(2)}
        return X, (X @ slopes.T + rng.gumbel(size=(200, 3))).argmax(1), truth

    X, y, _ = classes(np.random.default_rng(0))
    peer = sm.MNLogit(2 - y, sm.add_constant(X)).fit(disp=0)  # against the last class
    truth = (slopes[1::-1] - slopes[2]).T
    error = peer.params[1:] - truth
    models = {"mle": {}, "faint": {"penalty": 1e-10}}
    for k, settings in enumerate([{}, {"first": 0, "shift": 3.0}]):
        config = {"data": {"generator": classes, **settings}, "models": models}
        done = jl.run(config, out=tmp_path / str(k))
        assert_allclose(done.runs.bias, (error * np.sign(truth)).mean(), atol=1e-6)
        assert_allclose(done.runs.error, np.sqrt((error**2).mean()), atol=1e-6)
        assert done.runs.interval_width[0] == pytest.approx(2 * 1.959964 * peer.bse[1:].mean())
        assert (done.coefficients.estimate - done.coefficients.truth).abs().max() < 0.6


def test_scaling_moves_the_true_cuts_as_it_moves_the_fitted_ones(tmp_path):
    def ordered(rng):
        X = rng.normal(3, 2, (2000, 1))
        y = np.digitize(X[:, 0] + rng.logistic(size=2000), [2, 4])
        return X, y, {"x0": 1, "0|1": 2, "1|2": 4}

    config = {"data": {"generator": ordered, "scale": True}, "model": {"likelihood": "ordinal"}}
    found = jl.run(config, out=tmp_path).coefficients
    assert list(found.term) == ["x0", "0|1", "1|2"]
    assert ((found.estimate - found.truth).abs() < 3 * found.std_error).all()


def test_a_truth_that_names_no_term_is_pointed_out(tmp_path):
    def misnamed(rng, known):
        X, y, _ = draw(rng)
        return X, y, {known: 1.0, "x_1": -0.5}

    with pytest.warns(jl.FitWarning, match=r"'x_1', which is no term, .* Did you mean 'x1'"):
        jl.run({"data": {"generator": misnamed, "known": "x0"}}, out=tmp_path / "a")
    with pytest.raises(ValueError, match=r"'x_0', which is no term\. Did you mean 'x0'"):
        jl.run({"data": {"generator": misnamed, "known": "x_0"}}, out=tmp_path / "b")


def test_firth_stays_out_of_a_race_and_no_absent_intercept_is_listed(tmp_path):
    config = {
        "data": {"generator": lambda rng: draw(rng), "intercept": False},
        "models": {"mle": {}, "firth": {"firth": True}},
        "solvers": {"newton": {"solver": "newton"}},
        "figure": [{"x": "model", "y": "gap", "where": {"model": "firth"}}],
    }
    with pytest.warns(jl.FitWarning, match=r"figure\[1\] is not drawn"):
        done = jl.run(config, out=tmp_path)
    assert done.runs[["solver", "model"]].values.tolist() == [["newton", "mle"], ["auto", "firth"]]
    assert list(done.coefficients.term) == ["x0", "x1"] * 2
    X, y, _ = draw(np.random.default_rng(0))
    assert_allclose(done.coefficients.estimate[2:], jl.fit(X, y, firth=True, intercept=False).coef)
    pd.testing.assert_frame_equal(jl.load_run(tmp_path).coefficients, done.coefficients)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([0.001434, 0.001566], "0.001500 ± 0.000066"),
        ([1e-7, 2e-7], "(1.50 ± 0.50)e-07"),
        ([3e8, 3.2e8], "(3.10 ± 0.10)e+08"),
        ([400, 700], "550 ± 150"),
        ([0.25, 0.25 + 1e-12], "0.25"),
    ],
)
def test_a_mean_and_its_error_share_their_digits(values, text, study):
    runs = study.runs[:2].assign(first=values)
    assert overview(runs, study.config)["first"].item() == text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.intercpt=1", "takes no 'intercpt'. Did you mean 'intercept'"),
        ("grid={ m = [1] }", "Unknown key 'm'"),
        ("grid={}", "missing a required argument: 'n'"),
        ("grid.penalty=[0, 0.1]", "models.firth: .*penalty"),
        ("data.generator=sim.py:drew", "Did you mean 'draw'"),
        ("metrics.bias=sim.py:mine", "two columns named 'bias'"),
        ("metrics.mine=sim.py:np", "metrics.mine: sim.py:np is a module, not a function"),
        ("metrics.mine=sim.py:lone", r"metrics.mine: .* called with \(fit, sample\): too many"),
        ("models.mle.likelihood=multinomal", "Did you mean"),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(override, message, home, tmp_path):
    with pytest.raises(ValueError, match=message):
        jl.run(home / "study.toml", overrides=override, out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_grid_over_files_needs_no_other_source_and_shows_no_folders(tmp_path):
    files, fits = [str(tmp_path / f"{name}.csv") for name in "ab"], []
    for seed, file in enumerate(files):
        X, y, _ = draw(np.random.default_rng(seed))
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(file, index=False)
        fits.append(sm.Logit(y, sm.add_constant(X)).fit(disp=0))
    done = jl.run({"data": {"target": "y"}, "grid": {"file": files}}, out=tmp_path / "out")
    assert_allclose(done.runs.objective, [-fit.llf / 40 for fit in fits])
    ((figure, _),) = draw_figures(done)
    assert [each.get_text() for each in figure.axes[0].get_xticklabels()] == ["a.csv", "b.csv"]
    assert label("/data/a/x.csv", ["/data/a/x.csv", "/data/b/x.csv"]) == "a/x.csv"


def test_a_short_logarithmic_axis_has_plain_numbers_and_a_caption_says_what_is_pooled(study):
    figures = [FigureSection(x="n", y="error", x_scale="log"), FigureSection(x="model", y="error")]
    shown = replace(study, config=study.config.model_copy(update={"figure": figures}))
    (first, caption), (_, pooled) = draw_figures(shown)
    assert all(each.get_text().isdigit() for each in first.axes[0].get_xticklabels(which="both"))
    assert "all values" not in caption
    assert "over all values of n" in pooled


def test_a_likelihoods_hyperparameter_is_a_key_of_the_grid(tmp_path):
    def cooled(score, label, temperature):
        return jax.nn.log_sigmoid((2 * label - 1) * score / temperature)

    config = {
        "data": {"generator": draw, "seed": 0},
        "model": {"likelihood": jl.Likelihood(cooled, hyper={"temperature": 1.0})},
        "grid": {"temperature": [1.0, 3.0]},
    }
    norms = jl.run(config, out=tmp_path).runs.norm
    assert norms[1] == pytest.approx(3 * norms[0])


def test_greek_in_a_name_reaches_latex_as_mathematics(study):
    config = study.config.model_copy(update={"grid": {"n": ["λ ≥ Δ", "b"]}})
    renamed = replace(study, config=config, runs=study.runs.assign(n="λ ≥ Δ"))
    assert r"$\lambda$ $\geq$ $\Delta$" in renamed.to_latex()
