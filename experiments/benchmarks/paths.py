"""Paths, cross-validation and sparse data. Every contender gets the same penalties and folds.

A path's result is its (penalties, K, 1 + d) coefficients. A cross-validation's is its mean scores.
glmnet needs Rscript. adelie pins an old NumPy, so ADELIE_PYTHON names a Python that has it.
"""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import datasets
import fits
import numpy as np
from harness import OURS, TOLERANCES, Contender, Job, Timed
from scipy import sparse
from scipy.special import expit

N_PENALTIES, N_FOLDS = 50, 5
TIGHT = (*TOLERANCES[2:], 1e-13, 1e-14)

# Each peer reads the arrays once, then answers every tolerance on its input with its seconds.
GLMNET = """
suppressMessages(library(glmnet)); setwd(commandArgs(TRUE)[1])
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); family <- if (max(y) > 1) "multinomial" else "binomial"
X <- if (file.exists("X")) matrix(read("X"), length(y), byrow = TRUE) else
  sparseMatrix(read("rows"), read("columns"), x = read("cells"),
               dims = read("shape"), index1 = FALSE)
standardize <- !file.exists("standardize") || read("standardize") == 1
glmnet.control(fdev = 0, devmax = 1)
alpha <- read("l1_ratio"); lambda <- read("penalties"); last <- seq_along(lambda)
if (length(lambda) == 1) { lambda <- lambda * 2^(5:0); last <- 6 }  # it fails from a cold start
folds <- if (file.exists("folds")) read("folds") + 1
input <- file("stdin", "r"); cat("ready\\n")
while (length(tol <- readLines(input, 1))) {
  call <- function(f, ...) f(X, y, family = family, alpha = alpha, lambda = lambda,
                             standardize = standardize, maxit = 1e8, thresh = as.numeric(tol), ...)
  began <- Sys.time()
  fit <- if (is.null(folds)) call(glmnet) else call(cv.glmnet, foldid = folds)
  seconds <- as.numeric(Sys.time() - began, units = "secs")
  thetas <- function() as.matrix(do.call(rbind, c(coef(fit))))[, last]
  writeBin(if (is.null(folds)) as.vector(thetas()) else unname(fit$cvm) / 2, "result")
  cat(seconds, "\\n")
}
"""
ADELIE = """
import os, sys, time, adelie, numpy as np
os.chdir(sys.argv[1])
y, penalties = np.fromfile("y"), np.fromfile("penalties")
X = np.asfortranarray(np.fromfile("X").reshape(len(y), -1))
print("ready", flush=True)
for line in sys.stdin:
    began = time.perf_counter()
    scale = np.sqrt(np.einsum("ij,ij->j", X, X) / len(y) - X.mean(axis=0) ** 2)
    state = adelie.grpnet(
        X, adelie.glm.binomial(y), lmda_path=penalties, penalty=scale, early_exit=False,
        tol=float(line), irls_tol=float(line), max_iters=10**8, n_threads=int(sys.argv[2]),
        progress_bar=False,
    )
    seconds = time.perf_counter() - began
    np.column_stack([state.intercepts, state.betas.toarray()]).tofile("result")
    print(seconds, flush=True)
"""


def with_penalties(make, l1_ratio, folds=False, span=None, count=N_PENALTIES, **keywords):
    """As shares of the penalty that zeroes every slope; by default, over glmnet's span."""
    data = make()
    X, y = data["X"], data["y"]
    residuals = np.eye(y.max() + 1)[y] - np.bincount(y) / len(y)
    top = abs(residuals.T @ X / scales(X, **keywords)).max() / len(y)
    span = span or ((1, 1e-4 if len(y) > X.shape[1] else 1e-2) if l1_ratio else (100, 1e-4))
    data |= {"penalties": top * np.geomspace(*span, count), "l1_ratio": l1_ratio, **keywords}
    return data | ({"folds": np.arange(len(y)) % N_FOLDS} if folds else {})


def scales(X, standardize=True):
    return X.std(axis=0) if standardize else np.ones(X.shape[1])


def thetas_of(found):
    return np.concatenate([np.asarray(found.intercept)[..., None], found.coef], axis=-1)


def our_fit(X, y, penalties, **keywords):
    from jaxlogit import fit

    return lambda _: thetas_of(fit(X, y, penalty=penalties[0], **keywords))


def our_sweep(X, y, penalties, **keywords):
    import pandas  # noqa: F401 (for the sweep's table)

    from jaxlogit import sweep

    return lambda _: thetas_of(sweep(X, y, grid={"penalty": penalties}, **keywords))


def ours(X, y, **keywords):
    from jaxlogit import cross_validate, path

    def call(tol):
        if "folds" in keywords:
            return cross_validate(X, y, tol=tol, **keywords).mean_scores
        return thetas_of(path(X, y, tol=tol, **keywords))

    return call


