"""Races of a researcher's own optimisers, with schedules and traces of the iterates."""

import runpy

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlogit as jl
from jaxlogit.runner.config import shipped
from jaxlogit.runner.figures import draw_figures
from jaxlogit.runner.samples import make_sample
from jaxlogit.runner.schema import Data

DATA = {"generator": "gaussian", "n": 60, "d": 2, "seed": 0}
SVRG = f"{shipped()['variance_reduction'].with_suffix('.py')}:svrg"
SCHEDULE = {"schedule": "linear_schedule", "init_value": 2, "end_value": 0.5, "transition_steps": 6}


def total(coef, intercept):
    return coef.sum() + intercept


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    minibatches = {"batch_size": 6, "max_steps": 600, "stop_early": False}
    traced = ["coef", "seconds", total]
    config = {
        "data": DATA,
        "solvers": {
            "slowing": {"optax": "sgd", "learning_rate": SCHEDULE, "max_steps": 8, "trace": traced},
            "svrg": {"optax": SVRG, "learning_rate": 0.5, "rows": 60, "inner_steps": 10}
            | minibatches,
            "cocob": {"optax": "contrib.cocob", "max_steps": 8},
        },
        "figure": [{"x": "coef[x0]", "y": "coef[x1]"}, {"x": "seconds", "y": "total"}],
    }
    return jl.run(config, out=tmp_path_factory.mktemp("race"))


def trace_of(race, solver):
    return race.traces[race.traces.run == race.runs.query(f"solver == '{solver}'").run.item()]


def test_the_iterates_follow_the_schedule_as_they_do_by_hand(race):
    rows = make_sample(Data(**DATA), 0).whole
    X, iterates = np.c_[np.ones(60), rows.X], [np.zeros(3)]
    for rate in np.interp(range(8), [0, 6], [2, 0.5]):
        iterates.append(iterates[-1] - rate * X.T @ (expit(X @ iterates[-1]) - rows.y) / 60)
    trace = trace_of(race, "slowing")
    assert_allclose(trace[["intercept", "coef[x0]", "coef[x1]"]], iterates, atol=1e-13)
    assert_allclose(trace.total, np.sum(iterates, 1), atol=1e-13)
    assert race.runs.total[0] == trace.total.iloc[-1]


def test_what_is_traced_can_be_an_axis(race):
    (path, _), (timed, _), *_ = draw_figures(race)
    trace = trace_of(race, "slowing")
    assert_allclose(path.axes[0].lines[0].get_xydata(), trace[["coef[x0]", "coef[x1]"]])
    assert_allclose(timed.axes[0].lines[0].get_xydata(), trace[["seconds", "total"]])
    assert trace.seconds.is_monotonic_increasing
    assert trace.seconds.iloc[-1] == pytest.approx(race.runs.seconds[0])


def test_a_transform_counts_its_own_passes(race):
    trace = trace_of(race, "svrg")
    assert_allclose(trace.passes, trace.step * 2 * 6 / 60 + np.ceil(trace.step / 10))
    assert trace.gap.iloc[-1] < 1e-12


def test_an_optimiser_from_contrib_equals_its_fit(race):
    rows = make_sample(Data(**DATA), 0).whole
    with pytest.warns(jl.FitWarning, match="max_steps"):
        fit = jl.fit(rows.X, rows.y, solver=optax.contrib.cocob(), max_steps=8)
    assert race.runs.objective[2] == pytest.approx(fit.objective, rel=1e-10)


def test_an_error_in_a_transform_names_its_file_and_line(tmp_path):
    (tmp_path / "opt.py").write_text(
        "import optax\ndef mine(learning_rate):\n"
        "    return optax.stateless(lambda gradient, params: gradient.nope)\n"
    )
    solver = {"optax": f"{tmp_path}/opt.py:mine", "learning_rate": 0.1}
    with pytest.raises(ValueError, match=r"opt\.py, line 3, seed 0: AttributeError"):
        jl.run({"data": DATA, "solvers": {"mine": solver}}, out=tmp_path / "out")


def test_the_studys_hard_margin_separator_is_that_of_a_support_vector_machine():
    from sklearn.svm import LinearSVC

    code = runpy.run_path(str(shipped()["implicit_bias"].with_suffix(".py")))
    data = Data(generator="own.py:draw", seed=3)
    sample = make_sample(data, 0, lambda rng: code["draw"](rng, 30, 3, 1.0))
    machine = LinearSVC(C=1e4, loss="hinge", fit_intercept=False, tol=1e-10, max_iter=10**6)
    assert_allclose(code["hard_margin"](sample), machine.fit(sample.X, sample.y).coef_[0], 1e-6)
