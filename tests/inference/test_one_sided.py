import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import chi2

import jaxlogit as jl
from tests.samples import binary, with_ones


@pytest.mark.parametrize(("label", "unit"), [(1, 1.0), (0, 1e-4)])
def test_a_diverging_term_has_a_test_and_one_limit(label, unit):
    X, y = (np.array(each, float) for each in binary())
    X[:, -1], y[:5] = unit * (np.arange(len(y)) < 5), label
    with pytest.warns(jl.FitWarning, match="separated"):
        fit = jl.fit(X, y)
    row = fit.summary(method="profile").table.iloc[-1]

    def deviance(held):
        model = sm.Logit(y, with_ones(X[:, :-1]), offset=held * X[:, -1])
        return 2 * (fit.loglik - model.fit(disp=0).llf)

    limit, endless = (row.lower, row.upper) if label else (row.upper, row.lower)
    assert endless == row.estimate == (np.inf if label else -np.inf)
    assert np.isnan(row.std_error)
    assert deviance(limit) == pytest.approx(chi2.ppf(0.95, 1), 1e-5)
    assert row.p_value == pytest.approx(chi2.sf(deviance(0), 1), 1e-5)


@pytest.mark.parametrize(("n", "seed"), [(30, 41), (100, 7)])
def test_firth_finds_limits_past_a_lesser_peak_and_far_out(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    X[:, 1:] = rng.random((n, 3)) < 0.25
    table = jl.fit(X, X @ rng.normal(size=4) > 0, firth=True).summary().table
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
