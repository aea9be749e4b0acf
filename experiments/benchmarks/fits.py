"""Dense fits and predictions. A fit's result is its (K, 1 + d) coefficients, intercept first."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from harness import OURS, TOLERANCES, Contender, Job
from scipy.special import expit, logsumexp


def stacked(intercept, coef):
    return np.column_stack([np.ravel(intercept), np.atleast_2d(coef)])


def objective(theta, X, y, penalty=0.0, standardize=False, l1_ratio=0.0):
    z = np.asarray(X @ theta[:, 1:].T) + theta[:, 0]
    z = np.pad(z, ((0, 0), (1, 0))) if len(theta) == 1 else z
    b = theta[:, 1:] * (np.asarray(X).std(axis=0) if standardize else 1)
    size = l1_ratio * abs(b).sum() + (1 - l1_ratio) / 2 * (b**2).sum()
    return np.mean(logsumexp(z, axis=1) - z[np.arange(len(y)), y]) + penalty * size


def near_optimum(X, y, **model):
    """Within 1e-8, relatively, of the optimal objective."""
    best = objective(ours(X, y, tol=1e-11, **model)(None), X, y, **model)
    return lambda theta: abs(objective(theta, X, y, **model) / best - 1) / 1e-8


def ours(X, y, **keywords):
    from jaxlogit import fit

    return lambda _: fit(X, y, **keywords).theta


def scikit_learn(X, y, solver, scaled=False, penalty=0.0, standardize=False):
    from sklearn.linear_model import LogisticRegression

    def call(tol):
        Z, mean, scale = widened(X), np.zeros(X.shape[1]), 1
        if scaled or standardize:
            mean = np.asarray(X).mean(axis=0, dtype=float)
            Z = np.asarray(X) - mean
            Z /= (scale := np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z)))
        model = LogisticRegression(alpha=penalty * len(y), solver=solver, tol=tol, max_iter=10**5)
        coef = model.fit(Z, y).coef_ / scale
        return stacked(model.intercept_ - coef @ mean, coef)

    return call


def statsmodels(X, y):
    from statsmodels.api import Logit

    return lambda tol: Logit(y, with_ones(X)).fit(disp=0, tol=tol).params[None]


def glum(X, y):
    from glum import GeneralizedLinearRegressor

    def call(tol):
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=tol)
        model.fit(widened(X), y)
        return stacked(model.intercept_, model.coef_)

    return call


def widened(X):
    """Peers that compute in float32 cannot reach the required accuracy."""
    return X.astype(float) if getattr(X, "dtype", None) == np.float32 else X


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def fit_job(title, goal, data, solvers=("newton-cholesky", "lbfgs", "newton-cg"), **model):
    contenders = {OURS: Contender(partial(ours, **model))}
    for solver in solvers:
        # Without a penalty, scaling the columns changes no prediction and helps these two.
        scaled = not model and solver != "newton-cholesky"
        prepare = partial(scikit_learn, solver=solver, scaled=scaled, **model)
        contenders[f"scikit-learn {solver}"] = Contender(prepare, TOLERANCES[1:])
    if not model:
        contenders["glum"] = Contender(glum, TOLERANCES)
        contenders["statsmodels"] = Contender(statsmodels, (1.0, *TOLERANCES))
    return Job(title, goal, data, contenders, partial(near_optimum, **model))


def converted(convert, n, d):
    data = datasets.binary(n, d)
    return data | {"X": convert(data["X"])}


def as_frame(X):
    import pandas as pd

    return pd.DataFrame(X).add_prefix("x")


def our_probabilities(X, y):
    from jaxlogit import fit

    model = fit(X[:50_000], y[:50_000])
    return lambda _: model.predict_proba(X)


def scikit_learn_probabilities(X, y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    model.fit(X[:50_000], y[:50_000])
    return lambda _: model.predict_proba(X)


def same_probabilities(X, y):
    theta = statsmodels(X[:50_000], y[:50_000])(1e-10)[0]
    return lambda proba: abs(proba[:, 1] - expit(X @ theta[1:] + theta[0])).max() / 1e-6


ROW_COUNTS = range(500, 2000, 5)


def each_row_count(X, y, fitter):
    calls = [fitter(X[:n], y[:n]) for n in ROW_COUNTS]
    return lambda tol: [call(tol) for call in calls]


def all_near_optimum(X, y):
    judges = [near_optimum(X[:n], y[:n]) for n in ROW_COUNTS]
    return lambda thetas: max(judge(theta) for judge, theta in zip(judges, thetas, strict=True))


SCRIPT = """import sys, pandas as pd, statsmodels.api as sm
frame = pd.read_csv(sys.argv[1])
print(sm.Logit(frame.pop("y"), sm.add_constant(frame)).fit().summary())"""


def command(X, y, arguments):
    folder = tempfile.TemporaryDirectory()

    def call(_):
        path = Path(folder.name, "small.csv")
        line = [sys.executable, *(each.format(path) for each in arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    as_frame(X).assign(y=y).to_csv(Path(folder.name, "small.csv"), index=False)
    return call


def prints_the_loglik(X, y):
    loglik = -len(y) * objective(statsmodels(X, y)(1e-10), X, y)
    return lambda text: 0 if str(int(loglik)) in text else np.inf


JOBS = {
    "tall": fit_job("1M x 100", 7, partial(datasets.binary, 10**6, 100)),
    "narrow": fit_job("1M x 20", 6, partial(datasets.binary, 10**6, 20)),
    "wide": fit_job("50k x 500", 3, partial(datasets.binary, 50_000, 500)),
    "awkward": fit_job(
        "700k x 60, sorted, rare dummies", 3, partial(datasets.awkward, 700_000, 60)
    ),
    "classes": fit_job(
        "200k x 50, 7 classes, ridge",
        5,
        partial(datasets.multinomial, 200_000, 50, 7),
        ("newton-cg", "lbfgs", "newton-cholesky"),
        penalty=1e-4,
        standardize=True,
    ),
    "fashion": fit_job(
        "Fashion-MNIST, ridge",
        4,
        datasets.fashion_mnist,
        ("newton-cg", "lbfgs"),
        penalty=1e-4,
        standardize=False,
    ),
    "fashion-part": fit_job(
        "Fashion-MNIST's first 20,000 rows, stronger ridge",
        4,
        partial(datasets.fashion_mnist, 20_000),
        ("newton-cg", "lbfgs"),
        penalty=1e-3,
        standardize=False,
    ),
    **{
        f"classes-{classes}": fit_job(
            f"12k x 12, {classes} classes, ridge",
            1.5,
            partial(datasets.multinomial, 12_000, 12, classes),
            ("newton-cg", "lbfgs"),
            penalty=1e-3,
            standardize=True,
        )
        for classes in (160, 500)
    },
    "small": fit_job("1,000 x 10", 1.5, partial(datasets.binary, 1000, 10)),
    "medium": fit_job("20k x 30", 2, partial(datasets.binary, 20_000, 30)),
    "float32": fit_job("500k x 60, float32", 2, partial(converted, np.float32, 500_000, 60)),
    "frame": fit_job("500k x 60, DataFrame", 2, partial(converted, as_frame, 500_000, 60)),
    "predict": Job(
        "predict_proba, 1M x 100",
        1.5,
        partial(datasets.binary, 10**6, 100),
        {OURS: Contender(our_probabilities), "scikit-learn": Contender(scikit_learn_probabilities)},
        same_probabilities,
    ),
    "many": Job(
        "300 fits of 500 to 2,000 x 10",
        1.5,
        partial(datasets.binary, 2000, 10),
        {
            OURS: Contender(partial(each_row_count, fitter=ours)),
            "statsmodels": Contender(partial(each_row_count, fitter=statsmodels), TOLERANCES),
        },
        all_near_optimum,
    ),
    "command": Job(
        "jaxlogit fit, small CSV",
        1,
        partial(datasets.binary, 1000, 10),
        {
            OURS: Contender(partial(command, arguments=["-m", "jaxlogit", "fit", "{}", "y"])),
            "statsmodels script": Contender(partial(command, arguments=["-c", SCRIPT, "{}"])),
        },
        prints_the_loglik,
    ),
}
