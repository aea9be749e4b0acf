"""Factors of many levels, and separated classes.

We are given a table and a formula, and the peers the sparse design. A separated fit must name the
right terms. It is timed against fits that diagnose nothing, so its goal is a third of their speed.
"""

from functools import partial

import datasets
import fits
import numpy as np
from harness import OURS, TOLERANCES, Contender, Job
from scipy import sparse
from scipy.special import expit

NUMBERS = 5


def factor(n, levels, n_separated=0, seed=0):
    """Every level has both outcomes, but for the last `n_separated`, which have one each."""
    rng = np.random.default_rng(seed)
    shares = rng.lognormal(0, 1, levels)
    codes = np.append(
        np.tile(np.arange(levels), 2), rng.choice(levels, n - 2 * levels, p=shares / shares.sum())
    )
    numbers = rng.normal(size=(n, NUMBERS))
    y = 1 * (
        rng.random(n)
        < expit(numbers @ rng.normal(0, 0.5, NUMBERS) + rng.normal(0, 0.7, levels)[codes] - 0.5)
    )
    y[: 2 * levels] = np.arange(2 * levels) < levels
    y = np.where(codes < levels - n_separated, y, codes % 2)
    order = rng.permutation(n)
    numbers, codes, y = numbers[order], codes[order], y[order]
    dummies = sparse.csr_array((np.ones(n), (np.arange(n), codes)))[:, 1:]
    return {"X": sparse.hstack([numbers, dummies], format="csr"), "y": y}


def our_formula(X, y, **model):
    from jaxlogit import fit

    codes = (X[:, NUMBERS:] @ np.arange(1, X.shape[1] - NUMBERS + 1)).astype(int)
    table = fits.as_frame(X[:, :NUMBERS].toarray()).assign(g=codes, y=y)
    return lambda _: outcome(fit(table, "y ~ . - g + C(g)", **model))


def our_arrays(X, y):
    from jaxlogit import fit

    return lambda _: outcome(fit(X, y))


def outcome(fit):
    return fit.theta, fit.separated


def undiagnosed(X, y, **keywords):
    call = fits.scikit_learn(X, y, **keywords)
    return lambda tol: (call(tol), None)


def near_optimum(X, y, penalty):
    error = fits.near_optimum(X, y, penalty=penalty, standardize=False)
    return lambda result: error(result[0])


def near_limit(X, y, n_separated):
    """The right terms, and within 1e-8 of the infimum, which the other levels' fit gives."""
    rows, width = X[:, -n_separated:].sum(axis=1) == 0, X.shape[1] - n_separated
    rest = X[rows][:, :width], y[rows]
    best = fits.objective(fits.scikit_learn(*rest, "newton-cg")(1e-12), *rest) * rows.mean()
    names = tuple(f"C(g)[T.{j - NUMBERS + 1}]" for j in range(width, X.shape[1]))

    def error(result):
        theta, separated = result
        gap = abs(fits.objective(theta, X, y) / best - 1) / 1e-8
        return gap if separated in (None, names) else np.inf

    return error


def factor_job(title, goal, data, judge, **model):
    contenders = {OURS: Contender(partial(our_formula, **model))}
    for solver in ("newton-cg", "lbfgs"):
        prepare = partial(undiagnosed, solver=solver, **model)
        contenders[f"scikit-learn {solver}"] = Contender(prepare, TOLERANCES[1:])
    return Job(title, goal, data, contenders, judge)


def separated(n, d, classes, is_complete, seed=0):
    """Overlapping labels, and separated ones: by hyperplanes, or by a dummy that one class has."""
    rng = np.random.default_rng(seed)
    X = datasets.columns(rng, n, d)
    z = datasets.scores(rng, X[:, :-1], classes)
    X[:, -1] = rng.random(n) < 0.01
    overlapping = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    y = z.argmax(axis=1) if is_complete else np.where(X[:, -1] == 1, 1, overlapping)
    return {"X": X, "y": y, "overlapping": overlapping}


def our_separated(X, y, overlapping):
    return our_arrays(X, y)


def our_regular(X, y, overlapping):
    return our_arrays(X, overlapping)


def names_the_terms(X, y, overlapping, is_complete):
    terms = {"Intercept", *(f"x{j}" for j in range(X.shape[1]))}
    expected = terms if is_complete else {f"x{X.shape[1] - 1}"}
    regular = our_regular(X, y, overlapping)(None)[0]

    def error(result):
        theta, names = result
        return 0 if set(names) == expected or np.allclose(theta, regular) else np.inf

    return error


def separated_job(title, *shape, is_complete):
    return Job(
        f"{title}, {'complete' if is_complete else 'quasi-complete'} separation",
        0.33,
        partial(separated, *shape, is_complete),
        {OURS: Contender(our_separated), "our fit of overlapping classes": Contender(our_regular)},
        partial(names_the_terms, is_complete=is_complete),
    )


JOBS = {
    "levels": factor_job(
        "formula with 30,000 levels, 250k rows, ridge",
        1.5,
        partial(factor, 250_000, 30_000),
        partial(near_optimum, penalty=1e-5),
        penalty=1e-5,
        standardize=False,
    ),
    "separated-levels": factor_job(
        "formula with 3,000 levels, two separated, 100k rows",
        0.33,
        partial(factor, 100_000, 3000, 2),
        partial(near_limit, n_separated=2),
    ),
    "complete": separated_job("200k x 50", 200_000, 50, 2, is_complete=True),
    "quasi": separated_job("200k x 50", 200_000, 50, 2, is_complete=False),
    "complete-classes": separated_job("20k x 20, 10 classes", 20_000, 20, 10, is_complete=True),
    "quasi-classes": separated_job("20k x 20, 10 classes", 20_000, 20, 10, is_complete=False),
}
