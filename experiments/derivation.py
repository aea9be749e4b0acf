"""Correct derivations beside two slips that tutorials repeat.

    jaxlogit verify experiments/derivation.py

The three functions that end in `slip` fail on purpose, so the command exits 1. Each name says
which likelihood the function belongs to, and whether it is a value, a gradient or a Hessian.
"""

import numpy as np
from scipy.special import expit


def plus_minus_value(w, X, y):
    """P(y | x) = 1 / (1 + e^(-y w.x))."""
    return -np.logaddexp(0, -y * (X @ w)).sum()


def plus_minus_value_slip(w, X, y):
    """P(y | x) = 1 / (1 + e^(y w.x)): the exponent has lost its minus."""
    return -np.logaddexp(0, y * (X @ w)).sum()


def zero_one_gradient(w, X, y):
    return X.T @ (y - expit(X @ w))


def zero_one_gradient_slip(w, X, y):
    """The gradient of the loss, given for the log-likelihood."""
    return -X.T @ (y - expit(X @ w))


def zero_one_hessian(w, X, y):
    p = expit(X @ w)
    return -(X.T * p * (1 - p)) @ X


def zero_one_hessian_slip(w, X, y):
    """The Hessian of the loss, given for the log-likelihood."""
    p = expit(X @ w)
    return (X.T * p * (1 - p)) @ X
