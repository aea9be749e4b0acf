"""Separable data, and how far an iterate is from their hard-margin separator."""

from functools import cache

import numpy as np
from scipy.optimize import nnls


def draw(rng, n, d, corridor):
    """Standard normal rows, labelled by a random direction, and moved `corridor` apart along it."""
    X, direction = rng.standard_normal((n, d)), rng.standard_normal(d)
    direction /= np.linalg.norm(direction)
    signs = np.sign(X @ direction)
    return X + np.outer(signs, direction) * corridor / 2, signs > 0, None


@cache
def hard_margin(sample):
    """The shortest w with every margin at least 1 (Lawson and Hanson, 1974, chapter 23)."""
    signed = sample.X * np.where(sample.y, 1, -1)[:, None]
    system = np.vstack([signed.T, np.ones(len(signed))])
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target)[0] - target
    return -residual[:-1] / residual[-1]


def length(coef, intercept, sample):
    """In units of the hard-margin separator's, so that theory gives it a slope of 1 on log t."""
    return np.linalg.norm(coef) / np.linalg.norm(hard_margin(sample))


def angle(coef, intercept, sample):
    """To the hard-margin separator, in degrees."""
    best = hard_margin(sample) / np.linalg.norm(hard_margin(sample))
    along = coef @ best
    return np.degrees(np.arctan2(np.linalg.norm(coef - along * best), along)) if along else np.nan


def remainder(fit, sample):
    """What is left of the iterate without log t times the separator, along it and across it."""
    best = hard_margin(sample)
    left = (fit.coef - best * np.log(fit.steps)) / np.linalg.norm(best)
    along = left @ best / np.linalg.norm(best)
    return {"along": along, "across": np.sqrt(left @ left - along**2)}
