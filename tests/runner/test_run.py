import json
import re
import warnings
from unittest.mock import Mock

import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxlogit as jl
from jaxlogit.runner import racing
from jaxlogit.runner.figures import draw_figures
from jaxlogit.runner.samples import make_sample
from jaxlogit.runner.schema import Data
from tests.samples import flipped, flipped_row

DRAWN = {"generator": "gaussian", "n": 60, "d": 2}
NASTY = "=<script>$\\nope$"
CONFIG = f"""
title = '{NASTY}'
seeds = 2
[data]
file = "rows.csv"
target = "y ~ x0 + x1"
holdout = 0.25
[grid]
learning_rate = [0.03, 1e200]
[solvers]
'{NASTY}' = {{ optax = "adam", b1 = 0.8, batch_size = 8, max_steps = 30 }}
[[expect]]
metric = "gap"
where = {{ best = true }}
below = 0.1
"""


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def sample_of(experiment):
    file = experiment.config.paths["rows.csv"]
    return make_sample(experiment.config.data.model_copy(update={"file": file}), 0)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home[1]")
    rows = make_sample(Data(**DRAWN | {"n": 80}), 0).whole
    table = pd.DataFrame(rows.X, columns=["x0", "x1"]).assign(y=rows.y, site=np.arange(80) % 9)
    table.to_csv(folder / "rows.csv", index=False)
    (folder / "race.toml").write_text(CONFIG)
    return folder


@pytest.fixture(scope="module")
def race(home):
    return jl.run(home / "race.toml", out=home / "out")


def test_each_run_equals_its_single_fit(race):
    sample = sample_of(race)
    train, test = sample.train, sample.test
    with pytest.warns(jl.FitWarning, match="max_steps"):
        fit = jl.fit(
            train.data,
            train.target,
            solver=optax.adam(0.03, 0.8),
            batch_size=8,
            max_steps=30,
            seed=1,
        )
    run = race.runs.query("learning_rate == 0.03 and seed == 1").squeeze()
    estimates = race.coefficients[race.coefficients.run == run.run].estimate
    np.testing.assert_allclose(estimates, [fit.intercept, *fit.coef], rtol=1e-9)
    optimum = sm.Logit(train.dataset.y, sm.add_constant(train.dataset.X)).fit(disp=0)
    assert run.gap == pytest.approx((optimum.llf - fit.loglik) / 60)
    assert run.log_loss == pytest.approx(fit.evaluate(test.data).log_loss)
    assert race.traces[race.traces.run == run.run].gap.iloc[-1] == run.gap


def test_penalties_share_one_sweep_and_keep_their_own_results(home, tmp_path, monkeypatch):
    sweeps = Mock(wraps=racing.fit_members)
    monkeypatch.setattr(racing, "fit_members", sweeps)
    changes = ["grid.learning_rate=[0.03]", "grid.penalty=[0.5, 0]", "expect=[]"]
    done = jl.run(home / "race.toml", overrides=changes, out=tmp_path)
    assert sweeps.call_count == 1
    train = sample_of(done).train
    adam = {"solver": optax.adam, "learning_rate": 0.03, "batch_size": 8, "max_steps": 30}
    for run in done.runs.itertuples():
        model = {"data": train.data, "target": train.target, "penalty": run.penalty}
        alone = jl.sweep(**model, **adam, grid={"b1": [0.8]}, seeds=[run.seed]).table.objective[0]
        assert run.gap == pytest.approx(alone - jl.fit(**model).objective)


def test_a_figure_draws_the_median_of_an_even_number_of_seeds(race):
    *_, (figure, _) = draw_figures(race)
    assert figure.axes[0].lines[0].get_ydata()[0] == pytest.approx(race.runs.gap[:2].mean())


def test_a_diverged_run_is_a_result(race):
    assert race.runs.status.tolist() == ["max_steps"] * 2 + ["diverged"] * 2
    assert race.runs.best.tolist() == [True, True, False, False]
    results = strict_json(race.folder / "results.json")
    assert (results["complete"], results["ok"], len(results["runs"])) == (True, True, 4)
    timing = race.timing.set_index("task")
    assert timing.compile_seconds[f"solver {NASTY}"] > 0
    assert (timing.run_seconds > 0).all()


def test_users_text_is_harmless_and_the_report_is_one_file(race):
    page = (race.folder / "report.html").read_text()
    assert "<script" not in page
    assert "=&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 2
    assert set(pd.read_csv(race.folder / "runs.csv").solver) == {f"'{NASTY}"}


