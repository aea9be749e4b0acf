"""Standard errors. A result is their vector, the intercept's first."""

from functools import partial

import datasets
import numpy as np
from fits import with_ones
from harness import OURS, TOLERANCES, Contender, Job
from scipy.special import expit

REPLICATES = 1000


def our_summary(X, y):
    import pandas  # noqa: F401  (the peers import it untimed too)

    from jaxlogit import fit

    return lambda _: fit(X, y).summary().table.std_error.to_numpy()


def statsmodels_summary(X, y):
    from statsmodels.api import Logit

    return lambda tol: Logit(y, with_ones(X)).fit(disp=0, tol=tol).bse


def glum_summary(X, y):
    from glum import GeneralizedLinearRegressor

    def call(tol):
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=tol).fit(X, y)
        return model.std_errors(X, y, robust=False, dispersion=1.0)

    return call


def same_errors(X, y):
    """Within 1e-3 of the closed form, which leaves room for glum's small-sample factor."""
    from jaxlogit import fit

    A = with_ones(X)
    p = expit(A @ fit(X, y, tol=1e-11).theta[0])
    expected = np.sqrt(np.diag(np.linalg.inv((A.T * p * (1 - p)) @ A)))
    return lambda errors: abs(errors / expected - 1).max() / 1e-3


def our_bootstrap(X, y):
    import pandas  # noqa: F401

    from jaxlogit import fit

    return lambda _: fit(X, y).bootstrap(REPLICATES, seed=0).table.std_error.to_numpy()


def statsmodels_bootstrap(X, y):
    from statsmodels.api import Logit

    def call(tol):
        A, rng = with_ones(X), np.random.default_rng(0)
        start = Logit(y, A).fit(disp=0).params
        draws = (rng.integers(len(y), size=len(y)) for _ in range(REPLICATES))
        fits = [Logit(y[rows], A[rows]).fit(start, disp=0, tol=tol).params for rows in draws]
        return np.std(fits, axis=0, ddof=1)

    return call


def similar_errors(X, y):
    """The draws differ, so within Monte Carlo error of a tightly converged loop."""
    expected = statsmodels_bootstrap(X, y)(1e-10)
    return lambda errors: abs(errors / expected - 1).max() / (5 * REPLICATES**-0.5)


TALL = partial(datasets.binary, 10**6, 100)
JOBS = {
    "summary": Job(
        "fit and summary, 1M x 100",
        10,
        TALL,
        {OURS: Contender(our_summary), "statsmodels": Contender(statsmodels_summary, TOLERANCES)},
        same_errors,
    ),
    "summary-glum": Job(
        "fit and summary, 1M x 100",
        3,
        TALL,
        {OURS: Contender(our_summary), "glum": Contender(glum_summary, TOLERANCES)},
        same_errors,
    ),
    "bootstrap": Job(
        "1,000 bootstrap fits, 2,000 x 15",
        20,
        partial(datasets.binary, 2000, 15),
        {
            OURS: Contender(our_bootstrap),
            # Its tolerance bounds the last Newton step, so this leaves errors near our 1e-5.
            "statsmodels loop": Contender(statsmodels_bootstrap, (1e-2,)),
        },
        similar_errors,
    ),
}
