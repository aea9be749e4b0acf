import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxlogit as jl
from tests import samples
from tests.kkt import correlated, violation


def worst_violation(X, y, path, l1_ratio):
    fits = zip(path.coef, path.intercept, path.penalties, strict=True)
    return max(violation(X, y, *fit, l1_ratio) for fit in fits)


def test_rare_events_down_to_a_tiny_penalty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 200))
    y = 1 * (rng.logistic(size=3000) < X[:, 0] - 5.1)
    path = jl.path(X, y, l1_ratio=1)
    assert list(path.status) == ["converged"] * 50
    assert path.penalties[-1] / path.penalties[0] == pytest.approx(1e-4)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    last = jl.fit(X, y, penalty=path.penalties[-1], l1_ratio=1)
    np.testing.assert_allclose(path.coef[-1], last.coef, atol=1e-6)
    assert np.array_equal(path.coef[-1] == 0, last.coef == 0)


@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 1.0), (2, 0.3), (3, 1.0)])
def test_wide_correlated_columns_meet_the_kkt_conditions_on_all_columns(classes, l1_ratio):
    X, y = correlated(60, 2000, 0.9, classes)
    path = jl.path(X, y, penalties=20, l1_ratio=l1_ratio)
    assert worst_violation(X, y, path, l1_ratio) < 1e-7
    assert path.n_nonzero[-1] > 20


@pytest.mark.parametrize(
    ("n", "d", "correlation", "as_stored"),
    [(400, 110, 0.99, np.asarray), (60, 700, 0.5, np.asarray), (300, 400, 0, sparse.csr_array)],
)
def test_a_large_lasso_of_several_classes_meets_the_kkt_conditions(n, d, correlation, as_stored):
    X, y = correlated(n, d, correlation, classes=3)
    X = X if correlation else X * (np.random.default_rng(0).random(X.shape) < 0.1)
    path = jl.path(as_stored(X), y, penalties=[0.1, 0.03, 0.01, 0.003, 0.001], l1_ratio=1)
    assert worst_violation(X, y, path, 1) < 1e-7
    fit = jl.fit(as_stored(X), y, penalty=0.001, l1_ratio=1)
    assert violation(X, y, fit.coef, fit.intercept, 0.001) < 1e-9


def test_uneven_penalties_and_more_copies_of_a_column_than_a_working_set_holds():
    X, y = correlated(60, 2000, 0)
    X[:, 1000:] = X[:, [3]]
    path = jl.path(X, y, penalties=[0.3, 0.1, 0.09, 1e-4], l1_ratio=1)
    assert list(path.status) == ["converged"] * 4
    assert worst_violation(X, y, path, 1) < 1e-7


def test_a_wide_lasso_takes_weights_offsets_and_a_likelihood_of_ones_own():
    X, y = correlated(60, 2000)
    rng = np.random.default_rng(0)
    keywords = {"weights": rng.random(60), "offset": rng.normal(size=60), "l1_ratio": 1}
    plain = jl.fit(sparse.csr_array(X), y, penalty=0.01, solver="newton", **keywords)
    # Twice the log-likelihood at twice the penalty has the same optimum.
    keywords["likelihood"] = lambda z, label: 2 * (label * z - jnp.logaddexp(0, z))
    path = jl.path(X, y, penalties=[0.2, 0.02], **keywords)
    for coef in (path.coef[1], jl.fit(X, y, penalty=0.02, **keywords).coef):
        np.testing.assert_allclose(coef, plain.coef, atol=1e-6)
    X[7, 1500] = np.inf
    with pytest.raises(jl.DataError, match="x1500"):
        jl.fit(X, y, penalty=0.02, standardize=False, **keywords)


@pytest.mark.parametrize("l1_ratio", [0, 0.7])
def test_given_penalties_keep_their_order_and_equal_single_fits(l1_ratio):
    X, y = samples.multinomial()
    penalties = [0.01, 0, 5, 1e-7, 0.01]
    path = jl.path(X, y, penalties=penalties, l1_ratio=l1_ratio)
    assert path.penalties.tolist() == penalties
    for index, penalty in enumerate(penalties):
        alone = jl.fit(X, y, penalty=penalty, l1_ratio=l1_ratio)
        np.testing.assert_allclose(path.coef[index], alone.coef, atol=1e-6)
        np.testing.assert_allclose(path.intercept[index], alone.intercept, atol=1e-6)


@pytest.mark.parametrize("units", [1, 1e4])
def test_the_default_ridge_grid_runs_from_the_null_model_to_the_free_one(units):
    X, y = samples.binary()
    path, free = jl.path(X * units, y, standardize=False), jl.fit(X * units, y).coef
    assert abs(path.coef[0]).max() < 0.01 * abs(free).max()
    np.testing.assert_allclose(path.coef[-1], free, rtol=0.01)


def test_sparse_rows_are_never_made_dense(monkeypatch):
    X, y = correlated(300, 400)
    X[abs(X) < 2] = 0
    X[0] = 3
    stored = sparse.csr_array(X)
    monkeypatch.setattr("jaxlogit.engine.sources.sparse.SparseSource.dense", None)
    assert worst_violation(X, y, jl.path(stored, y, penalties=12, l1_ratio=1), 1) < 1e-7


def test_unpenalised_terms_stay_in_and_can_be_aliased():
    X, y = samples.binary()
    X, keywords = X[:, [0, 0, 2, 3]], {"l1_ratio": 1, "penalty_factor": [0, 0, 1, 1]}
    path = jl.path(X, y, penalties=8, offset=X[:, 2] / 5, **keywords)
    assert (path.coef[0] != 0).tolist() == [True, False, False, False]
    alone = jl.fit(X, y, penalty=path.penalties[3], offset=X[:, 2] / 5, **keywords)
    np.testing.assert_allclose(path.coef[3], alone.coef, atol=1e-6)


def test_a_fit_that_fails_has_its_own_status():
    X, y = samples.binary()
    with pytest.warns(jl.FitWarning, match="1 separated"):
        path = jl.path(X, X[:, 0] > 0, penalties=[0.1, 0], l1_ratio=1)
    assert list(path.status) == ["converged", "separated"]
    with pytest.warns(jl.FitWarning, match="max_steps"):
        path = jl.path(X, y, penalties=[0.01], l1_ratio=1, max_steps=1)
    assert path.status[0] == "max_steps"
    assert path.coef.any()


@pytest.mark.parametrize(
    "keywords",
    [{"penalties": bad} for bad in (0, 0.1, [], [-1], [np.nan], "many", [[1]], 10**9)]
    + [{"penalty": 1}, {"firth": True}, {"penalty_factor": [0] * 4}],
)
def test_bad_arguments_are_named(keywords):
    with pytest.raises(ValueError, match=r"penalt|firth"):
        jl.path(*samples.binary(), **keywords)


def test_the_plot_draws_each_term_against_the_penalty():
    X, y = samples.binary()
    path = jl.path(X, y, penalties=6)
    figure = path.plot()
    names = [text.get_text() for text in figure.legends[0].get_texts()]
    line = figure.axes[0].lines[names.index("x2")]
    np.testing.assert_allclose(line.get_xdata(), path.penalties[::-1])
    np.testing.assert_allclose(line.get_ydata(), path.coef[::-1, 2] * X[:, 2].std())