def test_the_resolved_config_reruns_from_anywhere_and_overwrites_nothing(
    race, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copy.toml").write_bytes((race.folder / "resolved.toml").read_bytes())
    before = (race.folder / "results.json").read_bytes()
    with pytest.raises(ValueError, match="already holds"):
        jl.run("copy.toml", out=race.folder)
    assert (race.folder / "results.json").read_bytes() == before
    again = jl.run("copy.toml")
    assert again.folder.parent == tmp_path / "runs"
    pd.testing.assert_frame_equal(
        *(each.runs.drop(columns="seconds") for each in (again, race)), check_exact=True
    )
    assert again.provenance["data"] == race.provenance["data"]


def test_a_config_names_a_likelihood_with_parameters_and_a_prior(tmp_path):
    X, y = flipped()
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "own.py").write_text(
        "import jaxlogit as jl\nfrom tests.samples import flipped_row\n"
        "noisy = jl.Likelihood(flipped_row, params={'noise': -3.0})\n"
        "def normal(coef):\n    return -coef @ coef\n"
    )
    (tmp_path / "own.toml").write_text(
        '[data]\nfile = "rows.csv"\ntarget = "y"\n'
        '[model]\nlikelihood = "own.py:noisy"\nprior = "own.py:normal"\n'
    )
    found = jl.run(tmp_path / "own.toml", out=tmp_path / "run").coefficients
    noisy = jl.Likelihood(flipped_row, params={"noise": -3.0})
    table = jl.fit(X, y, likelihood=noisy, prior=lambda b: -b @ b).summary().table
    assert found.term.tolist() == table.term.tolist()
    np.testing.assert_allclose(found.estimate, table.estimate, rtol=1e-7)


def test_a_likelihood_of_ones_own_reaches_inference(home, tmp_path):
    (home / "own.py").write_text(
        "from jax.scipy.stats import norm\n"
        "def probit(score, label):\n    return norm.logcdf((2 * label - 1) * score)\n"
    )
    changes = ["solvers={}", "grid={}", "expect=[]", "model.likelihood=own.py:probit"]
    changes += ["data.scale=true", "summary.cluster=site", "evaluate={}", "threshold.recall=0.5"]
    done = jl.run(home / "race.toml", overrides=changes, out=tmp_path)
    sample = sample_of(done)
    rows = sample.train.dataset
    oracle = sm.Probit(rows.y, sm.add_constant(rows.X)).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": sample.training_rows % 9}
    )
    summary, evaluation, threshold = strict_json(tmp_path / "results.json")["analyses"]
    table = pd.DataFrame(summary["table"])
    np.testing.assert_allclose(table.estimate, oracle.params, rtol=1e-6)
    np.testing.assert_allclose(table.std_error, oracle.bse, rtol=0.02)  # it also counts terms
    assert "standard deviation" in summary["notes"][-1]
    assert evaluation["auc"] == pytest.approx(done.runs.auc[0])
    assert threshold["recall"] >= 0.5


def test_a_simulation_under_vmap_equals_a_loop_of_fits(tmp_path):
    data = DRAWN | {"signal": 900.0}
    config = {"seeds": 6, "data": data, "grid": {"penalty": [0, 0.1]}}
    done = jl.run(config, out=tmp_path)
    assert set(done.runs.status) == {"converged", "separated"}
    for run in done.runs.itertuples():
        sample = make_sample(Data(**data), run.seed)
        with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
            fit = jl.fit(sample.whole.X, sample.whole.y, penalty=run.penalty)
        inflation = (
            np.nan
            if fit.separated
            else np.mean(fit.coef / [sample.truth["x0"], sample.truth["x1"]])
        )
        assert run.status == fit.status
        assert run.inflation == pytest.approx(inflation, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("seeds", [1, 3], ids=["over the grid", "over the seeds"])
def test_gradient_descent_turns_unstable_at_two_over_the_curvature(seeds, tmp_path):
    solver = {"solver": "gradient", "per_curvature": True, "start_near": 1e-4, "max_steps": 1500}
    config = {"seeds": seeds, "data": DRAWN, "solvers": {"descent": solver}}
    done = jl.run(config | {"grid": {"learning_rate": [1.98, 2.02]}}, out=tmp_path)
    assert done.runs.status.tolist() == ["converged"] * seeds + ["diverged"] * seeds
    assert done.traces[done.traces.step == 0].gap.between(1e-11, 1e-8).all()
    assert (done.runs.rate_times_bound > done.runs.learning_rate).all()


def test_cross_validation_is_reported_and_its_fit_is_the_one_summarised(tmp_path):
    data = DRAWN | {"signal": 4.0}
    jl.run({"data": data, "cross_validate": {"penalties": 12}, "summary": {}}, out=tmp_path)
    tuning, summary = strict_json(tmp_path / "results.json")["analyses"]
    rows = make_sample(Data(**data), 0).whole
    cv = jl.cross_validate(rows.X, rows.y, penalties=12)
    np.testing.assert_allclose(tuning["scores"], cv.scores)
    np.testing.assert_allclose([row["estimate"] for row in summary["table"]][1:], cv.fit.coef)
    assert (tmp_path / "report.html").read_text("utf-8").count('alt="Cross-validation"') == 2
