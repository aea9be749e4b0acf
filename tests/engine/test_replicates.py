import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl
from jaxlogit.data.load import load
from jaxlogit.engine import replicates
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.problem import Problem
from jaxlogit.inference import layout
from jaxlogit.inference.intervals import INTERVAL_COLUMNS, default_intervals
from jaxlogit.options import GROUPS, split_keywords


def draw(seed):
    """Heavy tails far from the origin, and a dummy so rare that it may separate or be aliased."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.standard_t(3, (50, 2)) * [1, 100] + [5, 0], rng.random(50) < 0.06]
    y = rng.logistic(size=50) < X @ [1, -0.01, 0.5] - 5.5
    return X, y.astype(int), {"weights": rng.uniform(1, 2, 50), "offset": rng.normal(size=50)}


def fitted(seeds, keywords, columns=()):
    problems = []
    with host_settings():
        for X, y, more in map(draw, seeds):
            reading, model, _ = split_keywords(keywords | {k: more[k] for k in columns}, *GROUPS)
            with load(X, y, reading) as dataset:
                problems.append(Problem.of(dataset, model, like=problems[0] if problems else None))
        estimates = replicates.fit_replicates(problems)
        return estimates, default_intervals(estimates)


@pytest.mark.parametrize(
    ("keywords", "columns"),
    [
        ({}, ()),
        ({"firth": True}, ()),
        ({"firth": True, "intercept": False}, ("offset",)),
        ({"penalty": 0.05}, ("weights",)),
        ({"likelihood": "probit"}, ("weights", "offset")),
    ],
)
def test_each_equals_its_own_fit_and_summary(keywords, columns, monkeypatch):
    alone, fit_one = [], replicates.fit_one
    monkeypatch.setattr(replicates, "fit_one", lambda each: alone.append(each) or fit_one(each))
    estimates, intervals = fitted(range(12), keywords, columns)
    assert len(alone) < 9
    for seed, estimate, numbers in zip(range(12), estimates, intervals, strict=True):
        X, y, more = draw(seed)
        with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
            fit = jl.fit(X, y, **keywords, **{name: more[name] for name in columns})
        table = fit.summary().table
        assert (estimate.status, estimate.value) == (fit.status, pytest.approx(fit.objective))
        assert_allclose(layout.estimates(estimate), table.estimate, rtol=1e-6)
        expected = table[list(INTERVAL_COLUMNS)].T
        assert_allclose(numbers[:, layout.listed(estimate)], expected, rtol=1e-5)


@pytest.mark.parametrize("keywords", [{}, {"firth": True}])
def test_no_digit_depends_on_the_other_data_sets(keywords):
    estimates, intervals = fitted(range(7), keywords)
    for seed in (0, 3, 6):
        (estimate,), (numbers,) = fitted([seed], keywords)
        assert_array_equal(estimate.theta, estimates[seed].theta)
        assert_array_equal(numbers, intervals[seed])
