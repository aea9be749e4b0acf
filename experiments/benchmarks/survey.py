"""Hunt for cliffs on random shapes: `python experiments/benchmarks/survey.py [SEED] [COUNT]`.

Each seed draws one problem. Every call on it is timed once after compiling, against a yardstick:
scikit-learn where it has the same call, and otherwise so many of our own fits as the call is worth.
The worst come last. A suspect then deserves a job in the benchmark, which checks accuracy.
"""

import signal
import sys
import time
import warnings
from contextlib import suppress
from functools import partial

import datasets
import numpy as np
import pandas as pd
from publish import seconds
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jaxlogit as jl

MOST_CELLS = 3_000_000  # rows times columns times classes
LEAST_SECONDS, MOST_SECONDS = 0.05, 10  # below which no call is a cliff, and at which one is ended


def problem(seed):
    """Return a description, the data, the labels and the model's keywords."""
    rng = np.random.default_rng(seed)

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    classes, d = 2 if rng.random() < 0.6 else between(3, 40), between(2, 300)
    n = between(30 * classes, max(MOST_CELLS // (d * classes // 2), 60 * classes))
    kind = rng.choice(["dense", "levels", "sparse", "rare", "separated"])
    X = datasets.columns(rng, n, d)
    X = X * (rng.random(X.shape) < 0.05) if kind == "sparse" else X
    z = datasets.scores(rng, X, classes) + (kind == "rare") * 4 * (np.arange(classes) == 0)
    y = (z + (kind != "separated") * rng.gumbel(size=z.shape)).argmax(axis=1)
    model = {"penalty": 10 ** rng.uniform(-5, -2)} if rng.random() < 0.5 else {}
    about = f"seed {seed}: {n:,} x {d}, {classes} classes, {kind}" + ", ridge" * bool(model)
    if kind == "levels":
        levels = between(3, n // 20)
        X = pd.DataFrame(X).add_prefix("x").assign(g=pd.Categorical(rng.integers(levels, size=n)))
        about += f", {levels} levels"
    return about, sparse.csr_array(X) if kind == "sparse" else X, y, model


def calls(X, y, model):
    """Return each call with its yardstick: a peer's call, or a number of our fits."""
    fit, alpha = jl.fit(X, y, **model), model.get("penalty", 0) * len(y)
    Z = pd.get_dummies(X, drop_first=True).to_numpy(float) if isinstance(X, pd.DataFrame) else X
    if not sparse.issparse(Z):
        Z = (Z - Z.mean(0)) / np.maximum(Z.std(0), 1e-9)
    peer = LogisticRegression(alpha=alpha, solver="newton-cg", tol=1e-6)
    found = {
        "fit": (lambda: jl.fit(X, y, **model), lambda: peer.fit(Z, y)),
        "predict_proba": (lambda: fit.predict_proba(X), lambda: peer.predict_proba(Z)),
        "evaluate": (lambda: fit.evaluate(X, y), 1),
        "summary": (lambda: fit.summary(level=0.9), 1),
        "margins": (fit.margins, 2),
        "predictions": (lambda: fit.predictions(X), 2),
        "ridge path": (lambda: jl.path(X, y, penalties=20), 10),
        "lasso path": (lambda: jl.path(X, y, penalties=20, l1_ratio=1), 10),
    }
    if not model:
        found |= {
            "robust summary": (lambda: fit.summary(cov="hc3"), 2),
            "anova": (fit.anova, X.shape[1] / 2),
            "diagnostics": (fit.diagnostics, 2),
            "bootstrap": (lambda: fit.bootstrap(20), 10),
            "validate": (lambda: fit.validate(folds=5), 5),
        }
    return found


class TooSlow(BaseException):
    """A call has run for MOST_SECONDS."""


def interrupt(*_):
    raise TooSlow


def timed(call):
    """Return the seconds of a second call, or of the first if that is too slow to repeat."""
    for _ in range(2):
        began = time.perf_counter()
        signal.alarm(MOST_SECONDS)
        try:
            with suppress(TooSlow):
                call()
        finally:
            signal.alarm(0)
        if (elapsed := time.perf_counter() - began) > 2:
            break
    return elapsed


def main(first=0, count=30):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, interrupt)
    rows = []
    for seed in range(first, first + count):
        (about, X, y, model), times = problem(seed), {}
        if timed(partial(jl.fit, X, y, **model)) >= MOST_SECONDS:
            rows.append((np.inf, f"fit, over {MOST_SECONDS} s, {about}"))
            continue
        for name, (call, yardstick) in calls(X, y, model).items():
            try:
                times[name] = timed(call)
            except ValueError as error:  # such as an effect that separation leaves undefined
                print(f"{about}: {name} was refused. {error}")
                continue
            usual = timed(yardstick) if callable(yardstick) else yardstick * times["fit"]
            if times[name] > LEAST_SECONDS:
                rows.append((times[name] / usual, f"{name}, {seconds(times[name])}, {about}"))
        print(
            about,
            *(f"{name} {seconds(each)}" for name, each in times.items()),
            sep="; ",
            flush=True,
        )
    for ratio, text in sorted(rows)[-25:]:
        print(f"{ratio:5.1f} times its yardstick: {text}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
