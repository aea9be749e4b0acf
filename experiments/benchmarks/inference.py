"""Standard errors, whose result is their vector with the intercept's first; and effects."""

import time
from functools import partial

import datasets
import numpy as np
from fits import with_ones
from harness import OURS, TOLERANCES, Contender, Job, Timed
from scipy.special import expit

REPLICATES = 1000
EFFECT_ROWS, GRID = 500_000, np.linspace(-1, 1, 50)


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


def our_firth(X, y):
    import pandas  # noqa: F401

    from jaxlogit import fit

    return lambda _: fit(X, y, firth=True).summary().table[["lower", "upper"]].to_numpy()


def firthmodels_summary(X, y):
    """Like ours, it has the profile's limits and likelihood-ratio tests."""
    from firthmodels import FirthLogisticRegression

    def call(tol):
        model = FirthLogisticRegression(gtol=tol, xtol=tol).fit(X, y).lrt()
        return np.roll(model.conf_int(method="pl", tol=tol), 1, axis=0)

    return call


def same_limits(X, y):
    expected = our_firth(X, y)(None)
    return lambda limits: (abs(limits - expected) / np.diff(expected)).max() / 1e-3


def our_classes(X, y):
    import pandas  # noqa: F401

    from jaxlogit import fit

    return lambda _: fit(X, y, reference=0).summary().table.std_error.to_numpy()


def statsmodels_classes(X, y):
    from statsmodels.api import MNLogit

    return lambda tol: MNLogit(y, with_ones(X)).fit(disp=0, tol=tol).bse.T.ravel()


def same_class_errors(X, y):
    expected = statsmodels_classes(X, y)(1e-10)
    return lambda errors: abs(errors / expected - 1).max() / 1e-3


def overlapping_classes(n, d, classes):
    """Normal columns and weak effects, so that every class has a finite estimate."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    z = X @ rng.normal(0, d**-0.5, (d, classes))
    return {"X": X, "y": (z + rng.gumbel(size=z.shape)).argmax(axis=1)}


def only_the_fit(X, y):
    from jaxlogit import fit

    return lambda _: fit(X, y).theta


def our_effects(question, X, y):
    """The fit is untimed. Each call takes a new one's covariance, which a fit would keep."""
    import pandas  # noqa: F401

    from jaxlogit import fit

    def call(_):
        fitted, start = fit(X, y), time.perf_counter()
        return Timed(question(fitted).table.estimate.to_numpy(), time.perf_counter() - start)

    return call


def curve(fitted):
    return fitted.predictions(at={"x0": GRID})


def by_subgroup(fitted):
    return fitted.margins(by=np.arange(EFFECT_ROWS) % 4)


def same_first_effect(question, X, y):
    """The first row of the table against its closed form. The peer is the fit, which is given."""
    theta = only_the_fit(X, y)(None)
    z, slope = with_ones(X) @ theta[0], theta[0, 1]
    expected = (
        expit(z + slope * (GRID[0] - X[:, 0])).mean()
        if question is curve
        else slope * (expit(z) * expit(-z))[::4].mean()
    )
    return lambda found: 0 if found.ndim == 2 else abs(found[0] / expected - 1) / 1e-6


def effects_job(title, question):
    contenders = {
        OURS: Contender(partial(our_effects, question)),
        "the fit itself": Contender(only_the_fit),
    }
    data = partial(datasets.binary, EFFECT_ROWS, 50)
    return Job(f"{title}, 500k x 50", 0.2, data, contenders, partial(same_first_effect, question))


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
    "summary-classes": Job(
        "fit and summary, 2k x 10, 40 classes",
        2,
        partial(overlapping_classes, 2000, 10, 40),
        {OURS: Contender(our_classes), "statsmodels": Contender(statsmodels_classes, TOLERANCES)},
        same_class_errors,
    ),
    "firth": Job(
        "Firth's fit with its summary, 5k x 120",
        5,
        partial(datasets.binary, 5000, 120),
        {OURS: Contender(our_firth), "firthmodels": Contender(firthmodels_summary, TOLERANCES[1:])},
        same_limits,
    ),
    "predictions": effects_job("predictions over 50 values", curve),
    "margins": effects_job("margins in four subgroups", by_subgroup),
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
