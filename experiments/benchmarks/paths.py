"""Paths, cross-validation and sparse data. Every contender gets the same penalties and folds.

A path's result is its (penalties, 1 + d) coefficients. A cross-validation's is its mean scores.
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
y <- read("y"); X <- matrix(read("X"), length(y), byrow = TRUE)
glmnet.control(fdev = 0, devmax = 1)
alpha <- read("l1_ratio"); lambda <- read("penalties")
folds <- if (file.exists("folds")) read("folds") + 1
input <- file("stdin", "r"); cat("ready\\n")
while (length(tol <- readLines(input, 1))) {
  call <- function(f, ...) f(X, y, family = "binomial", alpha = alpha, lambda = lambda,
                             maxit = 1e8, thresh = as.numeric(tol), ...)
  began <- Sys.time()
  fit <- if (is.null(folds)) call(glmnet) else call(cv.glmnet, foldid = folds)
  seconds <- as.numeric(Sys.time() - began, units = "secs")
  writeBin(if (is.null(folds)) as.vector(as.matrix(coef(fit))) else unname(fit$cvm) / 2, "result")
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


def with_penalties(make, l1_ratio, folds=False):
    """Down from the penalty that zeroes every slope, by glmnet's default span."""
    data = make()
    X, y = data["X"], data["y"]
    top = abs(X.T @ (y - y.mean()) / X.std(axis=0)).max() / len(y)
    span = (1, 1e-4 if len(X) > X.shape[1] else 1e-2) if l1_ratio else (100, 1e-4)
    data |= {"penalties": top * np.geomspace(*span, N_PENALTIES), "l1_ratio": l1_ratio}
    return data | ({"folds": np.arange(len(y)) % N_FOLDS} if folds else {})


def ours(X, y, **keywords):
    from jaxlogit import cross_validate, path

    def call(tol):
        if "folds" in keywords:
            return cross_validate(X, y, tol=tol, **keywords).mean_scores
        found = path(X, y, tol=tol, **keywords)
        return np.column_stack([found.intercept, found.coef])

    return call


def in_another_process(program, script, arguments, **data):
    folder = tempfile.TemporaryDirectory()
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


def near_optima(X, y, penalties, l1_ratio):
    """Each penalty's objective within 1e-6 of the optimal one."""
    scale = X.std(axis=0)

    def objectives(thetas):
        thetas = thetas.reshape(len(penalties), -1)
        losses = np.logaddexp(0, (1 - 2 * y) * (thetas[:, 1:] @ X.T + thetas[:, :1])).mean(axis=1)
        return losses + penalties * (abs(thetas[:, 1:]) @ scale)

    best = objectives(ours(X, y, penalties=penalties, l1_ratio=l1_ratio)(1e-10))
    return lambda thetas: (
        abs(objectives(thetas) - best).max() / 1e-6
        if thetas.size == len(penalties) * (1 + len(scale))
        else np.inf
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
    "sparse": fits.fit_job(
        "sparse ridge, 200k x 100k, 10M non-zeros",
        2,
        partial(words, 200_000, 100_000, 51),
        ("newton-cg", "lbfgs"),
        penalty=5e-6,
        standardize=False,
    ),
}
