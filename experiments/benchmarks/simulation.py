"""A simulation study. A result has each draw's estimates by three estimators, and their limits.

Maximum likelihood has Wald's limits, Firth's fit has the profile's, and the ridge has none.
"""

import tempfile

import numpy as np
from fits import with_ones
from harness import OURS, TOLERANCES, Contender, Job

DRAWS, ROWS, PENALTY = 1000, 200, 0.01
SLOPES = np.array([1, -0.5, 0.5, 0, 0.25])


def draw(rng):
    X = rng.standard_normal((ROWS, len(SLOPES)))
    return X, (rng.logistic(size=ROWS) < X @ SLOPES - 1).astype(int), SLOPES


def our_study():
    """The whole of `jl.run`, which also measures each run, and writes its tables and report."""
    import matplotlib.figure  # noqa: F401  (imports are untimed)

    from jaxlogit import run

    ridge = {"penalty": PENALTY, "standardize": False}
    models = {"mle": {}, "firth": {"firth": True}, "ridge": ridge}

    def call(_):
        with tempfile.TemporaryDirectory() as out:
            done = run({"seeds": DRAWS, "data": {"generator": draw}, "models": models}, out=out)
        numbers = done.coefficients[["estimate", "lower", "upper"]].to_numpy()
        return numbers.reshape(len(models), DRAWS, -1, 3)

    return call


def peer_loop():
    from firthmodels import FirthLogisticRegression
    from statsmodels.api import GLM, Logit, families

    def one(seed, tol):
        X, y, _ = draw(np.random.default_rng(seed))
        A, alpha = with_ones(X), np.r_[0, np.full(len(SLOPES), PENALTY)]
        mle = Logit(y, A).fit(disp=0, tol=tol)
        firth = FirthLogisticRegression(gtol=tol, xtol=tol).fit(X, y)
        limits = firth.conf_int(method="pl", tol=tol)
        ridge = GLM(y, A, families.Binomial()).fit_regularized(alpha=alpha, L1_wt=0).params
        return (
            np.c_[mle.params, mle.conf_int()],
            np.roll(np.c_[np.r_[firth.coef_, firth.intercept_], limits], 1, axis=0),
            np.c_[ridge, np.full((len(ridge), 2), np.nan)],
        )

    return lambda tol: np.swapaxes([one(seed, tol) for seed in range(DRAWS)], 0, 1)


def same_numbers():
    """Within 1e-3 of the peers' tightest, which is as close as statsmodels' ridge comes."""
    expected = peer_loop()(1e-9)
    known = np.isfinite(expected)
    return lambda found: abs(found - expected)[known].max() / 1e-3


JOBS = {
    "simulation": Job(
        "1,000 draws of 200 x 5, by three estimators with intervals",
        5,
        dict,
        {
            OURS: Contender(our_study),
            "statsmodels and firthmodels": Contender(peer_loop, TOLERANCES),
        },
        same_numbers,
    )
}