def in_another_process(program, script, arguments, **data):
    folder = tempfile.TemporaryDirectory()
    if sparse.issparse(data["X"]):
        X = data.pop("X").tocoo()
        data |= {"rows": X.row, "columns": X.col, "cells": X.data, "shape": X.shape}
    for name, values in data.items():
        np.asarray(values, float).tofile(Path(folder.name, name))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    Path(folder.name, "script").write_text(script)
    line = [program, str(Path(folder.name, "script")), folder.name, *arguments]
    peer = subprocess.Popen(line, **pipes)
    peer.stdout.readline()

    def call(tol):
        print(tol, file=peer.stdin, flush=True)
        seconds = float(peer.stdout.readline())
        return Timed(np.fromfile(Path(folder.name, "result")), seconds)

    return call


def scikit_learn_cv(X, y, penalties, l1_ratio, folds, solver):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    def call(tol):
        model = LogisticRegressionCV(
            Cs=1 / (penalties * len(y) * (1 - 1 / N_FOLDS)),
            cv=PredefinedSplit(folds),
            scoring="neg_log_loss",
            solver=solver,
            tol=tol,
            max_iter=10**5,
            n_jobs=2,
        )
        scores = model.fit((X - X.mean(axis=0)) / X.std(axis=0), y).scores_
        scores = scores[1] if isinstance(scores, dict) else scores
        return -scores.reshape(N_FOLDS, -1).mean(axis=0)

    return call


def scikit_learn_loop(X, y, penalties, l1_ratio, solver, standardize=True, in_span=False):
    """Each fit starts from the last, if its solver can. `in_span` fits the principal components."""
    from sklearn.linear_model import LogisticRegression

    def call(tol):
        Z, mean, scale, thetas = X, np.zeros(X.shape[1]), scales(X, standardize), []
        if standardize:
            Z = (X - (mean := X.mean(axis=0))) / scale
        if in_span:
            values, vectors = np.linalg.eigh(Z @ Z.T)
            roots, vectors = np.sqrt(values[1:]), vectors[:, 1:]  # centring leaves n - 1
            Z, axes = vectors * roots, (vectors / roots).T @ Z
        model = LogisticRegression(
            l1_ratio=l1_ratio, solver=solver, tol=tol, max_iter=10**5, warm_start=True
        )
        if solver == "liblinear":  # which penalises the intercept, less so the larger this is
            model.set_params(intercept_scaling=100)
        for penalty in penalties:
            model.set_params(alpha=penalty * len(y)).fit(Z, y)
            coef = (model.coef_ @ axes if in_span else model.coef_) / scale
            thetas.append(fits.stacked(model.intercept_ - coef @ mean, coef))
        return np.array(thetas)

    return call


def near_optima(X, y, penalties, l1_ratio, standardize=True):
    """Each penalty's objective within 1e-6 of the optimal one."""
    model = {"l1_ratio": l1_ratio, "standardize": standardize}
    best = ours(X, y, penalties=penalties, **model)(1e-10)

    def objectives(thetas):
        each = zip(thetas.reshape(len(penalties), -1, 1 + X.shape[1]), penalties, strict=True)
        return np.array([fits.objective(theta, X, y, penalty, **model) for theta, penalty in each])

    least = objectives(best)
    return lambda thetas: (
        abs(objectives(thetas) - least).max() / 1e-6 if thetas.size == best.size else np.inf
    )


def same_scores(**data):
    """Within 1e-4, which leaves room for scikit-learn's scaling once, on all rows."""
    best = ours(**data)(1e-10)
    return lambda scores: abs(scores - best).max() / 1e-4 if len(scores) == len(best) else np.inf


def job(title, goal, make, judge, others, peers, ours=ours, tolerances=TIGHT):
    """`others` are the peers in another process: (program, script, arguments) by name."""
    found = {name: each for name, each in others.items() if shutil.which(each[0])}

    def data():
        for name in others.keys() - found.keys():
            print(f"  {name}: skipped. docs/benchmarks.md says what it needs.")
        return make()

    contenders = {OURS: Contender(ours)}
    for name, (program, script, arguments) in found.items():
        prepare = partial(in_another_process, program, script, arguments)
        contenders[name] = Contender(prepare, tolerances)
    return Job(title, goal, data, contenders | peers, judge)


def path_job(title, make):
    python = os.environ.get("ADELIE_PYTHON", "")
    others = {f"adelie, n_threads={count}": (python, ADELIE, [count]) for count in "21"}
    others["glmnet"] = ("Rscript", GLMNET, [])
    return job(title, 2, partial(with_penalties, make, 1.0), near_optima, others, {})


