"""The optimality conditions of the penalised objective, written apart from the library."""

import numpy as np
from scipy.special import expit, softmax


def violation(X, y, coef, intercept, penalty, l1_ratio=1.0, scale=None, factor=1.0):
    """The largest KKT residual, per unit of `scale`: by default, of a column's deviation."""
    scale = X.std(axis=0) if scale is None else scale
    coef, intercept = np.atleast_2d(coef), np.atleast_1d(intercept)
    z = X @ coef.T + intercept
    residual = expit(z) - y[:, None] if len(coef) == 1 else softmax(z, 1) - np.eye(len(coef))[y]
    b, lasso = coef * scale, penalty * l1_ratio * factor
    slope = (X.T @ residual).T / len(y) / scale + penalty * (1 - l1_ratio) * factor * b
    slopes = np.where(b == 0, np.maximum(abs(slope) - lasso, 0), abs(slope + lasso * np.sign(b)))
    return max(slopes.max(), abs(residual.mean(axis=0)).max())


def correlated(n, d, correlation=0.5, classes=2, seed=0):
    """Columns that share one factor, of which the first five matter."""
    rng = np.random.default_rng(seed)
    X = correlation**0.5 * rng.normal(size=(n, 1))
    X = X + (1 - correlation) ** 0.5 * rng.normal(size=(n, d))
    z = X[:, :5] @ rng.normal(size=(min(d, 5), classes))
    return X + rng.normal(size=d), (z + rng.gumbel(size=z.shape)).argmax(axis=1)
