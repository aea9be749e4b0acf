import warnings

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.engine import tuning
from tests.samples import binary, groups, multinomial

X, Y = binary()


def assert_members_equal_single_fits(runs, X, y, single):
    for index, member in enumerate(runs.table.itertuples()):
        with warnings.catch_warnings(action="ignore"):
            fit = jl.fit(X, y, **single(member))
        assert fit.status == member.status
        if fit.status != "diverged":
            assert_allclose(runs.coef[index], fit.coef, atol=1e-8)
            assert_allclose(runs.intercept[index], fit.intercept, atol=1e-8)


def test_a_member_that_diverges_harms_no_other(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_FITS", 2)
    grid = {"learning_rate": [0.1, 1, 1e6], "penalty": [0, 0.01, 1]}
    runs = jl.sweep(X, Y, solver="gradient", grid=grid, max_steps=200)
    assert set(runs.table.status) == {"converged", "max_steps", "diverged"}
    assert runs.table.penalty.tolist() == grid["penalty"] * 3
    assert_allclose(
        runs.trace.objective[np.arange(6), runs.table.steps[:6]], runs.table.objective[:6]
    )
    assert_members_equal_single_fits(
        runs,
        X,
        Y,
        lambda m: {
            "solver": "gradient",
            "learning_rate": m.learning_rate,
            "penalty": m.penalty,
            "max_steps": 200,
        },
    )


def test_optax_arguments_and_seeds_share_one_program():
    built = []

    def adam(learning_rate, b1=0.9, seed=None):
        built.append(seed)
        return optax.adam(learning_rate, b1)

    settings = {"batch_size": 32, "max_steps": 40}
    runs = jl.sweep(X, Y, solver=adam, grid={"b1": [0.5]}, learning_rate=0.1, seeds=2, **settings)
    few = len(built)
    grid = {"learning_rate": [0.01, 0.03, 0.1], "b1": [0.5, 0.7, 0.9]}
    jl.sweep(X, Y, solver=adam, grid=grid, seeds=3, **settings)
    assert len(built) <= 2 * few
    assert all(seed is None for seed in built)  # the sweep's seeds are for minibatches
    assert abs(runs.coef[0] - runs.coef[1]).max() > 1e-4
    assert_members_equal_single_fits(
        runs, X, Y, lambda m: dict(solver=optax.adam(0.1, m.b1), seed=m.seed, **settings)
    )


def test_arguments_that_shape_the_program():
    grid = {"learning_rate": [0.5], "momentum": [0.9], "nesterov": [False, True]}
    runs = jl.sweep(X, Y, solver=optax.sgd, grid=grid, max_steps=9)
    assert_members_equal_single_fits(
        runs, X, Y, lambda m: {"solver": optax.sgd(0.5, 0.9, m.nesterov), "max_steps": 9}
    )


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_multinomial_with_and_without_a_penalty(solver):
    Z, y = multinomial()
    runs = jl.sweep(Z, y, solver=solver, grid={"penalty": [0, 0.1]})
    assert_members_equal_single_fits(runs, Z, y, lambda m: {"penalty": m.penalty})


@pytest.mark.parametrize("sample", [binary, multinomial])
def test_penalties_are_fitted_as_a_path_whose_fits_are_the_trace(sample, monkeypatch):
    monkeypatch.setattr("jaxlogit.models.sweep.fit_members", None)
    Z, y = sample()
    grid = {"l1_ratio": [0, 1], "penalty": [0.01, 0, *np.geomspace(1e-4, 0.1, 12)]}
    runs = jl.sweep(Z, y, grid=grid)
    assert_members_equal_single_fits(
        runs, Z, y, lambda m: {"penalty": m.penalty, "l1_ratio": m.l1_ratio}
    )
    values, norms, passes = runs.trace
    last = np.arange(28), runs.table.steps
    assert_allclose(values[:, 0], np.log(len(set(y))))
    assert_allclose(values[last], runs.table.objective)
    assert runs.table.objective[0] == pytest.approx(jl.fit(Z, y, penalty=0.01).objective)
    assert np.isfinite(values).sum(1).tolist() == (runs.table.steps + 1).tolist()
    assert np.nanmax(np.diff(values)) < 1e-12 < np.nanmin(np.diff(passes))
    assert norms[last].max() < 1e-7 < norms[:, 0].min()
    assert jl.sweep(Z, y, grid=grid, trace=False).table.equals(runs.table)


def test_separation_is_marked():
    Z, y = groups((0, 30, 100), (1, 8, 8))
    runs = jl.sweep(Z, y, grid={"penalty": [0, 0.1]})
    assert runs.table.status.tolist() == ["separated", "converged"]
    assert_members_equal_single_fits(runs, Z, y, lambda m: {"penalty": m.penalty})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"grid": {"penalti": [1]}}, "Did you mean 'penalty'"),
        ({"grid": {"learning_rate": [1]}}, "gradient"),
        ({"grid": {"penalty": []}}, "no values"),
        ({"grid": {"penalty": 0.1}}, "list of values"),
        ({"grid": {"penalty": [0.1, -1]}}, "penalty must be"),
        ({"grid": {"penalty": range(1000)}, "seeds": 1000}, "limit"),
        ({"solver": optax.adam}, "learning_rate"),
        ({"solver": "newton", "learning_rate": 0.1}, "'newton' has none"),
        ({"solver": optax.adam, "grid": {"learning_rate": [0.1, -1]}}, "learning_rate must be"),
        ({"grid": {"penalty": [[0.1, 1]]}}, "one value"),
        ({"grid": {"solver": ["newton", "lbfgs"]}}, "for each solver"),
        ({"firth": True}, "firth"),
    ],
)
def test_a_bad_grid_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        jl.sweep(X, Y, **keywords)