def loop_job(title, make, solvers, glmnet=True, ours=ours, in_span=False):
    """Against a loop of scikit-learn's fits, and perhaps glmnet."""
    peers = {
        f"scikit-learn {solver}{', in the span of the rows' * in_span}": Contender(
            partial(scikit_learn_loop, solver=solver, in_span=in_span), TOLERANCES[1:]
        )
        for solver in solvers
    }
    others = {"glmnet": ("Rscript", GLMNET, [])} if glmnet else {}
    return job(title, 2, make, near_optima, others, peers, ours)


def classes_job(title, n, d, classes):
    """One fit, at a twentieth of the penalty that zeroes every slope."""
    rows = partial(datasets.multinomial, n, d, classes)
    make = partial(with_penalties, rows, 1.0, span=(0.05, 0.05), count=1)
    return loop_job(title, make, ["saga"], ours=our_fit)


def cv_job(title, goal, l1_ratio, **shape):
    peers = {
        f"scikit-learn {solver}": Contender(partial(scikit_learn_cv, solver=solver), TOLERANCES[2:])
        for solver in (() if l1_ratio else ("lbfgs", "newton-cholesky"))
    }
    make = partial(with_penalties, partial(datasets.binary, 20_000, 50, **shape), l1_ratio, True)
    return job(title, goal, make, same_scores, {"cv.glmnet": ("Rscript", GLMNET, [])}, peers)


def one_factor(n, d, correlation):
    """Every pair of columns has this correlation."""
    rng = np.random.default_rng(0)
    X = correlation**0.5 * rng.normal(size=(n, 1))
    X = X + (1 - correlation) ** 0.5 * rng.normal(size=(n, d))
    return {"X": X, "y": 1 * (rng.random(n) < expit(datasets.scores(rng, X, active=30)[:, 0]))}


def scattered(n, d, per_row):
    """Every column is as rare as the others, so that a lasso comes to use thousands."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, d), density=per_row / d, format="csr", rng=rng)
    z = X @ (rng.normal(size=d) * (rng.random(d) < 0.1))
    return {"X": X, "y": 1 * (rng.random(n) < expit(2 * (z - z.mean()) / z.std()))}


def words(n, d, per_row):
    """Counts, with column frequencies that fall as one over their rank."""
    rng = np.random.default_rng(0)
    frequencies = 1 / (np.arange(d) + 10)
    columns = rng.choice(d, n * per_row, p=frequencies / frequencies.sum()).astype(np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * per_row
    X = sparse.csr_array((np.ones(len(columns)), columns, starts), (n, d))
    X.sum_duplicates()
    z = X @ rng.normal(size=d)
    return {"X": X, "y": 1 * (rng.random(n) < expit(2 * (z - z.mean()) / z.std()))}


JOBS = {
    "ridge-cv": cv_job("ridge, 50 penalties x 5 folds, 20k x 50", 6, 0.0),
    "lasso-cv": cv_job("lasso, 50 penalties x 5 folds, 20k x 50", 3, 1.0, active=15),
    "tall-path": path_job(
        "lasso path, 50k x 200", partial(datasets.binary, 50_000, 200, active=30)
    ),
    "wide-path": path_job(
        "lasso path, 1,000 x 10,000", partial(datasets.binary, 1000, 10_000, active=30)
    ),
    "correlated-path": path_job(
        "lasso path, 1,000 x 10,000, correlations 0.9", partial(one_factor, 1000, 10_000, 0.9)
    ),
    "sparse-path": loop_job(
        "lasso path, sparse 6k x 15k",
        partial(with_penalties, partial(scattered, 6000, 15_000, 40), 1.0, standardize=False),
        ["liblinear"],
    ),
    "classes-path": loop_job(
        "lasso path, 5k x 100, 10 classes",
        partial(with_penalties, partial(datasets.multinomial, 5000, 100, 10), 1.0, span=(1, 1e-3)),
        [],
    ),
    "classes-lasso": classes_job("lasso, 20k x 100, 10 classes", 20_000, 100, 10),
    "many-classes-lasso": classes_job("lasso, 5k x 30, 100 classes", 5000, 30, 100),
    "ridge-path": loop_job(
        "ridge path, 250 x 6,000",
        partial(with_penalties, partial(datasets.binary, 250, 6000), 0.0, span=(1e3, 1e-2)),
        ["newton-cholesky", "lbfgs"],
        glmnet=False,
        in_span=True,
    ),
    "ridge-sweep": loop_job(
        "sweep of 50 ridge penalties, 50k x 100",
        partial(with_penalties, partial(datasets.binary, 50_000, 100), 0.0),
        ["newton-cholesky", "lbfgs"],
        glmnet=False,
        ours=our_sweep,
    ),
    "sparse": fits.fit_job(
        "sparse ridge, 200k x 100k, 10M non-zeros",
        2,
        partial(words, 200_000, 100_000, 51),
        ("newton-cg", "lbfgs"),
        penalty=5e-6,
        standardize=False,
    ),
}
