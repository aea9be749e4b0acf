"""Ordinal and conditional fits. A result is the slopes, and then any cuts.

The peers in R need Rscript, with the packages ordinal, MASS and survival.
"""

import itertools
from functools import partial

import datasets
import numpy as np
from harness import TOLERANCES, Contender
from paths import job
from scipy.special import expit, logsumexp

# It reads the arrays once, then answers every tolerance on its input with its seconds.
IN_R = """
suppressMessages({library(ordinal); library(MASS); library(survival)}); setwd(commandArgs(TRUE)[1])
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); X <- matrix(read("X"), length(y), byrow = TRUE)
if (file.exists("groups")) groups <- read("groups") else y <- factor(y, ordered = TRUE)
conditional <- function(method) function(tol)
  coef(clogit(y ~ X + strata(groups), method = method, eps = tol, toler.chol = tol / 10))
call <- switch(commandArgs(TRUE)[2],
  clm = function(tol) with(clm(y ~ X, gradTol = tol * length(y), relTol = tol), c(beta, alpha)),
  polr = function(tol) {
    Z <- scale(X)
    fit <- polr(y ~ Z, control = list(reltol = tol, maxit = 1e4))
    slopes <- coef(fit) / attr(Z, "scaled:scale")
    c(slopes, fit$zeta + sum(slopes * attr(Z, "scaled:center")))
  },
  exact = conditional("exact"), breslow = conditional("breslow"))
input <- file("stdin", "r"); cat("ready\\n")
while (length(tol <- readLines(input, 1))) {
  began <- Sys.time()
  result <- suppressWarnings(call(as.numeric(tol)))
  seconds <- as.numeric(Sys.time() - began, units = "secs")
  writeBin(unname(result), "result")
  cat(seconds, "\\n")
}
"""


def ours(X, y, groups=None):
    from jaxlogit import fit

    def call(tol):
        name = "ordinal" if groups is None else "conditional"
        found = fit(X, y, likelihood=name, groups=groups, tol=tol)
        return np.append(found.coef, found.params.get("cuts", []))

    return call


def ordered_model(X, y):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    def call(tol):
        mean, scale, d = X.mean(axis=0), X.std(axis=0), X.shape[1]
        model = OrderedModel(y, (X - mean) / scale, distr="logit")
        params = model.fit(method="bfgs", gtol=tol, maxiter=1000, disp=0, skip_hessian=True).params
        slopes = params[:d] / scale
        return np.append(slopes, model.transform_threshold_params(params)[1:-1] + mean @ slopes)

    return call


def conditional_logit(X, y, groups):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    def call(tol):
        scale = X.std(axis=0)
        model = ConditionalLogit(y, (X - X.mean(axis=0)) / scale, groups=groups)
        return model.fit(gtol=tol, maxiter=1000, skip_hessian=True).params / scale

    return call


def ordinal_loss(theta, X, y):
    slopes, cuts = np.split(theta, [X.shape[1]])
    z, edges = X @ slopes, np.r_[-np.inf, cuts, np.inf]
    return -np.log(expit(edges[y + 1] - z) - expit(edges[y] - z)).sum()


def conditional_loss(theta, X, y, groups):
    """Over every pattern of labels, for groups of one size that lie in order."""
    z, y = (X @ theta).reshape(groups.max() + 1, -1), y.reshape(groups.max() + 1, -1)
    patterns = np.array(list(itertools.product([0, 1], repeat=z.shape[1])))
    is_possible = y.sum(axis=1, keepdims=True) == patterns.sum(axis=1)
    return logsumexp(z @ patterns.T, axis=1, b=is_possible).sum() - (y * z).sum()


def near_optimum(loss, **data):
    """Within 1e-8, relatively, of the optimal objective."""
    best = loss(ours(**data)(1e-11), **data)
    return lambda theta: abs(loss(theta, **data) / best - 1) / 1e-8


def model_job(title, goal, make, loss, in_r, statsmodels):
    """`in_r` maps each peer's name to its call in IN_R."""
    others = {name: ("Rscript", IN_R, [call]) for name, call in in_r.items()}
    peers = {"statsmodels": Contender(statsmodels, TOLERANCES[2:])}
    return job(title, goal, make, partial(near_optimum, loss), others, peers, ours, TOLERANCES)


JOBS = {
    "ordinal": model_job(
        "ordinal, 200k x 30, 5 classes",
        5,
        partial(datasets.ordinal, 200_000, 30, 5),
        ordinal_loss,
        {"clm": "clm", "polr": "polr"},
        ordered_model,
    ),
    "conditional": model_job(
        "conditional, 50k sets of 5 x 20",
        3,
        partial(datasets.matched, 50_000, 5, 20),
        conditional_loss,
        {"clogit, breslow": "breslow", "clogit, exact": "exact"},  # equal, with one positive
        conditional_logit,
    ),
    "panel": model_job(
        "conditional, 50k sets of 5 x 20, 1 to 4 positives",
        3,
        partial(datasets.matched, 50_000, 5, 20, positives=4),
        conditional_loss,
        {"clogit": "exact"},
        conditional_logit,
    ),
}
